"""Reading a graph through views and nodes: edges, searches, attributes, function bodies and summaries."""

import pickle

import numpy as np
import pytest
from graphs import EXAMPLE, FLOAT, INT, commit, floats, graph_def, node, refused, with_function

import gstore
from gstore import DType, Fanin, Fanout, Shape, proto


def test_a_node_lists_its_regular_and_control_edges(load):
    view = load("c Mul a:1 a a:1 ^b ^a", "a Split", "b").view()
    a, c = view["a"], view["c"]
    assert list(view) == ["c", "a", "b"]
    assert c.regular_fanins == (Fanin("a", 1), Fanin("a", 0), Fanin("a", 1))
    assert c.controlling_fanins == ("b", "a")
    assert a.regular_fanouts == (Fanout(0, "c", 1), Fanout(1, "c", 0), Fanout(1, "c", 2))
    assert a.controlled_fanouts == ("c",)
    assert [c.has_fanin(text) for text in ("a", "a:1", "a:2", "^b", "b", "nobody")] == [
        True,
        True,
        False,
        True,
        False,
        False,
    ]
    assert [a.has_fanout("c"), a.has_fanout("c", index=2), a.has_fanout("c", index=3)] == [True, True, False]
    assert [view["b"].has_fanout("^c"), view["b"].has_fanout("c")] == [True, False]
    assert c.to_node_def() == node("c Mul a:1 a a:1 ^b ^a")


def test_a_hub_gives_all_its_edges(load):
    view = load("hub", *(f"n{i} Neg hub" for i in range(100))).view()
    assert [fanout.node for fanout in view["hub"].regular_fanouts] == [f"n{i}" for i in range(100)]


def test_a_missing_node_is_a_key_error_with_a_suggestion(load):
    view = load("dense/MatMul", "a").view()
    with pytest.raises(KeyError, match="did you mean 'dense/MatMul'"):
        view["dense/Matmul"]
    assert [name in view for name in ("A", "a\0b", "\ud800", 3, "a")] == [False, False, False, False, True]
    assert view.get("b") is None


def test_views_are_frozen_values(store, load):
    graph = load("a")
    first = graph.view()
    commit(graph, ("remove_node", "a"))
    assert first == graph.view(1) == pickle.loads(pickle.dumps(first)) != graph.view()
    assert len({first, graph.view(1), graph.view()}) == 2
    assert list(first) == ["a"]
    assert graph.view() and len(graph.view()) == 0
    store.close()
    with refused("closed"):
        first["a"]


def test_find_filters_by_name_op_device_and_attributes(load):
    view = load(
        node("a/x MatMul", "/gpu:0", T=FLOAT, transpose_a={"b": True}),
        node("a/y/z MatMul", "/gpu:1", T=INT),
        *("A/x", "a_x", "a%", "a0", "a+b", "a[0]"),
    ).view()

    def found(*pattern, **tests):
        return " ".join(each.name for each in view.find(*pattern, **tests))

    assert found("a/*") == found(op="MatMul") == found(op="Mat*") == found(device="/gpu:?") == "a/x a/y/z"
    assert found("?/x") == "a/x A/x"
    assert [found("a%"), found("a_*"), found("a[0]"), found("a")] == ["a%", "a_x", "a[0]", ""]
    assert found(attrs={"T": DType.INT32}) == found(attrs={"T": "int32"}) == found("*z", op="MatMul") == "a/y/z"
    assert found(attrs={"transpose_a": False}) == "a/y/z"  # by default


VALUES = [
    ({"i": -3}, -3),
    ({"f": 0.5}, 0.5),
    ({"b": False}, False),
    ({"s": b"\xff\0"}, b"\xff\0"),
    ({"s": b"x" * 9000}, b"x" * 9000),
    ({"type": 101}, DType.FLOAT.ref),
    ({"type": 77}, DType(77)),
    ({"shape": {"dim": [{"size": -1}, {"size": 4}]}}, Shape([None, 4])),
    ({"shape": {"unknown_rank": True}}, Shape(None)),
    ({"list": {}}, []),
    ({"list": {"type": [1, 3]}}, [DType.FLOAT, DType.INT32]),
    ({"func": {"name": "f", "attr": {"T": FLOAT}}}, gstore.FunctionRef("f", {"T": DType.FLOAT})),
    *(
        (fields, proto.AttrValue(**fields))
        for fields in ({}, {"placeholder": "T"}, {"shape": {"dim": [{"name": "n"}]}})
    ),
    ({"list": {"i": [1], "f": [2.0]}}, proto.AttrValue(list={"i": [1], "f": [2.0]})),
]


def test_attributes_read_as_python_values_and_write_back_unchanged(load):
    attrs = {f"k{number}": fields for number, (fields, _) in enumerate(VALUES)}
    graph = load(
        node("a LeakyRelu", alpha={"i": 1}, nan={"f": np.nan}, t={"tensor": {"tensor_content": bytes(900)}}, **attrs)
    )
    read = graph.view()["a"].attrs
    assert [(type(read[key]), read[key]) for key in attrs] == [(type(value), value) for _, value in VALUES]
    assert commit(graph, *(("set_attr", "a", key, value) for key, value in read.items())).revision is None


@pytest.mark.parametrize(
    ("tensor", "expected"),
    [
        ({"dtype": 1, "float_val": [1, 2]}, np.float32([1, 2, 2])),
        ({"dtype": 9}, np.int64([0, 0, 0])),
        ({"dtype": 19, "half_val": [0x3C00]}, np.float16([1, 1, 1])),
        ({"dtype": 14, "half_val": [0x4000]}, np.float32([2, 2, 2])),
        ({"dtype": 8, "scomplex_val": [1, 2]}, np.complex64([1 + 2j] * 3)),
        ({"dtype": 23, "uint64_val": [1, 2**64 - 1]}, np.uint64([1, 2**64 - 1, 2**64 - 1])),
        ({"dtype": 7, "string_val": [b"a\0"]}, np.array([b"a\0"] * 3, object)),
        ({"dtype": 7, "tensor_content": b"\1\0\2abc"}, np.array([b"a", b"", b"bc"], object)),
    ],
)
def test_tensors_read_as_tensorflow_fills_them(quick, tensor, expected):
    value = (
        quick(node("c Const", value={"tensor": tensor | {"tensor_shape": {"dim": [{"size": 3}]}}}))
        .view()["c"]
        .attrs["value"]
    )
    np.testing.assert_array_equal(np.asarray(value), expected, strict=True)


def test_weights_are_read_only_when_their_values_are(load, statements):
    graph, weights = load("c Const", "d Neg c"), np.arange(3_000_000, dtype=">f4").reshape(-1, 3)
    commit(graph, ("set_attr", "c", "value", weights))
    statements.clear()
    commit(graph, ("set_device", "c", "/gpu:0"), ("set_attr", "c", "_note", 1))
    constant = graph.view()["c"]
    assert (constant.regular_fanouts, constant.attrs["value"].shape) == ((Fanout(0, "d", 0),), Shape([1_000_000, 3]))
    assert (
        sum(len(value) for *_, rows in statements for row in rows for value in row if isinstance(value, bytes)) < 5000
    )
    assert np.array_equal(constant.attrs["value"], weights)


def test_iterating_runs_no_query_for_each_node(load, statements):
    view = load("n0", *(f"n{i} Neg n{i - 1}" for i in range(1, 500))).view()
    statements.clear()
    for nodes in (view.values(), view.find(op="Neg")):
        assert sum(len(each.regular_fanins) + len(each.regular_fanouts) for each in nodes) >= 997
    assert len(statements) < 20


def test_a_function_body_has_stand_ins_and_flat_ports(store):
    view = store.load("g", with_function()).view()
    body = view.functions["f"]
    assert list(view.functions) == ["f", "unused"]
    assert [name for name, each in body.items() if each.stand_in] == ["a", "return:y", "return:ids", "return:^effect"]
    assert body["return:ids"].regular_fanins == (Fanin("unique", 1, "idx:0"),)
    assert body["unique"].regular_fanouts == (Fanout(0, "same", 0), Fanout(1, "return:ids", 0))
    assert body["return:ids"].has_fanin("unique:1") and not body["return:ids"].has_fanin("unique:y:0")
    assert view["call"].output_types == (DType.FLOAT, DType.INT32)
    assert body.ancestors("return:y") == ["same", "unique", "relu", "a"]


def test_the_summary_gives_a_graph_s_size_and_makeup(memory):
    summary = memory.load("g", EXAMPLE).view().summary()
    assert (summary.inputs, summary.outputs) == ({"features": "float[?,6]"}, ("probabilities",))
    assert (summary.nodes, summary.control_edges, summary.ops["MatMul"]) == (21, 1, 2)
    assert 1292 < summary.constant_bytes < 1500  # 323 weights, and their headers


def test_to_networkx_keeps_ports_and_control_edges(quick):
    graph = quick(*floats("a Split", "b Mul a:1 a ^a")).view().to_networkx()
    assert graph.nodes["b"]["op"] == "Mul"
    assert list(graph["a"]["b"].values()) == [
        {"control": False, "port": 1, "index": 0},
        {"control": False, "port": 0, "index": 1},
        {"control": True},
    ]


def test_custom_ops_come_from_an_op_list(tmp_path):
    (tmp_path / "ops.pbtxt").write_text('op { name: "Mine" output_arg { name: "y" type: DT_INT32 } }')
    with gstore.open(":memory:", ops=tmp_path / "ops.pbtxt") as store:
        view = store.load("g", graph_def("a Mine", "b Theirs")).view()
        assert (view["a"].output_types, view["b"].output_types) == ((DType.INT32,), None)
    with refused("bad_file", "not an OpList"):
        gstore.open(":memory:", ops=EXAMPLE)


def test_dtypes_are_tensorflows():
    declared = proto.AttrValue.DESCRIPTOR.fields_by_name["type"].enum_type.values
    assert [f"DT_{DType(each.number).name}" for each in declared] == [each.name for each in declared]
