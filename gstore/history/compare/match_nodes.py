"""Pairing the nodes of two bodies. Names are trusted, unless the structure explains the same with fewer changes."""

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
from gstore.history.compare.match_by_structure import Pair, complete

_ALL_NAMES_IN_DOUBT = 50_000  # nodes. In a larger body, only names that may have shifted are.
_DOUBTS_PER_CHANGE = 100  # and no more of them than the changes at stake are worth


class MatchedNodes(NamedTuple):
    """Nodes are given by their positions."""

    counterparts: Ints  # for each new node, the old one or ABSENT
    changed: list[int]  # the new nodes that mean something else than their partners
    removed: Ints
    added: Ints

    def pairs(self) -> list[Pair]:
        paired = np.flatnonzero(self.counterparts != ABSENT)
        return list(zip(self.counterparts[paired].tolist(), paired.tolist(), strict=True))


def pair_nodes(
    old: Fingerprints,
    new: Fingerprints,
    by_name: Ints,
    known: Mapping[int, int] = MappingProxyType({}),
    outputs: Sequence[Pair] = (),
) -> MatchedNodes:
    """`by_name` has the partners that names or ids suggest, and `known` the old partner of some new nodes."""
    trusting = _judged(old, new, complete(old, new, _with_known(by_name, known), outputs))
    at_stake = _cost(old, new, trusting) if trusting.changed else 0
    if at_stake < 2:
        return trusting
    in_doubt = _in_doubt(old.columns, new.columns, by_name) & (by_name != ABSENT)
    if not 0 < np.count_nonzero(in_doubt) <= max(_ALL_NAMES_IN_DOUBT, _DOUBTS_PER_CHANGE * at_stake):
        return trusting
    seeds = _with_known(np.where(in_doubt, ABSENT, by_name), known)
    doubting = _judged(old, new, complete(old, new, seeds, outputs))
    return min(trusting, doubting, key=lambda paired: _cost(old, new, paired))


def _with_known(counterparts: Ints, known: Mapping[int, int]) -> Ints:
    settled = np.where(np.isin(counterparts, list(known.values())), ABSENT, counterparts).astype(np.int32)
    settled[list(known)] = list(known.values())
    return settled


def _in_doubt(old: Columns, new: Columns, by_name: Ints) -> Mask:
    """An inserted layer shifts the numbers of its kind, so one name with that stem is new."""
    if len(new) <= _ALL_NAMES_IN_DOUBT:
        return np.ones(len(new), bool)
    lone = pick(old.names, _unpaired(by_name, len(old))) + pick(new.names, np.flatnonzero(by_name == ABSENT))
    stems = set(map(stem, lone))
    if not stems:
        return np.zeros(len(new), bool)
    return np.fromiter((stem(name) in stems for name in new.names), bool, len(new))


def _unpaired(counterparts: Ints, old_count: int) -> Ints:
    is_unpaired = np.ones(old_count, bool)
    is_unpaired[counterparts[counterparts != ABSENT]] = False
    return np.flatnonzero(is_unpaired).astype(np.int32)


def _judged(old: Fingerprints, new: Fingerprints, counterparts: Ints) -> MatchedNodes:
    may_differ = ~are_alike(old.columns, new.columns, counterparts)
    may_differ[list(new.values)] = True
    candidates = np.flatnonzero(may_differ & (counterparts != ABSENT)).tolist()
    changed = [node for node in candidates if _differs(old, new, counterparts, node)]
    added = np.flatnonzero(counterparts == ABSENT).astype(np.int32)
    return MatchedNodes(counterparts, changed, _unpaired(counterparts, len(old.columns)), added)


def _differs(old: Fingerprints, new: Fingerprints, counterparts: Ints, node: int) -> bool:
    partner = counterparts.item(node)
    if old.content(partner) != new.content(node):
        return True
    reads = {link._replace(node=counterparts.item(link.node)) for link in new.inputs(node)}
    return reads != set(old.inputs(partner)) or _output_names(old, partner) != _output_names(new, node)


def _output_names(traits: Fingerprints, node: int) -> list[str]:
    columns = traits.columns
    edges = range(columns.fanin_starts[node], columns.fanin_starts[node + 1])
    spellings = [columns.edges.suffix[edge] for edge in edges if columns.edges.output_index[edge] != CONTROL]
    return list(map(output_name, spellings))


def _cost(old: Fingerprints, new: Fingerprints, paired: MatchedNodes) -> int:
    """How many nodes a reader would be shown. Another number in a name is no news, but another name is."""
    nodes = np.flatnonzero(paired.counterparts != ABSENT)
    names = zip(pick(old.columns.names, paired.counterparts[nodes]), pick(new.columns.names, nodes), strict=True)
    renamed_count = sum(before != after and stem(before) != stem(after) for before, after in names)
    return len(paired.changed) + len(paired.removed) + len(paired.added) + renamed_count
