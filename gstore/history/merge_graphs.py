"""Merge and cherry-pick: bringing in another graph's work, or one revision of it."""

from gstore.core.errors import Advice, ConflictError, Fault, FormatError, NotFoundError
from gstore.core.reporting import warning
from gstore.edit.edit_log import Edit
from gstore.edit.workspace import Workspace
from gstore.history.attribution import CREDITS
from gstore.history.find_authors import merge_credits
from gstore.history.merge import lineage, node_mapping
from gstore.history.merge.branches import branch_at, copy_node_order
from gstore.history.merge.node_mapping import NodeMapping
from gstore.history.merge.sides import MergeConflict, Side, subject_of
from gstore.history.merge.three_way import three_way
from gstore.sql.read.revision_reader import RevisionReader
from gstore.tf.parts import RULES

_PREFER = Advice(
    'settle it with prefer="ours" or "theirs", or edit one side first',
    "settle it with --prefer ours or theirs, or edit one side first",
)
_REBASE_A_MODEL = Advice(
    "to carry edits over to a new export use rebase(); prefer= would take one side's functions whole",
    "to carry edits over to a new export use `gstore rebase`; --prefer would take one side's functions whole",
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
    edit = {"do": "merge", **lineage.link_to(theirs)}
    base = _merge_base(workspace, theirs)
    branch, resolved = merge_changes(workspace, _mapping_to(workspace, base), base, theirs, prefer)
    workspace.commits_if_unchanged = bool(resolved)  # records the resolved conflicts, so that they do not come up again
    if resolved:
        edit |= {"prefer": prefer, "conflicts": len(resolved)}
    return edit | {CREDITS: merge_credits(workspace, branch, theirs, workspace.overlay.head.without_lock())}


def _merge_base(workspace: Workspace, theirs: RevisionReader) -> RevisionReader:
    """Return the latest revision that both graphs build on. Raise if there is none, and warn if there are several."""
    ours = workspace.overlay.head.without_lock()
    bases = lineage.merge_bases(ours, theirs)
    if not bases:
        problem = f"{ours.graph.name!r} and {theirs.graph.name!r} have no history in common"
        raise NotFoundError.of("unrelated", problem, advice=_PICK_OR_REBASE)
    base, *others = bases
    if others:
        problem = (
            f"each side has merged the other, so a change that was undone since {lineage.label(others[0])} may return"
        )
        workspace.warnings.append(warning("crossed_merges", problem, advice=Advice("look at the diff of this merge")))
    return base


def cherry_pick(workspace: Workspace, picked: RevisionReader, prefer: Side | None) -> Edit:
    """Merge one revision, with the one before it as the base."""
    if picked.revision == 1:
        raise NotFoundError.of("no_revision", f"revision 1 made {picked.graph.name!r}, and is no change to pick")
    base = picked.at(picked.revision - 1)
    branch, _ = merge_changes(workspace, _mapping_to(workspace, base), base, picked, prefer)
    return {"do": "cherry_pick", **lineage.link_to(picked), CREDITS: merge_credits(workspace, branch, picked, base)}


def _mapping_to(workspace: Workspace, base: RevisionReader) -> NodeMapping:
    """Return the node mapping from the workspace's head to `base`."""
    return node_mapping.map_nodes(workspace.overlay.head.without_lock(), base, workspace.state.custom_ops)


def merge_changes(
    workspace: Workspace, to_base: NodeMapping, base: RevisionReader, theirs: RevisionReader, prefer: Side | None
) -> tuple[Workspace, list[MergeConflict]]:
    """Merge the changes from `base` to `theirs` into the workspace, or raise ConflictError.

    Return `theirs` as a branch of the workspace, and the conflicts that `prefer` has resolved.
    """
    ops = workspace.state.custom_ops
    rules_before = workspace.overlay.digest(RULES.key)
    to_theirs = node_mapping.map_nodes(base, theirs, ops)
    base_branch = branch_at(workspace, workspace, base.state(ops), to_base)
    their_state = theirs.state(ops)
    their_branch = branch_at(workspace, base_branch, their_state, to_theirs)
    copy_node_order(their_branch, their_state, to_theirs.resorted)

    found, unresolved, whole_interface = three_way(workspace, base_branch, their_branch, prefer or "ours")
    conflicts = [each.conflict for each in found]
    if conflicts and prefer is None:
        advice = _REBASE_A_MODEL if whole_interface else _PREFER
        raise ConflictError(*(_conflict_fault(each, advice) for each in found), conflicts=conflicts)
    if unresolved:
        faults = [_unresolved_fault(fault, prefer or "ours") for fault in unresolved]
        raise ConflictError(*faults, conflicts=conflicts)
    if rules_before != workspace.overlay.digest(RULES.key):
        workspace.warnings.append(warning("rules_changed", f"this takes over the rules of {lineage.label(theirs)}"))
    return their_branch, found


def _unresolved_fault(fault: Fault, prefer: Side) -> Fault:
    """Return a fault that remains although one side was preferred, worded as a conflict."""
    return Fault("conflict", f"with {prefer} preferred, {fault.message}", fault.nodes, fault.function, advice=_REBASE)


def _conflict_fault(found: MergeConflict, advice: Advice) -> Fault:
    """Return the fault that reports a conflict, with its value on each of the three sides."""
    conflict = found.conflict
    base, ours, theirs = (text or "absent" for text in (conflict.base, conflict.ours, conflict.theirs))
    message = f"{subject_of(conflict)}: base {base}, ours {ours}, theirs {theirs}"
    if found.problem:
        message = f"{found.problem} ({message})"
    nodes = () if conflict.node is None else (conflict.node,)
    return Fault("conflict", message, nodes, conflict.function, advice=advice)
