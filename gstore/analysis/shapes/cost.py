"""The multiply-adds of each node of a body, with those of the functions that it runs. None stands for "not known"."""

from collections.abc import Container, Generator

import numpy as np

from gstore.analysis.frames import frames
from gstore.analysis.shapes import functional, iterations, products, shape_info, small
from gstore.analysis.shapes.inference import Inference
from gstore.analysis.shapes.passes import Pass
from gstore.analysis.shapes.shape_info import ShapeInfo, Size
from gstore.core.errors import FrameError
from gstore.tf import calls
from gstore.tf.ops import families

Costs = dict[int, Size]  # by position, without the nodes that cost nothing


def with_batch_of_one(fact: ShapeInfo) -> ShapeInfo:
    return ShapeInfo((1, *fact.dims[1:])) if fact.dims and fact.dims[0] is None else fact


def costs(inference: Inference, outermost: Pass, batched: Container[int]) -> Costs:
    """For the nodes `batched`, an unknown first size of the result is a batch, and is taken as 1.

    Each pass is a generator, which yields the passes whose totals it needs. So calls can nest to any depth.
    """
    totals: dict[Pass, Size] = {}
    stack = [(outermost, _of_body(inference, outermost, totals, batched))]
    while True:
        current, steps = stack[-1]
        try:
            needed = next(steps)
        except StopIteration as finished:
            found: Costs = finished.value
            totals[current] = small.total(*found.values())
            stack.pop()
            if not stack:
                return found
            continue
        if needed not in totals:
            totals[needed] = None  # which is what a function that calls itself finds
            stack.append((needed, _of_body(inference, needed, totals, batched=())))


def _of_body(
    inference: Inference, done: Pass, totals: dict[Pass, Size], batched: Container[int]
) -> Generator[Pass, None, Costs]:
    found: Costs = {}
    for node, kind in enumerate(done.plan.kinds):
        if kind.runs_functions:
            bodies = _bodies(inference, done, node)
            yield from bodies
            found[node] = _of_runner(done, node, bodies, [totals[body] for body in bodies])
        elif kind.op in products.COUNTERS:
            found[node] = _of_product(done, node, node in batched)
    found = {node: cost for node, cost in found.items() if cost != 0}
    return _repeated_in_loops(done, found) if found and done.plan.has_loops else found


def _of_product(done: Pass, node: int, is_batched: bool) -> Size:
    kind = done.plan.kinds[node]
    inputs = done.inputs(node)
    outputs = done.facts[node]
    if not outputs or not kind.takes(inputs):
        return None
    return products.multiply_adds(kind.operation(inputs), with_batch_of_one(outputs[0]) if is_batched else outputs[0])


def _bodies(inference: Inference, done: Pass, node: int) -> list[Pass]:
    """A pass through each function that a node runs, or none if one of them cannot be followed."""
    kind = done.plan.kinds[node]
    arguments = done.inputs(node)
    if kind.op in families.FUNCTIONAL:
        callees = functional.callees(inference.state, kind)
        arguments = (done.facts[node] or ()) if kind.op in families.WHILE else arguments[1:]
    else:
        callee = calls.callee(inference.state, kind.op, kind.attr_set)
        callees = [callee] if callee else []
    passes = [inference.of_function(callee, arguments) for callee in callees]
    return [] if None in passes else [each for each in passes if each]


def _of_runner(done: Pass, node: int, bodies: list[Pass], totals: list[Size]) -> Size:
    if not bodies or None in totals:
        return None
    if done.plan.kinds[node].op in families.WHILE:
        return shape_info.product([small.total(*totals), iterations.of_while(done.inputs(node), *bodies)])
    return max(each or 0 for each in totals)


def _repeated_in_loops(done: Pass, once: Costs) -> Costs:
    """Multiply each cost by the turns of the version 1 loops around its node."""
    columns = done.plan.columns
    try:
        frame_of = frames(columns)
    except FrameError:
        return dict.fromkeys(once)
    loop_conds = np.flatnonzero(columns.is_op(families.LOOP_COND)).tolist()
    turns_of = {frame_of.get(columns.names[node]): iterations.of_loop_cond(done, node) for node in loop_conds}

    repeated: Costs = {}
    for node, cost in once.items():
        factors = [cost]
        frame = frame_of.get(columns.names[node])
        while frame is not None and frame.parent is not None:
            factors.append(turns_of.get(frame))
            frame = frame.parent
        repeated[node] = shape_info.product(factors)
    return repeated
