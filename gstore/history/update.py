"""The Delta that turns a graph into a file which another tool edited. Nodes are matched by name."""

from dataclasses import replace

import numpy as np

from gstore.core.arrays import Ints
from gstore.core.columns import Columns, arrangement
from gstore.core.compare import differing_nodes
from gstore.core.in_memory import NO_COLUMNS
from gstore.core.rows import MAIN, BodyDelta, Delta, Edge, StandIn
from gstore.edit.commit_warnings import loader_warnings
from gstore.edit.step import Step
from gstore.edit.workspace import Workspace
from gstore.errors import Advice, MutationError
from gstore.formats.model import Model
from gstore.formats.replacing import parts_replaced_by
from gstore.tf.parts import Part, PartKind
from gstore.tf.state import Identity, State

_KEEP_WHAT_IS_NAMED = Advice("keep it in the file, or load the file as a new graph")


def update(workspace: Workspace, model: Model) -> None:
    """Make the graph equal to a model, but keep the parts that the model's format cannot hold."""
    overlay = workspace.overlay
    overlay.blobs.update(model.blobs)
    delta = Delta()
    for body in dict.fromkeys([MAIN, *workspace.state.library, *model.bodies]):
        _update_body(workspace, delta, body, model.bodies.get(body, NO_COLUMNS))
    for key in parts_replaced_by(model, overlay):
        delta.parts.put(key, overlay.digest(key), model.parts.get(key))

    source = State(model.reader(), workspace.state.custom_ops, Identity.apart("the file"))
    try:
        workspace.apply(delta, source)
    except MutationError as error:
        raise MutationError(*(replace(fault, advice=_KEEP_WHAT_IS_NAMED) for fault in error.faults)) from None

    is_whole_export = model.speaks_of(Part(PartKind.OBJECT_GRAPH).key)
    reaches_functions = any(changes for body, changes in delta.bodies.items() if body != MAIN)
    if not is_whole_export and not reaches_functions:
        workspace.warnings += loader_warnings(workspace.state, delta)


def _update_body(workspace: Workspace, delta: Delta, body: str, new: Columns) -> None:
    old = workspace.state.body(body).columns()
    changes = delta.bodies[body]
    namesakes, old_differs, new_differs = differing_nodes(old, new)
    is_added = namesakes < 0
    ids = np.zeros_like(new.ids)
    ids[~is_added] = old.ids[namesakes[~is_added]]
    ids[is_added] = [workspace.new_id(body) for _ in range(np.count_nonzero(is_added))]
    new = replace(new, ids=ids)

    for row in old.rows(np.flatnonzero(old_differs)):
        changes.nodes.put(row.id, row, None)
    for row in new.rows(np.flatnonzero(new_differs)):
        changes.nodes.put(row.id, None, row)
    _replace_inputs(changes, old.edge_rows(old_differs[old.edges.dst]), new.edge_rows(new_differs[new.edges.dst]))
    is_emptied = len(new) == 0  # then the empty order removes the stored one
    if is_emptied or not _is_in_order(new, workspace.overlay.order(body)):
        Step(workspace, body, delta).set_order(ids)


def _is_in_order(columns: Columns, stored_order: Ints | None) -> bool:
    """Where stand-ins come does not show in an export, so it is no reason to store an order."""
    ids = columns.ids[columns.stand_ins == StandIn.NO]
    return np.array_equal(ids, ids[arrangement(ids, stored_order)])


def _replace_inputs(changes: BodyDelta, old: list[Edge], new: list[Edge]) -> None:
    """A control input keeps its position for as long as that gives the right order."""
    old_positions = {(edge.dst, edge.src): edge.pos for edge in old if edge.is_control}
    next_positions: dict[int, int] = {}
    for edge in old:
        changes.remove_edge(edge)
    for edge in new:
        if edge.is_control:
            pos = max(old_positions.get((edge.dst, edge.src), 0), next_positions.get(edge.dst, 0))
            next_positions[edge.dst] = pos + 1
            edge = edge._replace(pos=pos)
        changes.add_edge(edge)
