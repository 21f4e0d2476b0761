"""Refusing an update that would undo edits.

An edit stands while the graph has what it made: a field, a variable's value, an entry of a part, or a node's absence.
An update undoes the edit if it changes that.
"""

from collections.abc import Iterator

import numpy as np

from gstore.core.arrays import ABSENT
from gstore.core.errors import Advice, ConflictError
from gstore.edit.workspace import Workspace
from gstore.history.compare.differences import is_reordered
from gstore.history.compare.matching import Matching
from gstore.history.edit_targets import PRESENT, NodeTarget, PartTarget, Target, details_in, part_in, variable_in
from gstore.history.node_keys import body_in
from gstore.history.standing_edits import Edits, RemovedNodes, edits_in, node_order
from gstore.tf.state import State

_SHOWN = 3  # of the nodes, and of all else
_REBASE_OR_DISCARD = Advice(
    "to carry edits to each new export, keep them on a fork() and rebase() that; to lose them, pass discard_edits=True",
    "to carry edits to each new export, keep them on a `gstore fork` and `gstore rebase` that;"
    " to lose them, add --discard-edits",
)


def refuse_lost_edits(workspace: Workspace, keeps_parts: bool) -> None:
    """Raise ConflictError if the update in the workspace undoes an edit.

    With `keeps_parts`, the graph has parts that the file's format cannot hold.
    """
    if not workspace.overlay.delta:
        return
    head = workspace.overlay.head
    edits = edits_in(head.without_lock(), workspace.state.custom_ops)
    targets = list(_undone_targets(workspace, edits))
    nodes = [_node_name(workspace.head_state, target) for target in targets if isinstance(target, NodeTarget)]
    nodes += [name for removed in edits.removed for name in _brought_back(workspace, removed)]
    nodes = list(dict.fromkeys(nodes))
    others = sorted(_label(workspace, target) for target in targets if not isinstance(target, NodeTarget))
    if _undoes_an_order(workspace, edits):
        others.append("the order of the nodes")

    if nodes or others:
        shown = [*map(repr, nodes[:_SHOWN]), *others[:_SHOWN]]
        hidden = len(nodes) + len(others) - len(shown)
        problem = f"this update would undo edits to {', '.join(shown)}" + (f" and {hidden:,} more" if hidden else "")
        raise ConflictError.of("edits_undone", problem, *nodes, advice=_REBASE_OR_DISCARD)
    if edits.has_unknown and not (edits.was_discarded and keeps_parts):
        problem = f"this update may undo edits that {head.graph.name!r} inherited from a graph which the store lacks"
        raise ConflictError.of("edits_undone", problem, advice=_REBASE_OR_DISCARD)


def _undone_targets(workspace: Workspace, edits: Edits) -> Iterator[Target]:
    """Yield the edited targets that the update removes, or in which it changes an edited detail."""
    standing = dict(edits.standing(workspace.head_state))
    updated = details_in(workspace.state, standing)
    for target, details in standing.items():
        now = updated.get(target, {})
        was_present = details.get(PRESENT, True)
        if (was_present and not now) or any(now.get(detail) != value for detail, value in details.items()):
            yield target


def _brought_back(workspace: Workspace, removed: RemovedNodes) -> Iterator[str]:
    """Yield the names of the removed nodes that the update adds again, under those names or others."""
    delta = workspace.overlay.delta
    if not any(changes.new_names() for changes in delta.bodies.values()):
        return
    for body, matched in Matching(removed.state, workspace.state).bodies.items():
        names = removed.names.get(matched.old_name)
        if not names or body not in delta.bodies:
            continue
        changes = delta.bodies[body]
        yield from sorted(
            names.intersection(changes.new_names().values()) - {row.name for row in changes.nodes.closed()}
        )
        added = [node for node, (old, _) in changes.nodes.items() if old is None]
        counterparts = matched.counterparts[np.isin(workspace.state.body(body).columns().ids, added)]
        old_names = removed.state.body(matched.old_name).columns().names
        yield from (old_names[node] for node in counterparts.tolist() if node != ABSENT and old_names[node] in names)


def _undoes_an_order(workspace: Workspace, edits: Edits) -> bool:
    """Return whether the update reorders a body that still has the order which an edit gave it."""
    for storage_name, order in edits.orders.items():
        stands = not is_reordered(order, node_order(workspace.head_state, storage_name))
        if stands and is_reordered(order, node_order(workspace.state, storage_name)):
            return True
    return False


def _node_name(state: State, target: NodeTarget) -> str:
    """Return the name that a node has in a state."""
    [row] = body_in(state.reader, target.storage_name).numbered([target.id])
    return row.name


def _label(workspace: Workspace, target: Target) -> str:
    """Return a part or a variable as a message words it."""
    if isinstance(target, PartTarget):
        return str(part_in(workspace.head_state, target))
    assert not isinstance(target, NodeTarget)
    variable = variable_in(workspace.head_state, target) or variable_in(workspace.state, target)
    return f"variable {variable.name if variable else target.key!r}"
