"""The matching of two states: which computation, variable, body and node of one is which of the other."""

from collections.abc import Iterable
from functools import cache, cached_property, partial

from gstore.core.delta import Delta
from gstore.history.compare.computations import EntryPoint
from gstore.history.compare.match_bodies import BodyNames, MatchedBody, hints_from, match_bodies
from gstore.history.compare.match_computations import MatchedComputation, entry_points, match_computations
from gstore.history.compare.match_variables import MatchedVariable, Names, by_identity, by_readers, match_variables
from gstore.history.compare.variables import differing_variables, variable_diff
from gstore.tf.checkpoint import layout
from gstore.tf.state import State


class Matching:
    """The matching of an old and a new state. Each of its results is computed when it is first needed.

    With `functions`, the computations start from those two functions instead of the signatures.
    """

    def __init__(self, old: State, new: State, functions: BodyNames | None = None) -> None:
        self.old = old
        self.new = new
        self.functions = functions
        self.variable_diff = cache(partial(variable_diff, old, new))  # it reads the values

    @cached_property
    def computations(self) -> list[MatchedComputation]:
        """What the two models compute, as matched flat bodies."""
        if self.functions:
            start = EntryPoint(self.functions.old), EntryPoint(self.functions.new)
            return match_computations(self.old, self.new, [start])
        return match_computations(self.old, self.new, entry_points(self.old, self.new))

    @cached_property
    def variables(self) -> list[MatchedVariable]:
        """The variables, matched by identity first. Within one graph this seldom needs `computations`."""
        return match_variables(self.old, self.new, self._by_identity, self._by_readers)

    @cached_property
    def variables_as_read(self) -> list[MatchedVariable]:
        """The variables, matched first by where they are read, so that they agree with `computations`."""
        return match_variables(self.old, self.new, self._by_readers, self._by_identity)

    @cached_property
    def old_variable_names(self) -> dict[str, str]:
        """The old name of each variable that `variables_as_read` matches, by its new name."""
        return {new.name: old.name for old, new in self.variables_as_read if old and new}

    @cached_property
    def bodies(self) -> dict[str, MatchedBody]:
        """Each body that both states have, by its new name. No node ids are used to match them."""
        is_a_model = all(state.library or state.checkpoint.is_present for state in (self.old, self.new))
        # Without variables, a large main graph holds the weights itself, and inlining it would tell little more.
        is_mostly_main = all(state.is_large and not state.checkpoint.is_present for state in (self.old, self.new))
        hints = hints_from(self.computations, self.variables_as_read) if is_a_model and not is_mostly_main else {}
        return match_bodies(self.old, self.new, hints)

    def _by_identity(self) -> Iterable[Names]:
        """Return the names of the variables whose handle is the same node."""
        return by_identity(self.old, self.new)

    def _by_readers(self) -> Iterable[Names]:
        """Return the names of the variables that are read in the same place."""
        return by_readers(self.computations)


def changed_variables(before: State, after: State, delta: Delta) -> list[MatchedVariable]:
    """Return the variables that a delta between two states adds, removes or gives other values."""
    if not any(map(layout.is_of_checkpoint, delta.parts)):
        return []
    return differing_variables(before, after, Matching(before, after).variables)
