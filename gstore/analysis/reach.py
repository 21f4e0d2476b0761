"""Reachability: the nodes upstream or downstream of given nodes, and the paths between them."""

from collections.abc import Callable, Collection, Iterable, Sequence
from itertools import count
from typing import NamedTuple, TypeVar

import numpy as np

from gstore.core.arrays import Mask, adjacency
from gstore.core.columns import Columns, Edges
from gstore.core.reader import BodyReader

Key = TypeVar("Key")  # what a walk knows a node by: its name, or its position in the columns
Expand = Callable[[list[Key]], Iterable[tuple[Key, Key]]]  # pairs each given node with each of its neighbours

# What a walk through the indexes costs, in units of the time that reading one node in bulk takes.
_COST_PER_STEP = 50
_COST_PER_NODE = 4
_MIN_BUDGET = 5000


class Stop(NamedTuple):
    """The nodes that a walk upstream reaches and does not pass."""

    names: Collection[str] = ()
    ops: Collection[str] = ()


NO_STOP = Stop()


class _TooLong(Exception):
    """A walk through the indexes has cost as much as reading the whole body."""


def walk(
    body: BodyReader,
    starts: list[str],
    upstream: bool,
    control: bool,
    depth: int | None = None,
    goal: str | None = None,
    stop: Stop = NO_STOP,
) -> dict[str, str]:
    """Map each node that is reached from `starts` to the node that it was reached from.

    The nearest come first, and those at one distance by name. The walk follows the indexes, so that a small answer is
    cheap in any graph. Once it has cost as much as reading the whole body would, it does that instead.
    """
    starts = sorted(starts)
    try:
        return _breadth_first(starts, _expander_by_indexes(body, upstream, control, stop), str, depth, goal)
    except _TooLong:
        columns = body.columns()
    names = columns.names
    positions = columns.positions(starts if goal is None else [*starts, goal])
    found = _breadth_first(
        starts=[positions[name] for name in starts],
        expand=_expander_by_columns(columns, upstream, control, stop),
        name_of=names.__getitem__,
        depth=depth,
        goal=None if goal is None else positions[goal],
    )
    return {names[node]: names[previous] for node, previous in found.items()}


def _expander_by_indexes(body: BodyReader, upstream: bool, control: bool, stop: Stop) -> Expand[str]:
    """Return a function that looks up a frontier's neighbours in the indexes, until it raises _TooLong."""
    budget = max(body.next_id(), _MIN_BUDGET)

    def sources(frontier: list[str]) -> list[tuple[str, str]]:
        """Pair each node of the frontier with each node that it reads, unless the walk stops there."""
        passed = [row for row in body.named(frontier) if row.name not in stop.names and row.op not in stop.ops]
        names = {row.id: row.name for row in passed}
        edges = body.fanins(names, control=False)
        if control:
            edges = edges + body.fanins(names, control=True)
        return [(names[edge.dst], edge.src) for edge in edges]

    def consumers(frontier: list[str]) -> list[tuple[str, str]]:
        """Pair each node of the frontier with each of its consumers."""
        fanouts = body.consumers(frontier) if control else body.fanouts(frontier, control=False)
        return [(edge.src, consumer) for edge, consumer in fanouts]

    def expand(frontier: list[str]) -> list[tuple[str, str]]:
        """Charge the budget for one level, and pair the frontier's nodes with their neighbours."""
        nonlocal budget
        budget -= _COST_PER_STEP + _COST_PER_NODE * len(frontier)
        if budget < 0:
            raise _TooLong
        return sorted(sources(frontier) if upstream else consumers(frontier))

    return expand


def _expander_by_columns(columns: Columns, upstream: bool, control: bool, stop: Stop) -> Expand[int]:
    """Return a function that finds a frontier's neighbours in the columns of the whole body."""
    edges = columns.edges if control else columns.edges.take(~columns.edges.is_control)
    if stop != NO_STOP:
        is_stop = columns.is_op(stop.ops)
        is_stop[list(columns.positions(stop.names).values())] = True
        edges = edges.take(~is_stop[edges.dst])
    bounds, neighbours = _directed_adjacency(len(columns), edges, upstream)

    def expand(frontier: list[int]) -> Iterable[tuple[int, int]]:
        """Pair each node of the frontier with each of its neighbours."""
        for node in frontier:
            for neighbour in neighbours[bounds[node] : bounds[node + 1]]:
                yield node, neighbour

    return expand


def _directed_adjacency(size: int, edges: Edges, upstream: bool) -> tuple[Sequence[int], Sequence[int]]:
    """Return the `adjacency` that leads against the edges if `upstream`, and otherwise along them."""
    if upstream:
        return adjacency(size, edges.dst, edges.src)
    return adjacency(size, edges.src, edges.dst)


def _breadth_first(
    starts: list[Key], expand: Expand[Key], name_of: Callable[[Key], str], depth: int | None, goal: Key | None
) -> dict[Key, Key]:
    """Map each node reached to the node before it, going at most `depth` levels and no further than `goal`."""
    found = {node: node for node in starts}
    frontier = starts
    steps = count() if depth is None else range(depth)
    for _ in steps:
        if not frontier or goal in found:
            break
        reached_from: dict[Key, Key] = {}
        for node, neighbour in expand(frontier):
            if neighbour not in found:
                reached_from.setdefault(neighbour, node)
        frontier = sorted(reached_from, key=name_of)
        for node in frontier:
            found[node] = reached_from[node]
    for node in starts:
        del found[node]
    return found


def path(body: BodyReader, source: str, target: str, control: bool) -> list[str]:
    """Return a shortest path, both ends included, or an empty list. It is sought backwards, where hubs are rarer."""
    following = walk(body, [target], upstream=True, control=control, goal=source)
    if source != target and source not in following:
        return []
    names = [source]
    while names[-1] != target:
        names.append(following[names[-1]])
    return names


class Closure:
    """A growing set of a body's nodes that always holds everything its members reach. `mask` marks the members."""

    def __init__(self, columns: Columns, upstream: bool, followed: Mask | None = None) -> None:
        """Start with no members. `followed` marks the edges that count, and by default all do."""
        edges = columns.edges if followed is None else columns.edges.take(followed)
        self._bounds, self._neighbours = _directed_adjacency(len(columns), edges, upstream)
        self._is_member = bytearray(len(columns))  # quicker to index than the array, which shares its memory
        self.mask: Mask = np.frombuffer(self._is_member, bool)

    def add(self, nodes: Iterable[int]) -> bool:
        """Add these nodes and all that they reach, and return whether the set grew."""
        bounds = self._bounds
        neighbours = self._neighbours
        is_member = self._is_member
        pending = [node for node in nodes if not is_member[node]]
        grew = bool(pending)
        while pending:
            node = pending.pop()
            if not is_member[node]:
                is_member[node] = True
                pending += neighbours[bounds[node] : bounds[node + 1]]
        return grew


def reached_mask(columns: Columns, starts: Iterable[int], *, upstream: bool, followed: Mask | None = None) -> Mask:
    """Mark the nodes at the positions `starts`, and all that are upstream or downstream of them.

    `followed` marks the edges that count. By default all do.
    """
    closure = Closure(columns, upstream, followed)
    closure.add(starts)
    return closure.mask
