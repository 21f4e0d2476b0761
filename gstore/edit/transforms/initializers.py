"""Telling the nodes that set up a table, variable or iterator from those that use or update it."""

import numpy as np

from gstore.analysis.reach import reached_mask
from gstore.core.arrays import Mask
from gstore.core.columns import Columns
from gstore.tf.ops import families

INITIALIZING_OPS = families.TABLE_INITIALIZER | families.ASSIGN | {"MakeIterator"}
_VARIABLE_INPUT = 0  # of an assignment
_VALUE_INPUT = 1


def sources_of(columns: Columns, node: int) -> list[int]:
    """Return the nodes that a node reads, in order, and then those that it waits for."""
    starts = columns.fanin_starts
    sources: list[int] = columns.edges.src[starts[node] : starts[node + 1]].tolist()
    return sources


def initialized_by(columns: Columns, node: int) -> int | None:
    """Return the table, variable or iterator that a node writes, or None unless its op can initialize one."""
    op = columns.ops[node]
    sources = sources_of(columns, node)
    index = 1 if op == "MakeIterator" else 0
    return sources[index] if op in INITIALIZING_OPS and index < len(sources) else None


def first_assignments(columns: Columns) -> list[int]:
    """Return for each variable the first assignment that could initialize it, and the first such that is grouped.

    An assignment is grouped if a NoOp such as `init` waits for it. An initial value comes from no checkpoint, and not
    from the variable itself. It may be fed only if the assignment is grouped.
    """
    assignments = np.flatnonzero(columns.is_op(families.ASSIGN)).tolist()
    if not assignments:
        return []
    edges = columns.edges
    is_restored = from_checkpoint(columns)
    is_fed = _computed_from(columns, columns.is_op({"Placeholder", "PlaceholderV2", "IteratorGetNext"}))
    is_grouped = columns.with_consumer(columns.is_op({"NoOp"})[edges.dst])

    found = []
    with_first: set[int] = set()  # the variables whose first assignment was found
    with_grouped: set[int] = set()  # the variables whose first grouped assignment was found
    for node in assignments:
        sources = sources_of(columns, node)
        if len(sources) <= _VALUE_INPUT:
            continue
        variable = sources[_VARIABLE_INPUT]
        value = sources[_VALUE_INPUT]
        is_first = variable not in (with_grouped if is_grouped[node] else with_first)
        is_update = is_restored[value] or (is_fed[value] and not is_grouped[node])
        if is_first and not is_update and variable not in ancestors_of(columns, value, until=variable):
            found.append(node)
            with_first.add(variable)
            if is_grouped[node]:
                with_grouped.add(variable)
    return found


def from_checkpoint(columns: Columns) -> Mask:
    """Mark the nodes that restore tensors, and all that is computed from them."""
    return _computed_from(columns, columns.is_op(families.RESTORE))


def _computed_from(columns: Columns, starts: Mask) -> Mask:
    """Mark `starts`, and all that is downstream of them through regular edges."""
    return reached_mask(columns, np.flatnonzero(starts).tolist(), upstream=False, followed=~columns.edges.is_control)


def ancestors_of(columns: Columns, node: int, until: int | None = None) -> set[int]:
    """Return a node and all that it depends on, which for an initializer is little.

    The walk stops as soon as it meets `until`.
    """
    seen = {node}
    pending = [node]
    while pending and until not in seen:
        unseen = set(sources_of(columns, pending.pop())) - seen
        seen |= unseen
        pending += unseen
    return seen
