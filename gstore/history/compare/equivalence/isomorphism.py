"""Checking that two rooted graphs are isomorphic, by walking both at once.

The check never takes different graphs for isomorphic. It does not backtrack, so it may take isomorphic graphs for
different, if the members of a set look alike and their names mislead it.
"""

import re
from collections import defaultdict, deque
from collections.abc import Callable, Collection, Hashable, Mapping
from types import MappingProxyType
from typing import Any, NamedTuple

_COLOUR_DEPTH = 6  # how far to look behind the members of a set, in order to tell them apart
_NUMBER = re.compile(r"[0-9]+")


class Vertex(NamedTuple):
    """A vertex, given as the call that describes it. So a graph is built only as far as it is walked."""

    describe: Callable[..., "Description"]
    arguments: tuple[Any, ...] = ()


class Description(NamedTuple):
    """What a vertex is, and what it leads to. The keys of the mappings are words for a message."""

    name: str  # for a message. It is not compared
    facts: Mapping[str, Hashable] = MappingProxyType({})
    links: Mapping[str, Vertex] = MappingProxyType({})
    members: Collection[Vertex] = ()  # links that have no order
    annotations: Mapping[str, Hashable] = MappingProxyType({})  # facts that count only if both sides state them


class Mismatch(NamedTuple):
    """The first place at which two graphs differ."""

    entry: str  # the root's link that leads there, or "" for the root itself and its members
    old_name: str
    new_name: str
    aspect: str  # the key of the fact or link that differs


class _Pair(NamedTuple):
    """Two vertices that must be alike, with the root's link that led to them."""

    old: Vertex
    new: Vertex
    entry: str


def first_mismatch(old: Vertex, new: Vertex) -> Mismatch | None:
    """Return the first difference between the graphs that two roots reach, or None if they are isomorphic."""
    return _Walk().run(_Pair(old, new, ""))


def _differing_fact(old: Description, new: Description) -> str | None:
    """Return the key of the first fact or annotation in which two vertices differ, or None."""
    if old.facts != new.facts:
        for key in (*old.facts, *new.facts):
            if key not in old.facts or key not in new.facts or old.facts[key] != new.facts[key]:
                return key
    return next((key for key, value in old.annotations.items() if new.annotations.get(key, value) != value), None)


class _Walk:
    """The state of one call of `first_mismatch`: the one-to-one pairing so far, and the pairs yet to be compared."""

    def __init__(self) -> None:
        self._new_of: dict[Vertex, Vertex] = {}
        self._taken: set[Vertex] = set()  # the new vertices that have a counterpart
        self._pending: deque[_Pair] = deque()
        self._descriptions: dict[Vertex, Description] = {}
        self._colours: dict[tuple[Vertex, int], int] = {}

    def run(self, roots: _Pair) -> Mismatch | None:
        """Compare all pairs. Sets come last, since by then links have paired most of their members."""
        self._pair(roots)
        with_members: deque[_Pair] = deque()
        while self._pending or with_members:
            if self._pending:
                pair = self._pending.popleft()
                old, new = self._described(pair.old), self._described(pair.new)
                entry = None if pair is roots else pair.entry
                aspect = _differing_fact(old, new) or self._pair_links(old.links, new.links, entry)
                if old.members or new.members:
                    with_members.append(pair)
            else:
                pair = with_members.popleft()
                aspect = None if self._pair_members(pair) else "what it runs or waits for"
            if aspect:
                return Mismatch(pair.entry, self._described(pair.old).name, self._described(pair.new).name, aspect)
        return None

    def _described(self, vertex: Vertex) -> Description:
        """Return a vertex's description, which is made only once."""
        description = self._descriptions.get(vertex)
        if description is None:
            description = self._descriptions[vertex] = vertex.describe(*vertex.arguments)
        return description

    def _pair(self, pair: _Pair) -> bool:
        """Pair two vertices, and queue them. Return False if either has another counterpart already."""
        if pair.old in self._new_of or pair.new in self._taken:
            return self._new_of.get(pair.old) == pair.new
        self._new_of[pair.old] = pair.new
        self._taken.add(pair.new)
        self._pending.append(pair)
        return True

    def _pair_links(self, old: Mapping[str, Vertex], new: Mapping[str, Vertex], entry: str | None) -> str | None:
        """Pair the vertices that two vertices link to. Return the key of the first link that does not fit, or None.

        `entry` is None for the roots, each of whose links is an entry of its own.
        """
        for key in {**old, **new}:
            if key not in old or key not in new:
                return key
            if not self._pair(_Pair(old[key], new[key], key if entry is None else entry)):
                return key
        return None

    def _pair_members(self, pair: _Pair) -> bool:
        """Pair the members of two vertices one to one, and return whether that was possible."""
        old = dict.fromkeys(self._described(pair.old).members)
        new = dict.fromkeys(self._described(pair.new).members)
        if len(old) != len(new):
            return False
        unpaired_old = [vertex for vertex in old if vertex not in self._new_of]
        unpaired_new = [vertex for vertex in new if vertex not in self._taken]
        has_a_choice = len(unpaired_old) > 1 or len(unpaired_new) > 1
        if has_a_choice:
            unpaired_old.sort(key=self._name_order)
            unpaired_new.sort(key=self._name_order)
            self._pair_by_colour(unpaired_old, unpaired_new, pair.entry)
        # The rest may differ. They are paired all the same, so that the walk finds out in what.
        other_old = [vertex for vertex in unpaired_old if vertex not in self._new_of]
        other_new = [vertex for vertex in unpaired_new if vertex not in self._taken]
        for before, after in zip(other_old, other_new, strict=False):
            self._pair(_Pair(before, after, pair.entry))
        return all(self._new_of.get(vertex) in new for vertex in old)

    def _pair_by_colour(self, old: list[Vertex], new: list[Vertex], entry: str) -> None:
        """Pair the vertices that look alike, in their order."""
        by_colour: dict[int, deque[Vertex]] = defaultdict(deque)
        for vertex in new:
            by_colour[self._colour(vertex, _COLOUR_DEPTH)].append(vertex)
        for vertex in old:
            if alike := by_colour[self._colour(vertex, _COLOUR_DEPTH)]:
                self._pair(_Pair(vertex, alike.popleft(), entry))

    def _name_order(self, vertex: Vertex) -> str:
        """Return a key that sorts by name, with dense_9 before dense_10, so that renumbering keeps the order."""
        return _NUMBER.sub(lambda number: number.group().zfill(20), self._described(vertex).name)

    def _colour(self, vertex: Vertex, depth: int) -> int:
        """Return a hash of all that is within `depth` links of a vertex. It only guides the pairing."""
        if depth == 0:
            return 0
        if (vertex, depth) not in self._colours:
            described = self._described(vertex)
            links = frozenset((key, self._colour(target, depth - 1)) for key, target in described.links.items())
            members = sorted(self._colour(member, depth - 1) for member in set(described.members))
            self._colours[vertex, depth] = hash((frozenset(described.facts.items()), links, *members))
        return self._colours[vertex, depth]
