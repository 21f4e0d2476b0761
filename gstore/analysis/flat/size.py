"""Refusing calls that cannot be expanded, before any is. A few small functions can call each other a billion times."""

from collections import Counter
from graphlib import CycleError, TopologicalSorter

import numpy as np

from gstore.core import limits
from gstore.core.columns import Columns
from gstore.core.errors import Advice, InvalidGraphError, StoreError
from gstore.tf import calls
from gstore.tf.state import State

_ONE_AT_A_TIME = Advice(
    "look at one function at a time, with view.functions[NAME]", "look at one function at a time, with -f NAME"
)


def check_expansion(state: State, columns: Columns) -> None:
    """Raise if the calls among these nodes are recursive, or give too many nodes."""
    outermost = _callees(state, columns)
    callees: dict[str, Counter[str]] = {}
    pending = list(outermost)
    while pending:
        function = pending.pop()
        if function not in callees:
            callees[function] = _callees(state, state.body(function).columns())
            pending += callees[function]
    try:
        innermost_first = list(TopologicalSorter(callees).static_order())
    except CycleError as error:
        raise _recursion(error.args[1]) from None

    sizes: dict[str, int] = {}
    for function in innermost_first:
        inner_size = sum(sizes[name] * count for name, count in callees[function].items())
        sizes[function] = min(len(state.body(function).columns()) + inner_size, limits.EXPANDED_NODES + 1)
    check_count(sum(sizes[name] * count for name, count in outermost.items()))


def check_count(nodes: int) -> None:
    if nodes > limits.EXPANDED_NODES:
        raise too_large(f"the calls expand to more than {limits.EXPANDED_NODES:,} nodes")


def too_large(problem: str) -> StoreError:
    return limits.exceeded(f"{problem}, which is the limit", advice=_ONE_AT_A_TIME)


def _callees(state: State, columns: Columns) -> Counter[str]:
    rows = columns.rows(np.flatnonzero(calls.may_be_call(state, columns)))
    counts: Counter[str] = Counter()
    for (op, attrs), count in Counter((row.op, row.attrs) for row in rows).items():
        callee = calls.callee(state, op, attrs)
        if callee and callee.name in state.library:
            counts[callee.name] += count
    return counts


def _recursion(cycle: list[str]) -> InvalidGraphError:
    function, *others = reversed(cycle[1:])
    through = f", through {others[0]!r}" if others else ""
    problem = f"the function {function!r} calls itself{through}, and recursion cannot be inlined"
    return InvalidGraphError.of("recursion", problem, advice=_ONE_AT_A_TIME)
