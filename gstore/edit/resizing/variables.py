"""Changing a variable's shape in its handles, initial values, objects and checkpoint, along with its slots."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gstore import proto
from gstore.analysis.checks.serving import needed_by
from gstore.analysis.reach import reached_mask
from gstore.core import attr_sets, tensor
from gstore.core.arrays import Mask
from gstore.core.columns import Columns
from gstore.core.errors import Advice
from gstore.core.rows import MAIN, NodeRow
from gstore.core.values import DType, Shape
from gstore.edit.context import EditContext
from gstore.edit.delta_builder import DeltaBuilder
from gstore.tf import wrappers
from gstore.tf.ops import families
from gstore.tf.state import State
from gstore.tf.variables.discovery import ModelVariable
from gstore.tf.variables.slots import possible_slots, variables_of_objects
from gstore.tf.variables.values import saved_keys, stored_key

Array = NDArray[Any]
_READS = families.IDENTITY | {"ReadVariableOp"}


def resize_variable(
    context: EditContext, variable: ModelVariable, new: Array, of_slot: Callable[[Array], Array]
) -> None:
    """Give a variable a value of another shape. `of_slot` turns each slot's old value into its new one."""
    context = context.within(MAIN)
    state = context.state
    if any(claim.offsets for claim in variable.claims):
        advice = Advice("freeze the model, and resize the constants", "run `gstore freeze`, and resize the constants")
        raise context.refusal(f"the variable {variable.name!r} is partitioned, and cannot be resized", advice=advice)
    if not variable.nodes:
        raise context.refusal(f"{variable.name!r} is a tensor of the checkpoint, and no variable of the graph")
    values = {variable: new}
    for slot in _slots(state, variable):
        values[slot] = of_slot(state.checkpoint.read(stored_key(state.checkpoint, slot)))

    builder = context.new_delta()
    changed = []
    for each, value in values.items():
        context.check_values(each.name, each.keys)
        for key in saved_keys(state.checkpoint, each):
            builder.write(state.checkpoint.with_value(key, value))
        changed += _resize_nodes(context, builder, each, value)
    _resize_objects(state, builder, {each.name: value.shape for each, value in values.items()})
    builder.write(state.meta_graph.without_keras_metadata())
    context.drop_other_meta_graphs(builder, "needed the old shape")
    context.apply_resizing(builder, changed)


def _slots(state: State, variable: ModelVariable) -> list[ModelVariable]:
    """Return a variable's slots. What a signature reads is a weight, whatever it is called."""
    slots = possible_slots(state, variable)
    if not slots:
        return []
    columns = state.body(MAIN).columns()
    is_served = np.zeros(len(columns), bool)
    for key in state.signatures.served:
        is_served |= needed_by(state, state.signatures[key])
    return [slot for slot in slots if not is_served[list(columns.positions(slot.nodes).values())].any()]


def _resize_nodes(context: EditContext, builder: DeltaBuilder, variable: ModelVariable, value: Array) -> list[NodeRow]:
    """Give a variable's handles and their initial values the new shape, and return those nodes."""
    columns = context.body.columns()
    handles, initial = _handles_and_initial_values(columns, variable)
    changed = columns.rows(np.flatnonzero(handles))
    for row in changed:
        shape = attr_sets.peek_at(row.attrs, "shape").shape
        _resize_shape(shape, value.shape)
        builder.set_attrs([row], {"shape": proto.AttrValue(shape=shape)})
    for row in columns.rows(np.flatnonzero(initial & columns.is_op({"Const"}))):
        resized = _resized_initial_value(context.state, row, variable.shape, value)
        if resized is not None:
            builder.set_attrs([row], {"value": resized})
            changed.append(row)
    return changed


def _handles_and_initial_values(columns: Columns, variable: ModelVariable) -> tuple[Mask, Mask]:
    """Mark a variable's handles, and the nodes that only make its initial values.

    Keras writes further handles that nothing saves, of which one starts as a copy of another.
    """
    edges = columns.edges
    is_data = ~edges.is_control
    into_assignment = is_data & columns.is_op(families.ASSIGN)[edges.dst]
    copies = is_data & columns.is_op(_READS)[edges.dst]
    is_variable = columns.is_op(families.VARIABLE)
    handles = np.zeros(len(columns), bool)
    handles[list(columns.positions(variable.nodes).values())] = True

    assignments = columns.with_input(into_assignment & (edges.pos == 0) & handles[edges.src])
    values = edges.src[into_assignment & (edges.pos == 1) & assignments[edges.dst]].tolist()
    copied_from = reached_mask(columns, values, upstream=True, followed=copies) & is_variable
    read = reached_mask(columns, np.flatnonzero(handles).tolist(), upstream=False, followed=copies)
    copying = columns.with_input(into_assignment & (edges.pos == 1) & read[edges.src])
    copied_to = columns.with_consumer(into_assignment & (edges.pos == 0) & copying[edges.dst]) & is_variable

    initial = reached_mask(
        columns, values, upstream=True, followed=is_data & ~columns.is_op(families.RESTORE)[edges.dst]
    )
    used_elsewhere = columns.with_consumer(is_data & ~initial[edges.dst] & ~assignments[edges.dst])
    is_shared = reached_mask(columns, np.flatnonzero(initial & used_elsewhere).tolist(), upstream=True)
    return handles | copied_from | copied_to, initial & ~is_shared


def _resized_initial_value(state: State, row: NodeRow, old: Shape, value: Array) -> proto.AttrValue | None:
    """Return the new value of a constant that is a variable's initial value or its shape, or else None."""
    held = attr_sets.const_tensor(row, state.reader.blob)
    shape = tensor.shape_from_proto(held.tensor_shape)
    is_integer = held.dtype in (DType.INT32, DType.INT64)
    if is_integer and shape.dims == (value.ndim,) and tuple(tensor.to_array(held)) == old.dims:
        return tensor.as_attr(np.array(value.shape, tensor.to_array(held).dtype))
    if shape != old or not old.dims:
        return None
    if held.tensor_content or len(tensor.written_values(held)) > 1:
        return tensor.as_attr(value, DType(held.dtype))
    held.tensor_shape.CopyFrom(tensor.shape_to_proto(Shape(value.shape)))  # one value fills it
    return proto.AttrValue(tensor=held)


def _resize_objects(state: State, builder: DeltaBuilder, shapes: dict[str, tuple[int, ...]]) -> None:
    """Record new shapes, which are given by the variables' names, in the object graph."""
    if not state.meta_graph.has_object_graph:
        return
    objects = wrappers.editable_objects(state)
    for number, variable in variables_of_objects(state).items():
        if variable.name in shapes:
            _resize_shape(objects.nodes[number].variable.shape, shapes[variable.name])
    builder.write(state.meta_graph.with_object_graph(objects))


def _resize_shape(declared: proto.TensorShapeProto, sizes: tuple[int, ...]) -> None:
    """Give a declared shape other sizes. Those that it leaves open stay open."""
    for dim, size in zip(declared.dim, sizes, strict=False):
        if dim.size >= 0:
            dim.size = size
