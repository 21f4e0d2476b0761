"""Counting a loop's iterations. That is possible when it counts from one known number up to another."""

from collections.abc import Callable
from typing import NamedTuple

from gstore.analysis.shapes.kinds import ShapeInfos
from gstore.analysis.shapes.passes import Pass
from gstore.analysis.shapes.shape_info import Size
from gstore.core.traversal import reachable
from gstore.tf.ops import families

_FORWARDING_OPS = families.NEXT_ITERATION | {"Identity", "Switch", "LoopCond", "_Retval"}


class LoopCounter(NamedTuple):
    """A loop variable's first value, and what each iteration adds to it. None stands for "not known"."""

    start: int | None
    step: int | None


def of_while(inputs: ShapeInfos, condition: Pass, body: Pass) -> Size:
    """Return the number of iterations of a While node with these inputs, or None if it is not known."""

    def counter(node: int) -> LoopCounter | None:
        """Return the counter that an argument of the condition holds, or None for any other node."""
        if node not in condition.plan.arguments:
            return None
        index = condition.plan.arguments.index(node)
        step = _increment(body, body.plan.arguments[index], body.plan.results[index])
        return LoopCounter(inputs[index].scalar, step)

    is_well_formed = len(condition.plan.results) == 1 and len(body.plan.results) == len(inputs)
    return _iteration_count(condition, condition.plan.results[0], counter) if is_well_formed else None


def of_loop_cond(body_pass: Pass, loop_cond: int) -> Size:
    """Return the number of iterations of the version 1 loop with this LoopCond, or None if it is not known."""

    def counter(node: int) -> LoopCounter | None:
        """Return the counter that a loop's Merge holds, or None for any other node."""
        sources = body_pass.plan.sources_of(node)
        if body_pass.plan.kinds[node].op not in families.MERGE or len(sources) != 2:
            return None
        enter = 0 if body_pass.plan.kinds[sources[0]].op in families.ENTER else 1
        return LoopCounter(body_pass.inputs(node)[enter].scalar, _increment(body_pass, node, sources[1 - enter]))

    return _iteration_count(body_pass, loop_cond, counter)


def _iteration_count(body_pass: Pass, predicate: int, counter_at: Callable[[int], LoopCounter | None]) -> Size:
    """Return for how many iterations a loop's predicate holds, or None if that is not known.

    A predicate may join several comparisons with LogicalAnd, and the first to fail ends the loop.
    """

    def operands_of_and(node: int) -> list[int]:
        """Return the producers of a LogicalAnd's operands, and nothing for any other node."""
        if body_pass.plan.kinds[node].op != "LogicalAnd":
            return []
        return [_producer(body_pass, source) for source in body_pass.plan.sources_of(node)]

    bounds = []
    for node in reachable([_producer(body_pass, predicate)], operands_of_and):
        op = body_pass.plan.kinds[node].op
        if op == "LogicalAnd":
            continue
        sources = body_pass.plan.sources_of(node)
        if op not in ("Less", "LessEqual") or len(sources) != 2:
            return None
        start, step = counter_at(_producer(body_pass, sources[0])) or (None, None)
        limit = body_pass.inputs(node)[1].scalar
        if start is None or step is None or limit is None or step < 1:
            return None
        stop = limit + 1 if op == "LessEqual" else limit
        distance = stop - start
        bounds.append(max(0, (distance + step - 1) // step))
    return min(bounds, default=None)


def _increment(body_pass: Pass, before: int, after: int) -> int | None:
    """Return the number that is added to the loop variable `before` to give `after`, or None if it is not known."""
    addition = _producer(body_pass, after)
    terms = [_producer(body_pass, source) for source in body_pass.plan.sources_of(addition)]
    if body_pass.plan.kinds[addition].op not in ("Add", "AddV2") or len(terms) != 2 or before not in terms:
        return None
    other_term = 1 - terms.index(before)
    return body_pass.inputs(addition)[other_term].scalar


def _producer(body_pass: Pass, node: int) -> int:
    """Follow a value back through nodes that only forward it, and return the node that computes it."""
    seen = set()
    while body_pass.plan.kinds[node].op in _FORWARDING_OPS and body_pass.plan.sources_of(node) and node not in seen:
        seen.add(node)
        node = body_pass.plan.sources_of(node)[0]
    return node
