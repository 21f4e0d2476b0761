"""Finding the factors that were worked out from a size which a resize has changed, such as attention's 1/sqrt(d).

No file marks them, and one half is also the scale of four channels. So where a factor stands decides how much its value
is trusted. None is given a new value, since the weights were trained with the old one, and only the user knows which
of the two is meant.
"""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from gstore.analysis.baked_sizes.constants import DIVISIONS, small_values
from gstore.analysis.baked_sizes.resized import AxisSizes, ResizedBody
from gstore.analysis.shapes.products import COST_RULES
from gstore.analysis.weight_sources import PASSES_A_WEIGHT_ON, Output, weights_behind
from gstore.core.rows import NodeRow
from gstore.core.traversal import reachable
from gstore.tf.ops import families
from gstore.tf.state import State

_SCALINGS = DIVISIONS | {"Mul", "MulNoNan"}
_MOVES = PASSES_A_WEIGHT_ON - {"IdentityN"}
_OF_ONE_NUMBER = _MOVES | {"Inv", "Pow", "Reciprocal", "Rsqrt", "Sqrt"}  # a Pow's exponent is no size
_AFTER_A_SUM = _OF_ONE_NUMBER | _SCALINGS | {"Add", "AddV2", "BiasAdd", "Maximum", "Sub"}
_SUMS = frozenset({"EuclideanNorm", "L2Loss", "Sum"})
# Activations, dropout, temperatures and pixel ranges use these and their reciprocals, whatever the sizes are.
_EVERYDAY_NUMBERS = (math.sqrt(2), 2, 3, 5, 6, 10, 100, 255)


class Formula(NamedTuple):
    """A way to work a factor out from a size: a power of the size, less an offset."""

    text: str  # with {} for the size
    power: float
    offset: int = 0

    def at(self, size: int) -> float:
        """Return the factor for a size, or NaN if there is none."""
        return math.pow(size - self.offset, self.power) if size > self.offset else math.nan


_OF_A_MEAN = (Formula("{}", 1), Formula("1/{}", -1))
_OF_A_VARIANCE = (Formula("{} - 1", 1, offset=1), Formula("1/({} - 1)", -1, offset=1))
_ROOTS = (Formula("sqrt({})", 0.5), Formula("1/sqrt({})", -0.5), Formula("{}**0.25", 0.25), Formula("{}**-0.25", -0.25))
_POWERS = _OF_A_MEAN + _ROOTS


class BakedScale(NamedTuple):
    """A constant whose value is what `formula` gives for the old size."""

    body: str
    constant: str
    formula: Formula
    old_size: int
    new_size: int


class _Factor(NamedTuple):
    """A constant of one number, from which a tensor's factor is computed."""

    body: str
    name: str
    value: float
    tolerance: float  # relative; what rounding to its type can do

    def equals(self, number: float) -> bool:
        """Return whether the constant holds a number, as nearly as its type can."""
        return math.isclose(self.value, number, rel_tol=self.tolerance)

    @property
    def is_everyday(self) -> bool:
        """Whether the value is so common that it says nothing by itself."""
        return any(self.equals(number) or self.equals(1 / number) for number in _EVERYDAY_NUMBERS)

    def made_from(self, axes: Iterable[AxisSizes], formulas: Sequence[Formula] = _POWERS) -> BakedScale | None:
        """Return how the value follows from the old size of one of these axes, or None if it does not."""
        for old, new in axes:
            for formula in formulas:
                if self.value != 1 and self.equals(formula.at(old)):
                    return BakedScale(self.body, self.name, formula, old, new)
        return None


class Scales:
    """The multiplications and divisions by a constant in one resized body. Nodes are given by position."""

    def __init__(self, state: State, body: ResizedBody) -> None:
        self._state = state
        self._body = body
        self._plan = body.plan
        self._columns = body.plan.columns

    def baked(self) -> Iterator[BakedScale]:
        """Yield the constants that seem to have been worked out from a size that has changed."""
        for node in np.flatnonzero(self._columns.is_op(_SCALINGS)).tolist():
            operands = self._plan.sources_of(node)
            for slot in (0, 1) if len(operands) == 2 else ():
                for factor in self._factors(operands[1 - slot]):
                    if found := self._judge(factor, node, slot):
                        yield found

    def _judge(self, factor: _Factor, scaling: int, slot: int) -> BakedScale | None:
        """Return how the factor of a node's input `slot` follows from a changed size, or None if it seems not to."""
        scaled = self._plan.sources_of(scaling)[slot]
        *between, maker = self._way_back(scaled)
        axes = self._body.input_axes(scaling, slot)

        # Attention scales a product of two activations, or one of them, by the size that it sums over.
        attention = [node for node in (maker, *self._users(scaling)) if self._multiplies_activations(node)]
        if found := factor.made_from(_changed(axis for node in attention for axis in self._summed_axes(node))):
            return found
        kept = [axis for node in attention for axis in self._body.input_axes(node, 0) if not axis.has_changed]
        if factor.made_from(kept, _ROOTS):
            return None  # 1/sqrt(64) is also 1/8, and may stay when 8 heads become fewer

        op = self._op(maker)
        summed = _changed(self._summed_axes(maker))
        is_only_use = all(len(self._readers(node)) == 1 for node in (*between, maker))  # unlike in an activation
        if op in _SUMS:
            found = factor.made_from(summed, _OF_A_MEAN + _OF_A_VARIANCE)
        elif op in families.GATHER and is_only_use:
            found = factor.made_from(_changed(axes[-1:]), _ROOTS)
        elif is_only_use:
            found = factor.made_from(summed)
        if found or factor.is_everyday:
            return found

        earlier = reachable(
            [scaled], lambda node: self._plan.sources_of(node) if self._op(node) in _AFTER_A_SUM else ()
        )
        return factor.made_from(_changed([*axes, *(axis for node in earlier for axis in self._summed_axes(node))]))

    def _op(self, node: int) -> str:
        """Return a node's op."""
        return self._plan.kinds[node].op

    def _readers(self, node: int) -> list[int]:
        """Return the nodes that read a node's values, and not just its shape."""
        return [reader for reader in self._plan.readers_of(node) if self._op(reader) != "Shape"]

    def _way_back(self, node: int) -> list[int]:
        """Return a node and those that it only moves the values of, ending with the one that made them."""
        return list(reachable([node], lambda each: self._plan.sources_of(each)[:1] if self._op(each) in _MOVES else ()))

    def _users(self, node: int) -> Iterator[int]:
        """Yield a node, its readers, and the readers of those that only move its values."""
        return reachable([node], lambda each: self._readers(each) if each == node or self._op(each) in _MOVES else ())

    def _multiplies_activations(self, node: int) -> bool:
        """Return whether a node is a matrix product in which no weight takes part."""
        if self._op(node) not in COST_RULES:
            return False
        ways = [self._way_back(source) for source in self._plan.sources_of(node)]
        weights = families.VARIABLE | {"Const", "ReadVariableOp"}
        return not any(self._op(each) in weights for way in ways for each in way)

    def _summed_axes(self, node: int) -> list[AxisSizes]:
        """Return the axes that a product or a sum adds up: those that an operand has, and the result lacks."""
        op = self._op(node)
        if op not in COST_RULES and op not in _SUMS:
            return []
        result = Counter(self._body.output_axes(node))
        slots = range(len(self._plan.sources_of(node))) if op in COST_RULES else [0]
        return [axis for slot in slots for axis in Counter(self._body.input_axes(node, slot)) - result]

    def _factors(self, operand: int) -> list[_Factor]:
        """Return the constants that an operand is computed from, or none unless they are all single numbers."""

        def earlier(node: int) -> Sequence[int]:
            """Return the inputs that a node does plain arithmetic on."""
            op, sources = self._op(node), self._plan.sources_of(node)
            if op in _SCALINGS:
                return sources
            return sources[:1] if op in _OF_ONE_NUMBER else ()

        factors: list[_Factor] = []
        for node in reachable([operand], earlier):
            if not earlier(node):
                found = [_as_factor(body, row) for body, row in self._constants_behind(node)]
                if not found or None in found:
                    return []
                factors += filter(None, found)
        return factors

    def _constants_behind(self, node: int) -> list[tuple[str, NodeRow]]:
        """Return a Const, or the constants that are passed for an argument, each with its body."""
        if self._op(node) not in ("Const", "_Arg"):
            return []
        sources = weights_behind(Output(self._state, self._plan.body, self._columns.row(node)))
        return [(source.body, source.row) for source in sources if isinstance(source, Output)]


def _as_factor(body: str, constant: NodeRow) -> _Factor | None:
    """Return a constant as a factor, or None unless it holds a single number."""
    values = small_values(constant)
    if len(values) != 1:
        return None
    rounding = float(np.spacing(np.ones_like(values))[0]) / 2
    return _Factor(body, constant.name, float(values[0]), max(rounding, 1e-6))


def _changed(axes: Iterable[AxisSizes]) -> list[AxisSizes]:
    """Return the axes whose sizes have changed."""
    return [axis for axis in axes if axis.has_changed]
