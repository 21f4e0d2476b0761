"""The multiply-adds of each node of a body, with those of the functions that it runs. None stands for "not known"."""

from collections.abc import Container, Generator

import numpy as np

from gstore.analysis.frames import frames
from gstore.analysis.shapes import iterations, products, shape_info, shape_math
from gstore.analysis.shapes.inference import Inference
from gstore.analysis.shapes.passes import Pass
from gstore.analysis.shapes.shape_info import ShapeInfo, Size
from gstore.core.errors import FrameError
from gstore.tf import calls
from gstore.tf.ops import families

Costs = dict[int, Size]  # by position, without the nodes that cost nothing


def with_batch_of_one(info: ShapeInfo) -> ShapeInfo:
    """Return the shape with an unknown first size taken as 1."""
    return ShapeInfo((1, *info.dims[1:])) if info.dims and info.dims[0] is None else info


def costs(inference: Inference, outermost: Pass, batched: Container[int]) -> Costs:
    """Return the multiply-adds of each node of a body, with those of the functions that it runs.

    For the nodes in `batched`, an unknown first size of the result is a batch, and is taken as 1. Each body is counted
    by a generator, which yields the passes whose totals it needs, so calls can nest to any depth.
    """
    totals: dict[Pass, Size] = {}
    stack = [(outermost, _of_body(inference, outermost, totals, batched))]
    while True:
        current, generator = stack[-1]
        try:
            needed = next(generator)
        except StopIteration as finished:
            found: Costs = finished.value
            totals[current] = shape_math.total(*found.values())
            stack.pop()
            if not stack:
                return found
            continue
        if needed not in totals:
            totals[needed] = None  # a recursive call finds this, so its cost is unknown
            stack.append((needed, _of_body(inference, needed, totals, batched=())))


def _of_body(
    inference: Inference, body_pass: Pass, totals: dict[Pass, Size], batched: Container[int]
) -> Generator[Pass, None, Costs]:
    """Return the costs of a body's nodes. Yield each callee's pass first, for the caller to enter in `totals`."""
    found: Costs = {}
    for node, kind in enumerate(body_pass.plan.kinds):
        if kind.runs_functions:
            bodies = _callee_passes(inference, body_pass, node)
            yield from bodies
            found[node] = _of_caller(body_pass, node, bodies, [totals[body] for body in bodies])
        elif kind.op in products.COST_RULES:
            found[node] = _of_product(body_pass, node, node in batched)
    found = {node: cost for node, cost in found.items() if cost != 0}
    return _repeated_in_loops(body_pass, found) if found and body_pass.plan.has_loops else found


def _of_product(body_pass: Pass, node: int, is_batched: bool) -> Size:
    """Return the multiply-adds of a node that has a cost rule, such as a matrix product or a convolution."""
    kind = body_pass.plan.kinds[node]
    inputs = body_pass.inputs(node)
    outputs = body_pass.outputs[node]
    if not outputs or not kind.takes(inputs):
        return None
    result = with_batch_of_one(outputs[0]) if is_batched else outputs[0]
    return products.multiply_adds(kind.operation(inputs), result)


def _callee_passes(inference: Inference, body_pass: Pass, node: int) -> list[Pass]:
    """Return a pass through each function that a node runs, or an empty list if one of them cannot be inferred."""
    kind = body_pass.plan.kinds[node]
    arguments = body_pass.inputs(node)
    if kind.op in families.FUNCTIONAL:
        callees = calls.callees(inference.state, kind.op, kind.attrs)
        arguments = (body_pass.outputs[node] or ()) if kind.op in families.WHILE else arguments[1:]
    else:
        callee = calls.callee(inference.state, kind.op, kind.attr_set)
        callees = [callee] if callee else []
    passes = [inference.of_function(callee, arguments) for callee in callees]
    return [] if None in passes else [each for each in passes if each]


def _of_caller(body_pass: Pass, node: int, bodies: list[Pass], totals: list[Size]) -> Size:
    """Return the cost of a node that runs functions: a loop's over all iterations, or else its costliest callee's."""
    if not bodies or None in totals:
        return None
    if body_pass.plan.kinds[node].op in families.WHILE:
        iteration_count = iterations.of_while(body_pass.inputs(node), *bodies)
        return shape_info.product([shape_math.total(*totals), iteration_count])
    return max(each or 0 for each in totals)


def _repeated_in_loops(body_pass: Pass, once: Costs) -> Costs:
    """Multiply each cost by the iteration counts of the version 1 loops around its node."""
    columns = body_pass.plan.columns
    try:
        frame_of = frames(columns)
    except FrameError:
        return dict.fromkeys(once)
    loop_conds = np.flatnonzero(columns.is_op(families.LOOP_COND)).tolist()
    iteration_counts = {
        frame_of.get(columns.names[node]): iterations.of_loop_cond(body_pass, node) for node in loop_conds
    }

    repeated: Costs = {}
    for node, cost in once.items():
        factors = [cost]
        frame = frame_of.get(columns.names[node])
        while frame is not None and frame.parent is not None:
            factors.append(iteration_counts.get(frame))
            frame = frame.parent
        repeated[node] = shape_info.product(factors)
    return repeated
