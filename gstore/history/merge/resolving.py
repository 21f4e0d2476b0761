"""Two changes that are sound apart and not together: naming the conflict, and pinning its nodes to one side."""

from collections.abc import Iterator

from gstore.core.errors import Conflict, Fault
from gstore.core.inputs import spell
from gstore.core.rows import MAIN
from gstore.edit.workspace import Workspace
from gstore.history.merge.canonical_names import body_name, by_storage_name
from gstore.history.merge.nodes import described
from gstore.history.merge.sides import MergeConflict, NodeKey, Pins, Side, Three
from gstore.tf.library import functions_called

_FIELDS = {"name_conflict": "name", "dangling_fanout": "node", "dangling_reference": "node", "ill_formed": "node"}


def nodes_of(fault: Fault, merged: Workspace, sides: Three[Workspace]) -> set[NodeKey]:
    """A node that the merged graph lacks is looked for on both sides."""
    storage_name = merged.overlay.storage_names().old(fault.function)
    rows = merged.state.body(fault.function).named(fault.nodes)
    absent = set(fault.nodes) - {row.name for row in rows}
    for side in (sides.ours, sides.theirs):
        rows += side.state.body(body_name(side.overlay, storage_name)).named(absent)
    return {NodeKey(storage_name, row.id) for row in rows}


def collision_of(fault: Fault, merged: Workspace, sides: Three[Workspace]) -> MergeConflict:
    """It is told of the first of the fault's nodes in which the sides differ."""
    storage_name = merged.overlay.storage_names().old(fault.function)
    field = _FIELDS.get(fault.kind, fault.kind.replace("_", " "))
    conflict = Conflict(fault.function, None, field, None, None, None)
    for name in reversed(fault.nodes):
        texts = Three(*(_described(side, storage_name, name) for side in sides))
        if texts.ours != texts.theirs or conflict.node is None:
            conflict = Conflict(fault.function, name, field, *texts)
    return MergeConflict(conflict, problem=fault.message)


def _described(side: Workspace, storage_name: str, name: str) -> str | None:
    body = side.state.body(body_name(side.overlay, storage_name))
    row = body.node(name)
    return row and described(row, [spell(*edge.input, body.name != MAIN) for edge in body.inputs([row.id])])


def pin(pins: Pins, fault: Fault, merged: Workspace, sides: Three[Workspace], prefer: Side) -> None:
    """Pin as little as may mend a fault. One that comes back gets more: whole nodes, the parts that name them, and
    last the nodes that they read.
    """
    nodes = nodes_of(fault, merged, sides)
    least = pins.names if fault.kind == "name_conflict" else pins.inputs
    holders = {each.part for each in merged.state.body(fault.function).references(fault.nodes) if each.part}
    pins.bodies |= _functions_gone(nodes, merged, sides.of(prefer))
    if not nodes <= least:
        least |= nodes
        pins.inputs |= _left_dangling(nodes, sides, prefer)
    elif fault.kind == "dangling_reference" and not holders <= pins.parts:
        pins.parts |= holders
    elif not nodes <= pins.nodes:
        pins.nodes |= nodes
    else:
        pins.parts |= holders
        pins.nodes |= set(_sources(nodes, sides.of(prefer)))


def _functions_gone(nodes: set[NodeKey], merged: Workspace, preferred: Workspace) -> set[str]:
    """The homes of those that these nodes run on the preferred side, and that the merged graph lacks."""
    state = preferred.state
    called: set[str] = set()
    for storage_name, ids in by_storage_name(nodes).items():
        for row in state.body(body_name(preferred.overlay, storage_name)).numbered(ids):
            called |= state.library.called_from(functions_called(row.op, row.attrs, state.reader.blob))
    storage_names = map(preferred.overlay.storage_names().old, called)
    return {
        storage_name
        for storage_name in storage_names
        if body_name(merged.overlay, storage_name) not in merged.state.library
    }


def _left_dangling(nodes: set[NodeKey], sides: Three[Workspace], prefer: Side) -> set[NodeKey]:
    """A node that comes back needs what it reads, and one that goes takes its new consumers along."""
    preferred, other = (sides.ours, sides.theirs) if prefer == "ours" else (sides.theirs, sides.ours)
    found: set[NodeKey] = set()
    level = nodes
    while level:
        needed = _absent_from(other, set(_sources(level, preferred)))
        orphaned = set(_consumers(_absent_from(preferred, level), other))
        level = (needed | orphaned) - found
        found |= level
    return found


def _absent_from(side: Workspace, nodes: set[NodeKey]) -> set[NodeKey]:
    present: set[NodeKey] = set()
    for storage_name, ids in by_storage_name(nodes).items():
        present |= {
            NodeKey(storage_name, row.id)
            for row in side.state.body(body_name(side.overlay, storage_name)).numbered(ids)
        }
    return nodes - present


def _sources(nodes: set[NodeKey], side: Workspace) -> Iterator[NodeKey]:
    for storage_name, ids in by_storage_name(nodes).items():
        body = side.state.body(body_name(side.overlay, storage_name))
        yield from (NodeKey(storage_name, row.id) for row in body.named({edge.src for edge in body.inputs(ids)}))


def _consumers(nodes: set[NodeKey], side: Workspace) -> Iterator[NodeKey]:
    for storage_name, ids in by_storage_name(nodes).items():
        body = side.state.body(body_name(side.overlay, storage_name))
        yield from (
            NodeKey(storage_name, edge.dst) for edge, _ in body.consumers([row.name for row in body.numbered(ids)])
        )
