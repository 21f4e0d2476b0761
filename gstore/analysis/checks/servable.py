"""Turning a GraphDef or MetaGraph into a SavedModel, and finding what would stop it from being served."""

from collections.abc import Iterator
from itertools import count

import numpy as np

from gstore import proto
from gstore.analysis.checks.graph import check
from gstore.analysis.checks.serving import unfed_placeholders
from gstore.analysis.flat.flatten import upstream_columns
from gstore.analysis.shapes.lookup import shapes_of
from gstore.core import inputs
from gstore.core.arrays import pick
from gstore.core.delta import PartWrites
from gstore.core.errors import Advice, Fault, FormatError, listed
from gstore.core.reporting import warning
from gstore.core.rows import MAIN
from gstore.core.tensor import shape_to_proto
from gstore.core.values import Shape
from gstore.formats.export import Promotion
from gstore.tf import saved_model, signatures
from gstore.tf.ops import families
from gstore.tf.state import State

_INIT_NAME = "init_all_tables"
_FUSED_OPS = frozenset({"_FusedMatMul", "_FusedConv2D"})
_ONLY_IN_JAVASCRIPT = frozenset({b"Prelu"})  # as an entry of the attribute fused_ops


def promotion(state: State) -> Promotion:
    """Return the parts that an export adds to make the graph a SavedModel, with warnings about it.

    Raises FormatError if no loader could serve the result.
    """
    if not state.signatures.served:
        advice = Advice("give it one with add_signature", "give it one with `gstore signature GRAPH add`")
        raise FormatError.of("bad_format", "a SavedModel needs a signature, and this graph has none", advice=advice)
    problem = lost_variables_fault(state)
    if problem:
        raise FormatError(problem)
    writes = dict(as_saved_model(state))
    initializers = [] if saved_model.init_op(state) else table_initializers(state)
    if initializers:
        name = unused_init_name(state)
        group = proto.NodeDef(name=name, op="NoOp", input=[f"^{each}" for each in initializers])
        writes |= saved_model.with_extra_node(state, group)
        writes |= saved_model.with_init_op(name)
    return Promotion(writes, list(not_servable_warnings(state)))


def as_saved_model(state: State) -> PartWrites:
    """Return the part writes that make a graph a SavedModel, except for its init op."""
    writes = dict(saved_model.envelope(state))
    if not saved_model.has_checkpoint(state):
        writes |= saved_model.without_saver()
    for key in state.signatures.served:
        writes |= state.signatures.with_signature(key, complete_signature(state, state.signatures[key]))
    return writes


def has_variables(state: State) -> bool:
    """Return whether the main graph has a variable node."""
    return bool(state.body(MAIN).columns().is_op(families.VARIABLE).any())


def lost_variables_fault(state: State) -> Fault | None:
    """Return a fault if a loader could not restore the graph's variables, and otherwise None."""
    has_checkpoint = saved_model.has_checkpoint(state)
    is_restored = has_checkpoint and state.meta_graph.saver.restore_op_name
    if not has_variables(state) or is_restored or saved_model.sets_own_variables(state):
        return None
    advice = Advice(
        "load the .meta file that a Saver wrote, with checkpoint=",
        "load the .meta file that a Saver wrote, with --checkpoint",
    )
    lacking = "saver" if has_checkpoint else "checkpoint"
    return Fault("bad_format", f"the graph has variables, and no {lacking} to give them values", advice=advice)


def complete_signature(state: State, signature: proto.SignatureDef) -> proto.SignatureDef:
    """Give each tensor of a signature its port, its type and its shape, without any of which a loader fails."""
    for info in signatures.named_infos(signature):
        read = inputs.parse(info.name)
        row = state.body(MAIN).node(read.src)
        if row is None or not state.ports(MAIN).exists(row, read):
            continue
        info.name = f"{read.src}:{read.output_index}"
        dtype = state.ports(MAIN).dtype(row, read)
        if not info.dtype and dtype is not None:
            info.dtype = dtype.base
        if not info.HasField("tensor_shape"):
            outputs = shapes_of(state).of_node(MAIN, row)
            dims = outputs[read.output_index].dims if read.output_index < len(outputs) else None
            info.tensor_shape.CopyFrom(shape_to_proto(Shape(dims)))
    return signature


def table_initializers(state: State) -> list[str]:
    """Return the nodes that fill the graph's tables: those in its collection, and any that fill a static table."""
    columns = state.body(MAIN).columns()
    edges = columns.edges
    reads_static_table = (edges.pos == 0) & ~edges.is_control
    reads_static_table &= columns.is_op(families.TABLE - families.MUTABLE_TABLE)[edges.src]
    filling = edges.dst[reads_static_table & columns.is_op(families.TABLE_INITIALIZER)[edges.dst]]
    found = saved_model.listed_nodes(state, saved_model.TABLE_INITIALIZERS)
    found += [columns.names[node] for node in filling.tolist()]
    return list(dict.fromkeys(found))


def unfilled_tables(state: State, initializers: list[str]) -> list[str]:
    """Return the static tables that are not upstream of any of these initializers."""
    columns = state.body(MAIN).columns()
    static = pick(columns.names, np.flatnonzero(columns.is_op(families.TABLE - families.MUTABLE_TABLE)))
    touched = upstream_columns(columns, initializers).positions(static)
    return [name for name in static if name not in touched]


def initializers_of(state: State) -> list[str]:
    """Return the nodes that a loader runs first, or will once the graph is a SavedModel."""
    init_op = saved_model.init_op(state)
    return [init_op] if init_op else table_initializers(state)


def unfed_at_load(state: State) -> list[str]:
    """Return the placeholders that the initializers need, and that stand for no asset."""
    loading = proto.SignatureDef(outputs={name: proto.TensorInfo(name=name) for name in initializers_of(state)})
    return [row.name for row in unfed_placeholders(state, loading)]


def unused_init_name(state: State) -> str:
    """Return a name for a new init op that no node of the main graph has."""
    names = (f"{_INIT_NAME}_{number}" if number else _INIT_NAME for number in count())
    return next(name for name in names if state.body(MAIN).node(name) is None)


def not_servable_warnings(state: State) -> Iterator[Fault]:
    """Yield a warning for everything that is known to stop TensorFlow from running the model."""
    yield from node_obstacles(state)
    yield from table_obstacles(state, unfilled_tables(state, initializers_of(state)))


def node_obstacles(state: State) -> Iterator[Fault]:
    """Yield a warning for each error that `check` finds, and for the ops that TensorFlow may lack."""
    for fault in check(state, MAIN, read_values=False):
        if fault.severity == "error" or fault.kind == "unknown_op":
            problem = f"TensorFlow may not run this SavedModel: {fault.message}"
            yield warning("not_servable", problem, *fault.nodes, function=fault.function, advice=fault.advice)
    for body in (MAIN, *state.library):
        columns = state.body(body).columns()
        fused = columns.rows(np.flatnonzero(columns.is_op(_FUSED_OPS)))
        fused_ops = {row.name: state.ops.attrs(row.op, row.attrs).get("fused_ops", proto.AttrValue()) for row in fused}
        names = [name for name, value in fused_ops.items() if _ONLY_IN_JAVASCRIPT.intersection(value.list.s)]
        if names:
            problem = f"TensorFlow cannot run {listed(names, 3)}: only TensorFlow.js fuses a Prelu"
            yield warning("not_servable", problem, *names, function=body)


def table_obstacles(state: State, unfilled: list[str]) -> Iterator[Fault]:
    """Yield warnings for these tables that nothing fills, and for placeholders that filling the others would need."""
    if unfilled:
        yield warning("not_servable", f"no initializer is known for the tables {listed(unfilled, 3)}", *unfilled)
    unfed = unfed_at_load(state)
    if unfed:
        problem = f"filling the tables needs the placeholders {listed(unfed, 3)}, which no loader feeds"
        yield warning("not_servable", problem, *unfed)
