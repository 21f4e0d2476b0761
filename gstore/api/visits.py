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
    """Yield all the nodes of a body in batches, in graph order."""
    columns = body.columns()
    for start in range(0, len(columns), _NODES_PER_BATCH):
        stop = min(start + _NODES_PER_BATCH, len(columns))
        yield _ColumnBatch(state, body, columns, start, stop)


class _ColumnBatch(NodeBatch):
    """A range of nodes in a body's columns, whose edges come from those columns without a query."""

    is_full_scan = True
    _around = None

    def __init__(self, state: State, body: BodyReader, columns: Columns, start: int, stop: int) -> None:
        self._columns = columns
        self._positions = np.arange(start, stop, dtype=np.int32)
        super().__init__(state, body, columns.rows(self._positions))

    def regular_fanins(self, row: NodeRow) -> tuple[Fanin, ...]:
        """Return a node's regular inputs. In the main graph they are computed for the whole batch at once."""
        return self._regular_fanins[row.id] if self.body.name == MAIN else super().regular_fanins(row)

    def regular_fanouts(self, row: NodeRow) -> tuple[Fanout, ...]:
        """Return a node's regular fanouts. In the main graph they are computed for the whole batch at once."""
        return self._regular_fanouts[row.id] if self.body.name == MAIN else super().regular_fanouts(row)

    def _edges_in(self, control: bool) -> list[Edge]:
        """Return the control or regular edges into the batch's nodes."""
        return self._columns.edge_rows(self._incoming(control))

    def _edges_out(self, control: bool) -> list[tuple[Edge, str]]:
        """Return the control or regular edges out of the batch's nodes, each with its consumer's name."""
        outgoing = self._outgoing(control)
        consumers = pick(self._columns.names, self._columns.edges.dst[outgoing])
        return list(zip(self._columns.edge_rows(outgoing), consumers, strict=True))

    def _incoming(self, control: bool) -> NDArray[Any]:
        """Return the positions of the control or regular edges into the batch's nodes."""
        return self._of_kind(self._columns.edges_into(self._positions), control)

    def _outgoing(self, control: bool) -> NDArray[Any]:
        """Return the positions of the control or regular edges out of the batch's nodes."""
        return self._of_kind(self._columns.edges_out_of(self._positions), control)

    def _of_kind(self, edges: NDArray[Any], control: bool) -> NDArray[Any]:
        """Filter edge positions, keeping the control edges if `control` and otherwise the regular ones."""
        of_kind: NDArray[Any] = edges[self._columns.edges.take(edges).is_control == control]
        return of_kind

    @cached_property
    def _regular_fanins(self) -> dict[int, tuple[Fanin, ...]]:
        """The regular inputs of each node in the batch, by id."""
        edges = self._columns.edges.take(self._incoming(control=False))
        sources = pick(self._columns.names, edges.src)
        fanins = records(Fanin, sources, edges.output_index.tolist(), [None] * len(edges))
        return self._group_by_node(fanins, owners=edges.dst)

    @cached_property
    def _regular_fanouts(self) -> dict[int, tuple[Fanout, ...]]:
        """The regular fanouts of each node in the batch, by id."""
        edges = self._columns.edges.take(self._outgoing(control=False))
        consumer_ids = self._columns.ids[edges.dst]
        order = np.lexsort((edges.pos, consumer_ids, edges.output_index, edges.src))  # the last key sorts first
        edges = edges.take(order)
        consumers = pick(self._columns.names, edges.dst)
        fanouts = records(Fanout, edges.output_index.tolist(), consumers, edges.pos.tolist())
        return self._group_by_node(fanouts, owners=edges.src)

    def _group_by_node(self, edges: list[T], owners: NDArray[Any]) -> dict[int, tuple[T, ...]]:
        """Group edges by node id. `owners` has the position of each edge's node, and must be sorted."""
        all_edges = tuple(edges)
        bounds = [*np.searchsorted(owners, self._positions).tolist(), len(edges)]
        return {row.id: all_edges[start:stop] for row, (start, stop) in zip(self.rows, pairwise(bounds), strict=True)}
