"""Working out the changes that turn one body into another."""

from collections.abc import Callable
from dataclasses import replace

from gstore.core.arrays import ABSENT, Ints
from gstore.core.columns import Columns, positions_in_graph_order
from gstore.core.compare import differing_as_stored
from gstore.core.delta import BodyDelta
from gstore.core.rows import Edge, StandIn
from gstore.core.system.lazy import np


def replace_nodes(
    changes: BodyDelta, old: Columns, new: Columns, counterparts: Ints, new_id: Callable[[], int]
) -> Columns:
    """Add to `changes` what turns the `old` nodes into the `new`. Return `new` with the ids that its nodes get.

    `counterparts` has, for each new node, the position of the old node whose id it takes, or ABSENT.
    """
    old_differs, new_differs = differing_as_stored(old, new, counterparts)
    is_added = counterparts == ABSENT
    ids = np.zeros_like(new.ids)
    ids[~is_added] = old.ids[counterparts[~is_added]]
    ids[is_added] = [new_id() for _ in range(np.count_nonzero(is_added))]
    new = replace(new, ids=ids)

    for row in old.rows(np.flatnonzero(old_differs)):
        changes.nodes.put(row.id, row, None)
    for row in new.rows(np.flatnonzero(new_differs)):
        changes.nodes.put(row.id, None, row)
    old_inputs = old.edge_rows(old_differs[old.edges.dst])
    new_inputs = new.edge_rows(new_differs[new.edges.dst])
    replace_inputs(changes, old_inputs, new_inputs)
    return new


def is_in_order(columns: Columns, stored_order: Ints | None) -> bool:
    """Return whether the stored order already puts the nodes in the order of `columns`.

    Stand-ins are ignored: their place does not show in an export, so it is no reason to store an order.
    """
    ids = columns.ids[columns.stand_ins == StandIn.NO]
    return np.array_equal(ids, ids[positions_in_graph_order(ids, stored_order)])


def replace_inputs(changes: BodyDelta, old: list[Edge], new: list[Edge]) -> None:
    """Add to `changes` what replaces the `old` edges by the `new`.

    A control input keeps its old position for as long as that gives the right order.
    """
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
