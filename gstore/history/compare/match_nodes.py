"""Matching the nodes of two bodies. Names are trusted, unless matching by structure gives fewer changes."""

from collections import Counter
from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import NamedTuple

import numpy as np

from gstore.core.arrays import ABSENT, Ints, Mask, pick
from gstore.core.columns import Columns
from gstore.core.compare import are_alike
from gstore.core.inputs import CONTROL
from gstore.history.compare.canonical_nodes import output_name, stem
from gstore.history.compare.fingerprints import Fingerprints
from gstore.history.compare.match_by_structure import PositionPair, complete_matching

# In a body of up to this many nodes every name is suspect. In a larger one, only names that may have shifted are.
_ALL_NAMES_SUSPECT = 50_000
# More suspect nodes than that are matched again only if there are at most this many for each change at stake.
_SUSPECTS_PER_CHANGE = 100


class MatchedNodes(NamedTuple):
    """The matching of two bodies' nodes, which are given by their positions."""

    counterparts: Ints  # for each new node, the old one or ABSENT
    changed: list[int]  # the new nodes that mean something else than their counterparts
    removed: Ints
    added: Ints

    def pairs(self) -> list[PositionPair]:
        """Return the old and the new position of each matched node, in the new order."""
        paired = np.flatnonzero(self.counterparts != ABSENT)
        return list(zip(self.counterparts[paired].tolist(), paired.tolist(), strict=True))


def match_nodes(
    old: Fingerprints,
    new: Fingerprints,
    by_name: Ints,
    known: Mapping[int, int] = MappingProxyType({}),
    outputs: Sequence[PositionPair] = (),
) -> MatchedNodes:
    """Match the nodes of two bodies by name, and again by structure if that may give fewer changes.

    `by_name` has the counterparts that names or ids suggest, and `known` the certain old counterpart of some new nodes.
    `outputs` are likely pairs.
    """
    trusting_names = _classified(old, new, complete_matching(old, new, _with_known(by_name, known), outputs))
    at_stake = _cost(old, new, trusting_names) if trusting_names.changed else 0
    if at_stake < 2:
        return trusting_names
    is_suspect = _suspect_names(old.columns, new.columns, by_name) & (by_name != ABSENT)
    most_suspects = max(_ALL_NAMES_SUSPECT, _SUSPECTS_PER_CHANGE * at_stake)
    if not 0 < np.count_nonzero(is_suspect) <= most_suspects:
        return trusting_names
    if at_stake <= _count_new_contents(old, new):  # as after retraining, where no other matching can be cheaper
        return trusting_names
    seeds = _with_known(np.where(is_suspect, ABSENT, by_name), known)
    ignoring_names = _classified(old, new, complete_matching(old, new, seeds, outputs))
    return min(trusting_names, ignoring_names, key=lambda paired: _cost(old, new, paired))


def _count_new_contents(old: Fingerprints, new: Fingerprints) -> int:
    """Count the new nodes for which no old node of the same content is left. Any matching shows at least so many."""
    old_contents, new_contents = (Counter(map(side.content, range(len(side.columns)))) for side in (old, new))
    return (new_contents - old_contents).total()


def _with_known(counterparts: Ints, known: Mapping[int, int]) -> Ints:
    """Return a copy of `counterparts` in which the known matches replace any that contradict them."""
    combined = np.where(np.isin(counterparts, list(known.values())), ABSENT, counterparts).astype(np.int32)
    combined[list(known)] = list(known.values())
    return combined


def _suspect_names(old: Columns, new: Columns, by_name: Ints) -> Mask:
    """Return a mask of the new nodes whose names may have belonged to other nodes before.

    In a small body that is all of them. In a large one it is those that share a stem with an added or removed name,
    since an inserted layer shifts the numbers of its kind, and so adds one name with that stem.
    """
    if len(new) <= _ALL_NAMES_SUSPECT:
        return np.ones(len(new), bool)
    removed_names = pick(old.names, _unmatched(by_name, len(old)))
    added_names = pick(new.names, np.flatnonzero(by_name == ABSENT))
    stems = set(map(stem, removed_names + added_names))
    if not stems:
        return np.zeros(len(new), bool)
    return np.fromiter((stem(name) in stems for name in new.names), bool, len(new))


def _unmatched(counterparts: Ints, old_count: int) -> Ints:
    """Return the positions of the old nodes that are no new node's counterpart."""
    is_unmatched = np.ones(old_count, bool)
    is_unmatched[counterparts[counterparts != ABSENT]] = False
    return np.flatnonzero(is_unmatched).astype(np.int32)


def _classified(old: Fingerprints, new: Fingerprints, counterparts: Ints) -> MatchedNodes:
    """Return a matching with its changed, removed and added nodes worked out."""
    may_differ = ~are_alike(old.columns, new.columns, counterparts)
    may_differ[list(new.values)] = True
    candidates = np.flatnonzero(may_differ & (counterparts != ABSENT)).tolist()
    changed = [node for node in candidates if _differs(old, new, counterparts, node)]
    added = np.flatnonzero(counterparts == ABSENT).astype(np.int32)
    return MatchedNodes(counterparts, changed, _unmatched(counterparts, len(old.columns)), added)


def _differs(old: Fingerprints, new: Fingerprints, counterparts: Ints, node: int) -> bool:
    """Return whether a new node has other content or other inputs than its counterpart."""
    counterpart = counterparts.item(node)
    if old.content(counterpart) != new.content(node):
        return True
    reads = {link._replace(node=counterparts.item(link.node)) for link in new.inputs(node)}
    return reads != set(old.inputs(counterpart)) or _output_names(old, counterpart) != _output_names(new, node)


def _output_names(fingerprints: Fingerprints, node: int) -> list[str]:
    """Return the name of the output that each regular input of a node reads."""
    columns = fingerprints.columns
    edges = range(columns.fanin_starts[node], columns.fanin_starts[node + 1])
    suffixes = [columns.edges.suffix[edge] for edge in edges if columns.edges.output_index[edge] != CONTROL]
    return list(map(output_name, suffixes))


def _cost(old: Fingerprints, new: Fingerprints, paired: MatchedNodes) -> int:
    """Return how many nodes a diff would show for a matching. A rename counts only if the stem changes."""
    nodes = np.flatnonzero(paired.counterparts != ABSENT)
    names = zip(pick(old.columns.names, paired.counterparts[nodes]), pick(new.columns.names, nodes), strict=True)
    renamed_count = sum(before != after and stem(before) != stem(after) for before, after in names)
    return len(paired.changed) + len(paired.removed) + len(paired.added) + renamed_count
