"""Revert and restore. Both make a new revision, and neither rewrites history."""

from collections import defaultdict

from gstore.core.delta import Delta
from gstore.core.errors import Advice, Conflict, ConflictError, Fault, MutationError
from gstore.core.reader import renaming_between
from gstore.edit.conflicts import conflicts
from gstore.edit.edit_log import Edit
from gstore.edit.replacing import replace_inputs
from gstore.edit.workspace import Workspace
from gstore.history.compare.differences import differences
from gstore.history.compare.matching import Matching
from gstore.history.expired_values import refuse_expired_values
from gstore.history.merge.branches import branch_delta
from gstore.history.merge.lineage import operations_in_effect
from gstore.history.merge.sides import MergeConflict, conflict_fault, subject_of
from gstore.history.merge.three_way import three_way
from gstore.sql.read import changes
from gstore.sql.read.revision_reader import RevisionReader, delta_between
from gstore.tf.parts import RULES

_REVERT_THAT_FIRST = Advice("revert that first")
_LATER_WORK_FIRST = Advice("revert the later work first, or restore an earlier revision")


def restore(workspace: Workspace, revision: int) -> Edit:
    """Make the graph equal to a revision, unless it exports the same already."""
    head = workspace.overlay.head
    then = head.at(revision)
    target = then.state(workspace.state.custom_ops)
    if differences(Matching(workspace.head_state, target)):  # a delta alone may hold only other ids
        delta = delta_between(head, then)
        delta.parts.pop(RULES.key, None)  # a restore keeps the head's rules
        workspace.apply(delta, source=target)
        refuse_expired_values(workspace, then)
    return {"do": "restore", "revision": revision}


def revert(workspace: Workspace, revision: int) -> Edit:
    """Undo one revision: merge the one before it into the head, with itself as the base."""
    if revision == 1:
        advice = Advice("drop the graph instead")
        raise MutationError.of("ill_formed", "revision 1 made the graph, and there is nothing before it", advice=advice)
    head = workspace.overlay.head
    base, before = (workspace.branch(head.at(number)) for number in (revision, revision - 1))
    _follow_nodes_added_again(base, before, workspace)
    found = three_way(workspace, base, before, prefer="ours", check=False).conflicts
    if found:
        faults = _revert_faults(head, revision, found)
        raise ConflictError(*faults, conflicts=[each.conflict for each in found])
    refuse_expired_values(workspace, before.overlay.head)
    undone = operations_in_effect(head).get(revision, {})
    workspace.commits_if_unchanged = "skip" in undone or "settled" in undone  # a rebase's choices are undone with it
    return {"do": "revert", "revision": revision}


def _follow_nodes_added_again(base: Workspace, before: Workspace, head: Workspace) -> None:
    """Give each node that `base` has added, and that was later removed and added again, the id that it has at the head.

    Otherwise the revert would take the node for gone, and leave it in.
    """
    head_names = renaming_between(base.overlay, head.overlay)
    delta = Delta()
    for name, body_changes in branch_delta(before, base).bodies.items():
        added = {new.name: new for old, new in body_changes.nodes.values() if new and not old}
        if not added:
            continue
        then, now = base.overlay.body(name), head.overlay.body(head_names.new(name))
        namesakes = [row for row in now.named(added) if row.id != added[row.name].id]
        still_there = {row.id for row in now.numbered([added[row.name].id for row in namesakes])}
        older = {row.id for row in then.numbered([row.id for row in namesakes])}
        for row in namesakes:
            old = added[row.name]
            if old.id not in still_there and row.id not in older:
                delta.bodies[name].nodes.put(old.id, old, None)
                delta.bodies[name].nodes.put(row.id, None, old._replace(id=row.id))
                inputs = then.inputs([old.id])
                replace_inputs(delta.bodies[name], inputs, [edge._replace(dst=row.id) for edge in inputs])
    base.apply_unchecked(delta)


def _revert_faults(head: RevisionReader, revision: int, found: list[MergeConflict]) -> list[Fault]:
    """Return the faults that explain why a revision cannot be reverted.

    Each says who changed a conflicting node since, or else what is wrong. The store is asked once for each body.
    """
    storage_names = {key.storage_name for _, key, _ in found if key}
    bodies = {storage_name: head.storage_names().new(storage_name) for storage_name in storage_names}
    last_touched = {
        storage_name: changes.last_touched(head.reads, head.body_id(body), revision, head.revision)
        for storage_name, body in bodies.items()
    }

    changed_in: dict[str, dict[str, int]] = defaultdict(dict)  # by body and name
    others = []
    for conflict, key, problem in found:
        if key and conflict.node and key.id in last_touched[key.storage_name]:
            changed_in[bodies[key.storage_name]][conflict.node] = last_touched[key.storage_name][key.id]
        else:
            others.append(_later_work_fault(revision, conflict, problem))

    faults = []
    for body, revisions in changed_in.items():
        faults += conflicts(head, body, revisions, f"so revision {revision} cannot be undone", _REVERT_THAT_FIRST)
    return faults + list(dict.fromkeys(others))


def _later_work_fault(revision: int, conflict: Conflict, problem: str) -> Fault:
    """Return the fault for a revert's conflict that cannot be traced to a later change of one node."""
    if problem:
        message = f"later work stands in the way of undoing revision {revision}: {problem}"
    else:
        message = f"{subject_of(conflict)} changed again after revision {revision}"
    return conflict_fault(conflict, message, _LATER_WORK_FIRST)
