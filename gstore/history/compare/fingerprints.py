"""What a node can be recognised by in another body. It is worked out only for the nodes that are asked about."""

from collections.abc import Hashable, Mapping
from functools import cached_property
from types import MappingProxyType
from typing import NamedTuple

import numpy as np

from gstore.core.arrays import Adjacency, adjacency
from gstore.core.columns import Columns
from gstore.core.inputs import CONTROL
from gstore.history.compare.canonical_nodes import Meaning, meanings_of, stem
from gstore.tf.state import State

_NOTHING: Mapping[int, Hashable] = MappingProxyType({})


class FingerprintLink(NamedTuple):
    """An edge, as seen from one of its ends."""

    node: int  # the position of the other end
    slot: int  # which input it is of the consumer, or CONTROL
    output_index: int


class Fingerprints:
    """Nodes are given by position. `values` has what variables hold, and `roles` the keys of a signature's inputs."""

    def __init__(
        self,
        state: State,
        columns: Columns,
        values: Mapping[int, Hashable] = _NOTHING,
        roles: Mapping[int, Hashable] = _NOTHING,
    ) -> None:
        self.columns = columns
        self.meanings = meanings_of(state)
        self.values = values
        self.roles = roles
        self._stems: dict[int, str] = {}

    def meaning(self, node: int) -> Meaning:
        return self.meanings.of(self.columns.ops[node], self.columns.attrs[node])

    def name(self, node: int) -> str:
        return self.columns.names[node]

    def stem(self, node: int) -> str:
        if node not in self._stems:
            self._stems[node] = stem(self.name(node))
        return self._stems[node]

    def op(self, node: int) -> Hashable:
        return self.meaning(node).op, self.columns.stand_ins.item(node)

    def outline(self, node: int) -> Hashable:
        """What retraining leaves as it is."""
        return self.op(node), self.meaning(node).outline

    def content(self, node: int) -> Hashable:
        """All that the node means, apart from its inputs and the functions that it runs."""
        return self.op(node), self.meaning(node).attrs, self.columns.devices[node], self.values.get(node)

    def inputs(self, node: int) -> list[FingerprintLink]:
        starts = self.columns.fanin_starts
        return [self._link(edge, self.columns.edges.src.item(edge)) for edge in range(starts[node], starts[node + 1])]

    def operands(self, node: int) -> list[FingerprintLink]:
        return [link for link in self.inputs(node) if link.slot != CONTROL]

    def consumers(self, node: int) -> list[FingerprintLink]:
        starts, edges = self._outgoing
        return [self._link(edge, self.columns.edges.dst.item(edge)) for edge in edges[starts[node] : starts[node + 1]]]

    def _link(self, edge: int, other_end: int) -> FingerprintLink:
        edges = self.columns.edges
        output_index = edges.output_index.item(edge)
        return FingerprintLink(other_end, CONTROL if output_index == CONTROL else edges.pos.item(edge), output_index)

    @cached_property
    def _outgoing(self) -> Adjacency:
        edges = self.columns.edges
        return adjacency(len(self.columns), edges.src, np.arange(len(edges), dtype=np.int32))
