"""The review of a mutation before its commit, which either refuses it or gathers its warnings."""

from dataclasses import replace
from typing import NamedTuple

from gstore.analysis.checks.incremental.knowledge import Knowledge
from gstore.analysis.checks.new_violations import StateChange
from gstore.analysis.checks.rules import rules_of
from gstore.core.errors import Advice, Fault
from gstore.edit.annotating import annotate
from gstore.edit.review.findings import check_mutation, refuse_errors
from gstore.edit.review.loaders import loader_faults
from gstore.edit.review.methods import method_faults
from gstore.edit.review.old_names import old_name_faults
from gstore.edit.review.rule_checks import refuse_new_violations
from gstore.edit.review.size_checks import with_baked_sizes
from gstore.edit.side_files import update_side_files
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
    has_consequences = options.is_by_verbs and not delta.only_moves_nodes()
    if has_consequences:
        annotate(workspace)
        update_side_files(workspace)
    _enforce_rules(workspace)
    faults = list(workspace.warnings)
    if has_consequences:
        faults += faults_of_verbs(workspace)
    if not options.check:
        return Review([replace(fault, severity="warning") for fault in faults], Knowledge())
    findings, knowledge = check_mutation(workspace)
    faults = findings + (with_baked_sizes(workspace, faults) if has_consequences else faults)
    refuse_errors(faults)
    return Review(faults, knowledge)


def faults_of_verbs(workspace: Workspace) -> list[Fault]:
    """Return the faults that show only once all edits are made: old names, missed loaders and unexpected keys."""
    old_names = old_name_faults(workspace.state, workspace.overlay.delta)
    return [*old_names, *loader_faults(workspace), *method_faults(workspace)]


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
