"""How many turns a loop makes. That can be told when it counts from one known number up to another."""

from collections.abc import Callable
from typing import NamedTuple

from gstore.analysis.shapes.kinds import Facts
from gstore.analysis.shapes.passes import Pass
from gstore.analysis.shapes.shape_info import Size
from gstore.tf.ops import families

_HANDS_ON = families.NEXT_ITERATION | {"Identity", "Switch", "LoopCond", "_Retval"}


class Counter(NamedTuple):
    start: int | None
    step: int | None


def of_while(entering: Facts, condition: Pass, body: Pass) -> Size:
    """`entering` has the facts of the While node's inputs."""

    def counter(node: int) -> Counter | None:
        if node not in condition.plan.arguments:
            return None
        index = condition.plan.arguments.index(node)
        return Counter(entering[index].scalar, _step(body, body.plan.arguments[index], body.plan.results[index]))

    is_well_formed = len(condition.plan.results) == 1 and len(body.plan.results) == len(entering)
    return _turns(condition, condition.plan.results[0], counter) if is_well_formed else None


def of_loop_cond(done: Pass, loop_cond: int) -> Size:
    """The turns of a version 1 loop."""

    def counter(node: int) -> Counter | None:
        sources = _sources(done, node)
        if done.plan.kinds[node].op not in families.MERGE or len(sources) != 2:
            return None
        enter = 0 if done.plan.kinds[sources[0]].op in families.ENTER else 1
        return Counter(done.inputs(node)[enter].scalar, _step(done, node, sources[1 - enter]))

    return _turns(done, loop_cond, counter)


def _turns(done: Pass, predicate: int, counter_at: Callable[[int], Counter | None]) -> Size:
    """A predicate may join several tests, of which the first to fail ends the loop."""
    bounds = []
    pending = [predicate]
    seen = set()
    while pending:
        node = _maker(done, pending.pop())
        if node in seen:
            continue
        seen.add(node)
        op = done.plan.kinds[node].op
        sources = _sources(done, node)
        if op == "LogicalAnd":
            pending += sources
            continue
        if op not in ("Less", "LessEqual") or len(sources) != 2:
            return None
        start, step = counter_at(_maker(done, sources[0])) or (None, None)
        limit = done.inputs(node)[1].scalar
        if start is None or step is None or limit is None or step < 1:
            return None
        distance = limit - start + (op == "LessEqual")
        bounds.append(max(0, (distance + step - 1) // step))
    return min(bounds, default=None)


def _step(done: Pass, before: int, after: int) -> int | None:
    """What one turn adds to a loop variable."""
    addition = _maker(done, after)
    terms = [_maker(done, source) for source in _sources(done, addition)]
    if done.plan.kinds[addition].op not in ("Add", "AddV2") or len(terms) != 2 or before not in terms:
        return None
    return done.inputs(addition)[1 - terms.index(before)].scalar


def _maker(done: Pass, node: int) -> int:
    """The node that made the value which this one hands on."""
    seen = set()
    while done.plan.kinds[node].op in _HANDS_ON and _sources(done, node) and node not in seen:
        seen.add(node)
        node = _sources(done, node)[0]
    return node


def _sources(done: Pass, node: int) -> list[int]:
    return list(done.plan.sources[done.plan.starts[node] : done.plan.starts[node + 1]])
