"""Putting Differences into words, as a Diff."""

from collections.abc import Callable, Sequence
from functools import partial

from gstore.core.errors import Advice, StoreError
from gstore.core.system.collector import collector_paused
from gstore.history.compare.diff import Change, Diff, VariableDiff
from gstore.history.compare.differences import Differences, body_differences, differences
from gstore.history.compare.draw import draw_nodes
from gstore.history.compare.match_bodies import BodyNames
from gstore.history.compare.matching import Matching
from gstore.history.compare.nodes import node_diff
from gstore.history.compare.parts import other_changes
from gstore.history.compare.significant import significant
from gstore.history.compare.variables import differing_variables, variable_diff
from gstore.tf.parts import PartKind
from gstore.tf.state import State


def diff(old: State, new: State, faults: Sequence[Change] = ()) -> Diff:
    """Compare two states. The `faults` of files are listed last."""
    pairing = Matching(old, new)
    found = differences(pairing)
    variables = _variable_diffs(pairing) if found.reaches_variables else ()
    other = other_changes(old, new, found)
    if not variables and any(part.kind is PartKind.TENSOR for part in found.parts):
        other.append(Change("checkpoint", None, None, "changed"))
    nodes = tuple(node_diff(old, new, pair) for pair in found.nodes)
    draw = partial(draw_nodes, pairing, found)
    return Diff(nodes, (*other, *faults), draw, variables, _significant=_for_later(pairing, found, faults))


def function_diff(old: State, new: State, functions: BodyNames) -> Diff:
    """Compare two bodies alone."""
    pairing = Matching(old, new, functions)
    found = body_differences(old, new, functions)
    nodes = tuple(node_diff(old, new, pair) for pair in found.nodes)
    other = (Change("node order", None, None, "changed"),) if found.reordered else ()
    return Diff(nodes, other, partial(draw_nodes, pairing, found), _significant=_for_later(pairing, found, ()))


def _variable_diffs(pairing: Matching) -> tuple[VariableDiff, ...]:
    differing = differing_variables(pairing.old, pairing.new, pairing.variables)
    return tuple(variable_diff(pairing.old, pairing.new, pair) for pair in differing)


def _for_later(pairing: Matching, found: Differences, faults: Sequence[Change]) -> Callable[[], Diff]:
    """The significant diff is worked out on demand, and by then an open mutation may have moved on."""
    readers = pairing.old.reader, pairing.new.reader
    generations = [reader.generation for reader in readers]

    def work_out() -> Diff:
        if generations != [reader.generation for reader in readers]:
            advice = Advice("take the diff again")
            raise StoreError.of("closed", "the mutation has changed since this diff was taken", advice=advice)
        with collector_paused():
            return significant(pairing, found, faults)

    return work_out
