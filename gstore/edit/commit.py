"""The life of a mutation: taking the lock, editing, reviewing and committing."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from gstore import edit
from gstore.analysis.checks.incremental.knowledge import keep_knowledge
from gstore.core.reporting import warn
from gstore.core.system.collector import collector_paused
from gstore.edit.editor import CommitResult, Editor
from gstore.edit.review.before_commit import ReviewOptions, review
from gstore.edit.workspace import Workspace
from gstore.sql import metadata
from gstore.sql.catalog import GraphRecord, LogEntry
from gstore.sql.database import Database
from gstore.sql.identity_check import RevisionRef
from gstore.sql.metadata import Metadata
from gstore.sql.read.revision_reader import RevisionReader
from gstore.sql.write.commit import LockedHead, PendingChange, commit, locked_head
from gstore.tf.ops.registry import CustomOps


class CommitOptions(NamedTuple):
    """How to commit a mutation. `Graph.mutate` explains `base`, `overwrite` and `dry_run`."""

    base: RevisionRef | None = None
    overwrite: bool = False
    dry_run: bool = False
    review: ReviewOptions = ReviewOptions()
    relies_on: RevisionRef | None = None  # a revision that must still be in the history once the lock is held
    metadata: Metadata | None = None  # for the new revision, or for the head if nothing changes


@contextmanager
def editing(
    database: Database, graph: GraphRecord, ops: CustomOps, entry: LogEntry, options: CommitOptions
) -> Iterator[Editor]:
    """Yield an Editor while holding the graph's write lock.

    If the block ends without an exception, apply what is staged, review the mutation and commit what changed.
    """
    outcome = CommitResult()
    must_exist = options.base or options.relies_on or graph.first_revision_ref
    with database.transaction(graph.name, must_exist, writes_later=True) as session:
        parent = locked_head(database, session, graph)
        workspace = Workspace(parent.reader, ops, _outdated_base(parent.reader, options.base))
        editor = Editor(workspace, options.overwrite, outcome)
        try:
            yield editor
            with collector_paused():
                written = _review_and_write(editor, parent, entry, options)
                editor.close()  # before the collector resumes, which would scan all its rows
            if options.metadata and not options.dry_run:
                database.begin_writing(session)
                metadata.write(session, graph, written.revision or parent.head.number, options.metadata, entry.author)
        finally:
            editor.close()
    outcome.revision = written.revision
    outcome.warnings = written.warnings
    for fault in written.warnings:
        warn(fault)


def _review_and_write(editor: Editor, parent: LockedHead, entry: LogEntry, options: CommitOptions) -> CommitResult:
    """Apply what is staged, review the mutation, and write a revision if it needs one."""
    workspace = editor.workspace
    overlay = workspace.overlay
    editor.apply(explicit=False)
    editor.handles.cache_outputs()
    warnings, knowledge = review(workspace, options.review)
    needs_revision = workspace.commits_if_unchanged or bool(overlay.delta)
    if options.dry_run or not needs_revision:
        return CommitResult(None, warnings)
    logged = entry._replace(edits=editor.log.to_json(overlay))
    change = PendingChange(overlay.delta, overlay.blobs, workspace.state, workspace.former_keys)
    committed = commit(parent, change, logged)
    keep_knowledge(committed.revision_ref.digest, workspace.state.custom_ops, knowledge)
    return CommitResult(committed.revision, warnings)


def _outdated_base(head: RevisionReader, base: RevisionRef | None) -> "edit.conflicts.Base | None":
    """Return the Base to check edits against, or None if there is no base or nothing was committed after it."""
    if base is None or base.revision == head.revision:
        return None
    return edit.conflicts.Base(head, base.revision)
