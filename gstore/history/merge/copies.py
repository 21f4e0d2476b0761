"""Finding the edits that would have no effect after a merge, because the other side has inlined what they change."""

from collections.abc import Iterator

from gstore.core.delta import BodyDelta
from gstore.core.errors import Conflict
from gstore.core.rows import MAIN, NodeRow, StandIn
from gstore.core.traversal import reachable
from gstore.edit.result_edits import altered_nodes
from gstore.edit.review.loaders import plain_callees
from gstore.edit.review.results import changing_function
from gstore.edit.workspace import Workspace
from gstore.history.merge.branches import branch_delta
from gstore.history.merge.sides import SIDES, MergeConflict, Side, Three, other_side
from gstore.history.node_keys import body_in, body_name
from gstore.tf import calls


def copy_conflict(
    sides: Three[Workspace], editor: Side, storage_name: str, node: str | None, copy: str
) -> MergeConflict:
    """Return the conflict between an edit of a function or a node, and the other side's copy of it.

    `copy` says what the other side has done, such as "inlined it".
    """
    function = body_name(sides.of(editor).overlay, storage_name)
    ours, theirs = ("edited", "copied") if editor == "ours" else ("copied", "edited")
    conflict = Conflict(function, node, "node" if node else "function", "unchanged", ours, theirs)
    return MergeConflict(
        conflict, problem=f"{editor} has edited {node or function!r}, and {other_side(editor)} has {copy}"
    )


def edited_functions(base: Workspace, side: Workspace) -> set[str]:
    """Return the storage names of the functions in which a side has changed a result, a side effect or a device."""
    delta = branch_delta(base, side)
    found = set()
    for body, changes in delta.bodies.items():
        old_name = delta.renaming.old(body)
        if not changes or body not in side.state.library or old_name not in base.state.library:
            continue
        moves_a_node = any(old and new and old.device != new.device for old, new in changes.nodes.values())
        ids = altered_nodes(changes)
        if moves_a_node or (ids and (old_name != body or changing_function(base.state, side.state, body, ids))):
            found.add(side.overlay.storage_names().old(body))
    return found


def inlining_conflicts(sides: Three[Workspace]) -> Iterator[MergeConflict]:
    """Yield a conflict for each function that one side has edited, and the other has inlined or frozen."""
    if not sides.base.state.library:
        return
    for editor in SIDES:
        if inlined := _inlined_functions(sides.base, sides.of(other_side(editor)), sides.of(editor)):
            for storage_name in sorted(inlined & edited_functions(sides.base, sides.of(editor))):
                yield copy_conflict(sides, editor, storage_name, None, "inlined it")


def _inlined_functions(base: Workspace, side: Workspace, other: Workspace) -> set[str]:
    """Return the storage names of the functions whose nodes `side` has put in the place of calls that `other` has."""
    delta = branch_delta(base, side)
    found: set[str] = set()
    for body, changes in delta.bodies.items():
        if body != MAIN and body not in side.state.library:
            continue
        lost = {
            node: old for node, (old, new) in changes.nodes.items() if _callee(base, old) and not _callee(side, new)
        }
        if not lost:
            continue
        others_body = body_in(other.overlay, side.overlay.storage_names().old(body))
        ids = [row.id for row in others_body.numbered(lost) if _callee(other, row)]
        callees = [name for node in ids if (name := _callee(base, lost[node]))]
        functions = set(reachable(callees, lambda name: plain_callees(base.state, name)))
        is_replaced = any(changes.nodes.after(node, None) for node in ids)
        if is_replaced or _adds_nodes_of(changes, base, functions):
            found.update(map(base.overlay.storage_names().old, functions))
    return found


def _callee(side: Workspace, row: NodeRow | None) -> str | None:
    """Return the function that a node calls, or None if the node is absent or no call."""
    callee = row and calls.callee(side.state, row.op, row.attrs)
    return callee.name if callee else None


def _adds_nodes_of(changes: BodyDelta, base: Workspace, functions: set[str]) -> bool:
    """Return whether a body gains a node that is named like a node of these functions, apart from its scope."""
    gained = {name.rpartition("/")[2] for name in changes.new_names().values()}
    rows = (row for function in functions for row in base.state.body(function).search(""))
    return bool(gained) and any(row.stand_in == StandIn.NO and row.name.rpartition("/")[2] in gained for row in rows)
