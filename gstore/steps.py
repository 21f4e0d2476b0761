"""The changes that are taken from a revision, a file or another graph. Each can be committed, or only previewed."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection
from functools import partial
from typing import Generic, NamedTuple, TypeVar

from gstore.diffs import sides
from gstore.diffs.diff import Diff
from gstore.diffs.sides import Side
from gstore.edit import commit
from gstore.edit.commit_warnings import node_warnings
from gstore.edit.edit_log import Edit
from gstore.edit.workspace import Workspace
from gstore.formats.checkpoints import CheckpointPath
from gstore.formats.read import read_model
from gstore.formats.sources import Source
from gstore.history import revisions, undo, update
from gstore.history.revisions import RevisionLike
from gstore.reporting import warn
from gstore.sql.catalog import GraphRecord
from gstore.sql.database import AnchoredReads, Database
from gstore.sql.guard import Anchor
from gstore.sql.reads import RevisionReader
from gstore.system.collector import collector_paused
from gstore.tf.ops.registry import CustomOps

R = TypeVar("R")


class HistoryStep(NamedTuple):
    work: Callable[[Workspace], None]
    edit: Edit  # for the log
    message: str
    author: str | None
    relies_on: Anchor | None = None

    @property
    def options(self) -> commit.Options:
        return commit.Options(relies_on=self.relies_on, is_by_verbs=False, warnings=[node_warnings])


class HistorySteps(ABC, Generic[R]):
    """What a Graph and its Preview share."""

    def __init__(self, database: Database, record: GraphRecord, ops: CustomOps) -> None:
        self._database = database
        self._record = record
        self._ops = ops
        self._reads = AnchoredReads(database, record.first)

    def _resolve(self, revision: RevisionLike | None) -> Anchor:
        return revisions.resolve(self._reads, self._record, revision)

    def _reader(self, revision: RevisionLike | None) -> RevisionReader:
        return RevisionReader(self._database, self._record, self._resolve(revision))

    @abstractmethod
    def _take(self, step: HistoryStep) -> R: ...

    def revert(self, revision: RevisionLike, *, message: str | None = None, author: str | None = None) -> R:
        """Undo one revision as a new one. Raises ConflictError where later work stands in the way."""
        anchor = self._resolve(revision)
        work = partial(undo.revert, revision=anchor.revision)
        edit = {"do": "revert", "revision": anchor.revision}
        return self._take(HistoryStep(work, edit, message or f"Revert revision {anchor.revision}", author, anchor))

    def restore(self, revision: RevisionLike, *, message: str | None = None, author: str | None = None) -> R:
        """Make the head equal to an old revision, as a new one."""
        anchor = self._resolve(revision)
        work = partial(undo.restore, revision=anchor.revision)
        edit = {"do": "restore", "revision": anchor.revision}
        return self._take(HistoryStep(work, edit, message or f"Restore revision {anchor.revision}", author, anchor))

    def update(
        self,
        source: Source,
        *,
        message: str | None = None,
        author: str | None = None,
        format: str | None = None,
        meta_graph: str | Collection[str] | None = None,
        repair: bool = False,
        follow_links: bool = False,
        checkpoint: CheckpointPath | None = None,
    ) -> R:
        """Commit a file that another tool edited as the next revision, storing only what differs.

        The options are those of `Store.load`.
        """
        model = read_model(
            source,
            format=format,
            meta_graph=meta_graph,
            repair=repair,
            follow_links=follow_links,
            checkpoint=checkpoint,
        )
        work = partial(update.update, model=model)
        message = message or model.title("Update from")
        result = self._take(HistoryStep(work, model.log_edit("update"), message, author))
        for repaired in model.repair_warnings():
            warn(repaired)
        return result


class Preview(HistorySteps[Diff]):
    """Each method gives the Diff that a Graph's would commit, and raises and warns alike. It takes no lock."""

    def _take(self, step: HistoryStep) -> Diff:
        workspace = Workspace(self._reader(None), self._ops)
        with collector_paused():
            step.work(workspace)
            warnings = commit.review(workspace, step.options).warnings
        for fault in warnings:
            warn(fault)
        return sides.compare(Side(workspace.head_state), Side(workspace.state))
