"""Nodes that were fetched together. Asking for the edges of one of them reads those of all."""

from functools import cached_property

from gstore.core.reader import BodyReader
from gstore.core.rows import MAIN, Edge, IncidentEdges, NodeRow
from gstore.core.values import Fanin, Fanout
from gstore.tf.state import State


class NodeBatch:
    """Some nodes of one body, whose edges are read on first use, with one query for each kind of edge."""

    is_full_scan = False  # true if the batch is one of those that cover a whole body

    def __init__(self, state: State, body: BodyReader, rows: list[NodeRow]) -> None:
        self.state = state
        self.body = body
        self.rows = rows
        self._fanins: dict[bool, dict[int, list[Edge]]] = {}  # by whether they are control edges
        self._fanouts: dict[bool, dict[str, list[tuple[Edge, str]]]] = {}

    def fanins(self, row: NodeRow, control: bool) -> list[Edge]:
        """Return a node's control inputs if `control`, and otherwise its regular inputs, in order."""
        if self._around:
            return [edge for edge in self._around.fanins if edge.is_control == control]
        if control not in self._fanins:
            self._fanins[control] = self._read_fanins(control)
        return self._fanins[control].get(row.id, [])

    def fanouts(self, row: NodeRow, control: bool) -> list[tuple[Edge, str]]:
        """Return the control or regular edges out of a node, each with its consumer's name."""
        if self._around:
            return [(edge, consumer) for edge, consumer in self._around.fanouts if edge.is_control == control]
        if control not in self._fanouts:
            self._fanouts[control] = self._read_fanouts(control)
        return self._fanouts[control].get(row.name, [])

    def regular_fanins(self, row: NodeRow) -> tuple[Fanin, ...]:
        """Return the value of `Node.regular_fanins` for one node of the batch."""
        edges = self.fanins(row, control=False)
        if self.body.name == MAIN:
            return tuple([Fanin(edge.src, edge.output_index) for edge in edges])
        sources = self._sources
        ports = self.state.ports(self.body.name)
        return tuple(
            Fanin(edge.src, ports.port(sources[edge.src], edge.input), edge.suffix.removeprefix(":") or None)
            for edge in edges
        )

    def regular_fanouts(self, row: NodeRow) -> tuple[Fanout, ...]:
        """Return the value of `Node.regular_fanouts` for one node of the batch."""
        found = self.fanouts(row, control=False)
        if self.body.name == MAIN:
            fanouts = [Fanout(edge.output_index, consumer, edge.pos) for edge, consumer in found]
        else:
            ports = self.state.ports(self.body.name)
            fanouts = [Fanout(ports.port(row, edge.input), consumer, edge.pos) for edge, consumer in found]
        if len(fanouts) > 1:
            fanouts.sort(key=lambda fanout: fanout.port or 0)
        return tuple(fanouts)

    @cached_property
    def _sources(self) -> dict[str, NodeRow]:
        """The nodes that the batch's nodes read, by name. Only function bodies need them, to work out ports."""
        names = {edge.src for row in self.rows for edge in self.fanins(row, control=False)}
        return {row.name: row for row in self.body.named(names)}

    @cached_property
    def _around(self) -> IncidentEdges | None:
        """All the edges of the batch's only node, or None if there are more nodes or the read would not be cheap."""
        return self.body.incident_edges(self.rows[0]) if len(self.rows) == 1 else None

    def _read_fanins(self, control: bool) -> dict[int, list[Edge]]:
        """Read the batch's inputs of one kind, grouped by the consumer's id."""
        by_consumer: dict[int, list[Edge]] = {}
        for edge in sorted(self._edges_in(control)):
            by_consumer.setdefault(edge.dst, []).append(edge)
        return by_consumer

    def _read_fanouts(self, control: bool) -> dict[str, list[tuple[Edge, str]]]:
        """Read the batch's outgoing edges of one kind, grouped by the source's name."""
        by_source: dict[str, list[tuple[Edge, str]]] = {}
        for edge, consumer in sorted(self._edges_out(control)):
            by_source.setdefault(edge.src, []).append((edge, consumer))
        return by_source

    def _edges_in(self, control: bool) -> list[Edge]:
        """Fetch the control or regular edges into the batch's nodes."""
        return self.body.fanins([row.id for row in self.rows], control)

    def _edges_out(self, control: bool) -> list[tuple[Edge, str]]:
        """Fetch the control or regular edges out of the batch's nodes, each with its consumer's name."""
        return self.body.fanouts([row.name for row in self.rows], control)
