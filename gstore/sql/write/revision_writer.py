"""Turning a load's columns or a mutation's delta into the rows of a new revision."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from itertools import repeat
from typing import TYPE_CHECKING, Any, NamedTuple

from gstore.core.delta import BodyDelta, Changes, Delta
from gstore.core.inputs import CONTROL
from gstore.core.renaming import Renaming
from gstore.core.reporting import report
from gstore.core.rows import MAIN, Edge, NodeRow, Reference
from gstore.core.system.lazy import np
from gstore.core.system.threads import in_background
from gstore.sql import catalog
from gstore.sql import tables as t
from gstore.sql.blobs import interning
from gstore.sql.catalog import GraphRecord, Head, LogEntry
from gstore.sql.digest import CLOSED, OPENED, RevisionDigest
from gstore.sql.lazy import sa
from gstore.sql.read import selects
from gstore.sql.session import Column, Row, Session, as_columns, as_list, split_columns
from gstore.sql.statements import Statement, Syntax, const
from gstore.sql.tables import Table
from gstore.sql.write import closing, moving

if TYPE_CHECKING:
    from gstore.core.removal import Removal

NO_PARENT = Head(0, 0, "")
_ROWS_PER_BATCH = 250_000
_MANY_ROWS = 1000


@Statement
def _interned_ids(syntax: Syntax, table: Table) -> sa.ClauseElement:
    """Select the text and id of each of a body's names or labels that is in `texts`."""
    text = table.c[t.TEXT[table]]
    return sa.select(text, table.c.id).where(selects.in_body(table), syntax.among(text, "texts"))


@Statement
def last_id(syntax: Syntax, table: Table) -> sa.ClauseElement:
    """Select the highest id among a body's names or labels, or -1 if it has none."""
    highest = sa.func.coalesce(sa.func.max(table.c.id), const(-1))
    return sa.select(highest).where(selects.in_body(table))


@Statement
def _live_ids(syntax: Syntax) -> sa.ClauseElement:
    """Select the ids of the live nodes in `ids`, and the ids of their names, ops and attribute sets.

    Each column comes as one text, since the driver waits for the GIL after every row.
    """
    node = t.nodes.c
    columns = map(syntax.joined_numbers, (node.id, node.name, node.op, node.attrs))
    return sa.select(*columns).where(selects.in_body(t.nodes), selects.is_live(t.nodes), syntax.among(node.id, "ids"))


class _Ids(NamedTuple):
    """The stored ids of node names and of attribute sets."""

    names: dict[str, int]
    sets: dict[bytes, int]


def _looked_up(keys: Column, values: Mapping[Any, Any]) -> Column:
    """Return the value of each key."""
    return list(map(values.__getitem__, keys))


def reference_rows(references: Iterable[Reference], names: Mapping[str, int]) -> list[Row]:
    """Return references as rows of `name_references`. `names` gives the id of each name."""
    return [(names[reference.name], reference.referrer, reference.part) for reference in references]


class RevisionWriter:
    """The writer of one revision's rows, which hashes them as it goes. `finish` adds the revision to the log.

    A `body` is always given by its storage name.
    """

    def __init__(self, session: Session, graph: GraphRecord, parent: Head, main_labels: Mapping[str, int] = {}) -> None:
        """Begin the revision after `parent`. `main_labels` has ids of the main graph's labels that need no lookup."""
        self.main_labels = dict(main_labels)
        self._session = session
        self._graph = graph
        self._parent = parent
        self._number = parent.number + 1
        self._digest = RevisionDigest()
        self._bodies = {MAIN: graph.main}
        self._knows_all_bodies = parent == NO_PARENT
        self._deferred: dict[Table, list[Row]] | None = None

    def finish(self, entry: LogEntry) -> Head:
        """Add the revision to the log with the digest of all that was written, and return the new head."""
        return catalog.append_revision(self._session, self._graph, self._parent, entry, self._digest)

    def write_parts(self, changes: Changes[str, str]) -> None:
        """Close the old rows of changed parts, and open their new rows."""
        self._close(MAIN, t.parts, [(key,) for key, (old, _) in changes.items() if old])
        self.open_rows(MAIN, t.parts, [(key, new) for key, (_, new) in changes.items() if new])

    def write_delta(self, delta: Delta, storage_names: Renaming) -> None:
        """Write the changes to every body and part.

        `storage_names` are those after the change. Rows and digests know a body only by its storage name.
        """
        for body, changes in delta.bodies.items():
            if not changes:
                continue
            if delta.only_moves_nodes:
                self._move_nodes(storage_names.old(body), changes.nodes.opened())
            else:
                self._write_body(storage_names.old(body), changes)
        if delta.parts:
            self.write_parts(delta.parts)

    def _move_nodes(self, body: str, nodes: list[NodeRow]) -> None:
        """Write the new versions of nodes that differ only in their devices."""
        ids, _, _, devices, attrs, stand_ins = as_columns(sorted(nodes))
        device_ids = _looked_up(devices, self._label_ids(body, devices))
        _, name_ids, op_ids, _ = self._stored_ids(body, list(ids))
        moving.move_nodes(self._session, self.body_id(body), self._number, as_list(ids), as_list(device_ids))
        set_digests = _looked_up(attrs, {data: interning.digest_of(data) for data in set(attrs)})
        self._digest.add(body, t.nodes.name, CLOSED, [ids])
        self._digest.add(body, t.nodes.name, OPENED, [ids, name_ids, op_ids, device_ids, set_digests, stand_ins])

    def _write_body(self, body: str, delta: BodyDelta) -> None:
        """Close and open the rows of one body's changed nodes, edges and references."""
        kept = self._kept_ids(body, delta.nodes)
        nodes = sorted(delta.nodes.opened())
        used = [row.name for row in nodes]
        used += [edge.src for edge in delta.edges.opened()]
        used += [reference.name for reference in delta.references]
        names = self._intern(body, t.names, used, kept.names)
        self._close(body, t.nodes, [(node.id,) for node in delta.nodes.closed()], delta.removal)
        self._open_nodes(body, nodes, kept._replace(names=names))
        if delta.edges or delta.removal:
            self._close_edges(body, delta)
            self._open_edges(body, delta.edges.opened(), names)
        if delta.references:
            self._close(body, t.name_references, reference_rows(delta.references.closed(), names))
            self.open_rows(body, t.name_references, reference_rows(delta.references.opened(), names))

    def _kept_ids(self, body: str, changes: Changes[int, NodeRow]) -> _Ids:
        """Return the ids of the old names and attribute sets of changed nodes, which mostly keep them."""
        kept = _Ids({}, {})
        changed = {node: old for node, (old, new) in changes.items() if old and new}
        if changed:
            for node, name_id, _, set_id in zip(*self._stored_ids(body, list(changed)), strict=True):
                old = changed[node]
                kept.names[old.name] = name_id
                kept.sets[old.attrs] = set_id
        return kept

    def _stored_ids(self, body: str, nodes: list[int]) -> list[Column]:
        """Return four columns: the ids of live nodes in rising order, and those of their names, ops and attributes."""
        [texts] = self._session.rows(_live_ids, body=self.body_id(body), ids=nodes)
        return split_columns(texts)

    def _open_nodes(self, body: str, nodes: list[NodeRow], known: _Ids) -> None:
        """Insert the rows of nodes, with any labels and attribute sets that are new. `known` has all their names."""
        if not nodes:
            return
        ids, node_names, ops, devices, attrs, stand_ins = as_columns(nodes)
        labels = self._label_ids(body, [*ops, *devices])
        sets = interning.Sets(list(dict.fromkeys(attrs)))
        set_ids = dict(zip(sets.distinct, sets.intern(self._session, known.sets), strict=True))
        digests = dict(zip(sets.distinct, sets.digests, strict=True))
        content: list[Column] = [
            ids,
            _looked_up(node_names, known.names),
            _looked_up(ops, labels),
            _looked_up(devices, labels),
            _looked_up(attrs, set_ids),
            list(map(int, stand_ins)),
        ]
        self.open(body, t.nodes, content, hashed_as={"attrs": _looked_up(attrs, digests)})

    def _close_edges(self, body: str, delta: BodyDelta) -> None:
        """Close the rows of the edges that a delta removes or replaces."""
        closed = delta.edges.closed()
        if not closed and not delta.removal:
            return
        for control in (False, True):
            keys = [(edge.dst, edge.pos) for edge in closed if edge.is_control == control]
            self._close(body, t.edge_table(control), keys, delta.removal)

    def _open_edges(self, body: str, edges: list[Edge], names: Mapping[str, int]) -> None:
        """Insert the rows of regular and control edges. `names` gives the id of each source's name."""
        regular: list[Row] = []
        control: list[Row] = []
        for dst, pos, src, output_index, suffix in edges:
            if output_index == CONTROL:
                control.append((dst, pos, names[src]))
            else:
                regular.append((dst, pos, names[src], output_index, suffix))
        self.open_rows(body, t.regular_edges, regular)
        self.open_rows(body, t.control_edges, control)

    def body_id(self, body: str) -> int:
        """Return a body's id, after creating the body if it is new."""
        if body not in self._bodies:
            self.add_bodies([body])
        return self._bodies[body]

    def add_bodies(self, bodies: Iterable[str]) -> None:
        """Create each of these bodies that the graph does not have yet."""
        if not self._knows_all_bodies:
            self._bodies |= catalog.body_ids(self._session, self._graph)
            self._knows_all_bodies = True
        new = [body for body in bodies if body not in self._bodies]
        self._bodies |= catalog.create_bodies(self._session, self._graph, new)

    @contextmanager
    def deferring_small_inserts(self) -> Iterator[None]:
        """Hold back small inserts until the block ends, so that many small bodies take one insert for each table."""
        deferred: dict[Table, list[Row]] = defaultdict(list)
        self._deferred = deferred
        yield
        self._deferred = None
        for table, rows in deferred.items():
            report(f"Storing {table.name.replace('_', ' ')}", 0, len(rows))
            columns = dict(zip(["body", *t.CONTENT[table]], as_columns(rows), strict=True))
            self._session.insert(table, columns, **self._lifetime(table))

    def _lifetime(self, table: Table) -> dict[str, int]:
        """Return the `since` of a row that this revision opens, and its `until` if the table has one."""
        return {"since": self._number} if table in t.TEXT else {"since": self._number, "until": 0}

    def _label_ids(self, body: str, labels: Iterable[str]) -> dict[str, int]:
        """Return the ids of some of a body's labels, among others, after inserting those that it never had."""
        return self._intern(body, t.labels, labels, self.main_labels if body == MAIN else {})

    def _intern(self, body: str, table: Table, texts: Iterable[str], ids: dict[str, int]) -> dict[str, int]:
        """Add the id of each name or label to `ids` and return that, after inserting those that the body never had."""
        unknown = [text for text in dict.fromkeys(texts) if text not in ids]
        if not unknown:
            return ids
        body_id = self.body_id(body)
        is_quicker_singly = len(unknown) <= self._session.lookups_per_list
        batches = [[text] for text in unknown] if is_quicker_singly else [unknown]
        for wanted in batches:
            ids.update(self._session.rows(_interned_ids(table), body=body_id, texts=wanted))
        new = [text for text in unknown if text not in ids]
        if new:
            [(last,)] = self._session.rows(last_id(table), body=body_id)
            numbers = range(last + 1, last + 1 + len(new))
            ids.update(zip(new, numbers, strict=True))
            self.open(body, table, [numbers, new])
        return ids

    def open_rows(self, body: str, table: Table, rows: list[Row]) -> None:
        """Insert rows that come in any order, and add them to the digest."""
        if rows:
            self.open(body, table, as_columns(sorted(rows)))

    def open(self, body: str, table: Table, content: list[Column], hashed_as: Mapping[str, Column] = {}) -> None:
        """Insert rows that come as columns in key order, and add them to the digest.

        A column of `hashed_as` is hashed in place of the stored column of the same name.
        """
        count = len(content[0])
        if not count:
            return
        columns = dict(zip(t.CONTENT[table], content, strict=True))
        hashed = {**columns, **hashed_as}.values()
        constants = {"body": self.body_id(body), **self._lifetime(table)}
        if count < _MANY_ROWS:
            self._digest.add(body, table.name, OPENED, hashed)
            if self._deferred is None:
                self._session.insert(table, columns, **constants)
            else:
                self._deferred[table] += zip(repeat(constants["body"]), *map(as_list, content))
            return
        with in_background(partial(self._digest.add, body, table.name, OPENED, hashed), count):
            for start in range(0, count, _ROWS_PER_BATCH):
                report(f"Storing {table.name.replace('_', ' ')}", start, count)
                batch = {name: column[start : start + _ROWS_PER_BATCH] for name, column in columns.items()}
                self._insert(table, batch, constants)

    def _insert(self, table: Table, columns: dict[str, Column], constants: Mapping[str, int | str]) -> None:
        """Insert a batch of rows. If no edge has a suffix, bind that as a constant: numbers alone insert faster."""
        has_no_suffix = "spelling" in columns and not any(columns["spelling"])
        if has_no_suffix:
            del columns["spelling"]
            constants = {**constants, "spelling": ""}
        self._session.insert(table, columns, **constants)

    def _close(self, body: str, table: Table, keys: list[Row], removal: Removal | None = None) -> None:
        """Close the rows with these keys and the rows of a removal's nodes, and add their keys to the digest."""
        keys.sort()
        if removal:
            with in_background(partial(self._digest_closed, body, table, keys, removal), len(removal)):
                closing.close_rows_of_nodes(self._session, table, self.body_id(body), self._number, removal.ids)
        elif keys:
            self._digest.add(body, table.name, CLOSED, as_columns(keys))
        if keys:
            closing.close_in_batches(self._session, table, self.body_id(body), self._number, keys)

    def _digest_closed(self, body: str, table: Table, keys: list[Row], removal: Removal) -> None:
        """Add these keys and the keys of a removal's rows to the digest, merged in key order."""
        removed = [removal.ids] if table is t.nodes else removal.slots(control=table is t.control_edges)
        keyed = np.array(keys, np.int32).reshape(-1, len(removed))
        columns = np.concatenate((keyed.T, removed), axis=1)
        if columns.size:
            in_key_order = np.lexsort(columns[::-1])
            self._digest.add(body, table.name, CLOSED, columns[:, in_key_order])
