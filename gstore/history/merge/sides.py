"""One thing as the three sides of a merge have it, and the collisions that come of that."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Generic, Literal, NamedTuple, TypeVar

from gstore.core.errors import Conflict

T = TypeVar("T")
U = TypeVar("U")
Side = Literal["ours", "theirs"]


class Three(NamedTuple, Generic[T]):
    base: T
    ours: T
    theirs: T

    @property
    def collides(self) -> bool:
        """Whether each side changed it, in its own way."""
        return self.ours != self.theirs and self.base not in (self.ours, self.theirs)

    def merged(self, prefer: Side) -> T:
        return self.of(self.winner(prefer))

    def winner(self, prefer: Side) -> Side:
        if self.collides:
            return prefer
        return "ours" if self.theirs in (self.base, self.ours) else "theirs"

    def of(self, side: Side) -> T:
        return self.ours if side == "ours" else self.theirs

    def map(self, change: Callable[[T], U]) -> "Three[U]":
        return Three(change(self.base), change(self.ours), change(self.theirs))


class NodeKey(NamedTuple):
    """A node in any state of one graph."""

    storage_name: str
    id: int


class MergeConflict(NamedTuple):
    conflict: Conflict
    node: NodeKey | None = None  # where both sides changed one node
    problem: str = ""  # where two changes are sound apart, and not together


def subject_of(conflict: Conflict) -> str:
    """What a conflict is about, in a message."""
    if conflict.node is None:
        return f"the {conflict.field}"
    return repr(conflict.node) if conflict.field == "node" else f"the {conflict.field} of {conflict.node!r}"


@dataclass
class Pins:
    """What is taken from the preferred side without merging, because merging it gave a broken graph."""

    inputs: set[NodeKey] = field(default_factory=set)  # whether these nodes are there, and what they read
    names: set[NodeKey] = field(default_factory=set)  # whether they are there, and what they are called
    nodes: set[NodeKey] = field(default_factory=set)  # all of each
    parts: set[str] = field(default_factory=set)
    bodies: set[str] = field(default_factory=set)  # by their homes; all of each, with a function's header

    @property
    def all_nodes(self) -> set[NodeKey]:
        return self.inputs | self.names | self.nodes

    def __len__(self) -> int:
        return len(self.inputs) + len(self.names) + len(self.nodes) + len(self.parts) + len(self.bodies)
