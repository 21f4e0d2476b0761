"""Counting the small connected subgraphs that a graph repeats."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import chain

import numpy as np

from gstore.analysis.subgraphs import LabelledBody, SubgraphLink, SubgraphSignature
from gstore.core import limits
from gstore.core.columns import Columns
from gstore.core.errors import Advice, StoreError
from gstore.core.inputs import CONTROL
from gstore.core.reporting import report
from gstore.tf.state import State

_REPORT_EVERY = 20_000
_SETS_SAMPLED = 1000  # to find the hub that is to blame

_SMALLER_SIZE = Advice("choose a smaller size=", "choose a smaller --size")
_SMALLER_SIZE_OR_MORE_STEPS = Advice(
    "choose a smaller size=, or raise budget=", "choose a smaller --size, or raise --budget"
)
_LEAVE_OUT_HUBS = Advice(
    "leave out such hubs with max_fanout=, choose a smaller size=, or raise budget=",
    "leave out such hubs with --max-fanout, choose a smaller --size, or raise --budget",
)

_Members = tuple[int, ...]  # a set of nodes, sorted; it takes less memory than a frozenset


@dataclass(frozen=True)
class Repeat:
    """A subgraph that occurs `count` times, with its `signature`.

    `instances` has the names of the nodes of each occurrence, in the signature's order. They may overlap.
    """

    signature: SubgraphSignature
    count: int
    instances: tuple[tuple[str, ...], ...] = field(repr=False)


def repeats(
    columns: Columns, state: State, body: str, size: int, attrs: bool, max_fanout: int | None, budget: int
) -> list[Repeat]:
    """Return the connected subgraphs of `size` nodes, grouped by signature, commonest first."""
    if not 1 <= size <= len(columns):
        return []
    fanouts = np.bincount(columns.edges.src, minlength=len(columns)).tolist()
    labelled = LabelledBody(columns, state, body, attrs)
    groups: dict[SubgraphSignature, list[tuple[str, ...]]] = defaultdict(list)
    for members in _SubgraphEnumerator(labelled, size, fanouts, max_fanout, budget).run():
        signature = labelled.signature(members, _SMALLER_SIZE)
        groups[signature].append(signature.nodes)
    found = [Repeat(signature, len(instances), tuple(instances)) for signature, instances in groups.items()]
    return sorted(found, key=lambda repeat: (-repeat.count, str(repeat.signature)))


def _producer_groups(links: list[SubgraphLink], all_or_none: bool) -> Iterable[frozenset[int]]:
    """Return a node's producers in groups, of which a subgraph must hold all or none.

    A group is the producers that feed one input port. With `all_or_none`, all regular inputs count as one port.
    """
    by_port: dict[int, set[int]] = defaultdict(set)
    for link in links:
        port = link.ports.input_port
        if all_or_none and port != CONTROL:
            port = 0
        by_port[port].add(link.producer)
    return dict.fromkeys(map(frozenset, by_port.values()))


class _SubgraphEnumerator:
    """Lists the connected sets of nodes of one size, by growing them from single nodes a step at a time.

    A step adds a node together with one group of its producers.
    """

    def __init__(
        self, labelled: LabelledBody, size: int, fanouts: list[int], max_fanout: int | None, budget: int
    ) -> None:
        self._names = labelled.names
        self._size = size
        self._fanouts = fanouts
        self._budget = budget
        self._left_out: set[int] = set()
        if max_fanout is not None:
            self._left_out = {node for node, fanout in enumerate(fanouts) if fanout > max_fanout}
        self._large_groups: list[list[frozenset[int]]] = []  # for each node, its groups of several producers
        self._steps: list[list[frozenset[int]]] = [[] for _ in labelled.links]  # for each node, the steps that hold it
        for consumer, links in enumerate(labelled.links):
            groups = _producer_groups(links, labelled.all_or_none[consumer])
            self._large_groups.append([group for group in groups if len(group) > 1])
            for group in groups:
                step = group | {consumer}
                if len(step) <= size and self._left_out.isdisjoint(step):
                    for node in step:
                        self._steps[node].append(step)

    def run(self) -> Iterator[_Members]:
        """Yield each connected set of the wanted size that splits no group of producers."""
        self._refuse_obvious_hub()
        grown = self._grow()
        for done, members in enumerate(grown):
            if done % _REPORT_EVERY == 0:
                report("Grouping subgraphs", done, len(grown))
            if len(members) == self._size and self._has_whole_groups(members):
                yield members

    def _grow(self) -> list[_Members]:
        """Return each connected set up to the wanted size, or raise if that exceeds the budget."""
        size = self._size
        steps = self._steps
        spent = 0
        queue: list[_Members] = [(node,) for node in range(len(steps)) if node not in self._left_out]
        seen: set[_Members] = set()
        for done, members in enumerate(queue):
            if done % _REPORT_EVERY == 0:
                report("Growing subgraphs", done, len(queue))
            if len(members) == size:
                continue
            for node in members:
                spent += len(steps[node])
                if spent > self._budget:
                    raise self._over_budget_error(_commonest_node(queue[-_SETS_SAMPLED:]))
                for step in steps[node]:
                    union = step.union(members)
                    if len(members) < len(union) <= size:
                        grown = tuple(sorted(union))
                        if grown not in seen:
                            seen.add(grown)
                            queue.append(grown)
        return queue

    def _has_whole_groups(self, members: _Members) -> bool:
        """Return whether a set holds all or none of each group of its nodes' producers.

        A producer can come in by another route, without the rest of its group.
        """
        for node in members:
            for group in self._large_groups[node]:
                if not group.isdisjoint(members) and not group.issubset(members):
                    return False
        return True

    def _refuse_obvious_hub(self) -> None:
        """Raise at once if the ways to choose among one node's neighbours are enough to exceed the budget."""
        neighbours = [_count_pairs(steps) for steps in self._steps]
        most = max(neighbours)
        if math.comb(most, self._size - 1) > self._budget:
            raise self._over_budget_error(neighbours.index(most))

    def _over_budget_error(self, hub: int) -> StoreError:
        """Return the error for too many subgraphs, which names the hub that is to blame."""
        name = self._names[hub]
        links = len(self._steps[hub])
        message = (
            f"there are too many subgraphs of {self._size} nodes to list in {self._budget:,} steps,"
            f" most of all around {name!r}, which has {links:,} links"
        )
        has_mostly_consumers = 2 * self._fanouts[hub] > links  # a limit on fanout cannot single out any other hub
        advice = _LEAVE_OUT_HUBS if has_mostly_consumers else _SMALLER_SIZE_OR_MORE_STEPS
        return limits.exceeded(message, name, advice=advice)


def _count_pairs(steps: list[frozenset[int]]) -> int:
    """Count the steps that join exactly two nodes."""
    return len([step for step in steps if len(step) == 2])


def _commonest_node(sets: list[_Members]) -> int:
    """Return the node that is in the most of these sets."""
    [(node, _)] = Counter(chain.from_iterable(sets)).most_common(1)
    return node
