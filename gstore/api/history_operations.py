"""History operations: changes taken from a revision, a file or another graph, which can be committed or previewed."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable
from contextlib import nullcontext
from functools import partial
from typing import Any, Generic, NamedTuple, TypeAlias, TypeVar

from gstore import analysis, edit, formats, history, sql, tf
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
    """A revert, update, merge or similar change that is ready to be made in a workspace."""

    make_change: Callable[[edit.workspace.Workspace], edit.edit_log.Edit]  # returns the edit to log
    message: str
    author: str | None
    check: bool = False
    relies_on: RevisionRef | None = None  # a revision that must still be in the history once the lock is held
    metadata: sql.metadata.Metadata | None = None

    @property
    def options(self) -> edit.commit.CommitOptions:
        """The options to commit the operation with."""
        review = edit.review.before_commit.ReviewOptions(self.check, is_by_verbs=False)
        return edit.commit.CommitOptions(relies_on=self.relies_on, review=review, metadata=self.metadata)


class HistoryOperations(ABC, Generic[R]):
    """The history operations that `Graph` commits and `Preview` only shows. Each returns an `R`."""

    def __init__(self, database: Database, record: GraphRecord, ops: tf.ops.registry.CustomOps) -> None:
        self._database = database
        self._record = record
        self._ops = ops
        self._reads = CheckedReads(database, record.first_revision_ref)

    def _resolve(self, revision: RevisionLike | None) -> RevisionRef:
        """Find the revision that a number, a tag or a date names. None means the head."""
        return revisions.resolve(self._reads, self._record, revision)

    def _reader(self, revision: RevisionLike | None) -> RevisionReader:
        """Return a reader of one revision of this graph."""
        return RevisionReader(self._database, self._record, self._resolve(revision))

    def _is_checked(self, check: bool | None) -> bool:
        """Return whether to check a commit. By default all are checked, except those to a free-form graph."""
        return not self._is_free_form if check is None else check

    @property
    def _is_free_form(self) -> bool:
        """Whether the graph began empty, or is a fork of one that did. That never changes, so it is read once."""
        known = self._database.free_form_graphs
        root = self._record.root_digest
        if root not in known:
            first = RevisionReader(self._database, self._record, self._record.first_revision_ref)
            known[root] = history.free_form.is_free_form(first)
        return known[root]

    @abstractmethod
    def _perform(self, operation: HistoryOperation) -> R:
        """Commit or preview an operation."""

    def revert(
        self,
        revision: RevisionLike,
        *,
        message: str | None = None,
        author: str | None = None,
        check: bool | None = None,
    ) -> R:
        """Undo the changes of one revision, in a new revision. Later changes to other fields stay, and so do renames.

        Raises ConflictError if later work changed the same field, depends on what the revision added, or removed
        something that the earlier state refers to. `check` is as in `Graph.mutate`.
        """
        revision_ref = self._resolve(revision)
        make_change = partial(history.undo.revert, revision=revision_ref.revision)
        message = message or f"Revert revision {revision_ref.revision}"
        return self._perform(
            HistoryOperation(make_change, message, author, self._is_checked(check), relies_on=revision_ref)
        )

    def restore(self, revision: RevisionLike, *, message: str | None = None, author: str | None = None) -> R:
        """Make the graph equal to an old revision, in a new revision. The revisions in between stay in the log.

        A restore cannot conflict. It gives exactly the old revision, so it is not checked, but the graph's rules stay
        as they are and must hold.
        """
        revision_ref = self._resolve(revision)
        make_change = partial(history.undo.restore, revision=revision_ref.revision)
        message = message or f"Restore revision {revision_ref.revision}"
        return self._perform(HistoryOperation(make_change, message, author, relies_on=revision_ref))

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
        discard_edits: bool = False,
        metadata: sql.metadata.Metadata | None = None,
    ) -> R:
        """Commit a new export, or a file that another tool edited, as the next revision. Only what differs is stored.

        The graph then exports as exactly that file, so the commit is not checked. `source` and the other options are
        those of `Store.load`. If the graph has a checkpoint, a .meta file brings the one that lies beside it. If the
        file equals the head, no revision is made, and `metadata` goes to the head.

        Raises ConflictError if the file would undo an edit, unless `discard_edits` is set. It does so if it changes
        what the edit set, lacks what it added, or brings back what it removed. Edits that came by a fork, merge,
        cherry-pick or rebase count too, while rules and edits that were undone do not. If the graph was forked from an
        edited graph that has been dropped, every change needs `discard_edits`.

        A GraphDef replaces only the graph of a meta graph or SavedModel, whose signatures, collections and variables
        must still fit it. Unless `repair` is set, an update is refused if the model would lose weights or assets that
        it needs, or would run on its old ones.
        """
        noted = sql.metadata.checked(metadata)
        head = self._reader(None).state(self._ops)
        model = formats.read.read_model(
            source,
            format=format,
            meta_graph=meta_graph,
            repair=repair,
            follow_links=follow_links,
            checkpoint=checkpoint,
            preferred_tags=head.meta_graph.tags,
            wants_checkpoint=head.checkpoint.is_present,
        )
        is_read_later = isinstance(self, Preview)  # by the Diff, which then keeps what was fetched or unpacked
        with nullcontext() if is_read_later else model.copies:
            model.file_warnings += analysis.checks.nans.load_warnings(model.state(self._ops))
            make_change = partial(history.update.update, model=model, discard_edits=discard_edits)
            message = message or model.default_message("Update from")
            result = self._perform(HistoryOperation(make_change, message, author, metadata=noted))
        for repaired in model.repair_warnings():
            warn(repaired)
        return result

    def merge(
        self,
        other: Other,
        prefer: str | None = None,
        *,
        message: str | None = None,
        author: str | None = None,
        check: bool | None = None,
    ) -> R:
        """Bring in all that a related graph has changed since the latest revision that both build on.

        `other` is a graph of the same store: a Graph, a committed view, a name, or "name@revision". Where both sides
        changed the same thing, this raises ConflictError, unless `prefer` is "ours" or "theirs". `check` is as in
        `Graph.mutate`.

        Forks stay related when the graph that they came from is dropped. Two graphs that were loaded separately are not
        related. If `other` has new work, the merge makes a revision even if that changes nothing, so that a settled
        conflict does not come up again.
        """
        theirs = self._reader_of(other)
        side = history.merge_graphs.checked_side(prefer)
        make_change = partial(history.merge_graphs.merge, theirs=theirs, prefer=side)
        message = message or f"Merge {history.merge.lineage.label(theirs)}"
        return self._perform(HistoryOperation(make_change, message, author, self._is_checked(check)))

    def cherry_pick(
        self,
        other: Other,
        revision: RevisionLike | None = None,
        prefer: str | None = None,
        *,
        message: str | None = None,
        author: str | None = None,
        check: bool | None = None,
    ) -> R:
        """Merge the changes of a single revision of any graph in the same store.

        `other`, `prefer` and `check` are as in `merge`. `revision` is by default the one that `other` names, or else
        its head. The new revision keeps the original's author, and its message unless `message` is given.
        `author` is logged as the person who picked it.
        """
        picked = self._reader_of(other, revision)
        [original] = catalog.read_log(picked.reads, picked.graph, [picked.revision])
        picked_by = history.entries.log_entry("", author).author
        authors = {"author": original.author, "picked_by": picked_by}
        side = history.merge_graphs.checked_side(prefer)

        def make_change(workspace: edit.workspace.Workspace) -> edit.edit_log.Edit:
            """Merge the picked revision, and return an edit for the log that names both authors."""
            return history.merge_graphs.cherry_pick(workspace, picked, side) | authors

        message = message or original.message
        return self._perform(HistoryOperation(make_change, message, original.author, self._is_checked(check)))

    def rebase(
        self,
        other: Other,
        prefer: str | None = None,
        *,
        skip: Iterable[RevisionLike] = (),
        message: str | None = None,
        author: str | None = None,
        check: bool | None = None,
    ) -> R:
        """Start from another graph's head and make this graph's own edits again, as one new revision.

        `other` is as in `merge`. Raises ConflictError for an edit that no longer applies, and where `other` has changed
        what an edit sets, replaces or was computed from. `prefer="ours"` makes such an edit anyway, and "theirs" leaves
        it out. That choice holds in later rebases, and so does leaving out the revisions in `skip`.

        `check` is as in `Graph.mutate`, but the faults of `other` refuse nothing.

        Revisions that `other` has merged or picked are left out, and so are those that were undone. An update, merge or
        cherry-pick has no edits to make again, so its effect is merged. If that would bring back a whole older model,
        the rebase stops, and that revision has to be skipped. Work that came from a third graph, by a fork or an
        earlier rebase, stays unless that revision is skipped. The rebase is refused if that graph has been dropped.
        """
        onto = self._reader_of(other)
        skip = edit.verbs.parameters.several(skip)
        skipped_numbers = sorted({self._resolve(revision).revision for revision in skip})
        side = history.merge_graphs.checked_side(prefer)
        make_change = partial(history.rebase.rebase, onto=onto, skip=skipped_numbers, prefer=side)
        message = message or f"Rebase onto {history.merge.lineage.label(onto)}"
        return self._perform(HistoryOperation(make_change, message, author, self._is_checked(check)))

    def _reader_of(self, given: Other, revision: RevisionLike | None = None) -> RevisionReader:
        """Return a reader of a revision of any graph in this store.

        Without `revision`, it reads the revision after the "@" in a name, a view's own revision, or else the head.
        """
        if isinstance(given, str):
            name, at_sign, named_revision = given.partition("@")
            record = catalog.require_graph(self._database, name)
            if at_sign and revision is None:
                revision = named_revision
        else:
            reader = given._reader(None) if isinstance(given, HistoryOperations) else _view_reader(given)  # noqa: SLF001
            if reader.database.key != self._database.key:
                advice = Advice("pull() it into this one first")
                raise NotFoundError.of("no_graph", f"{reader.graph.name!r} is in another store", advice=advice)
            record = reader.graph
            if revision is None:
                revision = reader.revision
        reads = CheckedReads(self._database, record.first_revision_ref)
        revision_ref = revisions.resolve(reads, record, revision)
        return RevisionReader(self._database, record, revision_ref)


def _view_reader(view: object) -> RevisionReader:
    """Return the reader behind a committed view of a main graph. Raise NotFoundError for anything else."""
    reader = state_of(view).reader if isinstance(view, View) and body_of(view) == MAIN else None
    if not isinstance(reader, RevisionReader):
        raise NotFoundError.of("no_graph", f"expected a graph, its name, or a committed view of one, not {view!r:.80}")
    return reader


class Preview(HistoryOperations["history.compare.diff.Diff"]):
    """Dry runs of a graph's history operations. Get one from `Graph.preview`.

    Each method returns the Diff that the Graph's method of that name would commit, and raises and warns in the same
    way. It takes no lock and writes nothing.
    """

    def _perform(self, operation: HistoryOperation) -> history.compare.diff.Diff:
        """Make and review the change in memory, and return how the result differs from the head."""
        workspace = edit.workspace.Workspace(self._reader(None), self._ops)
        with collector_paused():
            operation.make_change(workspace)
            warnings = edit.review.before_commit.review(workspace, operation.options.review).warnings
        for fault in warnings:
            warn(fault)
        before = history.compare.sides.Side(workspace.head_state)
        after = history.compare.sides.Side(workspace.state)
        return history.compare.sides.compare(before, after)
