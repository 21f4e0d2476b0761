"""Merge and cherry-pick: bringing in another graph's work, or one revision of it."""

from gstore.core.errors import Advice, ConflictError, Fault, FormatError, NotFoundError
from gstore.edit.edit_log import Edit
from gstore.edit.workspace import Workspace
from gstore.history.attribution import CREDITS
from gstore.history.expired_values import refuse_expired_values
from gstore.history.find_authors import merge_credits
from gstore.history.merge import lineage, node_mapping
from gstore.history.merge.bases import MergeInputs, merge_inputs
from gstore.history.merge.branches import SharedIds, branch_at, copy_node_order
from gstore.history.merge.node_mapping import NodeMapping
from gstore.history.merge.rules import merge_rules
from gstore.history.merge.several_bases import three_way_over
from gstore.history.merge.sides import MergeConflict, Side, Three, conflict_fault, conflict_text
from gstore.history.merge.three_way import MergeResult
from gstore.sql.read.revision_reader import RevisionReader

_PREFER = Advice(
    'settle it with prefer="ours" or "theirs", or edit one side first',
    "settle it with --prefer ours or theirs, or edit one side first",
)
_REBASE_A_MODEL = Advice(
    "to make one side's edits on the other's model use rebase(); prefer= would take one side's model whole",
    "to make one side's edits on the other's model use `gstore rebase`; --prefer would take one side's model whole",
)
_REBASE = Advice(
    "edit one side first, or run this graph's edits on the other with rebase()",
    "edit one side first, or run this graph's edits on the other with `gstore rebase`",
)
_PICK_OR_REBASE = Advice("cherry_pick() and rebase() need none", "`gstore cherry-pick` and `gstore rebase` need none")


def checked_side(prefer: str | None) -> Side | None:
    """Return the `prefer` argument as a side, or raise FormatError unless it is "ours", "theirs" or None."""
    if prefer is None:
        return None
    if prefer not in ("ours", "theirs"):
        raise FormatError.of("bad_choice", f'prefer must be "ours" or "theirs", not {prefer!r:.40}')
    return "ours" if prefer == "ours" else "theirs"


def merge(workspace: Workspace, theirs: RevisionReader, prefer: Side | None) -> Edit:
    """Merge what `theirs` has changed since the merge base into the workspace, and return the edit to log."""
    ours = workspace.overlay.head.without_lock()
    inputs = merge_inputs(workspace, theirs)
    if inputs is None:
        problem = f"{ours.graph.name!r} and {theirs.graph.name!r} have no history in common"
        raise NotFoundError.of("unrelated", problem, advice=_PICK_OR_REBASE)
    resolved = _merge_or_raise(workspace, inputs, theirs, prefer).conflicts
    refuse_expired_values(workspace, theirs)
    # Without a revision, a later merge would bring that work in again, even if it has been undone since.
    workspace.commits_if_unchanged = bool(resolved) or (not workspace.overlay.delta and lineage.has_work(theirs, ours))
    edit = {"do": "merge", **lineage.link_to(theirs)}
    if resolved:
        edit |= {"prefer": prefer, "conflicts": len(resolved)}
    return edit | {CREDITS: merge_credits(workspace, inputs.theirs, theirs, ours)}


def cherry_pick(workspace: Workspace, picked: RevisionReader, prefer: Side | None) -> Edit:
    """Merge one revision, with the one before it as the base."""
    if picked.revision == 1:
        raise NotFoundError.of("no_revision", f"revision 1 made {picked.graph.name!r}, and is no change to pick")
    base = picked.at(picked.revision - 1)
    branch, _ = merge_changes(workspace, _mapping_to(workspace, base), base, picked, prefer)
    refuse_expired_values(workspace, picked)
    return {"do": "cherry_pick", **lineage.link_to(picked), CREDITS: merge_credits(workspace, branch, picked, base)}


def _mapping_to(workspace: Workspace, base: RevisionReader) -> NodeMapping:
    """Return the node mapping from the workspace's head to `base`."""
    return node_mapping.map_nodes(workspace.overlay.head.without_lock(), base, workspace.state.custom_ops)


def merge_changes(
    workspace: Workspace, to_base: NodeMapping, base: RevisionReader, theirs: RevisionReader, prefer: Side | None
) -> tuple[Workspace, MergeResult]:
    """Merge the changes from `base` to `theirs` into the workspace, or raise ConflictError.

    Return `theirs` as a branch of the workspace, and what `prefer` has resolved.
    """
    ops = workspace.state.custom_ops
    ids: SharedIds = {}
    base_state, their_state = base.state(ops), theirs.state(ops)
    to_theirs = node_mapping.map_nodes(base, theirs, ops)
    base_branch = branch_at(workspace, workspace, base_state, to_base, ids)
    their_branch = branch_at(workspace, base_branch, their_state, to_theirs, ids)
    states = Three(base_state, workspace.state, their_state)
    copy_node_order(Three(base_branch, workspace, their_branch), states, to_theirs.resorted)
    return their_branch, _merge_or_raise(workspace, MergeInputs([base_branch], their_branch, [base]), theirs, prefer)


def _merge_or_raise(
    workspace: Workspace, inputs: MergeInputs, theirs: RevisionReader, prefer: Side | None
) -> MergeResult:
    """Merge their branch and their rules into the workspace. Return what was resolved, or raise ConflictError."""
    result = three_way_over(workspace, inputs.bases, inputs.theirs, prefer or "ours")
    found, unresolved, takes_whole = result
    conflicts = [each.conflict for each in found]
    if conflicts and prefer is None:
        advice = _REBASE_A_MODEL if takes_whole else _PREFER
        raise ConflictError(*(_fault(each, advice) for each in found), conflicts=conflicts)
    if unresolved:
        faults = [_unresolved_fault(fault, prefer or "ours") for fault in unresolved]
        raise ConflictError(*faults, conflicts=conflicts)
    merge_rules(workspace, inputs.common, theirs, lineage.label(theirs))
    return result


def _unresolved_fault(fault: Fault, prefer: Side) -> Fault:
    """Return a fault that remains although one side was preferred, worded as a conflict."""
    return Fault("conflict", f"with {prefer} preferred, {fault.message}", fault.nodes, fault.function, advice=_REBASE)


def _fault(found: MergeConflict, advice: Advice) -> Fault:
    """Return the fault that reports a conflict, with its value on each of the three sides."""
    message = conflict_text(found.conflict)
    if found.problem:
        message = f"{found.problem} ({message})"
    return conflict_fault(found.conflict, message, advice)
