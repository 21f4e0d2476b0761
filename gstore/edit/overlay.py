"""A committed revision with an uncommitted Delta laid over it. Only the net change is ever written."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from operator import attrgetter
from typing import TYPE_CHECKING, NamedTuple, NoReturn

from gstore import core
from gstore.core.arrays import as_set, ints
from gstore.core.blobs import Blobs, Segment
from gstore.core.delta import BodyDelta, Delta
from gstore.core.errors import Advice, StoreError
from gstore.core.reader import BodyReader, GraphReader
from gstore.core.renaming import Renaming
from gstore.core.rows import Edge, NodeRow, Reference
from gstore.core.system.lazy import np
from gstore.edit.row_index import RowIndex
from gstore.sql.read.revision_reader import RevisionReader

if TYPE_CHECKING:
    from gstore.core.columns import Columns

_MANY_NAMES = 5000  # beyond this, and a tenth of a body, scanning its columns is quicker than index lookups


class Overlay(GraphReader):
    """A reader of the head revision with a mutation's changes on top. A commit writes `delta` and `blobs`."""

    def __init__(self, head: RevisionReader) -> None:
        super().__init__(head.decoded_parts)
        self._head = head
        self._parts: Mapping[str, str] | None = None  # None until they are needed again
        self.is_open = True
        self.delta = Delta(only_moves_nodes=True)
        self.blobs = Blobs()
        self._bodies: dict[str, _OverlayBody] = {}

    def close(self) -> None:
        """End the mutation. Let go of its rows, and of the readers of bodies, which refer back to this one."""
        self.is_open = False
        self.delta = Delta()
        self._parts = None
        for body in self._bodies.values():
            body.start_from(self.delta.bodies[body.name])
        self._bodies.clear()
        self._head.forget_bodies()

    def require_open(self) -> None:
        """Raise StoreError if the mutation has ended."""
        if not self.is_open:
            advice = Advice("take a view of the graph, or begin another")
            raise StoreError.of("closed", "this mutation has ended", advice=advice)

    @property
    def head(self) -> RevisionReader:
        """The committed revision under the changes."""
        self.require_open()
        return self._head

    def __reduce__(self) -> NoReturn:
        raise StoreError.of("forked", "an open mutation cannot be sent to another process")

    def apply_unchecked(self, delta: Delta) -> None:
        """Add a further delta to the changes, without validating it."""
        if self.delta.only_moves_nodes:
            only_moves = all(map(BodyDelta.only_moves_nodes, delta.bodies.values()))
            self.delta.only_moves_nodes = only_moves and not delta.parts
        if delta.renaming:
            self._rename(delta.renaming)
        if delta.parts:
            self.delta.parts.extend(delta.parts)
            self.part_changes += 1
            self._parts = None
        for name, changes in delta.bodies.items():
            self.body(name).apply_unchecked(changes)
            self.node_changes += bool(changes)

    def _rename(self, renaming: Renaming) -> None:
        """Rename functions, in the delta and in the readers of their bodies."""
        self.delta.rename(renaming)
        for body in self._bodies.values():
            body.name = renaming.new(body.name)
        self._bodies = {body.name: body for body in self._bodies.values()}
        self.node_changes += 1

    def body(self, name: str) -> _OverlayBody:
        """Return the reader of one body, which is made on first use."""
        if name not in self._bodies:
            self._bodies[name] = _OverlayBody(self, name)
        return self._bodies[name]

    def parts(self) -> Mapping[str, str]:
        """Return the digest of each part by key, with the changes applied."""
        if self._parts is None:
            self._parts = self.head.parts()
            if changed := {key: new for key, (_, new) in self.delta.parts.items()}:
                self._parts = {key: digest for key, digest in {**self._parts, **changed}.items() if digest}
        return self._parts

    def digest(self, key: str) -> str | None:
        """Return the digest of one part, or None if there is no such part."""
        changed = self.delta.parts
        if not changed:
            return self.parts().get(key)
        return changed.after(key, None) if key in changed else self.head.parts().get(key)

    def chunks(self, digest: str) -> Iterator[bytes]:
        """Return the chunks of a new or committed blob."""
        return self.blobs.stream(digest) if digest in self.blobs else self.head.chunks(digest)

    def size(self, digest: str) -> int:
        """Return the size in bytes of a new or committed blob."""
        return self.blobs.size(digest) if digest in self.blobs else self.head.size(digest)

    def span(self, digest: str, start: int, stop: int) -> Iterator[bytes]:
        """Return the bytes of a new or committed blob between two offsets, in chunks."""
        source = self.blobs if digest in self.blobs else self.head
        return source.span(digest, start, stop)

    def segments(self, digest: str) -> list[Segment]:
        """Return the segments that a committed blob is stored as. A new blob has none."""
        return [] if digest in self.blobs else self.head.segments(digest)

    def require_values(self) -> None:
        """Raise NotFoundError if the revision under the changes has expired."""
        self.head.require_values()


class _Patched(NamedTuple):
    """The head's columns with the delta laid over them, in one stored order."""

    columns: Columns
    order_digest: str | None


class _Indexes:
    """The indexes of the rows that a mutation has added or changed in one body."""

    def __init__(self, delta: BodyDelta) -> None:
        self.by_name = RowIndex(delta.nodes, attrgetter("name"))
        self.by_src = RowIndex(delta.edges, attrgetter("src"))
        self.by_dst = RowIndex(delta.edges, attrgetter("dst", "is_control"))
        self.references = RowIndex(delta.references, attrgetter("name"))
        self.add_lazily(delta)

    def add_lazily(self, later: BodyDelta) -> None:
        """Queue further changes, to be indexed at the next lookup."""
        self.by_name.add_lazily(later.nodes)
        self.by_src.add_lazily(later.edges)
        self.by_dst.add_lazily(later.edges)
        self.references.add_lazily(later.references)


class _OverlayBody(BodyReader):
    """A reader of one body, which combines the head's answers with the mutation's changes."""

    def __init__(self, overlay: Overlay, name: str) -> None:
        self.name = name
        self._name_at_head = overlay.delta.renaming.old(name)
        self._overlay = overlay
        self.start_from(overlay.delta.bodies[name])

    def start_from(self, changes: BodyDelta) -> None:
        """Forget all rows, and keep the body's changes from now on in `changes`, which is still empty."""
        self._delta = changes
        self._head: BodyReader | None = None
        self._indexes: _Indexes | None = None
        self._last_control: dict[int, int] = {}  # by node, the highest position that the delta has used
        self._patched: _Patched | None = None

    @property
    def head(self) -> BodyReader:
        """The body in the committed revision, where it may have another name."""
        if self._head is None:
            self._head = self._overlay.head.body(self._name_at_head)
        return self._head

    @property
    def _new(self) -> _Indexes:
        """The indexes of the new rows, which are made on first use."""
        if self._indexes is None:
            self._indexes = _Indexes(self._delta)
        return self._indexes

    def apply_unchecked(self, changes: BodyDelta) -> None:
        """Add further changes to the body and its indexes, without validating them."""
        self._delta.extend(changes)
        if self._indexes:
            self._indexes.add_lazily(changes)
        for dst, is_control, pos in changes.edges:
            if is_control and pos > self._last_control.get(dst, -1):
                self._last_control[dst] = pos
        if changes.nodes or changes.edges or changes.removal:
            self._patched = None

    def changed_ids(self) -> set[int]:
        """Return the ids of the nodes that the mutation has changed."""
        return self._delta.node_ids()

    def _unchanged(self, rows: list[NodeRow]) -> list[NodeRow]:
        """Return the head's rows that the mutation has neither changed nor removed."""
        return [row for row in rows if not self._delta.has_node(row.id)]

    def _unchanged_edges(self, edges: list[Edge]) -> list[Edge]:
        """Return the head's edges that the mutation has neither changed nor removed."""
        return [edge for edge in edges if not self._delta.has_edge(edge)]

    def named(self, names: Collection[str]) -> list[NodeRow]:
        """Return the nodes that have these names."""
        stored = self.head.named(names) if names else []
        if not names or not self._delta:
            return stored
        return self._unchanged(stored) + self._new.by_name.rows(names)

    def numbered(self, ids: Collection[int]) -> list[NodeRow]:
        """Return the nodes that have these ids."""
        if not ids or not self._delta:
            return self.head.numbered(ids)
        changed = self._delta.nodes
        unchanged = [number for number in ids if number not in changed]
        opened = [changed[number][1] for number in ids if number in changed]
        stored = self._unchanged(self.head.numbered(unchanged)) if unchanged else []
        return stored + list(filter(None, opened))

    def row(self, node: int) -> NodeRow | None:
        """Return the node with this id, or None."""
        return self._delta.nodes.after(node, None) if self._delta.has_node(node) else self.head.row(node)

    def search(self, prefix: str, ops: Collection[str] | None = None, limit: int | None = None) -> list[NodeRow]:
        """Return the nodes whose name starts with `prefix` and whose op is among `ops`. `limit` is a hint."""
        opened = [row for row in self._delta.nodes.opened() if row.name.startswith(prefix)]
        if ops is not None:
            opened = [row for row in opened if row.op in ops]
        return self._unchanged(self.head.search(prefix, ops, limit)) + opened[:limit]

    def fanins(self, ids: Collection[int], control: bool) -> list[Edge]:
        """Return the control or regular edges into the nodes with these ids."""
        opened = self._new.by_dst.rows([(number, control) for number in ids])
        changed = self._delta.nodes
        at_head = [number for number in ids if number not in changed or changed[number][0]]
        return self._unchanged_edges(self.head.fanins(at_head, control)) + opened

    def fanouts(self, names: Collection[str], control: bool) -> list[tuple[Edge, str]]:
        """Return the control or regular edges out of the named nodes, each with its consumer's current name."""
        is_much_of_the_body = len(names) > _MANY_NAMES and len(names) > self.head.next_id() // 10
        if is_much_of_the_body:
            stored = self._fanouts_from_columns(names, control)
        else:
            stored = self.head.fanouts(names, control)
        if self._delta.edges or self._delta.removal:
            stored = [(edge, consumer) for edge, consumer in stored if not self._delta.has_edge(edge)]
        opened = [edge for edge in self._new.by_src.rows(names) if edge.is_control == control]

        maybe_renamed = {edge.dst for edge, _ in stored if edge.dst in self._delta.nodes}
        consumers = self.numbered(maybe_renamed | {edge.dst for edge in opened})
        current_names = {row.id: row.name for row in consumers}
        found = [(edge, current_names.get(edge.dst, consumer)) for edge, consumer in stored]
        return found + [(edge, current_names[edge.dst]) for edge in opened]

    def _fanouts_from_columns(self, names: Collection[str], control: bool) -> list[tuple[Edge, str]]:
        """Return the head's fanouts of the named nodes, found by a scan of its columns.

        Edges into removed nodes are left out, since after a large removal they are most of the edges.
        """
        columns = self.head.columns()
        edges = columns.edges
        is_removed = np.isin(columns.ids, ints(self._delta.removed_ids()))
        if self._delta.removal:
            is_removed |= self._delta.removal.mask
        wanted = (edges.is_control == control) & ~is_removed[edges.dst]
        sources = np.flatnonzero(columns.with_consumer(wanted))
        is_named = np.zeros(len(columns), bool)
        is_named[sources] = list(map(as_set(names).__contains__, columns.name_column.at(sources)))
        wanted &= is_named[edges.src]
        return list(zip(columns.edge_rows(wanted), columns.name_column.at(edges.dst[wanted]), strict=True))

    def between(self, src: str, dst: int) -> list[Edge]:
        """Return the edges from the node named `src` to the node with the id `dst`."""
        inputs = [(dst, False), (dst, True)]
        is_busier_source = self._new.by_src.size([src]) > self._new.by_dst.size(inputs)
        at_one_end = self._new.by_dst.rows(inputs) if is_busier_source else self._new.by_src.rows([src])
        opened = [edge for edge in at_one_end if edge.src == src and edge.dst == dst]
        return self._unchanged_edges(self.head.between(src, dst)) + opened

    def references(self, names: Collection[str]) -> list[Reference]:
        """Return the references that colocations and parts make to these names."""
        unchanged = [each for each in self.head.references(names) if each not in self._delta.references]
        return unchanged + self._new.references.rows(names)

    def count(self) -> int:
        """Return the number of nodes."""
        closed = len(self._delta.nodes.closed()) + len(self._delta.removal or ())
        return self.head.count() + len(self._delta.nodes.opened()) - closed

    def may_have_ops(self, ops: Collection[str]) -> bool:
        """Return False if neither the head nor the changes have any of these ops."""
        return self.head.may_have_ops(ops) or any(row.op in ops for row in self._delta.nodes.opened())

    def op_counts(self, ops: Collection[str]) -> dict[str, int]:
        """Return how many nodes have each of these ops."""
        counts = Counter(self.head.op_counts(ops))
        counts.update(row.op for row in self._delta.nodes.opened())
        counts.subtract(row.op for row in self._delta.nodes.closed())
        if self._delta.removal:
            counts.subtract(self._delta.removal.op_counts())
        return {op: counts[op] for op in ops}

    def next_id(self) -> int:
        """Return an id above all that the head or the changes use."""
        return max(self.head.next_id(), max(self._delta.nodes, default=-1) + 1)

    def next_control_position(self, node: int) -> int:
        """Return the position for a node's next control input.

        A last position that was emptied is used again, so that removing a control and adding it cancel out.
        """
        pos = max(self.head.next_control_position(node), self._last_control.get(node, -1) + 1)
        while self._delta.edges.removes((node, True, pos - 1)):
            pos -= 1
        return pos

    def columns(self) -> Columns:
        """Return the body's columns with the changes applied.

        They are cached here and never in the shared cache, since the mutation may yet be rolled back.
        """
        order_digest = self._overlay.order_digest(self.name)
        if not self._delta and order_digest == self._overlay.head.order_digest(self._name_at_head):
            return self.head.columns()
        if self._patched is None or self._patched.order_digest != order_digest:
            columns = core.patching.patched(self.head.columns(), self._delta, self._overlay.order(self.name))
            self._patched = _Patched(columns, order_digest)
        return self._patched.columns
