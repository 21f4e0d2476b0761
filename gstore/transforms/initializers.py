"""Telling the nodes that set up a table, variable or iterator from those that use or update it."""

import numpy as np

from gstore.analysis.reach import Closure
from gstore.core.arrays import Mask
from gstore.core.columns import Columns
from gstore.tf.ops import families

INITIALIZING_OPS = families.TABLE_INITIALIZER | families.ASSIGN | {"MakeIterator"}
_RESTORING_OPS = {"Restore", "RestoreSlice", "RestoreV2"}
_VALUE_INPUT = 1  # of an assignment


def sources_of(columns: Columns, node: int) -> list[int]:
    """Regular inputs first, in order."""
    starts = columns.fanin_starts
    sources: list[int] = columns.edges.src[starts[node] : starts[node + 1]].tolist()
    return sources


def initialized_by(columns: Columns, node: int) -> int | None:
    """The table, variable or iterator that a node writes, if its op is one that can set those up."""
    op = columns.ops[node]
    sources = sources_of(columns, node)
    index = 1 if op == "MakeIterator" else 0
    return sources[index] if op in INITIALIZING_OPS and index < len(sources) else None


def first_assignments(columns: Columns) -> list[int]:
    """For each variable, the first assignment that could give it its initial value.

    That value comes from no checkpoint, and not from the variable itself. It may be fed only if a NoOp such as
    `init` waits for the assignment.
    """
    assignments = np.flatnonzero(columns.is_op(families.ASSIGN)).tolist()
    if not assignments:
        return []
    edges = columns.edges
    is_restored = _computed_from(columns, columns.is_op(_RESTORING_OPS))
    is_fed = _computed_from(columns, columns.is_op({"Placeholder", "PlaceholderV2", "IteratorGetNext"}))
    is_grouped = columns.with_consumer(columns.is_op({"NoOp"})[edges.dst])

    first: dict[int, int] = {}
    for node in assignments:
        sources = sources_of(columns, node)
        if len(sources) <= _VALUE_INPUT or sources[0] in first:
            continue
        variable, value = sources[0], sources[_VALUE_INPUT]
        is_update = is_restored[value] or (is_fed[value] and not is_grouped[node])
        if not is_update and not _depends_on(columns, value, variable):
            first[variable] = node
    return list(first.values())


def _computed_from(columns: Columns, starts: Mask) -> Mask:
    closure = Closure(columns, upstream=False, followed=~columns.edges.is_control)
    closure.add(np.flatnonzero(starts).tolist())
    return closure.mask


def _depends_on(columns: Columns, node: int, ancestor: int) -> bool:
    """Walks only what the node reads, which for an initial value is little."""
    seen = {node}
    pending = [node]
    while pending and ancestor not in seen:
        unseen = set(sources_of(columns, pending.pop())) - seen
        seen |= unseen
        pending += unseen
    return ancestor in seen
