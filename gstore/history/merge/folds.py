"""Finding the edits that would have no effect after a merge, because the other side has folded what they change.

A fold is known by its result, whichever edit made it: a node no longer reads some constants, and has a new constant in
their place, or has lost the branch that they chose between.
"""

from collections.abc import Iterator

import numpy as np

from gstore.analysis.reach import reached_mask
from gstore.analysis.shapes.lookup import shapes_of
from gstore.core.arrays import Ints, Mask
from gstore.core.columns import Columns
from gstore.core.delta import BodyDelta
from gstore.core.rows import MAIN, NodeRow
from gstore.edit.result_edits import altered_nodes
from gstore.edit.workspace import Workspace
from gstore.history.merge.branches import branch_delta
from gstore.history.merge.copies import copy_conflict
from gstore.history.merge.sides import SIDES, MergeConflict, Three, other_side
from gstore.history.node_keys import body_in
from gstore.tf.ops import families

_CONST = frozenset({"Const"})
_READS_A_SHAPE = frozenset({"Shape", "ShapeN", "Size", "Rank"})
_BRANCHING = families.SWITCH | families.MERGE | families.IF | families.CASE


def folding_conflicts(sides: Three[Workspace]) -> Iterator[MergeConflict]:
    """Yield a conflict for each node whose value or shape one side has changed, and the other has folded."""
    base = sides.base
    deltas = {side: branch_delta(base, sides.of(side)) for side in SIDES}
    for editor in SIDES:
        editing, folding = sides.of(editor), sides.of(other_side(editor))
        edits = {body: _edited_nodes(changes) for body, changes in deltas[editor].bodies.items()}
        if not any(edits.values()):
            continue
        for body, changes in deltas[other_side(editor)].bodies.items():
            if not _may_fold(changes) or (body != MAIN and body not in folding.state.library):
                continue
            storage_name = folding.overlay.storage_names().old(body)
            old_body = body_in(base.overlay, storage_name)
            edited_body = body_in(editing.overlay, storage_name)
            fold = _Fold(old_body.columns(), folding.state.body(body).columns(), changes)
            stale = fold.by_value & edits.get(edited_body.name, set())
            old_rows = {row.id: row for row in old_body.numbered(fold.by_shape)}
            for row in edited_body.numbered(old_rows):
                before = shapes_of(base.state).of_node(old_body.name, old_rows[row.id])
                after = shapes_of(editing.state).of_node(edited_body.name, row)
                if [info.dims for info in before] != [info.dims for info in after]:
                    stale.add(row.id)
            for row in sorted(edited_body.numbered(stale)):
                yield copy_conflict(sides, editor, storage_name, row.name, "folded it into a constant")


def _edited_nodes(changes: BodyDelta) -> set[int]:
    """Return the ids of the nodes that are still there, and compute something else."""
    return altered_nodes(changes) - changes.removed_ids()


def _may_fold(changes: BodyDelta) -> bool:
    """Return whether a body loses an input, and also gains a constant or loses a branch."""
    ops = [(old and old.op, new and new.op) for old, new in changes.nodes.values()]
    has_signs = any(old != new and (new in _CONST or old in _BRANCHING) for old, new in ops)
    return has_signs and any(not edge.is_control for edge in changes.edges.closed())


class _Fold:
    """What one side has folded in one body, as ids of the base's nodes.

    `by_value` has the nodes that went into the new constants, and those that were rewritten to take them. `by_shape`
    has the nodes of which only the shape went into one.
    """

    def __init__(self, old: Columns, new: Columns, changes: BodyDelta) -> None:
        has_other_op = np.isin(old.ids, [node for node, (was, now) in changes.nodes.items() if _differ(was, now)])
        is_removed = ~np.isin(old.ids, new.ids)
        is_replaced = has_other_op | is_removed
        src, dst = old.edges.src, old.edges.dst
        is_regular = ~old.edges.is_control

        # The roots are the nodes that stay, and now read a new constant or no longer choose a branch.
        is_root = np.isin(old.ids, _taking_new_constants(old, new))
        lost_a_branch = is_replaced & old.is_op(_BRANCHING)
        is_root |= lost_a_branch & ~is_removed
        is_root[dst[is_regular & (lost_a_branch & is_removed)[src] & ~is_removed[dst]]] = True

        is_cut = is_regular & ~_is_kept(old, new)
        roots = np.flatnonzero(is_root).tolist()
        is_dropped = reached_mask(old, roots, upstream=True, followed=is_cut & (is_root | is_replaced)[dst])
        is_dropped_edge = is_cut & is_dropped[dst] & (is_root | is_replaced)[dst]
        constants = src[is_dropped_edge & _is_constant(old)[src]]
        measured = src[is_dropped_edge & old.is_op(_READS_A_SHAPE)[dst]]

        is_folded = reached_mask(old, constants.tolist(), upstream=True, followed=is_regular)
        users = dst[is_dropped_edge & (is_folded[src] | old.is_op(_READS_A_SHAPE)[dst])].tolist()
        is_rewritten = is_replaced & reached_mask(old, users, upstream=False, followed=is_dropped_edge)
        self.by_value: set[int] = set(old.ids[is_folded | is_rewritten].tolist())
        self.by_shape: set[int] = set(old.ids[measured].tolist())


def _differ(old: NodeRow | None, new: NodeRow | None) -> bool:
    """Return whether a node stays, and has another op."""
    return bool(old and new and old.op != new.op)


def _taking_new_constants(old: Columns, new: Columns) -> Ints:
    """Return the ids of the new constants, and of the nodes that read one, directly or through added nodes."""
    is_added = ~np.isin(new.ids, old.ids)
    is_new_constant = new.is_op(_CONST) & ~np.isin(new.ids, old.ids[old.is_op(_CONST)])
    from_added = ~new.edges.is_control & is_added[new.edges.src]
    starts = np.flatnonzero(is_new_constant).tolist()
    return new.ids[reached_mask(new, starts, upstream=False, followed=from_added)]


def _is_kept(old: Columns, new: Columns) -> Mask:
    """Mark the old edges whose consumer still reads the same node, or whose source an added node reads."""
    is_regular = ~new.edges.is_control
    src, dst = new.edges.src[is_regular], new.edges.dst[is_regular]
    pairs = set(zip(new.ids[src].tolist(), new.ids[dst].tolist(), strict=True))
    old_sources = old.ids[old.edges.src]
    old_pairs = zip(old_sources.tolist(), old.ids[old.edges.dst].tolist(), strict=True)
    is_same = np.fromiter(map(pairs.__contains__, old_pairs), bool, len(old_sources))
    read_by_added = new.ids[src[~np.isin(new.ids[dst], old.ids)]]
    is_kept: Mask = is_same | np.isin(old_sources, read_by_added)
    return is_kept


def _is_constant(columns: Columns) -> Mask:
    """Mark the nodes whose values follow from Const nodes alone."""
    is_regular = ~columns.edges.is_control
    varies = ~columns.is_op(_CONST)
    varies[columns.edges.dst[is_regular]] = False
    varies |= columns.is_op(families.PLACEHOLDER)
    return ~reached_mask(columns, np.flatnonzero(varies).tolist(), upstream=False, followed=is_regular)
