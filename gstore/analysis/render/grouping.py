"""Gathering the nodes of an outline into groups, and too many groups into batches, so that the boxes are few."""

import math
import re
from itertools import accumulate, groupby, pairwise
from typing import NamedTuple

import numpy as np

from gstore.analysis.order import topological_order
from gstore.core.arrays import ABSENT, DictionaryColumn, Ints, Mask, ints, inverse
from gstore.core.columns import Columns

MOST_GROUPS = 60
_BATCHES = 30  # how many batches are aimed for, when there are too many groups
_FEWEST_BATCHES = 5
_SHARE_OF_A_LARGE_GROUP = 0.05  # of the nodes. Such a group is never hidden in a batch
_DIGITS = re.compile(r"(\d{1,18})")


class Groups(NamedTuple):
    """An assignment of nodes to groups.

    `codes` has each node's place in `titles`, or ABSENT. A scope's title ends in a slash, and follows `prefix`.
    """

    titles: list[str]
    codes: Ints
    prefix: str = ""

    @classmethod
    def of(cls, members: Mask, titles: DictionaryColumn[str], prefix: str = "") -> "Groups":
        """Make groups from a title for each node that `members` marks."""
        codes = np.full(len(members), ABSENT, np.int32)
        codes[members] = titles.codes
        return cls(titles.values, codes, prefix)

    def sizes(self) -> list[int]:
        """Return the number of nodes in each group."""
        counts: list[int] = np.bincount(self.codes[self.codes != ABSENT], minlength=len(self.titles)).tolist()
        return counts

    def last_nodes(self) -> Ints:
        """Return the position of each group's last node."""
        members = np.flatnonzero(self.codes != ABSENT)
        last = np.zeros(len(self.titles), np.int32)
        last[self.codes[members]] = members
        return last

    def batch_of_each_node(self, batches: list[range]) -> Ints:
        """Return each node's place in `batches`, which cover the groups in order, or ABSENT."""
        batch_of_group = [number for number, batch in enumerate(batches) for _ in batch]
        return ints([*batch_of_group, ABSENT])[self.codes]  # as an index, ABSENT picks the last

    def take(self, chosen: list[int]) -> "Groups":
        """Return only the chosen groups, in the order given."""
        new_codes = inverse(ints(chosen), len(self.titles) + 1)  # the extra entry is for ABSENT
        return Groups([self.titles[group] for group in chosen], new_codes[self.codes], self.prefix)


def by_scope(columns: Columns, members: Mask, is_weight: Mask, prefix: str) -> Groups:
    """Group the members by the level of their names that follows `prefix`, or one by one if they are few.

    Weights alone make no group, unless all the members are weights.
    """
    computing = members & ~is_weight
    if not computing.any():
        computing = members
    if np.count_nonzero(computing) <= MOST_GROUPS:
        names = columns.name_column.at(np.flatnonzero(computing))
        return Groups.of(computing, DictionaryColumn.of(name.removeprefix(prefix) for name in names), prefix)
    spans = columns.name_column.spans()
    while True:
        levels = spans.take(members).through(b"/", len(prefix.encode())).dictionary_encoded()
        titles = DictionaryColumn([level.decode() for level in levels.values], levels.codes)
        groups = Groups.of(members, titles, prefix)
        with_computing_nodes = np.flatnonzero(np.bincount(groups.codes[computing]))
        groups = groups.take(with_computing_nodes.tolist())
        if len(groups.titles) > 1:
            return groups
        prefix += groups.titles[0]  # a lone scope would show nothing
        members = groups.codes != ABSENT


def in_order(columns: Columns, groups: Groups) -> Groups:
    """Sort the groups by their numbers if many differ only in those, and otherwise in topological order."""
    if _is_in_families(groups.titles):
        by_number = sorted(range(len(groups.titles)), key=lambda group: _number_key(groups.titles[group]))
        return groups.take(by_number)
    codes = groups.codes[topological_order(columns, ignore_cycles=True)]
    last_first = dict.fromkeys(codes[codes != ABSENT][::-1].tolist())
    return groups.take(list(reversed(last_first)))


def _family(title: str) -> str:
    """Return a title with `#` in place of each number, which is the same for `layer_1` and `layer_2`."""
    return _DIGITS.sub("#", title)


def _number_key(title: str) -> tuple[str, list[int]]:
    """Return a key that sorts titles by family, and then by their numbers."""
    return _family(title), list(map(int, _DIGITS.findall(title)))


def _is_in_families(titles: list[str]) -> bool:
    """Return whether most titles are scopes, and all fall into a few families."""
    are_scopes = sum(title.endswith("/") for title in titles) > len(titles) / 2
    return are_scopes and len(set(map(_family, titles))) <= _BATCHES


def batches(groups: Groups, most: int) -> list[range]:
    """Divide the groups into ranges that are each drawn as one box.

    Each group is by itself if there are at most `most`. Otherwise neighbours go together, except for large groups.
    """
    count = len(groups.titles)
    if count <= most:
        return [range(at, at + 1) for at in range(count)]
    length = max(math.ceil(count / _BATCHES), min(_BATCHES, count // _FEWEST_BATCHES))
    found = []
    bounds = {0, count, *_family_bounds(groups.titles), *_bounds_of_large(groups)}
    for start, stop in pairwise(sorted(bounds)):
        found += [range(at, min(at + length, stop)) for at in range(start, stop, length)]
    return found


def _family_bounds(titles: list[str]) -> list[int]:
    """Return the index at which each family ends, or nothing if the families are too many to keep apart."""
    sizes = [len(list(family)) for _, family in groupby(titles, _family)]
    return list(accumulate(sizes)) if len(sizes) <= _BATCHES else []


def _bounds_of_large(groups: Groups) -> list[int]:
    """Return the indexes before and after each group with many of the nodes, such as a tower among small updates."""
    sizes = groups.sizes()
    least = _SHARE_OF_A_LARGE_GROUP * sum(sizes)
    large = [group for group, size in enumerate(sizes) if size >= least]
    return [*large, *(group + 1 for group in large)]
