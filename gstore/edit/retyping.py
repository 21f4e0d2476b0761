"""Keeping the types in signatures equal to those of their tensors.

When an input gets another numeric type, the nodes that still expect the old one read it through a Cast.
"""

import re
from collections.abc import Collection
from typing import NamedTuple

from gstore import proto
from gstore.analysis.flat.naming import unused_name
from gstore.core import inputs
from gstore.core.inputs import Input
from gstore.core.rows import MAIN, Edge, NodeRow, StandIn
from gstore.core.values import DType
from gstore.edit.delta_builder import DeltaBuilder, NewNode
from gstore.edit.optional_inputs import retype_default
from gstore.edit.shape_edits import added_or_altered
from gstore.edit.workspace import Workspace
from gstore.tf import signatures, wrappers
from gstore.tf.ops.arguments import Arguments
from gstore.tf.ops.families import CALL, PLACEHOLDER
from gstore.tf.state import State

_NUMERIC_TYPES = {
    *(DType.BOOL, DType.HALF, DType.BFLOAT16, DType.FLOAT, DType.DOUBLE),
    *(DType.INT8, DType.INT16, DType.INT32, DType.INT64),
    *(DType.UINT8, DType.UINT16, DType.UINT32, DType.UINT64),
}
_EARLIER_CAST = re.compile(r".*/retyped(_\d+)?")


class _WrapperParameter(NamedTuple):
    """The argument of a wrapper function that receives one of its signature's inputs."""

    function: str
    position: int
    spec: proto.TensorSpecProto


def update_signature_types(workspace: Workspace) -> None:
    """Give each input and output of a signature the type of its tensor, if the mutation has changed that."""
    _cast_retyped_inputs(workspace)
    state = workspace.state
    changes = workspace.overlay.delta.bodies[MAIN]
    altered = {row.name: row for row in added_or_altered(changes)}
    if not altered:
        return
    builder = DeltaBuilder(workspace, MAIN)
    for key in state.signatures.served:
        signature = state.signatures[key]
        for tensor_info in signatures.named_infos(signature):
            read = inputs.parse(tensor_info.name)
            dtype = state.ports(MAIN).dtype(altered[read.src], read) if read.src in altered else None
            if dtype is not None and tensor_info.dtype and dtype.base != DType(tensor_info.dtype).base:
                tensor_info.dtype = dtype.base
        if signature != state.signatures[key]:
            builder.write(state.signatures.with_signature(key, signature))
    if builder:
        builder.apply()


def _cast_retyped_inputs(workspace: Workspace) -> None:
    """Add Casts after each placeholder whose numeric type is no longer the one that its signatures declare."""
    state = workspace.state
    changes = workspace.overlay.delta.bodies[MAIN]
    touched = {new.name: new for _, new in changes.nodes.values() if new and new.op in PLACEHOLDER}
    if not touched:
        return
    signature_inputs = [each for key in state.signatures.served for each in state.signatures[key].inputs.values()]
    declared = {inputs.parse(each.name).src: DType(each.dtype) for each in signature_inputs if each.name}
    for name in sorted(touched.keys() & declared.keys()):
        old = declared[name]
        new = state.ports(MAIN).dtype(touched[name], Input(name, 0))
        if new != old and old in _NUMERIC_TYPES and new in _NUMERIC_TYPES:
            with workspace.dirty_nodes.trusted_edit():
                _retype(workspace, touched[name], old, new)


def _retype(workspace: Workspace, placeholder: NodeRow, old: DType, new: DType) -> None:
    """Pass a placeholder's new type on to its wrappers and default, and cast it back for nodes that expect the old."""
    state = workspace.state
    builder = DeltaBuilder(workspace, MAIN)
    retype_default(builder, state, placeholder, old, new)
    objects = wrappers.editable_objects(state)
    readers = {edge for edge, _ in state.body(MAIN).fanouts([placeholder.name], control=False)}
    for parameter in _wrapper_parameters(state, objects, placeholder.name):
        calls = wrappers.top_level_calls(state, parameter.function)
        slots = {(call.id, parameter.position) for call in calls}
        into_calls = {edge for edge in readers if (edge.dst, edge.pos) in slots}
        if len(into_calls) == len(calls):  # otherwise other nodes lie in between, and the commit warns of those
            _retype_wrapper(builder, state, parameter, calls, new)
            readers -= into_calls
    if objects != state.meta_graph.object_graph:
        builder.write(state.meta_graph.with_object_graph(objects))
    expecting_old_type = [edge for edge in readers if _expected_type(state, edge) == old]
    _insert_cast(builder, state, MAIN, placeholder, expecting_old_type, old, new)
    builder.apply()


def _wrapper_parameters(state: State, objects: proto.SavedObjectGraph, placeholder: str) -> list[_WrapperParameter]:
    """Return the arguments of wrapper functions that a placeholder feeds."""
    found = []
    for key, saved in wrappers.signature_objects(objects).items():
        fed = wrappers.fed_nodes(state, key)
        for position, (name, spec) in enumerate(wrappers.input_specs(objects, key).items()):
            if fed.get(name) == placeholder and saved.concrete_function_name in state.library:
                found.append(_WrapperParameter(saved.concrete_function_name, position, spec.tensor_spec_value))
    return found


def _retype_wrapper(
    builder: DeltaBuilder, state: State, parameter: _WrapperParameter, calls: list[NodeRow], new: DType
) -> None:
    """Change the type of a wrapper's argument in its header, spec and calls, and cast it back in its body."""
    function, position, spec = parameter
    header = state.library.header(function)
    old = DType(header.signature.input_arg[position].type)
    header.signature.input_arg[position].type = new
    builder.write(state.library.with_header(header))
    spec.dtype = new
    types = proto.AttrValue(list={"type": [each.type for each in header.signature.input_arg]})
    builder.set_attrs([call for call in calls if call.op in CALL], {"Tin": types})

    body = state.body(function)
    arguments = [row for row in body.search("", ["_Arg"]) if row.stand_in == StandIn.ARGUMENT]
    [argument] = [row for row in arguments if state.ops.attrs(row.op, row.attrs)["index"].i == position]
    builder.within(function).set_attrs([argument], {"T": proto.AttrValue(type=new)})
    readers = [edge for edge, _ in body.fanouts([argument.name], control=False)]
    _insert_cast(builder, state, function, argument, readers, old, new)


def _expected_type(state: State, edge: Edge) -> DType | None:
    """Return the type that a node of the main graph declares for one of its inputs, or None if unknown."""
    [row] = state.body(MAIN).numbered([edge.dst])
    definition = state.ops.get(row.op)
    declared = definition and Arguments.of(definition.input_arg, state.ops.attrs(row.op, row.attrs))
    return declared.dtype(edge.pos) if declared else None


def _insert_cast(
    builder: DeltaBuilder, state: State, body: str, source: NodeRow, readers: Collection[Edge], old: DType, new: DType
) -> None:
    """Make the `readers` of `source` read it through a Cast from the new type to the old.

    A Cast left by an earlier change of type reads the new type directly, since a detour could lose digits.
    """
    builder = builder.within(body)
    consumers = state.body(body).numbered({edge.dst for edge in readers})
    earlier_casts = [row for row in consumers if row.op == "Cast" and _EARLIER_CAST.fullmatch(row.name)]
    builder.set_attrs(earlier_casts, {"SrcT": proto.AttrValue(type=new)})
    others = sorted(edge for edge in readers if edge.dst not in {row.id for row in earlier_casts})
    if not others:
        return
    scope = source.name.removeprefix(inputs.ARGUMENT_PREFIX)
    taken_names = set(state.body(body).columns().names)
    name = unused_name(f"{scope}/retyped", taken_names)
    attrs = {"SrcT": proto.AttrValue(type=new), "DstT": proto.AttrValue(type=old), "Truncate": proto.AttrValue(b=False)}
    builder.add([NewNode(name, "Cast", [others[0].input], attrs)])
    suffix = "" if body == MAIN else ":y:0"
    builder.redirect(dict.fromkeys(others, Input(name, 0, suffix)))
