"""Telling which of the edited nodes of a body really change what it computes."""

from collections.abc import Collection, Hashable

import numpy as np

from gstore.analysis.reach import reached_mask
from gstore.core.arrays import pick
from gstore.core.inputs import Input
from gstore.core.rows import MAIN, NodeRow, StandIn
from gstore.edit.result_edits import same_operation
from gstore.tf.effects import Effects, effects_mask
from gstore.tf.state import State


def changing_results(
    before: State, after: State, body: str, ids: Collection[int], roots: Collection[str]
) -> list[NodeRow]:
    """Return those of the nodes `ids` that the nodes `roots` need, and that compute something else than before."""
    columns = after.body(body).columns()
    is_needed = reached_mask(columns, columns.positions(roots).values(), upstream=True)
    rows = columns.rows(np.flatnonzero(is_needed & np.isin(columns.ids, list(ids))))
    was_there = body == MAIN or body in before.library
    old_rows = {row.id: row for row in before.body(body).numbered(ids)} if was_there else {}
    return [row for row in rows if row.id not in old_rows or _differ(before, after, body, old_rows[row.id], row)]


def changing_function(before: State, after: State, function: str, ids: Collection[int]) -> list[NodeRow]:
    """Return those of a function's nodes `ids` that change its results or its side effects, even by their removal."""
    columns = after.body(function).columns()
    is_result = (columns.stand_ins != StandIn.NO) & (columns.stand_ins != StandIn.ARGUMENT)
    changed = changing_results(before, after, function, ids, pick(columns.names, np.flatnonzero(is_result)))
    removed = before.body(function).numbered(set(ids).difference(columns.ids.tolist()))
    effects = Effects(before)
    return changed + [row for row in removed if not row.stand_in and effects.of(row.op, row.attrs)]


def origin_of(state: State, body: str, read: Input) -> Hashable:
    """Return the node id and the output that an input reads, looking through Identity nodes."""
    reader = state.body(body)
    seen = set()
    row = reader.node(read.src)
    while row and row.op == "Identity" and row.id not in seen:
        seen.add(row.id)
        edges = reader.fanins([row.id], control=False)
        if not edges:
            break
        read = edges[0].input
        row = reader.node(read.src)
    return (row.id, state.ports(body).port(row, read), read.output_index) if row else read


def _differ(before: State, after: State, body: str, old: NodeRow, new: NodeRow) -> bool:
    """Return whether two versions of a node differ in op, in attributes, in what they read or in what they wait for."""
    if not same_operation(old, new):
        return True
    if _origins(before, body, old) != _origins(after, body, new):
        return True
    return _awaited_effects(before, body, old) != _awaited_effects(after, body, new)


def _origins(state: State, body: str, row: NodeRow) -> list[Hashable]:
    """Return the origin of each of a node's regular inputs."""
    return [origin_of(state, body, edge.input) for edge in sorted(state.body(body).fanins([row.id], control=False))]


def _awaited_effects(state: State, body: str, row: NodeRow) -> set[int]:
    """Return the ids of the nodes with side effects that must run before a node."""
    columns = state.body(body).columns()
    has_effect = state.cached(
        ("side effects", body), lambda: effects_mask(state, columns) & (columns.stand_ins == StandIn.NO)
    )
    follows_effect = state.cached(
        ("after side effects", body), lambda: reached_mask(columns, np.flatnonzero(has_effect).tolist(), upstream=False)
    )
    position = columns.positions([row.name])[row.name]
    if not follows_effect[position]:
        return set()
    return set(columns.ids[has_effect & reached_mask(columns, [position], upstream=True)].tolist())
