"""The one writer: a load's columns or a mutation's delta become the rows of a new revision."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from itertools import repeat
from typing import NamedTuple

import numpy as np

from gstore.core.blobs import Blobs
from gstore.core.delta import BodyDelta, Changes, Delta
from gstore.core.removal import Removal
from gstore.core.renaming import Renaming
from gstore.core.reporting import report
from gstore.core.rows import MAIN, Edge, NodeRow, Reference
from gstore.core.system.threads import alongside
from gstore.sql import catalog
from gstore.sql import tables as t
from gstore.sql.blobs import interning
from gstore.sql.catalog import GraphRecord, Head, LogEntry
from gstore.sql.digest import CLOSED, OPENED, RevisionDigest
from gstore.sql.lazy import sa
from gstore.sql.read import selects
from gstore.sql.session import Column, Row, Session, as_columns, as_list
from gstore.sql.statements import Statement, Syntax, const
from gstore.sql.tables import Table
from gstore.sql.write import closing

BEFORE_THE_FIRST = Head(0, 0, "")
_ROWS_PER_STEP = 50_000
_ROWS_WORTH_STATEMENTS = 1000  # of their own


@Statement
def _interned(syntax: Syntax, table: Table) -> sa.ClauseElement:
    text = table.c[t.TEXT[table]]
    return sa.select(text, table.c.id).where(table.c.body == sa.bindparam("body"), syntax.among(text, "texts"))


@Statement
def last_id(syntax: Syntax, table: Table) -> sa.ClauseElement:
    return sa.select(sa.func.coalesce(sa.func.max(table.c.id), const(-1))).where(table.c.body == sa.bindparam("body"))


@Statement
def _live_ids(syntax: Syntax) -> sa.ClauseElement:
    """Each column comes as one text, since the driver waits for the GIL after every row."""
    node = t.nodes.c
    columns = map(syntax.joined_numbers, (node.id, node.name, node.attrs))
    return sa.select(*columns).where(
        node.body == sa.bindparam("body"), selects.is_live(t.nodes), syntax.among(node.id, "ids")
    )


class _Ids(NamedTuple):
    names: dict[str, int]
    sets: dict[bytes, int]


def reference_rows(references: Iterable[Reference], names: Mapping[str, int]) -> list[Row]:
    return [(names[reference.name], reference.referrer, reference.part) for reference in references]


class RevisionWriter:
    """Writes the rows of one revision, hashing them as it goes. `finish` then adds the revision to the log."""

    def __init__(self, session: Session, graph: GraphRecord, parent: Head, blobs: Blobs) -> None:
        self._session = session
        self._graph = graph
        self._parent = parent
        self._blobs = blobs
        self._number = parent.number + 1
        self._digest = RevisionDigest()
        self._bodies = {MAIN: graph.main}
        self._knows_all_bodies = parent == BEFORE_THE_FIRST
        self._waiting: dict[Table, list[Row]] | None = None

    def finish(self, entry: LogEntry) -> Head:
        return catalog.append_revision(self._session, self._graph, self._parent, entry, self._digest)

    def write_parts(self, changes: Changes[str, str]) -> None:
        interning.write_blobs(self._session, changes.opened(), self._blobs)
        self._close(MAIN, t.parts, [(key,) for key, (old, _) in changes.items() if old])
        self.open_rows(MAIN, t.parts, [(key, new) for key, (_, new) in changes.items() if new])

    def write_delta(self, delta: Delta, storage_names: Renaming) -> None:
        """`storage_names` are those after the change. Rows and digests know a body only by its home."""
        for body, changes in delta.bodies.items():
            if changes:
                self._write_body(storage_names.old(body), changes)
        if delta.parts:
            self.write_parts(delta.parts)

    def _write_body(self, body: str, delta: BodyDelta) -> None:
        kept = self._kept_ids(body, delta.nodes)
        nodes = sorted(delta.nodes.opened())
        used = [row.name for row in nodes]
        used += [edge.src for edge in delta.edges.opened()]
        used += [reference.name for reference in delta.references]
        names = kept.names | self._intern(body, t.names, [name for name in used if name not in kept.names])
        self._close(body, t.nodes, [(node.id,) for node in delta.nodes.closed()], delta.removal)
        self._open_nodes(body, nodes, names, kept.sets)
        if delta.edges or delta.removal:
            self._close_edges(body, delta)
            self._open_edges(body, delta.edges.opened(), names)
        if delta.references:
            self._close(body, t.name_references, reference_rows(delta.references.closed(), names))
            self.open_rows(body, t.name_references, reference_rows(delta.references.opened(), names))

    def _kept_ids(self, body: str, changes: Changes[int, NodeRow]) -> _Ids:
        """A node that changes mostly keeps its name and its attributes, whose ids its old row has at hand."""
        kept = _Ids({}, {})
        changed = {node: old for node, (old, new) in changes.items() if old and new}
        if changed:
            [texts] = self._session.rows(_live_ids, body=self.body_id(body), ids=list(changed))
            for node, name_id, set_id in zip(*(json.loads(f"[{text or ''}]") for text in texts), strict=True):
                kept.names[changed[node].name] = name_id
                kept.sets[changed[node].attrs] = set_id
        return kept

    def _open_nodes(
        self, body: str, nodes: list[NodeRow], names: Mapping[str, int], known_sets: Mapping[bytes, int]
    ) -> None:
        if not nodes:
            return
        ids, own_names, ops, devices, attrs, stand_ins = as_columns(nodes)
        labels = self._intern(body, t.labels, [*ops, *devices])
        sets = interning.Sets(list(dict.fromkeys(attrs)))
        set_ids = dict(zip(sets.distinct, sets.intern(self._session, self._blobs, known_sets), strict=True))
        digests = dict(zip(sets.distinct, sets.digests, strict=True))
        content: list[Column] = [
            ids,
            [names[name] for name in own_names],
            [labels[op] for op in ops],
            [labels[device] for device in devices],
            [set_ids[data] for data in attrs],
            list(map(int, stand_ins)),
        ]
        self.open(body, t.nodes, content, hashed_as={"attrs": [digests[data] for data in attrs]})

    def _close_edges(self, body: str, delta: BodyDelta) -> None:
        closed = delta.edges.closed()
        for control in (False, True):
            keys = [(edge.dst, edge.pos) for edge in closed if edge.is_control == control]
            self._close(body, t.edge_table(control), keys, delta.removal)

    def _open_edges(self, body: str, edges: list[Edge], names: Mapping[str, int]) -> None:
        regular: list[Row] = []
        control: list[Row] = []
        for edge in edges:
            if edge.is_control:
                control.append((edge.dst, edge.pos, names[edge.src]))
            else:
                regular.append((edge.dst, edge.pos, names[edge.src], edge.output_index, edge.suffix))
        self.open_rows(body, t.regular_edges, regular)
        self.open_rows(body, t.control_edges, control)

    def body_id(self, body: str) -> int:
        if body not in self._bodies:
            self.add_bodies([body])
        return self._bodies[body]

    def add_bodies(self, bodies: Iterable[str]) -> None:
        """Give an id to each that has none."""
        if not self._knows_all_bodies:
            self._bodies |= catalog.body_ids(self._session, self._graph)
            self._knows_all_bodies = True
        new = [body for body in bodies if body not in self._bodies]
        self._bodies |= catalog.create_bodies(self._session, self._graph, new)

    @contextmanager
    def gathering(self) -> Iterator[None]:
        """The few rows that each of many bodies opens wait for the end of the block, and are inserted together."""
        waiting: dict[Table, list[Row]] = defaultdict(list)
        self._waiting = waiting
        yield
        self._waiting = None
        for table, rows in waiting.items():
            report(f"Storing {table.name.replace('_', ' ')}", 0, len(rows))
            columns = dict(zip(["body", *t.CONTENT[table]], as_columns(rows), strict=True))
            self._session.insert(table, columns, **self._lifetime(table))

    def _lifetime(self, table: Table) -> dict[str, int]:
        return {"since": self._number} if table in t.TEXT else {"since": self._number, "until": 0}

    def _intern(self, body: str, table: Table, texts: list[str]) -> dict[str, int]:
        """The id of each name or label. Those that the body has never had are inserted."""
        if not texts:
            return {}
        body_id = self.body_id(body)
        distinct = list(dict.fromkeys(texts))
        ids: dict[str, int] = dict(self._session.rows(_interned(table), body=body_id, texts=distinct))
        new = [text for text in distinct if text not in ids]
        if new:
            [(last,)] = self._session.rows(last_id(table), body=body_id)
            numbers = range(last + 1, last + 1 + len(new))
            ids.update(zip(new, numbers, strict=True))
            self.open(body, table, [numbers, new])
        return ids

    def open_rows(self, body: str, table: Table, rows: list[Row]) -> None:
        if rows:
            self.open(body, table, as_columns(sorted(rows)))

    def open(self, body: str, table: Table, content: list[Column], hashed_as: Mapping[str, Column] = {}) -> None:
        """Insert rows, which come in key order. The digest takes the columns of `hashed_as` for their namesakes."""
        count = len(content[0])
        if not count:
            return
        columns = dict(zip(t.CONTENT[table], content, strict=True))
        hashed = {**columns, **hashed_as}
        add_to_digest = partial(self._digest.add, body, table.name, OPENED, hashed.values())
        if self._waiting is not None and count < _ROWS_WORTH_STATEMENTS:
            add_to_digest()
            self._waiting[table] += zip(repeat(self.body_id(body)), *map(as_list, content))
            return
        constants = {"body": self.body_id(body), **self._lifetime(table)}
        with alongside(add_to_digest, count):
            for start in range(0, count, _ROWS_PER_STEP):
                report(f"Storing {table.name.replace('_', ' ')}", start, count)
                step = {name: column[start : start + _ROWS_PER_STEP] for name, column in columns.items()}
                self._insert(table, step, constants)

    def _insert(self, table: Table, columns: dict[str, Column], constants: Mapping[str, int | str]) -> None:
        """Most edges have no spelling, and rows of numbers alone are quicker to insert."""
        has_no_spelling = "spelling" in columns and not any(columns["spelling"])
        if has_no_spelling:
            del columns["spelling"]
            constants = {**constants, "spelling": ""}
        self._session.insert(table, columns, **constants)

    def _close(self, body: str, table: Table, keys: list[Row], removal: Removal | None = None) -> None:
        """Close the rows of these keys, and those that the nodes of a removal have in this table."""
        keys.sort()
        if removal:
            with alongside(partial(self._digest_closed, body, table, keys, removal), len(removal)):
                closing.close_all_of(self._session, table, self.body_id(body), self._number, removal.ids)
        elif keys:
            self._digest.add(body, table.name, CLOSED, as_columns(keys))
        if keys:
            closing.close_in_steps(self._session, table, self.body_id(body), self._number, keys)

    def _digest_closed(self, body: str, table: Table, keys: list[Row], removal: Removal) -> None:
        removed = [removal.ids] if table is t.nodes else removal.slots(control=table is t.control_edges)
        listed = np.array(keys, np.int32).reshape(-1, len(removed))
        columns = np.concatenate((listed.T, removed), axis=1)
        if columns.size:
            in_key_order = np.lexsort(columns[::-1])
            self._digest.add(body, table.name, CLOSED, columns[:, in_key_order])
