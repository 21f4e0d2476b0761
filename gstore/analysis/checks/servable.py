"""Finding what would stop a graph from being served as a SavedModel, such as tables that nothing fills."""

from collections.abc import Iterator

import numpy as np

from gstore import proto
from gstore.analysis.checks.graph import check
from gstore.analysis.checks.serving import unfed_placeholders
from gstore.analysis.flat.flatten import upstream_columns
from gstore.core.arrays import pick
from gstore.core.errors import Advice, Fault, listed
from gstore.core.reporting import warning
from gstore.core.rows import MAIN
from gstore.tf import saved_model
from gstore.tf.ops import families
from gstore.tf.state import State

_FUSED_OPS = frozenset({"_FusedMatMul", "_FusedConv2D"})
_ONLY_IN_JAVASCRIPT = frozenset({b"Prelu"})  # as an entry of the attribute fused_ops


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
