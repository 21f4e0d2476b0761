"""A graph as rows: its nodes, its edges, and the names that it holds outside inputs."""

from __future__ import annotations

from enum import IntEnum
from typing import NamedTuple

from gstore.core.inputs import CONTROL, Input

MAIN = ""  # the name of the main graph's body; every other body is a function
NO_NODE = -1


class StandIn(IntEnum):
    """Why a row that is not a node of the file is there."""

    NO = 0
    ARGUMENT = 1  # of a function
    RESULT = 2
    MISSING = 3  # an input names it, but the file lacks it


class NodeRow(NamedTuple):
    id: int  # survives renames, and is never given to another node of the body
    name: str
    op: str
    device: str
    attrs: bytes  # see attr_sets
    stand_in: int = StandIn.NO

    def runs_like(self, other: NodeRow) -> bool:
        """Whether both have the same op and attributes."""
        return self.op == other.op and self.attrs == other.attrs


# A consumer's id, whether the input is a control, and its position. It is a plain tuple since edits make millions.
EdgeKey = tuple[int, bool, int]


class Edge(NamedTuple):
    """Input `pos` of node `dst` reads the name `src`. Control edges have their own, sparse, positions."""

    dst: int
    pos: int
    src: str
    output_index: int
    suffix: str = ""

    @property
    def is_control(self) -> bool:
        return self.output_index == CONTROL

    @property
    def key(self) -> EdgeKey:
        """Identifies the slot, and sorts edges as NodeDefs list them."""
        return self.dst, self.output_index == CONTROL, self.pos

    @property
    def input(self) -> Input:
        return Input(self.src, self.output_index, self.suffix)

    def reading(self, read: Input) -> Edge:
        """The same slot, with another input."""
        return Edge(self.dst, self.pos, *read)


class Around(NamedTuple):
    """All edges of one node, in order."""

    fanins: list[Edge]
    fanouts: list[tuple[Edge, str]]  # with their consumers' names


class Reference(NamedTuple):
    """A name held outside any input: by the colocation of node `holder`, or else by a part."""

    name: str
    referrer: int = NO_NODE
    part: str = ""
