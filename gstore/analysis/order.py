"""Topological order, exactly as TensorFlow's MutableGraphView::SortTopologically gives it."""

from array import array
from collections.abc import Iterable, Sequence

import numpy as np

from gstore.core.columns import Columns, Ints, Mask, adjacency, compact_ints, ints, pick
from gstore.errors import Fault, SortError
from gstore.tf.ops.families import MERGE, NEXT_ITERATION

# A node's successors come by output port, then its control consumers, then its extra dependencies.
_CONTROL_RANK, _EXTRA_RANK = 2**31, 2**31 + 1
_NAMES_SHOWN = 30
_VISITED = -1


def topological_order(table: Columns, ignore_cycles: bool = False, extra: Sequence[tuple[str, str]] = ()) -> Ints:
    """Positions in the table, in time linear in its size. Edges that close a while loop do not count."""
    if extra:
        return _sort(table, ignore_cycles, _resolve(table, extra))
    if ("order", ignore_cycles) not in table.memo:
        table.memo["order", ignore_cycles] = _sort(table, ignore_cycles, np.empty((2, 0), np.int32))
    order: Ints = table.memo["order", ignore_cycles]
    return order


def _resolve(table: Columns, extra: Sequence[tuple[str, str]]) -> Ints:
    positions, faults = table.positions([name for pair in extra for name in pair]), []
    for first, second in extra:
        if absent := [name for name in (first, second) if name not in positions]:
            problem = f"there is no node {absent[0]!r}"
        elif first == second:
            problem = "a node cannot come before itself"
        else:
            continue
        faults.append(
            Fault("invalid_dependency", f"in the dependency {first!r} -> {second!r}, {problem}", (first, second))
        )
    if faults:
        raise SortError(*faults)
    return ints(positions[name] for pair in extra for name in pair).reshape(-1, 2).T


def _sort(table: Columns, ignore_cycles: bool, extra: Ints) -> Ints:
    edges = table.edges
    src, dst = np.concatenate((edges.src, extra[0])), np.concatenate((edges.dst, extra[1]))
    ranks = np.where(edges.is_control, _CONTROL_RANK, edges.output_index.astype(np.int64))
    ranks = np.concatenate((ranks, np.full(extra.shape[1], _EXTRA_RANK)))
    counted = ~(table.is_op(NEXT_ITERATION)[src] & table.is_op(MERGE)[dst])
    src, dst = src[counted], dst[counted]

    search = _Search(*adjacency(len(table), src, dst, ranks[counted]))
    search.run(np.flatnonzero(np.diff(table.fanin_starts) == 0)[::-1].tolist())
    if not ignore_cycles:
        closing = search.closing_edges(src, dst)
        if closing or len(search.finished) < len(table):
            named = sorted((table.names[a], table.names[b]) for a, b in closing)
            raise SortError(_explain(table, search, src, dst), edges=named)
    elif len(search.finished) < len(table):
        search.run(range(len(table)))
    return search.finish_order()[::-1]


class _Search:
    """Depth first, trying each node's successors last to first.

    One tape holds, for each node, `~node` and then its successors. The search reads a node's stretch backwards,
    and the node is finished on reaching that mark.
    """

    def __init__(self, starts: Sequence[int], successors: Sequence[int]) -> None:
        self.starts, self.successors = starts, successors
        bounds, nodes = np.asarray(starts), np.arange(len(starts) - 1)
        self._tape = compact_ints(np.insert(np.asarray(successors), bounds[:-1], ~nodes))
        self._ends = compact_ints(bounds[1:] + nodes)  # where each node's stretch ends, or _VISITED
        self.finished = array("i")

    def run(self, roots: Iterable[int]) -> None:
        tape, ends, finished, stack = self._tape, self._ends, self.finished, list[int]()
        for root in roots:
            at, ends[root] = ends[root], _VISITED
            while at != _VISITED:
                node = tape[at]
                if node < 0:
                    finished.append(~node)
                    at = stack.pop() if stack else _VISITED
                elif (end := ends[node]) == _VISITED:
                    at -= 1
                else:
                    stack.append(at - 1)
                    at, ends[node] = end, _VISITED

    def unvisited(self) -> Mask:
        unvisited: Mask = np.asarray(self._ends) != _VISITED
        return unvisited

    def finish_order(self) -> Ints:
        return np.array(self.finished, np.int32)

    def closing_edges(self, src: Ints, dst: Ints) -> set[tuple[int, int]]:
        """Only an edge to a node on the search's path ends at a node that finishes later."""
        time = np.full(len(self._ends), len(self._ends))
        time[self.finish_order()] = np.arange(len(self.finished))
        closing = time[dst] > time[src]
        return set(zip(src[closing].tolist(), dst[closing].tolist(), strict=True))

    def shortest_path(self, start: int, goal: int) -> list[int]:
        previous, queue = {start: start}, [start]
        for node in queue:
            for successor in self.successors[self.starts[node] : self.starts[node + 1]]:
                if successor not in previous:
                    previous[successor] = node
                    queue.append(successor)
        path = [goal]
        while path[-1] != start:
            path.append(previous[path[-1]])
        return path[::-1]


def _explain(table: Columns, search: _Search, src: Ints, dst: Ints) -> Fault:
    """Spell out one cycle, also where TensorFlow names no edge because no root leads to it."""
    unreached = search.unvisited()
    search.run(range(len(table)))
    if closing := search.closing_edges(src, dst):
        last, first = min(closing)
        return _cycle(table, search.shortest_path(first, last), "remove one of its edges")

    trail = {int(np.argmax(unreached)): None}
    while True:  # walk against the edges, which now include those that close loops
        node = next(reversed(trail))
        sources = table.edges.src[table.fanin_starts[node] : table.fanin_starts[node + 1]]
        source = next((int(each) for each in sources if unreached[each]), None)
        if source is None:
            problem = f"the Merge {table.names[node]!r} is fed only by NextIteration; give it an Enter"
            return Fault("cycle", problem, (table.names[node],))
        if source in trail:
            walked = list(trail)
            return _cycle(table, walked[walked.index(source) :][::-1], "nothing enters this loop, so give it an Enter")
        trail[source] = None


def _cycle(table: Columns, cycle: list[int], advice: str) -> Fault:
    names = pick(table.names, np.array(cycle))
    shown = [
        *map(repr, names[:_NAMES_SHOWN]),
        *([f"({len(names) - _NAMES_SHOWN:,} more)"] * (len(names) > _NAMES_SHOWN)),
    ]
    return Fault("cycle", f"the graph has a cycle: {' -> '.join([*shown, repr(names[0])])}; {advice}", tuple(names))
