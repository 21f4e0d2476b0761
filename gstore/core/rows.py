"""A graph as rows: its nodes, its edges, and its references to node names outside inputs."""

from __future__ import annotations

from enum import IntEnum
from typing import NamedTuple

from gstore.core.inputs import CONTROL, Input

MAIN = ""  # the name of the main graph's body; every other body is a function
NO_NODE = -1


class StandIn(IntEnum):
    """The kinds of stand-in: a row that lets edges point at something which is not a node in the file."""

    NO = 0  # a real node
    ARGUMENT = 1  # of a function
    RESULT = 2  # of a function
    MISSING = 3  # an input names it, but the file lacks it


class NodeRow(NamedTuple):
    """One node as it is stored, without its inputs, which are `Edge` rows."""

    id: int  # survives renames, and is never given to another node of the body
    name: str
    op: str
    device: str
    attrs: bytes  # see attr_sets
    stand_in: int = StandIn.NO

    def on(self, device: str) -> NodeRow:
        """Return the node on another device."""
        return NodeRow(self.id, self.name, self.op, device, self.attrs, self.stand_in)

    def differs_only_in_device(self, other: NodeRow) -> bool:
        """Return whether two versions of a node have the same name, op, attributes and kind."""
        is_same_node = self.name == other.name and self.stand_in == other.stand_in
        return is_same_node and self.op == other.op and self.attrs == other.attrs

    def runs_like(self, other: NodeRow) -> bool:
        """Return whether both nodes have the same op and attributes."""
        return self.op == other.op and self.attrs == other.attrs


# A consumer's id, whether the input is a control, and its position. It is a plain tuple since edits make millions.
EdgeKey = tuple[int, bool, int]


class Edge(NamedTuple):
    """One input of a node: input `pos` of the node with the id `dst` reads the node named `src`.

    Control inputs are numbered apart from regular ones, and their positions may have gaps. `output_index` and `suffix`
    are those of `Input`.
    """

    dst: int
    pos: int
    src: str
    output_index: int
    suffix: str = ""

    @property
    def is_control(self) -> bool:
        """Whether this is a control edge."""
        return self.output_index == CONTROL

    @property
    def key(self) -> EdgeKey:
        """The slot that the edge fills. Keys sort edges in the order in which NodeDefs list them."""
        return self.dst, self.output_index == CONTROL, self.pos

    @property
    def input(self) -> Input:
        """The tensor or the control dependency that the edge reads."""
        return Input(self.src, self.output_index, self.suffix)

    def reads_same_output(self, other: Edge) -> bool:
        """Return whether two edges read the same output of their sources, written the same way."""
        return self.output_index == other.output_index and self.suffix == other.suffix

    def reading(self, read: Input) -> Edge:
        """Return an edge in the same slot that reads another input."""
        return Edge(self.dst, self.pos, *read)


class IncidentEdges(NamedTuple):
    """All the edges into and out of one node, in order."""

    fanins: list[Edge]
    fanouts: list[tuple[Edge, str]]  # with their consumers' names


class Reference(NamedTuple):
    """A use of a node's name outside any input: in the colocation of the node `referrer`, or else in a part."""

    name: str
    referrer: int = NO_NODE
    part: str = ""
