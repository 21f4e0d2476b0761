"""The faults that a merged graph has, and that neither side had."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from gstore.analysis.checks.graph import check, findings_around
from gstore.analysis.checks.servable import lost_variables_fault
from gstore.analysis.cycles import cycles
from gstore.core.delta import Delta
from gstore.core.errors import Fault
from gstore.core.rows import MAIN
from gstore.edit.review.findings import new_findings
from gstore.edit.workspace import Workspace
from gstore.history.merge.branches import branch_delta
from gstore.history.merge.canonical_names import by_storage_name, changed_nodes
from gstore.history.merge.cycles import may_close_a_cycle
from gstore.history.merge.sides import NodeKey, Three
from gstore.tf import saved_model
from gstore.tf.state import State


def new_faults(merged: Workspace, sides: Three[Workspace]) -> list[Fault]:
    """Return the faults that `check` finds in a merged graph and in neither side.

    In a large graph, only cycles and the nodes around their side's changes are checked.
    """
    parents = sides.ours.state, sides.theirs.state
    one_side_is_frozen = len(set(map(saved_model.has_checkpoint, parents))) > 1
    if one_side_is_frozen and (faults := new_findings(_lost_variables, merged.state, *parents)):
        return faults
    if not merged.state.is_large:
        return new_findings(partial(check, body=MAIN, read_values=False), merged.state, *parents)
    their_changes = branch_delta(sides.ours, merged)
    affected = _changed_nodes_and_consumers(merged, their_changes)
    faults = new_findings(partial(_findings_around, affected), merged.state, *parents)
    we_rewired = any(changes.edges.opened() for changes in branch_delta(sides.base, sides.ours).bodies.values())
    for body, changes in their_changes.bodies.items():
        our_body = sides.ours.state.body(their_changes.renaming.old(body))
        if we_rewired and may_close_a_cycle(our_body, merged.state.body(body), changes):
            storage_name = merged.overlay.storage_names().old(body)
            faults += new_findings(partial(_cycles, storage_name), merged.state, *parents)
    return faults


def _lost_variables(state: State) -> list[Fault]:
    """Return the fault of a state whose variables have lost their values, as a list of one or none."""
    fault = lost_variables_fault(state)
    return [fault] if fault else []


def _changed_nodes_and_consumers(merged: Workspace, delta: Delta) -> set[NodeKey]:
    """Return the nodes that the merge changes, and the consumers of those that may now give other types."""
    found = changed_nodes(delta, merged)
    for body, changes in delta.bodies.items():
        retyped = [new.name for old, new in changes.nodes.values() if old and new and not old.runs_like(new)]
        storage_name = merged.overlay.storage_names().old(body)
        fanouts = merged.state.body(body).fanouts(retyped, control=False)
        found |= {NodeKey(storage_name, edge.dst) for edge, _ in fanouts}
    return found


def _findings_around(nodes: set[NodeKey], state: State) -> Iterator[Fault]:
    """Yield what `check` finds around the given nodes of a state."""
    for storage_name, ids in by_storage_name(nodes).items():
        yield from findings_around(state, state.reader.storage_names().new(storage_name), ids)


def _cycles(storage_name: str, state: State) -> list[Fault]:
    """Return a fault for each cycle in one body of a state."""
    body = state.reader.storage_names().new(storage_name)
    return [replace(cycle.fault, function=body) for cycle in cycles(state.body(body).columns())]
