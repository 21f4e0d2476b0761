"""The one writer: a load's tables or a mutation's delta become the rows of a new revision."""

from collections.abc import Iterable, Mapping
from functools import partial

import numpy as np
from sqlalchemy import ClauseElement, Table, bindparam, func, select, update

from gstore.core.blobs import Blobs
from gstore.core.columns import Columns, numbering, pick
from gstore.core.rows import MAIN, BodyDelta, Changes, Delta, Reference
from gstore.reporting import report
from gstore.sql import catalog, shared
from gstore.sql import tables as t
from gstore.sql.catalog import GraphRecord, Head, LogEntry
from gstore.sql.digest import CLOSED, OPENED, RevisionDigest
from gstore.sql.session import Column, Row, Session, as_columns
from gstore.sql.statements import Statement, Syntax, const
from gstore.system.threads import alongside

BEFORE_THE_FIRST = Head(0, 0, "")
_ROWS_PER_STEP = 200_000
_MOSTLY_EMPTY = ("spelling", "stand_in")  # then one value is bound for all rows


@Statement
def _close(syntax: Syntax, table: Table) -> ClauseElement:
    keys = (table.c[key] == bindparam(f"key_{key}") for key in t.KEYS[table])
    closing = update(table).where(table.c.body == bindparam("key_body"), table.c.until == const(0), *keys)
    return closing.values(until=bindparam("revision")).prefix_with("OR FAIL", dialect="sqlite")


@Statement
def _interned(syntax: Syntax, table: Table) -> ClauseElement:
    text = table.c[t.CONTENT[table][1]]
    return select(text, table.c.id).where(table.c.body == bindparam("body"), syntax.among(text, "texts"))


@Statement
def _last_id(syntax: Syntax, table: Table) -> ClauseElement:
    return select(func.coalesce(func.max(table.c.id), const(-1))).where(table.c.body == bindparam("body"))


class RevisionWriter:
    def __init__(self, session: Session, graph: GraphRecord, parent: Head, blobs: Blobs) -> None:
        self._session, self._graph, self._parent, self._blobs = session, graph, parent, blobs
        self._number, self._digest = parent.number + 1, RevisionDigest()
        self._bodies = {MAIN: graph.main}

    def finish(self, entry: LogEntry) -> Head:
        return catalog.append_revision(self._session, self._graph, self._parent, entry, self._digest)

    def write_parts(self, changes: Changes[str, str]) -> None:
        shared.write_blobs(self._session, changes.opened(), self._blobs)
        self._close(MAIN, t.parts, [(key,) for key, (old, _) in changes.items() if old])
        self._open_rows(MAIN, t.parts, [(key, new) for key, (_, new) in changes.items() if new])

    def write_table(self, body: str, table: Columns, references: Iterable[Reference]) -> None:
        """Write a body that has no rows yet. Each node gets the id of its position, and so does its name."""
        references = list(references)
        names = table.positions({reference.name for reference in references})
        stale = sorted({reference.name for reference in references} - names.keys())
        names.update(zip(stale, range(len(table), len(table) + len(stale)), strict=True))
        ids, attrs = np.arange(len(table)), table.attrs.compact()
        with alongside(lambda: shared.Sets(attrs.values).prepared(), len(table)) as sets:
            self._open(body, t.names, [range(len(table) + len(stale)), table.names + stale])
        self._open_rows(body, t.name_references, [(names[r.name], r.holder, r.part) for r in references])
        if not table:
            return

        labels, coded = numbering(), []
        for column in (table.ops.compact(), table.devices.compact()):
            coded.append(np.array([labels[label] for label in column.values])[column.codes])
        self._open(body, t.labels, [np.arange(len(labels)), list(labels)])
        set_ids = sets().intern(self._session, self._blobs)
        columns: list[Column] = [ids, ids, *coded, np.array(set_ids)[attrs.codes], table.stand_ins.tolist()]
        self._open(body, t.nodes, columns, {"attrs": pick(sets().digests, attrs.codes)})

        edges = table.edges.take(~table.edges.is_control)
        self._open(
            body, t.regular_edges, [edges.dst, edges.pos, edges.src, edges.output_index, edges.spelling.tolist()]
        )
        edges = table.edges.take(table.edges.is_control)
        self._open(body, t.control_edges, [edges.dst, edges.pos, edges.src])

    def write_delta(self, delta: Delta) -> None:
        for body, changes in delta.bodies.items():
            if changes:
                self._write_body(body, changes)
        if delta.parts:
            self.write_parts(delta.parts)

    def _write_body(self, body: str, delta: BodyDelta) -> None:
        nodes, edges, references = sorted(delta.nodes.opened()), delta.edges.opened(), delta.references
        used = [row.name for row in nodes] + [edge.src for edge in edges] + [each.name for each in references]
        names = self._intern(body, t.names, used)

        self._close(body, t.nodes, [(row.id,) for row in delta.nodes.closed()])
        if nodes:
            labels = self._intern(body, t.labels, [label for row in nodes for label in (row.op, row.device)])
            distinct = list(dict.fromkeys(row.attrs for row in nodes))
            sets = shared.Sets(distinct)
            set_ids = dict(zip(distinct, sets.intern(self._session, self._blobs), strict=True))
            digests = dict(zip(distinct, sets.digests, strict=True))
            rows = [
                (r.id, names[r.name], labels[r.op], labels[r.device], set_ids[r.attrs], int(r.stand_in)) for r in nodes
            ]
            self._open(body, t.nodes, as_columns(rows), {"attrs": [digests[row.attrs] for row in nodes]})

        if delta.edges:
            closed = delta.edges.closed()
            self._close(body, t.regular_edges, [e[:2] for e in closed if not e.is_control])
            self._close(body, t.control_edges, [e[:2] for e in closed if e.is_control])
            regular = [(e.dst, e.pos, names[e.src], e.output_index, e.spelling) for e in edges if not e.is_control]
            self._open_rows(body, t.regular_edges, regular)
            self._open_rows(body, t.control_edges, [(e.dst, e.pos, names[e.src]) for e in edges if e.is_control])
        if references:
            self._close(body, t.name_references, [(names[r.name], r.holder, r.part) for r in references.closed()])
            self._open_rows(body, t.name_references, [(names[r.name], r.holder, r.part) for r in references.opened()])

    def _body_id(self, body: str) -> int:
        if body not in self._bodies:
            self._bodies |= catalog.body_ids(self._session, self._graph)
        if body not in self._bodies:
            [self._bodies[body]] = self._session.new_ids(t.bodies, 1)
            self._session.insert(t.bodies, {"name": [body]}, id=self._bodies[body], graph=self._graph.id)
        return self._bodies[body]

    def _intern(self, body: str, table: Table, texts: list[str]) -> dict[str, int]:
        distinct, body_id = list(dict.fromkeys(texts)), self._body_id(body)
        ids: dict[str, int] = dict(self._session.rows(_interned(table), body=body_id, texts=distinct)) if texts else {}
        if new := [text for text in distinct if text not in ids]:
            [(last,)] = self._session.rows(_last_id(table), body=body_id)
            numbers = range(last + 1, last + 1 + len(new))
            ids.update(zip(new, numbers, strict=True))
            self._open(body, table, [numbers, new])
        return ids

    def _open_rows(self, body: str, table: Table, rows: list[Row]) -> None:
        if rows:
            self._open(body, table, as_columns(sorted(rows)))

    def _open(self, body: str, table: Table, content: list[Column], hashed_as: Mapping[str, Column] = {}) -> None:
        """Insert rows, which come in key order."""
        if not (count := len(content[0])):
            return
        columns = dict(zip(t.CONTENT[table], content, strict=True))
        constants = {"body": self._body_id(body), "since": self._number} | ({"until": 0} if "until" in table.c else {})
        with alongside(partial(self._digest.add, body, table.name, OPENED, {**columns, **hashed_as}.values()), count):
            for start in range(0, count, _ROWS_PER_STEP):
                report(f"Storing {table.name.replace('_', ' ')}", start, count)
                step = {name: column[start : start + _ROWS_PER_STEP] for name, column in columns.items()}
                unused = {name: step.pop(name)[0] for name in _MOSTLY_EMPTY if name in step and not any(step[name])}
                self._session.insert(table, step, **constants, **unused)

    def _close(self, body: str, table: Table, keys: list[Row]) -> None:
        if not keys:
            return
        keys.sort()
        self._digest.add(body, table.name, CLOSED, as_columns(keys))
        names = [f"key_{key}" for key in t.KEYS[table]]
        fixed = {"key_body": self._body_id(body), "revision": self._number}
        for start in range(0, len(keys), _ROWS_PER_STEP):
            report(f"Closing {table.name.replace('_', ' ')}", start, len(keys))
            step = keys[start : start + _ROWS_PER_STEP]
            self._session.write_each(_close(table), [dict(zip(names, key, strict=True), **fixed) for key in step])
