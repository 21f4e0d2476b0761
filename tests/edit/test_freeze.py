"""Inlining and freezing. TensorFlow's loaders judge the results, where it is installed."""

import numpy as np
import pytest
from calls import RELU, call, function, model
from graphs import commit, floats, inputs, refused
from loaders import IMAGES, MONDAY, assert_same, needs_tensorflow, run_folder, run_graph, save_function
from released import exported_bytes

import gstore
from gstore import proto

X = {"x": np.float32([[1, -2], [3, 4]])}
WEIGHT = np.float32([[1, 2], [3, 5]])


def frozen(store, source, **options):
    graph = store.load("g", source, **options)
    with graph.mutate(check=True) as m:
        report = m.freeze()
    return graph, report


def all_ops(graph):
    return set(graph.view().summary().all_ops)


def run_graph_def(tf, graph, fetch, feeds, init_op=None, init_feeds=None):
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        tf.import_graph_def(tf.compat.v1.GraphDef.FromString(graph.view().to_graph_def().SerializeToString()), name="")
        if init_op:
            session.run(init_op, init_feeds)
        return session.run(fetch, feeds)


def test_inlining_puts_each_body_under_its_call(memory):
    outer = function("outer", "a Placeholder", "k NoOp", call("inner a", "relu_7"), y="inner", runs=["k"])
    nodes = [*floats("first Neg x"), call("c x ^first", "outer"), *floats("y Neg c")]
    nodes[1].device = "/cpu:1"
    graph = memory.load("g", model(nodes, outer, RELU, serve="c:0"))
    commit(graph, ("inline",))
    view = graph.view()
    assert inputs(view) == {
        "x": "",
        "first": "x",
        "c/k": "^first",
        "c/inner/act": "x ^first",
        "c/inner/Identity": "c/inner/act",
        "c/inner": "c/inner/Identity",
        "c": "c/inner ^c/k ^first",
        "y": "c",
    }
    assert (view["c"].op, view["c/inner/act"].device, list(view.functions)) == ("IdentityN", "/cpu:1", [])
    assert commit(graph, ("inline",)).revision is None


def test_a_frozen_keras_model_is_nothing_but_its_layers(store):
    graph, report = frozen(store, MONDAY)
    view = graph.view()
    assert (report.inputs, report.outputs) == ({"image": "image:0"}, {"output_0": "output_0:0"})
    assert (len(report.frozen), report.kept, report.init_op, report.removed_signatures) == (9, {}, None, ("serve",))
    assert [each.name for each in view.find(op="Identity")] == ["output_0"]
    assert (view.summary().control_edges, list(view.functions), list(view.variables)) == (0, [], [])
    assert view["flowers/head/MatMul"].inputs == ("flowers/embed/Tanh", "head/kernel")
    assert np.array_equal(view["head/kernel"].attrs["value"], graph.view(1).variables["head/kernel"])
    assert commit(graph, ("freeze",)).revision is None


@pytest.mark.parametrize("edits", [["inline"], ["freeze"], ["inline", "freeze"]])
def test_inline_and_freeze_revert_and_replay(memory, edits):
    graph = memory.load("g", MONDAY)
    other = graph.fork("other")
    assert commit(graph, *([edit] for edit in edits)).warnings == []
    with other.mutate() as m:
        m.run(graph.revision().edits)
    assert exported_bytes(other.view()) == exported_bytes(graph.view())
    graph.revert(2)
    assert not graph.diff(1)


def test_an_edit_of_an_inlined_function_is_refused_since_sessions_would_miss_it(memory):
    graph = memory.load("g", MONDAY)
    [name] = {each.origin.function for each in graph.view().find(op="Relu", all_functions=True)}
    commit(graph, ("inline",))
    with refused("function_only"), graph.mutate() as m:
        m.function(name).set_op("flowers/relu/Relu", "Elu")


def test_what_cannot_be_frozen_is_refused(memory):
    without_checkpoint = proto.SavedModel.FromString((MONDAY / "saved_model.pb").read_bytes())
    graph = memory.load("g", without_checkpoint)
    with refused("no_value", "there is no checkpoint"):
        commit(graph, ("freeze",))
    with refused("no_signature"):
        commit(graph, ("freeze", "other"))
    with refused("ill_formed"), graph.mutate() as m:
        m.function("@serve").freeze()


@needs_tensorflow
@pytest.mark.parametrize("edits", [["inline"], ["freeze"], ["inline", "freeze"]])
def test_both_loaders_give_the_same_numbers(memory, edits):
    graph = memory.load("g", MONDAY)
    commit(graph, *([edit] for edit in edits))
    assert_same(run_graph(graph, IMAGES), run_folder(MONDAY, IMAGES))


@needs_tensorflow
def test_a_shape_that_is_set_after_freezing_in_the_same_mutation_is_followed(memory):
    graph = memory.load("g", MONDAY)
    commit(
        graph,
        ("set_shape", "serving_default_image", [1, 16, 16, 3]),
        ("freeze", "serving_default"),
        ("set_shape", "image", [None, 16, 16, 3]),
    )
    assert_same(run_graph(graph, IMAGES), run_folder(MONDAY, IMAGES))


def test_variables_are_frozen_inside_branches_loops_and_gathers(tf, memory, tmp_path):
    def compute(module, x):
        project = tf.function(lambda y: y @ module.w)
        y = tf.cond(x[0, 0] > 0, lambda: project(x), lambda: x - module.w)
        y = tf.switch_case(tf.cast(x[0, 0], tf.int32), [lambda: y, lambda: y + module.w])

        def turn(count, y):
            return count + 1, tf.cond(count > 0, lambda: project(y), lambda: y)

        y = tf.while_loop(lambda count, _: count < module.turns, turn, (tf.constant(0, tf.int64), y))[1]
        return {
            "y": y,
            "rows": tf.raw_ops.ResourceGather(
                resource=module.w.handle, indices=[[1], [0]], dtype=tf.float32, batch_dims=1
            ),
            "cells": module.w.gather_nd([[1, 1]]),
            "size": tf.raw_ops.VariableShape(input=module.w.handle),
        }

    save_function(tmp_path, compute, ("x", [None, 2]), w=WEIGHT, turns=np.array(3))
    graph, report = frozen(memory, tmp_path)
    assert (sorted(report.frozen), report.kept) == (["turns", "w"], {})
    assert not {"VarHandleOp", "ReadVariableOp", "StatefulPartitionedCall", "NoOp"} & all_ops(graph)
    for feeds in (X, {"x": np.float32([[0, 1], [2, 3]])}):
        assert_same(run_graph(graph, feeds), run_folder(tmp_path, feeds))


def test_a_variable_that_serving_writes_stays_with_its_value(tf, memory, tmp_path):
    def compute(module, x):
        before = module.calls.read_value()
        tf.cond(x[0, 0] > 0, lambda: module.calls.assign_add(1), lambda: module.calls.read_value())
        return {"before": before, "after": module.calls.read_value(), "y": x @ module.w}

    save_function(tmp_path, compute, ("x", [None, 2]), w=WEIGHT, calls=np.array(41))
    graph, report = frozen(memory, tmp_path)
    assert (report.frozen, report.init_op) == (("w",), "init")
    assert "writes to it" in report.kept["calls"]
    results = run_graph(graph, X)
    assert (results["before"], results["after"]) == (41, 42)
    assert run_graph_def(tf, graph, "after:0", {"x:0": X["x"]}, report.init_op) == 42


@pytest.mark.parametrize("kind", ["MutableHashTable", "DenseHashTable"])
def test_a_mutable_table_keeps_its_contents(tf, memory, tmp_path, kind):
    special = {"empty_key": "", "deleted_key": "-"} if kind == "DenseHashTable" else {}
    table = getattr(tf.lookup.experimental, kind)(tf.string, tf.int64, default_value=-1, **special)
    table.insert(["a", "b"], tf.constant([7, 9], tf.int64))
    save_function(tmp_path, lambda module, x: {"ids": module.table.lookup(x)}, ("x", [None], tf.string), table=table)
    graph, _ = frozen(memory, tmp_path)
    assert run_graph(graph, {"x": np.array([b"b", b"z"], object)})["ids"].tolist() == [9, -1]


def test_a_table_is_filled_from_its_asset_and_an_unused_one_goes(tf, memory, tmp_path):
    def table(name):
        (tmp_path / name).write_text("one\ntwo\n")
        return tf.lookup.StaticHashTable(
            tf.lookup.TextFileInitializer(str(tmp_path / name), tf.string, -2, tf.int64, -1), -1
        )

    tables = {"used": table("used.txt"), "idle": table("idle.txt")}
    save_function(
        tmp_path / "model", lambda module, x: {"ids": module.used.lookup(x)}, ("x", [None], tf.string), **tables
    )
    graph, report = frozen(memory, tmp_path / "model")
    words = np.array([b"two"], object)
    assert run_graph(graph, {"x": words})["ids"].tolist() == [1]
    assert (list(report.assets.values()), report.kept, len(graph.view().find(op="HashTableV2"))) == (
        ["assets/used.txt"],
        {},
        1,
    )
    paths = {f"{node}:0": str(tmp_path / "model" / file) for node, file in report.assets.items()}
    assert run_graph_def(tf, graph, "ids:0", {"x:0": words}, report.init_op, paths).tolist() == [1]


@pytest.mark.parametrize("use_resource", [False, True])
def test_a_version_1_model_with_branches_loops_and_odd_keys_freezes_to_the_same_numbers(
    tf, v1, memory, tmp_path, use_resource
):
    with tf.Graph().as_default(), v1.Session() as session:
        fed = tf.identity(v1.placeholder(tf.float32, [None, 2]) * 100, name="middle")
        w = v1.get_variable("w", initializer=WEIGHT, use_resource=use_resource)
        calls = v1.get_variable("calls", initializer=5.0, use_resource=use_resource)
        parts = v1.get_variable("parts", (5, 2), partitioner=v1.fixed_size_partitioner(2), use_resource=use_resource)
        y = tf.cond(fed[0, 0] > 0, lambda: fed @ w + tf.gather(w, [1]), lambda: fed - w)
        y = tf.while_loop(lambda turn, _: turn < 2, lambda turn, y: (turn + 1, y @ w + tf.gather(w, turn)), (0, y))[1]
        session.run(v1.global_variables_initializer())
        outputs = {
            "class ids": y,
            "x": fed,
            "w": tf.convert_to_tensor(parts),
            "calls": tf.identity(calls.assign_add(1)),
        }
        v1.saved_model.simple_save(session, str(tmp_path / "model"), {"x": fed}, outputs)
    graph, report = frozen(memory, tmp_path / "model")
    assert report.outputs == {"calls": "calls:0", "class ids": "class_ids:0", "w": "w:0", "x": "x_1:0"}
    assert (len(report.frozen), len(report.kept)) == (3, 1)
    for feeds in (X, {"x": -X["x"]}):
        with tf.Graph().as_default(), v1.Session() as session:
            signature = v1.saved_model.load(session, ["serve"], str(tmp_path / "model")).signature_def[
                "serving_default"
            ]
            wanted = session.run({key: info.name for key, info in signature.outputs.items()}, {"middle:0": feeds["x"]})
        assert_same(run_graph(graph, feeds), wanted)


def test_a_meta_file_freezes_with_the_values_of_its_checkpoint(tf, v1, memory, tmp_path):
    with tf.Graph().as_default(), v1.Session() as session:
        x = v1.placeholder(tf.float32, [None, 2], "x")
        y = tf.matmul(x, v1.get_variable("w", initializer=WEIGHT), name="y")
        train = v1.train.GradientDescentOptimizer(0.01).minimize(tf.reduce_sum(y))
        session.run(v1.global_variables_initializer())
        session.run(train, {x: X["x"]})
        wanted = session.run(y, {x: X["x"]})
        v1.train.Saver().save(session, str(tmp_path / "model.ckpt"))
    graph = memory.load("g", tmp_path / "model.ckpt.meta", checkpoint=tmp_path / "model.ckpt")
    assert [fault.kind for fault in commit(graph, ("freeze",), dry_run=True).warnings] == ["not_frozen"]

    served = graph.fork("served")
    commit(graph, ("extract", ["y"]), ("freeze",))
    assert all_ops(graph) == {"Placeholder", "Const", "MatMul"}
    np.testing.assert_allclose(run_graph_def(tf, graph, "y:0", {"x:0": X["x"]}), wanted)
    with served.mutate() as m:
        m.add_signature("serving_default", inputs={"x": "x"}, outputs={"y": "y"})
        m.freeze()
    assert_same(run_graph(served, X), {"y": wanted})


@pytest.mark.parametrize("edit", [("freeze",), ("inline",), ("add_output", "inner", "odd")])
@pytest.mark.parametrize("faulty", ["odd Neg a a", "odd Neg"])
def test_a_fault_that_a_function_had_does_not_block_copying_it(memory, edit, faulty):
    body = function("f", "a Placeholder", faulty, "last Neg odd", y="last")
    graph = memory.load("g", model([call("c x", "f")], body, serve="c:0"))
    assert graph.view().check()
    with pytest.raises(gstore.MutationError, match="Rleu"):
        commit(graph, edit, ("add_node", "mine", "Rleu", ["x"]))
    assert commit(graph, edit).revision == 2


def test_an_effect_that_nothing_waits_for_is_run_and_warned_of(memory):
    sneaky = function("f", "a Placeholder", "loud PrintV2 a", y="a")
    graph = memory.load("g", model([call("c x", "f")], sneaky, serve="c:0"))
    assert "stray_effect" in [fault.kind for fault in commit(graph, ("freeze",)).warnings]
    assert graph.view()["y"].inputs == ("x", "^loud")
