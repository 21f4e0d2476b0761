"""`Graph`: one graph in a store, with its history."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from datetime import timedelta

import gstore
from gstore import analysis, api, edit, formats, history, running, sql, tf
from gstore.api.history_operations import HistoryOperation, HistoryOperations, Preview
from gstore.api.other_store import OpenStore, push_target
from gstore.api.tables import Log
from gstore.api.view import View, body_of, state_of
from gstore.core.errors import FormatError, MutationError, NotFoundError
from gstore.core.limits import RUN_SECONDS
from gstore.core.rows import MAIN
from gstore.core.system.collector import collector_paused
from gstore.core.values import Revision
from gstore.history.revisions import RevisionLike, When
from gstore.sql import catalog
from gstore.sql.engines.location import Target
from gstore.sql.identity_check import RevisionRef
from gstore.sql.read.revision_reader import RevisionReader, graph_key


class Graph(HistoryOperations[int | None]):
    """A named graph in a store, with all its revisions. Get one from `store[name]` or `Store.load`.

    Wherever a method takes a revision, it accepts a number, a tag or a date, and None means the head. The methods that
    commit a change from the history, such as `revert` and `merge`, return the new revision's number, or None if nothing
    changed.

    A date means the revision that was the head at the end of the period that it spells: "2026-03-01" is that whole day,
    and "2026-03-01T14:30" is that minute. Text without a zone is in UTC, while a naive `datetime` is in local time. A
    `Revision` object is accepted only by the graph that it came from, or by a pushed or pulled copy of that graph.
    """

    @property
    def name(self) -> str:
        """The graph's name in its store."""
        return self._record.name

    @property
    def head(self) -> int:
        """The number of the latest revision. A load is revision 1."""
        return self._resolve(None).revision

    @property
    def forked_from(self) -> str | None:
        """The revision that this graph was forked from, as "name@revision", or None if it is not a fork."""
        return history.merge.lineage.origin_label(self._reader(1)) if self._record.origin else None

    @property
    def tags(self) -> dict[str, int]:
        """The graph's tags, as a dict from each tag's name to its revision number."""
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
        """The key that identifies this graph and its store, for equality and hashing."""
        return graph_key(self._database, self._record)

    def view(self, revision: RevisionLike | None = None) -> View:
        """Return a view of the graph at a revision, by default the head.

        The view stays the same whatever is committed later.
        """
        return View(self._reader(revision).state(self._ops))

    @contextmanager
    def mutate(
        self,
        message: str = "",
        *,
        author: str | None = None,
        base: View | RevisionLike | None = None,
        overwrite: bool = False,
        check: bool | None = None,
        dry_run: bool = False,
        metadata: sql.metadata.Metadata | None = None,
    ) -> Iterator[gstore.Mutation]:
        """Open a `Mutation`, to edit the graph in one transaction that holds its write lock.

        Use it in a `with` block. Leaving the block applies what is staged and commits one revision, which is logged
        with `message`, `author` and `metadata`. If nothing changed, no revision is made, and `metadata` goes to the
        head. An exception rolls everything back, and so does `dry_run`. Inside the block, `graph.diff(None, m.view)`
        shows what has been applied.

        With `base`, writing a node or a variable that changed after that view or revision raises ConflictError. What
        the mutation only reads is not compared. With `overwrite`, a node that takes the name of an untouched node
        replaces that node.

        The commit is checked: it raises MutationError if it adds an error, or an op, attribute, device or name that
        TensorFlow would not accept. Faults that the graph already had never block it. `check=False` keeps only the
        conditions that `Mutation.apply` lists. That is the default for a graph that began empty, and for its forks.
        """
        base_ref = self._base_revision_ref(base)
        review = edit.review.before_commit.ReviewOptions(self._is_checked(check))
        options = edit.commit.CommitOptions(
            base_ref, overwrite, dry_run, review, metadata=sql.metadata.checked(metadata)
        )
        entry = history.entries.log_entry(message, author)
        mutation_class = api.mutation.Mutation  # imported now, and not while other writers wait
        with edit.commit.editing(self._database, self._record, self._ops, entry, options) as editor:
            yield mutation_class(editor, edit.context.EditContext(editor.workspace, MAIN))

    def _base_revision_ref(self, base: View | RevisionLike | None) -> RevisionRef | None:
        """Resolve the `base` of a mutation. Raise if it is a view of anything but a revision of this graph."""
        if base is None:
            return None
        if not isinstance(base, View):
            return self._resolve(base)
        state = state_of(base).stored
        if state.identity.graph != self._identity or not isinstance(state.reader, RevisionReader):
            raise MutationError.of("ill_formed", f"base must be a committed view of the graph {self.name!r}")
        return state.reader.revision_ref

    @property
    def preview(self) -> Preview:
        """A `Preview` of this graph, for dry runs of history operations.

        For example, `graph.preview.update(path)` returns the Diff that `graph.update(path)` would commit.
        """
        return Preview(self._database, self._record, self._ops)

    def _perform(self, operation: HistoryOperation) -> int | None:
        """Commit a history operation. Return the new revision's number, or None if nothing changed."""
        entry = history.entries.log_entry(operation.message, operation.author)
        editing = edit.commit.editing(self._database, self._record, self._ops, entry, operation.options)
        with editing as editor, collector_paused():
            logged = operation.make_change(editor.workspace)
            editor.log.add_applied(logged)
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
    ) -> Log:
        """Return the graph's revisions, newest first, or only those that pass the given filters.

        `node` and `variable` select the revisions that changed that node or variable. Both are followed through
        renames, and may have been removed since. `function` names the function that holds `node`.

        `author` and `message` match any part of the text, ignoring case. `since` and `until` bound the time of the
        commit, and `limit` bounds the number of revisions returned.

        The filters also find work that was merged, picked or rebased in. Each such change is an entry of its own, with
        its author, message and `source`, and the number of the revision that brought it in.
        """
        head = self._reader(None)
        with self._resolved_body(head, function, may_be_gone=True) as body:
            wanted = history.log.LogFilter(node, body, variable, author, message, since, until)
            return Log(self._with_notes(history.log.log(head, self._ops, wanted, limit)))

    @contextmanager
    def _resolved_body(self, reader: RevisionReader, function: str, may_be_gone: bool = False) -> Iterator[str]:
        """Yield the full name of the body that a user calls `function`.

        If the block fails to find a node there, the error says which body has it. With `may_be_gone`, the function may
        have been renamed or removed since.
        """
        state = reader.state(self._ops)
        latest_name = history.log.latest_function_name(reader, function) if may_be_gone and function != MAIN else None
        body = latest_name or tf.function_names.resolve_body(state, function)
        try:
            yield body
        except NotFoundError as error:
            analysis.flat.elsewhere.raise_with_location(error, state, body, use="function={!r}")

    def revision(self, revision: RevisionLike | None = None) -> Revision:
        """Return the log entry of one revision, by default the head."""
        reader = self._reader(revision)
        [entry] = self._with_notes(list(catalog.read_log(reader.reads, self._record, [reader.revision])))
        return entry

    def _with_notes(self, entries: list[Revision]) -> list[Revision]:
        """Return log entries with their metadata and their expiry."""
        return sql.metadata.with_notes(self._reads, self._record, entries)

    def annotate(
        self, metadata: sql.metadata.Metadata, rev: RevisionLike | None = None, *, author: str | None = None
    ) -> None:
        """Give a revision, by default the head, more metadata: text, numbers and booleans by key. None removes a key.

        No digest changes. The store keeps who set each value and when, and the values that it replaced.
        """
        noted = sql.metadata.checked(metadata)
        history.tags.annotate(
            self._database, self._record, self._resolve(rev), noted, history.entries.author_of(author)
        )

    def expire(
        self,
        keep_last: int | None = None,
        keep_within: timedelta | str | None = None,
        dry_run: bool = False,
        *,
        only: Collection[int] | None = None,
        author: str | None = None,
    ) -> gstore.Expiry:
        """Free the values of the tensors of old revisions for good, and return an `Expiry` that says which they were.

        The last `keep_last` revisions are kept, and so are those of the time `keep_within`, such as "30d". Give at
        least one of the two. The head, a tagged revision and one that a later merge or rebase needs are always kept.
        With `only`, so are all but those revisions, such as the ones that a `dry_run` has listed.

        An expired revision keeps its nodes, log entry, metadata and digest. Asking for its values raises NotFoundError.
        """
        retention = history.expiry.Retention.of(keep_last, keep_within, only)
        if dry_run:
            return history.expiry.preview(self._database, self._record, retention)
        return history.expiry.expire(self._database, self._record, retention, history.entries.author_of(author))

    def blame(
        self, node: str, revision: RevisionLike | None = None, *, function: str = MAIN
    ) -> dict[str, gstore.Blame]:
        """Return the revision that last set each field of a node, as of `revision`.

        The keys are "name", "op" and "device", and one such as "input 0", "control x" or "attr T" for each input and
        attribute. `function` names the function that holds the node.

        A change that came in by a merge, cherry-pick or rebase is credited to its own author. Blame also sees through a
        fork, while the graph that was forked is in the store, and through a freeze: a frozen constant is credited to
        whoever last set the variable. Of merges that release 1.1 made, only the authors of nodes' fields are known.
        """
        reader = self._reader(revision)
        with self._resolved_body(reader, function) as body:
            blamed = history.blame.blame(reader, self._ops, body, node)
        entries = self._with_notes([each.revision for each in blamed.values()])
        return {field: replace(blamed[field], revision=entry) for field, entry in zip(blamed, entries, strict=True)}

    def diff(
        self,
        old: RevisionLike | View | Graph | os.PathLike[str] | None = None,
        new: RevisionLike | View | Graph | os.PathLike[str] | None = None,
    ) -> gstore.Diff:
        """Return what differs between `old` and `new`.

        Each side is a revision of this graph, a view, another graph, a URL, or a file given as a `pathlib.Path`. None
        means this graph's head.
        """
        old_side = self._diff_side(old)
        new_side = self._diff_side(new)
        return history.compare.sides.compare(old_side, new_side)

    def _diff_side(self, given: RevisionLike | View | Graph | os.PathLike[str] | None) -> history.compare.sides.Side:
        """Turn an argument of `diff` into one side of the comparison."""
        sides = history.compare.sides
        if isinstance(given, os.PathLike) or (isinstance(given, str) and formats.paths.is_url(given)):
            return sides.file_side(given, self._ops, state_of(self.view()).meta_graph.tags)
        if isinstance(given, View):
            return sides.Side(state_of(given), body_of(given))
        view = given.view() if isinstance(given, Graph) else self.view(given)
        return sides.Side(state_of(view))

    def bisect(
        self,
        good: RevisionLike,
        bad: RevisionLike | None = None,
        feeds: running.feeds.Feeds | None = None,
        *,
        signature: str | None = None,
        rtol: float = 1e-4,
        atol: float = 1e-6,
        keys: Mapping[str, str] | None = None,
        seed: int = 0,
        trust: bool = False,
        timeout: float = RUN_SECONDS,
    ) -> Revision | None:
        """Return the first revision whose outputs differ from those of `good`, or None if those of `bad` do not.

        `bad` is the head by default. A revision that cannot be run on the inputs counts as different, and expired
        revisions are passed over. The range is halved at each step, so a change that was undone again may be missed.
        The other arguments are those of `gstore.compare`, and it needs the `run` extra.
        """
        first, last = (self._resolve(revision).revision for revision in (good, bad))
        if first > last:
            raise FormatError.of("bad_number", f"the good revision {first} is later than the bad revision {last}")
        expired = set(sql.notes.expired_revisions(self._reads, self._record)) - {first, last}
        numbers = [number for number in range(first, last + 1) if number not in expired]
        options = running.comparison.CompareOptions.of(signature, rtol, atol, keys, seed, trust, timeout)
        found = running.bisect.first_changed(lambda number: state_of(self.view(number)), numbers, feeds, options)
        return None if found is None else self.revision(found)

    def tag(self, name: str, revision: RevisionLike | None = None, *, force: bool = False) -> None:
        """Give a name to a revision, by default the head. The name cannot look like a number or a date.

        A tag that is already on another revision is moved only with `force`; otherwise this raises StoreError.
        """
        history.tags.set_tag(self._database, self._record, name, self._resolve(revision), force)

    def untag(self, name: str) -> None:
        """Remove a tag. Raises NotFoundError if the graph has no such tag."""
        history.tags.delete_tag(self._database, self._record, name)

    def fork(
        self, name: str, revision: RevisionLike | None = None, *, message: str | None = None, author: str | None = None
    ) -> Graph:
        """Create and return a new graph whose revision 1 equals a revision of this one, by default the head.

        The two graphs share the stored attributes, tensors and files.
        """
        history.creation.check_new_name(self._database, name)
        reader = self._reader(revision)
        logged = {"do": "fork", **history.merge.lineage.link_to(reader)}
        logged[history.free_form.FREE_FORM] = self._is_free_form
        logged[history.edit_runs.EDITED] = history.edit_runs.has_edits(reader)
        message = message or f"Fork {self.name}@{reader.revision}"
        entry = history.entries.log_entry(message, author, [logged])
        record = history.creation.fork(self._database, name, reader, entry)
        return Graph(self._database, record, self._ops)

    def push(
        self,
        target: OpenStore | Target,
        name: str | None = None,
        *,
        create: bool = False,
        force_tags: bool = False,
        lift_rules: bool = False,
    ) -> int | None:
        """Send another store the revisions, tags and metadata of this graph that it lacks.

        `target` is a Store, or the path or URL of one. A store that is not there is made only with `create`. `name` is
        the graph's name there. By default that is the same as here, or the name from before a renaming. Returns the new
        head there, or None if it lacked no revision.

        Raises ConflictError, and sends nothing, if the two histories have diverged. The same goes for a tag that the
        other store has on another revision, unless `force_tags` moves it. Only with `lift_rules` may the result lift
        or break the rules that the graph has there.

        The receiver works out every digest again from what arrived. The transfer is one transaction, so one that fails
        or is killed leaves no trace. Deleted tags are not passed on. Where both stores have a key of metadata, the
        later value wins.
        """
        with push_target(target, self._database, create) as database:
            options = history.push.PushOptions(force_tags, lift_rules)
            sent = history.push.send(self._database, self._record, database, name, options)
            return sent.revision
