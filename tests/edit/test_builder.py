"""Building nodes with `Mutation.build`: inferred attributes, forward references, and errors."""

import numpy as np
import pytest
from graphs import INT, commit, floats, node, refused, with_function

from gstore import DType, Forward, Shape


@pytest.fixture
def graph(quick):
    return quick(
        *floats("x Placeholder"), node("i Placeholder", dtype=INT), node("v VariableV2", dtype=INT), "u Custom"
    )


def test_attributes_are_inferred_defaulted_and_converted(graph):
    with graph.mutate() as m:
        axis = m.build("axis", "Const", attrs={"value": 0})
        split = m.build("split", "Split", axis, "x", controls=["i"], device="/cpu:0", attrs={"num_split": 2})
        m.build("join", "ConcatV2", [split.output(1), split], axis)
        m.build("leaky", "LeakyRelu", "join", attrs={"alpha": 1})
        m.build("p", "Placeholder", attrs={"dtype": np.float64, "shape": [None, 2]})
        assert split.output_types == (DType.FLOAT, DType.FLOAT)
        assert m.build("set", "Assign", "v", "i").output_types == (DType.INT32.ref,)
    view = graph.view()
    assert (view["split"].inputs, view["join"].inputs) == (("axis", "x", "^i"), ("split:1", "split", "axis"))
    assert dict(view["join"].attrs) == {"N": 2, "T": DType.FLOAT, "Tidx": DType.INT32}
    assert repr(view["leaky"].attrs["alpha"]) == "1.0"
    assert dict(view["p"].attrs) == {"dtype": DType.DOUBLE, "shape": Shape([None, 2])}

    replay = graph.fork("replay", 1)
    commit(replay, ("run", graph.revision().edits))
    assert not graph.diff(None, replay)


@pytest.mark.parametrize(
    ("kinds", "op", "given", "attrs"),
    [
        (["unknown_op"], "Rellu", ["x"], {}),
        (["wrong_input_count"], "Relu", [], {}),
        (["wrong_input_count"], "AddN", ["x"], {}),
        (["bad_output_index"], "Relu", ["x:1"], {}),
        (["bad_output_index"], "Relu", ["nobody"], {}),
        (["type_mismatch"], "Mul", ["x", "i"], {}),
        (["type_mismatch"], "Assign", ["i", "i"], {}),
        (["bad_attr"], "Relu", ["x"], {"T": "int32"}),
        (["bad_attr"], "Relu", ["u"], {}),
        (["bad_attr"], "Sigmoid", ["i"], {}),
        (["deprecated_op"], "BatchCholesky", ["x"], {}),
        (["bad_output_index", "bad_attr"], "MatMul", ["x", "x:3"], {"transpose_a": "yes"}),
    ],
)
def test_all_problems_are_reported_together(graph, kinds, op, given, attrs):
    with graph.mutate() as m, refused(kinds[0], "'n'") as caught:
        m.build("n", op, *given, attrs=attrs)
    assert [fault.kind for fault in caught.value.faults] == kinds and m.revision is None


def test_a_forward_reference_must_turn_out_to_have_its_declared_type(graph):
    def edits(source):
        return ("build", "merge", "Merge", ["x", Forward("next", DType.FLOAT)]), (
            "build",
            "next",
            "NextIteration",
            source,
        )

    with refused("type_mismatch", "turned out int32"):
        commit(graph, *edits("i"))
    assert commit(graph, *edits("merge")).revision == 2


def test_a_function_is_built_like_an_op_and_inputs_in_its_body_name_their_outputs(memory):
    graph = memory.load("g", with_function())
    with graph.mutate() as m:
        assert m.build("again", "f", "x").output_types == (DType.FLOAT, DType.INT32)
        body = m.function("f")
        body.set_fanin("return:ids", 0, body.build("twice", "AddV2", "unique:1", "unique:idx:0"))
    body = graph.view().functions["f"]
    assert (body["twice"].inputs, body["return:ids"].inputs) == (("unique:idx:0", "unique:idx:0"), ("twice:z:0",))
