"""The types that all of a merge shares: a value on its three sides, conflicts and pins."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Generic, Literal, NamedTuple, TypeVar

from gstore.core.errors import Advice, Conflict, Fault
from gstore.history.node_keys import NodeKey

T = TypeVar("T")
U = TypeVar("U")
Side = Literal["ours", "theirs"]
SIDES: tuple[Side, Side] = ("ours", "theirs")


def other_side(side: Side) -> Side:
    """Return "theirs" for "ours", and "ours" for "theirs"."""
    return "theirs" if side == "ours" else "ours"


class Three(NamedTuple, Generic[T]):
    """One value as the base, our side and their side have it."""

    base: T
    ours: T
    theirs: T

    @property
    def is_conflict(self) -> bool:
        """Whether both sides changed the value, each in its own way."""
        return self.ours != self.theirs and self.base not in (self.ours, self.theirs)

    def merged(self, prefer: Side) -> T:
        """Return the merged value, which in a conflict is the preferred side's."""
        return self.of(self.winner(prefer))

    def winner(self, prefer: Side) -> Side:
        """Return the side whose value is taken: the one that changed it, `prefer` in a conflict, and otherwise ours."""
        if self.is_conflict:
            return prefer
        return "ours" if self.theirs in (self.base, self.ours) else "theirs"

    def of(self, side: Side) -> T:
        """Return one side's value."""
        return self.ours if side == "ours" else self.theirs

    def map(self, change: Callable[[T], U]) -> "Three[U]":
        """Return the results of a function for each of the three values."""
        return Three(change(self.base), change(self.ours), change(self.theirs))


class MergeConflict(NamedTuple):
    """A conflict as users see it, with what is needed to explain it."""

    conflict: Conflict
    node: NodeKey | None = None  # set if both sides changed one node
    problem: str = ""  # set if two changes are valid apart, and not together


def subject_of(conflict: Conflict) -> str:
    """Return the words for what a conflict is about, such as "the op of 'x'"."""
    if conflict.node is None:
        return f"the {conflict.field}"
    return repr(conflict.node) if conflict.field == "node" else f"the {conflict.field} of {conflict.node!r}"


def conflict_text(conflict: Conflict) -> str:
    """Return the words for what a conflict is about, and for its value on each of the three sides."""
    base, ours, theirs = (text or "absent" for text in (conflict.base, conflict.ours, conflict.theirs))
    return f"{subject_of(conflict)}: base {base}, ours {ours}, theirs {theirs}"


def conflict_fault(conflict: Conflict, message: str, advice: Advice) -> Fault:
    """Return the fault that reports a conflict in these words."""
    nodes = () if conflict.node is None else (conflict.node,)
    return Fault("conflict", message, nodes, conflict.function, advice=advice)


@dataclass
class Pins:
    """What is taken from the preferred side without merging, because merging it gave a broken graph."""

    inputs: set[NodeKey] = field(default_factory=set)  # whether these nodes are there, and what they read
    names: set[NodeKey] = field(default_factory=set)  # whether these nodes are there, and what they are called
    nodes: set[NodeKey] = field(default_factory=set)  # whole nodes
    parts: set[str] = field(default_factory=set)  # whole parts, by key
    bodies: set[str] = field(default_factory=set)  # whole bodies with their headers, by storage name

    @property
    def all_nodes(self) -> set[NodeKey]:
        """The nodes of which anything is pinned."""
        return self.inputs | self.names | self.nodes

    def __len__(self) -> int:
        return len(self.inputs) + len(self.names) + len(self.nodes) + len(self.parts) + len(self.bodies)
