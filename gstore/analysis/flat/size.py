"""Refusing calls that cannot be inlined, before any is. A few small functions can call each other a billion times."""

from collections import Counter
from graphlib import CycleError, TopologicalSorter

import numpy as np

from gstore.core import limits
from gstore.core.columns import Columns
from gstore.core.errors import Advice, InvalidGraphError, StoreError
from gstore.core.traversal import reachable
from gstore.tf import calls
from gstore.tf.state import State

_ALWAYS_CHEAP_COPIES = 256
_CHEAP_COPIES_PER_CALL = 16
_ONE_AT_A_TIME = Advice(
    "look at one function at a time, with view.functions[NAME]", "look at one function at a time, with -f NAME"
)


def check_expansion(state: State, columns: Columns) -> None:
    """Raise if the calls in `columns` are recursive, or inlining them would give too many nodes."""
    outermost = _callees(state, columns)
    sizes: dict[str, int] = {}
    for function, callees in _innermost_first(state, outermost).items():
        inner_size = sum(sizes[name] * count for name, count in callees.items())
        sizes[function] = min(len(state.body(function).columns()) + inner_size, limits.EXPANDED_NODES + 1)
    check_count(sum(sizes[name] * count for name, count in outermost.items()))


def is_cheap_to_inline(state: State, columns: Columns) -> bool:
    """Return whether inlining `columns` would copy about as many bodies as there are stored calls. Raise on recursion.

    It would not if functions call others several times, level upon level. Nor is it known to be cheap if a caller's
    attribute names the function to call.
    """
    outermost = _callees(state, columns)
    functions = _innermost_first(state, outermost)
    if any(_takes_a_function(state, function) for function in functions):
        return False
    stored_calls = sum(callees.total() for callees in (outermost, *functions.values()))
    most_copies = max(_ALWAYS_CHEAP_COPIES, _CHEAP_COPIES_PER_CALL * stored_calls)
    copies: dict[str, int] = {}  # that one call of a function leads to
    for function, callees in functions.items():
        copies[function] = min(1 + sum(copies[name] * count for name, count in callees.items()), most_copies + 1)
    return sum(copies[name] * count for name, count in outermost.items()) <= most_copies


def _takes_a_function(state: State, function: str) -> bool:
    """Return whether a function has an attribute by which its caller names another function."""
    declared = state.library.signature(function)
    return declared is not None and any(attr.type == "func" for attr in declared.attr)


def _innermost_first(state: State, outermost: Counter[str]) -> dict[str, Counter[str]]:
    """Return the calls in each function that some calls lead to, callees before callers. Raise on recursion."""

    def callees_of(function: str) -> Counter[str]:
        """Count a function's calls of each other function."""
        return state.cached(("callees", function), lambda: _callees(state, state.body(function).columns()))

    callees = {function: callees_of(function) for function in reachable(outermost, callees_of)}
    try:
        return {function: callees[function] for function in TopologicalSorter(callees).static_order()}
    except CycleError as error:
        raise _recursion_error(error.args[1]) from None


def check_count(nodes: int) -> None:
    """Raise if this number of inlined nodes is past the limit."""
    if nodes > limits.EXPANDED_NODES:
        raise too_large(f"the calls expand to more than {limits.EXPANDED_NODES:,} nodes")


def too_large(problem: str) -> StoreError:
    """Return the error for an expansion that passes a limit."""
    return limits.exceeded(f"{problem}, which is the limit", advice=_ONE_AT_A_TIME)


def _callees(state: State, columns: Columns) -> Counter[str]:
    """Count the calls in `columns` of each function of the library."""
    rows = columns.rows(np.flatnonzero(calls.may_be_call(state, columns)))
    counts: Counter[str] = Counter()
    for (op, attrs), count in Counter((row.op, row.attrs) for row in rows).items():
        callee = calls.callee(state, op, attrs)
        if callee and callee.name in state.library:
            counts[callee.name] += count
    return counts


def _recursion_error(cycle: list[str]) -> InvalidGraphError:
    """Return the error for functions that call each other in a cycle, given as graphlib reports it."""
    function, *others = reversed(cycle[1:])
    through = f", through {others[0]!r}" if others else ""
    problem = f"the function {function!r} calls itself{through}, and recursion cannot be inlined"
    return InvalidGraphError.of("recursion", problem, advice=_ONE_AT_A_TIME)
