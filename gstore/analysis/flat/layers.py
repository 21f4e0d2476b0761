"""The table of a model's layers: what each does, gives, holds and costs."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cache, partial

import numpy as np

from gstore.analysis.flat.layering import Layering, layering_of, resource_inputs
from gstore.analysis.flat.op_ranking import ops_by_layer
from gstore.analysis.flat.parameters import parameters
from gstore.analysis.flat.state import FlatState
from gstore.analysis.reach import reached_mask
from gstore.analysis.shapes import cost, products, shape_math
from gstore.analysis.shapes.kinds import ShapeInfos
from gstore.analysis.shapes.lookup import shapes_of
from gstore.analysis.shapes.passes import Pass
from gstore.analysis.shapes.shape_info import UNKNOWN, ShapeInfo
from gstore.analysis.weight_sources import PASSES_A_WEIGHT_ON, Output, weights_behind
from gstore.core.arrays import adjacency
from gstore.core.rows import MAIN
from gstore.core.traversal import reachable
from gstore.core.values import Shape
from gstore.tf import signatures
from gstore.tf.ops import families
from gstore.tf.variables.discovery import ModelVariable

_LIST_MAKERS = {"EmptyTensorList", "TensorArrayV3", "TensorListFromTensor", "TensorListReserve"}


@dataclass(frozen=True)
class Layer:
    """One name scope of a model, which `name` gives.

    `ops` has its ops, the most telling first. `output_shapes` are those of the tensors that leave it. `variables` names
    the variables that it reads, in the model's order. A shared one is in each layer that reads it.

    `parameters` counts the elements of floating-point variables, each in the first layer that uses it. Where there are
    no variables it counts the constants that look like weights, and a table of fixed numbers can pass for one.

    `multiply_adds` counts matrix products, convolutions and einsums, with an unknown batch taken as 1. An If or a Case
    costs its dearest branch, while both sides of a TensorFlow 1 branch count. A loop costs its body for each turn. The
    count is None if it depends on another unknown size or number of turns, or on an op that hides its work, such as
    CudnnRNN.
    """

    name: str
    ops: tuple[str, ...]
    output_shapes: tuple[Shape, ...]
    parameters: int
    multiply_adds: int | None
    variables: tuple[str, ...] = field(default=(), compare=False)


def layers(state: FlatState, depth: int | None) -> list[Layer]:
    """Return the table of a flat view's layers, in the order in which they run."""
    layering = layering_of(state, depth)
    names = layering.layers.values
    codes = layering.layers.codes
    body_pass = infer_flat_shapes(state)

    counts = [0] * len(names)
    for node, count in parameters(state, body_pass, layering).items():
        counts[codes[node]] += count
    costs: list[int | None] = [0] * len(names)
    for node, node_cost in _costs(state, body_pass, layering).items():
        costs[codes[node]] = shape_math.total(costs[codes[node]], node_cost)

    ops = ops_by_layer(body_pass.plan.columns, layering.layers, layering.computes)
    shapes = _output_shapes(state, body_pass, layering)
    variables = _variables_read(state, layering)
    return [Layer(*fields) for fields in zip(names, ops, shapes, counts, costs, variables, strict=True)]


def _variables_read(state: FlatState, layering: Layering) -> list[tuple[str, ...]]:
    """Return the names of the variables that each layer reads."""
    columns = state.body(MAIN).columns()
    handles = np.flatnonzero(columns.is_op(families.VARIABLE) | resource_inputs(state, columns)).tolist()
    if not handles:
        return [()] * len(layering.layers.values)
    edges = columns.edges.take(~columns.edges.is_control)
    passes_on = columns.is_op(PASSES_A_WEIGHT_ON) & ~layering.computes
    passes_on[handles] = True
    starts, consumers = adjacency(len(columns), edges.src, edges.dst)

    def onward(node: int) -> Iterable[int]:
        """Return the consumers of a node that passes a weight on."""
        return consumers[starts[node] : starts[node + 1]] if passes_on[node] else ()

    read: list[set[str]] = [set() for _ in layering.layers.values]
    for handle in handles:
        sources = weights_behind(Output(state, MAIN, columns.row(handle)))
        names = {source.name for source in sources if isinstance(source, ModelVariable)}
        for node in reachable([handle], onward):
            read[layering.layers.codes[node]] |= names
    ranks = {name: rank for rank, name in enumerate(state.variables)}
    return [tuple(sorted(names, key=lambda name: (ranks.get(name, len(ranks)), name))) for names in read]


def infer_flat_shapes(state: FlatState) -> Pass:
    """Infer the shapes of a flat body. For a function, start from what is known of its arguments."""
    if state.source == MAIN:
        return shapes_of(state).of_main()
    return state.cached("flat shapes", partial(_infer_function_shapes, state))


def _infer_function_shapes(state: FlatState) -> Pass:
    """Compute what `infer_flat_shapes` returns for a function, without the cache."""
    stored = shapes_of(state.stored).of_function(state.source)
    arguments = {}
    if stored:
        arguments = {stored.plan.columns.names[node]: stored.outputs[node] for node in stored.plan.arguments}
    columns = state.body(MAIN).columns()
    given = {node: arguments[name] or () for name, node in columns.positions(arguments).items()}
    return shapes_of(state).inference.of_columns(MAIN, columns, given)


def _costs(state: FlatState, body_pass: Pass, layering: Layering) -> cost.Costs:
    """Return each node's multiply-adds for a batch of 1.

    The shapes are inferred again for that batch, since a reshape may hide the batch in any size.
    """
    if not any(kind.runs_functions or kind.op in products.COST_RULES for kind in set(body_pass.plan.kinds)):
        return {}
    inference = shapes_of(state).inference
    given: dict[int, ShapeInfos] = {node: body_pass.outputs[node] or () for node in body_pass.plan.arguments}
    for node in np.flatnonzero(layering.is_input).tolist():
        given[node] = tuple(map(cost.with_batch_of_one, body_pass.outputs[node] or ()))
    inputs_are_known = all(info.elements is not None for infos in given.values() for info in infos)
    if inputs_are_known:
        given |= _lists_with_batch_of_one(body_pass)
    if any(infos != body_pass.outputs[node] for node, infos in given.items()):
        body_pass = inference.of_columns(MAIN, body_pass.plan.columns, given)
    found = cost.costs(inference, body_pass, batched=())
    if None in found.values():
        return cost.costs(inference, body_pass, batched=_only_batch_is_unknown(body_pass))
    return found


def _lists_with_batch_of_one(body_pass: Pass) -> dict[int, ShapeInfos]:
    """Return the outputs of the nodes that make tensor lists, with their members' unknown batch set to 1.

    A recurrent layer's lists declare the shape of their members, with the batch left open.
    """
    given: dict[int, ShapeInfos] = {}
    for node in np.flatnonzero(body_pass.plan.columns.is_op(_LIST_MAKERS)).tolist():
        handle, *others = body_pass.outputs[node] or (UNKNOWN,)
        member = cost.with_batch_of_one(ShapeInfo(handle.element))
        if member.elements is not None:
            given[node] = (handle._replace(element=member.dims), *others)
    return given


def _only_batch_is_unknown(body_pass: Pass) -> set[int]:
    """Return the nodes that depend on no floating-point tensor with an unknown size after its first.

    The batch is lost on the way through parsing and sparse features. There, an unknown first size is still the batch.
    """
    with_unknown_sizes = []
    for node, (kind, infos) in enumerate(zip(body_pass.plan.kinds, body_pass.outputs, strict=True)):
        if infos and infos[0].dims and None in infos[0].dims[1:]:
            dtype = kind.outputs.dtype(0) if kind.outputs else None
            if dtype is None or dtype.is_floating:
                with_unknown_sizes.append(node)
    columns = body_pass.plan.columns
    is_reached = reached_mask(columns, with_unknown_sizes, upstream=False, followed=~columns.edges.is_control)
    return set(np.flatnonzero(~is_reached).tolist())


def _output_shapes(state: FlatState, body_pass: Pass, layering: Layering) -> list[tuple[Shape, ...]]:
    """Return the shapes of the tensors that leave each layer. A weight that another layer shares does not count."""
    columns = body_pass.plan.columns
    codes = layering.layers.codes
    edges = columns.edges.take(~columns.edges.is_control)
    leaving = edges.take((codes[edges.src] != codes[edges.dst]) & layering.computes[edges.src])
    tensors = set(zip(leaving.src.tolist(), leaving.output_index.tolist(), strict=True))
    tensors.update(_model_outputs(state, body_pass, layering))

    shape = cache(Shape)
    shapes: list[list[Shape]] = [[] for _ in layering.layers.values]
    for node, port in sorted(tensors):
        infos = body_pass.outputs[node] or ()
        if port < len(infos):
            shapes[codes[node]].append(shape(infos[port].dims))
        elif not body_pass.plan.kinds[node].outputs:
            shapes[codes[node]].append(shape(None))
    return list(map(tuple, shapes))


def _model_outputs(state: FlatState, body_pass: Pass, layering: Layering) -> Iterable[tuple[int, int]]:
    """Return the tensors that leave the model, each as a node's position and a port."""
    plan = body_pass.plan
    if state.source != MAIN:
        reads = [plan.starts[node] for node in plan.results if plan.starts[node] < plan.starts[node + 1]]
        return [(plan.sources[edge], plan.ports[edge]) for edge in reads]
    if state.signature is None:
        is_read = plan.columns.with_consumer(~plan.columns.edges.is_control)
        return [(node, 0) for node in np.flatnonzero(layering.computes & ~is_read).tolist()]
    outputs = state.signatures[state.signature].outputs.values()
    named = [read for info in outputs for read in signatures.tensors_of(info)]
    positions = plan.columns.positions({read.src for read in named})
    return [(positions[read.src], max(read.output_index, 0)) for read in named if read.src in positions]
