"""Finding the first revision of a graph whose outputs differ from an earlier one's, by halving the range."""

from collections.abc import Callable, Mapping
from typing import Any

from gstore.core.errors import Advice, Error, NotFoundError, RunError, is_store_failure, listed
from gstore.running.child import Child, started
from gstore.running.comparison import CompareOptions, Run, joint_needs, output_diffs, run_twice, shares
from gstore.running.feeds import Feeds, given_values
from gstore.running.keys import check_keys, key_pairs
from gstore.running.made_up import Need
from gstore.running.model import Model, with_made_up_inputs
from gstore.tf.state import State

# A revision that fails in one of these ways no longer gives the answers.
_BROKEN = frozenset({"run_failed", "bad_input", "no_signature", "stale_reference", "no_value"})


def first_changed(
    state_at: Callable[[int], State], numbers: list[int], feeds: Feeds | None, options: CompareOptions
) -> int | None:
    """Return the first of some revisions whose outputs differ from those of `numbers[0]`, or None if the last's do not.

    The numbers are in order, and leave out the revisions that have expired.
    """
    with started(options.run.timeout) as child:
        judge = _Judge(child, state_at(numbers[0]), state_at(numbers[-1]), feeds, options)
        good, bad = 0, len(numbers) - 1
        if good == bad or not judge.differs(state_at(numbers[bad])):
            return None
        while bad - good > 1:
            middle = (good + bad) // 2
            if judge.differs(state_at(numbers[middle])):
                bad = middle
            else:
                good = middle
    if numbers[bad] - numbers[good] > 1:
        suspects = f"{numbers[good] + 1} to {numbers[bad]}"
        raise NotFoundError.of(
            "expired", f"the outputs changed in one of the revisions {suspects}, and only the last has weights"
        )
    return numbers[bad]


class _Judge:
    """The outputs of the good revision, to hold others to."""

    def __init__(self, child: Child, good: State, bad: State, feeds: Feeds | None, options: CompareOptions) -> None:
        self._child = child
        self._options = options
        self._good = Model(child, good, options.run)
        if options.keys:  # a misspelt one would blame the revision that renamed the key
            check_keys(options.keys, self._good.interface, Model(child, bad, options.run).interface)
        if feeds is None:
            self._values, self._run = with_made_up_inputs(self._needs(bad), options.run.seed, self._run_good)
        else:
            self._values = given_values(feeds, self._good.interface)
            # While an input lacks a value, an unknown key may be a misspelling of it, which the run then reports.
            has_every_input = self._good.interface.inputs.keys() <= self._values.keys()
            own = self._inputs_of_good(self._values) if has_every_input else self._values
            self._run = run_twice(self._good, own, options.tolerance)
        self._good.unload()
        if self._run.unsteady:
            problem = f"{self._good.label} is not deterministic in {listed(sorted(self._run.unsteady))}"
            raise RunError.of("not_deterministic", problem, advice=Advice("allow a larger tolerance"))

    def _needs(self, bad: State) -> dict[str, Need]:
        """Return what made-up inputs have to be like, so that the last revision takes them too if it can."""
        try:
            last = Model(self._child, bad, self._options.run)
            return joint_needs(self._good, last, key_pairs(self._good.interface, last.interface, self._options.keys))
        except Error as error:
            if is_store_failure(error):
                raise
            return self._good.needs()

    def _run_good(self, values: Mapping[str, Any]) -> tuple[Mapping[str, Any], Run]:
        """Run the good revision on made-up values, and return them with the run."""
        return values, run_twice(self._good, self._inputs_of_good(values), self._options.tolerance)

    def _inputs_of_good(self, values: Mapping[str, Any]) -> dict[str, Any]:
        """Return those of the values that the good revision takes. The others are for later revisions."""
        return {key: value for key, value in values.items() if key in self._good.interface.inputs}

    def differs(self, state: State) -> bool:
        """Return whether a revision gives other outputs than the good one, or none."""
        model = None
        try:
            model = Model(self._child, state, self._options.run)
            pairs = key_pairs(self._good.interface, model.interface, self._options.keys)
            _, values = shares(self._values, self._good, model, pairs)
            run = Run(values, model.outputs(values), set())
            diffs = output_diffs(self._run, run, pairs, self._options.tolerance)
            agrees = all(diff.agrees for diff in diffs.values())
        except Error as error:
            if error.kind not in _BROKEN:
                raise
            agrees = False
        if model is not None:
            model.unload()
        return not agrees
