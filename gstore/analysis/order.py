"""Topological order, exactly as TensorFlow's MutableGraphView::SortTopologically gives it."""

from collections.abc import Sequence

import numpy as np

from gstore.analysis.cycles import cycles_among, is_back_edge
from gstore.analysis.depth_first import DepthFirst
from gstore.core.arrays import Ints, adjacency, ints, pick
from gstore.core.columns import Columns
from gstore.core.errors import Fault, SortError
from gstore.core.limits import PORT

Dependency = tuple[str, str]  # the first node must come before the second

# A node's successors come by output index, then its control consumers, then its extra dependencies.
_CONTROL_RANK = PORT + 1
_EXTRA_RANK = PORT + 2


def topological_order(columns: Columns, ignore_cycles: bool = False, extra: Sequence[Dependency] = ()) -> Ints:
    """Return the positions of the nodes in topological order, in time linear in the body.

    Edges that close a while loop do not count. Any other cycle raises SortError, unless `ignore_cycles` is set.
    """
    if extra:
        return _sort(columns, ignore_cycles, extra)
    may_have_cycles = "order" not in columns.memo
    key = "order in spite of cycles" if ignore_cycles and may_have_cycles else "order"
    if key not in columns.memo:
        columns.memo[key] = _sort(columns, ignore_cycles, extra)
    order: Ints = columns.memo[key]
    return order


def _sort(columns: Columns, ignore_cycles: bool, extra: Sequence[Dependency]) -> Ints:
    """Compute the topological order, without the memo."""
    edges = columns.edges
    extra_src, extra_dst = _extra_edges(columns, extra)
    src = np.concatenate((edges.src, extra_src))
    dst = np.concatenate((edges.dst, extra_dst))
    own_ranks = np.where(edges.is_control, _CONTROL_RANK, edges.output_index.astype(np.int64))
    ranks = np.concatenate((own_ranks, np.full(len(extra), _EXTRA_RANK)))
    counted = ~is_back_edge(columns, src, dst)

    search = DepthFirst(*adjacency(len(columns), src[counted], dst[counted], ranks[counted]))
    roots = np.flatnonzero(np.diff(columns.fanin_starts) == 0)
    search.run(reversed(roots.tolist()))
    if not ignore_cycles:
        is_closing = counted & search.closes_cycle(src, dst)
        if is_closing.any() or not search.is_complete:
            closing = zip(pick(columns.names, src[is_closing]), pick(columns.names, dst[is_closing]), strict=True)
            cycle = next(cycles_among(columns, src, dst))
            raise SortError(cycle.fault, edges=sorted(set(closing)))
    elif not search.is_complete:
        search.run(range(len(columns)))
    return search.finish_order()[::-1]


def _extra_edges(columns: Columns, extra: Sequence[Dependency]) -> tuple[Ints, Ints]:
    """Return the positions of the dependencies' first nodes and of their second nodes.

    Raises SortError if a dependency names an absent node, or one node twice.
    """
    positions = columns.positions(set().union(*extra))
    faults = []
    for first, second in extra:
        absent = [name for name in (first, second) if name not in positions]
        if absent:
            faults.append(_invalid_dependency(first, second, f"there is no node {absent[0]!r}"))
        elif first == second:
            faults.append(_invalid_dependency(first, second, "a node cannot come before itself"))
    if faults:
        raise SortError(*faults)
    src = ints(positions[first] for first, _ in extra)
    dst = ints(positions[second] for _, second in extra)
    return src, dst


def _invalid_dependency(first: str, second: str, problem: str) -> Fault:
    """Return the fault for an extra dependency that cannot be used."""
    return Fault("invalid_dependency", f"in the dependency {first!r} -> {second!r}, {problem}", (first, second))
