"""A whole body as columns: the shape that loads, exports and whole-graph analyses work on."""

import sys
from array import array
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import count
from typing import Any, Generic, Self, TypeVar

import numpy as np
from numpy.typing import NDArray

from gstore.core import attr_sets
from gstore.core.inputs import CONTROL
from gstore.core.rows import Around, BodyDelta, Edge, NodeRow

Ints = NDArray[np.int32]
Mask = NDArray[np.bool_]
Index = NDArray[Any]  # a mask or positions
T = TypeVar("T")


def ints(values: Iterable[int]) -> Ints:
    return np.fromiter(values, np.int32)


def pick(values: Sequence[T], positions: NDArray[Any]) -> list[T]:
    if len(positions) < max(len(values) // 4, 1000):
        return list(map(values.__getitem__, positions.tolist()))
    if positions[-1] == len(positions) - 1 and (positions[1:] > positions[:-1]).all() and positions[0] == 0:
        return list(values[: len(positions)])
    picked: list[T] = np.fromiter(values, object, len(values))[positions].tolist()  # makes no Python ints
    return picked


def numbering() -> dict[Any, int]:
    """A dict that gives each new key the next number."""
    return defaultdict(count().__next__)


def group_starts(groups: Ints, size: int) -> NDArray[Any]:
    """Where each of `size` groups starts, and the last ends, once items are sorted by group."""
    return np.concatenate(([0], np.cumsum(np.bincount(groups, minlength=size))))


def ranges(starts: NDArray[Any], stops: NDArray[Any]) -> Ints:
    """Several ranges, one after another.

    >>> ranges(np.array([7, 2]), np.array([9, 5])).tolist()
    [7, 8, 2, 3, 4]
    """
    lengths = stops - starts
    offsets = np.cumsum(lengths) - lengths
    joined: Ints = (np.arange(lengths.sum()) + np.repeat(starts - offsets, lengths)).astype(np.int32)
    return joined


def compact_ints(values: NDArray[Any]) -> "array[int]":
    """For a loop in Python, which reads these faster than NumPy's arrays or a list of a million objects."""
    return array("i", values.astype(np.int32).tobytes())


def adjacency(
    size: int, origins: Ints, targets: Ints, keys: NDArray[Any] | None = None
) -> tuple[Sequence[int], Sequence[int]]:
    """Node `i` leads to `targets[starts[i] : starts[i + 1]]`, ordered by `keys` if given."""
    order = np.argsort(origins if keys is None else origins.astype(np.int64) << 33 | keys, kind="stable")
    return compact_ints(group_starts(origins, size)), compact_ints(targets[order])


@dataclass(frozen=True)
class Coded(Generic[T]):
    """A column of few distinct values: row `i` holds `values[codes[i]]`."""

    values: list[T]
    codes: Ints

    @classmethod
    def of(cls, column: Iterable[T]) -> Self:
        numbers = numbering()
        codes = ints(map(numbers.__getitem__, column))
        return cls(list(numbers), codes)

    def __getitem__(self, row: int) -> T:
        return self.values[self.codes.item(row)]

    def tolist(self) -> list[T]:
        return pick(self.values, self.codes)

    def where(self, test: Callable[[T], object]) -> Mask:
        return np.array([bool(test(value)) for value in self.values], bool)[self.codes]

    def take(self, rows: Index) -> "Coded[T]":
        return Coded(self.values, self.codes[rows])

    def plus(self, column: Iterable[T]) -> "Coded[T]":
        """Append rows. A value may then be listed twice."""
        more = Coded.of(column)
        return Coded(self.values + more.values, np.concatenate((self.codes, more.codes + len(self.values))))

    def compact(self) -> "Coded[T]":
        """List each value once, and only those in use."""
        used = np.flatnonzero(np.bincount(self.codes, minlength=len(self.values)))
        distinct, recode = Coded.of(pick(self.values, used)), np.zeros(len(self.values), np.int32)
        recode[used] = distinct.codes
        return Coded(distinct.values, recode[self.codes])


@dataclass(frozen=True)
class Edges:
    """`dst` and `src` are positions in the table, not ids."""

    dst: Ints
    pos: Ints
    src: Ints
    output_index: Ints
    spelling: Coded[str]

    def __len__(self) -> int:
        return len(self.dst)

    @property
    def is_control(self) -> Mask:
        is_control: Mask = self.output_index == CONTROL
        return is_control

    def take(self, rows: Index) -> "Edges":
        return Edges(self.dst[rows], self.pos[rows], self.src[rows], self.output_index[rows], self.spelling.take(rows))

    def sorted(self) -> "Edges":
        """As NodeDefs list them: by consumer, regular inputs first."""
        keys = edge_keys(self.dst, self.output_index == CONTROL, self.pos)
        return self if (keys[1:] >= keys[:-1]).all() else self.take(np.argsort(keys, kind="stable"))


def edge_keys(dst: NDArray[Any], is_control: NDArray[Any], pos: NDArray[Any]) -> NDArray[np.int64]:
    keys: NDArray[np.int64] = dst.astype(np.int64) << 32 | is_control.astype(np.int64) << 31 | pos
    return keys


@dataclass(frozen=True, eq=False)
class Columns:
    """Nodes are in graph order and edges are sorted. `memo` keeps results that depend on structure alone."""

    ids: Ints
    names: list[str]
    ops: Coded[str]
    devices: Coded[str]
    attrs: Coded[bytes]
    stand_ins: Ints
    edges: Edges
    memo: dict[object, Any] = field(default_factory=dict)

    @classmethod
    def of(cls, rows: Sequence[NodeRow], edges: Iterable[Edge]) -> Self:
        """A table of some nodes, with those of `edges` that join two of them."""
        by_id, by_name = {row.id: at for at, row in enumerate(rows)}, {row.name: at for at, row in enumerate(rows)}
        inner = [edge for edge in edges if edge.dst in by_id and edge.src in by_name]
        return cls(
            ints(row.id for row in rows),
            [row.name for row in rows],
            Coded.of(row.op for row in rows),
            Coded.of(row.device for row in rows),
            Coded.of(row.attrs for row in rows),
            ints(row.stand_in for row in rows),
            Edges(
                ints(by_id[edge.dst] for edge in inner),
                ints(edge.pos for edge in inner),
                ints(by_name[edge.src] for edge in inner),
                ints(edge.output_index for edge in inner),
                Coded.of(edge.spelling for edge in inner),
            ).sorted(),
        )

    def __len__(self) -> int:
        return len(self.names)

    def row(self, at: int) -> NodeRow:
        return NodeRow(
            self.ids.item(at), self.names[at], self.ops[at], self.devices[at], self.attrs[at], self.stand_ins.item(at)
        )

    def rows(self, positions: NDArray[Any]) -> list[NodeRow]:
        coded = [column.take(positions).tolist() for column in (self.ops, self.devices, self.attrs)]
        ids, stand_ins = self.ids[positions].tolist(), self.stand_ins[positions].tolist()
        return list(map(NodeRow, ids, pick(self.names, positions), *coded, stand_ins))

    def edge_rows(self, which: Index) -> list[Edge]:
        edges = self.edges.take(which)
        dst, src = self.ids[edges.dst].tolist(), pick(self.names, edges.src)
        return list(map(Edge, dst, edges.pos.tolist(), src, edges.output_index.tolist(), edges.spelling.tolist()))

    def positions(self, names: Collection[str]) -> dict[str, int]:
        """Where some names are. One pass is cheaper than keeping a dict of a million names."""
        wanted = set(names)
        found = np.flatnonzero(np.fromiter(map(wanted.__contains__, self.names), bool, len(self))) if wanted else ()
        return {self.names[at]: int(at) for at in found}

    def is_op(self, ops: Collection[str]) -> Mask:
        return self.ops.where(ops.__contains__)

    def with_input(self, edges: Mask) -> Mask:
        """The nodes that one of these edges leads into."""
        return np.bincount(self.edges.dst[edges], minlength=len(self)) > 0

    def with_consumer(self, edges: Mask) -> Mask:
        """The nodes that one of these edges leads out of."""
        return np.bincount(self.edges.src[edges], minlength=len(self)) > 0

    @cached_property
    def fanin_starts(self) -> NDArray[Any]:
        """The inputs of node `i` are edges `fanin_starts[i]` to `fanin_starts[i + 1]`."""
        return group_starts(self.edges.dst, len(self))

    @cached_property
    def _by_source(self) -> tuple[NDArray[Any], NDArray[Any]]:
        return group_starts(self.edges.src, len(self)), np.argsort(self.edges.src, kind="stable")

    def edges_into(self, nodes: Ints) -> Ints:
        """The positions of some nodes' inputs among the edges."""
        return ranges(self.fanin_starts[nodes], self.fanin_starts[nodes + 1])

    def edges_out_of(self, nodes: Ints) -> Ints:
        """The positions of the edges that read some nodes."""
        bounds, by_source = self._by_source
        outgoing: Ints = by_source[ranges(bounds[nodes], bounds[nodes + 1])]
        return outgoing

    def around(self, start: int, stop: int) -> Around:
        """The edges of a run of nodes."""
        bounds, by_source = self._by_source
        outgoing = by_source[bounds[start] : bounds[stop]]
        fanouts = zip(self.edge_rows(outgoing), pick(self.names, self.edges.dst[outgoing]), strict=True)
        return self.edge_rows(np.arange(self.fanin_starts[start], self.fanin_starts[stop])), list(fanouts)

    @cached_property
    def nbytes(self) -> int:
        """An estimate, with room for the results that `memo` gathers."""
        texts = sum(map(len, self.names)) + sum(map(sys.getsizeof, self.attrs.values))
        return texts + 200 * len(self) + 40 * len(self.edges)

    def take(self, positions: NDArray[Any]) -> "Columns":
        """These nodes in this order, with the edges among them."""
        moved = np.full(len(self), -1, np.int32)
        moved[positions] = np.arange(len(positions))
        edges = replace(self.edges, dst=moved[self.edges.dst], src=moved[self.edges.src])
        return Columns(
            self.ids[positions],
            pick(self.names, positions),
            self.ops.take(positions),
            self.devices.take(positions),
            self.attrs.take(positions),
            self.stand_ins[positions],
            edges.take((edges.dst >= 0) & (edges.src >= 0)).sorted(),
        )

    def patched(self, delta: BodyDelta, order: Ints | None) -> "Columns":
        """The table after `delta`, with nodes in the stored `order`."""
        rows, edges = delta.nodes.opened(), delta.edges.opened()
        names = self.names + [row.name for row in rows]
        ids = np.concatenate((self.ids, ints(row.id for row in rows)))
        live = np.concatenate((~np.isin(self.ids, ints(delta.nodes)), np.ones(len(rows), bool)))
        survivors = np.flatnonzero(live)
        survivors = survivors[arrangement(ids[survivors], order)]

        # An edge follows its consumer's id and its source's name, to the end of the table if those have new rows.
        by_id = np.full(ids.max(initial=0) + 1, -1, np.int32)
        by_id[ids[survivors]] = survivors
        holders = self.positions({edge.src for edge in edges}) | {
            row.name: at for at, row in enumerate(rows, len(self))
        }
        by_name = np.arange(len(self), dtype=np.int32)
        for at in np.flatnonzero(~live).tolist():
            by_name[at] = holders.get(names[at], -1)
        changed = np.array(list(delta.edges), np.int64).reshape(-1, 3).T
        old = self.edges
        old = old.take(~np.isin(edge_keys(self.ids[old.dst], old.is_control, old.pos), edge_keys(*changed)))

        table = Columns(
            ids,
            names,
            self.ops.plus(row.op for row in rows),
            self.devices.plus(row.device for row in rows),
            self.attrs.plus(row.attrs for row in rows),
            np.concatenate((self.stand_ins, ints(row.stand_in for row in rows))),
            Edges(
                by_id[np.concatenate((self.ids[old.dst], ints(edge.dst for edge in edges)))],
                np.concatenate((old.pos, ints(edge.pos for edge in edges))),
                np.concatenate((by_name[old.src], ints(holders[edge.src] for edge in edges))),
                np.concatenate((old.output_index, ints(edge.output_index for edge in edges))),
                old.spelling.plus(edge.spelling for edge in edges),
            ),
        ).take(survivors)
        same_structure = _keeps_structure(delta) and np.array_equal(table.ids, self.ids)
        return replace(table, memo=self.memo) if same_structure else table


def _keeps_structure(delta: BodyDelta) -> bool:
    def structure(row: NodeRow | None) -> object:
        return row and (row.name, row.op, attr_sets.values_of(row.attrs).get("frame_name"))

    return not delta.edges and all(structure(old) == structure(new) for old, new in delta.nodes.values())


def arrangement(ids: Ints, order: Ints | None) -> NDArray[Any]:
    """The positions in `ids` in graph order: as the stored `order` lists them, and then the others by id."""
    if order is None:
        return np.argsort(ids, kind="stable")
    rank = np.arange(max(ids.max(initial=0), order.max(initial=0)) + 1) + len(order)
    rank[order] = np.arange(len(order))
    return np.argsort(rank[ids], kind="stable")
