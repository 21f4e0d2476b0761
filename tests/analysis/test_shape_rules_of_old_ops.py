"""The ops of the worked cases with random shapes, against what TensorFlow infers when it imports an old graph."""

import random

import pytest
from shape_cases import WORKED

from gstore import DType, Shape, proto
from gstore.analysis.shapes import shape_info
from gstore.core import attr_values
from gstore.tf.ops import registry

DRAWS = 6
PRODUCER = 1  # older than every op's deprecation
REQUIRED = {
    "int": 1,
    "float": 1.0,
    "bool": False,
    "string": "x",
    "list(int)": [1] * 5,
    "list(string)": ["BiasAdd"],
    "list(type)": [DType.FLOAT],
    "type": DType.FLOAT,
}
# The others are those of TensorFlow.js. An _Arg cannot be imported outside a function.
KNOWN = [case for case in WORKED if case.op in registry.builtin_ops() and case.op != "_Arg"]


def attrs_of(case, definition):
    attrs = {}
    for each in definition.attr:
        if each.name in case.attrs:
            attrs[each.name] = attr_values.from_python(case.attrs[each.name])
        elif each.HasField("default_value"):
            attrs[each.name] = each.default_value
        elif each.allowed_values.list.s:
            attrs[each.name] = proto.AttrValue(s=each.allowed_values.list.s[-1])
        elif each.allowed_values.list.type and DType.FLOAT not in each.allowed_values.list.type:
            attrs[each.name] = proto.AttrValue(type=each.allowed_values.list.type[0])
        else:
            attrs[each.name] = attr_values.from_python(REQUIRED[each.type])
    return attrs


def input_types(definition, attrs):
    """Each input's type, and whether it is a reference."""
    for argument in definition.input_arg:
        if argument.type_list_attr:
            types = attrs[argument.type_list_attr].list.type
        else:
            count = attrs[argument.number_attr].i if argument.number_attr else 1
            types = [argument.type or attrs[argument.type_attr].type] * count
        yield from ((each, argument.is_ref) for each in types)


def vaguer(draw, dims):
    if dims is None or draw.random() < 0.1:
        return None
    return [None if draw.random() < 0.3 else size for size in dims]


def graph_of(case, draw):
    definition = registry.builtin_ops()[case.op]
    attrs = attrs_of(case, definition)
    graph = proto.GraphDef(versions={"producer": PRODUCER})
    for index, (dtype, is_reference) in enumerate(input_types(definition, attrs)):
        given = case.inputs[index] if index < len(case.inputs) else None
        source = graph.node.add(name=f"input{index}", op="VariableV2" if is_reference else "Placeholder")
        source.attr["dtype"].type = dtype
        source.attr["shape"].CopyFrom(attr_values.from_python(Shape(vaguer(draw, given))))
    graph.node.add(name="node", op=case.op, input=[each.name for each in graph.node], attr=attrs)
    return graph


@pytest.mark.parametrize("case", KNOWN, ids=lambda case: case.op)
def test_a_rule_never_contradicts_tensorflow(memory, case):
    tf = pytest.importorskip("tensorflow")
    for seed in range(DRAWS):
        message = graph_of(case, random.Random(f"{case.op} {seed}"))
        with tf.Graph().as_default() as graph:
            tf.import_graph_def(tf.compat.v1.GraphDef.FromString(message.SerializeToString()), name="")
        ours = memory.load(f"g{seed}", message).view()["node"].output_shapes
        for shape, tensor in zip(ours, graph.get_operation_by_name("node").outputs, strict=True):
            theirs = None if tensor.shape.rank is None else tuple(tensor.shape)
            assert shape_info.compatible(shape.dims, theirs), (seed, tensor, shape)
