"""One graph in a store, with its history."""

import os
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from functools import partial

from gstore.core.rows import MAIN
from gstore.edit import commit
from gstore.edit.commit_warnings import node_warnings
from gstore.edit.edit_log import Edit
from gstore.edit.site import Site
from gstore.edit.workspace import Workspace
from gstore.errors import MutationError, NotFoundError
from gstore.flat.elsewhere import raise_with_place
from gstore.formats.checkpoints import CheckpointPath
from gstore.formats.read import read_model
from gstore.formats.sources import Source
from gstore.history import blame, creation, log, revisions, sides, undo, update
from gstore.history.blame import Blame
from gstore.history.diff import Diff
from gstore.history.entries import log_entry
from gstore.history.revisions import RevisionLike, When
from gstore.history.sides import Side
from gstore.mutation import Mutation
from gstore.reporting import warn
from gstore.sql import catalog
from gstore.sql.catalog import GraphRecord
from gstore.sql.database import AnchoredReads, Database
from gstore.sql.guard import Anchor
from gstore.sql.reads import RevisionReader, graph_key
from gstore.system.collector import collector_paused
from gstore.tf import function_names
from gstore.tf.ops.registry import CustomOps
from gstore.values import Revision
from gstore.view import View, state_of


class Graph:
    """A named graph. Wherever a revision is asked for, a number, a tag or a date will do.

    The methods that commit return the new revision's number, or None if nothing changed.
    """

    def __init__(self, database: Database, record: GraphRecord, ops: CustomOps) -> None:
        self._database = database
        self._record = record
        self._ops = ops
        self._reads = AnchoredReads(database, record.first)

    @property
    def name(self) -> str:
        return self._record.name

    @property
    def head(self) -> int:
        """The number of the latest revision. A load is revision 1."""
        return self._resolve(None).revision

    @property
    def forked_from(self) -> str | None:
        """Where a fork came from, as "name@revision"."""
        return self._record.origin or None

    @property
    def tags(self) -> dict[str, int]:
        tags = catalog.read_tags(self._reads, self._record)
        catalog.head(self._reads, self._record)  # raises if it was dropped
        return tags

    def __eq__(self, other: object) -> bool:
        return self._identity == other._identity if isinstance(other, Graph) else NotImplemented

    def __hash__(self) -> int:
        return hash(self._identity)

    def __repr__(self) -> str:
        return f"<Graph {self.name!r}>"

    @property
    def _identity(self) -> object:
        return graph_key(self._database, self._record)

    def _resolve(self, revision: RevisionLike | None) -> Anchor:
        return revisions.resolve(self._reads, self._record, revision)

    def _reader(self, revision: RevisionLike | None) -> RevisionReader:
        return RevisionReader(self._database, self._record, self._resolve(revision))

    def view(self, revision: RevisionLike | None = None) -> View:
        """The graph as it is now, or was at a revision. It stays that way whatever is committed later."""
        return View(self._reader(revision).state(self._ops))

    @contextmanager
    def mutate(
        self,
        message: str = "",
        *,
        author: str | None = None,
        base: View | RevisionLike | None = None,
        overwrite: bool = False,
        check: bool = False,
        dry_run: bool = False,
    ) -> Iterator[Mutation]:
        """Edit the graph in one transaction, which holds its write lock.

        Leaving the block applies and commits. An exception rolls everything back, and so does `dry_run`.
        With `base`, writing a node that changed after that view is a ConflictError. With `overwrite`, taking an
        untouched node's name replaces that node. With `check`, a commit that adds to `View.check()` is refused.
        """
        options = commit.Options(self._base_anchor(base), overwrite, check, dry_run)
        with commit.editing(self._database, self._record, self._ops, log_entry(message, author), options) as editor:
            yield Mutation(editor, Site(editor.workspace, MAIN))

    def _base_anchor(self, base: View | RevisionLike | None) -> Anchor | None:
        if not isinstance(base, View):
            return None if base is None else self._resolve(base)
        state = state_of(base).stored
        if state.identity.graph != self._identity or not isinstance(state.reader, RevisionReader):
            raise MutationError.of("ill_formed", f"base must be a committed view of the graph {self.name!r}")
        return state.reader.anchor

    def _commit_history_step(
        self,
        work: Callable[[Workspace], None],
        edit: Edit,
        message: str,
        author: str | None,
        relies_on: Anchor | None = None,
    ) -> int | None:
        """Commit a change that is taken from a revision or a file, and is not made by verbs."""
        options = commit.Options(relies_on=relies_on, is_by_verbs=False, warnings=[node_warnings])
        with commit.editing(self._database, self._record, self._ops, log_entry(message, author), options) as editor:
            with collector_paused():
                work(editor.workspace)
            editor.log.add_whole(edit)
        return editor.outcome.revision

    def revert(self, revision: RevisionLike, *, message: str | None = None, author: str | None = None) -> int | None:
        """Undo one revision as a new one. Raises ConflictError where later work stands in the way."""
        anchor = self._resolve(revision)
        work = partial(undo.revert, revision=anchor.revision)
        edit = {"do": "revert", "revision": anchor.revision}
        return self._commit_history_step(work, edit, message or f"Revert revision {anchor.revision}", author, anchor)

    def restore(self, revision: RevisionLike, *, message: str | None = None, author: str | None = None) -> int | None:
        """Make the head equal to an old revision, as a new one."""
        anchor = self._resolve(revision)
        work = partial(undo.restore, revision=anchor.revision)
        edit = {"do": "restore", "revision": anchor.revision}
        return self._commit_history_step(work, edit, message or f"Restore revision {anchor.revision}", author, anchor)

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
    ) -> int | None:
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
        revision = self._commit_history_step(work, model.log_edit("update"), message, author)
        for repaired in model.repair_warnings():
            warn(repaired)
        return revision

    def log(
        self,
        node: str | None = None,
        *,
        function: str = MAIN,
        author: str | None = None,
        message: str | None = None,
        since: When | None = None,
        until: When | None = None,
        limit: int | None = None,
    ) -> list[Revision]:
        """Revisions, newest first. `node` is followed through renames, and may have been removed since.

        `author` and `message` match any part of the text, in either case.
        """
        head = self._reader(None)
        with self._finding_in(head, function, may_be_gone=True) as body:
            return log.log(head, log.Filter(node, body, author, message, since, until), limit)

    @contextmanager
    def _finding_in(self, reader: RevisionReader, function: str, may_be_gone: bool = False) -> Iterator[str]:
        """Give the body that a user means. If the block misses a node there, say which body has it."""
        state = reader.state(self._ops)
        was_there = may_be_gone and function != MAIN and function in reader.body_ids
        body = function if was_there else function_names.resolve_body(state, function)
        try:
            yield body
        except NotFoundError as error:
            raise_with_place(error, state, body, use="function={!r}")

    def revision(self, revision: RevisionLike | None = None) -> Revision:
        """One entry of the log."""
        reader = self._reader(revision)
        return next(catalog.read_log(reader.reads, self._record, [reader.revision]))

    def blame(self, node: str, revision: RevisionLike | None = None, *, function: str = MAIN) -> dict[str, Blame]:
        """For "name", "op", "device", each "input 0" and "control x", and each "attr T": who last set it."""
        reader = self._reader(revision)
        with self._finding_in(reader, function) as body:
            return blame.blame(reader, body, node)

    def diff(
        self,
        old: "RevisionLike | View | Graph | os.PathLike[str] | None" = None,
        new: "RevisionLike | View | Graph | os.PathLike[str] | None" = None,
    ) -> Diff:
        """What differs between two revisions, views, graphs, or files given as `pathlib.Path`. None is the head."""
        with collector_paused():
            return sides.compare(self._side(old), self._side(new))

    def _side(self, given: "RevisionLike | View | Graph | os.PathLike[str] | None") -> Side:
        if isinstance(given, os.PathLike):
            return sides.file_side(given, self._ops)
        if isinstance(given, View):
            return Side(state_of(given))
        view = given.view() if isinstance(given, Graph) else self.view(given)
        return Side(state_of(view))

    def tag(self, name: str, revision: RevisionLike | None = None, *, force: bool = False) -> None:
        """Name a revision, by default the head. Only `force` moves a tag that exists."""
        revisions.set_tag(self._database, self._record, name, self._resolve(revision), force)

    def untag(self, name: str) -> None:
        revisions.delete_tag(self._database, self._record, name)

    def fork(
        self, name: str, revision: RevisionLike | None = None, *, message: str | None = None, author: str | None = None
    ) -> "Graph":
        """Make a new graph whose revision 1 is a revision of this one. Attributes, tensors and files are shared."""
        creation.check_new_name(self._database, name)
        reader = self._reader(revision)
        edit = {"do": "fork", "graph": self.name, "revision": reader.revision, "digest": reader.anchor.digest}
        entry = log_entry(message or f"Fork {self.name}@{reader.revision}", author, [edit])
        return Graph(self._database, creation.fork(self._database, name, reader, entry), self._ops)
