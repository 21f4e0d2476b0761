"""A committed revision with an uncommitted Delta laid over it. Only the net change is ever written."""

from collections import Counter
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping
from typing import Any, Generic, NamedTuple, NoReturn, TypeVar

import numpy as np

from gstore.core.arrays import ints, pick
from gstore.core.blobs import Blobs, Segment
from gstore.core.columns import Columns
from gstore.core.delta import BodyDelta, Changes, Delta
from gstore.core.errors import Advice, StoreError
from gstore.core.patching import patched
from gstore.core.reader import BodyReader, GraphReader
from gstore.core.renaming import Renaming
from gstore.core.rows import Edge, NodeRow, Reference
from gstore.sql.read.revision_reader import RevisionReader

R = TypeVar("R")

_MANY_NAMES = 5000  # beyond this, and a tenth of the body, its columns are quicker than its index


class Overlay(GraphReader):
    """`delta` and `blobs` are what a commit would write."""

    def __init__(self, head: RevisionReader) -> None:
        super().__init__()
        self._head = head
        self.is_open = True
        self.delta = Delta()
        self.blobs = Blobs()
        self._bodies: dict[str, _OverlayBody] = {}

    def require_open(self) -> None:
        if not self.is_open:
            advice = Advice("take a view of the graph, or begin another")
            raise StoreError.of("closed", "this mutation has ended", advice=advice)

    @property
    def head(self) -> RevisionReader:
        """The revision underneath."""
        self.require_open()
        return self._head

    def __reduce__(self) -> NoReturn:
        raise StoreError.of("forked", "an open mutation cannot be sent to another process")

    def apply_unchecked(self, delta: Delta) -> None:
        """Show a further change."""
        if delta.renaming:
            self._rename(delta.renaming)
        self.delta.parts.extend(delta.parts)
        self.part_changes += bool(delta.parts)
        for name, changes in delta.bodies.items():
            self.body(name).apply_unchecked(changes)
            self.node_changes += bool(changes)

    def _rename(self, renaming: Renaming) -> None:
        self.delta.rename(renaming)
        for body in self._bodies.values():
            body.name = renaming.new(body.name)
        self._bodies = {body.name: body for body in self._bodies.values()}
        self.node_changes += 1

    def body(self, name: str) -> "_OverlayBody":
        if name not in self._bodies:
            self._bodies[name] = _OverlayBody(self, name)
        return self._bodies[name]

    def parts(self) -> Mapping[str, str]:
        changed = {key: new for key, (_, new) in self.delta.parts.items()}
        return {key: digest for key, digest in {**self.head.parts(), **changed}.items() if digest}

    def digest(self, key: str) -> str | None:
        return self.delta.parts.after(key, self.head.digest(key))

    def chunks(self, digest: str) -> Iterator[bytes]:
        return self.blobs.stream(digest) if digest in self.blobs else self.head.chunks(digest)

    def size(self, digest: str) -> int:
        return self.blobs.size(digest) if digest in self.blobs else self.head.size(digest)

    def span(self, digest: str, start: int, stop: int) -> Iterator[bytes]:
        holder = self.blobs if digest in self.blobs else self.head
        return holder.span(digest, start, stop)

    def segments(self, digest: str) -> list[Segment]:
        return [] if digest in self.blobs else self.head.segments(digest)


class _Index(Generic[R]):
    """The opened rows of a Changes, by one of their fields."""

    def __init__(self, changes: Changes[Any, R], field: Callable[[R], Hashable]) -> None:
        self._changes = changes
        self._field = field
        self._entered: dict[Hashable, set[Any]] = {}
        self._noted: list[Any] = []  # keys that are entered at the next question, which may never come

    def note(self, later: Changes[Any, R]) -> None:
        self._noted += later

    def _keys(self) -> dict[Hashable, set[Any]]:
        """Entries are only added. One that has gone stale is skipped when read."""
        for key in self._noted:
            row = self._changes.after(key, None)
            if row is not None:
                self._entered.setdefault(self._field(row), set()).add(key)
        self._noted.clear()
        return self._entered

    def size(self, values: Iterable[Hashable]) -> int:
        """What `rows` would have to look at."""
        keys = self._keys()
        return sum(len(keys.get(value, ())) for value in values)

    def rows(self, values: Iterable[Hashable]) -> list[R]:
        found = []
        keys = self._keys()
        for value in keys.keys() & values if keys else ():
            for key in keys[value]:
                row = self._changes.after(key, None)
                if row is not None and self._field(row) == value:
                    found.append(row)
        return found


class _Patched(NamedTuple):
    """The head's columns with the delta laid over them, in one stored order."""

    columns: Columns
    order_digest: str | None


class _OverlayBody(BodyReader):
    def __init__(self, overlay: Overlay, name: str) -> None:
        self.name = name
        self._name_at_head = overlay.delta.renaming.old(name)
        self._overlay = overlay
        self._delta = overlay.delta.bodies[name]
        self._by_name = _Index(self._delta.nodes, lambda row: row.name)
        self._by_src = _Index(self._delta.edges, lambda edge: edge.src)
        self._by_dst = _Index(self._delta.edges, lambda edge: (edge.dst, edge.is_control))
        self._references = _Index(self._delta.references, lambda reference: reference.name)
        self._last_control: dict[int, int] = {}  # by node, the highest position that the delta has used
        self._patched: _Patched | None = None

    @property
    def head(self) -> BodyReader:
        return self._overlay.head.body(self._name_at_head)

    def apply_unchecked(self, changes: BodyDelta) -> None:
        self._delta.extend(changes)
        self._by_name.note(changes.nodes)
        self._by_src.note(changes.edges)
        self._by_dst.note(changes.edges)
        self._references.note(changes.references)
        for dst, is_control, pos in changes.edges:
            if is_control and pos > self._last_control.get(dst, -1):
                self._last_control[dst] = pos
        if changes.nodes or changes.edges or changes.removal:
            self._patched = None

    def changed_ids(self) -> set[int]:
        return self._delta.node_ids()

    def _unchanged(self, rows: list[NodeRow]) -> list[NodeRow]:
        return [row for row in rows if not self._delta.has_node(row.id)]

    def _unchanged_edges(self, edges: list[Edge]) -> list[Edge]:
        return [edge for edge in edges if not self._delta.has_edge(edge)]

    def named(self, names: Collection[str]) -> list[NodeRow]:
        stored = self.head.named(names)
        if not self._delta:
            return stored
        return self._unchanged(stored) + self._by_name.rows(names)

    def numbered(self, ids: Collection[int]) -> list[NodeRow]:
        if not self._delta:
            return self.head.numbered(ids)
        unchanged = self.head.numbered([number for number in ids if not self._delta.has_node(number)])
        opened = (self._delta.nodes.after(number, None) for number in ids)
        return unchanged + [row for row in opened if row]

    def search(self, prefix: str, ops: Collection[str] | None = None, limit: int | None = None) -> list[NodeRow]:
        opened = [row for row in self._delta.nodes.opened() if row.name.startswith(prefix)]
        if ops is not None:
            opened = [row for row in opened if row.op in ops]
        return self._unchanged(self.head.search(prefix, ops, limit)) + opened[:limit]

    def fanins(self, ids: Collection[int], control: bool) -> list[Edge]:
        opened = self._by_dst.rows((number, control) for number in ids)
        return self._unchanged_edges(self.head.fanins(ids, control)) + opened

    def fanouts(self, names: Collection[str], control: bool) -> list[tuple[Edge, str]]:
        is_much_of_the_body = len(names) > _MANY_NAMES and len(names) > self.head.next_id() // 10
        if is_much_of_the_body:
            stored = self._fanouts_from_columns(names, control)
        else:
            stored = self.head.fanouts(names, control)
        stored = [(edge, consumer) for edge, consumer in stored if not self._delta.has_edge(edge)]
        opened = [edge for edge in self._by_src.rows(names) if edge.is_control == control]

        maybe_renamed = {edge.dst for edge, _ in stored if edge.dst in self._delta.nodes}
        consumers = self.numbered(maybe_renamed | {edge.dst for edge in opened})
        current_names = {row.id: row.name for row in consumers}
        found = [(edge, current_names.get(edge.dst, consumer)) for edge, consumer in stored]
        return found + [(edge, current_names[edge.dst]) for edge in opened]

    def _fanouts_from_columns(self, names: Collection[str], control: bool) -> list[tuple[Edge, str]]:
        """The head's fanouts, without those into removed nodes, which after a large removal are most of them."""
        columns = self.head.columns()
        edges = columns.edges
        is_removed = np.isin(columns.ids, ints(self._delta.removed_ids()))
        if self._delta.removal:
            is_removed |= self._delta.removal.mask
        is_source = np.fromiter(map(set(names).__contains__, columns.names), bool, len(columns))
        wanted = is_source[edges.src] & (edges.is_control == control) & ~is_removed[edges.dst]
        return list(zip(columns.edge_rows(wanted), pick(columns.names, edges.dst[wanted]), strict=True))

    def between(self, src: str, dst: int) -> list[Edge]:
        inputs = [(dst, False), (dst, True)]
        is_busier_source = self._by_src.size([src]) > self._by_dst.size(inputs)
        at_one_end = self._by_dst.rows(inputs) if is_busier_source else self._by_src.rows([src])
        opened = [edge for edge in at_one_end if edge.src == src and edge.dst == dst]
        return self._unchanged_edges(self.head.between(src, dst)) + opened

    def references(self, names: Collection[str]) -> list[Reference]:
        unchanged = [each for each in self.head.references(names) if each not in self._delta.references]
        return unchanged + self._references.rows(names)

    def count(self) -> int:
        closed = len(self._delta.nodes.closed()) + len(self._delta.removal or ())
        return self.head.count() + len(self._delta.nodes.opened()) - closed

    def op_counts(self, ops: Collection[str]) -> dict[str, int]:
        counts = Counter(self.head.op_counts(ops))
        counts.update(row.op for row in self._delta.nodes.opened())
        counts.subtract(row.op for row in self._delta.nodes.closed())
        if self._delta.removal:
            counts.subtract(self._delta.removal.op_counts())
        return {op: counts[op] for op in ops}

    def next_id(self) -> int:
        return max(self.head.next_id(), max(self._delta.nodes, default=-1) + 1)

    def next_control_position(self, node: int) -> int:
        """A last position that was emptied is used again, so that removing a control and adding it cancel out."""
        pos = max(self.head.next_control_position(node), self._last_control.get(node, -1) + 1)
        while self._delta.edges.removes((node, True, pos - 1)):
            pos -= 1
        return pos

    def columns(self) -> Columns:
        """Kept here, and never in the shared cache, since the mutation may yet be rolled back."""
        order_digest = self._overlay.order_digest(self.name)
        if not self._delta and order_digest == self._overlay.head.order_digest(self._name_at_head):
            return self.head.columns()
        if self._patched is None or self._patched.order_digest != order_digest:
            columns = patched(self.head.columns(), self._delta, self._overlay.order(self.name))
            self._patched = _Patched(columns, order_digest)
        return self._patched.columns
