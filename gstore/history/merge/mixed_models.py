"""Telling when resolving a merge's conflicts one by one would give a model that nobody has trained."""

from gstore.analysis.reach import reached_mask
from gstore.core import inputs
from gstore.core.delta import Delta
from gstore.core.rows import MAIN
from gstore.edit.result_edits import altered_nodes
from gstore.edit.workspace import Workspace
from gstore.history.merge.branches import branch_delta
from gstore.history.merge.functions import FunctionMerge
from gstore.history.merge.sides import SIDES, Side, Three, other_side
from gstore.history.merge.variables import MergedVariables
from gstore.history.node_keys import nodes_changed_by
from gstore.tf import saved_model
from gstore.tf.checkpoint import layout


def would_mix(sides: Three[Workspace], prefer: Side, functions: FunctionMerge, variables: MergedVariables) -> bool:
    """Return whether the conflicts would leave one side's computation with weights that were made for the other's."""
    base, passed_over = sides.base, sides.of(other_side(prefer))
    if functions.whole_interface and _keeps_only_weights(base, passed_over, functions.whole_bodies):
        return True
    is_frozen = len({saved_model.has_checkpoint(sides.of(side).state) for side in SIDES}) > 1
    if is_frozen and (variables.conflicts or functions.conflicts):
        return True
    if not variables.conflicts:
        return False
    deltas = {side: branch_delta(base, sides.of(side)) for side in SIDES}
    both_have_trained = all(map(_has_new_checkpoint, deltas.values()))
    return variables.is_reshaped or (
        both_have_trained and any(_changes_the_computation(deltas[side], sides.of(side)) for side in SIDES)
    )


def _keeps_only_weights(base: Workspace, side: Workspace, whole_bodies: set[str]) -> bool:
    """Return whether a side has new weights, and changes to the nodes of bodies that come from the other side."""
    delta = branch_delta(base, side)
    if _has_new_checkpoint(delta):
        return any(key.storage_name in whole_bodies for key in nodes_changed_by(delta, side.overlay))
    if not any(map(layout.is_of_checkpoint, delta.parts)):
        return False
    lost = [body for body in delta.bodies if side.overlay.storage_names().old(body) in whole_bodies]
    rows = (row for body in lost for row in side.state.body(body).numbered(altered_nodes(delta.bodies[body])))
    return any(not row.stand_in for row in rows)


def _has_new_checkpoint(delta: Delta) -> bool:
    """Return whether a delta brings other checkpoint files, as an update does and `set_variable` does not."""
    return any(map(layout.is_file, delta.parts))


def _changes_the_computation(delta: Delta, side: Workspace) -> bool:
    """Return whether a side has altered a function, or a node of the main graph that is not the saver's."""
    if any(altered_nodes(changes) for body, changes in delta.bodies.items() if body != MAIN):
        return True
    saver = side.state.meta_graph.saver
    columns = side.state.body(MAIN).columns()
    names = [inputs.parse(name).src for name in (saver.restore_op_name, saver.save_tensor_name) if name]
    is_of_saver = reached_mask(columns, columns.positions(names).values(), upstream=True)
    return not altered_nodes(delta.bodies[MAIN]).isdisjoint(columns.ids[~is_of_saver].tolist())
