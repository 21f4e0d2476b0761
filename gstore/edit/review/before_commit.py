"""The last look at a mutation: what refuses it, and what it warns of."""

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
    is_by_verbs: bool = True  # and not a change that is to give exactly a file or an earlier revision


def review(workspace: Workspace, options: ReviewOptions) -> list[Fault]:
    """Bring the annotations up to date. Then refuse the mutation, or return its warnings."""
    if options.is_by_verbs:
        annotate(workspace)
    _hold_to_the_rules(workspace)
    warnings = _warnings(workspace, options)
    if may_change_variables(workspace.state, workspace.overlay.delta):
        warnings += variable_warnings(workspace.head_state, workspace.state)
    return warnings


def _hold_to_the_rules(workspace: Workspace) -> None:
    """A mutation that also sets the rules is held to the old ones and to the new."""
    readers = [reader for reader in (workspace.overlay.head, workspace.overlay) if reader.digest(RULES.key)]
    if not readers:
        return
    change = StateChange(workspace.head_state, workspace.state, workspace.overlay.delta, workspace.dirty_nodes.copies())
    refuse_new_violations(change, map(rules_of, readers), _CHANGE_THE_RULES)


def _warnings(workspace: Workspace, options: ReviewOptions) -> list[Fault]:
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
