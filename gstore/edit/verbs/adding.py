"""The two primitives that add a node: as it is given, or built from its op's definition."""

from collections.abc import Mapping
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any, NamedTuple

from google.protobuf import json_format

from gstore import proto
from gstore.core import attr_sets, attr_values, inputs, limits, wire
from gstore.core.inputs import CONTROL, Input
from gstore.core.rows import NodeRow
from gstore.core.values import Forward
from gstore.edit.edit_log import logged_attr
from gstore.edit.editor import ForwardUse
from gstore.edit.handles import Handle
from gstore.edit.node_builder import Argument, NodeBuilder, operands
from gstore.edit.staging import Draft
from gstore.edit.verbs.call import Call
from gstore.edit.verbs.declare import primitive
from gstore.edit.verbs.parameters import (
    ATTRS,
    CONTROLS,
    NEW_NAME,
    OP,
    TENSORS,
    NameTranslation,
    Parameter,
    Script,
    optional,
    read_attrs,
    read_node,
    text,
    translate_attrs,
    translate_tensors,
)
from gstore.formats.text import from_json


class _Definition(NamedTuple):
    """The "def" of a script's `add_node`: a NodeDef and its attributes.

    The attributes are read separately, since a script has more ways to write them than protobuf has.
    """

    node: proto.NodeDef
    attrs: Mapping[str, Any]


def _read_definition(script: Script, value: dict[str, Any]) -> _Definition:
    """Parse the JSON of a script's "def"."""
    fields = {key: field for key, field in value.items() if key != "attr"}
    return _Definition(from_json(fields, proto.NodeDef()), read_attrs(script, value.get("attr", {})))


def _translate_definition(names: NameTranslation, value: dict[str, Any]) -> dict[str, Any]:
    """Return a logged "def" with the names that it has in another graph."""
    return value | {
        "name": names.new_name(value.get("name", "")),
        "op": names.op(value.get("op", "")),
        "input": translate_tensors(names, value.get("input", [])),
        "attr": translate_attrs(names, value.get("attr", {})),
    }


_TEXT_UNLESS_DEF = Parameter(str, "text", unless="def")
_DEVICE = optional(text("device"), "")


@primitive(
    name=_TEXT_UNLESS_DEF,
    op=_TEXT_UNLESS_DEF,
    inputs=optional(TENSORS, ()),
    device=_DEVICE,
    attrs=optional(ATTRS),
    **{"def": optional(Parameter(dict, "a NodeDef", read=_read_definition, translate=_translate_definition))},
)
def add_node(
    call: Call, name: Any, op: Any, inputs: list[str], device: str, attrs: Mapping[str, Any] | None, **scripted: Any
) -> Handle:
    """Stage a new node as it is given, without checking it against its op.

    A script may give a "def", and Python a NodeDef as `name`. Either takes the place of every parameter but `attrs`.
    """
    definition: _Definition | None = scripted["def"]
    if definition:
        return _add_node_def(call, definition.node, {**definition.attrs, **(attrs or {})})
    if isinstance(name, str) and op is not None:
        draft = _new_draft(call, name, op, device, _reads(call, inputs), attrs or {})
        return _stage_as_given(call, draft, inputs, {})
    if wire.is_message(name, "NodeDef"):
        return _add_node_def(call, proto.NodeDef.FromString(name.SerializeToString()), attrs or {})
    raise call.context.refusal("add_node takes a name and an op, or a NodeDef")


def _add_node_def(call: Call, given: proto.NodeDef, more_attrs: Mapping[str, Any]) -> Handle:
    """Stage a NodeDef as a new node. `more_attrs` add to its attributes, or replace them."""
    rest = proto.NodeDef()
    rest.CopyFrom(given)
    for field in ("name", "op", "input", "device", "attr"):
        rest.ClearField(field)
    tensors = [call.tensor(tensor) for tensor in given.input]
    device = limits.checked_text(given.device, "device")
    draft = _new_draft(call, given.name, given.op, device, _reads(call, tensors), {**given.attr, **more_attrs})
    draft.row = draft.row._replace(attrs=draft.row.attrs + rest.SerializeToString())
    return _stage_as_given(call, draft, tensors, json_format.MessageToDict(rest))


def _reads(call: Call, tensors: list[str]) -> list[Input]:
    """Parse a new node's inputs."""
    return [inputs.normalised(tensor, call.context.is_function) for tensor in tensors]


def _stage_as_given(call: Call, draft: Draft, tensors: list[str], rest: dict[str, Any]) -> Handle:
    """Stage a new node, and log it as a "def". `rest` has the JSON of the NodeDef's other fields."""
    row = draft.row
    fields = {"name": row.name, "op": row.op, "input": tensors, "device": row.device, "attr": _logged_attrs(row.attrs)}
    call.log_staged({"def": {key: value for key, value in fields.items() if value} | rest})
    return _stage(call, draft)


def _read_arguments(script: Script, value: Any) -> Any:
    """Convert the JSON inputs of `build`, in which an object is a forward reference."""
    if isinstance(value, list):
        return [_read_arguments(script, each) for each in value]
    if isinstance(value, dict):
        return Forward(value.get("forward", ""), attr_values.to_dtype(value.get("dtype")))
    return read_node(script, value)


def _translate_arguments(names: NameTranslation, value: Any) -> Any:
    """Return the logged inputs of `build` with the names that they have in another graph."""
    if isinstance(value, list):
        return [_translate_arguments(names, each) for each in value]
    if isinstance(value, dict):  # a Forward, which may also name a node that is there
        return value | {"forward": names.tensor(value["forward"])}
    return translate_tensors(names, value)


def _take_arguments(call: Call, given: Any) -> list[Argument]:
    """Convert the inputs that a user gives `build` to tensor names and forward references."""

    def operand(each: Any) -> str | Forward:
        """Convert one input to a tensor name or a forward reference."""
        if isinstance(each, Forward):
            return Forward(call.tensor(each.name), attr_values.to_dtype(each.dtype))
        return call.tensor(each)

    return [list(map(operand, each)) if isinstance(each, list | tuple) else operand(each) for each in given]


@primitive(
    name=NEW_NAME,
    op=OP,
    inputs=optional(replace(TENSORS, take=_take_arguments, read=_read_arguments, translate=_translate_arguments), ()),
    controls=optional(CONTROLS, ()),
    device=_DEVICE,
    attrs=optional(ATTRS),
)
def build(
    call: Call,
    name: str,
    op: str,
    inputs: list[Argument],
    controls: list[str],
    device: str,
    attrs: Mapping[str, Any] | None,
) -> Handle:
    """Stage a new node that is checked against its op, with inferred and default attributes filled in."""
    context = call.context
    attrs = attrs or {}
    find_node = partial(call.editor.staging.node_named, context.name)
    built = NodeBuilder(context, name, op, find_node).build(inputs, attrs)
    reads = built.inputs + [Input(source, CONTROL) for source in controls]
    draft = _new_draft(call, name, op, device, reads, built.attrs)
    forwards = [each for argument in inputs for each in operands(argument) if isinstance(each, Forward)]
    call.editor.forward_uses += [ForwardUse(context.name, name, forward) for forward in forwards]

    # A replay infers again what was not given, except a Const's dtype, since the logged value is an AttrValue.
    logged_keys = {*attrs, "dtype"} if op == "Const" else attrs
    logged = {key: value for key, value in _logged_attrs(draft.row.attrs).items() if key in logged_keys}
    call.log_staged({"name": name, "op": op, "inputs": inputs, "controls": controls, "device": device, "attrs": logged})
    return _stage(call, draft)


def _new_draft(call: Call, name: str, op: str, device: str, reads: list[Input], attrs: Mapping[str, Any]) -> Draft:
    """Check a new node, give it an id and return its draft. Nothing is staged yet."""
    context = call.context
    slots: dict[int, Input | None] = {}
    controls = {}
    for read in reads:
        if read.src == name:
            raise context.refusal(f"{name!r} would be its own input", name)
        if read.output_index == CONTROL:
            controls[read.src] = True
        elif controls:
            raise context.refusal(f"{name!r} has a regular input after a control input", name)
        else:
            slots[len(slots)] = read
    limits.checked_text(name, "node name")
    limits.checked_text(op, "op")
    node_id = call.editor.workspace.new_id(context.name)
    encoded = call.editor.attributes.of_new_node(context, node_id, name, op, attrs)
    return Draft(context.name, None, NodeRow(node_id, name, op, device, encoded), slots, controls)


def _stage(call: Call, draft: Draft) -> Handle:
    """Stage the draft of a new node, and return its handle."""
    call.editor.staging.add(draft)
    return call.editor.handles.add(draft)


@lru_cache(maxsize=1024)
def _logged_attrs(attrs: bytes) -> dict[str, Any]:
    """Return an attribute set in the form that the log takes. The result is shared."""
    return {key: logged_attr(value) for key, value in attr_sets.values_of(attrs).items()}
