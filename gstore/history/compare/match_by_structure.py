"""Finding partners for the nodes that have none yet, by their content and their place in the graph.

Nodes that are the only ones of their kind on both sides pair first. Pairs then spread along the edges, by the surest
move that is left. Each move looks at each pair once, so the time is linear in the edges around the open nodes.
"""

from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from gstore.analysis.order import topological_order
from gstore.core.arrays import ABSENT, Ints, numbering
from gstore.history.compare.fingerprints import FingerprintLink, Fingerprints
from gstore.tf.ops import families

Pair = tuple[int, int]  # the positions of an old and a new node
Key = Callable[[Fingerprints, int], Hashable]

_FED = families.PLACEHOLDER | {"_Arg"}
_HOLD_WEIGHTS = families.VARIABLE | {"Const"}


def _name_and_content(traits: Fingerprints, node: int) -> Hashable:
    return traits.stem(node), traits.content(node)


def _name_and_op(traits: Fingerprints, node: int) -> Hashable:
    return traits.stem(node), traits.op(node)


class _Move(NamedTuple):
    """From a pair to those of its neighbours that have the same key, and are joined to it in the same way."""

    neighbours: Callable[[Fingerprints, int], list[FingerprintLink]]
    key: Key
    from_weights: bool = False  # only from what no input reaches
    takes_twins: bool = False  # several neighbours with one key pair in their order


# Weights lead, since after an inserted layer the data comes from elsewhere and the weights do not.
_SURE_MOVES = (
    _Move(Fingerprints.consumers, Fingerprints.op, from_weights=True),
    _Move(Fingerprints.consumers, _name_and_content),
    _Move(Fingerprints.inputs, _name_and_content),
    _Move(Fingerprints.consumers, Fingerprints.outline),
    _Move(Fingerprints.inputs, Fingerprints.op),
    _Move(Fingerprints.consumers, Fingerprints.op),
)
_GUESSES = (
    _Move(Fingerprints.consumers, _name_and_content, takes_twins=True),
    _Move(Fingerprints.consumers, Fingerprints.content, takes_twins=True),
    _Move(Fingerprints.inputs, Fingerprints.content, takes_twins=True),
)


class _Side:
    def __init__(self, traits: Fingerprints, paired: Ints) -> None:
        self.traits = traits
        is_open = np.ones(len(traits.columns), bool)
        is_open[paired] = False
        positions = np.flatnonzero(is_open)
        self.order: list[int] = positions[topological_order(traits.columns.take(positions), True)].tolist()
        self.open = set(self.order)
        self.weights = self._weights()

    def _weights(self) -> set[int]:
        """Constants and variables, and the open nodes that are computed from them alone."""
        found: set[int] = set()
        ops = self.traits.columns.ops
        for node in self.order:
            sources = [link.node for link in self.traits.operands(node)]
            found.update(source for source in sources if ops[source] in _HOLD_WEIGHTS)
            if ops[node] not in _FED and found.issuperset(sources):
                found.add(node)
        return found

    def by_key(self, key: Key) -> dict[Hashable, list[int]]:
        """The open nodes, but for those whose key is None."""
        groups = defaultdict(list)
        for node in sorted(self.open):
            groups[key(self.traits, node)].append(node)
        groups.pop(None, None)
        return groups

    def around(self, node: int, move: _Move) -> dict[Hashable, list[int]]:
        groups: dict[Hashable, list[int]] = defaultdict(list)
        for link in move.neighbours(self.traits, node):
            if link.node in self.open:
                groups[link.slot, link.output_index, move.key(self.traits, link.node)].append(link.node)
        return groups


def complete(old: Fingerprints, new: Fingerprints, counterparts: Ints, outputs: Sequence[Pair] = ()) -> Ints:
    """`counterparts` has an old position, or ABSENT, for each new node. `outputs` are likely pairs."""
    paired_count = np.count_nonzero(counterparts != ABSENT)
    if paired_count in (len(old.columns), len(new.columns)):
        return counterparts
    return _Matching(old, new, counterparts).run(outputs)


class _Matching:
    def __init__(self, old: Fingerprints, new: Fingerprints, counterparts: Ints) -> None:
        self._partners = counterparts.copy()
        self._old = _Side(old, counterparts[counterparts != ABSENT])
        self._new = _Side(new, np.flatnonzero(counterparts != ABSENT).astype(np.int32))
        self._pending: dict[_Move, deque[Pair]] = {move: deque() for move in (*_SURE_MOVES, *_GUESSES)}
        links = (link for node in self._new.order for link in (*new.inputs(node), *new.consumers(node)))
        for node in dict.fromkeys(link.node for link in links if link.node not in self._new.open):
            self._visit((counterparts.item(node), node))

    def run(self, outputs: Sequence[Pair]) -> Ints:
        self._pair_groups(*self._by_all_upstream())
        for key in (_content_of_source, _name_and_op, _outline_of_variable):
            self._pair_by(key)
        self._spread(_SURE_MOVES)
        for old, new in outputs:
            if self._old.traits.op(old) == self._new.traits.op(new):
                self._pair(old, new)
        self._spread(_SURE_MOVES)
        self._pair_by(_name_and_op)
        self._spread(_SURE_MOVES)
        self._pair_other_ops(outputs)
        self._spread((*_SURE_MOVES, *_GUESSES))
        self._pair_by(_name_and_content, takes_twins=True)
        self._spread((*_SURE_MOVES, *_GUESSES))
        self._pair_by(Fingerprints.name)
        self._spread((*_SURE_MOVES, *_GUESSES))
        self._pair_other_ops(outputs)
        return self._partners

    def _pair(self, old: int, new: int) -> None:
        if old in self._old.open and new in self._new.open:
            self._old.open.remove(old)
            self._new.open.remove(new)
            self._partners[new] = old
            self._visit((old, new))

    def _visit(self, pair: Pair) -> None:
        _, new = pair
        for move, pending in self._pending.items():
            if new in self._new.weights or not move.from_weights:
                pending.append(pair)

    def _pair_by(self, key: Key, takes_twins: bool = False) -> None:
        self._pair_groups(self._old.by_key(key), self._new.by_key(key), takes_twins)

    def _pair_groups(
        self, old: dict[Hashable, list[int]], new: dict[Hashable, list[int]], takes_twins: bool = False
    ) -> None:
        for key, new_nodes in new.items():
            old_nodes = old.get(key, ())
            if takes_twins or len(old_nodes) == len(new_nodes) == 1:
                for pair in zip(old_nodes, new_nodes, strict=False):
                    self._pair(*pair)

    def _spread(self, moves: Sequence[_Move]) -> None:
        queues = [(move, self._pending[move]) for move in moves]
        while self._old.open and self._new.open:
            move, pending = next((each for each in queues if each[1]), (None, None))
            if move is None or pending is None:
                return
            old, new = pending.popleft()
            if in_new := self._new.around(new, move):
                self._pair_groups(self._old.around(old, move), in_new, move.takes_twins)

    def _by_all_upstream(self) -> tuple[dict[Hashable, list[int]], dict[Hashable, list[int]]]:
        """The open nodes by a number that stands for their content, and for that of all they are computed from."""
        numbers = numbering()

        def groups(side: _Side, as_old: Callable[[int], int]) -> dict[Hashable, list[int]]:
            number_of: dict[int, int] = {}
            for node in side.order:
                operands = tuple(
                    (number_of.get(source) if source in side.open else ("paired", as_old(source)), output_index)
                    for source, _, output_index in side.traits.operands(node)
                )
                number_of[node] = numbers[side.traits.content(node), side.traits.roles.get(node), operands]
            return side.by_key(lambda _, node: number_of[node])

        return groups(self._old, int), groups(self._new, self._partners.item)

    def _pair_other_ops(self, outputs: Iterable[Pair]) -> None:
        """A node whose op was changed is the one that reads the same, and is read in the same place."""
        candidates = list(outputs)
        for new in sorted(self._new.open):
            for link in self._new.traits.consumers(new):
                candidates += [(old, new) for old in self._old_operand(link)]
        for old, new in candidates:
            before, after = self._old.traits.operands(old)[:1], self._new.traits.operands(new)[:1]
            if before and after and self._partners[after[0].node] == before[0].node:
                self._pair(old, new)

    def _old_operand(self, consumer: FingerprintLink) -> list[int]:
        """What a consumer's partner has in the same slot, if there is such a thing."""
        partner = self._partners.item(consumer.node)
        if partner == ABSENT or consumer.slot < 0:
            return []
        columns = self._old.traits.columns
        edge = columns.fanin_starts[partner] + consumer.slot
        is_there = edge < columns.fanin_starts[partner + 1] and columns.edges.output_index[edge] >= 0
        return [columns.edges.src.item(edge)] if is_there else []


def _content_of_source(traits: Fingerprints, node: int) -> Hashable:
    return None if traits.operands(node) else traits.content(node)


def _outline_of_variable(traits: Fingerprints, node: int) -> Hashable:
    return traits.outline(node) if traits.columns.ops[node] in families.VARIABLE else None
