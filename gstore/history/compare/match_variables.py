"""Matching the variables of two models, whose names and keys both shift when a layer is inserted."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from functools import partial
from typing import NamedTuple

from gstore.core.rows import MAIN
from gstore.history.compare.canonical_nodes import stem
from gstore.history.compare.checkpoint_digests import significant_values
from gstore.history.compare.match_computations import MatchedComputation
from gstore.tf.state import State
from gstore.tf.variables.discovery import ModelVariable

Names = tuple[str, str]  # of an old and a new variable
_Evidence = Callable[[], Iterable[Names]]
_Key = Callable[[State, ModelVariable], Hashable]

# Keys for the variables that nothing else has matched, such as an optimizer's. The surest comes first.
_KEYS: tuple[_Key, ...] = (
    lambda state, variable: (variable.name, significant_values(state, variable)),
    lambda state, variable: (stem(variable.name), variable.shape, significant_values(state, variable)),
    lambda state, variable: (variable.name, variable.shape),
    lambda state, variable: (variable.key, variable.shape),
    lambda state, variable: (stem(variable.name), variable.shape),
    lambda state, variable: variable.name,
)


class MatchedVariable(NamedTuple):
    """A variable in the old and the new state. A side is None where the variable is absent."""

    old: ModelVariable | None
    new: ModelVariable | None

    @property
    def first_name(self) -> str:
        """The variable's old name, or its new one if it was added."""
        first = self.old or self.new
        assert first
        return first.name


def by_readers(computations: Iterable[MatchedComputation]) -> Iterator[Names]:
    """Yield the old and new names of the variables that are read in the same place."""
    for matched in computations:
        for node, variable in matched.new.variables.items():
            before = matched.old.variables.get(matched.nodes.counterparts.item(node))
            if before:
                yield before.name, variable.name


def by_identity(old: State, new: State) -> Iterator[Names]:
    """Yield the old and new names of the variables whose handle is the same node, if both states are of one graph."""
    if old.stored.identity.graph != new.stored.identity.graph:
        return
    old_names = _by_handle_id(old.stored)
    for number, name in _by_handle_id(new.stored).items():
        if number in old_names:
            yield old_names[number], name


def _by_handle_id(state: State) -> dict[int, str]:
    """Return the name of each variable, by the ids of its handle nodes."""
    names = {node: variable.name for variable in state.variables.values() for node in variable.nodes}
    return {row.id: names[row.name] for row in sorted(state.body(MAIN).named(names))}


def match_variables(old: State, new: State, *evidence: _Evidence) -> list[MatchedVariable]:
    """Match the variables of two states. Return the removed ones, and then the new model's in its order.

    Each source of `evidence` is asked in turn and then each of `_KEYS`, while both sides have unmatched variables.
    """
    unpaired = dict(old.variables)
    counterparts: dict[str, ModelVariable] = {}

    def alike(key: _Key) -> Iterator[Names]:
        """Yield the names of unmatched variables that have the same key, paired in their order."""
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
