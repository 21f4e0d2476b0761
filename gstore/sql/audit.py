"""Recomputing every hash in a store from its rows, to find those that gstore did not write."""

import hashlib
import struct
from collections import defaultdict
from collections.abc import Iterator
from itertools import chain, groupby
from operator import itemgetter

from google.protobuf.message import DecodeError
from sqlalchemy import ClauseElement, Table, bindparam, select

from gstore.errors import Fault, StoreError
from gstore.reporting import report
from gstore.sql import bulk, catalog, shared
from gstore.sql import tables as t
from gstore.sql.catalog import GraphRecord
from gstore.sql.copy import all_rows, page_size
from gstore.sql.digest import CLOSED, OPENED, RevisionDigest
from gstore.sql.session import Row, Session, as_columns
from gstore.sql.statements import Statement, Syntax, const

_UNREADABLE = (TypeError, ValueError, AttributeError, DecodeError, struct.error)  # a column of the wrong type
_NO_DIGEST = bytes(32)


@Statement
def _body_rows(syntax: Syntax, table: Table) -> ClauseElement:
    until = table.c.until if "until" in table.c else const(0)
    return select(table.c.since, until, *(table.c[name] for name in t.CONTENT[table])).where(
        table.c.body == bindparam("body")
    )


@Statement
def _owners(syntax: Syntax, table: Table, column: str) -> ClauseElement:
    return select(table.c[column]).distinct()


@Statement
def _log(syntax: Syntax) -> ClauseElement:
    return select(t.revisions).where(t.revisions.c.graph == bindparam("graph")).order_by(t.revisions.c.number)


class Audit:
    """One pass over a snapshot. A damaged shared row also spoils the digest of the revision that first used it."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self.heads: dict[str, str] = {}  # the digest of each graph's head
        self.digests: set[str] = set()  # of every revision
        self._graph_faults: list[Fault] = []
        self._store_faults: list[Fault] = []
        self._sound_blobs: set[str] = set()
        self._set_digests: dict[int, bytes] = {}
        self._used_sets: set[int] = set()
        self._used_blobs: set[str] = set()

    def run(self) -> list[Fault]:
        self._check_blobs()
        self._check_sets()
        graphs = list(self._scan(t.graphs))
        for number, name, main, head, origin, state, seal in graphs:
            graph = GraphRecord(number, name, main, origin)
            report(f"Verifying {name}")
            try:
                self._check_graph(graph, head, state, seal)
            except _UNREADABLE:
                self._graph_faults.append(Fault("altered", f"a row of graph {name!r} holds a value of the wrong type"))
        self._check_owners({row[0]: row[5] for row in graphs})
        return self._graph_faults + self._store_faults

    def _scan(self, table: Table) -> Iterator[Row]:
        return chain.from_iterable(self._session.pages(all_rows(table), page_size(table)))

    def _altered(self, problem: str) -> None:
        self._store_faults.append(Fault("altered", problem))

    def _check_blobs(self) -> None:
        actual = {}
        for number, chunks in groupby(self._scan(t.blob_chunks), itemgetter(0)):
            hasher, size = hashlib.sha256(), 0
            for expected, (_, pos, data) in enumerate(chunks):
                data = data if pos == expected and isinstance(data, bytes) and data else b"out of place"
                hasher.update(data)
                size += len(data)
            actual[number] = hasher.hexdigest(), size
        unsound = set()
        for number, digest, size in self._scan(t.blobs):
            self._sound_blobs.add(digest)
            if actual.pop(number, (hashlib.sha256().hexdigest(), 0)) != (digest, size):
                unsound.add(digest)
                self._altered(f"blob {digest!r} does not match its hash")
        self._sound_blobs -= unsound
        if actual:
            self._altered("there are chunks that belong to no blob")

    def _check_sets(self) -> None:
        values = {
            number: [row[1:] for row in rows] for number, rows in groupby(self._scan(t.attr_values), itemgetter(0))
        }
        for number, lookup, data in self._scan(t.attr_sets):
            rows = values.pop(number, [])
            blobs = {row[-1] for row in rows} - {""}
            self._used_blobs |= blobs
            try:
                digest = hashlib.sha256(data).digest()
                sound = lookup == shared.lookup_hash(digest) and rows == shared.value_rows(data)
            except _UNREADABLE:
                sound = False
            self._set_digests[number] = digest if sound and blobs <= self._sound_blobs else _NO_DIGEST
            if not sound:
                self._altered(f"attribute set {number} does not match its hash or its listed values")
        if values:
            self._altered("there are attribute values that belong to no set")

    def _check_graph(self, graph: GraphRecord, head: int, state: int, seal: str) -> None:
        digests: dict[int, RevisionDigest] = defaultdict(RevisionDigest)
        for body, body_id in catalog.body_ids(self._session, graph).items():
            if not sum(self._add_rows(digests, body, body_id, table) for table in t.BODY_TABLES):
                self._altered(f"graph {graph.name!r} lists a body {body!r} that has no rows")

        altered, parent = set(), ""
        expected = 1 if state == t.LIVE else head
        for page in self._session.pages(_log, page_size(t.revisions), graph=graph.id):
            for _, number, time, author, message, program, digest, edits in page:
                computed = digests.pop(number, RevisionDigest()).finish(
                    parent, number, time, author, message, program, edits
                )
                if number != expected or computed != digest:
                    altered.add(min(number, expected))
                parent, expected = digest, number + 1
                self.digests.add(digest)
        altered |= digests.keys() | ({min(expected, head + 1)} if expected != head + 1 else set())
        if altered:
            problem = f"revision {min(altered)} of graph {graph.name!r} is the first that does not match its digest"
            self._graph_faults.append(
                Fault("altered", f"{problem}: its rows or its log entry were changed outside gstore")
            )
        elif state == t.LIVE:
            self.heads[graph.name] = parent
            self._check_structure(graph, head)
        if seal != catalog.seal(graph, state, catalog.read_tags(self._session, graph)):
            self._altered(f"the name, origin or tags of graph {graph.name!r} were changed outside gstore")

    def _check_structure(self, graph: GraphRecord, head: int) -> None:
        """Names are unique, and every edge joins two different nodes that exist."""
        for body in catalog.body_ids(self._session, graph).values():
            try:
                edges = bulk.read_table(self._session, graph, body, head, None).edges
            except StoreError as error:
                self._graph_faults += error.faults
                return
            if (edges.src == edges.dst).any():
                self._graph_faults.append(Fault("damaged", f"a node of graph {graph.name!r} is its own input"))

    def _add_rows(self, digests: dict[int, RevisionDigest], body: str, body_id: int, table: Table) -> int:
        groups: dict[tuple[int, str], list[Row]] = defaultdict(list)
        key_end = 2 + len(t.KEYS[table])
        for row in self._session.rows(_body_rows(table), body=body_id):
            groups[row[0], OPENED].append(row[2:])
            if row[1] != 0:
                groups[row[1], CLOSED].append(row[2:key_end])
        for (revision, action), rows in groups.items():
            rows.sort()
            columns = dict(zip(t.CONTENT[table], as_columns(rows), strict=False))  # a closed row gives only its key
            if "attrs" in columns:
                self._used_sets.update(columns["attrs"])
                columns["attrs"] = [self._set_digests.get(number, _NO_DIGEST) for number in columns["attrs"]]
            if "blob" in columns:
                self._used_blobs.update(columns["blob"])
                columns["blob"] = [digest if digest in self._sound_blobs else "" for digest in columns["blob"]]
            digests[revision].add(body, table.name, action, columns.values())
        return len(groups)

    def _check_owners(self, states: dict[int, int]) -> None:
        bodies = {row[0] for row in self._scan(t.bodies)}
        owned = [(table, "body", bodies) for table in t.BODY_TABLES]
        owned += [(table, "graph", set(states)) for table in (t.bodies, t.revisions, t.tags)]
        for table, column, owners in owned:
            if {row[0] for row in self._session.rows(_owners(table, column))} - owners:
                self._altered(f"the table {table.name} has rows that belong to no {column}")
        unused = self._set_digests.keys() - self._used_sets or self._sound_blobs - self._used_blobs
        if unused and t.DROPPED not in states.values():  # a drop that could not sweep leaves such rows
            self._altered("there are attribute sets or blobs that no revision uses")
