"""Building the `Diff` that users read from the `Differences` of two states."""

from collections.abc import Callable, Sequence
from functools import partial

from gstore import history
from gstore.analysis.render.dot import Drawing
from gstore.core.errors import Advice, StoreError
from gstore.core.system.collector import collector_paused
from gstore.history.compare.diff import Change, Diff, VariableDiff
from gstore.history.compare.differences import Differences, body_differences, differences
from gstore.history.compare.match_bodies import BodyNames
from gstore.history.compare.matching import Matching
from gstore.history.compare.node_diffs import BodyDiffs
from gstore.history.compare.nodes import body_diff
from gstore.history.compare.parts import other_changes
from gstore.history.compare.variables import differing_variables
from gstore.tf.parts import PartKind
from gstore.tf.state import State


def diff(old: State, new: State, faults: Sequence[Change] = ()) -> Diff:
    """Compare two states. The `faults` of files are listed last."""
    matching = Matching(old, new)
    found = differences(matching)
    variables = _variable_diffs(matching) if found.reaches_variables else ()
    other = other_changes(old, new, found)
    if not variables and any(part.kind is PartKind.TENSOR for part in found.parts):
        other.append(Change("checkpoint", None, None, "changed"))
    nodes = BodyDiffs([body_diff(old, new, pairs) for pairs in found.nodes.values()])
    draw = partial(_draw, matching, found)
    return Diff(nodes, (*other, *faults), draw, variables, _significant=_deferred_significant(matching, found, faults))


def function_diff(old: State, new: State, functions: BodyNames) -> Diff:
    """Compare two bodies alone."""
    matching = Matching(old, new, functions)
    found = body_differences(old, new, functions)
    nodes = BodyDiffs([body_diff(old, new, pairs) for pairs in found.nodes.values()])
    other = (Change("node order", None, None, "changed"),) if found.reordered else ()
    draw = partial(_draw, matching, found)
    return Diff(nodes, other, draw, _significant=_deferred_significant(matching, found, ()))


def _draw(matching: Matching, found: Differences, shown: Diff) -> Drawing:
    """Draw a diff. The code for that is imported only now."""
    return history.compare.draw.draw_nodes(matching, found, shown)


def _variable_diffs(matching: Matching) -> tuple[VariableDiff, ...]:
    """Return the diff of each variable that differs."""
    differing = differing_variables(matching.old, matching.new, matching.variables)
    return tuple(map(matching.variable_diff, differing))


def _deferred_significant(matching: Matching, found: Differences, faults: Sequence[Change]) -> Callable[[], Diff]:
    """Return a function that computes the significant diff on demand.

    It raises StoreError if a side is an open mutation that has changed in the meantime.
    """
    readers = matching.old.reader, matching.new.reader
    generations = [reader.generation for reader in readers]

    def work_out() -> Diff:
        """Compute the significant diff, unless a side has changed."""
        if generations != [reader.generation for reader in readers]:
            advice = Advice("take the diff again")
            raise StoreError.of("closed", "the mutation has changed since this diff was taken", advice=advice)
        with collector_paused():
            return history.compare.significant.significant(matching, found, faults)

    return work_out
