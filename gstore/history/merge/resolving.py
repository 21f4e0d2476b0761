"""Resolving changes that are valid apart and not together: reporting the conflict, and pinning nodes to one side."""

from collections.abc import Iterator

from gstore.core.errors import Conflict, Fault
from gstore.core.inputs import spell
from gstore.core.rows import MAIN
from gstore.edit.workspace import Workspace
from gstore.history.merge.nodes import described
from gstore.history.merge.sides import MergeConflict, Pins, Side, Three, other_side
from gstore.history.node_keys import NodeKey, body_in, body_name, by_storage_name
from gstore.tf.library import functions_called

_FIELDS = {"name_conflict": "name", "dangling_fanout": "node", "dangling_reference": "node", "ill_formed": "node"}


def nodes_of(fault: Fault, merged: Workspace, sides: Three[Workspace]) -> set[NodeKey]:
    """Return the nodes that a fault names. A node that the merged graph lacks is looked for on both sides."""
    storage_name = merged.overlay.storage_names().old(fault.function)
    rows = merged.state.body(fault.function).named(fault.nodes)
    absent = set(fault.nodes) - {row.name for row in rows}
    for side in (sides.ours, sides.theirs):
        rows += body_in(side.overlay, storage_name).named(absent)
    return {NodeKey(storage_name, row.id) for row in rows}


def conflict_of(fault: Fault, merged: Workspace, sides: Three[Workspace]) -> MergeConflict:
    """Turn a fault into a merge conflict. Report it on the first of its nodes that differs between ours and theirs."""
    storage_name = merged.overlay.storage_names().old(fault.function)
    field = _FIELDS.get(fault.kind, fault.kind.replace("_", " "))
    conflict = Conflict(fault.function, None, field, None, None, None)
    for name in reversed(fault.nodes):
        texts = Three(*(_described(side, storage_name, name) for side in sides))
        if texts.ours != texts.theirs or conflict.node is None:
            conflict = Conflict(fault.function, name, field, *texts)
    return MergeConflict(conflict, problem=fault.message)


def _described(side: Workspace, storage_name: str, name: str) -> str | None:
    """Return the named node of one side as text for a conflict, or None if it is absent."""
    body = body_in(side.overlay, storage_name)
    row = body.node(name)
    if row is None:
        return None
    inputs = [spell(*edge.input, body.name != MAIN) for edge in body.inputs([row.id])]
    return described(row, inputs)


def pin(pins: Pins, fault: Fault, merged: Workspace, sides: Three[Workspace], prefer: Side) -> None:
    """Add to `pins` as little as may mend a fault.

    At first that is the names or inputs of the fault's nodes. A fault that comes back gets more: the whole nodes, the
    parts that name them, and last the nodes that they read.
    """
    nodes = nodes_of(fault, merged, sides)
    smallest_pins = pins.names if fault.kind == "name_conflict" else pins.inputs
    references = merged.state.body(fault.function).references(fault.nodes)
    referring_parts = {each.part for each in references if each.part}
    pins.bodies |= _functions_gone(nodes, merged, sides.of(prefer))
    if not nodes <= smallest_pins:
        smallest_pins |= nodes
        pins.inputs |= _left_dangling(nodes, sides, prefer)
    elif fault.kind == "dangling_reference" and not referring_parts <= pins.parts:
        pins.parts |= referring_parts
    elif not nodes <= pins.nodes:
        pins.nodes |= nodes
    else:
        pins.parts |= referring_parts
        pins.nodes |= set(_sources(nodes, sides.of(prefer)))


def _functions_gone(nodes: set[NodeKey], merged: Workspace, preferred: Workspace) -> set[str]:
    """Return the storage names of the functions that the nodes run on the preferred side and `merged` lacks."""
    state = preferred.state
    called: set[str] = set()
    for storage_name, ids in by_storage_name(nodes).items():
        for row in body_in(preferred.overlay, storage_name).numbered(ids):
            called |= state.library.called_from(functions_called(row.op, row.attrs, state.reader.blob))
    storage_names = map(preferred.overlay.storage_names().old, called)
    return {name for name in storage_names if body_name(merged.overlay, name) not in merged.state.library}


def _left_dangling(nodes: set[NodeKey], sides: Three[Workspace], prefer: Side) -> set[NodeKey]:
    """Return the further nodes to pin so that pinning `nodes` leaves no input dangling.

    A node that comes back needs what it reads, and one that goes takes its new consumers along.
    """
    preferred, other = sides.of(prefer), sides.of(other_side(prefer))
    found: set[NodeKey] = set()
    level = nodes
    while level:
        needed = _absent_from(other, set(_sources(level, preferred)))
        orphaned = set(_consumers(_absent_from(preferred, level), other))
        level = (needed | orphaned) - found
        found |= level
    return found


def _absent_from(side: Workspace, nodes: set[NodeKey]) -> set[NodeKey]:
    """Return those of the nodes that a side does not have."""
    present: set[NodeKey] = set()
    for storage_name, ids in by_storage_name(nodes).items():
        body = body_in(side.overlay, storage_name)
        present |= {NodeKey(storage_name, row.id) for row in body.numbered(ids)}
    return nodes - present


def _sources(nodes: set[NodeKey], side: Workspace) -> Iterator[NodeKey]:
    """Yield the nodes that the given nodes read on one side."""
    for storage_name, ids in by_storage_name(nodes).items():
        body = body_in(side.overlay, storage_name)
        names = {edge.src for edge in body.inputs(ids)}
        for row in body.named(names):
            yield NodeKey(storage_name, row.id)


def _consumers(nodes: set[NodeKey], side: Workspace) -> Iterator[NodeKey]:
    """Yield the nodes that read the given nodes on one side."""
    for storage_name, ids in by_storage_name(nodes).items():
        body = body_in(side.overlay, storage_name)
        names = [row.name for row in body.numbered(ids)]
        for edge, _ in body.consumers(names):
            yield NodeKey(storage_name, edge.dst)
