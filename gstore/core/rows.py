"""A graph as rows, and the difference between two states of it. Every edit ends up as a Delta."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Generic, NamedTuple, TypeVar

from gstore.core.inputs import CONTROL, Input
from gstore.core.parts import ORDER

MAIN = ""  # the name of the main graph's body; every other body is a function
NO_NODE = -1


class StandIn(IntEnum):
    """Why a row that is not a node of the file is there."""

    NO = 0
    ARGUMENT = 1
    RESULT = 2
    MISSING = 3


class NodeRow(NamedTuple):
    id: int  # survives renames, and is never given to another node of the body
    name: str
    op: str
    device: str
    attrs: bytes  # see attr_sets
    stand_in: int = StandIn.NO


EdgeKey = tuple[int, bool, int]


class Edge(NamedTuple):
    """Input `pos` of node `dst` reads the name `src`. Control edges have their own, sparse, positions."""

    dst: int
    pos: int
    src: str
    output_index: int
    spelling: str = ""

    @property
    def is_control(self) -> bool:
        return self.output_index == CONTROL

    @property
    def key(self) -> EdgeKey:
        """Identifies the slot, and sorts edges as NodeDefs list them."""
        return self.dst, self.output_index == CONTROL, self.pos

    @property
    def input(self) -> Input:
        return Input(self.src, self.output_index, self.spelling)

    def reading(self, read: Input) -> "Edge":
        """The same slot, with another input."""
        return Edge(self.dst, self.pos, *read)


Around = tuple[list[Edge], list[tuple[Edge, str]]]  # fanins, and fanouts with their consumers' names


class Reference(NamedTuple):
    """A name held outside any input: by the colocation of node `holder`, or else by a part."""

    name: str
    holder: int = NO_NODE
    part: str = ""


PartWrites = Mapping[str, bytes | None]  # the new bytes of some parts, by key. None removes one.

K = TypeVar("K", bound=Hashable)
R = TypeVar("R")


class Changes(dict[K, tuple[R | None, R | None]], Generic[K, R]):
    """The old and new row under each key that differs. None is an absent row."""

    def put(self, key: K, old: R | None, new: R | None) -> None:
        """Record a further change. One that leads back to the start leaves no trace."""
        if key in self:
            old = self[key][0]
        if old == new:
            self.pop(key, None)
        else:
            self[key] = old, new

    def extend(self, later: "Changes[K, R]", *, backwards: bool = False) -> None:
        if not self and not backwards:
            self.update(later)
            return
        for key, (old, new) in later.items():
            self.put(key, *((new, old) if backwards else (old, new)))

    def closed(self) -> list[R]:
        return [old for old, _ in self.values() if old is not None]

    def opened(self) -> list[R]:
        return [new for _, new in self.values() if new is not None]


@dataclass
class BodyDelta:
    nodes: Changes[int, NodeRow] = field(default_factory=Changes)
    edges: Changes[EdgeKey, Edge] = field(default_factory=Changes)
    references: Changes[Reference, Reference] = field(default_factory=Changes)

    def __bool__(self) -> bool:
        return bool(self.nodes or self.edges or self.references)

    def extend(self, later: "BodyDelta", *, backwards: bool = False) -> None:
        self.nodes.extend(later.nodes, backwards=backwards)
        self.edges.extend(later.edges, backwards=backwards)
        self.references.extend(later.references, backwards=backwards)

    def remove_edge(self, edge: Edge) -> None:
        self.edges.put(edge.key, edge, None)

    def node_ids(self) -> set[int]:
        """The nodes whose own row or inputs differ."""
        return {*self.nodes, *(key[0] for key in self.edges)}

    def lost_names(self) -> set[str]:
        return {row.name for row in self.nodes.closed()} - {row.name for row in self.nodes.opened()}


class _Bodies(dict[str, BodyDelta]):
    def __missing__(self, body: str) -> BodyDelta:
        return self.setdefault(body, BodyDelta())


@dataclass
class Delta:
    """`parts` maps a part's key to the digests of its old and new bytes."""

    bodies: dict[str, BodyDelta] = field(default_factory=_Bodies)
    parts: Changes[str, str] = field(default_factory=Changes)

    def __bool__(self) -> bool:
        return bool(self.parts) or any(self.bodies.values())

    def resorted_bodies(self) -> set[str]:
        """The bodies whose stored order differs."""
        return {key.removeprefix(ORDER) for key in self.parts if key.startswith(ORDER)}

    def extend(self, later: "Delta", *, backwards: bool = False) -> None:
        self.parts.extend(later.parts, backwards=backwards)
        for body, changes in later.bodies.items():
            self.bodies[body].extend(changes, backwards=backwards)

    def then(self, later: "Delta") -> "Delta":
        both = Delta()
        both.extend(self)
        both.extend(later)
        return both

    def inverted(self) -> "Delta":
        inverse = Delta()
        inverse.extend(self, backwards=True)
        return inverse
