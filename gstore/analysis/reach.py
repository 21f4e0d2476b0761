"""What leads to a node, and what it leads to."""

from collections.abc import Callable, Collection, Iterable
from itertools import count
from typing import Any, NamedTuple, TypeVar

import numpy as np

from gstore.core.columns import Columns, Mask, adjacency
from gstore.core.reader import BodyReader

N = TypeVar("N")
Expand = Callable[[list[N]], Iterable[tuple[N, N]]]

# What a walk through the indexes costs, in the time that reading one node in bulk takes.
_COST_PER_STEP, _COST_PER_EDGE, _COST_ALWAYS_FINE = 50, 4, 5000


class Stop(NamedTuple):
    """The nodes that a walk upstream reaches and does not pass."""

    names: Collection[str] = ()
    ops: Collection[str] = ()


NO_STOP = Stop()


class _TooLong(Exception):
    pass


def walk(
    body: BodyReader,
    starts: list[str],
    upstream: bool,
    control: bool,
    depth: int | None = None,
    goal: str | None = None,
    stop: Stop = NO_STOP,
) -> dict[str, str]:
    """Each node reached, and the node it was reached from. Nearest first, and by name within a distance.

    The walk follows the indexes, so that a small answer is cheap in any graph. Once it has cost as much as
    reading the whole body would, it does that instead.
    """
    try:
        return _breadth_first(sorted(starts), _through_indexes(body, upstream, control, stop), str, depth, goal)
    except _TooLong:
        table = body.columns()
    edges = table.edges if control else table.edges.take(~table.edges.is_control)
    if stop != NO_STOP:
        stops = table.is_op(stop.ops)
        stops[list(table.positions(stop.names).values())] = True
        edges = edges.take(~stops[edges.dst])
    bounds, targets = adjacency(len(table), *((edges.dst, edges.src) if upstream else (edges.src, edges.dst)))
    positions, names = table.positions([*starts, goal or ""]), table.names

    def expand(frontier: list[int]) -> Iterable[tuple[int, int]]:
        return [(node, target) for node in frontier for target in targets[bounds[node] : bounds[node + 1]]]

    first = [positions[name] for name in sorted(starts)]
    found = _breadth_first(first, expand, names.__getitem__, depth, None if goal is None else positions[goal])
    return {names[node]: names[previous] for node, previous in found.items()}


def _through_indexes(body: BodyReader, upstream: bool, control: bool, stop: Stop) -> Expand[str]:
    budget = max(body.next_id(), _COST_ALWAYS_FINE)
    kinds = (False, True) if control else (False,)

    def expand(frontier: list[str]) -> Iterable[tuple[str, str]]:
        nonlocal budget
        budget -= _COST_PER_STEP + _COST_PER_EDGE * len(frontier)
        if budget < 0:
            raise _TooLong
        if upstream:
            names = {
                row.id: row.name
                for row in body.named(frontier)
                if row.name not in stop.names and row.op not in stop.ops
            }
            return sorted((names[edge.dst], edge.src) for kind in kinds for edge in body.fanins(names, kind))
        return sorted((edge.src, consumer) for kind in kinds for edge, consumer in body.fanouts(frontier, kind))

    return expand


def _breadth_first(
    starts: list[N], expand: Expand[N], name_of: Callable[[N], Any], depth: int | None, goal: N | None
) -> dict[N, N]:
    found, frontier = {node: node for node in starts}, starts
    for _ in count() if depth is None else range(depth):
        if not frontier or goal in found:
            break
        level: dict[N, N] = {}
        for node, neighbour in expand(frontier):
            if neighbour not in found:
                level.setdefault(neighbour, node)
        frontier = sorted(level, key=name_of)
        found.update((node, level[node]) for node in frontier)
    for node in starts:
        del found[node]
    return found


def path(body: BodyReader, source: str, target: str, control: bool) -> list[str]:
    """A shortest path, both ends included, or an empty list. It is sought backwards, where hubs are rarer."""
    following = walk(body, [target], upstream=True, control=control, goal=source)
    if source != target and source not in following:
        return []
    names = [source]
    while names[-1] != target:
        names.append(following[names[-1]])
    return names


class Closure:
    """A growing set of a table's nodes that always holds everything its members reach."""

    def __init__(self, table: Columns, upstream: bool, followed: Mask | None = None) -> None:
        edges = table.edges if followed is None else table.edges.take(followed)
        self._bounds, self._targets = adjacency(
            len(table), *((edges.dst, edges.src) if upstream else (edges.src, edges.dst))
        )
        self._members = bytearray(len(table))
        self.mask: Mask = np.frombuffer(self._members, bool)

    def add(self, nodes: Iterable[int]) -> bool:
        """Returns whether the set grew."""
        bounds, targets, members = self._bounds, self._targets, self._members
        pending = [node for node in nodes if not members[node]]
        grew = bool(pending)
        while pending:
            node = pending.pop()
            if not members[node]:
                members[node] = True
                pending += targets[bounds[node] : bounds[node + 1]]
        return grew
