"""Pairing the bodies of two states as they are stored, and their nodes. A function is known by who calls it."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable
from typing import NamedTuple

import numpy as np

from gstore.core.arrays import ABSENT, Ints
from gstore.core.columns import Columns
from gstore.core.compare import are_alike, namesakes
from gstore.core.rows import MAIN
from gstore.history.compare.canonical_nodes import stem
from gstore.history.compare.fingerprints import Fingerprints
from gstore.history.compare.match_computations import MatchedComputation
from gstore.history.compare.match_nodes import pair_nodes
from gstore.history.compare.match_variables import MatchedVariable
from gstore.tf.state import State

_LAST_NUMBER = re.compile(r"[0-9]*$")


class BodyNames(NamedTuple):
    old: str
    new: str


class MatchedBody(NamedTuple):
    old_name: str
    counterparts: Ints  # for each new node, the position of the old one or ABSENT


Hints = dict[BodyNames, dict[str, str]]  # the old name of some new nodes


def hints_from(runs: Iterable[MatchedComputation], variables: Iterable[MatchedVariable]) -> Hints:
    """What flat pairs say of stored nodes. They know the weights, which a function's own body does not."""
    hints: Hints = defaultdict(dict)
    for run in runs:
        for old_node, new_node in run.nodes.pairs():
            old_path, new_path = run.old.call_path(old_node), run.new.call_path(new_node)
            if len(old_path) == len(new_path):
                for before, after in zip(old_path, new_path, strict=True):
                    hints[BodyNames(before.body, after.body)].setdefault(after.row.name, before.row.name)
    in_main = hints[BodyNames(MAIN, MAIN)]
    for old, new in variables:
        if old and new:
            for old_name, new_name in zip(old.nodes, new.nodes, strict=False):
                in_main.setdefault(new_name, old_name)
    return hints


def pair_bodies(old: State, new: State, hints: Hints) -> dict[str, MatchedBody]:
    """By the new name, each body that the old state has too."""
    return _BodyPairing(old, new, hints).run()


def pair_body(old: State, new: State, bodies: BodyNames, hints: dict[str, str]) -> Ints:
    """The partners of one body's nodes."""
    before, after = old.body(bodies.old).columns(), new.body(bodies.new).columns()
    by_name = namesakes(before.names, after.names)
    is_as_hinted = all(new_name == old_name for new_name, old_name in hints.items())
    if is_as_hinted and _are_equal(before, after, by_name):
        return by_name
    old_positions = before.positions(hints.values())
    new_positions = after.positions(hints)
    new_of = {old_positions[hints[name]]: node for name, node in new_positions.items() if hints[name] in old_positions}
    known = {node: partner for partner, node in new_of.items()}
    return pair_nodes(Fingerprints(old, before), Fingerprints(new, after), by_name, known).counterparts


def _are_equal(old: Columns, new: Columns, by_name: Ints) -> bool:
    return len(old) == len(new) and bool(are_alike(old, new, by_name).all())


class _BodyPairing:
    def __init__(self, old: State, new: State, hints: Hints) -> None:
        self._old = old
        self._new = new
        self._hints = hints
        self._open_old = set(old.library)
        self._open_new = set(new.library)
        self._pending = [BodyNames(MAIN, MAIN)]
        self._paired: dict[str, MatchedBody] = {}

    def run(self) -> dict[str, MatchedBody]:
        for name in sorted(self._open_old & self._open_new):
            before, after = self._old.body(name).columns(), self._new.body(name).columns()
            if _are_equal(before, after, namesakes(before.names, after.names)):
                self._claim(BodyNames(name, name))
        for bodies in sorted(self._hints, key=lambda bodies: -len(self._hints[bodies])):
            self._claim(bodies)
        self._descend()
        # What is left is reached only through the objects, or not at all.
        for key in (_name_and_content, _name, _stem, _content):
            self._claim_alike(key)
        return self._paired

    def _claim(self, bodies: BodyNames) -> None:
        is_open = bodies.old in self._open_old and bodies.new in self._open_new
        # A call that was pointed at another function has renamed neither.
        one_stays = bodies.old in self._new.library or bodies.new in self._old.library
        if is_open and (stem(bodies.old) == stem(bodies.new) or not one_stays):
            self._open_old.remove(bodies.old)
            self._open_new.remove(bodies.new)
            self._pending.append(bodies)

    def _descend(self) -> None:
        """Pair the nodes of the claimed bodies, and claim the functions that paired nodes name in one place."""
        for bodies in self._pending:
            counterparts = pair_body(self._old, self._new, bodies, self._hints.get(bodies, {}))
            self._paired[bodies.new] = MatchedBody(bodies.old, counterparts)
            if not (self._open_old and self._open_new):
                continue
            before, after = _traits(self._old, bodies.old), _traits(self._new, bodies.new)
            for node in np.flatnonzero(counterparts != ABSENT).tolist():
                for place, name in after.meaning(node).functions.items():
                    self._claim(BodyNames(before.meaning(counterparts.item(node)).functions.get(place, MAIN), name))
        self._pending.clear()

    def _claim_alike(self, key: Callable[[State, str], Hashable]) -> None:
        """Those that share a key pair in the order of their tracing, where a caller comes after its callees."""
        if not (self._open_old and self._open_new):
            return
        groups = defaultdict(list)
        for name in sorted(self._open_old, key=_traced):
            groups[key(self._old, name)].append(name)
        for name in sorted(self._open_new, key=_traced, reverse=True):
            group = groups[key(self._new, name)]
            while group and name in self._open_new:
                self._claim(BodyNames(group.pop(), name))
            self._descend()


def _traits(state: State, body: str) -> Fingerprints:
    return Fingerprints(state, state.body(body).columns())


def _traced(name: str) -> tuple[int, str, str]:
    """Sorts by the number at the end."""
    match = _LAST_NUMBER.search(name)
    digits = match.group() if match else ""
    return len(digits), digits, name


def _content(state: State, name: str) -> Hashable:
    traits = _traits(state, name)
    return frozenset(Counter(map(traits.content, range(len(traits.columns)))).items())


def _name_and_content(state: State, name: str) -> Hashable:
    return stem(name), _content(state, name)


def _name(state: State, name: str) -> Hashable:
    return name


def _stem(state: State, name: str) -> Hashable:
    return stem(name)
