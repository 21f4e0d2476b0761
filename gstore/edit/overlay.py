"""A committed revision with an uncommitted Delta laid over it. Only the net change is ever written."""

from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping
from typing import Any, NoReturn

import numpy as np

from gstore.core import parts
from gstore.core.blobs import Blobs
from gstore.core.columns import Columns, ints, pick
from gstore.core.reader import BodyReader, GraphReader
from gstore.core.rows import BodyDelta, Changes, Delta, Edge, NodeRow, Reference
from gstore.errors import StoreError
from gstore.sql.reads import RevisionReader

_MANY_NAMES = 5000


class Overlay(GraphReader):
    def __init__(self, base: RevisionReader) -> None:
        super().__init__()
        self._base, self.is_open = base, True
        self.delta, self.blobs = Delta(), Blobs()
        self._bodies: dict[str, _OverlayBody] = {}

    @property
    def base(self) -> RevisionReader:
        if not self.is_open:
            raise StoreError.of("closed", "this mutation has ended; take a view of the graph, or begin another")
        return self._base

    def __reduce__(self) -> NoReturn:
        raise StoreError.of("forked", "an open mutation cannot be sent to another process")

    def merge(self, step: Delta) -> None:
        self.delta.parts.extend(step.parts)
        for name, changes in step.bodies.items():
            self.body(name).merge(changes)

    def body(self, name: str) -> "_OverlayBody":
        if name not in self._bodies:
            self._bodies[name] = _OverlayBody(self, name)
        return self._bodies[name]

    def parts(self) -> Mapping[str, str]:
        merged = {**self.base.parts(), **{key: new for key, (_, new) in self.delta.parts.items()}}
        return {key: digest for key, digest in merged.items() if digest}

    def digest(self, key: str) -> str | None:
        return self.delta.parts[key][1] if key in self.delta.parts else self.base.digest(key)

    def chunks(self, digest: str) -> Iterator[bytes]:
        return self.blobs.stream(digest) if digest in self.blobs else self.base.chunks(digest)


class _Index:
    """The opened rows of a Changes, by one of their fields."""

    def __init__(self, changes: Changes[Any, Any], field: Callable[[Any], Hashable]) -> None:
        self._changes, self._field = changes, field
        self._keys: dict[Hashable, set[Any]] = {}

    def note(self, step: Changes[Any, Any]) -> None:
        """Entries are only added. One that has gone stale is skipped when read."""
        for key, (_, new) in step.items():
            if new is not None:
                self._keys.setdefault(self._field(new), set()).add(key)

    def rows(self, values: Iterable[Hashable]) -> list[Any]:
        entries = (
            (value, self._changes.get(key, (None, None))[1])
            for value in set(values)
            for key in self._keys.get(value, ())
        )
        return [row for value, row in entries if row is not None and self._field(row) == value]


class _OverlayBody(BodyReader):
    def __init__(self, graph: Overlay, name: str) -> None:
        self._graph, self.name = graph, name
        self._delta = delta = graph.delta.bodies[name]
        self._by_name = _Index(delta.nodes, lambda row: row.name)
        self._by_src = _Index(delta.edges, lambda edge: edge.src)
        self._by_dst = _Index(delta.edges, lambda edge: edge.dst)
        self._references = _Index(delta.references, lambda reference: reference.name)
        self._last_control: dict[int, int] = {}
        self._table: tuple[str | None, Columns] | None = None  # with the digest of the order that it is in

    @property
    def _base(self) -> BodyReader:
        return self._graph.base.body(self.name)

    def merge(self, step: BodyDelta) -> None:
        self._delta.extend(step)
        self._by_name.note(step.nodes)
        self._by_src.note(step.edges)
        self._by_dst.note(step.edges)
        self._references.note(step.references)
        for dst, is_control, pos in step.edges:
            if is_control and pos > self._last_control.get(dst, -1):
                self._last_control[dst] = pos
        self._table = None

    def _unchanged(self, rows: list[NodeRow]) -> list[NodeRow]:
        return [row for row in rows if row.id not in self._delta.nodes]

    def _unchanged_edges(self, edges: list[Edge]) -> list[Edge]:
        return [edge for edge in edges if edge.key not in self._delta.edges]

    def named(self, names: Collection[str]) -> list[NodeRow]:
        return self._unchanged(self._base.named(names)) + self._by_name.rows(names)

    def numbered(self, ids: Collection[int]) -> list[NodeRow]:
        changed = self._delta.nodes
        opened = [row for number in ids if number in changed and (row := changed[number][1])]
        return self._base.numbered([number for number in ids if number not in changed]) + opened

    def search(self, prefix: str, ops: Collection[str] | None = None, limit: int | None = None) -> list[NodeRow]:
        opened = [
            row for row in self._delta.nodes.opened() if row.name.startswith(prefix) and (ops is None or row.op in ops)
        ]
        return self._unchanged(self._base.search(prefix, ops, limit)) + opened[:limit]

    def fanins(self, ids: Collection[int], control: bool) -> list[Edge]:
        opened = [edge for edge in self._by_dst.rows(ids) if edge.is_control == control]
        return self._unchanged_edges(self._base.fanins(ids, control)) + opened

    def fanouts(self, names: Collection[str], control: bool) -> list[tuple[Edge, str]]:
        if len(names) > _MANY_NAMES and len(names) > self._base.next_id() // 10:
            found = self._surviving_fanouts(names, control)
        else:
            found = [fanout for fanout in self._base.fanouts(names, control) if fanout[0].key not in self._delta.edges]
        opened = [edge for edge in self._by_src.rows(names) if edge.is_control == control]
        ids = {edge.dst for edge in opened} | {edge.dst for edge, _ in found if edge.dst in self._delta.nodes}
        current = {row.id: row.name for row in self.numbered(ids)}
        return [(edge, current.get(edge.dst, name)) for edge, name in found + [(edge, "") for edge in opened]]

    def _surviving_fanouts(self, names: Collection[str], control: bool) -> list[tuple[Edge, str]]:
        """For much of a graph at once. Edges into removed nodes, which are then most, never become rows."""
        table, removed = self._base.columns(), ints(number for number, (_, new) in self._delta.nodes.items() if not new)
        is_source = np.fromiter(map(set(names).__contains__, table.names), bool, len(table))
        edges = table.edges
        wanted = is_source[edges.src] & ((edges.is_control) == control) & ~np.isin(table.ids, removed)[edges.dst]
        found = zip(table.edge_rows(wanted), pick(table.names, edges.dst[wanted]), strict=True)
        return [fanout for fanout in found if fanout[0].key not in self._delta.edges]

    def between(self, src: str, dst: int) -> list[Edge]:
        opened = [edge for edge in self._by_dst.rows([dst]) if edge.src == src]
        return self._unchanged_edges(self._base.between(src, dst)) + opened

    def references(self, names: Collection[str]) -> list[Reference]:
        unchanged = [each for each in self._base.references(names) if each not in self._delta.references]
        return unchanged + self._references.rows(names)

    def count(self) -> int:
        return self._base.count() + len(self._delta.nodes.opened()) - len(self._delta.nodes.closed())

    def next_id(self) -> int:
        return max(self._base.next_id(), max(self._delta.nodes, default=-1) + 1)

    def next_control_position(self, node: int) -> int:
        """A last position that was emptied is used again, so that removing a control and adding it cancel out."""
        edges = self._delta.edges
        pos = max(self._base.next_control_position(node), self._last_control.get(node, -1) + 1)
        while (node, True, pos - 1) in edges and edges[node, True, pos - 1][1] is None:
            pos -= 1
        return pos

    def columns(self) -> Columns:
        """Kept here, and never in the shared cache, since the mutation may yet be rolled back."""
        base, order_key = self._base, parts.ORDER + self.name
        if not self._delta and order_key not in self._graph.delta.parts:
            return base.columns()
        if self._table is None or self._table[0] != self._graph.digest(order_key):
            self._table = (
                self._graph.digest(order_key),
                base.columns().patched(self._delta, self._graph.order(self.name)),
            )
        return self._table[1]
