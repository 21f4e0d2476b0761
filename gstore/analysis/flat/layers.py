"""The table of a model's layers: what each does, gives, holds and costs."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache

import numpy as np

from gstore.analysis.flat.layering import Layering, layering_of
from gstore.analysis.flat.parameters import parameters
from gstore.analysis.flat.purpose import ops_by_layer
from gstore.analysis.flat.state import FlatState
from gstore.analysis.reach import Closure
from gstore.analysis.shapes import cost, products, small
from gstore.analysis.shapes.kinds import Facts
from gstore.analysis.shapes.lookup import shapes_of
from gstore.analysis.shapes.passes import Pass
from gstore.analysis.shapes.shape_info import UNKNOWN, ShapeInfo
from gstore.core.rows import MAIN
from gstore.core.values import Shape
from gstore.tf import signatures

_LIST_MAKERS = {"EmptyTensorList", "TensorArrayV3", "TensorListFromTensor", "TensorListReserve"}


@dataclass(frozen=True)
class Layer:
    """One name scope of a model.

    `ops` has its ops, the most telling first. `output_shapes` are those of the tensors that leave it.
    `multiply_adds` takes an unknown batch as 1, and is None if it depends on anything else that is unknown.
    """

    name: str
    ops: tuple[str, ...]
    output_shapes: tuple[Shape, ...]
    parameters: int
    multiply_adds: int | None


def layers(state: FlatState, depth: int | None) -> list[Layer]:
    layering = layering_of(state, depth)
    names = layering.layers.values
    codes = layering.layers.codes
    done = inferred(state)

    counts = [0] * len(names)
    for node, count in parameters(state, done, layering).items():
        counts[codes[node]] += count
    costs: list[int | None] = [0] * len(names)
    for node, node_cost in _costs(state, done, layering).items():
        costs[codes[node]] = small.total(costs[codes[node]], node_cost)

    ops = ops_by_layer(done.plan.columns, layering.layers, layering.computes)
    shapes = _output_shapes(state, done, layering)
    return [Layer(*fields) for fields in zip(names, ops, shapes, counts, costs, strict=True)]


def inferred(state: FlatState) -> Pass:
    """The facts of a flat body. Those of a function start from what is known of its arguments."""
    if state.source == MAIN:
        return shapes_of(state).of_main()
    stored = shapes_of(state.stored).of_function(state.source)
    known = {stored.plan.columns.names[node]: stored.facts[node] for node in stored.plan.arguments} if stored else {}
    columns = state.body(MAIN).columns()
    given = {node: known[name] or () for name, node in columns.positions(known).items()}
    return shapes_of(state).inference.of_columns(MAIN, columns, given)


def _costs(state: FlatState, done: Pass, layering: Layering) -> cost.Costs:
    """Infer again for a batch of 1, since a reshape may hide the batch in any size."""
    if not any(kind.runs_functions or kind.op in products.COUNTERS for kind in set(done.plan.kinds)):
        return {}
    inference = shapes_of(state).inference
    given: dict[int, Facts] = {node: done.facts[node] or () for node in done.plan.arguments}
    for node in np.flatnonzero(layering.is_input).tolist():
        given[node] = tuple(map(cost.with_batch_of_one, done.facts[node] or ()))
    inputs_are_known = all(fact.elements is not None for known in given.values() for fact in known)
    if inputs_are_known:
        given |= _lists_of_batches(done)
    if any(known != done.facts[node] for node, known in given.items()):
        done = inference.of_columns(MAIN, done.plan.columns, given)
    found = cost.costs(inference, done, batched=())
    return cost.costs(inference, done, _only_batch_is_unknown(done)) if None in found.values() else found


def _lists_of_batches(done: Pass) -> dict[int, Facts]:
    """A recurrent layer's lists have the shape of their members written in, with the batch left open."""
    given: dict[int, Facts] = {}
    for node in np.flatnonzero(done.plan.columns.is_op(_LIST_MAKERS)).tolist():
        handle, *others = done.facts[node] or (UNKNOWN,)
        member = cost.with_batch_of_one(ShapeInfo(handle.element))
        if member.elements is not None:
            given[node] = (handle._replace(element=member.dims), *others)
    return given


def _only_batch_is_unknown(done: Pass) -> set[int]:
    """The nodes that no floating-point tensor reaches whose other sizes are unknown.

    The batch is lost on the way through parsing and sparse features. There, an unknown first size is still the batch.
    """
    vague = []
    for node, (kind, known) in enumerate(zip(done.plan.kinds, done.facts, strict=True)):
        if known and known[0].dims and None in known[0].dims[1:]:
            dtype = kind.outputs.dtype(0) if kind.outputs else None
            if dtype is None or dtype.is_floating:
                vague.append(node)
    columns = done.plan.columns
    closure = Closure(columns, upstream=False, followed=~columns.edges.is_control)
    closure.add(vague)
    return set(np.flatnonzero(~closure.mask).tolist())


def _output_shapes(state: FlatState, done: Pass, layering: Layering) -> list[tuple[Shape, ...]]:
    """A weight that another layer shares is no output."""
    columns = done.plan.columns
    codes = layering.layers.codes
    edges = columns.edges.take(~columns.edges.is_control)
    leaving = edges.take((codes[edges.src] != codes[edges.dst]) & layering.computes[edges.src])
    tensors = {*zip(leaving.src.tolist(), leaving.output_index.tolist(), strict=True), *_results(state, done, layering)}

    shape = cache(Shape)
    shapes: list[list[Shape]] = [[] for _ in layering.layers.values]
    for node, port in sorted(tensors):
        known = done.facts[node] or ()
        if port < len(known) or not done.plan.kinds[node].outputs:
            shapes[codes[node]].append(shape(known[port].dims if port < len(known) else None))
    return list(map(tuple, shapes))


def _results(state: FlatState, done: Pass, layering: Layering) -> Iterable[tuple[int, int]]:
    """The tensors that leave the model, each as a position and a port."""
    plan = done.plan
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
