"""What keeps a body from having a topological order: its cycles, and the loops that nothing enters."""

from collections import deque
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from gstore.analysis.depth_first import DepthFirst
from gstore.core.arrays import Ints, Mask, adjacency
from gstore.core.columns import Columns
from gstore.core.errors import Advice, Fault
from gstore.tf.ops.families import MERGE, NEXT_ITERATION

_NAMES_SHOWN = 30


class Cycle(NamedTuple):
    """A cycle that was found in a body.

    `fault` describes the cycle and lists its nodes. `others` are the rest of its strongly connected component.
    """

    fault: Fault
    others: tuple[str, ...] = ()


def is_back_edge(columns: Columns, src: Ints, dst: Ints) -> Mask:
    """Mark the edges that lead from a NextIteration to a Merge.

    These close a while loop, and put no node before another.
    """
    is_back: Mask = columns.is_op(NEXT_ITERATION)[src] & columns.is_op(MERGE)[dst]
    return is_back


def cycles(columns: Columns) -> list[Cycle]:
    """Return the cycles among the body's own edges. The list is cached, so callers must not change it."""
    if "cycles" not in columns.memo:
        columns.memo["cycles"] = list(cycles_among(columns, columns.edges.src, columns.edges.dst))
    found: list[Cycle] = columns.memo["cycles"]
    return found


def cycles_among(columns: Columns, src: Ints, dst: Ints) -> Iterator[Cycle]:
    """Yield a cycle for each strongly connected component, then each other Merge that only NextIteration feeds.

    Ties are broken by id, so that neither a rename nor a sort changes which nodes are listed, or in what order.
    """
    is_back = is_back_edge(columns, src, dst)
    is_unentered = np.diff(columns.fanin_starts) > 0  # it has inputs, and only back edges among them
    is_unentered[dst[~is_back]] = False
    counted = ~is_back | is_unentered[dst]  # a loop that nothing enters is a cycle like any other
    src = src[counted]
    dst = dst[counted]

    starts, successors = adjacency(len(columns), src, dst, columns.ids[dst])
    components = [sorted(each, key=columns.ids.item) for each in cyclic_components(starts, successors, src, dst)]
    components.sort(key=lambda members: columns.ids.item(members[0]))
    unreported = set(np.flatnonzero(is_unentered).tolist())
    for members in components:
        unentered = [node for node in members if node in unreported]
        unreported.difference_update(unentered)
        first = unentered[0] if unentered else members[0]
        path = _shortest_cycle(starts, successors, first, set(members))
        on_path = set(path)
        fault = _cycle_fault([columns.names[node] for node in path], is_unentered=bool(unentered))
        yield Cycle(fault, others=tuple(columns.names[node] for node in members if node not in on_path))
    for node in sorted(unreported):
        name = columns.names[node]
        message = f"the Merge {name!r} is fed only by NextIteration"
        yield Cycle(Fault("cycle", message, (name,), advice=Advice("give it an Enter"), subject="entry"))


def cyclic_components(starts: Sequence[int], successors: Sequence[int], src: Ints, dst: Ints) -> Iterator[set[int]]:
    """Yield the strongly connected components of more than one node.

    This is Kosaraju's algorithm, with a second pass that skips the nodes on no cycle. A component's last node to finish
    is the target of a closing edge. Whatever else leads into the component either finished later still, or belongs to a
    component that was found before.
    """
    size = len(starts) - 1
    search = DepthFirst(starts, successors)
    search.run(range(size))
    targets = np.unique(dst[search.closes_cycle(src, dst)]).tolist()
    if not targets:
        return
    finish_time = search.finish_times().tolist()
    bounds, predecessors = adjacency(size, dst, src)
    assigned: set[int] = set()
    for root in sorted(targets, key=finish_time.__getitem__, reverse=True):
        if root in assigned:
            continue
        component = {root}
        assigned.add(root)
        pending = [root]
        while pending:
            node = pending.pop()
            for predecessor in predecessors[bounds[node] : bounds[node + 1]]:
                if predecessor not in assigned and finish_time[predecessor] < finish_time[root]:
                    component.add(predecessor)
                    assigned.add(predecessor)
                    pending.append(predecessor)
        yield component


def _shortest_cycle(starts: Sequence[int], successors: Sequence[int], first: int, component: set[int]) -> list[int]:
    """Return the nodes of a shortest cycle through `first`, starting there."""
    previous: dict[int, int] = {}
    queue = deque([first])
    while first not in previous:
        node = queue.popleft()
        for successor in successors[starts[node] : starts[node + 1]]:
            if successor in component and successor not in previous:
                previous[successor] = node
                queue.append(successor)
    backwards = [previous[first]]
    while backwards[-1] != first:
        backwards.append(previous[backwards[-1]])
    return backwards[::-1]


def _cycle_fault(names: list[str], is_unentered: bool) -> Fault:
    """Return the fault that describes a cycle. `is_unentered` says that it is a while loop with no Enter."""
    shown = [repr(name) for name in names[:_NAMES_SHOWN]]
    if len(names) > _NAMES_SHOWN:
        shown.append(f"({len(names) - _NAMES_SHOWN:,} more)")
    shown.append(repr(names[0]))
    message = f"the graph has a cycle: {' -> '.join(shown)}"
    if is_unentered:
        advice = Advice(f"nothing enters this loop, so give {names[0]!r} an Enter")
        return Fault("cycle", message, tuple(names), advice=advice, subject="entry")
    return Fault("cycle", message, tuple(names), advice=Advice("remove one of its edges"), subject="edges")
