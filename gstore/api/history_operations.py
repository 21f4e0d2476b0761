"""The changes that are taken from a revision, a file or another graph. Each can be committed, or only previewed."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable
from functools import partial
from typing import Any, Generic, NamedTuple, TypeAlias, TypeVar

from gstore import edit, formats, history, tf
from gstore.api.view import View, body_of, state_of
from gstore.core.errors import Advice, NotFoundError
from gstore.core.reporting import warn
from gstore.core.rows import MAIN
from gstore.core.system.collector import collector_paused
from gstore.history import revisions
from gstore.history.revisions import RevisionLike
from gstore.sql import catalog
from gstore.sql.catalog import GraphRecord
from gstore.sql.database import CheckedReads, Database
from gstore.sql.identity_check import RevisionRef
from gstore.sql.read.revision_reader import RevisionReader

R = TypeVar("R")
Other: TypeAlias = "HistoryOperations[Any] | View | str"  # a graph of the same store


class HistoryOperation(NamedTuple):
    work: Callable[[edit.workspace.Workspace], edit.edit_log.Edit]  # which returns its entry for the log
    message: str
    author: str | None
    relies_on: RevisionRef | None = None

    @property
    def options(self) -> edit.commit.CommitOptions:
        return edit.commit.CommitOptions(
            relies_on=self.relies_on, review=edit.review.before_commit.ReviewOptions(is_by_verbs=False)
        )


class HistoryOperations(ABC, Generic[R]):
    """What a Graph and its Preview share."""

    def __init__(self, database: Database, record: GraphRecord, ops: tf.ops.registry.CustomOps) -> None:
        self._database = database
        self._record = record
        self._ops = ops
        self._reads = CheckedReads(database, record.first)

    def _resolve(self, revision: RevisionLike | None) -> RevisionRef:
        return revisions.resolve(self._reads, self._record, revision)

    def _reader(self, revision: RevisionLike | None) -> RevisionReader:
        return RevisionReader(self._database, self._record, self._resolve(revision))

    @abstractmethod
    def _take(self, operation: HistoryOperation) -> R: ...

    def revert(self, revision: RevisionLike, *, message: str | None = None, author: str | None = None) -> R:
        """Undo one revision as a new one. Raises ConflictError where later work stands in the way."""
        revision_ref = self._resolve(revision)
        work = partial(history.undo.revert, revision=revision_ref.revision)
        return self._take(
            HistoryOperation(work, message or f"Revert revision {revision_ref.revision}", author, revision_ref)
        )

    def restore(self, revision: RevisionLike, *, message: str | None = None, author: str | None = None) -> R:
        """Make the head equal to an old revision, as a new one."""
        revision_ref = self._resolve(revision)
        work = partial(history.undo.restore, revision=revision_ref.revision)
        return self._take(
            HistoryOperation(work, message or f"Restore revision {revision_ref.revision}", author, revision_ref)
        )

    def update(
        self,
        source: formats.sources.Source,
        *,
        message: str | None = None,
        author: str | None = None,
        format: str | None = None,
        meta_graph: str | Collection[str] | None = None,
        repair: bool = False,
        follow_links: bool = False,
        checkpoint: formats.checkpoints.CheckpointPath | None = None,
    ) -> R:
        """Commit a file that another tool edited as the next revision, storing only what differs.

        The options are those of `Store.load`.
        """
        model = formats.read.read_model(
            source,
            format=format,
            meta_graph=meta_graph,
            repair=repair,
            follow_links=follow_links,
            checkpoint=checkpoint,
        )
        work = partial(history.update.update, model=model)
        message = message or model.title("Update from")
        result = self._take(HistoryOperation(work, message, author))
        for repaired in model.repair_warnings():
            warn(repaired)
        return result

    def merge(
        self, other: Other, prefer: str | None = None, *, message: str | None = None, author: str | None = None
    ) -> R:
        """Bring in all that a related graph has changed since the latest revision that both build on.

        Where both changed one thing, it raises ConflictError, unless `prefer` is "ours" or "theirs".
        """
        theirs = self._other(other)
        work = partial(history.merge_graphs.merge, theirs=theirs, prefer=history.merge_graphs.checked_side(prefer))
        return self._take(HistoryOperation(work, message or f"Merge {history.merge.lineage.label(theirs)}", author))

    def cherry_pick(
        self,
        other: Other,
        revision: RevisionLike | None = None,
        prefer: str | None = None,
        *,
        message: str | None = None,
        author: str | None = None,
    ) -> R:
        """Merge one revision of any graph. It keeps its message and its author, and its edit names who picked it."""
        picked = self._other(other, revision)
        [first] = catalog.read_log(picked.reads, picked.graph, [picked.revision])
        names = {"author": first.author, "picked_by": history.entries.log_entry("", author).author}
        side = history.merge_graphs.checked_side(prefer)

        def work(workspace: edit.workspace.Workspace) -> edit.edit_log.Edit:
            return history.merge_graphs.cherry_pick(workspace, picked, side) | names

        return self._take(HistoryOperation(work, message or first.message, first.author))

    def rebase(
        self, other: Other, *, skip: Iterable[RevisionLike] = (), message: str | None = None, author: str | None = None
    ) -> R:
        """Start from another graph's head and make this one's own edits again, as one new revision.

        Raises ConflictError for an edit that no longer applies. The revisions in `skip` are left out from now on.
        """
        onto = self._other(other)
        left_out = sorted({self._resolve(revision).revision for revision in edit.verbs.parameters.several(skip)})
        work = partial(history.rebase.rebase, onto=onto, skip=left_out)
        return self._take(HistoryOperation(work, message or f"Rebase onto {history.merge.lineage.label(onto)}", author))

    def _other(self, given: Other, revision: RevisionLike | None = None) -> RevisionReader:
        """A revision of a graph in this store: the one that is named, or else a graph's head or a view's own."""
        if isinstance(given, str):
            name, at_sign, named = given.partition("@")
            record = catalog.require_graph(self._database, name)
            revision = named if at_sign and revision is None else revision
        else:
            reader = given._reader(None) if isinstance(given, HistoryOperations) else _committed(given)  # noqa: SLF001
            if reader.database.key != self._database.key:
                advice = Advice("pull() it into this one first")
                raise NotFoundError.of("no_graph", f"{reader.graph.name!r} is in another store", advice=advice)
            record = reader.graph
            revision = reader.revision if revision is None else revision
        revision_ref = revisions.resolve(CheckedReads(self._database, record.first), record, revision)
        return RevisionReader(self._database, record, revision_ref)


def _committed(view: object) -> RevisionReader:
    reader = state_of(view).reader if isinstance(view, View) and body_of(view) == MAIN else None
    if not isinstance(reader, RevisionReader):
        raise NotFoundError.of("no_graph", f"expected a graph, its name, or a committed view of one, not {view!r:.80}")
    return reader


class Preview(HistoryOperations["history.compare.diff.Diff"]):
    """Each method gives the Diff that a Graph's would commit, and raises and warns alike. It takes no lock."""

    def _take(self, operation: HistoryOperation) -> history.compare.diff.Diff:
        workspace = edit.workspace.Workspace(self._reader(None), self._ops)
        with collector_paused():
            operation.work(workspace)
            warnings = edit.review.before_commit.review(workspace, operation.options.review)
        for fault in warnings:
            warn(fault)
        return history.compare.sides.compare(
            history.compare.sides.Side(workspace.head_state), history.compare.sides.Side(workspace.state)
        )
