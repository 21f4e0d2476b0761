"""Recomputing every hash in a store from its rows, to find the rows that gstore did not write."""

import hashlib
from dataclasses import replace
from itertools import chain, groupby
from operator import itemgetter
from typing import NamedTuple

from sqlalchemy import ClauseElement, bindparam, select

from gstore.core.errors import Fault, StoreError
from gstore.core.reporting import report
from gstore.sql import catalog, notes
from gstore.sql import tables as t
from gstore.sql.audit.blobs import audit_blobs
from gstore.sql.audit.row_digests import WRONG_TYPE_ERRORS, RowDigests
from gstore.sql.blobs import interning
from gstore.sql.catalog import GraphRecord
from gstore.sql.digest import RevisionDigest
from gstore.sql.read import blob_uses, bulk
from gstore.sql.read.scans import orphan_faults, page_size, scan
from gstore.sql.session import Session
from gstore.sql.statements import Statement, Syntax, const
from gstore.sql.tables import Table

_NO_DIGEST = bytes(32)
_SET_ID = itemgetter(0)  # of a row of `attr_values`


class _LogCheck(NamedTuple):
    """The result of comparing a graph's log with its rows."""

    altered: set[int]  # the revisions that do not match their digests
    head_digest: str


class _GraphRow(NamedTuple):
    """A row of the table `graphs`."""

    id: int
    name: str
    main: int
    head: int
    origin: str
    state: int
    checksum: str
    notes_checksum: str

    @property
    def record(self) -> GraphRecord:
        """The row as a `GraphRecord`, without a root digest."""
        return GraphRecord(self.id, self.name, self.main, self.origin)


@Statement
def _body_rows(syntax: Syntax, table: Table) -> ClauseElement:
    """Select `since`, `until` and the content of every row that a body ever had in a table."""
    until = table.c.until if "until" in table.columns else const(0)
    content = [table.c[name] for name in t.CONTENT[table]]
    return select(table.c.since, until, *content).where(table.c.body == bindparam("body"))


@Statement
def _log(syntax: Syntax) -> ClauseElement:
    """Select all log entries of a graph, oldest first."""
    return select(t.revisions.core).where(t.revisions.c.graph == bindparam("graph")).order_by(t.revisions.c.number)


class Audit:
    """One pass over a store that checks every hash.

    A damaged attribute set or blob also fails the digest of the revision that first used it.
    """

    def __init__(self, session: Session) -> None:
        self._session = session
        self.heads: dict[str, str] = {}  # the digest of each graph's head
        self.digests: set[str] = set()  # of every revision
        self._graph_faults: list[Fault] = []
        self._store_faults: list[Fault] = []
        self._sound_blobs: set[str] = set()
        self._freed_blobs: set[str] = set()
        self._has_damaged_blobs = False
        self._set_digests: dict[int, bytes] = {}
        self._used_sets: set[int] = set()
        self._used_blobs: set[str] = set()

    def run(self) -> list[Fault]:
        """Check the whole store, and return the faults: first those of graphs' histories, then all others."""
        self._check_blobs()
        self._check_sets()
        graphs = [_GraphRow(*row) for row in scan(self._session, t.graphs)]
        for graph in graphs:
            report(f"Verifying {graph.name}")
            try:
                self._check_graph(graph)
            except WRONG_TYPE_ERRORS:
                problem = f"a row of graph {graph.name!r} holds a value of the wrong type"
                self._graph_faults.append(Fault("altered", problem))
        self._check_owners(graphs)
        self._check_unused_rows(graphs)
        if self._freed_blobs and not self._graph_faults:
            self._check_freed_blobs(graphs)
        return self._graph_faults + self._store_faults

    def _note_altered(self, problem: str) -> None:
        """Record a fault that belongs to no graph's history."""
        self._store_faults.append(Fault("altered", problem))

    def _check_blobs(self) -> None:
        """Check every blob against its hash, and remember which blobs are sound."""
        blobs = audit_blobs(self._session)
        self._sound_blobs = blobs.sound
        self._freed_blobs = blobs.freed
        self._has_damaged_blobs = bool(blobs.problems)
        self._used_blobs |= blobs.containers
        for problem in blobs.problems:
            self._note_altered(problem)

    def _check_sets(self) -> None:
        """Check every attribute set, and that every value row belongs to a set."""
        values = {}
        for number, rows in groupby(scan(self._session, t.attr_values), _SET_ID):
            values[number] = [interning.ValueRow(*fields) for _, *fields in rows]
        for number, lookup, data in scan(self._session, t.attr_sets):
            self._check_set(number, lookup, data, values.pop(number, []))
        if values:
            self._note_altered("there are attribute values that belong to no set")

    def _check_set(self, number: int, lookup: int, data: bytes, values: list[interning.ValueRow]) -> None:
        """Check an attribute set against its hash and value rows. Remember its digest if it and its blobs are sound."""
        blobs = {value.blob for value in values} - {""}
        self._used_blobs |= blobs
        self._set_digests[number] = _NO_DIGEST
        try:
            digest = hashlib.sha256(data).digest()
            is_sound = lookup == interning.lookup_hash(digest) and values == interning.value_rows(data)
        except WRONG_TYPE_ERRORS:
            is_sound = False
        if not is_sound:
            self._note_altered(f"attribute set {number} does not match its hash or its listed values")
        elif blobs <= self._sound_blobs:
            self._set_digests[number] = digest

    def _check_graph(self, graph: _GraphRow) -> None:
        """Check the digest of each of a graph's revisions, the structure of its head, and its checksum."""
        digests = RowDigests(self._set_digest, self._blob_digest)
        for body, body_id in catalog.body_ids(self._session, graph.record).items():
            counts = [self._add_rows(digests, body, body_id, table) for table in t.BODY_TABLES]
            if not any(counts):
                self._note_altered(f"graph {graph.name!r} lists a body {body!r} that has no rows")

        altered, head_digest = self._check_log(graph, digests.by_revision)
        if altered:
            cause = "its rows or its log entry were changed outside gstore"
            if self._has_damaged_blobs:
                cause = f"a tensor or file of it is lost or damaged, or {cause}"
            revision = f"revision {min(altered)} of graph {graph.name!r}"
            problem = f"{revision} is the first that does not match its digest: {cause}"
            self._graph_faults.append(Fault("altered", problem))
        elif graph.state == t.LIVE:
            self.heads[graph.name] = head_digest
            self._check_structure(graph.record, graph.head)
        tags = catalog.read_tags(self._session, graph.record)
        if graph.checksum != catalog.row_checksum(graph.record, graph.state, tags):
            self._note_altered(f"the name, origin or tags of graph {graph.name!r} were changed outside gstore")
        if not notes.match_checksum(self._session, graph.record, notes.read_all(self._session, graph.record)):
            self._note_altered(f"the metadata or the expiries of graph {graph.name!r} were changed outside gstore")

    def _check_log(self, graph: _GraphRow, digests: dict[int, RevisionDigest]) -> _LogCheck:
        """Compare each entry of the log with the rows of its revision, which are taken out of `digests`."""
        altered = set()
        parent = ""
        expected = 1 if graph.state == t.LIVE else graph.head  # a dropped graph keeps only its last entry
        entries = chain.from_iterable(self._session.pages(_log, page_size(t.revisions), graph=graph.id))
        for _, number, time, author, message, program, digest, edits in entries:
            rows = digests.pop(number, RevisionDigest())
            computed = rows.finish(parent, number, time, author, message, program, edits)
            if number != expected or computed != digest:
                altered.add(min(number, expected))
            parent = digest
            expected = number + 1
            self.digests.add(digest)
        altered.update(digests)  # revisions that have rows and no entry
        if expected != graph.head + 1:
            altered.add(min(expected, graph.head + 1))
        return _LogCheck(altered, parent)

    def _check_structure(self, graph: GraphRecord, head: int) -> None:
        """Check that node names at the head are unique, and that every edge joins two different nodes that exist."""
        for body in catalog.body_ids(self._session, graph).values():
            try:
                edges = bulk.read_columns(self._session, graph, body, head, None).edges
            except StoreError as error:
                if error.kind != "damaged":
                    raise
                # The advice would be to verify the store, which is what is running.
                self._graph_faults += [replace(fault, advice=None) for fault in error.faults]
                return
            if (edges.src == edges.dst).any():
                self._graph_faults.append(Fault("damaged", f"a node of graph {graph.name!r} is its own input"))

    def _add_rows(self, digests: RowDigests, body: str, body_id: int, table: Table) -> int:
        """Add a body's rows in one table to `digests`, and return how many there are."""
        rows = self._session.rows(_body_rows(table), body=body_id)
        digests.add(body, table, rows)
        return len(rows)

    def _set_digest(self, number: int) -> bytes:
        """Return an attribute set's digest, and note that it is used.

        An unsound set gets a blank digest, so that its revision fails.
        """
        self._used_sets.add(number)
        return self._set_digests.get(number, _NO_DIGEST)

    def _blob_digest(self, digest: str) -> str:
        """Return a blob's digest, and note that it is used.

        An unsound blob gets a blank one, so that its revision fails.
        """
        self._used_blobs.add(digest)
        return digest if digest in self._sound_blobs else ""

    def _check_owners(self, graphs: list[_GraphRow]) -> None:
        """Check that every row belongs to a body or a graph that exists."""
        body_ids = {number for number, *_ in scan(self._session, t.bodies)}
        for table in t.BODY_TABLES:
            self._store_faults += orphan_faults(self._session, table, "body", body_ids)
        graph_ids = {graph.id for graph in graphs}
        for table in (t.bodies, t.revisions, t.tags, t.notes):
            self._store_faults += orphan_faults(self._session, table, "graph", graph_ids)

    def _check_unused_rows(self, graphs: list[_GraphRow]) -> None:
        """Check that some revision uses each attribute set and blob, unless garbage collection is still due."""
        unused_sets = self._set_digests.keys() - self._used_sets
        unused_blobs = self._sound_blobs - self._used_blobs
        # A drop that could not collect garbage leaves unused rows behind.
        awaits_collection = any(graph.state == t.DROPPED for graph in graphs)
        if (unused_sets or unused_blobs) and not awaits_collection:
            self._note_altered("there are attribute sets or blobs that no revision uses")

    def _check_freed_blobs(self, graphs: list[_GraphRow]) -> None:
        """Check that only expired revisions use the blobs that have lost their tensors."""
        expired = blob_uses.all_expired(self._session)
        uses = (use for use in blob_uses.blob_uses(self._session) if use.digest in self._freed_blobs)
        lacking = {use.graph for use in uses if use.is_needed(expired)}
        for graph in graphs:
            if graph.id in lacking:
                problem = f"a revision of graph {graph.name!r} lacks the values of a tensor, though it has not expired"
                self._graph_faults.append(Fault("damaged", problem))
