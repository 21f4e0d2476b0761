"""The review of a mutation before its commit, which either refuses it or gathers its warnings."""

from dataclasses import replace
from typing import NamedTuple

from gstore import analysis, edit
from gstore.analysis.checks.incremental.knowledge import Knowledge
from gstore.core.errors import Advice, Fault
from gstore.edit.review.findings import check_mutation, refuse_errors
from gstore.edit.workspace import Workspace
from gstore.tf.parts import RULES

_CHANGE_THE_RULES = Advice(
    "if that is meant, first commit other rules with set_rules()",
    "if that is meant, first change them with `gstore rules`",
)


class ReviewOptions(NamedTuple):
    """How closely to look at a change."""

    check: bool = False  # refuse it if it leaves the model wrong
    is_by_verbs: bool = True  # False for a history operation, whose result must be stored exactly as it is


class Review(NamedTuple):
    """The warnings of a mutation that may be committed, and what its check has found out."""

    warnings: list[Fault]
    knowledge: Knowledge


def review(workspace: Workspace, options: ReviewOptions) -> Review:
    """Bring the annotations up to date. Then raise MutationError if the mutation may not be committed.

    The errors that edits have noted in the workspace refuse a checked mutation, and are warnings of an unchecked one.
    """
    delta = workspace.overlay.delta
    has_consequences = options.is_by_verbs and not delta.only_moves_nodes
    if has_consequences:
        edit.annotating.annotate(workspace)
        edit.side_files.update_side_files(workspace)
    _enforce_rules(workspace)
    faults = list(workspace.warnings)
    if has_consequences:
        faults += faults_of_verbs(workspace)
    if not options.check:
        return Review([replace(fault, severity="warning") for fault in faults], Knowledge())
    findings, knowledge = check_mutation(workspace)
    faults = findings + (edit.review.size_checks.with_baked_sizes(workspace, faults) if has_consequences else faults)
    refuse_errors(faults)
    return Review(faults, knowledge)


def faults_of_verbs(workspace: Workspace) -> list[Fault]:
    """Return the faults that show only once all edits are made: old names, missed loaders and unexpected keys."""
    old_names = edit.review.old_names.old_name_faults(workspace.state, workspace.overlay.delta)
    return [*old_names, *edit.review.loaders.loader_faults(workspace), *edit.review.methods.method_faults(workspace)]


def _enforce_rules(workspace: Workspace) -> None:
    """Raise MutationError if the mutation adds a violation of the graph's rules.

    A mutation that also sets the rules must keep both the old and the new ones.
    """
    readers = [reader for reader in (workspace.overlay.head, workspace.overlay) if reader.digest(RULES.key)]
    if not readers:
        return
    equivalent = workspace.dirty_nodes.equivalent_nodes()
    states = workspace.head_state, workspace.state
    change = analysis.checks.new_violations.StateChange(*states, workspace.overlay.delta, equivalent)
    rules = map(analysis.checks.rules.rules_of, readers)
    edit.review.rule_checks.refuse_new_violations(change, rules, _CHANGE_THE_RULES)
