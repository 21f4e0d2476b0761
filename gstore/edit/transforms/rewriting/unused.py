"""Removing the nodes that an edit has left unused."""

from collections import Counter, defaultdict
from collections.abc import Collection

import numpy as np

from gstore.analysis.reach import Closure
from gstore.core.rows import NO_NODE, NodeRow
from gstore.edit.context import EditContext
from gstore.edit.transforms.needs import is_pinned
from gstore.tf.effects import Effects
from gstore.tf.ops import families
from gstore.tf.references import Role

_STAY_UNREAD = families.PLACEHOLDER | families.VARIABLE | families.TABLE


def needed_by_parts(context: EditContext) -> set[str]:
    return {each.name for each in context.state.references.occurrences(context.name) if each.role is not Role.NOTED}


def remove_unused(context: EditContext, candidates: Collection[NodeRow]) -> list[str]:
    """Remove those of some nodes that only others among them need, and return their names."""
    effects = Effects(context.state)
    needed = needed_by_parts(context)

    def may_go(row: NodeRow) -> bool:
        stays = row.stand_in or row.op in _STAY_UNREAD or row.name in needed or is_pinned(row.attrs)
        return not stays and not effects.of(row.op, row.attrs)

    rows = {row.name: row for row in candidates if may_go(row)}
    holds = [(edge.dst, edge.src) for edge, _ in context.body.consumers(rows)]
    colocations = [each for each in context.body.references(rows) if each.referrer != NO_NODE]
    holds += [(each.referrer, each.name) for each in colocations if each.referrer != rows[each.name].id]
    held_by: dict[int, list[str]] = defaultdict(list)
    for holder, name in holds:
        held_by[holder].append(name)
    holder_counts = Counter(name for _, name in holds)

    going = [name for name in rows if not holder_counts[name]]
    for name in going:
        for held in held_by[rows[name].id]:
            holder_counts[held] -= 1
            if not holder_counts[held]:
                going.append(held)
    builder = context.new_delta()
    builder.remove(rows[name] for name in going)
    builder.drop_notes(going)
    builder.apply()
    return going


def remove_unused_above(context: EditContext, names: Collection[str]) -> list[str]:
    """As `remove_unused`, for these nodes and all that they depend on."""
    columns = context.body.columns()
    above = Closure(columns, upstream=True)
    above.add(columns.positions(names).values())
    return remove_unused(context, columns.rows(np.flatnonzero(above.mask)))
