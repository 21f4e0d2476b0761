"""The features by which a node is recognised in another body. They are computed only for the nodes asked about."""

from collections.abc import Hashable, Mapping
from functools import cached_property
from types import MappingProxyType
from typing import NamedTuple

import numpy as np

from gstore.core.arrays import Adjacency, adjacency
from gstore.core.columns import Columns
from gstore.core.inputs import CONTROL
from gstore.history.compare.canonical_nodes import CanonicalNode, canonical_nodes_of, stem
from gstore.tf.state import State

_NOTHING: Mapping[int, Hashable] = MappingProxyType({})


class FingerprintLink(NamedTuple):
    """An edge, as seen from one of its ends."""

    node: int  # the position of the other end
    slot: int  # which input it is of the consumer, or CONTROL
    output_index: int


class Fingerprints:
    """The features of one body's nodes, which are given by position.

    `values` has what each variable holds, and `roles` the signature's key for each node that is an input.
    """

    def __init__(
        self,
        state: State,
        columns: Columns,
        values: Mapping[int, Hashable] = _NOTHING,
        roles: Mapping[int, Hashable] = _NOTHING,
    ) -> None:
        self.columns = columns
        self.canonical_nodes = canonical_nodes_of(state)
        self.values = values
        self.roles = roles
        self._stems: dict[int, str] = {}
        self._canonical: dict[int, CanonicalNode] = {}
        self._inputs: dict[int, list[FingerprintLink]] = {}
        self._consumers: dict[int, list[FingerprintLink]] = {}

    def canonical(self, node: int) -> CanonicalNode:
        """Return a node's op and attributes without export noise."""
        found = self._canonical.get(node)
        if found is None:
            found = self._canonical[node] = self.canonical_nodes.of(self.columns.ops[node], self.columns.attrs[node])
        return found

    def name(self, node: int) -> str:
        """Return a node's name."""
        return self.columns.names[node]

    def stem(self, node: int) -> str:
        """Return a node's name without its counters."""
        if node not in self._stems:
            self._stems[node] = stem(self.name(node))
        return self._stems[node]

    def op(self, node: int) -> Hashable:
        """Return a key for a node's op, and for whether the node is a stand-in."""
        return self.canonical(node).op, self.columns.stand_ins.item(node)

    def outline(self, node: int) -> Hashable:
        """Return a key for what retraining leaves unchanged: a node's op and attributes, without tensor values."""
        return self.op(node), self.canonical(node).outline

    def content(self, node: int) -> Hashable:
        """Return a key for all that a node means, apart from its inputs and the functions that it runs."""
        return self.op(node), self.canonical(node).attrs, self.columns.devices[node], self.values.get(node)

    def inputs(self, node: int) -> list[FingerprintLink]:
        """Return a node's regular and control inputs."""
        if node not in self._inputs:
            starts, sources = self.columns.fanin_starts, self.columns.edges.src
            edges = range(starts.item(node), starts.item(node + 1))
            self._inputs[node] = [self._link(edge, sources.item(edge)) for edge in edges]
        return self._inputs[node]

    def operands(self, node: int) -> list[FingerprintLink]:
        """Return a node's regular inputs."""
        return [link for link in self.inputs(node) if link.slot != CONTROL]

    def consumers(self, node: int) -> list[FingerprintLink]:
        """Return the edges that leave a node."""
        if node not in self._consumers:
            starts, outgoing = self._outgoing
            edges = outgoing[starts[node] : starts[node + 1]]
            self._consumers[node] = [self._link(edge, self.columns.edges.dst.item(edge)) for edge in edges]
        return self._consumers[node]

    def _link(self, edge: int, other_end: int) -> FingerprintLink:
        """Return an edge as a link to the node `other_end`."""
        edges = self.columns.edges
        output_index = edges.output_index.item(edge)
        return FingerprintLink(other_end, CONTROL if output_index == CONTROL else edges.pos.item(edge), output_index)

    @cached_property
    def _outgoing(self) -> Adjacency:
        """The positions of the edges that leave each node."""
        edges = self.columns.edges
        return adjacency(len(self.columns), edges.src, np.arange(len(edges), dtype=np.int32))
