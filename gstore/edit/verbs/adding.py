"""The two primitives that add a node: as it is given, or built from its op's definition."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from google.protobuf import json_format

from gstore import proto
from gstore.core import attr_sets, attr_values, inputs, limits, wire
from gstore.core.attr_sets import with_attrs
from gstore.core.inputs import CONTROL, Input
from gstore.core.rows import NodeRow
from gstore.core.values import Forward
from gstore.edit.attributes import cannot_set
from gstore.edit.constants import with_constant_type
from gstore.edit.edit_log import LoggedAttr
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


class _NodeRequest(NamedTuple):
    """A node as it was asked for. Its attributes are still the user's values."""

    name: str
    op: str
    device: str
    attrs: Mapping[str, Any]
    rest: bytes = b""  # the NodeDef's other fields, such as debug info, serialized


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
    call: Call, name: Any, op: str | None, inputs: list[str], device: str, attrs: Mapping[str, Any], **scripted: Any
) -> Handle:
    """Stage a new node as it is given, without checking it against its op.

    A script may give a "def", and Python a NodeDef as `name`. Either takes the place of every parameter but `attrs`.
    """
    definition: _Definition | None = scripted["def"]
    if definition:
        return _add_node_def(call, definition.node, {**definition.attrs, **attrs})
    if wire.is_message(name, "NodeDef"):
        return _add_node_def(call, proto.NodeDef.FromString(name.SerializeToString()), attrs)
    if not isinstance(name, str) or op is None:
        raise call.context.refusal("add_node takes a name and an op, or a NodeDef")
    return _add_as_given(call, _NodeRequest(name, op, device, attrs), inputs)


def _add_node_def(call: Call, given: proto.NodeDef, more_attrs: Mapping[str, Any]) -> Handle:
    """Stage a NodeDef as a new node. `more_attrs` add to its attributes, or replace them."""
    rest = proto.NodeDef()
    rest.CopyFrom(given)
    for field in ("name", "op", "input", "device", "attr"):
        rest.ClearField(field)
    node = _NodeRequest(given.name, given.op, given.device, {**given.attr, **more_attrs}, rest.SerializeToString())
    return _add_as_given(call, node, [call.tensor(tensor) for tensor in given.input])


def _add_as_given(call: Call, node: _NodeRequest, tensors: list[str]) -> Handle:
    """Stage a new node with these inputs, and log it as a "def"."""
    reads = [inputs.normalised(tensor, call.context.is_function) for tensor in tensors]
    try:
        attrs = with_constant_type(node.op, node.attrs)
    except (ValueError, TypeError) as error:
        raise cannot_set(call.context, node.name, "value", error) from None
    draft = _new_draft(call, node._replace(attrs=attrs), reads)

    logged_attrs = _logged_attrs(draft.row)
    fields = {"name": node.name, "op": node.op, "input": tensors, "device": node.device, "attr": logged_attrs}
    definition = {key: value for key, value in fields.items() if value}
    definition |= json_format.MessageToDict(proto.NodeDef.FromString(node.rest))
    call.log_staged(**{"def": definition})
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
    call: Call, name: str, op: str, inputs: list[Argument], controls: list[str], device: str, attrs: Mapping[str, Any]
) -> Handle:
    """Stage a new node that is checked against its op, with inferred and default attributes filled in."""
    context = call.context
    find_node = partial(call.editor.staging.node_named, context.name)
    built = NodeBuilder(context, name, op, find_node).build(inputs, attrs)
    reads = built.inputs + [Input(source, CONTROL) for source in controls]
    draft = _new_draft(call, _NodeRequest(name, op, device, built.attrs), reads)
    forwards = [each for argument in inputs for each in operands(argument) if isinstance(each, Forward)]
    call.editor.forward_uses += [ForwardUse(context.name, name, forward) for forward in forwards]

    # A replay infers again what was not given, except a Const's dtype, since the logged value is an AttrValue.
    logged_keys = {*attrs, "dtype"} if op == "Const" else attrs
    logged = {key: value for key, value in _logged_attrs(draft.row).items() if key in logged_keys}
    call.log_staged(name=name, op=op, inputs=inputs, controls=controls, device=device, attrs=logged)
    return _stage(call, draft)


def _new_draft(call: Call, node: _NodeRequest, reads: list[Input]) -> Draft:
    """Check a new node, give it an id and return its draft. Nothing is staged yet."""
    regular = [read for read in reads if not read.is_control]
    controls = [read for read in reads if read.is_control]
    if any(read.src == node.name for read in reads):
        raise call.context.refusal(f"{node.name!r} would be its own input", node.name)
    if reads != regular + controls:
        raise call.context.refusal(f"{node.name!r} has a regular input after a control input", node.name)
    limits.checked_text(node.name, "node name")
    limits.checked_text(node.op, "op")
    limits.checked_text(node.device, "device")

    node_id = call.editor.workspace.new_id(call.context.name)
    row = NodeRow(node_id, node.name, node.op, node.device, node.rest)
    stored = {key: call.editor.attributes.stored(call.context, row, key, value) for key, value in node.attrs.items()}
    slots: dict[int, Input | None] = dict(enumerate(regular))
    wanted_controls = {read.src: True for read in controls}
    return Draft(old=None, row=with_attrs(row, stored), slots=slots, controls=wanted_controls)


def _stage(call: Call, draft: Draft) -> Handle:
    """Stage the draft of a new node, and return its handle."""
    call.editor.staging.add(call.context.name, draft)
    return call.editor.handles.add(call.context.name, draft)


def _logged_attrs(row: NodeRow) -> dict[str, LoggedAttr]:
    """Return a node's attributes in the form that the log takes."""
    return {key: LoggedAttr(value) for key, value in attr_sets.values_of(row.attrs).items()}
