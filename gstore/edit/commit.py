"""From the lock to the log entry: how a mutation becomes a revision."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

from gstore.core.rows import MAIN, Delta
from gstore.edit.annotating import annotate
from gstore.edit.review.commit_warnings import inlined_warnings, loader_warnings, node_warnings, renaming_warnings, serving_warnings, variable_warnings
from gstore.edit.conflicts import Base
from gstore.edit.editor import Editor, Outcome
from gstore.edit.review.findings import refuse_new_findings
from gstore.edit.workspace import Workspace
from gstore.core.errors import Advice, Fault, MutationError
from gstore.core.reporting import warn
from gstore.analysis.checks.new_violations import Change, new_breaches
from gstore.analysis.checks.rules import rules_of
from gstore.sql.catalog import GraphRecord, LogEntry
from gstore.sql.database import Database
from gstore.sql.identity_check import Anchor
from gstore.sql.read.revision_reader import RevisionReader
from gstore.sql.write.commit import PendingChange, commit, locking
from gstore.core.system.collector import collector_paused
from gstore.tf.ops.registry import CustomOps
from gstore.tf.parts import RULES
from gstore.tf.state import State
from gstore.tf.variables.relevance import may_change_variables

Warnings = Callable[[State, Delta], Iterator[Fault]]

_CHANGE_THE_RULES = Advice(
    "if that is meant, first commit other rules with set_rules()",
    "if that is meant, first change them with `gstore rules`",
)


@dataclass(frozen=True)
class Options:
    """`Graph.mutate` explains `base`, `overwrite`, `check` and `dry_run`."""

    base: Anchor | None = None
    overwrite: bool = False
    check: bool = False
    dry_run: bool = False
    relies_on: Anchor | None = None  # a revision that must still be in the history once the lock is held
    is_by_verbs: bool = True  # and not a change that is to give exactly a file or an earlier revision
    warnings: Sequence[Warnings] = (node_warnings, renaming_warnings)


@contextmanager
def editing(
    database: Database, graph: GraphRecord, ops: CustomOps, entry: LogEntry, options: Options
) -> Iterator[Editor]:
    """Hold the graph's write lock. If the block ends well, apply what is staged and commit what changed."""
    outcome = Outcome()
    revision = None
    must_exist = options.base or options.relies_on or graph.first
    with locking(database, graph, must_exist) as parent:
        workspace = Workspace(parent.reader, ops, _outdated_base(parent.reader, options.base))
        overlay = workspace.overlay
        editor = Editor(workspace, options.overwrite, outcome)
        try:
            yield editor
            editor.apply(explicit=False)
            editor.handles.settle()
            with collector_paused():
                warnings = review(workspace, options)
                if (overlay.delta or workspace.is_worth_a_revision) and not options.dry_run:
                    logged = entry._replace(edits=editor.log.to_json(overlay))
                    revision = commit(parent, PendingChange(overlay.delta, overlay.blobs, workspace.state), logged)
        finally:
            overlay.is_open = False
    outcome.revision = revision
    outcome.warnings = warnings
    for fault in warnings:
        warn(fault)


def _outdated_base(head: RevisionReader, base: Anchor | None) -> Base | None:
    """None if nothing was committed after the base, since then nothing can conflict."""
    if base is None or base.revision == head.revision:
        return None
    return Base(head, base.revision)


def review(workspace: Workspace, options: Options) -> list[Fault]:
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
    change = Change(workspace.head_state, workspace.state, workspace.overlay.delta, workspace.doubts.copies())
    faults = {fault: None for rules in dict.fromkeys(map(rules_of, readers)) for fault in new_breaches(change, rules)}
    if faults:
        raise MutationError(*(replace(fault, advice=_CHANGE_THE_RULES) for fault in faults))


def _warnings(workspace: Workspace, options: Options) -> list[Fault]:
    delta = workspace.overlay.delta
    warnings = list(workspace.warnings)
    if not delta:
        return warnings
    if options.check:
        refuse_new_findings(workspace.head_state, workspace.state)
    for find in options.warnings:
        warnings += find(workspace.state, delta)
    if options.is_by_verbs:
        warnings += loader_warnings(workspace.state, delta, workspace.doubts.vouched[MAIN])
        warnings += inlined_warnings(workspace.state, delta, workspace.doubts.vouched)
    return warnings + serving_warnings(workspace.head_state, workspace.state, delta)
