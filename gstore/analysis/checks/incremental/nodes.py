"""Where a change can have added findings about a node's own fields and inputs."""

from collections.abc import Hashable

from gstore.analysis.checks.incremental.alike_nodes import remember, suspect_additions
from gstore.analysis.checks.incremental.body_change import BodyChange
from gstore.core.rows import NodeRow, StandIn
from gstore.tf.ops import rules
from gstore.tf.state import State

_FEW_OUTPUTS = 1000  # an attribute can claim millions, which are not worth listing


def affected_nodes(change: BodyChange, sound: set[Hashable]) -> set[int]:
    """Return the ids of the nodes that may have a new finding about their own fields or regular inputs.

    `sound` has the features of nodes that are known to have none, and is extended.
    """
    found = _badly_labelled(change, sound)
    if change.added:
        found |= suspect_additions(change, sound)
    if change.changes.edges or change.changes.new_names():
        found |= change.rewired(with_controls=False)
    found.update(change.altered)
    state = change.new_state
    retyped = [new.name for old, new in change.altered.values() if not _has_same_outputs(state, old, new)]
    if retyped:
        found |= {edge.dst for edge, _ in change.after.fanouts(retyped, control=False)}
    return found


def waiting_for_missing_nodes(change: BodyChange) -> set[int]:
    """Return the ids of the nodes that may have a new finding about a control input, which is that it is missing."""
    controls = [edge for edges in change.new_inputs.values() for edge in edges if edge.is_control]
    now_missing = [new.name for old, new in change.altered.values() if new.stand_in == StandIn.MISSING != old.stand_in]
    if now_missing:
        controls += [edge for edge, _ in change.after.fanouts(now_missing, control=True)]
    sources = change.after.named({edge.src for edge in controls}) if controls else []
    missing = {row.name for row in sources if row.stand_in == StandIn.MISSING}
    return {edge.dst for edge in controls if edge.src in missing}


def _badly_labelled(change: BodyChange, sound: set[Hashable]) -> set[int]:
    """Return the nodes whose new name or device has a warning. This reads nothing, however many nodes moved."""
    moved = [new for old, new in change.relabelled if new.device != old.device]
    untried = {(row.op, row.device, row.attrs) for row in moved} - sound
    misplaced = {each for each in untried if any(rules.device_warnings(change.new_state.ops, *each))}
    remember(sound, untried - misplaced)
    found = {row.id for row in moved if (row.op, row.device, row.attrs) in misplaced} if misplaced else set()
    renamed = [new for old, new in change.relabelled if new.name != old.name]
    return found | {row.id for row in renamed if not rules.is_good_name(row.name)}


def _has_same_outputs(state: State, old: NodeRow, new: NodeRow) -> bool:
    """Return whether a node offers its consumers the same number and types of outputs as before."""
    if old.stand_in != new.stand_in:
        return False
    was, now = state.ops.outputs(old.op, old.attrs), state.ops.outputs(new.op, new.attrs)
    if was is None or now is None:
        return was is now
    return was.count == now.count <= _FEW_OUTPUTS and was.dtypes() == now.dtypes()
