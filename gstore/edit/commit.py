"""From the lock to the log entry: how a mutation becomes a revision."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import NamedTuple

from gstore.core.rows import MAIN, Delta
from gstore.edit.annotating import annotate
from gstore.edit.commit_warnings import (
    inlined_warnings,
    loader_warnings,
    node_warnings,
    renaming_warnings,
    serving_warnings,
    variable_warnings,
)
from gstore.edit.conflicts import Base
from gstore.edit.editor import Editor, Outcome
from gstore.edit.findings import refuse_new_findings
from gstore.edit.workspace import Workspace
from gstore.errors import Advice, Fault, MutationError
from gstore.reporting import warn
from gstore.rules.new_breaches import Change, new_breaches
from gstore.rules.rules import rules_of
from gstore.sql import annotated, catalog, field_ages, pieces, snapshot_writes, snapshots
from gstore.sql.catalog import GraphRecord, Head, LogEntry
from gstore.sql.database import Database
from gstore.sql.guard import Anchor
from gstore.sql.homes import list_homes
from gstore.sql.reads import RevisionReader
from gstore.sql.session import Session
from gstore.sql.variables import list_variables
from gstore.sql.writes import RevisionWriter
from gstore.system.collector import collector_paused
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


class Review(NamedTuple):
    warnings: list[Fault]
    touches_variables: bool


@contextmanager
def editing(
    database: Database, graph: GraphRecord, ops: CustomOps, entry: LogEntry, options: Options
) -> Iterator[Editor]:
    """Hold the graph's write lock. If the block ends well, apply what is staged and commit what changed."""
    outcome = Outcome()
    revision = None
    must_exist = options.base or options.relies_on or graph.first
    with database.transaction(graph.name, must_exist) as session:
        head = catalog.head(session, graph)
        reader = RevisionReader(database, graph, graph.anchor(head.number, head.digest), session)
        workspace = Workspace(reader, ops, _outdated_base(reader, options.base))
        overlay = workspace.overlay
        editor = Editor(workspace, options.overwrite, outcome)
        try:
            yield editor
            editor.apply(explicit=False)
            editor.handles.settle()
            with collector_paused():
                warnings, touches_variables = review(workspace, options)
                if (overlay.delta or workspace.is_worth_a_revision) and not options.dry_run:
                    logged = entry._replace(edits=editor.log.to_json(overlay))
                    revision = _write(workspace, session, head, logged, touches_variables)
        finally:
            overlay.is_open = False
    outcome.revision = revision
    outcome.warnings = warnings
    for fault in warnings:
        warn(fault)


def _write(workspace: Workspace, session: Session, parent: Head, entry: LogEntry, touches_variables: bool) -> int:
    """Write the rows, and all that is derived from them. Returns the new revision's number."""
    overlay = workspace.overlay
    delta = overlay.delta
    graph = overlay.head.graph
    new_parts = {key: new for key, (_, new) in delta.parts.items() if new}
    if new_parts:
        pieces.write_checkpoint(session, new_parts, overlay.blobs, overlay, overlay.head)
    writer = RevisionWriter(session, graph, parent, overlay.blobs)
    with snapshot_writes.packing_alongside(overlay.head, delta, overlay) as packed:
        writer.write_delta(delta, overlay.homes())
    if delta.renaming:
        list_homes(session, graph, overlay.homes())
    if touches_variables:
        list_variables(session, graph, workspace.state.variables.values())
    if workspace.doubts.annotates_main():
        annotated.write_mark(session, graph, True)
    head = writer.finish(entry)
    field_ages.renew_marks(session, graph, head.number)
    anchor = graph.anchor(head.number, head.digest)
    for body, sections in packed().items():
        snapshots.write(session, writer.body_id(overlay.homes().old(body)), anchor, sections)
    overlay.head.database.committed_parts = {anchor: dict(overlay.parts())}
    return head.number


def _outdated_base(head: RevisionReader, base: Anchor | None) -> Base | None:
    """None if nothing was committed after the base, since then nothing can conflict."""
    if base is None or base.revision == head.revision:
        return None
    return Base(head, base.revision)


def review(workspace: Workspace, options: Options) -> Review:
    """Bring the annotations up to date. Then refuse the mutation, or say what a commit has to know."""
    if options.is_by_verbs:
        annotate(workspace)
    _hold_to_the_rules(workspace)
    warnings = _warnings(workspace, options)
    touches_variables = may_change_variables(workspace.state, workspace.overlay.delta)
    if touches_variables:
        warnings += variable_warnings(workspace.head_state, workspace.state)
    return Review(warnings, touches_variables)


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
