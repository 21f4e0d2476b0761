"""Telling the nodes that set up a table, variable or iterator from those that use or update it."""

import numpy as np

from gstore.analysis.reach import Closure
from gstore.core.arrays import Mask
from gstore.core.columns import Columns
from gstore.tf.ops import families

INITIALIZING_OPS = families.TABLE_INITIALIZER | families.ASSIGN | {"MakeIterator"}
_RESTORING_OPS = {"Restore", "RestoreSlice", "RestoreV2"}
_VARIABLE_INPUT = 0  # of an assignment
_VALUE_INPUT = 1


def sources_of(columns: Columns, node: int) -> list[int]:
    """The nodes that a node reads, in order, and then those that it waits for."""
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
    """For each variable, the first assignment that could give it its initial value, and the first that is grouped.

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
    with_first: set[int] = set()  # variables
    with_grouped: set[int] = set()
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
    """The nodes that restore tensors, and all that is computed from those."""
    return _computed_from(columns, columns.is_op(_RESTORING_OPS))


def _computed_from(columns: Columns, starts: Mask) -> Mask:
    closure = Closure(columns, upstream=False, followed=~columns.edges.is_control)
    closure.add(np.flatnonzero(starts).tolist())
    return closure.mask


def ancestors_of(columns: Columns, node: int, until: int | None = None) -> set[int]:
    """A node and what it depends on, which for an initializer is little. The walk stops once it has met `until`."""
    seen = {node}
    pending = [node]
    while pending and until not in seen:
        unseen = set(sources_of(columns, pending.pop())) - seen
        seen |= unseen
        pending += unseen
    return seen
