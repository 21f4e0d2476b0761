"""Mapping the nodes that may differ between two states. Between related graphs, only those nodes are read.

A fork has ids of its own, but at its revision 1 each node has the name that it had in the origin. So a node is followed
by its id within a graph, and by its name across a fork.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import product
from typing import NamedTuple

from gstore.core.node_table import NodeTable
from gstore.core.reader import GraphReader
from gstore.core.renaming import NO_RENAMING, Renaming
from gstore.core.values import Origin
from gstore.history.compare.differences import differences
from gstore.history.compare.matching import Matching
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
    """What became of each node between two states. A node that is not among `moves` is the same in both."""

    renaming: Renaming = NO_RENAMING  # of functions
    moves: list[Move] = field(default_factory=list)
    resorted: set[str] = field(default_factory=set)  # bodies, by their new names

    def then(self, later: "NodeMapping") -> "NodeMapping":
        """Return the mapping that this one and a later one give together."""
        starts = {new: old for old, new in self.moves if new}
        moves = [move for move in self.moves if move.new is None]
        for middle, end in later.moves:
            start = None
            if middle:
                unmoved = Origin(self.renaming.old(middle.function), middle.name)
                start = starts.pop(middle, unmoved)
            if start or end:
                moves.append(Move(start, end))
        moves += [Move(old, Origin(later.renaming.new(new.function), new.name)) for new, old in starts.items()]
        resorted = set(map(later.renaming.new, self.resorted)) | later.resorted
        return NodeMapping(self.renaming.then(later.renaming), moves, resorted)

    def inverted(self) -> "NodeMapping":
        """Return the mapping from the new state back to the old."""
        moves = [Move(new, old) for old, new in self.moves]
        return NodeMapping(self.renaming.inverted(), moves, set(map(self.renaming.old, self.resorted)))

    def rejoined(self, start: GraphReader, end: GraphReader) -> "NodeMapping":
        """Return the mapping with a removed and an added node taken for one, wherever they have the same name.

        A node that a merge copied from another graph looks like that.
        """
        names = {}
        if self.renaming:
            kept = set(end.functions())
            names = {name: self.renaming.new(name) for name in start.functions() if self.renaming.new(name) in kept}
        renaming = Renaming(names)
        moves = []
        gone = {}  # by the place where each would be now
        added = []
        for old, new in self.moves:
            if old and new and renaming.new(old.function) == new.function:
                moves.append(Move(old, new))
                continue
            if old:
                gone[Origin(renaming.new(old.function), old.name)] = old
            if new:
                added.append(new)
        moves += [Move(gone.pop(new, None), new) for new in added]
        return NodeMapping(renaming, moves + [Move(old, None) for old in gone.values()], self.resorted)


def map_nodes(start: RevisionReader, end: RevisionReader, ops: CustomOps) -> NodeMapping:
    """Map the nodes of two revisions: by identity if the store has all graphs between them, or else by matching."""
    found = by_identity(start, end)
    return by_matching(start.state(ops), end.state(ops)) if found is None else found


def by_identity(start: RevisionReader, end: RevisionReader) -> NodeMapping | None:
    """Return the mapping that follows nodes through forks and merges, or None if no such path is in the store."""
    found = _through_links(start, end)
    if found is None or start.graph.root_digest == end.graph.root_digest:
        return found
    found = _with_renamed_copies(found, end)
    return _with_renamed_copies(found.inverted(), start).inverted()


def _with_renamed_copies(found: NodeMapping, end: RevisionReader) -> NodeMapping:
    """Return the mapping with a removed and an added node taken for one, if that had the same name after a merge."""
    gone = {Origin(found.renaming.new(old.function), old.name): old for old, new in found.moves if old and not new}
    added: dict[str, list[str]] = {place.function: [] for place in gone}  # only where something is gone
    for old, new in found.moves:
        if new and not old and new.function in added:
            added[new.function].append(new.name)
    sources: dict[Origin, Origin] = {}  # for each added node that is a copy
    for function, names in added.items():
        for name, earlier in _names_after_merges(end, function, names):
            place = Origin(function, name)
            if place not in sources and (source := gone.pop(Origin(function, earlier), None)):
                sources[place] = source
    if not sources:
        return found
    paired = {Move(None, new) for new in sources} | {Move(old, None) for old in sources.values()}
    moves = [move for move in found.moves if move not in paired] + [Move(old, new) for new, old in sources.items()]
    return NodeMapping(found.renaming, moves, found.resorted)


def _names_after_merges(reader: RevisionReader, function: str, names: list[str]) -> Iterator[tuple[str, str]]:
    """Yield the name of each given node with the name that it had after each merge into its graph, newest first."""
    merges = sorted((number for number in lineage.links_of(reader) if number > 1), reverse=True) if names else []
    present = {row.id: row.name for row in reader.body(function).named(names)} if merges else {}
    for merged in map(reader.at, merges):
        if not present or merged.body_id(function) != reader.body_id(function):
            return
        rows = merged.body(function).numbered(present)
        present = {row.id: present[row.id] for row in rows}
        yield from ((present[row.id], row.name) for row in rows)


def _through_links(start: RevisionReader, end: RevisionReader) -> NodeMapping | None:
    """Return the mapping by way of the latest merge of one revision into the other, or else through forks."""
    if linking := _revision_linking_to(start, end):
        found = _through_forks(linking, end)
        return found and _within_graph(start, linking).then(found).rejoined(start, end)
    if linking := _revision_linking_to(end, start):
        found = _through_forks(start, linking)
        return found and found.then(_within_graph(linking, end)).rejoined(start, end)
    return _through_forks(start, end)


def _revision_linking_to(line: RevisionReader, other: RevisionReader) -> RevisionReader | None:
    """Return the latest revision of `line` whose edit names `other`, as a merge or rebase does, or None.

    In that revision, the nodes that were copied from `other` still have its names.
    """
    numbers = [number for number, link in lineage.links_of(line).items() if link["digest"] == other.revision_ref.digest]
    return line.at(max(numbers)) if numbers else None


def _through_forks(start: RevisionReader, end: RevisionReader) -> NodeMapping | None:
    """Return the mapping by way of a graph that both ends descend from, or of two forks of one revision, or None."""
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
    """Yield a revision, the one that its graph was forked from, and so on for as long as the store has them."""
    while reader:
        yield reader
        origin = lineage.origin_of(reader)
        reader = origin.reader if origin else None


def _are_forks_of_one_revision(one: RevisionReader, other: RevisionReader) -> bool:
    """Return whether two graphs were forked from the same revision."""
    origins = lineage.origin_of(one), lineage.origin_of(other)
    return all(origins) and len({origin.digest for origin in origins if origin}) == 1


def _back_to(line: list[RevisionReader], revision: int) -> NodeMapping:
    """Return the mapping from the first of a line of origins back to a revision of the last."""
    found = NodeMapping()
    for reader in line:
        target = reader.at(revision if reader is line[-1] else 1)
        found = found.then(_within_graph(reader, target))
    return found


def _within_graph(start: RevisionReader, end: RevisionReader) -> NodeMapping:
    """Return the mapping between two revisions of one graph."""
    if start.revision == end.revision:
        return NodeMapping()
    delta = delta_between(start, end)
    resorted = {name for name in delta.resorted_bodies() if _is_resorted(start, end, delta.renaming, name)}
    found = NodeMapping(delta.renaming, resorted=resorted)
    for body, changes in delta.bodies.items():
        ids = changes.node_ids()
        before, after = _places(start, delta.renaming.old(body), ids), _places(end, body, ids)
        found.moves += [Move(before.get(node), after.get(node)) for node in sorted(ids)]
    return found


def _is_resorted(start: GraphReader, end: GraphReader, renaming: Renaming, body: str) -> bool:
    """Return whether a body's stored node order differs between two states."""
    return start.order_digest(renaming.old(body)) != end.order_digest(body)


def _places(reader: GraphReader, body: str, ids: set[int]) -> dict[int, Origin]:
    """Return the body and name of each of the given nodes that a state has, by id."""
    return {row.id: Origin(body, row.name) for row in reader.body(body).numbered(ids)}


def by_matching(start: State, end: State) -> NodeMapping:
    """Return the mapping that matching two states gives, without the use of ids."""
    found = differences(Matching(start, end), by_identity=False)
    moves: list[Move] = []
    for pairs in found.nodes.values():
        moves += map(Move, _places_in(pairs.old), _places_in(pairs.new))
    return NodeMapping(found.renaming, moves, set(found.reordered))


def _places_in(nodes: NodeTable) -> list[Origin | None]:
    """Return the body and name of each node in a table, or None for an absent node."""
    return [None if name is None else Origin(nodes.body, name) for name in nodes.names]
