"""Where a change can have added findings about a node's own fields and inputs."""

from collections.abc import Hashable
from operator import attrgetter

from gstore.analysis.checks.incremental.alike_nodes import remember, suspect_additions
from gstore.analysis.checks.incremental.body_change import BodyChange
from gstore.core.rows import NodeRow, StandIn
from gstore.tf.ops import rules
from gstore.tf.state import State

_FEW_OUTPUTS = 1000  # an attribute can claim millions, which are not worth listing
_PLACEMENT = attrgetter("op", "device", "attrs")


def affected_nodes(change: BodyChange, sound: set[Hashable]) -> set[int]:
    """Return the ids of the nodes that may have a new finding about their own fields or regular inputs.

    `sound` has the features of nodes that are known to have none, and is extended.
    """
    found = _badly_labelled(change, sound) if change.relabelled else set()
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
    if not controls:
        return set()
    sources = change.after.named({edge.src for edge in controls})
    missing = {row.name for row in sources if row.stand_in == StandIn.MISSING}
    return {edge.dst for edge in controls if edge.src in missing}


def _badly_labelled(change: BodyChange, sound: set[Hashable]) -> set[int]:
    """Return the nodes whose new name or device has a warning. This reads nothing, however many nodes moved."""
    moved = [new for old, new in change.relabelled if new.device != old.device]
    found = misplaced_nodes(change.new_state, moved, sound)
    renamed = [new for old, new in change.relabelled if new.name != old.name]
    return found | {row.id for row in renamed if not rules.is_good_name(row.name)}


def misplaced_nodes(state: State, rows: list[NodeRow], sound: set[Hashable]) -> set[int]:
    """Return the ids of those of the nodes whose device has a warning. `sound` is as for `affected_nodes`."""
    untried = set(map(_PLACEMENT, rows)) - sound
    if not untried:
        return set()
    misplaced = {each for each in untried if any(rules.device_warnings(state.ops, *each))}
    remember(sound, untried - misplaced)
    return {row.id for row in rows if _PLACEMENT(row) in misplaced} if misplaced else set()


def _has_same_outputs(state: State, old: NodeRow, new: NodeRow) -> bool:
    """Return whether a node offers its consumers the same number and types of outputs as before."""
    if old.stand_in != new.stand_in:
        return False
    was, now = state.ops.outputs(old.op, old.attrs), state.ops.outputs(new.op, new.attrs)
    if was is None or now is None:
        return was is now
    return was.count == now.count <= _FEW_OUTPUTS and was.dtypes() == now.dtypes()
