"""Applying a delta to a body's columns, which is far quicker than reading its rows again."""

from dataclasses import replace

from gstore.core import attr_sets
from gstore.core.arrays import ABSENT, Ints, Mask, ints, inverse, is_increasing
from gstore.core.columns import Columns, Edges, edge_keys, positions_in_graph_order
from gstore.core.delta import BodyDelta
from gstore.core.rows import Edge, NodeRow
from gstore.core.system.lazy import np


def patched(columns: Columns, delta: BodyDelta, order: Ints | None) -> Columns:
    """Return the columns as they are after `delta`, with the nodes in the stored `order`."""
    if delta.removal:
        remaining = columns.take(np.flatnonzero(~delta.removal.mask))
        return patched(remaining, replace(delta, removal=None), order)
    if _keeps_structure(delta) and is_increasing(positions_in_graph_order(columns.ids, order)):
        return _with_devices_and_attrs(columns, delta.nodes.opened())
    # New rows are first appended to the old ones. Then those that are live are taken, in order.
    opened = delta.nodes.opened()
    ids = np.concatenate((columns.ids, ints(row.id for row in opened)))
    is_replaced = np.isin(columns.ids, ints(delta.nodes))
    live = np.concatenate((np.flatnonzero(~is_replaced), np.arange(len(columns), len(ids))))
    live = live[positions_in_graph_order(ids[live], order)]
    by_id = np.full(ids.max(initial=0) + 1, ABSENT, np.int32)
    by_id[ids[live]] = live
    appended = Columns(
        ids,
        columns.name_column.plus([row.name for row in opened]),
        columns.ops.plus(row.op for row in opened),
        columns.devices.plus(row.device for row in opened),
        columns.attrs.plus(row.attrs for row in opened),
        np.concatenate((columns.stand_ins, ints(row.stand_in for row in opened))),
        _patched_edges(columns, delta, by_id, is_replaced),
    )
    is_only_appended = len(live) == len(ids) and is_increasing(live)
    return replace(appended, edges=appended.edges.sorted()) if is_only_appended else appended.take(live)


def _with_devices_and_attrs(columns: Columns, rows: list[NodeRow]) -> Columns:
    """Return the columns with the devices and attributes of these rows. All else is shared, including the memo."""
    by_id = inverse(columns.ids, int(columns.ids.max(initial=0)) + 1)
    positions = by_id[ints(row.id for row in rows)]
    devices = columns.devices.replaced(positions, (row.device for row in rows))
    attrs = columns.attrs.replaced(positions, (row.attrs for row in rows))
    return replace(columns, devices=devices, attrs=attrs)


def _patched_edges(columns: Columns, delta: BodyDelta, by_id: Ints, is_replaced: Mask) -> Edges:
    """Return the edges after `delta`, as positions in the old rows followed by the new rows.

    An edge follows its consumer's id and its source's name, so it moves to a new row that has that id or name.
    """
    opened = delta.edges.opened()
    by_name = {row.name: at for at, row in enumerate(delta.nodes.opened(), len(columns))}
    by_name |= columns.positions({edge.src for edge in opened if edge.src not in by_name})
    successors = np.arange(len(columns), dtype=np.int32)  # for each old row, the row that has its name now
    replaced = np.flatnonzero(is_replaced)
    successors[replaced] = [by_name.get(name, ABSENT) for name in columns.name_column.at(replaced)]

    kept = _without(columns, delta.edges.closed())
    return Edges(
        by_id[np.concatenate((columns.ids[kept.dst], ints(edge.dst for edge in opened)))],
        np.concatenate((kept.pos, ints(edge.pos for edge in opened))),
        np.concatenate((successors[kept.src], ints(by_name[edge.src] for edge in opened))),
        np.concatenate((kept.output_index, ints(edge.output_index for edge in opened))),
        kept.suffix.plus(edge.suffix for edge in opened),
    )


def _without(columns: Columns, closed: list[Edge]) -> Edges:
    """Return a body's edges without the given ones."""
    edges = columns.edges
    if not closed:
        return edges
    dst, is_control, pos = np.array([edge.key for edge in closed], np.int64).T
    consumers = columns.ids[edges.dst]
    is_closed = np.isin(consumers, dst)
    keys = edge_keys(consumers[is_closed], edges.is_control[is_closed], edges.pos[is_closed])
    is_closed[is_closed] = np.isin(keys, edge_keys(dst, is_control, pos))
    return edges.take(~is_closed)


def _keeps_structure(delta: BodyDelta) -> bool:
    """Return whether a delta leaves alone everything that `Columns.memo` may depend on, apart from the order."""
    return not delta.edges and all(old and new and _has_same_structure(old, new) for old, new in delta.nodes.values())


def _has_same_structure(old: NodeRow, new: NodeRow) -> bool:
    """Return whether two versions of a node have the same name, op, stand-in kind and frame name."""
    is_same_node = old.name == new.name and old.op == new.op and old.stand_in == new.stand_in
    return is_same_node and (old.attrs == new.attrs or _frame_name(old) == _frame_name(new))


def _frame_name(row: NodeRow) -> attr_sets.Stored | None:
    """Return a node's stored `frame_name` attribute, or None if it has none."""
    return attr_sets.values_of(row.attrs).get("frame_name")
