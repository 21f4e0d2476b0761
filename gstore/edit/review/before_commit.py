"""The review of a mutation before its commit, which either refuses it or gathers its warnings."""

from typing import NamedTuple

from gstore.analysis.checks.new_violations import StateChange
from gstore.analysis.checks.rules import rules_of
from gstore.core.errors import Advice, Fault
from gstore.core.rows import MAIN
from gstore.edit.annotating import annotate
from gstore.edit.review.commit_warnings import (
    inlined_warnings,
    loader_warnings,
    node_warnings,
    renaming_warnings,
    serving_warnings,
    variable_warnings,
)
from gstore.edit.review.findings import refuse_new_findings
from gstore.edit.review.rule_checks import refuse_new_violations
from gstore.edit.workspace import Workspace
from gstore.tf.parts import RULES
from gstore.tf.variables.relevance import may_change_variables

_CHANGE_THE_RULES = Advice(
    "if that is meant, first commit other rules with set_rules()",
    "if that is meant, first change them with `gstore rules`",
)


class ReviewOptions(NamedTuple):
    """How closely to look at a change."""

    check: bool = False  # refuse it if it adds to what `check` finds
    is_by_verbs: bool = True  # False for a history operation, whose result must be stored exactly as it is


def review(workspace: Workspace, options: ReviewOptions) -> list[Fault]:
    """Bring the annotations up to date. Then refuse the mutation, or return its warnings."""
    if options.is_by_verbs:
        annotate(workspace)
    _enforce_rules(workspace)
    warnings = _warnings(workspace, options)
    if may_change_variables(workspace.state, workspace.overlay.delta):
        warnings += variable_warnings(workspace.head_state, workspace.state)
    return warnings


def _enforce_rules(workspace: Workspace) -> None:
    """Raise MutationError if the mutation adds a violation of the graph's rules.

    A mutation that also sets the rules must keep both the old and the new ones.
    """
    readers = [reader for reader in (workspace.overlay.head, workspace.overlay) if reader.digest(RULES.key)]
    if not readers:
        return
    equivalent = workspace.dirty_nodes.equivalent_nodes()
    change = StateChange(workspace.head_state, workspace.state, workspace.overlay.delta, equivalent)
    refuse_new_violations(change, map(rules_of, readers), _CHANGE_THE_RULES)


def _warnings(workspace: Workspace, options: ReviewOptions) -> list[Fault]:
    """Return the mutation's warnings, apart from those on variables. With `check`, first refuse new findings."""
    delta = workspace.overlay.delta
    warnings = list(workspace.warnings)
    if not delta:
        return warnings
    if options.check:
        refuse_new_findings(workspace.head_state, workspace.state)
    warnings += node_warnings(workspace.state, delta)
    if options.is_by_verbs:
        warnings += renaming_warnings(workspace.state, delta)
        warnings += loader_warnings(workspace.state, delta, workspace.dirty_nodes.trusted[MAIN])
        warnings += inlined_warnings(workspace.state, delta, workspace.dirty_nodes.trusted)
    return warnings + serving_warnings(workspace.head_state, workspace.state, delta)
