"""A set of nodes, with the lookups that describing them takes."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from gstore.analysis.reach import reached_mask
from gstore.core.arrays import Mask, records
from gstore.core.inputs import CONTROL
from gstore.core.rows import NodeRow, StandIn
from gstore.history.compare.computations import Computation
from gstore.tf.state import State
from gstore.tf.variables.saver import constant_strings


class InputEdge(NamedTuple):
    """An input of a node, whose source is given by position."""

    source: int
    pos: int
    output_index: int
    suffix: str


class Scope:
    """The nodes of one body, which are given by position. For the saver's flat view, `restoring` is set."""

    def __init__(self, state: State, body: str, restoring: Computation | None = None) -> None:
        self.state = state
        self.body = body
        self.restoring = restoring
        self.columns = state.body(body).columns()
        self._strings: dict[int, list[bytes]] = {}

    @cached_property
    def positions(self) -> dict[str, int]:
        """The position of each node, by its name."""
        return {name: node for node, name in enumerate(self.columns.names)}

    @cached_property
    def rows(self) -> list[NodeRow]:
        """The row of each node."""
        return self.columns.rows(np.arange(len(self.columns)))

    @cached_property
    def _edges(self) -> list[InputEdge]:
        """The input edges of all nodes, in order."""
        edges = self.columns.edges
        fields = edges.src, edges.pos, edges.output_index, edges.suffix
        return records(InputEdge, *(field.tolist() for field in fields))

    def edges_into(self, node: int) -> list[InputEdge]:
        """Return a node's input edges."""
        starts = self.columns.fanin_starts
        return self._edges[starts.item(node) : starts.item(node + 1)]

    def sources(self, node: int) -> list[int]:
        """Return the nodes that a node's regular inputs read."""
        return [edge.source for edge in self.edges_into(node) if edge.output_index != CONTROL]

    def results_that_need(self, name: str) -> tuple[bool, ...]:
        """Return whether any of a function's results needs a node, and whether any of its control results does."""
        return tuple(bool(is_needed[self.positions[name]]) for is_needed in self._needed_by_results)

    @cached_property
    def _needed_by_results(self) -> list[Mask]:
        """Masks of the nodes that the results need, and of those that the control results need."""
        is_result = self.columns.stand_ins == StandIn.RESULT
        is_control = self.columns.is_op({"NoOp"})
        kinds = is_result & ~is_control, is_result & is_control
        return [reached_mask(self.columns, np.flatnonzero(kind).tolist(), upstream=True) for kind in kinds]

    def strings(self, node: int) -> list[bytes]:
        """Return the elements of a Const of strings. Any other node has none."""
        if self.columns.ops[node] != "Const":
            return []
        if node not in self._strings:
            self._strings[node] = constant_strings(self.columns.attrs[node], self.state.reader.blob)
        return self._strings[node]
