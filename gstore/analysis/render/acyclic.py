"""Groups of nodes that can be drawn as boxes without showing a cycle that the graph lacks.

A scope that feeds another and also reads from it would make one. Such a scope is drawn in stages.
"""

from collections import Counter
from graphlib import TopologicalSorter
from typing import NamedTuple

import numpy as np

from gstore.analysis.cycles import cyclic_components, is_back_edge
from gstore.analysis.order import topological_order
from gstore.core.arrays import ABSENT, DictionaryColumn, Ints, adjacency, inverse
from gstore.core.columns import Columns
from gstore.core.errors import listed

_NAMES_IN_A_TITLE = 2


class _Forward(NamedTuple):
    """The nodes in topological order, and the edges that agree with it. The others close cycles that are real."""

    order: Ints
    src: Ints
    dst: Ints


def without_false_cycles(columns: Columns, groups: DictionaryColumn[str], most_groups: int) -> DictionaryColumn[str]:
    """Split the groups that lie on a false cycle. If that would give more than `most_groups`, join them."""
    forward = _forward(columns)
    tangles = _tangles(groups, forward)
    if not tangles:
        return groups
    staged = _staged(groups, _stages(groups, forward, tangles))
    return staged if len(staged.values) <= most_groups else _joined(groups, tangles)


def _forward(columns: Columns) -> _Forward:
    order = topological_order(columns, ignore_cycles=True)
    rank = inverse(order, len(columns))
    src, dst = columns.edges.src, columns.edges.dst
    is_forward = (rank[src] < rank[dst]) & ~is_back_edge(columns, src, dst)
    return _Forward(order, src[is_forward], dst[is_forward])


def _tangles(groups: DictionaryColumn[str], forward: _Forward) -> list[set[int]]:
    """The sets of groups that all reach each other."""
    count = len(groups.values)
    pairs = np.unique(groups.codes[forward.src].astype(np.int64) * count + groups.codes[forward.dst])
    src, dst = (each.astype(np.int32) for each in np.divmod(pairs, max(count, 1)))
    src, dst = src[src != dst], dst[src != dst]
    return list(cyclic_components(*adjacency(count, src, dst), src, dst))


def _stages(groups: DictionaryColumn[str], forward: _Forward, tangles: list[set[int]]) -> list[int]:
    """A stage for each node. Within a tangle, no edge leads to an earlier stage, and one between groups to a later."""
    tangle_of_group = np.full(len(groups.values), ABSENT)
    for number, members in enumerate(tangles):
        tangle_of_group[list(members)] = number
    tangle = tangle_of_group[groups.codes]
    is_inner = (tangle[forward.src] != ABSENT) & (tangle[forward.src] == tangle[forward.dst])
    starts, successors = adjacency(len(tangle), forward.src[is_inner], forward.dst[is_inner])
    nodes = forward.order[tangle[forward.order] != ABSENT].tolist()
    group = groups.codes.tolist()

    stages = [0] * len(group)
    for node in nodes:
        for successor in successors[starts[node] : starts[node + 1]]:
            earliest = stages[node] + (group[successor] != group[node])
            stages[successor] = max(stages[successor], earliest)
    # That puts every constant in stage 0. Move each node on to its own group's consumers, where nothing is in the way.
    for node in reversed(nodes):
        following = successors[starts[node] : starts[node + 1]]
        own = [stages[each] for each in following if group[each] == group[node]]
        if own and all(stages[each] > min(own) for each in following if group[each] != group[node]):
            stages[node] = min(own)
    return stages


def _staged(groups: DictionaryColumn[str], stages: list[int]) -> DictionaryColumn[str]:
    parts = DictionaryColumn.of(zip(groups.codes.tolist(), stages, strict=True))
    totals = Counter(group for group, _ in parts.values)
    counted: Counter[int] = Counter()
    titles = {}
    for group, stage in sorted(parts.values):
        counted[group] += 1
        suffix = f" ({counted[group]} of {totals[group]})" if totals[group] > 1 else ""
        titles[group, stage] = groups.values[group] + suffix
    return DictionaryColumn([titles[part] for part in parts.values], parts.codes).compact()


def _joined(groups: DictionaryColumn[str], tangles: list[set[int]]) -> DictionaryColumn[str]:
    titles = list(groups.values)
    for members in tangles:
        title = listed(sorted(groups.values[group] for group in members), _NAMES_IN_A_TITLE)
        for group in members:
            titles[group] = title
    return DictionaryColumn(titles, groups.codes).compact()


def group_order(columns: Columns, groups: DictionaryColumn[str]) -> list[int]:
    """The groups, which must have no false cycle, so that each comes after those that it reads."""
    forward = _forward(columns)
    sources: dict[int, set[int]] = {group: set() for group in range(len(groups.values))}
    for source, target in set(zip(groups.codes[forward.src].tolist(), groups.codes[forward.dst].tolist(), strict=True)):
        if source != target:
            sources[target].add(source)
    return list(TopologicalSorter(sources).static_order())
