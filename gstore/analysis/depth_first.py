"""A depth-first search that is quick enough for a million nodes."""

from array import array
from collections.abc import Iterable, Sequence

import numpy as np

from gstore.core.arrays import Ints, Mask, compact_ints

_VISITED = -1


class DepthFirst:
    """Tries each node's successors last to first, and records the order in which nodes are finished.

    One tape holds a stretch for each node: a mark, and then the node's successors. The search reads a stretch
    backwards, and finishes the node on reaching its mark. So the stack needs only a place on the tape for each node.
    A node's mark is `~node`, which is negative even for node 0, and `~mark` gives the node back.
    """

    def __init__(self, starts: Sequence[int], successors: Sequence[int]) -> None:
        """Takes what `adjacency` gives."""
        bounds = np.asarray(starts)
        nodes = np.arange(len(starts) - 1)
        self._tape = compact_ints(np.insert(np.asarray(successors), bounds[:-1], ~nodes))
        self._ends = compact_ints(bounds[1:] + nodes)  # the last place in each node's stretch, or _VISITED
        self._finished = array("i")

    def run(self, roots: Iterable[int]) -> None:
        """Search from each root in turn, leaving out what was visited before."""
        tape = self._tape  # locals are quicker than attributes
        ends = self._ends
        finished = self._finished
        stack: list[int] = []
        for root in roots:
            place = ends[root]
            if place == _VISITED:
                continue
            ends[root] = _VISITED
            while True:
                entry = tape[place]
                if entry < 0:  # a mark
                    finished.append(~entry)
                    if not stack:
                        break
                    place = stack.pop()
                elif ends[entry] == _VISITED:
                    place -= 1
                else:
                    stack.append(place - 1)
                    place = ends[entry]
                    ends[entry] = _VISITED

    @property
    def is_complete(self) -> bool:
        """Whether every node has been visited."""
        return len(self._finished) == len(self._ends)

    def finish_order(self) -> Ints:
        return np.array(self._finished, np.int32)

    def finish_times(self) -> Ints:
        """Each node's place in the finish order. Nodes that were not visited tie for last."""
        times = np.full(len(self._ends), len(self._ends), np.int32)
        times[self.finish_order()] = np.arange(len(self._finished))
        return times

    def closes_cycle(self, src: Ints, dst: Ints) -> Mask:
        """Which edges led back to a node on the search's path. Only these end at a node that finished later."""
        times = self.finish_times()
        closes: Mask = times[dst] > times[src]
        return closes
