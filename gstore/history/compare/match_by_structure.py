"""Finding counterparts for the nodes that have none yet, by their content and their place in the graph.

Nodes that are the only ones of their kind on both sides are matched first. Matches then spread along the edges, by the
surest rule that still has work. Each rule looks at each pair once, so the time is linear in the edges around the
unmatched nodes.
"""

from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from gstore.analysis.order import topological_order
from gstore.core.arrays import ABSENT, Ints, numbering
from gstore.history.compare.fingerprints import FingerprintLink, Fingerprints
from gstore.tf.ops import families

PositionPair = tuple[int, int]  # the positions of an old and a new node
Key = Callable[[Fingerprints, int], Hashable]

_FED = families.PLACEHOLDER | {"_Arg"}
_HOLD_WEIGHTS = families.VARIABLE | {"Const"}


def _name_and_content(fingerprints: Fingerprints, node: int) -> Hashable:
    """Return a key for a node's name stem and content."""
    return fingerprints.stem(node), fingerprints.content(node)


def _name_and_op(fingerprints: Fingerprints, node: int) -> Hashable:
    """Return a key for a node's name stem and op."""
    return fingerprints.stem(node), fingerprints.op(node)


class _Rule(NamedTuple):
    """A way to spread a match: to the neighbours of a pair that have the same key, and are joined to it alike."""

    neighbours: Callable[[Fingerprints, int], list[FingerprintLink]]
    key: Key
    from_weights: bool = False  # applies only to nodes that no input of the model reaches
    allows_ties: bool = False  # several neighbours with the same key are matched in their order


# Weights come first, since after an inserted layer the data comes from elsewhere and the weights do not.
_SURE_RULES = (
    _Rule(Fingerprints.consumers, Fingerprints.op, from_weights=True),
    _Rule(Fingerprints.consumers, _name_and_content),
    _Rule(Fingerprints.inputs, _name_and_content),
    _Rule(Fingerprints.consumers, Fingerprints.outline),
    _Rule(Fingerprints.inputs, Fingerprints.op),
    _Rule(Fingerprints.consumers, Fingerprints.op),
)
_GUESSES = (
    _Rule(Fingerprints.consumers, _name_and_content, allows_ties=True),
    _Rule(Fingerprints.consumers, Fingerprints.content, allows_ties=True),
    _Rule(Fingerprints.inputs, Fingerprints.content, allows_ties=True),
)


class _MatchSide:
    """The old or the new body, with its nodes that are still unmatched."""

    def __init__(self, fingerprints: Fingerprints, paired: Ints) -> None:
        self.fingerprints = fingerprints
        is_unmatched = np.ones(len(fingerprints.columns), bool)
        is_unmatched[paired] = False
        positions = np.flatnonzero(is_unmatched)
        order = topological_order(fingerprints.columns.take(positions), True)
        self.order: list[int] = positions[order].tolist()
        self.unmatched = set(self.order)
        self.weights = self._weights()

    def _weights(self) -> set[int]:
        """Return the constants and variables that unmatched nodes read, and the nodes computed from them alone."""
        found: set[int] = set()
        ops = self.fingerprints.columns.ops
        for node in self.order:
            sources = [link.node for link in self.fingerprints.operands(node)]
            found.update(source for source in sources if ops[source] in _HOLD_WEIGHTS)
            if ops[node] not in _FED and found.issuperset(sources):
                found.add(node)
        return found

    def by_key(self, key: Key) -> dict[Hashable, list[int]]:
        """Group the unmatched nodes by a key, leaving out those whose key is None."""
        groups = defaultdict(list)
        for node in sorted(self.unmatched):
            groups[key(self.fingerprints, node)].append(node)
        groups.pop(None, None)
        return groups

    def neighbours_by_key(self, node: int, rule: _Rule) -> dict[Hashable, list[int]]:
        """Group a node's unmatched neighbours by the rule's key, and by how they are joined to the node."""
        groups: dict[Hashable, list[int]] = defaultdict(list)
        for link in rule.neighbours(self.fingerprints, node):
            if link.node in self.unmatched:
                groups[link.slot, link.output_index, rule.key(self.fingerprints, link.node)].append(link.node)
        return groups


def complete_matching(
    old: Fingerprints, new: Fingerprints, counterparts: Ints, outputs: Sequence[PositionPair] = ()
) -> Ints:
    """Return `counterparts` with as many of its gaps filled as the structure allows.

    `counterparts` has an old position, or ABSENT, for each new node. `outputs` are likely pairs.
    """
    paired_count = np.count_nonzero(counterparts != ABSENT)
    if paired_count in (len(old.columns), len(new.columns)):
        return counterparts
    return _StructureMatcher(old, new, counterparts).run(outputs)


class _StructureMatcher:
    """The state of one call of `complete_matching`."""

    def __init__(self, old: Fingerprints, new: Fingerprints, counterparts: Ints) -> None:
        self._counterparts = counterparts.copy()
        self._old = _MatchSide(old, counterparts[counterparts != ABSENT])
        self._new = _MatchSide(new, np.flatnonzero(counterparts != ABSENT).astype(np.int32))
        self._pending: dict[_Rule, deque[PositionPair]] = {rule: deque() for rule in (*_SURE_RULES, *_GUESSES)}
        # The matching spreads from the given pairs that have an unmatched neighbour.
        links = (link for node in self._new.order for link in (*new.inputs(node), *new.consumers(node)))
        for node in dict.fromkeys(link.node for link in links if link.node not in self._new.unmatched):
            self._enqueue((counterparts.item(node), node))

    def run(self, outputs: Sequence[PositionPair]) -> Ints:
        """Match nodes by ever weaker evidence, spreading the matches in between, and return the counterparts."""
        self._pair_groups(*self._by_all_upstream())
        for key in (_content_of_source, _name_and_op, _outline_of_variable):
            self._pair_by(key)
        self._spread(_SURE_RULES)
        for old, new in outputs:
            if self._old.fingerprints.op(old) == self._new.fingerprints.op(new):
                self._pair(old, new)
        self._spread(_SURE_RULES)
        self._pair_by(_name_and_op)
        self._spread(_SURE_RULES)
        self._pair_other_ops(outputs)
        self._spread((*_SURE_RULES, *_GUESSES))
        self._pair_by(_name_and_content, allows_ties=True)
        self._spread((*_SURE_RULES, *_GUESSES))
        self._pair_by(Fingerprints.name)
        self._spread((*_SURE_RULES, *_GUESSES))
        self._pair_other_ops(outputs)
        return self._counterparts

    def _pair(self, old: int, new: int) -> None:
        """Match two nodes, unless one of them is matched already."""
        if old in self._old.unmatched and new in self._new.unmatched:
            self._old.unmatched.remove(old)
            self._new.unmatched.remove(new)
            self._counterparts[new] = old
            self._enqueue((old, new))

    def _enqueue(self, pair: PositionPair) -> None:
        """Queue a matched pair for each rule that can spread from it."""
        _, new = pair
        for rule, pending in self._pending.items():
            if new in self._new.weights or not rule.from_weights:
                pending.append(pair)

    def _pair_by(self, key: Key, allows_ties: bool = False) -> None:
        """Match the unmatched nodes of the two bodies that have the same key."""
        self._pair_groups(self._old.by_key(key), self._new.by_key(key), allows_ties)

    def _pair_groups(
        self, old: dict[Hashable, list[int]], new: dict[Hashable, list[int]], allows_ties: bool = False
    ) -> None:
        """Match the nodes that are alone in their group on both sides, or with `allows_ties` whole groups in order."""
        for key, new_nodes in new.items():
            old_nodes = old.get(key, ())
            if allows_ties or len(old_nodes) == len(new_nodes) == 1:
                for pair in zip(old_nodes, new_nodes, strict=False):
                    self._pair(*pair)

    def _spread(self, rules: Sequence[_Rule]) -> None:
        """Apply rules to their queued pairs until none is left, always taking the first rule that has one."""
        queues = [(rule, self._pending[rule]) for rule in rules]
        while self._old.unmatched and self._new.unmatched:
            surest = next(((rule, pending) for rule, pending in queues if pending), None)
            if surest is None:
                return
            rule, pending = surest
            old, new = pending.popleft()
            if in_new := self._new.neighbours_by_key(new, rule):
                self._pair_groups(self._old.neighbours_by_key(old, rule), in_new, rule.allows_ties)

    def _by_all_upstream(self) -> tuple[dict[Hashable, list[int]], dict[Hashable, list[int]]]:
        """Group each side's unmatched nodes by their content and that of all they are computed from."""
        numbers = numbering()

        def groups(side: _MatchSide, as_old: Callable[[int], int]) -> dict[Hashable, list[int]]:
            """Group one side's nodes. `as_old` gives the old position of a node that is matched already."""
            number_of: dict[int, int] = {}
            for node in side.order:
                operands = tuple(
                    (number_of.get(source) if source in side.unmatched else ("paired", as_old(source)), output_index)
                    for source, _, output_index in side.fingerprints.operands(node)
                )
                number_of[node] = numbers[side.fingerprints.content(node), side.fingerprints.roles.get(node), operands]
            return side.by_key(lambda _, node: number_of[node])

        return groups(self._old, int), groups(self._new, self._counterparts.item)

    def _pair_other_ops(self, outputs: Iterable[PositionPair]) -> None:
        """Match nodes whose op was changed: they have the same first input, and are read in the same place."""
        candidates = list(outputs)
        for new in sorted(self._new.unmatched):
            for link in self._new.fingerprints.consumers(new):
                candidates += [(old, new) for old in self._old_operand(link)]
        for old, new in candidates:
            before, after = self._old.fingerprints.operands(old)[:1], self._new.fingerprints.operands(new)[:1]
            if before and after and self._counterparts[after[0].node] == before[0].node:
                self._pair(old, new)

    def _old_operand(self, consumer: FingerprintLink) -> list[int]:
        """Return the node that a consumer's counterpart reads in the same slot, as a list of one or none."""
        counterpart = self._counterparts.item(consumer.node)
        if counterpart == ABSENT or consumer.slot < 0:
            return []
        columns = self._old.fingerprints.columns
        edge = columns.fanin_starts[counterpart] + consumer.slot
        is_there = edge < columns.fanin_starts[counterpart + 1] and columns.edges.output_index[edge] >= 0
        return [columns.edges.src.item(edge)] if is_there else []


def _content_of_source(fingerprints: Fingerprints, node: int) -> Hashable:
    """Return a key for the content of a node without regular inputs, and None for any other node."""
    return None if fingerprints.operands(node) else fingerprints.content(node)


def _outline_of_variable(fingerprints: Fingerprints, node: int) -> Hashable:
    """Return a key for a variable node's outline, and None for any other node."""
    return fingerprints.outline(node) if fingerprints.columns.ops[node] in families.VARIABLE else None
