"""Refusing a commit that adds an error, or an op, attribute, device or name that TensorFlow would not accept."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from gstore import analysis
from gstore.analysis.checks.incremental.check_change import CheckResult, check_change
from gstore.core.errors import Advice, Fault, MutationError
from gstore.edit.review.copied_findings import without_copied_findings
from gstore.edit.workspace import Workspace
from gstore.tf.ops import rules

# A whole check only warns of these, since a file may be meant for another TensorFlow. In an edit they are mistakes.
_REFUSED_WARNINGS = frozenset({"unknown_op", "unknown_attr", "bad_device", "no_kernel", "bad_name"})
_COMMIT_ANYWAY = Advice("to commit it anyway, pass check=False", "to commit it anyway, give --no-check")


def check_mutation(workspace: Workspace) -> CheckResult:
    """Return the findings that a mutation adds to its graph. A rebase is not blamed for those of its new base."""
    result = check_workspace(workspace)
    if workspace.overlay.delta.only_moves_nodes and not result.findings:
        return result
    findings = without_copied_findings(result.findings, workspace)
    if findings and workspace.rebased:
        findings = common_findings(findings, check_workspace(workspace.rebased).findings)
    findings = [replace(fault, severity="error") if fault.kind in _REFUSED_WARNINGS else fault for fault in findings]
    return result._replace(
        findings=[*findings, *_new_nans(workspace.rebased or workspace), *_custom_op_warnings(workspace)]
    )


def _new_nans(workspace: Workspace) -> list[Fault]:
    """Return the errors about the NaNs that a workspace adds to its head."""
    return analysis.checks.nans.new_nans(workspace.head_state, workspace.state, workspace.overlay.delta)


def check_workspace(workspace: Workspace) -> CheckResult:
    """Return the findings that a workspace's changes add to its head. They are cached until it changes."""
    state = workspace.state
    return state.cached("new findings", lambda: check_change(workspace.head_state, state, workspace.overlay.delta))


def common_findings(findings: list[Fault], others: Iterable[Fault]) -> list[Fault]:
    """Return the findings that are among `others` too. Both must be of states that have the same names."""
    places = {place for fault in others for place in _places(fault)}
    return [fault for fault in findings if not places.isdisjoint(_places(fault))]


def _places(fault: Fault) -> Iterator[tuple[str, str, str, str]]:
    """Yield a finding's kind, function and subject with the name of each of its nodes."""
    for node in fault.nodes or ("",):
        yield fault.kind, fault.function, fault.subject, node


def _custom_op_warnings(workspace: Workspace) -> Iterator[Fault]:
    """Yield a warning for each op that the mutation brings in and that only the store's `ops=` defines."""
    if not workspace.state.custom_ops:
        return
    ops = workspace.state.ops
    for body, changes in workspace.overlay.delta.bodies.items():
        names_by_op: dict[str, list[str]] = {}
        for old, new in changes.nodes.values():
            has_new_op = new and (old is None or old.op != new.op)
            if new and has_new_op and ops.is_given(new.op) and not ops.is_stock(new.op):
                names_by_op.setdefault(new.op, []).append(new.name)
        for op, names in names_by_op.items():
            yield replace(rules.warning_for(rules.custom_op(op), names), function=body)


def refuse_errors(faults: list[Fault]) -> None:
    """Raise MutationError with those of the faults that are errors."""
    refused = [fault for fault in faults if fault.severity == "error"]
    if refused:
        *others, last = refused
        raise MutationError(*others, replace(last, advice=_with_way_out(last.advice)))


def _with_way_out(advice: Advice | None) -> Advice:
    """Return the advice for a refused commit, which ends by saying how to turn the check off."""
    if advice is None:
        return _COMMIT_ANYWAY
    for_command = advice.command or advice.python
    return Advice(f"{advice.python}; {_COMMIT_ANYWAY.python}", f"{for_command}; {_COMMIT_ANYWAY.command}")
