"""Shapes through calls, branches and loops, and after edits. Each op's own rule is tested in test_shape_rules.py."""

import json

import numpy as np
import pytest
from calls import call, chain, function, model
from google.protobuf.json_format import MessageToDict
from graphs import FLOAT, INT, commit, floats, graph_def, loop, node, refused
from loaders import IMAGES, MONDAY, assert_same, needs_tensorflow, run_folder, run_graph, save_function

from gstore import GraphWarning, Shape


def shape(*sizes):
    return {"dim": [{"size": -1 if size is None else size} for size in sizes]}


def fed(name, *sizes, **attrs):
    return node(f"{name} Placeholder", dtype=FLOAT, shape={"shape": shape(*sizes)}, **attrs)


def noted(spec, *sizes):
    return node(spec, T=FLOAT, _output_shapes={"list": {"shape": [shape(*sizes)]}})


def shown(view, name):
    return " ".join(map(str, view[name].output_shapes))


def annotations(view):
    return {name: str(each.attrs["_output_shapes"][0]) for name, each in view.items() if "_output_shapes" in each.attrs}


def test_an_annotation_adds_to_a_rule_and_replaces_a_missing_one(load):
    nodes = [fed("x", None, 4), noted("a Relu x", 2, None), noted("b Mine a", 7), "c Mine a", "d Sink c:2"]
    view = load(*nodes, noted("wrong Relu x", 2, 5)).view()
    assert [shown(view, name) for name in ("a", "b", "c", "wrong")] == ["[2,4]", "[7]", "[*] [*] [*]", "[?,4]"]
    [stale] = [fault for fault in view.check() if fault.severity == "error"]
    assert (stale.kind, stale.nodes) == ("stale_shape", ("wrong",))


def test_a_shape_lookup_reads_what_the_node_depends_on_and_only_once(memory, statements):
    others = [each for number in range(3000) for each in floats(f"other{number} Neg x")]
    view = memory.load("g", graph_def(fed("x", 3), *others, *floats("a Relu x", "b Relu a"))).view()
    b = view["b"]
    statements.clear()
    assert b.output_shapes == (Shape([3]),)
    assert 0 < len(statements) < 10
    statements.clear()
    assert (b.output_shapes, statements) == ((Shape([3]),), [])


def test_long_chains_of_nodes_and_of_calls_need_no_recursion(memory):
    line = floats(*(f"n{number + 1} Relu n{number}" for number in range(3000)))
    assert shown(memory.load("line", graph_def(fed("n0", 2), *line)).view(), "n3000") == "[2]"
    doubling = chain(60, 2)
    doubling.graph_def.node[0].CopyFrom(fed("x", 5))
    assert shown(memory.load("calls", doubling).view(), "c") == "[5]"


def test_recursion_gives_an_unknown_shape(memory):
    again = function("again", "a Placeholder", call("c a", "again"), y="c")
    assert shown(memory.load("g", model([call("c x", "again")], again)).view(), "c") == "[*]"


def test_a_version_1_loop_keeps_only_the_sizes_that_hold_in_every_iteration(quick):
    axis = node("axis Const", dtype=INT, value={"tensor": {"dtype": 3, "int_val": [0]}})
    grown = node("grown ConcatV2 l/body l/body axis", T=FLOAT, N={"i": 2})
    assert shown(quick(fed("x", 1, 4), *loop("l", "x")).view(), "l/exit") == "[1,4]"
    assert shown(quick(fed("x", 1, 4), axis, grown, *loop("l", "x", body="grown")).view(), "l/exit") == "[?,4]"


def test_a_function_has_the_shapes_that_all_its_callers_give(memory):
    relu = function("f", "a Placeholder", "act Relu a", y="act")
    nodes = [fed("p", 1, 4), fed("q", 2, 4), call("one p", "f"), call("two q", "f")]
    view = memory.load("g", model(nodes, relu)).view()
    assert [shown(view, "one"), shown(view, "two"), shown(view.functions["f"], "act")] == ["[1,4]", "[2,4]", "[?,4]"]


def test_the_shapes_in_a_function_do_not_depend_on_what_was_asked_before(memory):
    relu = function("f", "a Placeholder", "act Relu a", y="act")
    uncalled = function("other", "b Placeholder", call("inner b", "f"), y="inner")
    graph = memory.load("g", model([fed("p", 1, 4), call("one p", "f")], relu, uncalled))
    view = graph.view()
    assert shown(view.functions["other"], "inner") == "[*]"
    assert shown(view.functions["f"], "act") == shown(graph.view().functions["f"], "act") == "[1,4]"


def test_an_edit_rewrites_annotations_as_far_as_shapes_change(load):
    nodes = [fed("x", 200, 4), fed("w", 200, 6), fed("k", 200, 4), noted("a Relu x", 200, 4), noted("b Neg a", 200, 4)]
    graph = load(*nodes, noted("odd Mine b", 200, 9), noted("apart Mine k", 200, 9))
    commit(graph, ("set_op", "a", "Tanh"), ("set_fanin", "apart", 0, "x"))
    assert sorted(each.name for each in graph.diff(1).nodes) == ["a", "apart"]

    with graph.mutate() as m:
        m.set_fanin("a", 0, "w")
        m.apply()
        assert shown(m.view, "odd") == "[*]"
    assert annotations(graph.view()) == {"a": "[200,6]", "b": "[200,6]", "odd": "[*]", "apart": "[200,9]"}
    graph.revert(3)
    assert not graph.diff(2)


def test_a_change_is_followed_through_nodes_without_annotations_and_a_reused_name(load):
    graph = load(fed("x", 2), fed("w", 3), *floats("a Relu x", "b Relu a", "c Relu b"), noted("far Neg c", 2))
    with graph.mutate() as m:
        m.remove_node("a")
        m.add_node("a", "Tanh", ["w"], attrs={"T": "float"})
    assert annotations(graph.view()) == {"far": "[3]"}


def test_setting_a_shape_and_setting_it_back_leaves_nothing(quick):
    graph = quick(fed("x", None, 4), noted("a Relu x", None, 4))
    assert commit(graph, ("set_shape", "x", [2, 4]), ("set_shape", "x", [None, 4])).revision is None


def test_annotations_that_an_edit_brings_are_kept_true_by_the_next(load):
    graph = load(fed("x", 2), *floats("a Relu x"))
    commit(graph, ("set_attr", "x", "shape", Shape([3])))
    commit(graph, ("set_attr", "a", "_output_shapes", [Shape([3])]))
    commit(graph, ("set_attr", "x", "shape", Shape([5])))
    assert annotations(graph.view()) == {"a": "[5]"}


def test_a_revert_under_later_work_keeps_annotations_true(quick):
    graph = quick(fed("x", 2), *floats("a Relu x"))
    commit(graph, ("set_shape", "x", [3]))
    commit(graph, ("add_node", noted("b Neg a", 3)))
    graph.revert(2)
    assert annotations(graph.view()) == {"b": "[2]"}


def test_a_float_that_becomes_a_size_makes_annotations_dirty(quick):
    scale = node("scale Const", dtype=FLOAT, value={"tensor": {"dtype": 1, "tensor_shape": shape(1), "float_val": [4]}})
    sizes = node("sizes Cast scale", SrcT=FLOAT, DstT=INT)
    graph = quick(scale, sizes, fed("one"), noted("filled Fill sizes one", 4))
    commit(graph, ("set_attr", "scale", "value", [8.0]))
    assert annotations(graph.view()) == {"filled": "[?]"}


def test_shapes_that_cannot_fit_are_refused_at_the_commit_and_an_error_of_check(load):
    graph = load(fed("x", None, 3), fed("w", 4, 2))
    with refused("shape_mismatch"), graph.mutate() as m:
        m.build("product", "MatMul", "x", "w")
    with graph.mutate(check=False) as m:
        m.build("product", "MatMul", "x", "w")
    [found] = graph.view().check()
    assert (found.kind, found.severity) == ("shape_mismatch", "error")
    assert all(word in found.message for word in ("'product'", "[?,3]", "[4,2]"))


def test_a_shape_mismatch_deep_in_a_function_is_found_from_its_caller(memory):
    graph = memory.load("g", MONDAY)
    edit = ("set_shape", "serving_default_image", [None, 16, 16, 5])
    with refused("shape_mismatch", "'flowers/conv/convolution'"):
        commit(graph, edit)
    commit(graph, edit, check=False)
    assert [fault.kind for fault in graph.view().check()] == ["shape_mismatch"]


def test_an_argument_of_a_dumped_function_tells_what_its_handle_holds(load):
    handle = node("v _Arg", T={"type": "DT_RESOURCE"}, index={"i": 0}, _handle_shapes={"list": {"shape": [shape(3)]}})
    assert shown(load(handle, node("read ReadVariableOp v", dtype=FLOAT)).view(), "read") == "[3]"


def test_a_constant_without_values_is_zeros_unless_its_shard_is_absent(memory, tmp_path):
    empty = {"tensor": {"dtype": "DT_INT32", "tensor_shape": shape(2)}}
    graph = graph_def(
        node("sizes Const", dtype=INT, value=empty), node("noise RandomUniform sizes", T=INT, dtype=FLOAT)
    )
    assert shown(memory.load("whole", graph).view(), "noise") == "[0,0]"

    manifest = [{"paths": ["absent.bin"], "weights": [{"name": "sizes", "shape": [2], "dtype": "int32"}]}]
    document = {"modelTopology": MessageToDict(graph), "weightsManifest": manifest}
    (tmp_path / "model.json").write_text(json.dumps(document))
    with pytest.warns(GraphWarning, match="absent"):
        lacking = memory.load("lacking", tmp_path / "model.json")
    assert shown(lacking.view(), "noise") == "[?,?]"


def test_extract_gives_placeholders_their_shapes(quick):
    graph = quick(fed("x", None, 4), *floats("a Relu x", "b Neg a"))
    commit(graph, ("extract", ["b"], ["a"]))
    assert graph.view()["a"].attrs["shape"] == Shape([None, 4])


@needs_tensorflow
def test_both_loaders_serve_another_size_of_image(store):
    graph = store.load("g", MONDAY)
    commit(graph, ("set_shape", "serving_default_image", [1, 20, 20, 3]), check=True)
    assert run_graph(graph, {"image": np.ones((1, 20, 20, 3), np.float32)})["output_0"].shape == (1, 3)
    assert_same(run_graph(graph, IMAGES, "serve"), run_folder(MONDAY, IMAGES))


@needs_tensorflow
def test_a_change_inside_a_function_reaches_through_its_branches_and_loops_to_the_signature(memory, tmp_path):
    import tensorflow as tf

    def compute(module, x):
        hidden = tf.nn.relu(x @ module.a, name="hidden")
        y = tf.matmul(hidden, module.b, name="out")
        y = tf.cond(tf.reduce_sum(y) > 0, lambda: y + 1, lambda: y - 1)
        return {"y": tf.while_loop(lambda turn, _: turn < 2, lambda turn, y: (turn + 1, y * 2), (0, y))[1]}

    weights = {"a": np.ones((3, 4), np.float32), "b": np.ones((4, 2), np.float32)}
    graph = memory.load("g", save_function(tmp_path, compute, ("x", [None, 3]), **weights))
    with graph.mutate(check=True) as m:
        m.function("@serving_default").rewire("out", "hidden")
    assert run_graph(graph, {"x": np.ones((1, 3), np.float32)})["y"].tolist() == [[16.0] * 4]
    assert [dim.size for dim in graph.view().signature_defs["serving_default"].outputs["y"].tensor_shape.dim] == [-1, 4]


@pytest.mark.parametrize("hops", [0, 1])
def test_drawings_carry_shapes(quick, hops):
    view = quick(fed("x", None, 4), *floats("a Relu x")).view()
    assert 'label=" [?,4]"' in (view.draw("a", hops=1) if hops else view.draw()).dot
