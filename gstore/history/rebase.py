"""Rebase: starting from another graph's head, and replaying this graph's own edits on it."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from gstore.core.errors import Advice, ConflictError, Error, Fault, StoreError
from gstore.core.reporting import report, warning
from gstore.core.rows import MAIN
from gstore.edit import script
from gstore.edit.annotating import annotate
from gstore.edit.context import EditContext
from gstore.edit.edit_log import Edit
from gstore.edit.editor import CommitResult, Editor
from gstore.edit.review.loaders import loader_faults
from gstore.edit.review.methods import method_faults
from gstore.edit.side_files import update_side_files
from gstore.edit.transforms.freezing.signatures import SIGNATURES_DIFFER
from gstore.edit.workspace import Workspace
from gstore.history.attribution import CREDITS
from gstore.history.compare.variables import content_of
from gstore.history.merge import lineage, node_mapping
from gstore.history.merge_graphs import merge_changes
from gstore.history.name_translation import NameTranslator
from gstore.history.own_edits import OwnRevision, own_revisions
from gstore.history.rebase_credits import RebaseCredits
from gstore.history.update import replace_content
from gstore.sql.read.revision_reader import RevisionReader, delta_between
from gstore.tf.state import State


def rebase(workspace: Workspace, onto: RevisionReader, skip: list[int]) -> Edit:
    """Make the workspace equal to `onto` with the graph's own revisions replayed, and return the edit to log."""
    head = workspace.overlay.head.without_lock()
    edit: Edit = {"do": "rebase", **lineage.link_to(onto)}
    if lineage.is_among(lineage.ancestors(head), onto) and not skip:
        return edit
    own = own_revisions(head, lineage.ancestors(onto), skip)
    replay = Workspace(onto, workspace.state.custom_ops)
    chosen: set[str] = set()
    authors = RebaseCredits(replay)
    for done, revision in enumerate(own):
        report("Making the edits again", done, len(own))
        with _as_conflicts_of(head, revision), authors.replaying(revision.reader, revision.entry):
            _replay_revision(replay, revision, chosen)
    workspace.overlay.blobs.update(replay.overlay.blobs)
    for fault in dict.fromkeys([*replay.warnings, *loader_faults(replay), *method_faults(replay)]):
        is_settled = fault.kind == SIGNATURES_DIFFER  # the freeze was committed, so this graph has made its choice
        workspace.warnings.append(replace(fault, severity="warning", advice=None) if is_settled else fault)
    replace_content(workspace, replay.state)
    workspace.rebased = replay
    workspace.commits_if_unchanged = bool(skip)  # records the skipped revisions, so that later rebases skip them too
    edit["replayed"] = [lineage.label(each.reader) for each in own]
    edit[CREDITS] = authors.of_rebase(workspace)
    if skip:
        edit["skip"] = skip
    return edit


@contextmanager
def _as_conflicts_of(head: RevisionReader, revision: OwnRevision) -> Iterator[None]:
    """Turn an error in the block into a ConflictError that names the replayed revision.

    A StoreError passes as it is.
    """
    number = revision.entry.number
    if revision.reader.graph == head.graph:
        advice = Advice(f"leave it out with skip=[{number}]", f"leave it out with --skip {number}")
    else:
        advice = Advice(f"rebase {revision.reader.graph.name!r} first, and then this graph onto that")
    try:
        yield
    except StoreError:
        raise
    except Error as error:
        which = f"{lineage.label(revision.reader)} ({revision.entry.message!r:.80}) no longer applies"
        faults = [
            replace(each, kind="conflict", message=f"{which}: {each.message}", advice=advice) for each in error.faults
        ]
        raise ConflictError(*faults, conflicts=getattr(error, "conflicts", ())) from None


def _replay_revision(replay: Workspace, revision: OwnRevision, chosen: set[str]) -> None:
    """Make one revision's edits again in `replay`, with their names translated.

    `chosen` collects the names that the replayed edits give to nodes.
    """
    before = revision.reader.at(revision.reader.revision - 1)
    edits = revision.entry.edits
    if edits[0]["do"] in script.HISTORY_OPERATIONS:  # a history operation has no script, so its effect is merged
        to_base = node_mapping.by_matching(replay.state, before.state(replay.state.custom_ops))
        merge_changes(replay, to_base, before, revision.reader, prefer=None)
        return
    # The edits also run on the graph that they were made on, to know what each name meant just then.
    original = Workspace(before, replay.state.custom_ops)
    mapping = node_mapping.by_identity(before, replay.overlay.head)
    translator = NameTranslator(original, replay, mapping, chosen)
    overwrites = _has_overwritten(before, revision.reader)
    on_new_graph = _EditRunner(replay, overwrites)
    on_old_graph = _EditRunner(original, overwrites)
    for position, edit in enumerate(edits, 1):
        with script.prefixing_errors(f"edit {position} ({edit['do']})"):
            translated = translator.translated(edit)
            if edit["do"] == "set_variable":
                replay.warnings += _replaced_value_warnings(
                    original.state, edit["name"], replay.state, translated["name"], revision
                )
            on_new_graph.run(translated)
            if position < len(edits):
                on_old_graph.run(edit)
    on_new_graph.finish()


def _replaced_value_warnings(
    old: State, old_name: str, new: State, new_name: str, revision: OwnRevision
) -> Iterator[Fault]:
    """Yield a warning if a replayed `set_variable` overwrites values that have changed since the edit was made.

    A variable is set whole, so a value that was computed from the old weights undoes their later training.
    """
    was, now = old.variables.find(old_name), new.variables.find(new_name)
    if was and now and content_of(old, was) != content_of(new, now):
        problem = f"{lineage.label(revision.reader)} sets all of {now.name!r}, so its newer values are not taken"
        yield warning("value_replaced", problem, advice=Advice("to take them, skip that revision"))


def _has_overwritten(before: RevisionReader, after: RevisionReader) -> bool:
    """Return whether a node took the name of a removed one. The log does not record the `overwrite` option."""
    for changes in delta_between(before, after).bodies.values():
        gone = {old.name for old, new in changes.nodes.values() if old and not new}
        if not gone.isdisjoint(changes.new_names().values()):
            return True
    return False


class _EditRunner:
    """A runner of one revision's logged edits, which applies them as a mutation does."""

    def __init__(self, workspace: Workspace, overwrite: bool) -> None:
        self._editor = Editor(workspace, overwrite, CommitResult())
        self._script = script.begin(self._editor)

    def run(self, edit: Edit) -> None:
        """Run one edit on the workspace."""
        script.run_one(self._editor, EditContext(self._editor.workspace, MAIN), self._script, edit)

    def finish(self) -> None:
        """Apply the edits that are still staged, and update the shape annotations and the files beside the model."""
        self._editor.apply(explicit=False)
        annotate(self._editor.workspace)
        update_side_files(self._editor.workspace)
