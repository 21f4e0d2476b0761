"""Removing the nodes that an edit has left unused."""

from collections import Counter, defaultdict
from collections.abc import Collection

import numpy as np

from gstore.analysis.reach import Closure
from gstore.core.rows import NO_NODE, NodeRow
from gstore.edit.context import Site
from gstore.edit.transforms.needs import is_pinned
from gstore.tf.effects import Effects
from gstore.tf.ops import families
from gstore.tf.references import Role

_STAY_UNREAD = families.PLACEHOLDER | families.VARIABLE | families.TABLE


def needed_by_parts(site: Site) -> set[str]:
    return {each.name for each in site.state.references.mentions(site.name) if each.role is not Role.NOTED}


def remove_unused(site: Site, candidates: Collection[NodeRow]) -> list[str]:
    """Remove those of some nodes that only others among them need, and return their names."""
    effects = Effects(site.state)
    needed = needed_by_parts(site)

    def may_go(row: NodeRow) -> bool:
        stays = row.stand_in or row.op in _STAY_UNREAD or row.name in needed or is_pinned(row.attrs)
        return not stays and not effects.of(row.op, row.attrs)

    rows = {row.name: row for row in candidates if may_go(row)}
    holds = [(edge.dst, edge.src) for edge, _ in site.body.consumers(rows)]
    colocations = [each for each in site.body.references(rows) if each.holder != NO_NODE]
    holds += [(each.holder, each.name) for each in colocations if each.holder != rows[each.name].id]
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
    step = site.step()
    step.remove(rows[name] for name in going)
    step.drop_notes(going)
    step.apply()
    return going


def remove_unused_above(site: Site, names: Collection[str]) -> list[str]:
    """As `remove_unused`, for these nodes and all that they depend on."""
    columns = site.body.columns()
    above = Closure(columns, upstream=True)
    above.add(columns.positions(names).values())
    return remove_unused(site, columns.rows(np.flatnonzero(above.mask)))
