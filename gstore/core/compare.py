"""Comparing two bodies that share no ids, a column at a time."""

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

from gstore.core.arrays import ABSENT, DictionaryColumn, Ints, Mask, ints
from gstore.core.columns import Columns
from gstore.core.system.lazy import np


class Differing(NamedTuple):
    """Masks of the nodes, in the old and the new body, that have no equal counterpart."""

    old: Mask
    new: Mask


def positions_by_name(old: Sequence[Hashable], new: Sequence[Hashable]) -> Ints:
    """Return the position of each new name among the old names, or ABSENT."""
    if old == new:
        return np.arange(len(new), dtype=np.int32)
    positions = dict(zip(old, range(len(old)), strict=True))
    return ints(positions.get(name, ABSENT) for name in new)


def differing_as_stored(old: Columns, new: Columns, counterparts: Ints) -> Differing:
    """Return the nodes of each body whose stored rows would differ. A node's name counts, as do its inputs' names.

    `counterparts` gives the position in `old` of each new node's counterpart, or ABSENT.
    """
    by_name = positions_by_name(old.names, new.names)
    is_same = are_alike(old, new, by_name) & (counterparts == by_name)
    return _differing(old, counterparts, is_same)


def are_alike(old: Columns, new: Columns, counterparts: Ints) -> Mask:
    """Return a mask of the new nodes that equal their counterparts, names aside.

    Such a node has its counterpart's op, device and attributes, and reads the counterparts of that node's inputs.
    """
    is_alike = _have_same_fields(old, new, counterparts)
    is_alike[_with_other_inputs(old, new, counterparts, is_alike)] = False
    return is_alike


def _differing(old: Columns, counterparts: Ints, is_same: Mask) -> Differing:
    """Return the nodes that differ on each side, given a mask of the new nodes that equal their counterparts."""
    old_differs = np.ones(len(old), bool)
    old_differs[counterparts[is_same]] = False
    return Differing(old_differs, ~is_same)


def _have_same_fields(old: Columns, new: Columns, counterparts: Ints) -> Mask:
    """Return a mask of the new nodes whose counterpart has the same op, device, attributes and number of inputs."""
    in_new = np.flatnonzero(counterparts != ABSENT)
    in_old = counterparts[in_new]
    agree = np.diff(old.fanin_starts)[in_old] == np.diff(new.fanin_starts)[in_new]
    agree &= old.stand_ins[in_old] == new.stand_ins[in_new]
    agree &= _equal(old.ops.take(in_old), new.ops.take(in_new))
    agree &= _equal(old.devices.take(in_old), new.devices.take(in_new))
    agree &= _equal(old.attrs.take(in_old), new.attrs.take(in_new))
    is_same = np.zeros(len(new), bool)
    is_same[in_new[agree]] = True
    return is_same


def _with_other_inputs(old: Columns, new: Columns, counterparts: Ints, candidates: Mask) -> Ints:
    """Return the positions of the candidates whose inputs differ from their counterparts' inputs.

    Each candidate must have as many inputs as its counterpart.
    """
    in_new = np.flatnonzero(candidates[new.edges.dst])
    after = new.edges.take(in_new)
    place_among_inputs = in_new - new.fanin_starts[after.dst]
    before = old.edges.take(old.fanin_starts[counterparts[after.dst]] + place_among_inputs)
    agree = counterparts[after.src] == before.src
    agree &= after.output_index == before.output_index
    agree &= _equal(before.suffix, after.suffix)
    consumers: Ints = after.dst[~agree]
    return consumers


def _equal(one: DictionaryColumn[Any], other: DictionaryColumn[Any]) -> Mask:
    """Return a mask of the rows in which two columns hold equal values, by numbering the values of both together."""
    common_codes = DictionaryColumn.of(one.values + other.values).codes
    equal: Mask = common_codes[one.codes] == common_codes[len(one.values) + other.codes]
    return equal
