"""Starting from another graph's head, and making this one's own edits again."""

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
from gstore.edit.workspace import Workspace
from gstore.history.compare.variables import content_of
from gstore.history.merge import lineage, node_mapping
from gstore.history.merge_graphs import take_changes
from gstore.history.name_translation import NameTranslator
from gstore.history.own_edits import OwnRevision, own_revisions
from gstore.history.update import become
from gstore.sql.read.revision_reader import RevisionReader, delta_between
from gstore.tf.state import State


def rebase(workspace: Workspace, onto: RevisionReader, skip: list[int]) -> Edit:
    head = workspace.overlay.head.without_lock()
    edit: Edit = {"do": "rebase", **lineage.link_to(onto)}
    if lineage.is_among(lineage.ancestors(head), onto) and not skip:
        return edit
    own = own_revisions(head, lineage.ancestors(onto), skip)
    replay = Workspace(onto, workspace.state.custom_ops)
    chosen: set[str] = set()
    for done, revision in enumerate(own):
        report("Making the edits again", done, len(own))
        with _blaming(head, revision):
            _make_again(replay, revision, chosen)
    workspace.overlay.blobs.update(replay.overlay.blobs)
    workspace.warnings += dict.fromkeys(replay.warnings)
    become(workspace, replay.state)
    workspace.is_worth_a_revision = bool(skip)  # so that later rebases leave those out too
    edit["replayed"] = [lineage.label(each.reader) for each in own]
    if skip:
        edit["skip"] = skip
    return edit


@contextmanager
def _blaming(head: RevisionReader, revision: OwnRevision) -> Iterator[None]:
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


def _make_again(replay: Workspace, revision: OwnRevision, chosen: set[str]) -> None:
    before = revision.reader.at(revision.reader.revision - 1)
    edits = revision.entry.edits
    if edits[0]["do"] in script.HISTORY_STEPS:  # which has no script, so its effect is merged
        to_base = node_mapping.by_pairing(replay.state, before.state(replay.state.custom_ops))
        take_changes(replay, to_base, before, revision.reader, prefer=None)
        return
    # The edits also run on the graph that they were made on, to know what each name meant just then.
    original = Workspace(before, replay.state.custom_ops)
    carrier = NameTranslator(original, replay, node_mapping.by_identity(before, replay.overlay.head), chosen)
    overwrites = _has_overwritten(before, revision.reader)
    again, as_it_was = _Run(replay, overwrites), _Run(original, overwrites)
    for position, edit in enumerate(edits, 1):
        with script.naming(f"edit {position} ({edit['do']})"):
            carried = carrier.carried(edit)
            if edit["do"] == "set_variable":
                replay.warnings += _newer_value(original.state, edit["name"], replay.state, carried["name"], revision)
            again.make(carried)
            if position < len(edits):
                as_it_was.make(edit)
    again.finish()


def _newer_value(old: State, old_name: str, new: State, new_name: str, revision: OwnRevision) -> Iterator[Fault]:
    """A value is set whole, so one that was worked out from the old weights undoes their training since."""
    was, now = old.variables.find(old_name), new.variables.find(new_name)
    if was and now and content_of(old, was) != content_of(new, now):
        problem = f"{lineage.label(revision.reader)} sets all of {now.name!r}, so its newer values are not taken"
        yield warning("value_replaced", problem, advice=Advice("to take them, skip that revision"))


def _has_overwritten(before: RevisionReader, after: RevisionReader) -> bool:
    """Whether a node took the name of one that went. The log does not say if that was by `overwrite`."""
    for changes in delta_between(before, after).bodies.values():
        gone = {old.name for old, new in changes.nodes.values() if old and not new}
        if not gone.isdisjoint(changes.new_names().values()):
            return True
    return False


class _Run:
    """The edits of one revision, as a mutation makes them."""

    def __init__(self, workspace: Workspace, overwrite: bool) -> None:
        self._editor = Editor(workspace, overwrite, CommitResult())
        self._script = script.begin(self._editor)

    def make(self, edit: Edit) -> None:
        script.run_one(self._editor, EditContext(self._editor.workspace, MAIN), self._script, edit)

    def finish(self) -> None:
        self._editor.apply(explicit=False)
        annotate(self._editor.workspace)
