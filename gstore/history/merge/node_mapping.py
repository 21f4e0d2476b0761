"""Which nodes may differ between two states, and what became of each. Between relatives, only those are read.

A fork has ids of its own, but at its revision 1 each node has the name that it had in the origin. So a node is followed
by its id within a graph, and by its name across a fork.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import product
from typing import NamedTuple

from gstore.core.reader import GraphReader
from gstore.core.renaming import NO_RENAMING, Renaming
from gstore.core.values import Origin
from gstore.history.compare.differences import differences
from gstore.history.compare.matching import Matching
from gstore.history.compare.versions import NodeState
from gstore.history.merge import lineage
from gstore.sql.read.revision_reader import RevisionReader, delta_between
from gstore.tf.ops.registry import CustomOps
from gstore.tf.state import State


class Move(NamedTuple):
    """Where a node is in each state, or None where it is absent."""

    old: Origin | None
    new: Origin | None


@dataclass
class NodeMapping:
    """A node that is not among `moves` is the same in both states."""

    renaming: Renaming = NO_RENAMING  # of functions
    moves: list[Move] = field(default_factory=list)
    resorted: set[str] = field(default_factory=set)  # bodies, by their new names

    def then(self, later: "NodeMapping") -> "NodeMapping":
        starts = {new: old for old, new in self.moves if new}
        moves = [move for move in self.moves if move.new is None]
        for middle, end in later.moves:
            unmoved = middle and Origin(self.renaming.old(middle.function), middle.name)
            start = starts.pop(middle, unmoved) if middle else None
            if start or end:
                moves.append(Move(start, end))
        moves += [Move(old, Origin(later.renaming.new(new.function), new.name)) for new, old in starts.items()]
        resorted = set(map(later.renaming.new, self.resorted)) | later.resorted
        return NodeMapping(self.renaming.then(later.renaming), moves, resorted)

    def inverted(self) -> "NodeMapping":
        moves = [Move(new, old) for old, new in self.moves]
        return NodeMapping(self.renaming.inverted(), moves, set(map(self.renaming.old, self.resorted)))

    def rejoined(self, start: GraphReader, end: GraphReader) -> "NodeMapping":
        """Take a node that went and one that came for the same, if they have one name. That is how a merge copies."""
        kept = set(end.functions()) if self.renaming else set()
        names = {name: self.renaming.new(name) for name in (start.functions() if self.renaming else ())}
        renaming = Renaming({old: new for old, new in names.items() if new in kept})
        moves = []
        gone = {}  # by the place where each would be now
        come = []
        for old, new in self.moves:
            if old and new and renaming.new(old.function) == new.function:
                moves.append(Move(old, new))
                continue
            if old:
                gone[Origin(renaming.new(old.function), old.name)] = old
            if new:
                come.append(new)
        moves += [Move(gone.pop(new, None), new) for new in come]
        return NodeMapping(renaming, moves + [Move(old, None) for old in gone.values()], self.resorted)


def trail(start: RevisionReader, end: RevisionReader, ops: CustomOps) -> NodeMapping:
    """By identity where the store has all the graphs between the two, and otherwise by the pairing."""
    found = by_identity(start, end)
    return by_pairing(start.state(ops), end.state(ops)) if found is None else found


def by_identity(start: RevisionReader, end: RevisionReader) -> NodeMapping | None:
    if taking_in := _revision_that_took_in(start, end):
        found = _through_forks(taking_in, end)
        return found and _along(start, taking_in).then(found).rejoined(start, end)
    if taking_in := _revision_that_took_in(end, start):
        found = _through_forks(start, taking_in)
        return found and found.then(_along(taking_in, end)).rejoined(start, end)
    return _through_forks(start, end)


def _revision_that_took_in(line: RevisionReader, other: RevisionReader) -> RevisionReader | None:
    """There the nodes that were copied from `other` still have its names."""
    numbers = [number for number, link in lineage.links_of(line).items() if link["digest"] == other.revision_ref.digest]
    return line.at(max(numbers)) if numbers else None


def _through_forks(start: RevisionReader, end: RevisionReader) -> NodeMapping | None:
    """Go back from both ends to a graph that both descend from, or to two forks of one revision."""
    start_line, end_line = list(_origins(start)), list(_origins(end))
    for (up, one), (down, other) in product(enumerate(start_line), enumerate(end_line)):
        if one.graph.root_digest == other.graph.root_digest:
            meeting = lineage.shared_revisions(one, other)
        elif _are_forks_of_one_revision(one, other):
            meeting = 1
        else:
            continue
        back = _back_to(start_line[: up + 1], meeting)
        return back.then(_back_to(end_line[: down + 1], meeting).inverted()).rejoined(start, end)
    return None


def _origins(reader: RevisionReader | None) -> Iterator[RevisionReader]:
    while reader:
        yield reader
        origin = lineage.origin_of(reader)
        reader = origin.reader if origin else None


def _are_forks_of_one_revision(one: RevisionReader, other: RevisionReader) -> bool:
    origins = lineage.origin_of(one), lineage.origin_of(other)
    return all(origins) and len({origin.digest for origin in origins if origin}) == 1


def _back_to(line: list[RevisionReader], revision: int) -> NodeMapping:
    """From the first of a line of origins to a revision of the last."""
    found = NodeMapping()
    for reader in line:
        found = found.then(_along(reader, reader.at(revision if reader is line[-1] else 1)))
    return found


def _along(start: RevisionReader, end: RevisionReader) -> NodeMapping:
    """Within one graph."""
    if start.revision == end.revision:
        return NodeMapping()
    delta = delta_between(start, end)
    resorted = delta.resorted_bodies()
    found = NodeMapping(
        delta.renaming, resorted={name for name in resorted if _is_resorted(start, end, delta.renaming, name)}
    )
    for body, changes in delta.bodies.items():
        ids = changes.node_ids()
        before, after = _places(start, delta.renaming.old(body), ids), _places(end, body, ids)
        found.moves += [Move(before.get(node), after.get(node)) for node in sorted(ids)]
    return found


def _is_resorted(start: GraphReader, end: GraphReader, renaming: Renaming, body: str) -> bool:
    return start.order_digest(renaming.old(body)) != end.order_digest(body)


def _places(reader: GraphReader, body: str, ids: set[int]) -> dict[int, Origin]:
    return {row.id: Origin(body, row.name) for row in reader.body(body).numbered(ids)}


def by_pairing(start: State, end: State) -> NodeMapping:
    found = differences(Matching(start, end), by_identity=False)
    moves = [Move(_place(old), _place(new)) for old, new in found.nodes]
    return NodeMapping(found.renaming, moves, set(found.reordered))


def _place(version: NodeState | None) -> Origin | None:
    return version and Origin(version.body, version.row.name)
