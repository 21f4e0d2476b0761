"""Comparing two tables that share no ids, by the names of their nodes."""

from typing import Any

import numpy as np

from gstore.core.columns import Coded, Columns, Ints, Mask, ints


def differing_nodes(old: Columns, new: Columns) -> tuple[Ints, Mask, Mask]:
    """Where each new node's old namesake is, or -1; and in each table, the nodes with no equal namesake."""
    positions = dict(zip(old.names, range(len(old)), strict=True))
    partners = ints(positions.get(name, -1) for name in new.names)
    theirs = np.flatnonzero(partners >= 0)
    ours = partners[theirs]

    same = np.diff(old.fanin_starts)[ours] == np.diff(new.fanin_starts)[theirs]
    same &= old.stand_ins[ours] == new.stand_ins[theirs]
    for one, other in ((old.ops, new.ops), (old.devices, new.devices), (old.attrs, new.attrs)):
        same &= _equal(one.take(ours), other.take(theirs))
    is_same = np.zeros(len(new), bool)
    is_same[theirs[same]] = True

    # These nodes have as many inputs as their namesakes, so the two lists line up.
    at = np.flatnonzero(is_same[new.edges.dst])
    after = new.edges.take(at)
    before = old.edges.take(old.fanin_starts[partners[after.dst]] + at - new.fanin_starts[after.dst])
    agree = (
        (partners[after.src] == before.src)
        & (after.output_index == before.output_index)
        & _equal(before.spelling, after.spelling)
    )
    is_same[after.dst[~agree]] = False

    old_differs = np.ones(len(old), bool)
    old_differs[partners[is_same]] = False
    return partners, old_differs, ~is_same


def _equal(one: Coded[Any], other: Coded[Any]) -> Mask:
    shared = Coded.of(one.values + other.values).codes
    equal: Mask = shared[one.codes] == shared[len(one.values) + other.codes]
    return equal
