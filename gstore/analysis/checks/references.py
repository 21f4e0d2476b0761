"""Finding the colocations and parts that name a node which the main graph lacks."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from gstore.core import attr_sets
from gstore.core.columns import Columns
from gstore.core.errors import Fault
from gstore.core.reporting import warning
from gstore.core.rows import MAIN
from gstore.tf.references import Role
from gstore.tf.state import State


def stale_reference_findings(state: State) -> Iterator[Fault]:
    """Yield a finding for each absent node of the main graph that a colocation or a part names."""
    columns = state.body(MAIN).columns()
    yield from _stale_colocations(columns)
    yield from _stale_occurrences(state, columns)


def _stale_colocations(columns: Columns) -> Iterator[Fault]:
    """Yield a finding for each colocation with an absent node."""
    referrers = columns.rows(np.flatnonzero(columns.attrs.where(attr_sets.colocations)))
    targets = {row.name: attr_sets.colocations(row.attrs) for row in referrers}
    present = columns.positions(set().union(*targets.values()))
    for referrer, names in targets.items():
        for name in sorted(names):
            if name not in present:
                message = f"{referrer!r} is colocated with {name!r}, which is not there"
                yield Fault("stale_reference", message, (referrer, name), subject="colocation")


def _stale_occurrences(state: State, columns: Columns) -> Iterator[Fault]:
    """Yield a finding for each absent node that a part names. It is a warning if the part only notes the name."""
    occurrences = state.references.occurrences(MAIN)
    present = columns.positions({occurrence.name for occurrence in occurrences})
    roles = defaultdict(set)
    for occurrence in occurrences:
        if occurrence.name not in present:
            roles[occurrence.part, occurrence.name].add(occurrence.role)
    for part, name in roles:
        message = f"{part} names {name!r}, which is not there"
        if roles[part, name] == {Role.NOTED}:
            yield warning("stale_reference", message, name, subject=part.label)
        else:
            yield Fault("stale_reference", message, (name,), subject=part.label)
