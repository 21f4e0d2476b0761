"""Rebase: starting from another graph's head, and replaying this graph's own edits on it.

The result is what the same work would give on that head, or else there is a conflict.
"""

from collections.abc import Iterator
from dataclasses import replace

from gstore.core.errors import Fault
from gstore.core.reporting import report
from gstore.edit.edit_log import Edit
from gstore.edit.review.before_commit import faults_of_verbs
from gstore.edit.review.size_checks import with_baked_sizes
from gstore.edit.transforms.freezing.signatures import SIGNATURES_DIFFER
from gstore.edit.workspace import Workspace
from gstore.history.attribution import CREDITS
from gstore.history.merge import lineage
from gstore.history.merge.sides import Side
from gstore.history.replay.credits import RebaseCredits
from gstore.history.replay.own_revisions import OwnWork
from gstore.history.replay.replay import Replay
from gstore.history.replay.settlements import Settlements
from gstore.history.update import replace_content
from gstore.sql.read.revision_reader import RevisionReader


def rebase(workspace: Workspace, onto: RevisionReader, skip: list[int], prefer: Side | None) -> Edit:
    """Make the workspace equal to `onto` with the graph's own revisions replayed, and return the edit to log."""
    head = workspace.overlay.head.without_lock()
    edit: Edit = {"do": "rebase", **lineage.link_to(onto)}
    if _builds_on(head, onto) and not skip:
        return edit
    onto.require_values()
    own = OwnWork(head, onto, skip)
    settlements = Settlements(own.rebases, prefer)
    replay = Replay(Workspace(onto, workspace.state.custom_ops), head, settlements)
    authors = RebaseCredits(replay.workspace)
    for done, revision in enumerate(own.revisions):
        report("Making the edits again", done, len(own.revisions))
        with authors.replaying(revision.reader, revision.entry):
            replay.add(revision)
    replay.raise_conflicts()

    result = replay.workspace
    workspace.overlay.blobs.update(result.overlay.blobs)
    workspace.warnings += _remaining_faults(result)
    replace_content(workspace, result.state)
    workspace.rebased = result

    edit["replayed"] = [lineage.label(each.reader) for each in own.revisions]
    edit[CREDITS] = authors.of_rebase(workspace)
    for_later_rebases = {"skip": skip, "settled": settlements.as_json()}
    workspace.commits_if_unchanged = any(for_later_rebases.values())
    return edit | {key: value for key, value in for_later_rebases.items() if value}


def _builds_on(head: RevisionReader, onto: RevisionReader) -> bool:
    """Return whether `onto` is the revision that a graph was last forked from or rebased onto, or has last merged."""
    operations = lineage.operations_in_effect(head).values()
    links = (edit for edit in operations if edit["do"] in ("fork", "merge", "rebase"))
    return next(links, {}).get("digest") == onto.revision_ref.digest


def _remaining_faults(result: Workspace) -> Iterator[Fault]:
    """Yield the faults that the replayed edits have noted, unless later edits have mended them."""
    for fault in dict.fromkeys(with_baked_sizes(result, [*result.warnings, *faults_of_verbs(result)])):
        is_of_removed_nodes = fault.nodes and not result.state.body(fault.function).named(fault.nodes)
        if fault.kind == SIGNATURES_DIFFER:  # the freeze was committed, so this graph has made its choice
            yield replace(fault, severity="warning", advice=None)
        elif fault.severity == "error" or not is_of_removed_nodes:
            yield fault
