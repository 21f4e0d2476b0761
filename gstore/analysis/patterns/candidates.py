"""Ruling out, for all nodes at once, most of those at which a pattern cannot match."""

import numpy as np

from gstore.analysis.patterns.matcher import IDENTITY, may_commute
from gstore.analysis.patterns.tree import Anything, Op, Pattern, children
from gstore.analysis.search import AttrTest
from gstore.core.arrays import DictionaryColumn, Mask
from gstore.core.columns import Columns
from gstore.tf.state import State

_IDENTITIES_FOLLOWED = 3  # in a row. Behind more, anything may match


def may_match(state: State, columns: Columns, pattern: Pattern) -> Mask:
    """Mark the nodes whose ops, attributes and inputs' ops fit a pattern. Every root of a match is among them.

    The inputs' attributes are left to the matcher, which tests them only near the roots.
    """
    fits = _ops_fit(state, columns, pattern)
    for key, value in pattern.attrs.items() if isinstance(pattern, Op) else ():
        test = AttrTest(state, key, value)
        kinds = DictionaryColumn.zipped(columns.ops.codes[fits], columns.attrs.codes[fits])
        passes = [test.passes(columns.ops.values[op], columns.attrs.values[attrs]) for op, attrs in kinds.values]
        fits[fits] = np.array(passes, bool)[kinds.codes]
    return fits


def _ops_fit(state: State, columns: Columns, pattern: Pattern) -> Mask:
    """Mark the nodes whose ops, and whose inputs' ops, fit a pattern."""
    if isinstance(pattern, Anything):
        return np.ones(len(columns), bool)
    if not isinstance(pattern, Op):
        in_any: Mask = np.any([_ops_fit(state, columns, child) for child in children(pattern)], axis=0)
        return in_any
    fits = columns.is_op(pattern.ops) if pattern.ops else np.ones(len(columns), bool)
    edges = columns.edges
    for index, source in enumerate(pattern.inputs):
        if isinstance(source, Anything) or not fits.any():
            continue
        commutes = columns.ops.where(lambda op: may_commute(state, op))
        is_in_place = ~edges.is_control & ((edges.pos == index) | commutes[edges.dst])
        gives = _or_behind_identities(columns, _ops_fit(state, columns, source))
        fits &= columns.with_input(is_in_place & gives[edges.src])
    return fits


def _or_behind_identities(columns: Columns, fits: Mask) -> Mask:
    """Mark the nodes that fit, and the Identity nodes that may lead to one."""
    edges = columns.edges
    is_identity = columns.is_op({IDENTITY})
    is_followed = is_identity[edges.dst] & ~edges.is_control
    may_fit = fits | is_identity
    for _ in range(_IDENTITIES_FOLLOWED):
        may_fit = fits | columns.with_input(is_followed & may_fit[edges.src])
    return may_fit
