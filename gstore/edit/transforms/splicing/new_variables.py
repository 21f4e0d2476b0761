"""Making the variables of a spliced graph part of the model: of its checkpoint, its saver and its objects."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gstore import proto
from gstore.analysis.flat.naming import unused_name
from gstore.core import inputs, tensor, wire
from gstore.core.inputs import CONTROL, Input
from gstore.core.values import DType, Shape
from gstore.edit.constants import constant_attrs
from gstore.edit.context import EditContext
from gstore.edit.delta_builder import DeltaBuilder, NewNode
from gstore.edit.transforms.splicing.imported_graph import FREEZE_IT, ImportedGraph, ImportedVariable
from gstore.tf import wrappers
from gstore.tf.checkpoint.tensors import OBJECT_GRAPH_KEY
from gstore.tf.variables.objects import VALUE, key_of


class NewVariable(NamedTuple):
    """An imported variable under its prefix."""

    handle: proto.NodeDef
    name: str
    value: NDArray[Any]
    trainable: bool

    @property
    def dtype(self) -> DType:
        """The type of its values."""
        return DType(self.handle.attr["dtype"].type)


def new_variables(
    context: EditContext, imported: ImportedGraph, nodes: list[proto.NodeDef], prefix: str
) -> list[NewVariable]:
    """Return the variables whose handles are among the prefixed `nodes`. Refuse a model that could not restore them.

    The other variables are taken out of `imported`, so that the log does not hold their values.
    """
    by_name = {node.name.removeprefix(f"{prefix}/"): node for node in nodes}
    imported.variables = {handle: each for handle, each in imported.variables.items() if handle in by_name}
    state = context.state
    if imported.variables and not (state.checkpoint.is_present and state.meta_graph.saver.restore_op_name):
        raise context.refusal(
            "the source has variables, and this graph has no checkpoint to hold them", advice=FREEZE_IT
        )
    return [_prefixed(by_name[handle], each, prefix) for handle, each in imported.variables.items()]


def _prefixed(handle: proto.NodeDef, variable: ImportedVariable, prefix: str) -> NewVariable:
    """Return an imported variable with its handle in the model."""
    return NewVariable(handle, f"{prefix}/{variable.name}", variable.value, variable.trainable)


def save_and_restore(context: EditContext, variables: dict[str, NewVariable], prefix: str) -> None:
    """Put variables into the checkpoint under the given keys, and have the saver restore their handles."""
    state = context.state
    taken_keys = [key for key in variables if key in state.checkpoint]
    if taken_keys:
        raise context.refusal(f"the checkpoint has the key {taken_keys[0]!r} already; choose another prefix")
    builder = context.new_delta()
    for key, variable in variables.items():
        builder.write(state.checkpoint.with_value(key, variable.value))
    saver = proto.SaverDef()
    saver.CopyFrom(state.meta_graph.saver)
    saver.restore_op_name = _add_restoring_nodes(context, builder, variables, prefix)
    builder.write(state.meta_graph.with_saver(saver))
    context.drop_other_meta_graphs(builder, "lack the new variables")
    builder.apply()


def _add_restoring_nodes(
    context: EditContext, builder: DeltaBuilder, variables: dict[str, NewVariable], prefix: str
) -> str:
    """Add the nodes that restore some variables. Return the name of one that runs them and the old restore op."""
    saver = context.state.meta_graph.saver
    taken = set(context.body.columns().names)

    def add(name: str, op: str, reads: list[Input], **attrs: proto.AttrValue) -> str:
        """Add a node under the prefix, and return its name."""
        name = unused_name(f"{prefix}/restore/{name}", taken)
        taken.add(name)
        builder.add([NewNode(name, op, reads, attrs)])
        return name

    def strings(name: str, texts: list[str]) -> Input:
        """Add a constant vector of strings."""
        value = np.array([text.encode() for text in texts], object)
        return Input(add(name, "Const", [], **constant_attrs(value, DType.STRING)), 0)

    reads = [inputs.normalised(saver.filename_tensor_name), strings("keys", list(variables))]
    reads.append(strings("slices", [""] * len(variables)))
    types = proto.AttrValue(list={"type": [variable.dtype for variable in variables.values()]})
    restored = add("RestoreV2", "RestoreV2", reads, dtypes=types)
    steps = [inputs.parse(saver.restore_op_name).src]
    for port, variable in enumerate(variables.values()):
        op, key = ("AssignVariableOp", "dtype") if variable.handle.op == "VarHandleOp" else ("Assign", "T")
        reads = [Input(variable.handle.name, 0), Input(restored, port)]
        steps.append(add(f"Assign_{port}", op, reads, **{key: proto.AttrValue(type=variable.dtype)}))
    return add("all", "NoOp", [Input(step, CONTROL) for step in steps])


def add_objects(
    context: EditContext, objects: proto.SavedObjectGraph, variables: list[NewVariable], prefix: str
) -> dict[str, int]:
    """Give each variable an object, in `objects` and in the checkpoint's record. Return their ids by checkpoint key.

    They are the children of one new object, which the model has as the attribute `prefix`.
    """
    saved = context.state.checkpoint.object_graph()
    if not saved.nodes or len(saved.nodes) > len(objects.nodes):
        raise context.refusal("the model's checkpoint does not record its objects", advice=FREEZE_IT)
    saved.nodes.extend(proto.TrackableObjectGraph.TrackableObject() for _ in objects.nodes[len(saved.nodes) :])
    attribute = unused_name(prefix, {link.local_name for link in objects.nodes[0].children})
    owner = len(objects.nodes)
    objects.nodes.add(user_object=wrappers.EMPTY_OBJECT)
    saved.nodes.add()
    numbers = {}
    for graph in (objects, saved):
        graph.nodes[0].children.add(node_id=owner, local_name=attribute)
    for index, variable in enumerate(variables):
        local_name = f"variable_{index}"
        key = key_of([attribute, local_name])
        numbers[key] = len(objects.nodes)
        for graph in (objects, saved):
            graph.nodes[owner].children.add(node_id=numbers[key], local_name=local_name)
        shape = tensor.shape_to_proto(Shape(variable.value.shape))
        fields = {"dtype": variable.dtype, "shape": shape, "trainable": variable.trainable, "name": variable.name}
        objects.nodes.add(variable=fields)
        saved.nodes.add(attributes=[{"name": VALUE, "full_name": variable.name, "checkpoint_key": key}])
    builder = context.new_delta()
    builder.write(context.state.checkpoint.with_value(OBJECT_GRAPH_KEY, np.array(wire.canonical(saved), object)))
    builder.apply()
    return numbers
