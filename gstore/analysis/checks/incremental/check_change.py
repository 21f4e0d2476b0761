"""The findings that a change adds. They are those that a whole check before and after it would tell apart."""

from collections.abc import Hashable, Iterator
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from gstore import analysis
from gstore.analysis.checks import incremental
from gstore.analysis.checks.incremental.body_change import BodyChange, OverBudget
from gstore.analysis.checks.incremental.comparing import Find, new_findings
from gstore.analysis.checks.incremental.knowledge import Knowledge, ShapesById, take_knowledge
from gstore.analysis.checks.incremental.nodes import affected_nodes, misplaced_nodes, waiting_for_missing_nodes
from gstore.core.delta import BodyDelta, Delta
from gstore.core.errors import Fault
from gstore.core.rows import MAIN
from gstore.tf.parts import Part, PartKind
from gstore.tf.state import State

# A change to one of these can alter what any node means: which ops and functions there are, and what they take.
_GLOBAL_PARTS = {PartKind.GRAPH, PartKind.META_GRAPH, PartKind.FUNCTION, PartKind.ABSENT_SHARDS}


class CheckResult(NamedTuple):
    """The findings that a change adds, and what is known of the main graph after it."""

    findings: list[Fault]
    knowledge: Knowledge


def check_change(before: State, after: State, delta: Delta) -> CheckResult:
    """Return the findings of `after` that `before` lacks, where `delta` turns the one into the other.

    In the main graph this reads only what is near the change. A function that it touches is checked whole, and so is
    the model if the change adds, removes or redeclares a function.
    """
    if delta.only_moves_nodes and delta.bodies.keys() == {MAIN}:
        return _check_moves(before, after, delta.bodies[MAIN])
    if delta.renaming or any(Part.of(key).kind in _GLOBAL_PARTS for key in delta.parts):
        return CheckResult(new_findings(_whole_check, before, after), Knowledge())
    known = take_knowledge(before)
    main = BodyChange(before, after, MAIN, delta.bodies[MAIN])
    functions = [
        BodyChange(before, after, name, changes)
        for name, changes in delta.bodies.items()
        if name != MAIN and changes and name in after.library
    ]
    only_moves = delta.only_moves_nodes
    checks = [*_node_checks(main, known.sound)]
    if not only_moves:
        checks += [*_structure_checks(main), *incremental.model.model_checks(main, delta)]
    checks += [partial(analysis.checks.graph.body_findings, body=function.name) for function in functions]
    found = [fault for find in checks for fault in new_findings(find, before, after)]
    if not only_moves:
        found += _shape_findings(main, functions, known.shapes)
    found.sort(key=lambda fault: fault.severity != "error")
    return CheckResult(found, known)


def _check_moves(before: State, after: State, changes: BodyDelta) -> CheckResult:
    """Return the findings that other devices add to nodes of the main graph."""
    known = take_knowledge(before)
    suspects = misplaced_nodes(after, changes.nodes.opened(), known.sound)
    if not suspects:
        return CheckResult([], known)
    find = partial(analysis.checks.graph.findings_at, body=MAIN, ids=suspects, with_controls=())
    return CheckResult(new_findings(find, before, after), known)


def _node_checks(main: BodyChange, sound: set[Hashable]) -> Iterator[Find]:
    """Yield a check of those nodes of the main graph that may have a new finding about their fields or inputs."""
    waiting = waiting_for_missing_nodes(main) if main.changes.edges or main.altered else set()
    nodes = affected_nodes(main, sound) | waiting
    if nodes:
        yield partial(analysis.checks.graph.findings_at, body=MAIN, ids=nodes, with_controls=waiting)


def _structure_checks(main: BodyChange) -> Iterator[Find]:
    """Yield the checks of cycles and frames that can find something new in the main graph."""
    if main.added or main.altered or main.changes.edges or main.changes.new_names():
        if incremental.cycles.may_close_a_cycle(main):
            yield partial(analysis.checks.graph.cycle_findings, body=MAIN)
        if incremental.frames.may_mix_frames(main):
            yield partial(analysis.checks.graph.frame_findings, body=MAIN)


def _shape_findings(main: BodyChange, functions: list[BodyChange], known: ShapesById) -> list[Fault]:
    """Return the new findings about shapes: from the changed region if that will do, or else from the whole model."""
    reshapes_functions = any(map(incremental.shapes.reshaped_nodes, functions))
    reaches_functions = reshapes_functions or any(map(_removes_a_call, [main, *functions]))
    if not reaches_functions:
        with suppress(OverBudget):
            return _main_shape_findings(main, known)
    known.clear()
    return new_findings(_whole_shape_check, main.old_state, main.new_state)


def _main_shape_findings(main: BodyChange, known: ShapesById) -> list[Fault]:
    """Check the shapes that a change reaches in the main graph, and bring `known` up to date."""
    seeds = incremental.shapes.reshaped_nodes(main)
    found: list[Fault] = []
    new_shapes: ShapesById = {}
    if seeds:
        region = incremental.shapes.ChangedRegion(main, seeds, known)
        found = new_findings(region.findings, main.old_state, main.new_state)
        new_shapes = region.new_shapes()
    for node in known.keys() & main.added.keys():  # a revert brings a node back under its old id
        del known[node]
    known.update(new_shapes)
    return found


def _removes_a_call(change: BodyChange) -> bool:
    """Return whether a node no longer runs a function, which changes what is known of that function's arguments."""
    ops = {row.op for row in change.removed} | {old.op for old, new in change.altered.values() if old.op != new.op}
    if change.changes.removal:
        ops.update(op for op, count in change.changes.removal.op_counts().items() if count)
    return any(analysis.shapes.kinds.runs_functions(change.old_state, op) for op in ops)


def _as_committed(state: State) -> State:
    """Return a state as it will be read once it is committed, when all its annotations count again."""
    return State(state.reader, state.custom_ops, state.identity) if state.identity.revision is None else state


def _whole_check(state: State) -> list[Fault]:
    """Return every finding of a state that needs no variable's values."""
    return analysis.checks.graph.check(_as_committed(state), MAIN, read_values=False)


def _whole_shape_check(state: State) -> Iterator[Fault]:
    """Yield every finding about the shapes of a state."""
    return analysis.checks.shapes.shape_findings(_as_committed(state), MAIN)
