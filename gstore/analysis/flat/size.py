"""Refusing calls that cannot be inlined, before any is. A few small functions can call each other a billion times."""

from collections import Counter
from functools import cache
from graphlib import CycleError, TopologicalSorter

import numpy as np

from gstore.core import limits
from gstore.core.columns import Columns
from gstore.core.errors import Advice, InvalidGraphError, StoreError
from gstore.core.traversal import reachable
from gstore.tf import calls
from gstore.tf.state import State

_ONE_AT_A_TIME = Advice(
    "look at one function at a time, with view.functions[NAME]", "look at one function at a time, with -f NAME"
)


def check_expansion(state: State, columns: Columns) -> None:
    """Raise if the calls in `columns` are recursive, or inlining them would give too many nodes."""

    @cache
    def callees_of(function: str) -> Counter[str]:
        """Count a function's calls of each other function."""
        return _callees(state, state.body(function).columns())

    outermost = _callees(state, columns)
    callees = {function: callees_of(function) for function in reachable(outermost, callees_of)}
    try:
        innermost_first = list(TopologicalSorter(callees).static_order())
    except CycleError as error:
        raise _recursion_error(error.args[1]) from None

    sizes: dict[str, int] = {}
    for function in innermost_first:
        inner_size = sum(sizes[name] * count for name, count in callees[function].items())
        sizes[function] = min(len(state.body(function).columns()) + inner_size, limits.EXPANDED_NODES + 1)
    check_count(sum(sizes[name] * count for name, count in outermost.items()))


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
