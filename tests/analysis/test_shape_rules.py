"""Each shape rule against TensorFlow's inference and a real run. SHAPE_DRAWS=100 makes a longer search."""

import inspect
import os
import random

import numpy as np
import pytest
from shape_cases import CASES, WORKED, Draw

from gstore import DType, Shape, proto
from gstore.analysis.shapes import rules, shape_info  # noqa: F401  (importing the rules fills their table)
from gstore.analysis.shapes.kinds import keeps_any_shape
from gstore.analysis.shapes.operation import RULES, Operation, Unknowable
from gstore.analysis.shapes.shape_info import Mismatch, ShapeInfo
from gstore.core import attr_values
from gstore.tf.ops import registry
from gstore.tf.ops.arguments import Arguments

DRAWS = int(os.environ.get("SHAPE_DRAWS", "6"))


def test_every_rule_has_a_case():
    assert set(RULES) - {each.op for each in (*CASES, *WORKED)} == set()


def is_filler(tensor):
    """TensorFlow declares these unused outputs to be empty, and its kernel then returns scalars."""
    return tensor.op.type.startswith("FusedBatchNormGrad") and tensor.value_index >= 3


def true_shapes(tf, tensors, feeds):
    """The shapes in a real run, by name, of all tensors that can be fetched."""
    values = [each for each in tensors if each.dtype not in (tf.resource, tf.variant) and not is_filler(each)]
    fetched = {each.name: each for each in values if each.op.type != "VariableV2"}  # which may have no value yet
    config = tf.compat.v1.ConfigProto(inter_op_parallelism_threads=-1)
    config.graph_options.rewrite_options.disable_meta_optimizer = True
    config.graph_options.optimizer_options.opt_level = tf.compat.v1.OptimizerOptions.L0
    with tf.compat.v1.Session(config=config) as session:
        return {name: np.shape(value) for name, value in session.run(fetched, feeds).items()}


def says_as_much(ours, theirs):
    return shape_info.compatible(ours, theirs) and shape_info.merged(ours, theirs) == ours


def described(tensor):
    inputs = [(each.shape, each.op.type) for each in tensor.op.inputs]
    return f"{tensor.name} of {inputs} with {dict(tensor.op.node_def.attr)}"


@pytest.mark.parametrize("case", CASES, ids=lambda case: f"{case.op}-{case.build.__name__}")
def test_a_rule_is_true_and_as_precise_as_tensorflow(tf, memory, case):
    feeds = {}
    with tf.Graph().as_default() as graph:
        for seed in range(DRAWS):
            draw = Draw(tf, case.op, seed)
            arguments = case.build(draw)
            if isinstance(arguments, list):
                names = inspect.signature(getattr(tf.raw_ops, case.op)).parameters
                arguments = dict(zip(names, arguments, strict=False))
            if arguments is not None:
                getattr(tf.raw_ops, case.op)(**arguments)
            feeds |= draw.feeds
        operations = graph.get_operations()
        assert case.op in {each.type for each in operations}
        real = true_shapes(tf, [tensor for each in operations for tensor in each.outputs], feeds) if case.runs else {}
    view = memory.load("g", graph.as_graph_def().SerializeToString()).view()
    assert [fault.message for fault in view.check() if fault.kind == "shape_mismatch"] == []
    for node in view.values():
        outputs = graph.get_operation_by_name(node.name).outputs
        for tensor, ours in zip(outputs, node.output_shapes if outputs else (), strict=True):
            static = None if tensor.shape.rank is None else tuple(tensor.shape)
            assert shape_info.compatible(ours.dims, real.get(tensor.name)), described(tensor)
            if case.is_as_precise:
                assert says_as_much(ours.dims, static), described(tensor)


def attributes(values):
    return {key: attr_values.from_python(value) for key, value in values.items()}


def source(name, given):
    if isinstance(given, np.ndarray):
        values = {"value": given, "dtype": DType.INT32 if given.dtype.kind == "i" else DType.FLOAT}
        return proto.NodeDef(name=name, op="Const", attr=attributes(values))
    return proto.NodeDef(name=name, op="Placeholder", attr=attributes({"shape": Shape(given), "dtype": DType.FLOAT}))


@pytest.mark.parametrize("case", WORKED, ids=lambda case: case.op)
def test_a_rule_gives_what_was_worked_out(memory, case):
    sources = [source(f"input{index}", given) for index, given in enumerate(case.inputs)]
    node = proto.NodeDef(name="node", op=case.op, input=[each.name for each in sources], attr=attributes(case.attrs))
    graph = proto.GraphDef(node=[*sources, node], versions={"producer": 1000})
    assert [str(shape) for shape in memory.load("g", graph).view()["node"].output_shapes] == case.outputs


ODD_NUMBERS = [0, 0, 1, 1, 1, 2, 2, 3, 4, -1, -1, -2, -5, 63, 2**31 - 1, -(2**31), 2**63 - 1, -(2**63)]
ODD_TEXTS = ["", "SAME", "VALID", "EXPLICIT", "NHWC", "NCHW", "NCHW_VECT_C", "NDHWC", "ab,bc->ac", "...a->", "2 2 -:0,"]


def odd_dims(draw):
    sizes = [None, None, 0, 1, 1, 2, 2, 3, 4, 2**40, 2**63 - 1]
    return None if draw.random() < 0.15 else tuple(draw.choices(sizes, k=draw.randrange(6)))


def odd_info(draw):
    if draw.random() < 0.6:
        return ShapeInfo(odd_dims(draw), element=odd_dims(draw))
    dims = draw.choice([(), (), (0,), (1,), (2,), (3,), (4,), (1, 2), (2, 2), (4, 2), (0, 2), (0, 2**40)])
    return shape_info.with_values(dims, draw.choices([None, *ODD_NUMBERS], k=shape_info.product(dims)))


def odd_attribute(draw, kind, is_count):
    makers = {
        "int": lambda: draw.randrange(4) if is_count else draw.choice(ODD_NUMBERS),
        "bool": lambda: draw.random() < 0.5,
        "float": lambda: draw.choice([0.0, -1.0, 1.5, float("nan"), float("inf")]),
        "string": lambda: draw.choice(ODD_TEXTS),
        "type": lambda: draw.choice([DType.FLOAT, DType.INT32, DType.INT64, DType.UINT8, DType.BOOL, DType.STRING]),
        "shape": lambda: Shape(odd_dims(draw)),
        "tensor": lambda: np.ones(draw.randrange(3), "int32"),
    }
    make = makers.get(kind.removeprefix("list(").removesuffix(")"), lambda: 0)
    if not kind.startswith("list"):
        return attr_values.from_python(make())
    values = [make() for _ in range(draw.choice([0, 1, 2, 4, 4, 5, 8]))]
    return attr_values.from_python(values) if values else proto.AttrValue(list={})


def odd_operation(draw, definition):
    counts = {each.number_attr for each in (*definition.input_arg, *definition.output_arg)}
    attrs = {each.name: odd_attribute(draw, each.type, each.name in counts) for each in definition.attr}
    for each in definition.attr:
        if each.HasField("default_value") and draw.random() < 0.5:
            attrs[each.name] = each.default_value
    inputs, outputs = (Arguments.of(each, attrs) for each in (definition.input_arg, definition.output_arg))
    if inputs is None or outputs is None:
        return None
    return Operation(
        definition.name, tuple(odd_info(draw) for _ in range(inputs.count)), attrs, {}, outputs.count, 1000
    )


def test_an_op_that_is_said_to_keep_any_shape_does(memory):
    ops = [op for op in RULES if keeps_any_shape(op)]
    shapes = [None, [], [0], [None, 3], [2, 1, 2, 1, 2, 1, 2, 1]]
    sources = [source(f"input{index}", shape) for index, shape in enumerate(shapes)]
    types = attributes({"T": DType.FLOAT, "SrcT": DType.FLOAT, "DstT": DType.FLOAT})
    nodes = [
        proto.NodeDef(name=f"{op}/{each.name}", op=op, input=[each.name], attr=types) for op in ops for each in sources
    ]
    view = memory.load("g", proto.GraphDef(node=[*sources, *nodes], versions={"producer": 1000})).view()
    assert "Relu" in ops
    for node in nodes:
        assert view[node.name].output_shapes == view[node.input[0]].output_shapes, node.name


@pytest.mark.slow
def test_no_rule_fails_on_odd_attributes_and_inputs():
    """The rules are called directly, since loading this many nodes would take minutes."""
    failures = {}
    for op, rule in RULES.items():
        draw = random.Random(op)
        for _ in range(10 * DRAWS):
            node = odd_operation(draw, registry.builtin_ops()[op]) if op in registry.builtin_ops() else None
            try:
                result = rule(node) if node else []
            except (Mismatch, Unknowable):
                continue
            except Exception as error:
                failures[op] = error, node.inputs
                continue
            for info in [result] if isinstance(result, ShapeInfo) else result:
                assert all(size is None or type(size) is int for size in info.dims or ()), (op, info)
                assert info.values is None or len(info.values) == info.elements, (op, info)
    assert failures == {}
