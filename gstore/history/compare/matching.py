"""The one pairing of two states. Each part of it is worked out when it is first needed."""

from collections.abc import Iterable
from functools import cached_property

from gstore.history.compare.computations import EntryPoint
from gstore.history.compare.match_bodies import BodyNames, MatchedBody, hints_from, pair_bodies
from gstore.history.compare.match_computations import MatchedComputation, entries, pair_runs
from gstore.history.compare.match_variables import MatchedVariable, Names, by_identity, by_readers, pair_variables
from gstore.tf.state import State


class Matching:
    """With `functions`, the runs start from those and not from the signatures."""

    def __init__(self, old: State, new: State, functions: BodyNames | None = None) -> None:
        self.old = old
        self.new = new
        self.functions = functions

    @cached_property
    def runs(self) -> list[MatchedComputation]:
        """What the two models compute, as flat bodies."""
        if self.functions:
            return pair_runs(self.old, self.new, [(EntryPoint(self.functions.old), EntryPoint(self.functions.new))])
        return pair_runs(self.old, self.new, entries(self.old, self.new))

    @cached_property
    def variables(self) -> list[MatchedVariable]:
        """Within one graph this rests on identity, and seldom needs the runs."""
        return pair_variables(self.old, self.new, self._by_identity, self._by_readers)

    @cached_property
    def variables_as_read(self) -> list[MatchedVariable]:
        """The pairs that go with `runs`."""
        return pair_variables(self.old, self.new, self._by_readers, self._by_identity)

    @cached_property
    def old_variable_names(self) -> dict[str, str]:
        """Those pairs, by their new names."""
        return {new.name: old.name for old, new in self.variables_as_read if old and new}

    @cached_property
    def bodies(self) -> dict[str, MatchedBody]:
        """By the new name, each body that both states have. This uses no ids."""
        is_a_model = all(state.library or state.checkpoint.is_present for state in (self.old, self.new))
        hints = hints_from(self.runs, self.variables_as_read) if is_a_model else {}
        return pair_bodies(self.old, self.new, hints)

    def _by_identity(self) -> Iterable[Names]:
        return by_identity(self.old, self.new)

    def _by_readers(self) -> Iterable[Names]:
        return by_readers(self.runs)
