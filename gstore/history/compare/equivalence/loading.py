"""What keeps a model from loading. TensorFlow imports every node, so this counts even where no client reaches it."""

from collections import Counter

from gstore.analysis.checks.graph import body_findings
from gstore.analysis.checks.references import stale_reference_findings
from gstore.analysis.checks.shapes import shape_findings
from gstore.core.errors import Fault
from gstore.core.rows import MAIN, StandIn
from gstore.history.compare.diff import Change
from gstore.tf.state import State


def loading_changes(old: State, new: State) -> list[Change]:
    """Return a change for each kind of error that one model has more of, and each custom op that only one needs."""
    before, after = _errors(old), _errors(new)
    changes = [Change("error", text, None) for text in _surplus(before, after)]
    changes += [Change("error", None, text) for text in _surplus(after, before)]
    old_ops, new_ops = _custom_ops(old), _custom_ops(new)
    for op in sorted(old_ops ^ new_ops):
        changes.append(Change(f"custom op {op!r}", None, None, "added" if op in new_ops else "removed"))
    return changes


def _errors(state: State) -> list[Fault]:
    """Return the errors in the nodes, edges and shapes of all bodies."""
    findings = [fault for body in (MAIN, *state.library) for fault in body_findings(state, body)]
    findings += stale_reference_findings(state)
    findings += shape_findings(state, MAIN)
    return [fault for fault in findings if fault.severity == "error"]


def _surplus(errors: list[Fault], others: list[Fault]) -> list[str]:
    """Return the text of one error of each kind that `errors` has more of. Names may differ, so only kinds count."""
    kinds = Counter(fault.kind for fault in errors) - Counter(fault.kind for fault in others)
    other_texts = {fault.text() for fault in others}
    new_first = sorted(errors, key=lambda fault: fault.text() in other_texts)
    return [next(fault.text() for fault in new_first if fault.kind == kind) for kind in kinds]


def _custom_ops(state: State) -> set[str]:
    """Return the ops in any body that TensorFlow does not bring along."""
    ops: set[str] = set()
    for body in (MAIN, *state.library):
        columns = state.body(body).columns()
        ops.update(columns.ops.take(columns.stand_ins == StandIn.NO).compact().values)
    return {op for op in ops if not state.ops.is_stock(op)}
