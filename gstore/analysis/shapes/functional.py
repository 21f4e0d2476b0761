"""The rules of the ops that run functions: calls, If, Case and While.

Each is a generator, which yields a FunctionQuery and is sent the FunctionResult. So calls can nest deeper than Python
recurses.
"""

from collections.abc import Generator
from functools import reduce
from typing import NamedTuple

from gstore.analysis.shapes import shape_info
from gstore.analysis.shapes.kinds import Kind, ShapeInfos
from gstore.tf import calls
from gstore.tf.calls import Callee
from gstore.tf.ops import families
from gstore.tf.state import State

_LOWERED = "_lower_using_switch_merge"


class ShapeMismatch(NamedTuple):
    """A node whose input shapes cannot fit. In a branch that may be harmless, since the branch may never run."""

    body: str
    node: str
    op: str
    problem: str
    is_in_branch: bool = False


class FunctionQuery(NamedTuple):
    """A request to infer a function for these arguments. `changed` marks those that an edit may have changed."""

    callee: Callee
    arguments: ShapeInfos
    changed: tuple[bool, ...]


class FunctionResult(NamedTuple):
    """The inferred results of a function, and the shape mismatches found in it."""

    results: ShapeInfos | None  # None if nothing is known of them
    is_changed: bool = False  # whether an edit may have changed a result
    mismatches: frozenset[ShapeMismatch] = frozenset()


QueryGenerator = Generator[FunctionQuery, FunctionResult, FunctionResult]


def infer_outputs(state: State, kind: Kind, inputs: ShapeInfos, changed: tuple[bool, ...]) -> QueryGenerator:
    """Infer the outputs of a call, If, Case or While node, yielding a query for each function that it runs."""
    if kind.op in families.WHILE:
        condition, body = calls.callees(state, kind.op, kind.attrs)
        return (yield from _infer_loop(condition, body, inputs, any(changed)))
    if kind.op in families.FUNCTIONAL:
        return (yield from _infer_branches(calls.callees(state, kind.op, kind.attrs), inputs[1:], changed[1:]))
    callee = calls.callee(state, kind.op, kind.attr_set)
    if callee is None:
        return FunctionResult(None)
    return (yield FunctionQuery(callee, inputs, changed))


def selector_problem(kind: Kind, inputs: ShapeInfos) -> str | None:
    """Return what is wrong with the shape of the input that selects a branch, if anything is.

    An If takes any shape, unless it is lowered to Switch nodes. Then TensorFlow's optimizer can even abort.
    """
    is_lowered = _LOWERED in kind.attrs and kind.attrs[_LOWERED].b
    needs_a_scalar = kind.op in families.CASE or (kind.op in families.IF and is_lowered)
    if needs_a_scalar and inputs and inputs[0].dims:
        return f"the input that selects its branch must be a scalar, and is {inputs[0]}"
    return None


def _infer_branches(branches: list[Callee], arguments: ShapeInfos, changed: tuple[bool, ...]) -> QueryGenerator:
    """Infer every branch, and return what holds for the results of all of them."""
    answers = []
    for branch in branches:
        answers.append((yield FunctionQuery(branch, arguments, changed)))
    mismatches = frozenset(mismatch._replace(is_in_branch=True) for answer in answers for mismatch in answer.mismatches)
    results = reduce(_either, [answer.results for answer in answers]) if answers else None
    return FunctionResult(results, any(answer.is_changed for answer in answers), mismatches)


def _infer_loop(condition: Callee, body: Callee, variables: ShapeInfos, is_changed: bool) -> QueryGenerator:
    """Infer a loop's body on ever less specific shapes, until they hold before and after each iteration."""
    while True:
        changed = (is_changed,) * len(variables)
        iteration = yield FunctionQuery(body, variables, changed)
        after = _either(variables, iteration.results)
        if after is None:
            return FunctionResult(None, iteration.is_changed)
        finds_a_change = iteration.is_changed and not is_changed
        if after == variables and not finds_a_change:
            test = yield FunctionQuery(condition, variables, changed)
            return FunctionResult(variables, is_changed, iteration.mismatches | test.mismatches)
        variables = after
        is_changed |= iteration.is_changed


def _either(one: ShapeInfos | None, other: ShapeInfos | None) -> ShapeInfos | None:
    """Return what holds for both lists of tensors, or None if one is unknown or their lengths differ."""
    if one is None or other is None or len(one) != len(other):
        return None
    return tuple(map(shape_info.either, one, other))
