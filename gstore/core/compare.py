"""Comparing two bodies that share no ids, by the names of their nodes."""

from typing import Any, NamedTuple

import numpy as np

from gstore.core.arrays import ABSENT, Coded, Ints, Mask, ints
from gstore.core.columns import Columns


class Differences(NamedTuple):
    partners: Ints  # for each new node, the position of its old namesake, or ABSENT
    old_differs: Mask  # the old nodes that have no equal namesake
    new_differs: Mask


def differing_nodes(old: Columns, new: Columns) -> Differences:
    """Pair nodes by name, and find those whose own fields or inputs differ."""
    positions = dict(zip(old.names, range(len(old)), strict=True))
    partners = ints(positions.get(name, ABSENT) for name in new.names)
    is_same = _have_same_fields(old, new, partners)
    is_same[_with_other_inputs(old, new, partners, is_same)] = False
    old_differs = np.ones(len(old), bool)
    old_differs[partners[is_same]] = False
    return Differences(partners, old_differs, ~is_same)


def _have_same_fields(old: Columns, new: Columns, partners: Ints) -> Mask:
    """The new nodes whose namesake has the same op, device, attributes and number of inputs."""
    in_new = np.flatnonzero(partners != ABSENT)
    in_old = partners[in_new]
    agree = np.diff(old.fanin_starts)[in_old] == np.diff(new.fanin_starts)[in_new]
    agree &= old.stand_ins[in_old] == new.stand_ins[in_new]
    agree &= _equal(old.ops.take(in_old), new.ops.take(in_new))
    agree &= _equal(old.devices.take(in_old), new.devices.take(in_new))
    agree &= _equal(old.attrs.take(in_old), new.attrs.take(in_new))
    is_same = np.zeros(len(new), bool)
    is_same[in_new[agree]] = True
    return is_same


def _with_other_inputs(old: Columns, new: Columns, partners: Ints, candidates: Mask) -> Ints:
    """The candidates that read something else than their namesakes, which have as many inputs."""
    in_new = np.flatnonzero(candidates[new.edges.dst])
    after = new.edges.take(in_new)
    place_among_inputs = in_new - new.fanin_starts[after.dst]
    before = old.edges.take(old.fanin_starts[partners[after.dst]] + place_among_inputs)
    agree = partners[after.src] == before.src
    agree &= after.output_index == before.output_index
    agree &= _equal(before.spelling, after.spelling)
    consumers: Ints = after.dst[~agree]
    return consumers


def _equal(one: Coded[Any], other: Coded[Any]) -> Mask:
    """Compare two columns row by row, through one numbering of the values of both."""
    common_codes = Coded.of(one.values + other.values).codes
    equal: Mask = common_codes[one.codes] == common_codes[len(one.values) + other.codes]
    return equal
