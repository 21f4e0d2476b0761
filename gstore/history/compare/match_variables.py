"""Pairing the variables of two models. Their names and their keys both shift when a layer is inserted."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from functools import partial
from typing import NamedTuple

from gstore.core.rows import MAIN
from gstore.history.compare.canonical_nodes import stem
from gstore.history.compare.checkpoint_digests import values_of
from gstore.history.compare.match_computations import MatchedComputation
from gstore.tf.state import State
from gstore.tf.variables.discovery import ModelVariable

Names = tuple[str, str]  # of an old and a new variable
_Evidence = Callable[[], Iterable[Names]]
_Key = Callable[[State, ModelVariable], Hashable]

# For the variables that nothing else has paired, such as an optimizer's. The surest comes first.
_KEYS: tuple[_Key, ...] = (
    lambda state, variable: (variable.name, values_of(state, variable)),
    lambda state, variable: (stem(variable.name), variable.shape, values_of(state, variable)),
    lambda state, variable: (variable.name, variable.shape),
    lambda state, variable: (variable.key, variable.shape),
    lambda state, variable: (stem(variable.name), variable.shape),
    lambda state, variable: variable.name,
)


class MatchedVariable(NamedTuple):
    """A side is None where the variable is absent."""

    old: ModelVariable | None
    new: ModelVariable | None

    @property
    def first_name(self) -> str:
        first = self.old or self.new
        assert first
        return first.name


def by_readers(runs: Iterable[MatchedComputation]) -> Iterator[Names]:
    """The variables that are read in the same place."""
    for run in runs:
        for node, variable in run.new.variables.items():
            before = run.old.variables.get(run.nodes.counterparts.item(node))
            if before:
                yield before.name, variable.name


def by_identity(old: State, new: State) -> Iterator[Names]:
    """In two states of one graph, the variables that have the same node for a handle."""
    if old.stored.identity.graph != new.stored.identity.graph:
        return
    old_names = _by_handle_id(old.stored)
    for number, name in _by_handle_id(new.stored).items():
        if number in old_names:
            yield old_names[number], name


def _by_handle_id(state: State) -> dict[int, str]:
    names = {node: variable.name for variable in state.variables.values() for node in variable.nodes}
    return {row.id: names[row.name] for row in sorted(state.body(MAIN).named(names))}


def pair_variables(old: State, new: State, *evidence: _Evidence) -> list[MatchedVariable]:
    """The removed ones, then the new model's in its order. Evidence is taken in turn, while it can add a pair."""
    unpaired = dict(old.variables)
    counterparts: dict[str, ModelVariable] = {}

    def alike(key: _Key) -> Iterator[Names]:
        groups = defaultdict(list)
        for variable in reversed(unpaired.values()):
            groups[key(old, variable)].append(variable.name)
        for variable in new.variables.values():
            if variable.name not in counterparts and (group := groups[key(new, variable)]):
                yield group.pop(), variable.name

    by_keys: list[_Evidence] = [partial(alike, key) for key in _KEYS]
    for find in [*evidence, *by_keys]:
        if not unpaired or len(counterparts) == len(new.variables):
            break
        for old_name, new_name in find():
            if old_name in unpaired and new_name not in counterparts:
                counterparts[new_name] = unpaired.pop(old_name)
    removed = [MatchedVariable(variable, None) for variable in unpaired.values()]
    return removed + [MatchedVariable(counterparts.get(name), variable) for name, variable in new.variables.items()]
