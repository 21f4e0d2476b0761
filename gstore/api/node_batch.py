"""Nodes that were fetched together. The first question about one's edges answers it for all."""

from functools import cached_property

from gstore.core.reader import BodyReader
from gstore.core.rows import MAIN, Around, Edge, NodeRow
from gstore.core.values import Fanin, Fanout
from gstore.tf.state import State


class NodeBatch:
    """Any nodes of one body. Each kind of edge takes one query."""

    is_part_of_all = False  # as when a whole view is visited

    def __init__(self, state: State, body: BodyReader, rows: list[NodeRow]) -> None:
        self.state = state
        self.body = body
        self.rows = rows
        self._fanins: dict[bool, dict[int, list[Edge]]] = {}  # by whether they are control edges
        self._fanouts: dict[bool, dict[str, list[tuple[Edge, str]]]] = {}

    def fanins(self, row: NodeRow, control: bool) -> list[Edge]:
        if self._around:
            return [edge for edge in self._around.fanins if edge.is_control == control]
        if control not in self._fanins:
            self._fanins[control] = self._read_fanins(control)
        return self._fanins[control].get(row.id, [])

    def fanouts(self, row: NodeRow, control: bool) -> list[tuple[Edge, str]]:
        """Each edge with its consumer's name."""
        if self._around:
            return [(edge, consumer) for edge, consumer in self._around.fanouts if edge.is_control == control]
        if control not in self._fanouts:
            self._fanouts[control] = self._read_fanouts(control)
        return self._fanouts[control].get(row.name, [])

    def regular_fanins(self, row: NodeRow) -> tuple[Fanin, ...]:
        edges = self.fanins(row, control=False)
        if self.body.name == MAIN:
            return tuple([Fanin(edge.src, edge.output_index) for edge in edges])
        sources, ports = self._sources, self.state.ports(self.body.name)
        return tuple(
            Fanin(edge.src, ports.port(sources[edge.src], edge.input), edge.suffix.removeprefix(":") or None)
            for edge in edges
        )

    def regular_fanouts(self, row: NodeRow) -> tuple[Fanout, ...]:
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
        """The nodes that these read. Only function bodies need them, to work out ports."""
        names = {edge.src for row in self.rows for edge in self.fanins(row, control=False)}
        return {row.name: row for row in self.body.named(names)}

    @cached_property
    def _around(self) -> Around | None:
        """None unless getting both directions and both kinds at once is cheap."""
        return self.body.around(self.rows[0]) if len(self.rows) == 1 else None

    def _read_fanins(self, control: bool) -> dict[int, list[Edge]]:
        by_consumer: dict[int, list[Edge]] = {}
        for edge in sorted(self._edges_in(control)):
            by_consumer.setdefault(edge.dst, []).append(edge)
        return by_consumer

    def _read_fanouts(self, control: bool) -> dict[str, list[tuple[Edge, str]]]:
        by_source: dict[str, list[tuple[Edge, str]]] = {}
        for edge, consumer in sorted(self._edges_out(control)):
            by_source.setdefault(edge.src, []).append((edge, consumer))
        return by_source

    def _edges_in(self, control: bool) -> list[Edge]:
        return self.body.fanins([row.id for row in self.rows], control)

    def _edges_out(self, control: bool) -> list[tuple[Edge, str]]:
        return self.body.fanouts([row.name for row in self.rows], control)
