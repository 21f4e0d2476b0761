"""Counting the small connected subgraphs that a graph repeats."""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from gstore import limits
from gstore.analysis.subgraphs import Patterns, SubgraphSignature
from gstore.core.columns import Columns
from gstore.errors import StoreError
from gstore.reporting import report
from gstore.tf.state import State

BUDGET = 10_000_000
_REPORT_EVERY = 20_000
_Nodes = tuple[int, ...]


@dataclass(frozen=True)
class Repeat:
    """A pattern and where it occurs. Instances may overlap, and list their nodes in the signature's order."""

    signature: SubgraphSignature
    count: int
    instances: tuple[tuple[str, ...], ...] = field(repr=False)


def repeats(
    table: Columns, state: State, body: str, size: int, attrs: bool, max_fanout: int | None, budget: int
) -> list[Repeat]:
    if not 1 <= size <= len(table):
        return []
    fanouts = np.bincount(table.edges.src, minlength=len(table))
    left_out = set() if max_fanout is None else set(np.flatnonzero(fanouts > max_fanout).tolist())
    patterns = Patterns(table, state, body, attrs)
    groups: dict[SubgraphSignature, list[tuple[str, ...]]] = {}
    for members in _Growth(patterns, size, left_out, budget).run():
        signature = patterns.signature(members)
        groups.setdefault(signature, []).append(signature.nodes)
    found = [Repeat(signature, len(instances), tuple(instances)) for signature, instances in groups.items()]
    return sorted(found, key=lambda repeat: (-repeat.count, str(repeat.signature)))


class _Growth:
    """Grows sets from single nodes. Producers that belong together join in one step, with their consumer."""

    def __init__(self, patterns: Patterns, size: int, left_out: set[int], budget: int) -> None:
        self.names, self.size, self.left_out, self.budget = patterns.names, size, left_out, budget
        self.together: list[list[frozenset[int]]] = []
        self.steps: list[list[frozenset[int]]] = [[] for _ in patterns.links]
        for consumer, links in enumerate(patterns.links):
            by_port: dict[int, set[int]] = {}
            for link in links:
                port = min(link.input_port, 0) if patterns.all_or_none[consumer] else link.input_port
                by_port.setdefault(port, set()).add(link.producer)
            groups = dict.fromkeys(map(frozenset, by_port.values()))
            self.together.append([group for group in groups if len(group) > 1])
            for step in (group | {consumer} for group in groups):
                for node in step if len(step) <= size and left_out.isdisjoint(step) else ():
                    self.steps[node].append(step)

    def run(self) -> Iterator[_Nodes]:
        size, steps, spent = self.size, self.steps, 0
        self._refuse_obvious_hub()
        queue: list[_Nodes] = [(node,) for node in range(len(steps)) if node not in self.left_out]
        seen: set[_Nodes] = set()
        for done, members in enumerate(queue):
            if not done % _REPORT_EVERY:
                report("Growing subgraphs", done, len(queue))
            if len(members) == size:
                continue
            for node in members:
                spent += len(steps[node])
                if spent > self.budget:
                    raise self._too_many(Counter(node for each in queue[-1000:] for node in each).most_common(1)[0][0])
                for step in steps[node]:
                    grown = step.union(members)
                    if len(members) < len(grown) <= size and (key := tuple(sorted(grown))) not in seen:
                        seen.add(key)
                        queue.append(key)
        for done, members in enumerate(queue):
            if not done % _REPORT_EVERY:
                report("Grouping subgraphs", done, len(queue))
            if len(members) == size and self._is_whole(members):
                yield members

    def _is_whole(self, members: _Nodes) -> bool:
        """One of a group of producers may have come in by another route, without the rest."""
        groups = (group for node in members for group in self.together[node])
        return all(group.isdisjoint(members) or group.issubset(members) for group in groups)

    def _refuse_obvious_hub(self) -> None:
        pairs = [sum(len(step) == 2 for step in steps) for steps in self.steps]
        if math.comb(max(pairs), self.size - 1) > self.budget:
            raise self._too_many(pairs.index(max(pairs)))

    def _too_many(self, hub: int) -> StoreError:
        name, links = self.names[hub], len(self.steps[hub])
        return limits.exceeded(
            f"there are too many subgraphs of {self.size} nodes to list in {self.budget:,} steps, most of all around"
            f" {name!r}, which has {links:,} links; leave out such hubs with max_fanout= or --max-fanout,"
            " choose a smaller size, or raise the budget",
            name,
        )
