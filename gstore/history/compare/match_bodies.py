"""Matching the stored bodies of two states, and their nodes. A function is recognised mainly by its callers."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable
from typing import NamedTuple

import numpy as np

from gstore.core.arrays import ABSENT, Ints
from gstore.core.columns import Columns
from gstore.core.compare import are_alike, positions_by_name
from gstore.core.rows import MAIN
from gstore.history.compare.canonical_nodes import stem
from gstore.history.compare.fingerprints import Fingerprints
from gstore.history.compare.match_computations import MatchedComputation
from gstore.history.compare.match_nodes import match_nodes
from gstore.history.compare.match_variables import MatchedVariable
from gstore.tf.state import State

_LAST_NUMBER = re.compile(r"[0-9]*$")


class BodyNames(NamedTuple):
    """The names of one body in the old and the new state."""

    old: str
    new: str


class MatchedBody(NamedTuple):
    """A new body's counterpart in the old state, and the counterparts of its nodes."""

    old_name: str
    counterparts: Ints  # for each new node, the position of the old one or ABSENT


Hints = dict[BodyNames, dict[str, str]]  # for each two bodies, the likely old name of a node by its new name


def hints_from(computations: Iterable[MatchedComputation], variables: Iterable[MatchedVariable]) -> Hints:
    """Return the matches of stored nodes that follow from matched computations and variables.

    A flat view knows which weights a node reads, which a function's own body does not.
    """
    hints: Hints = defaultdict(dict)
    for matched in computations:
        for old_node, new_node in matched.nodes.pairs():
            old_path, new_path = matched.old.call_path(old_node), matched.new.call_path(new_node)
            if len(old_path) == len(new_path):
                for before, after in zip(old_path, new_path, strict=True):
                    hints[BodyNames(before.body, after.body)].setdefault(after.row.name, before.row.name)
    in_main = hints[BodyNames(MAIN, MAIN)]
    for old, new in variables:
        if old and new:
            for old_name, new_name in zip(old.nodes, new.nodes, strict=False):
                in_main.setdefault(new_name, old_name)
    return hints


def match_bodies(old: State, new: State, hints: Hints) -> dict[str, MatchedBody]:
    """Match the bodies of two states, and return each match by the body's new name."""
    return _BodyMatcher(old, new, hints).run()


def match_body(old: State, new: State, bodies: BodyNames, hints: dict[str, str]) -> Ints:
    """Return, for each node of a new body, the position of its old counterpart or ABSENT.

    `hints` has the likely old name of some nodes, by their new names.
    """
    before, after = old.body(bodies.old).columns(), new.body(bodies.new).columns()
    by_name = positions_by_name(before.names, after.names)
    is_as_hinted = all(new_name == old_name for new_name, old_name in hints.items())
    if is_as_hinted and _are_equal(before, after, by_name):
        return by_name
    old_positions = before.positions(hints.values())
    new_positions = after.positions(hints)
    new_of = {}  # by the old position, so that no old node is matched twice
    for name, node in new_positions.items():
        if hints[name] in old_positions:
            new_of[old_positions[hints[name]]] = node
    known = {node: counterpart for counterpart, node in new_of.items()}
    return match_nodes(Fingerprints(old, before), Fingerprints(new, after), by_name, known).counterparts


def _are_equal(old: Columns, new: Columns, by_name: Ints) -> bool:
    """Return whether two bodies have the same nodes under the same names."""
    return len(old) == len(new) and bool(are_alike(old, new, by_name).all())


class _BodyMatcher:
    """The state of one call of `match_bodies`."""

    def __init__(self, old: State, new: State, hints: Hints) -> None:
        self._old = old
        self._new = new
        self._hints = hints
        self._unmatched_old = set(old.library)
        self._unmatched_new = set(new.library)
        self._pending = [BodyNames(MAIN, MAIN)]
        self._matched: dict[str, MatchedBody] = {}

    def run(self) -> dict[str, MatchedBody]:
        """Match the unchanged functions, then those with hints, then callees, and the rest by name or content."""
        for name in sorted(self._unmatched_old & self._unmatched_new):
            before, after = self._old.body(name).columns(), self._new.body(name).columns()
            if _are_equal(before, after, positions_by_name(before.names, after.names)):
                self._match(BodyNames(name, name))
        for bodies in sorted(self._hints, key=lambda bodies: -len(self._hints[bodies])):
            self._match(bodies)
        self._match_pending()
        # The remaining functions are reached only through the object graph, or not at all.
        for key in (_name_and_content, _name, _stem, _content):
            self._match_by_key(key)
        return self._matched

    def _match(self, bodies: BodyNames) -> None:
        """Match two functions and queue them, unless one is taken or they are plainly different functions."""
        are_unmatched = bodies.old in self._unmatched_old and bodies.new in self._unmatched_new
        # If one of the names is in both libraries, a call was pointed at another function, and nothing was renamed.
        one_stays = bodies.old in self._new.library or bodies.new in self._old.library
        if are_unmatched and (stem(bodies.old) == stem(bodies.new) or not one_stays):
            self._unmatched_old.remove(bodies.old)
            self._unmatched_new.remove(bodies.new)
            self._pending.append(bodies)

    def _match_pending(self) -> None:
        """Match the nodes of the queued bodies, and then the functions that matched nodes name in the same slot."""
        for bodies in self._pending:
            counterparts = match_body(self._old, self._new, bodies, self._hints.get(bodies, {}))
            self._matched[bodies.new] = MatchedBody(bodies.old, counterparts)
            if not (self._unmatched_old and self._unmatched_new):
                continue
            before, after = _fingerprints(self._old, bodies.old), _fingerprints(self._new, bodies.new)
            for node in np.flatnonzero(counterparts != ABSENT).tolist():
                for slot, name in after.canonical(node).functions.items():
                    old_functions = before.canonical(counterparts.item(node)).functions
                    self._match(BodyNames(old_functions.get(slot, MAIN), name))
        self._pending.clear()

    def _match_by_key(self, key: Callable[[State, str], Hashable]) -> None:
        """Match the remaining functions that have the same key, the last traced first.

        A caller is traced after its callees, so it is matched before them.
        """
        if not (self._unmatched_old and self._unmatched_new):
            return
        groups = defaultdict(list)
        for name in sorted(self._unmatched_old, key=_tracing_order):
            groups[key(self._old, name)].append(name)
        for name in sorted(self._unmatched_new, key=_tracing_order, reverse=True):
            group = groups[key(self._new, name)]
            while group and name in self._unmatched_new:
                self._match(BodyNames(group.pop(), name))
            self._match_pending()


def _fingerprints(state: State, body: str) -> Fingerprints:
    """Return the fingerprints of a stored body's nodes."""
    return Fingerprints(state, state.body(body).columns())


def _tracing_order(name: str) -> tuple[int, str, str]:
    """Return a key that sorts functions by the number that ends their names, which counts up as they are traced."""
    match = _LAST_NUMBER.search(name)
    digits = match.group() if match else ""
    return len(digits), digits, name


def _content(state: State, name: str) -> Hashable:
    """Return a key for the multiset of a function's nodes, without their names and edges."""
    fingerprints = _fingerprints(state, name)
    counts = Counter(map(fingerprints.content, range(len(fingerprints.columns))))
    return frozenset(counts.items())


def _name_and_content(state: State, name: str) -> Hashable:
    """Return a key for a function's name stem and its nodes."""
    return stem(name), _content(state, name)


def _name(state: State, name: str) -> Hashable:
    """Return a function's name as its key."""
    return name


def _stem(state: State, name: str) -> Hashable:
    """Return a function's name stem as its key."""
    return stem(name)
