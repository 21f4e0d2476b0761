"""The Delta that turns a graph into a file which another tool edited. Nodes are matched by name."""

from itertools import groupby

import numpy as np

from gstore.core import parts
from gstore.core.columns import Columns, arrangement, ints
from gstore.core.compare import differing_nodes
from gstore.core.rows import MAIN, BodyDelta, Delta, Edge, StandIn
from gstore.edit.rewrites import put_order
from gstore.edit.validate import dangling_references
from gstore.edit.workspace import Workspace
from gstore.errors import MutationError
from gstore.formats.assemble import GRAPH_DEF, SAVED_MODEL, Contents
from gstore.formats.model import Model

_EMPTY = Columns.of([], [])


def update(workspace: Workspace, model: Model) -> None:
    graph, step = workspace.graph, Delta()
    graph.blobs.update(model.blobs)
    for body in dict.fromkeys([MAIN, *graph.functions(), *model.bodies]):
        _update_body(workspace, step, body, graph.body(body).columns(), model.bodies.get(body, _EMPTY))
    keys = {key for key in (*graph.parts(), *model.parts) if not key.startswith(parts.ORDER)}
    keys -= (outside := {key for key in keys if _is_outside(key, model)})
    if _fingerprint_stays_hidden(workspace, model):
        keys -= {parts.FINGERPRINT, parts.FINGERPRINTED}
    for key in sorted(keys):
        step.parts.put(key, graph.digest(key), model.parts.get(key))
    workspace.apply(step, whole_state=True)
    main = graph.body(MAIN)
    stranded = (each for each in main.references(step.bodies[MAIN].lost_names()) if each.part in outside)
    if faults := list(dangling_references(main, stranded)):
        raise MutationError(*faults)


def _is_outside(key: str, model: Model) -> bool:
    """A GraphDef says nothing of the signatures and variables around it, so they stay."""
    if key == parts.META_GRAPH or parts.is_fragment(key):
        return model.origin["format"].startswith(GRAPH_DEF)
    return key.startswith((parts.SAVED_MODEL, parts.FILE, parts.FINGERPRINTED)) and parts.SAVED_MODEL not in model.parts


def _fingerprint_stays_hidden(workspace: Workspace, model: Model) -> bool:
    """An export leaves out a stale fingerprint, so the file that comes back without it has not removed it."""
    if (
        parts.FINGERPRINT in model.parts
        or parts.SAVED_MODEL not in model.parts
        or not workspace.graph.digest(parts.FINGERPRINT)
    ):
        return False
    contents = Contents.of(model)
    return workspace.graph.part(parts.FINGERPRINTED) != contents.content_digest(contents.message(SAVED_MODEL))


def _update_body(workspace: Workspace, step: Delta, body: str, old: Columns, new: Columns) -> None:
    changes = step.bodies[body]
    partners, old_differs, new_differs = differing_nodes(old, new)
    ids = ints(old.ids.item(at) if at >= 0 else workspace.new_id(body) for at in partners.tolist())
    for row in old.rows(np.flatnonzero(old_differs)):
        changes.nodes.put(row.id, row, None)
    for row, number in zip(new.rows(np.flatnonzero(new_differs)), ids[new_differs].tolist(), strict=True):
        changes.nodes.put(number, None, row._replace(id=number))

    had = _by_consumer(old.edge_rows(old_differs[old.edges.dst]))
    has = _by_consumer([edge._replace(dst=ids.item(edge.dst)) for edge in new.edge_rows(new_differs[new.edges.dst])])
    for node in had.keys() | has.keys():
        _replace_inputs(changes, had.get(node, []), has.get(node, []))

    # Where stand-ins come does not show in an export, so it is no reason to store an order.
    real = ids[new.stand_ins == StandIn.NO]
    if not len(new) or not np.array_equal(real, real[arrangement(real, workspace.graph.order(body))]):
        put_order(workspace, step, body, ids)


def _by_consumer(edges: list[Edge]) -> dict[int, list[Edge]]:
    return {node: list(group) for node, group in groupby(edges, lambda edge: edge.dst)}


def _replace_inputs(changes: BodyDelta, old: list[Edge], new: list[Edge]) -> None:
    """A control input keeps its position for as long as that gives the right order."""
    positions, last = {edge.src: edge.pos for edge in old if edge.is_control}, -1
    for edge in old:
        changes.remove_edge(edge)
    for edge in new:
        if edge.is_control:
            last = max(positions.get(edge.src, 0), last + 1)
            edge = edge._replace(pos=last)
        changes.edges.put(edge.key, None, edge)
