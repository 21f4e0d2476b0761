"""How the nodes of an outline are gathered into few enough boxes."""

import math
import re
from itertools import accumulate, groupby, pairwise
from typing import NamedTuple

import numpy as np

from gstore.analysis.order import topological_order
from gstore.core.arrays import ABSENT, DictionaryColumn, Ints, Mask, ints, inverse
from gstore.core.columns import Columns

MOST_GROUPS = 60
_RUNS = 30  # that too many groups are gathered into
_FEWEST_RUNS = 5
_SHARE_OF_A_LARGE_GROUP = 0.05  # of the nodes. Such a group is never hidden in a run
_DIGITS = re.compile(r"(\d{1,18})")


class Groups(NamedTuple):
    """`codes` has each node's place in `titles`, or ABSENT. A scope's title ends in a slash, and follows `prefix`."""

    titles: list[str]
    codes: Ints
    prefix: str = ""

    @classmethod
    def of(cls, members: Mask, titles: DictionaryColumn[str], prefix: str = "") -> "Groups":
        codes = np.full(len(members), ABSENT, np.int32)
        codes[members] = titles.codes
        return cls(titles.values, codes, prefix)

    def sizes(self) -> list[int]:
        counts: list[int] = np.bincount(self.codes[self.codes != ABSENT], minlength=len(self.titles)).tolist()
        return counts

    def last_nodes(self) -> Ints:
        """The position of each group's last node."""
        members = np.flatnonzero(self.codes != ABSENT)
        last = np.zeros(len(self.titles), np.int32)
        last[self.codes[members]] = members
        return last

    def run_of_each_node(self, runs: list[range]) -> Ints:
        """Each node's place in `runs`, which cover the groups in order, or ABSENT."""
        run_of_group = [number for number, run in enumerate(runs) for _ in run]
        return ints([*run_of_group, ABSENT])[self.codes]  # as an index, ABSENT picks the last

    def take(self, chosen: list[int]) -> "Groups":
        """These groups in this order."""
        new_codes = inverse(ints(chosen), len(self.titles) + 1)  # the one more is for ABSENT
        return Groups([self.titles[group] for group in chosen], new_codes[self.codes], self.prefix)


def by_scope(columns: Columns, members: Mask, is_weight: Mask, prefix: str) -> Groups:
    """The members, whose names start with `prefix`: one by one if they are few, and else by the next level."""
    working = members & ~is_weight
    if not working.any():
        working = members
    if np.count_nonzero(working) <= MOST_GROUPS:
        names = columns.name_column.at(np.flatnonzero(working))
        return Groups.of(working, DictionaryColumn.of(name.removeprefix(prefix) for name in names), prefix)
    spans = columns.name_column.spans()
    while True:
        levels = spans.take(members).through(b"/", len(prefix.encode())).coded()
        groups = Groups.of(members, DictionaryColumn([level.decode() for level in levels.values], levels.codes), prefix)
        groups = groups.take(np.flatnonzero(np.bincount(groups.codes[working])).tolist())
        if len(groups.titles) > 1:
            return groups
        prefix += groups.titles[0]  # a lone scope would show nothing
        members = groups.codes != ABSENT


def in_order(columns: Columns, groups: Groups) -> Groups:
    """By their numbers if many differ only in those, and else as they run."""
    if _is_in_families(groups.titles):
        return groups.take(sorted(range(len(groups.titles)), key=lambda group: _by_number(groups.titles[group])))
    codes = groups.codes[topological_order(columns, ignore_cycles=True)]
    last_first = dict.fromkeys(codes[codes != ABSENT][::-1].tolist())
    return groups.take(list(reversed(last_first)))


def _family(title: str) -> str:
    return _DIGITS.sub("#", title)


def _by_number(title: str) -> tuple[str, list[int]]:
    return _family(title), list(map(int, _DIGITS.findall(title)))


def _is_in_families(titles: list[str]) -> bool:
    are_scopes = sum(title.endswith("/") for title in titles) > len(titles) / 2
    return are_scopes and len(set(map(_family, titles))) <= _RUNS


def runs(groups: Groups, most: int) -> list[range]:
    """Each group by itself if there are at most `most`. Otherwise neighbours go together, but for the large ones."""
    count = len(groups.titles)
    if count <= most:
        return [range(at, at + 1) for at in range(count)]
    length = max(math.ceil(count / _RUNS), min(_RUNS, count // _FEWEST_RUNS))
    found = []
    for start, stop in pairwise(sorted({0, count, *_family_bounds(groups.titles), *_bounds_of_large(groups)})):
        found += [range(at, min(at + length, stop)) for at in range(start, stop, length)]
    return found


def _family_bounds(titles: list[str]) -> list[int]:
    """Where each family ends, unless they are too many to keep apart."""
    sizes = [len(list(family)) for _, family in groupby(titles, _family)]
    return list(accumulate(sizes)) if len(sizes) <= _RUNS else []


def _bounds_of_large(groups: Groups) -> list[int]:
    """Where each group starts and ends that holds much of the level, such as a tower among its many small updates."""
    sizes = groups.sizes()
    least = _SHARE_OF_A_LARGE_GROUP * sum(sizes)
    large = [group for group, size in enumerate(sizes) if size >= least]
    return [*large, *(group + 1 for group in large)]
