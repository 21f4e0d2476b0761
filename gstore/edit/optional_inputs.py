"""Keeping an optional input's default in step with its type, and with the copy that its signatures hold."""

from collections.abc import Collection

import numpy as np

from gstore import proto
from gstore.core import attr_sets, inputs, tensor
from gstore.core.rows import MAIN, NodeRow
from gstore.core.values import DType
from gstore.edit.constants import constant
from gstore.edit.delta_builder import DeltaBuilder
from gstore.edit.workspace import Workspace
from gstore.tf.state import State


def default_constant(state: State, placeholder: NodeRow) -> NodeRow | None:
    """Return the Const that a PlaceholderWithDefault reads, or None for any other node or default."""
    if placeholder.op != "PlaceholderWithDefault":
        return None
    body = state.body(MAIN)
    sources = body.named([edge.src for edge in body.fanins([placeholder.id], control=False)])
    return next((row for row in sources if row.op == "Const"), None)


def default_constants(state: State, placeholders: Collection[str]) -> set[str]:
    """Return the names of the constants that serve only as the default of one of these inputs."""
    body = state.body(MAIN)
    defaults = [default_constant(state, row) for row in body.named(placeholders)]
    return {row.name for row in defaults if row and len(list(body.fanouts([row.name], control=False))) == 1}


def retype_default(builder: DeltaBuilder, state: State, placeholder: NodeRow, old: DType, new: DType) -> None:
    """Give an optional input's default its new numeric type, unless it would lose digits or other nodes read it."""
    default = default_constant(state, placeholder)
    if default is None or not default_constants(state, [placeholder.name]):
        return
    value = attr_sets.const_tensor(default, state.reader.blob)
    if value.dtype != old:
        return
    numbers = tensor.to_array(value)
    try:
        converted = constant(numbers.tolist(), new)
    except (ValueError, TypeError):
        return  # the check then reports the default's type
    if np.array_equal(tensor.to_array(converted.tensor), numbers):
        builder.set_attrs([default], {"dtype": proto.AttrValue(type=new), "value": converted})


def update_signature_defaults(workspace: Workspace) -> None:
    """Make each signature list the default that its input now has, if the mutation has touched that input."""
    state = workspace.state
    keys = [key for key in state.signatures.served if state.signatures[key].defaults]
    if not keys:
        return
    touched = workspace.overlay.delta.bodies[MAIN].node_ids()
    builder = DeltaBuilder(workspace, MAIN)
    for key in keys:
        signature = state.signatures[key]
        for name in set(signature.defaults) & set(signature.inputs):
            placeholder = state.body(MAIN).node(inputs.parse(signature.inputs[name].name).src)
            if placeholder is None:
                continue
            default = default_constant(state, placeholder)
            if default is None and placeholder.id in touched:
                del signature.defaults[name]
            elif default is not None and not touched.isdisjoint([placeholder.id, default.id]):
                signature.defaults[name].CopyFrom(attr_sets.const_tensor(default, state.reader.blob))
        if signature != state.signatures[key]:
            builder.write(state.signatures.with_signature(key, signature))
    if builder:
        builder.apply()
