"""Visiting every node of a body, a batch at a time."""

from collections.abc import Iterator
from functools import cached_property
from itertools import pairwise
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from gstore.api.node_batch import NodeBatch
from gstore.core.arrays import pick, records
from gstore.core.columns import Columns
from gstore.core.reader import BodyReader
from gstore.core.rows import MAIN, Edge, NodeRow
from gstore.core.values import Fanin, Fanout
from gstore.tf.state import State

T = TypeVar("T")

_NODES_PER_BATCH = 2000


def batches(state: State, body: BodyReader) -> Iterator[NodeBatch]:
    columns = body.columns()
    for start in range(0, len(columns), _NODES_PER_BATCH):
        yield _Batch(state, body, columns, start, min(start + _NODES_PER_BATCH, len(columns)))


class _Batch(NodeBatch):
    """Nodes that follow one another in a body's columns, which give their edges without a query."""

    is_part_of_all = True
    _around = None

    def __init__(self, state: State, body: BodyReader, columns: Columns, start: int, stop: int) -> None:
        self._columns = columns
        self._positions = np.arange(start, stop, dtype=np.int32)
        super().__init__(state, body, columns.rows(self._positions))

    def regular_fanins(self, row: NodeRow) -> tuple[Fanin, ...]:
        return self._regular_fanins[row.id] if self.body.name == MAIN else super().regular_fanins(row)

    def regular_fanouts(self, row: NodeRow) -> tuple[Fanout, ...]:
        return self._regular_fanouts[row.id] if self.body.name == MAIN else super().regular_fanouts(row)

    def _edges_in(self, control: bool) -> list[Edge]:
        return self._columns.edge_rows(self._incoming(control))

    def _edges_out(self, control: bool) -> list[tuple[Edge, str]]:
        outgoing = self._outgoing(control)
        consumers = pick(self._columns.names, self._columns.edges.dst[outgoing])
        return list(zip(self._columns.edge_rows(outgoing), consumers, strict=True))

    def _incoming(self, control: bool) -> NDArray[Any]:
        return self._of_kind(self._columns.edges_into(self._positions), control)

    def _outgoing(self, control: bool) -> NDArray[Any]:
        return self._of_kind(self._columns.edges_out_of(self._positions), control)

    def _of_kind(self, edges: NDArray[Any], control: bool) -> NDArray[Any]:
        of_kind: NDArray[Any] = edges[self._columns.edges.take(edges).is_control == control]
        return of_kind

    @cached_property
    def _regular_fanins(self) -> dict[int, tuple[Fanin, ...]]:
        edges = self._columns.edges.take(self._incoming(control=False))
        sources = pick(self._columns.names, edges.src)
        return self._by_id(records(Fanin, sources, edges.output_index.tolist(), [None] * len(edges)), owners=edges.dst)

    @cached_property
    def _regular_fanouts(self) -> dict[int, tuple[Fanout, ...]]:
        edges = self._columns.edges.take(self._outgoing(control=False))
        edges = edges.take(np.lexsort((edges.pos, self._columns.ids[edges.dst], edges.output_index, edges.src)))
        consumers = pick(self._columns.names, edges.dst)
        return self._by_id(
            records(Fanout, edges.output_index.tolist(), consumers, edges.pos.tolist()), owners=edges.src
        )

    def _by_id(self, edges: list[T], owners: NDArray[Any]) -> dict[int, tuple[T, ...]]:
        """Share out some edges, which are sorted by the positions of their `owners`."""
        shared = tuple(edges)
        bounds = [*np.searchsorted(owners, self._positions).tolist(), len(edges)]
        return {row.id: shared[start:stop] for row, (start, stop) in zip(self.rows, pairwise(bounds), strict=True)}
