"""One graph in a store, with its history."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager

import gstore
from gstore import analysis, api, edit, history, tf
from gstore.api.history_operations import HistoryOperation, HistoryOperations, Preview
from gstore.api.other_store import OpenStore, push_target
from gstore.api.view import View, body_of, state_of
from gstore.core.errors import MutationError, NotFoundError
from gstore.core.rows import MAIN
from gstore.core.system.collector import collector_paused
from gstore.core.values import Revision
from gstore.history import revisions
from gstore.history.revisions import RevisionLike, When
from gstore.sql import catalog
from gstore.sql.engines.location import Target
from gstore.sql.identity_check import RevisionRef
from gstore.sql.read.revision_reader import RevisionReader, graph_key


class Graph(HistoryOperations[int | None]):
    """A named graph. Wherever a revision is asked for, a number, a tag or a date will do.

    The methods that commit return the new revision's number, or None if nothing changed.
    """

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
    ) -> Iterator[gstore.Mutation]:
        """Edit the graph in one transaction, which holds its write lock.

        Leaving the block applies and commits. An exception rolls everything back, and so does `dry_run`.
        With `base`, writing a node that changed after that view is a ConflictError. With `overwrite`, taking an
        untouched node's name replaces that node. With `check`, a commit that adds to `View.check()` is refused.
        """
        options = edit.commit.CommitOptions(
            self._base_revision_ref(base), overwrite, dry_run, edit.review.before_commit.ReviewOptions(check)
        )
        with edit.commit.editing(
            self._database, self._record, self._ops, history.entries.log_entry(message, author), options
        ) as editor:
            yield api.mutation.Mutation(editor, edit.context.EditContext(editor.workspace, MAIN))

    def _base_revision_ref(self, base: View | RevisionLike | None) -> RevisionRef | None:
        if not isinstance(base, View):
            return None if base is None else self._resolve(base)
        state = state_of(base).stored
        if state.identity.graph != self._identity or not isinstance(state.reader, RevisionReader):
            raise MutationError.of("ill_formed", f"base must be a committed view of the graph {self.name!r}")
        return state.reader.revision_ref

    @property
    def preview(self) -> Preview:
        """For a dry run of a step in the history, as in `graph.preview.update(path)`, which returns a Diff."""
        return Preview(self._database, self._record, self._ops)

    def _take(self, operation: HistoryOperation) -> int | None:
        entry = history.entries.log_entry(operation.message, operation.author)
        with (
            edit.commit.editing(self._database, self._record, self._ops, entry, operation.options) as editor,
            collector_paused(),
        ):
            editor.log.add_whole(operation.work(editor.workspace))
        return editor.outcome.revision

    def log(
        self,
        node: str | None = None,
        *,
        function: str = MAIN,
        variable: str | None = None,
        author: str | None = None,
        message: str | None = None,
        since: When | None = None,
        until: When | None = None,
        limit: int | None = None,
    ) -> list[Revision]:
        """Revisions, newest first. `node` and `variable` are followed through renames, and may have been removed.

        `author` and `message` match any part of the text, in either case.
        """
        head = self._reader(None)
        with self._finding_in(head, function, may_be_gone=True) as body:
            return history.log.log(
                head, self._ops, history.log.Filter(node, body, variable, author, message, since, until), limit
            )

    @contextmanager
    def _finding_in(self, reader: RevisionReader, function: str, may_be_gone: bool = False) -> Iterator[str]:
        """Give the body that a user means. If the block misses a node there, say which body has it."""
        state = reader.state(self._ops)
        latest_name = history.log.latest_name(reader, function) if may_be_gone and function != MAIN else None
        body = latest_name or tf.function_names.resolve_body(state, function)
        try:
            yield body
        except NotFoundError as error:
            analysis.flat.elsewhere.raise_with_place(error, state, body, use="function={!r}")

    def revision(self, revision: RevisionLike | None = None) -> Revision:
        """One entry of the log."""
        reader = self._reader(revision)
        return next(catalog.read_log(reader.reads, self._record, [reader.revision]))

    def blame(
        self, node: str, revision: RevisionLike | None = None, *, function: str = MAIN
    ) -> dict[str, gstore.Blame]:
        """For "name", "op", "device", each "input 0" and "control x", and each "attr T": who last set it."""
        reader = self._reader(revision)
        with self._finding_in(reader, function) as body:
            return history.blame.blame(reader, body, node)

    def diff(
        self,
        old: RevisionLike | View | Graph | os.PathLike[str] | None = None,
        new: RevisionLike | View | Graph | os.PathLike[str] | None = None,
    ) -> gstore.Diff:
        """What differs between two revisions, views, graphs, or files given as `pathlib.Path`. None is the head."""
        return history.compare.sides.compare(self._side(old), self._side(new))

    def _side(self, given: RevisionLike | View | Graph | os.PathLike[str] | None) -> history.compare.sides.Side:
        if isinstance(given, os.PathLike):
            return history.compare.sides.file_side(given, self._ops)
        if isinstance(given, View):
            return history.compare.sides.Side(state_of(given), body_of(given))
        view = given.view() if isinstance(given, Graph) else self.view(given)
        return history.compare.sides.Side(state_of(view))

    def tag(self, name: str, revision: RevisionLike | None = None, *, force: bool = False) -> None:
        """Name a revision, by default the head. Only `force` moves a tag that exists."""
        revisions.set_tag(self._database, self._record, name, self._resolve(revision), force)

    def untag(self, name: str) -> None:
        revisions.delete_tag(self._database, self._record, name)

    def fork(
        self, name: str, revision: RevisionLike | None = None, *, message: str | None = None, author: str | None = None
    ) -> Graph:
        """Make a new graph whose revision 1 is a revision of this one. Attributes, tensors and files are shared."""
        history.creation.check_new_name(self._database, name)
        reader = self._reader(revision)
        logged = {"do": "fork", **history.merge.lineage.link_to(reader)}
        entry = history.entries.log_entry(message or f"Fork {self.name}@{reader.revision}", author, [logged])
        return Graph(self._database, history.creation.fork(self._database, name, reader, entry), self._ops)

    def push(
        self,
        target: OpenStore | Target,
        name: str | None = None,
        *,
        create: bool = False,
        force_tags: bool = False,
        lift_rules: bool = False,
    ) -> int | None:
        """Send the revisions and tags that a Store, or the store at a path or URL, lacks.

        Returns the new head there, or None if it lacked no revision. Only `create` makes a store that is not there.
        Raises ConflictError, and sends nothing, if the two histories have diverged. The same goes for a tag that the
        other store has on another revision, unless `force_tags` moves it. Only with `lift_rules` may the result break
        the rules that the graph has there.
        """
        with push_target(target, self._database, create) as database:
            name = self.name if name is None else name
            options = history.push.PushOptions(force_tags, lift_rules)
            return history.push.send(self._database, self._record, database, name, options).revision
