"""A whole body as columns: the form that loads, exports and whole-graph analyses work on."""

from __future__ import annotations

import sys
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from gstore.core.arrays import (
    ABSENT,
    DictionaryColumn,
    Index,
    Ints,
    Mask,
    group_starts,
    ints,
    inverse,
    ranges,
    records,
    slices,
    stable_order,
)
from gstore.core.inputs import CONTROL
from gstore.core.names import NodeNames
from gstore.core.rows import Edge, NodeRow
from gstore.core.system.lazy import np

if TYPE_CHECKING:
    from numpy.typing import NDArray

_BYTES_PER_NODE = 200
_BYTES_PER_EDGE = 40


@dataclass(frozen=True)
class Edges:
    """A body's edges as parallel arrays, with the fields of `Edge`. Here `dst` and `src` are positions of nodes."""

    dst: Ints
    pos: Ints
    src: Ints
    output_index: Ints
    suffix: DictionaryColumn[str]

    def __len__(self) -> int:
        return len(self.dst)

    @property
    def is_control(self) -> Mask:
        """A mask of the control edges."""
        is_control: Mask = self.output_index == CONTROL
        return is_control

    def take(self, rows: Index) -> Edges:
        """Return the edges that a mask or an array of positions selects."""
        return Edges(self.dst[rows], self.pos[rows], self.src[rows], self.output_index[rows], self.suffix.take(rows))

    def sorted(self) -> Edges:
        """Return the edges in the order in which NodeDefs list them: by consumer, with regular inputs first."""
        keys = edge_keys(self.dst, self.is_control, self.pos)
        is_sorted = (keys[1:] >= keys[:-1]).all()
        return self if is_sorted else self.take(np.argsort(keys, kind="stable"))


def edge_keys(dst: NDArray[Any], is_control: NDArray[Any], pos: NDArray[Any]) -> NDArray[np.int64]:
    """Return one number per edge that sorts as `Edge.key` does: `dst`, a bit for `is_control`, 31 bits for `pos`."""
    keys = dst.astype(np.int64)  # the only new array, since fresh memory is most of the cost
    keys <<= 1
    keys |= is_control
    keys <<= 31
    keys |= pos
    return keys


class _Fanouts(NamedTuple):
    """An index of edges by source: those that read node `i` are at the positions `edges[starts[i] : starts[i + 1]]`."""

    starts: NDArray[Any]
    edges: NDArray[Any]


@dataclass(frozen=True, eq=False)
class Columns:
    """A body's nodes in graph order, and its sorted edges, as arrays. Columns never change: an edit makes new ones.

    `memo` caches results that follow from the structure alone: the nodes' order, ids, names, ops, stand-in kinds and
    `frame_name` attributes, and the edges. `patched` keeps it when none of those changed, and drops it otherwise. So it
    must hold nothing that depends on a device, another attribute or another body, such as inferred shapes.
    """

    ids: Ints
    name_column: NodeNames
    ops: DictionaryColumn[str]
    devices: DictionaryColumn[str]
    attrs: DictionaryColumn[bytes]
    stand_ins: Ints
    edges: Edges
    memo: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def of(cls, rows: Sequence[NodeRow], edges: Iterable[Edge]) -> Self:
        """Build columns from rows. Edges are kept only if both of their ends are among the rows."""
        by_id = {row.id: at for at, row in enumerate(rows)}
        by_name = {row.name: at for at, row in enumerate(rows)}
        inner = [edge for edge in edges if edge.dst in by_id and edge.src in by_name]
        return cls(
            ints(row.id for row in rows),
            NodeNames.of([row.name for row in rows]),
            DictionaryColumn.of(row.op for row in rows),
            DictionaryColumn.of(row.device for row in rows),
            DictionaryColumn.of(row.attrs for row in rows),
            ints(row.stand_in for row in rows),
            Edges(
                ints(by_id[edge.dst] for edge in inner),
                ints(edge.pos for edge in inner),
                ints(by_name[edge.src] for edge in inner),
                ints(edge.output_index for edge in inner),
                DictionaryColumn.of(edge.suffix for edge in inner),
            ).sorted(),
        )

    def __len__(self) -> int:
        return len(self.ids)

    @cached_property
    def names(self) -> list[str]:
        """The names of all nodes, in graph order."""
        return self.name_column.tolist()

    def row(self, at: int) -> NodeRow:
        """Return the row of the node at a position."""
        return NodeRow(
            self.ids.item(at),
            self.name_column[at],
            self.ops[at],
            self.devices[at],
            self.attrs[at],
            self.stand_ins.item(at),
        )

    def rows(self, positions: NDArray[Any]) -> list[NodeRow]:
        """Return the rows of the nodes at the given positions."""
        ids = self.ids[positions].tolist()
        names = self.name_column.at(positions)
        ops = self.ops.take(positions).tolist()
        devices = self.devices.take(positions).tolist()
        attrs = self.attrs.take(positions).tolist()
        stand_ins = self.stand_ins[positions].tolist()
        return records(NodeRow, ids, names, ops, devices, attrs, stand_ins)

    def edge_rows(self, which: Index) -> list[Edge]:
        """Return the selected edges as rows, which give a consumer by its id and a source by its name."""
        edges = self.edges.take(which)
        dst = self.ids[edges.dst].tolist()
        src = self.name_column.at(edges.src)
        return records(Edge, dst, edges.pos.tolist(), src, edges.output_index.tolist(), edges.suffix.tolist())

    def positions(self, names: Collection[str]) -> dict[str, int]:
        """Return the position of each of the names that is present."""
        wanted = set(names)
        return self.name_column.positions(wanted) if wanted else {}

    def is_op(self, ops: Collection[str]) -> Mask:
        """Return a mask of the nodes whose op is among `ops`."""
        return self.ops.where(ops.__contains__)

    def with_input(self, edges: Mask) -> Mask:
        """Return a mask of the nodes that are the consumer of one of the selected edges."""
        return np.bincount(self.edges.dst[edges], minlength=len(self)) > 0

    def with_consumer(self, edges: Mask) -> Mask:
        """Return a mask of the nodes that are the source of one of the selected edges."""
        return np.bincount(self.edges.src[edges], minlength=len(self)) > 0

    @cached_property
    def fanin_starts(self) -> NDArray[Any]:
        """Offsets into the edges: node `i` has the inputs from `fanin_starts[i]` up to `fanin_starts[i + 1]`."""
        return group_starts(self.edges.dst, len(self))

    @cached_property
    def _fanouts(self) -> _Fanouts:
        """The edges, indexed by their source."""
        return _Fanouts(group_starts(self.edges.src, len(self)), stable_order(self.edges.src))

    def edges_into(self, nodes: Index) -> Ints:
        """Return the positions of the edges that lead into the nodes at the given positions."""
        return ranges(self.fanin_starts[nodes], self.fanin_starts[nodes + 1])

    def inputs_of(self, node: int) -> list[Edge]:
        """Return the input edges of the node at a position, as rows."""
        return self.edge_rows(self.edges_into(np.array([node])))

    def edges_out_of(self, nodes: Index) -> Ints:
        """Return the positions of the edges that read the nodes at the given positions."""
        starts = self._fanouts.starts
        outgoing: Ints = self._fanouts.edges[ranges(starts[nodes], starts[nodes + 1])]
        return outgoing

    @cached_property
    def nbytes(self) -> int:
        """An estimate of the memory in use, with room for the results that `memo` gathers."""
        sets = self.attrs.values
        texts = self.name_column.total_size() + sum(map(len, sets)) + sys.getsizeof(b"") * len(sets)
        return texts + _BYTES_PER_NODE * len(self) + _BYTES_PER_EDGE * len(self.edges)

    def take(self, positions: NDArray[Any]) -> Columns:
        """Return the columns of the nodes at the given positions, in that order, with the edges among them."""
        moved = inverse(positions, len(self))
        edges = replace(self.edges, dst=moved[self.edges.dst], src=moved[self.edges.src])
        is_inner = (edges.dst != ABSENT) & (edges.src != ABSENT)
        inner = edges if is_inner.all() else edges.take(is_inner)
        return Columns(
            self.ids[positions],
            self.name_column.take(positions),
            self.ops.take(positions),
            self.devices.take(positions),
            self.attrs.take(positions),
            self.stand_ins[positions],
            inner.sorted(),
        )

    def split(self, sizes: Sequence[int]) -> Iterator[Columns]:
        """Yield consecutive bodies of the given sizes, each with ids from 0. No edge may join two of them."""
        edges = self.edges
        bounds = np.cumsum([0, *sizes], dtype=np.int32)
        shifts = np.repeat(bounds[:-1], sizes)
        ids = np.arange(len(self), dtype=np.int32) - shifts
        dst, src = ids[edges.dst], ids[edges.src]
        labels: list[list[Any]] = [column.tolist() for column in (self.ops, self.devices, self.attrs)]
        suffixes = edges.suffix.tolist()
        node_slices = slices(bounds)
        edge_slices = slices(self.fanin_starts[bounds])
        for nodes, inputs in zip(node_slices, edge_slices, strict=True):
            ops, devices, attrs = (DictionaryColumn.of(column[nodes]) for column in labels)
            suffix = DictionaryColumn.of(suffixes[inputs])
            own_edges = Edges(dst[inputs], edges.pos[inputs], src[inputs], edges.output_index[inputs], suffix)
            names = NodeNames.of(self.names[nodes])
            yield Columns(ids[nodes], names, ops, devices, attrs, self.stand_ins[nodes], own_edges)


def positions_in_graph_order(ids: Ints, order: Ints | None) -> NDArray[Any]:
    """Return the positions that put `ids` in graph order: as the stored `order` lists them, then the rest by id."""
    if order is None:
        return np.argsort(ids, kind="stable")
    highest_id = max(ids.max(initial=0), order.max(initial=0))
    rank = np.arange(highest_id + 1) + len(order)
    rank[order] = np.arange(len(order))
    return np.argsort(rank[ids], kind="stable")
