"""Removing the nodes that an edit has left unused."""

from collections import Counter, defaultdict
from collections.abc import Collection

import numpy as np

from gstore.analysis.reach import reached_mask
from gstore.core.rows import NO_NODE, NodeRow
from gstore.edit.context import EditContext
from gstore.edit.transforms.needs import is_pinned
from gstore.tf.effects import Effects
from gstore.tf.ops import families
from gstore.tf.references import Role

_STAY_UNREAD = families.PLACEHOLDER | families.VARIABLE | families.TABLE


def needed_by_parts(context: EditContext) -> set[str]:
    """Return the nodes of the body that a part, such as a signature, names other than in a note."""
    return {each.name for each in context.state.references.occurrences(context.name) if each.role is not Role.NOTED}


def remove_unused(context: EditContext, candidates: Collection[NodeRow]) -> list[str]:
    """Remove the candidates that only other removed candidates use, and return their names."""
    effects = Effects(context.state)
    needed = needed_by_parts(context)

    def may_go(row: NodeRow) -> bool:
        """Return whether a node may be removed once nothing uses it."""
        stays = row.stand_in or row.op in _STAY_UNREAD or row.name in needed or is_pinned(row.attrs)
        return not stays and not effects.of(row.op, row.attrs)

    rows = {row.name: row for row in candidates if may_go(row)}
    uses = [(edge.dst, edge.src) for edge, _ in context.body.consumers(rows)]  # as (the user's id, the name used)
    colocations = [each for each in context.body.references(rows) if each.referrer != NO_NODE]
    uses += [(each.referrer, each.name) for each in colocations if each.referrer != rows[each.name].id]
    used_by: dict[int, list[str]] = defaultdict(list)
    for user, name in uses:
        used_by[user].append(name)
    use_counts = Counter(name for _, name in uses)

    going = [name for name in rows if not use_counts[name]]
    for name in going:  # the list grows, as nodes lose their last user
        for used in used_by[rows[name].id]:
            use_counts[used] -= 1
            if not use_counts[used]:
                going.append(used)
    builder = context.new_delta()
    builder.remove(rows[name] for name in going)
    builder.drop_optional_references(going)
    builder.apply()
    return going


def remove_unused_upstream(context: EditContext, names: Collection[str]) -> list[str]:
    """Remove the unused nodes among the named ones and all upstream of them, and return their names."""
    columns = context.body.columns()
    is_upstream = reached_mask(columns, columns.positions(names).values(), upstream=True)
    return remove_unused(context, columns.rows(np.flatnonzero(is_upstream)))
