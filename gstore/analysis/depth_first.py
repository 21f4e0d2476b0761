"""A depth-first search that is quick enough for a million nodes."""

from array import array
from collections.abc import Iterable, Sequence

import numpy as np

from gstore.core.arrays import Ints, Mask, compact_ints


class DepthFirst:
    """A search that tries each node's successors last to first, and records the order in which nodes finish.

    One array, the tape, holds a segment for each node: a sentinel, and then the node's successors. The search reads a
    segment backwards, and finishes the node on reaching its sentinel. So the stack needs only one index for each node.
    A node's sentinel is `~node`, which is negative even for node 0, and `~sentinel` gives the node back.
    """

    def __init__(self, starts: Sequence[int], successors: Sequence[int]) -> None:
        """Prepare a search over the adjacency lists that `adjacency` returns."""
        bounds = np.asarray(starts)
        nodes = np.arange(len(starts) - 1)
        self._tape = compact_ints(np.insert(np.asarray(successors), bounds[:-1], ~nodes))
        self._ends = compact_ints(bounds[1:] + nodes)  # the last index of each node's segment
        self._is_visited = bytearray(len(nodes))
        self._finished = array("I")  # unsigned numbers are appended twice as fast

    def run(self, roots: Iterable[int]) -> None:
        """Search from each root in turn, leaving out what was visited before."""
        tape = self._tape  # locals are quicker than attributes
        ends = self._ends
        is_visited = self._is_visited
        finished = self._finished
        stack: list[int] = []
        for root in roots:
            if is_visited[root]:
                continue
            is_visited[root] = True
            cursor = ends[root]
            while True:
                entry = tape[cursor]
                if entry < 0:  # a sentinel
                    finished.append(~entry)
                    if not stack:
                        break
                    cursor = stack.pop()
                elif is_visited[entry]:
                    cursor -= 1
                else:
                    stack.append(cursor - 1)
                    cursor = ends[entry]
                    is_visited[entry] = True

    @property
    def is_complete(self) -> bool:
        """Whether every node has been visited."""
        return len(self._finished) == len(self._ends)

    def finish_order(self) -> Ints:
        """Return the visited nodes in the order in which they finished."""
        return np.array(self._finished, np.int32)

    def finish_times(self) -> Ints:
        """Return each node's place in the finish order. Nodes that were not visited tie for last."""
        times = np.full(len(self._ends), len(self._ends), np.int32)
        times[self.finish_order()] = np.arange(len(self._finished))
        return times

    def closes_cycle(self, src: Ints, dst: Ints) -> Mask:
        """Mark the edges that led back to a node on the search's path. Only these end at a node that finished later."""
        times = self.finish_times()
        closes: Mask = times[dst] > times[src]
        return closes
