"""Replaying revisions on a new base, edit by edit."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import astuple, replace

from gstore.core.errors import (
    Advice,
    Conflict,
    ConflictError,
    Error,
    Fault,
    NotFoundError,
    StoreError,
    is_store_failure,
)
from gstore.core.reporting import warning
from gstore.core.rows import MAIN
from gstore.core.values import Origin
from gstore.edit import script
from gstore.edit.all_verbs import VERBS
from gstore.edit.annotating import annotate
from gstore.edit.context import EditContext
from gstore.edit.edit_log import Edit, values_read_by
from gstore.edit.editor import CommitResult, Editor
from gstore.edit.side_files import update_side_files
from gstore.edit.workspace import Workspace
from gstore.history.merge import lineage, node_mapping
from gstore.history.merge.sides import Side, conflict_fault, conflict_text
from gstore.history.merge_graphs import merge_changes
from gstore.history.replay.edit_conflicts import EditConflict, ReplayedEdit, fingerprint, given_name, upstream_namesake
from gstore.history.replay.name_translation import LeftOut, NameTranslator, OwnNames
from gstore.history.replay.own_revisions import OwnRevision
from gstore.history.replay.pairing import Pairing
from gstore.history.replay.settlements import Settlements
from gstore.history.replay.stale_reads import changed_matches, changed_value
from gstore.sql.read.revision_reader import RevisionReader, delta_between

_ADDING = ("add_node", "build")
_NAMING = (*_ADDING, "set_name")
# These edits hold values or choices that a script may have made from what it had read.
_RESTING_ON_READS = (
    *_ADDING,
    "set_attr",
    "set_variable",
    "extend_variable",
    "splice",
    "find_matches",
    "replace_matches",
)


class Replay:
    """A workspace on the new base, into which `add` replays one revision after another.

    Unsettled conflicts gather in `conflicts`, while the replay goes on as if this graph's edits had won.
    """

    def __init__(self, workspace: Workspace, head: RevisionReader, settlements: Settlements) -> None:
        self.workspace = workspace
        self.settlements = settlements
        self.own_names = OwnNames()
        self.conflicts: dict[Conflict, Fault] = {}
        self._head = head
        self._pairing: Pairing | None = None
        self._last_script: str | None = None  # the digest of the last revision, if it was a script

    def add(self, revision: OwnRevision) -> None:
        """Make one revision again. Raise ConflictError if it no longer applies."""
        before = revision.reader.at(revision.reader.revision - 1)
        with self._as_conflict_of(revision):
            if revision.edits[0]["do"] in script.HISTORY_OPERATIONS:
                self._merge_effect(revision, before)
                self._last_script = None
            else:
                _ScriptReplay(self, revision, self._pairing_from(before)).run()
                self._last_script = revision.entry.digest

    def raise_conflicts(self, *more: Fault) -> None:
        """Raise ConflictError if there are unsettled conflicts or further faults."""
        if self.conflicts or more:
            raise ConflictError(*self.conflicts.values(), *more, conflicts=self.conflicts)

    def settle(self, revision: OwnRevision, position: int, conflicts: list[EditConflict]) -> Side:
        """Return the side that wins the conflicts of one edit, and note those that nothing settles."""
        digest = revision.entry.digest
        unsettled = self.settlements.unsettled(digest, conflicts)
        side = self.settlements.settle(digest, position, unsettled) if unsettled else "ours"
        if side is None:
            for each in unsettled:
                self.conflicts.setdefault(each.conflict, self._fault(revision, position, each))
        return side or "ours"

    def _fault(self, revision: OwnRevision, position: int, found: EditConflict) -> Fault:
        """Return the fault that reports a conflict."""
        problem = found.problem or conflict_text(found.conflict)
        skip = self._way_to_skip(revision)
        advice = Advice(
            f'settle it with prefer="ours" or "theirs", or {skip.python}',
            f"settle it with --prefer ours or theirs, or {skip.command or skip.python}",
        )
        message = f"{_title(revision)} conflicts: {_edit_label(revision, position)}: {problem}"
        return conflict_fault(found.conflict, message, advice)

    def _way_to_skip(self, revision: OwnRevision) -> Advice:
        """Return the advice on how to rebase without one revision."""
        number = revision.entry.number
        if revision.reader.graph == self._head.graph:
            return Advice(f"leave it out with skip=[{number}]", f"leave it out with --skip {number}")
        return Advice(f"rebase {revision.reader.graph.name!r} first, and then this graph onto that")

    @contextmanager
    def _as_conflict_of(self, revision: OwnRevision) -> Iterator[None]:
        """Turn an error in the block into a ConflictError that names the revision. The store's errors pass."""
        try:
            yield
        except Error as error:
            if isinstance(error, StoreError) or is_store_failure(error):
                raise
            which, advice = f"{_title(revision)} no longer applies", self._way_to_skip(revision)
            faults = (replace(each, message=f"{which}: {each.message}") for each in error.faults)
            self.raise_conflicts(*(replace(each, kind="conflict", advice=advice) for each in faults))

    def _pairing_from(self, before: RevisionReader) -> Pairing:
        """Return the pairing for a script that was made on `before`. Consecutive revisions share one."""
        then = Workspace(before, self.workspace.state.custom_ops)
        if self._pairing and self._last_script == before.revision_ref.digest:
            self._pairing.go_on_to(then)
        else:
            is_frozen = bool(self._pairing and self._pairing.is_frozen)
            self._pairing = Pairing(then, self.workspace, is_frozen=is_frozen)
            self.own_names.forget_translated()
        return self._pairing

    def _merge_effect(self, revision: OwnRevision, before: RevisionReader) -> None:
        """Merge the effect of a history operation, which has no script. In that merge, "ours" is the new base."""
        workspace = self.workspace
        to_base = node_mapping.by_matching(workspace.state, before.state(workspace.state.custom_ops))
        if self.settlements.is_left_out(revision.entry.digest, 1):
            winner: Side = "theirs"
        else:
            try:
                with workspace.atomic():
                    merge_changes(workspace, to_base, before, revision.reader, prefer=None)
                return
            except ConflictError as error:
                swapped = [replace(each, ours=each.theirs, theirs=each.ours) for each in error.conflicts]
            winner = self.settle(revision, 1, [EditConflict(each, fingerprint(astuple(each))) for each in swapped])
        prefer: Side = "theirs" if winner == "ours" else "ours"
        _, result = merge_changes(workspace, to_base, before, revision.reader, prefer)
        is_update = revision.edits[0]["do"] == "update"  # which brings a whole model on any base
        if winner == "ours" and result.takes_whole and not is_update:
            raise ConflictError.of("conflict", "it could only be kept with the whole model of that time")


def _title(revision: OwnRevision) -> str:
    """Return a revision's name and message, for an error."""
    return f"{lineage.label(revision.reader)} ({revision.entry.message!r:.80})"


def _edit_label(revision: OwnRevision, position: int) -> str:
    """Return the words for one edit of a revision. Positions count from 1."""
    return f"edit {position} ({revision.edits[position - 1]['do']})"


class _ScriptReplay:
    """The replay of one revision's edits."""

    def __init__(self, replay: Replay, revision: OwnRevision, pairing: Pairing) -> None:
        self._replay = replay
        self._revision = revision
        self._pairing = pairing
        self._edits = revision.edits
        self._committed = revision.reader.state(pairing.now.state.custom_ops)
        gives_names = any(edit["do"] in _NAMING for edit in self._edits)
        overwrite = gives_names and _has_overwritten(pairing.then.overlay.head, revision.reader)
        self._then = Editor(pairing.then, overwrite, CommitResult())
        self._now = Editor(pairing.now, overwrite, CommitResult())
        self._scripts = {editor: script.begin(editor) for editor in (self._then, self._now)}
        # An edit without arguments needs nothing of the old graph, which can therefore stop before the last with any.
        with_names = [position for position, edit in enumerate(self._edits, 1) if edit.keys() != {"do"}]
        self._last_with_names = max(with_names, default=0)
        self._added: list[int | None] = []
        self._stale: list[EditConflict] = []  # what the script has looked at so far, and is different now
        self._newly_left_out: list[int] = []  # by position

    def run(self) -> None:
        """Replay the edits, and end as a mutation does."""
        for position, edit in enumerate(self._edits, 1):
            with script.prefixing_errors(_edit_label(self._revision, position)):
                self._replay_edit(position, edit)
        self._now.apply(explicit=False)
        annotate(self._now.workspace)
        update_side_files(self._now.workspace)
        if self._newly_left_out:
            first, *others = self._newly_left_out
            edits = _edit_label(self._revision, first) + (f" and {len(others):,} more" if others else "")
            problem = f"the other graph is preferred, so {_title(self._revision)} is made again without {edits}"
            self._now.workspace.warnings.append(warning("left_out", problem))

    def _replay_edit(self, position: int, edit: Edit) -> None:
        """Make one edit on the new graph, or leave it out, and make it on the old graph."""
        is_staged = VERBS[edit["do"]].is_staged
        if not is_staged:
            self._then.apply(explicit=False)
            self._now.apply(explicit=False)
        self._note_what_was_read(edit)
        if is_staged:
            self._run(self._then, edit)

        translated = self._to_make(position, edit)
        if edit["do"] in _ADDING:
            self._added.append(len(self._now.handles) if translated else None)
        if translated:
            self._run(self._now, translated)
        else:
            self._leave_out(edit)
        if edit["do"] == "splice":
            self._replay.own_names.spliced_scopes += (edit["prefix"].removesuffix("/") + "/",)

        if not is_staged and position < self._last_with_names:
            self._run(self._then, edit)
        self._pairing.note_edit(edit["do"])

    def _note_what_was_read(self, edit: Edit) -> None:
        """Note the values and matches that the script has looked at just before an edit, if they have changed."""
        reads = values_read_by(edit)
        if reads:
            names = self._translator({"do": edit["do"]})
            self._stale += filter(None, (changed_value(names, read) for read in reads))
        if edit["do"] == "find_matches":
            with suppress(NotFoundError):  # the edit itself reports a function that is gone
                self._stale += changed_matches(self._translator(edit), edit["pattern"])

    def _to_make(self, position: int, edit: Edit) -> Edit | None:
        """Return an edit with its names translated, or None if it is to be left out."""
        settlements, digest = self._replay.settlements, self._revision.entry.digest
        if settlements.is_left_out(digest, position):
            return None
        try:
            names = self._translator(edit)
            step = ReplayedEdit(names, names.translated(), self._then, self._now, self._committed)
        except LeftOut:
            return None
        except NotFoundError:
            if settlements.settle(digest, position, []) != "theirs":
                raise
            self._newly_left_out.append(position)
            return None

        rests_on = self._stale if edit["do"] in _RESTING_ON_READS else []
        if self._replay.settle(self._revision, position, step.conflicts() + rests_on) == "theirs":
            self._newly_left_out.append(position)
            return None
        rests_on.clear()  # each is now reported or settled
        if edit["do"] in _NAMING and (namesake := upstream_namesake(step)):
            self._run(self._now, {"do": "remove_node", "function": names.body, "node": namesake.name})
        return step.translated

    def _leave_out(self, edit: Edit) -> None:
        """Leave the new graph as if an edit had never been made, and note the nodes that it then lacks."""
        names_a_new_node = edit["do"] in _ADDING or (edit["do"] == "set_name" and isinstance(edit["node"], int))
        with suppress(NotFoundError):
            names = self._translator(edit)
            if names_a_new_node:
                self._keep_namesake(names, given_name(edit))
            elif edit["do"] == "replace_matches":
                made = [Origin(names.body, name) for each in edit["replacements"] for name in each["made"]]
                self._remove_added(names.body, made)

    def _keep_namesake(self, names: NameTranslator, name: str) -> None:
        """Keep the other side's node under a name that a left-out edit gives, or else note that the name is unused."""
        row = self._now.workspace.state.body(names.body).node(names.new_name(name))
        if row:
            self._now.staging.draft(names.body, row).removed = False
        else:
            names.own.left_out.add(Origin(names.body, name))

    def _remove_added(self, body: str, places: list[Origin]) -> None:
        """Remove those of some nodes that the replay has added."""
        own = self._replay.own_names
        added = [own.given[place] for place in places if place in own.given and place not in own.left_out]
        own.left_out.update(places)
        self._run(self._now, {"do": "remove", "function": body, "nodes": added})

    def _translator(self, edit: Edit) -> NameTranslator:
        """Return the translator of an edit's names."""
        return NameTranslator(self._pairing, self._replay.own_names, self._added, edit)

    def _run(self, editor: Editor, edit: Edit) -> None:
        """Run one edit on one of the two graphs."""
        script.run_one(editor, EditContext(editor.workspace, MAIN), self._scripts[editor], edit)


def _has_overwritten(before: RevisionReader, after: RevisionReader) -> bool:
    """Return whether a node took the name of a removed one. The log does not record the `overwrite` option."""
    for changes in delta_between(before, after).bodies.values():
        gone = {old.name for old, new in changes.nodes.values() if old and not new}
        if not gone.isdisjoint(changes.new_names().values()):
            return True
    return False
