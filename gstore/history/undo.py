"""Revert and restore. Both make a new revision, and neither rewrites history."""

from collections.abc import Iterator
from dataclasses import replace

from gstore.core.reader import renaming_between
from gstore.diffs.differences import differences
from gstore.edit.annotating import annotate
from gstore.edit.conflicts import conflicts
from gstore.edit.workspace import Workspace
from gstore.errors import Advice, ConflictError, Fault, MutationError
from gstore.history.merge import Merged, merge
from gstore.pairing.states import Pairing
from gstore.sql import changes
from gstore.sql.reads import RevisionReader, delta_between

_REVERT_THAT_FIRST = Advice("revert that first")
_LATER_WORK_FIRST = Advice("revert the later work first, or restore an earlier revision")


def restore(workspace: Workspace, revision: int) -> None:
    """Make the graph equal to a revision, unless it exports the same already."""
    head = workspace.overlay.head
    then = head.at(revision)
    target = then.state(workspace.state.custom_ops)
    if differences(Pairing(workspace.head_state, target)):  # ids may differ where the exports do not
        workspace.apply(delta_between(head, then), source=target)


def revert(workspace: Workspace, revision: int) -> None:
    """Undo one revision: merge the one before it into the head, with itself as the base."""
    if revision == 1:
        advice = Advice("drop the graph instead")
        raise MutationError.of("ill_formed", "revision 1 made the graph, and there is nothing before it", advice=advice)
    head = workspace.overlay.head
    ops = workspace.state.custom_ops
    before = head.at(revision - 1).state(ops)
    merged = merge(base=head.at(revision).state(ops), ours=workspace.head_state, theirs=before)
    faults = list(_collision_faults(head, revision, merged))
    if faults:
        raise ConflictError(*faults)
    try:
        workspace.apply(merged.delta, source=before)
    except MutationError as error:
        raise ConflictError(*(_as_conflict(fault, revision) for fault in error.faults)) from None
    if revision != head.revision:  # the result is new, and is no earlier revision
        annotate(workspace)


def _collision_faults(head: RevisionReader, revision: int, merged: Merged) -> Iterator[Fault]:
    why = f"so revision {revision} cannot be undone"
    undone = head.at(revision)
    names_then = renaming_between(undone, head)
    for body in dict.fromkeys(collision.body for collision in merged.collisions):
        nodes = {collision.node for collision in merged.collisions if collision.body == body}
        rows = undone.body(names_then.old(body)).numbered(nodes) + head.body(body).numbered(nodes)
        latest_names = {row.id: row.name for row in rows}
        last_touched = changes.last_touched(head.reads, head.body_id(body), revision, head.revision)
        revisions = {name: last_touched[node] for node, name in latest_names.items()}
        yield from conflicts(head, body, revisions, why, _REVERT_THAT_FIRST)
    for part in merged.colliding_parts:
        yield Fault("conflict", f"{part} changed again after revision {revision}", advice=_LATER_WORK_FIRST)


def _as_conflict(fault: Fault, revision: int) -> Fault:
    message = f"later work stands in the way of undoing revision {revision}: {fault.message}"
    return replace(fault, kind="conflict", message=message, advice=_LATER_WORK_FIRST)
