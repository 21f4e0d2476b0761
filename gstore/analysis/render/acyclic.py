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


class _ForwardEdges(NamedTuple):
    """The nodes in topological order, and the edges that agree with it. The other edges close real cycles."""

    order: Ints
    src: Ints
    dst: Ints


def without_false_cycles(columns: Columns, groups: DictionaryColumn[str], most_groups: int) -> DictionaryColumn[str]:
    """Split the groups that lie on a false cycle. If that would give more than `most_groups`, join them."""
    forward = _forward_edges(columns)
    components = _cyclic_groups(groups, forward)
    if not components:
        return groups
    staged = _split_by_stage(groups, _assign_stages(groups, forward, components))
    return staged if len(staged.values) <= most_groups else _join_components(groups, components)


def _forward_edges(columns: Columns) -> _ForwardEdges:
    """Sort a body, and return the order with the edges that lead forward in it."""
    order = topological_order(columns, ignore_cycles=True)
    rank = inverse(order, len(columns))
    src, dst = columns.edges.src, columns.edges.dst
    is_forward = (rank[src] < rank[dst]) & ~is_back_edge(columns, src, dst)
    return _ForwardEdges(order, src[is_forward], dst[is_forward])


def _cyclic_groups(groups: DictionaryColumn[str], forward: _ForwardEdges) -> list[set[int]]:
    """Return the strongly connected components of the graph of groups: sets of groups that all reach each other."""
    count = len(groups.values)
    # Each pair of groups is coded as one number, so that np.unique can drop the repeats.
    pairs = np.unique(groups.codes[forward.src].astype(np.int64) * count + groups.codes[forward.dst])
    sources, targets = np.divmod(pairs, max(count, 1))
    joins_two_groups = sources != targets
    src = sources[joins_two_groups].astype(np.int32)
    dst = targets[joins_two_groups].astype(np.int32)
    return list(cyclic_components(*adjacency(count, src, dst), src, dst))


def _assign_stages(groups: DictionaryColumn[str], forward: _ForwardEdges, components: list[set[int]]) -> list[int]:
    """Return a stage for each node, so that splitting the groups by stage leaves no cycle.

    Within a component, no edge leads to an earlier stage, and an edge between two groups leads to a later one.
    """
    component_of_group = np.full(len(groups.values), ABSENT)
    for number, members in enumerate(components):
        component_of_group[list(members)] = number
    component = component_of_group[groups.codes]
    is_inner = (component[forward.src] != ABSENT) & (component[forward.src] == component[forward.dst])
    starts, successors = adjacency(len(component), forward.src[is_inner], forward.dst[is_inner])
    nodes = forward.order[component[forward.order] != ABSENT].tolist()
    group = groups.codes.tolist()

    stages = [0] * len(group)
    for node in nodes:
        for successor in successors[starts[node] : starts[node + 1]]:
            earliest = stages[node] + (group[successor] != group[node])
            stages[successor] = max(stages[successor], earliest)
    # That puts every constant in stage 0. Move each node to the stage of its first consumer in its own group,
    # if all its consumers in other groups come later still.
    for node in reversed(nodes):
        following = successors[starts[node] : starts[node + 1]]
        own = [stages[each] for each in following if group[each] == group[node]]
        if own and all(stages[each] > min(own) for each in following if group[each] != group[node]):
            stages[node] = min(own)
    return stages


def _split_by_stage(groups: DictionaryColumn[str], stages: list[int]) -> DictionaryColumn[str]:
    """Split each group into one group for each of its stages, with titles such as `scope (1 of 2)`."""
    parts = DictionaryColumn.of(zip(groups.codes.tolist(), stages, strict=True))
    totals = Counter(group for group, _ in parts.values)
    counted: Counter[int] = Counter()
    titles = {}
    for group, stage in sorted(parts.values):
        counted[group] += 1
        suffix = f" ({counted[group]} of {totals[group]})" if totals[group] > 1 else ""
        titles[group, stage] = groups.values[group] + suffix
    return DictionaryColumn([titles[part] for part in parts.values], parts.codes).compact()


def _join_components(groups: DictionaryColumn[str], components: list[set[int]]) -> DictionaryColumn[str]:
    """Join the groups of each component into one, whose title lists them."""
    titles = list(groups.values)
    for members in components:
        title = listed(sorted(groups.values[group] for group in members), _NAMES_IN_A_TITLE)
        for group in members:
            titles[group] = title
    return DictionaryColumn(titles, groups.codes).compact()


def group_order(columns: Columns, groups: DictionaryColumn[str]) -> list[int]:
    """Return the groups so that each comes after those that it reads. They must have no false cycle."""
    forward = _forward_edges(columns)
    sources: dict[int, set[int]] = {group: set() for group in range(len(groups.values))}
    pairs = zip(groups.codes[forward.src].tolist(), groups.codes[forward.dst].tolist(), strict=True)
    for source, target in set(pairs):
        if source != target:
            sources[target].add(source)
    return list(TopologicalSorter(sources).static_order())
