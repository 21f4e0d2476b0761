"""Recognising TensorFlow 1 loops among the boxes of a drawing, so that they can be laid out from Enter to Exit."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import NamedTuple

from gstore.tf.ops import families


class LoopEnds(NamedTuple):
    """The boxes in which one loop's body ends, and those through which its results leave."""

    next_iterations: list[str]
    exits: list[str]


def leads_back(source_op: str, target_op: str) -> bool:
    """Return whether an edge between nodes of these ops starts a loop's next iteration."""
    return source_op in families.NEXT_ITERATION and target_op in families.MERGE


def loop_ends(ops: Mapping[str, str], arrows: Iterable[tuple[str, str]]) -> Iterator[LoopEnds]:
    """Yield the ends of each loop whose LoopCond is drawn, given each box's op and each arrow's source and target."""
    sources: dict[str, list[str]] = defaultdict(list)
    targets: dict[str, list[str]] = defaultdict(list)
    for source, target in arrows:
        sources[target].append(source)
        targets[source].append(target)

    def step(boxes: list[str], neighbours: dict[str, list[str]], family: Collection[str]) -> list[str]:
        """Return the neighbours of some boxes that have one of these ops."""
        return [each for box in boxes for each in neighbours[box] if ops[each] in family]

    for condition in (box for box, op in ops.items() if op in families.LOOP_COND):
        switches = step([condition], targets, families.SWITCH)
        merges = step(switches, sources, families.MERGE)
        yield LoopEnds(step(merges, sources, families.NEXT_ITERATION), step(switches, targets, families.EXIT))
