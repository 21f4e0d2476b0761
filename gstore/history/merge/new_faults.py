"""The faults that a merged graph has, and that neither side had."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from gstore.analysis.checks.graph import check, findings_around
from gstore.analysis.checks.servable import lost_variables
from gstore.analysis.cycles import cycles
from gstore.core.delta import Delta
from gstore.core.errors import Fault
from gstore.core.rows import MAIN
from gstore.edit.review.findings import new_findings
from gstore.edit.workspace import Workspace
from gstore.history.merge.branches import between
from gstore.history.merge.canonical_names import by_storage_name, touched
from gstore.history.merge.cycles import may_close_a_cycle
from gstore.history.merge.sides import NodeKey, Three
from gstore.tf import saved_model
from gstore.tf.state import State


def new_faults(merged: Workspace, sides: Three[Workspace]) -> list[Fault]:
    """All that `check` finds. In a large graph, only cycles and what it finds around their changes."""
    parents = sides.ours.state, sides.theirs.state
    one_side_is_frozen = len(set(map(saved_model.has_checkpoint, parents))) > 1
    if one_side_is_frozen and (faults := new_findings(_lost_variables, merged.state, *parents)):
        return faults
    if not merged.state.is_large:
        return new_findings(partial(check, body=MAIN, read_values=False), merged.state, *parents)
    their_changes = between(sides.ours, merged)
    faults = new_findings(partial(_findings_around, _with_readers(merged, their_changes)), merged.state, *parents)
    we_rewired = any(changes.edges.opened() for changes in between(sides.base, sides.ours).bodies.values())
    for body, changes in their_changes.bodies.items():
        our_body = sides.ours.state.body(their_changes.renaming.old(body))
        if we_rewired and may_close_a_cycle(our_body, merged.state.body(body), changes):
            faults += new_findings(partial(_cycles, merged.overlay.storage_names().old(body)), merged.state, *parents)
    return faults


def _lost_variables(state: State) -> list[Fault]:
    fault = lost_variables(state)
    return [fault] if fault else []


def _with_readers(merged: Workspace, delta: Delta) -> set[NodeKey]:
    """The nodes that the merge changes, and the consumers of those that may now give other types."""
    found = touched(delta, merged)
    for body, changes in delta.bodies.items():
        retyped = [new.name for old, new in changes.nodes.values() if old and new and not old.runs_like(new)]
        storage_name = merged.overlay.storage_names().old(body)
        found |= {
            NodeKey(storage_name, edge.dst) for edge, _ in merged.state.body(body).fanouts(retyped, control=False)
        }
    return found


def _findings_around(nodes: set[NodeKey], state: State) -> Iterator[Fault]:
    for storage_name, ids in by_storage_name(nodes).items():
        yield from findings_around(state, state.reader.storage_names().new(storage_name), ids)


def _cycles(storage_name: str, state: State) -> list[Fault]:
    body = state.reader.storage_names().new(storage_name)
    return [replace(cycle.fault, function=body) for cycle in cycles(state.body(body).columns())]
