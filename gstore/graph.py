"""One graph in a store, with its history."""

import os
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from typing import Any

from gstore.core import parts
from gstore.core.rows import MAIN, Delta
from gstore.edit import commit, update
from gstore.edit.editor import Editor
from gstore.edit.mutation import Mutation
from gstore.edit.overlay import Overlay
from gstore.edit.workspace import Workspace
from gstore.errors import MutationError
from gstore.formats.model import Model
from gstore.formats.read import read_model
from gstore.formats.sources import Source
from gstore.history import log, revisions, undo
from gstore.history.compare import compare
from gstore.history.diff import Diff
from gstore.history.log import Blame
from gstore.history.revisions import RevisionLike, When
from gstore.reporting import warn
from gstore.sql import catalog
from gstore.sql.catalog import GraphRecord
from gstore.sql.connect import connect
from gstore.sql.database import Anchor, AnchoredReads, Database, Options
from gstore.sql.location import InMemory
from gstore.sql.reads import RevisionReader, delta_between, graph_key
from gstore.system.collector import collector_paused
from gstore.tf.ops.registry import CustomOps
from gstore.values import Revision
from gstore.view import View, state_of


class Graph:
    """A named graph. Wherever a revision is asked for, a number, a tag or a date will do.

    The methods that commit return the new revision's number, or None if nothing changed.
    """

    def __init__(self, database: Database, record: GraphRecord, ops: CustomOps) -> None:
        self._database, self._record, self._ops = database, record, ops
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
        catalog.head(self._reads, self._record)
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
        if isinstance(base, View) and (state_of(base).identity.graph != self._identity or base.revision is None):
            raise MutationError.of("ill_formed", f"base must be a committed view of the graph {self.name!r}")
        anchor: Anchor | None
        if isinstance(base, View):
            reader = state_of(base).reader
            assert isinstance(reader, RevisionReader)
            anchor = reader.anchor
        else:
            anchor = None if base is None else self._resolve(base)
        number = anchor.revision if anchor else None
        entry = commit.log_entry(message, author)
        options = {"overwrite": overwrite, "checked": check, "dry_run": dry_run}
        with commit.editing(
            self._database, self._record, self._ops, entry, anchor=anchor, base=number, **options
        ) as editor:
            yield Mutation(editor)

    @contextmanager
    def _history_step(
        self, message: str, author: str | None, edit: dict[str, Any], anchor: Anchor | None = None
    ) -> Iterator[Editor]:
        entry = commit.log_entry(message, author)
        with (
            commit.editing(self._database, self._record, self._ops, entry, anchor=anchor, advise=False) as editor,
            collector_paused(),
        ):
            yield editor
            editor.journal.applied.append(edit)

    def _go_back(
        self, undoing: Callable[[Workspace, int], None], revision: RevisionLike, message: str | None, author: str | None
    ) -> int | None:
        anchor = self._resolve(revision)
        number, verb = anchor.revision, undoing.__name__
        title = message or f"{verb.title()} revision {number}"
        with self._history_step(title, author, {"do": verb, "revision": number}, anchor) as editor:
            undoing(editor.workspace, number)
        return editor.revision

    def revert(self, revision: RevisionLike, *, message: str | None = None, author: str | None = None) -> int | None:
        """Undo one revision as a new one. Raises ConflictError where later work stands in the way."""
        return self._go_back(undo.revert, revision, message, author)

    def restore(self, revision: RevisionLike, *, message: str | None = None, author: str | None = None) -> int | None:
        """Make the head equal to an old revision, as a new one."""
        return self._go_back(undo.restore, revision, message, author)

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
    ) -> int | None:
        """Commit a file that another tool edited as the next revision, storing only what differs.

        The options are those of `Store.load`.
        """
        model = read_model(source, format=format, meta_graph=meta_graph, repair=repair, follow_links=follow_links)
        with self._history_step(message or model.title("Update from"), author, model.log_edit("update")) as editor:
            update.update(editor.workspace, model)
        for repaired in model.repair_warnings():
            warn(repaired)
        return editor.revision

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
        return log.log(self._reader(None), node, function, author, message, since, until, limit)

    def revision(self, revision: RevisionLike | None = None) -> Revision:
        """One entry of the log."""
        reader = self._reader(revision)
        return next(catalog.read_log(reader.reads, self._record, [reader.revision]))

    def blame(self, node: str, revision: RevisionLike | None = None, *, function: str = MAIN) -> dict[str, Blame]:
        """For "name", "op", "device", each "input 0" and "control x", and each "attr T": who last set it."""
        return log.blame(self._reader(revision), function, node)

    def diff(
        self,
        old: "RevisionLike | View | Graph | os.PathLike[str] | None" = None,
        new: "RevisionLike | View | Graph | os.PathLike[str] | None" = None,
    ) -> Diff:
        """What differs between two revisions, views, graphs, or files given as `pathlib.Path`. None is the head."""
        with collector_paused():
            before, after = (self._side(each) for each in (old, new))
            return compare(state_of(before), state_of(after), self._delta(before, after))

    def _side(self, given: Any) -> View:
        if isinstance(given, os.PathLike):
            scratch = connect(InMemory(), Options(timeout=0, readonly=False, create=True, cache_bytes=2**62))
            record = commit.create(scratch, "file", read_model(given, repair=True), commit.log_entry("", None))
            return Graph(scratch, record, self._ops).view()
        return given if isinstance(given, View) else given.view() if isinstance(given, Graph) else self.view(given)

    def _delta(self, before: View, after: View) -> Delta | None:
        """The rows that differ, if both views are of this graph."""
        start, end = state_of(before).reader, state_of(after).reader
        base = end.base if isinstance(end, Overlay) else end
        if state_of(before).identity.graph != state_of(after).identity.graph or not (
            isinstance(start, RevisionReader) and isinstance(base, RevisionReader)
        ):
            return None
        delta = delta_between(start, base)
        return delta.then(end.delta) if isinstance(end, Overlay) else delta

    def tag(self, name: str, revision: RevisionLike | None = None, *, force: bool = False) -> None:
        """Name a revision, by default the head. Only `force` moves a tag that exists."""
        revisions.set_tag(self._database, self._record, name, self._resolve(revision), force)

    def untag(self, name: str) -> None:
        revisions.set_tag(self._database, self._record, name, None)

    def fork(
        self, name: str, revision: RevisionLike | None = None, *, message: str | None = None, author: str | None = None
    ) -> "Graph":
        """Make a new graph whose revision 1 is a revision of this one. Attributes, tensors and files are shared."""
        commit.check_new_name(self._database, name)
        reader = self._reader(revision)
        model = Model(
            {body: reader.body(body).columns() for body in (MAIN, *reader.functions())},
            {key: digest for key, digest in reader.parts().items() if not key.startswith(parts.ORDER)},
        )
        edit = {
            "do": "fork",
            "graph": self.name,
            "revision": reader.revision,
            "digest": reader.anchor.digest,
        }
        entry = commit.log_entry(message or f"Fork {self.name}@{reader.revision}", author, [edit])
        return Graph(self._database, commit.create(self._database, name, model, entry, fork_of=reader), self._ops)
