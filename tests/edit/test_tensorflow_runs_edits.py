"""TensorFlow runs what gstore edited. These are skipped where it is not installed; CI installs it."""

from importlib.util import find_spec

import numpy as np
import pytest
from graphs import EXAMPLE, commit, graph_def, refused

from gstore import DType, Forward

pytestmark = pytest.mark.skipif(not find_spec("tensorflow"), reason="TensorFlow is not installed")
X = np.float32([[1, -2], [3, -4], [5, 6]])


@pytest.fixture(scope="module")
def tf():
    import tensorflow

    return tensorflow


@pytest.fixture
def v1(tf):
    """TensorFlow 1's interface, inside a fresh graph and with its control flow."""
    tf.compat.v1.disable_control_flow_v2()
    with tf.Graph().as_default():
        yield tf.compat.v1
    tf.compat.v1.enable_control_flow_v2()


def run(tf, graph, fetch, feeds=None, init=()):
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        tf.import_graph_def(tf.compat.v1.GraphDef.FromString(graph.view().to_graph_def().SerializeToString()), name="")
        session.run(list(init))
        return session.run(fetch, feeds).tolist()


def in_both_loaders(tf, graph, folder, x):
    """The result of the default signature, which the session loader and the object loader must agree on."""
    graph.view().export(folder)
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        signature = tf.compat.v1.saved_model.load(session, ["serve"], str(folder)).signature_def["serving_default"]
        result = session.run(signature.outputs["y"].name, {signature.inputs["x"].name: x})
    with tf.__internal__.eager_context.eager_mode():
        model = tf.saved_model.load(str(folder))
        assert model.signatures["serving_default"](x=tf.constant(x))["y"].numpy().tolist() == result.tolist()
    return result.tolist()


def save_v1(v1, folder, x, y, init_op=None):
    with v1.Session() as session:
        session.run(v1.global_variables_initializer())
        v1.saved_model.simple_save(session, str(folder), {"x": x}, {"y": y}, init_op)
    return folder


def save_v2(tf, folder, compute):
    module = tf.Module()
    module.scale = tf.Variable(2.0)
    module.serve = tf.function(
        lambda x: {"y": compute(x * module.scale)}, input_signature=[tf.TensorSpec([None, 2], name="x")]
    )
    tf.saved_model.save(module, str(folder), module.serve)
    return folder


def in_every_function(graph, op, edit):
    with graph.mutate(check=True) as m:
        for function, body in m.view.functions.items():
            for node in body.find(op=op):
                edit(m.function(function), node)
    assert m.revision == 2


def test_a_while_loop_built_from_nothing_runs(tf, memory):
    graph = memory.load("g", graph_def())
    with graph.mutate(check=True) as m:
        start = m.build("start", "Placeholder", attrs={"dtype": "float", "shape": []})
        enter = m.build("enter", "Enter", start, attrs={"frame_name": "doubling"})
        merge = m.build("merge", "Merge", [enter, Forward("next", DType.FLOAT)])
        limit = m.build("limit", "Const", controls=[merge], attrs={"value": 100, "dtype": "float"})
        switch = m.build("switch", "Switch", merge, m.build("cond", "LoopCond", m.build("less", "Less", merge, limit)))
        body = m.build("body", "Identity", switch.output(1))
        m.build("next", "NextIteration", m.build("double", "AddV2", body, body))
        m.build("result", "Exit", switch)
    assert run(tf, graph, "result:0", {"start:0": 3}) == 192


def test_a_two_output_iterator_can_be_replaced_by_placeholders(tf, v1, memory):
    features, labels = v1.data.make_one_shot_iterator(v1.data.Dataset.from_tensor_slices((X, [1, 2, 3]))).get_next()
    v1.multiply(features, v1.cast(labels, tf.float32), name="y")
    graph = memory.load("g", v1.get_default_graph().as_graph_def())
    with graph.mutate(check=True) as m:
        first, second = m.extract(["y"], [features.name, labels.name]).placeholders.values()
    assert len(graph.view()) == 4 and not graph.view().functions
    assert run(tf, graph, "y:0", {f"{first}:0": [1, 2], f"{second}:0": 5}) == [5, 10]


def test_a_lookup_is_extracted_with_its_tables_initializer(tf, v1, memory, tmp_path):
    (tmp_path / "words.txt").write_text("a\nb\n")
    x = v1.placeholder(tf.string, [None], name="x")
    words = v1.lookup.TextFileInitializer(str(tmp_path / "words.txt"), tf.string, -2, tf.int64, -1)
    y = v1.identity(v1.lookup.StaticHashTable(words, -1).lookup(x), name="y")
    v1.lookup.StaticHashTable(v1.lookup.KeyValueTensorInitializer([1], [2]), 0).lookup(v1.constant(1))
    graph = memory.load("g", save_v1(v1, tmp_path / "in", x, y, v1.tables_initializer()))
    plain = memory.load("plain", graph.view().to_graph_def())
    for each in (graph, plain):
        commit(each, ("extract", ["y"]), check=True)
        assert len(each.view().find(op="HashTableV2")) == 1
    assert run(tf, plain, "y:0", {"x:0": ["b"]}, init=["init_all_tables"]) == [1]
    (tmp_path / "words.txt").unlink()
    assert in_both_loaders(tf, graph, tmp_path / "out", ["b", "z"]) == [1, -1]


def test_a_removed_assert_no_longer_runs(tf, memory):
    graph, feed = memory.load("g", EXAMPLE), {"features:0": [[np.inf] * 6]}
    with pytest.raises(tf.errors.InvalidArgumentError, match="must be finite"):
        run(tf, graph, "checked:0", feed)
    commit(graph, ("remove", "check/Assert/Assert"), check=True)
    assert run(tf, graph, "checked:0", feed) == [[np.inf] * 6]


def test_an_assert_removed_inside_a_function_no_longer_runs(tf, memory, tmp_path):
    def checked(x):
        tf.debugging.Assert(tf.reduce_all(x > 0), ["positive"])
        return x

    graph = memory.load("g", save_v2(tf, tmp_path / "in", checked))
    in_every_function(graph, "Assert", lambda body, node: body.remove(node))
    assert in_both_loaders(tf, graph, tmp_path / "out", X) == (2 * X).tolist()


def test_a_freed_batch_size_accepts_another_size(tf, v1, memory, tmp_path):
    x = v1.placeholder(tf.float32, [1, 2], name="x")
    graph = memory.load("g", save_v1(v1, tmp_path / "in", x, v1.nn.relu(x * v1.Variable(2.0))))
    with pytest.raises(ValueError, match="Cannot feed"):
        in_both_loaders(tf, graph, tmp_path / "out", X)
    commit(graph, ("set_shape", "x", [None, 2]), check=True)
    assert in_both_loaders(tf, graph, tmp_path / "out", X) == np.maximum(2 * X, 0).tolist()


def test_devices_are_cleared_inside_functions(tf, memory, tmp_path):
    def elsewhere(x):
        with tf.device("/job:worker/device:GPU:7"):
            return -x

    graph = memory.load("g", save_v2(tf, tmp_path / "in", elsewhere))
    with pytest.raises(tf.errors.InvalidArgumentError):
        in_both_loaders(tf, graph, tmp_path / "out", X)
    commit(graph, ("replace_device", "*GPU*", ""), check=True)
    assert in_both_loaders(tf, graph, tmp_path / "out", X) == (-2 * X).tolist()


def test_an_op_changed_inside_a_function_body_is_what_runs(tf, memory, tmp_path):
    graph = memory.load("g", save_v2(tf, tmp_path / "in", tf.nn.relu))
    in_every_function(graph, "Relu", lambda body, node: body.set_op(node, "Neg"))
    assert in_both_loaders(tf, graph, tmp_path / "out", X) == (-2 * X).tolist()
    assert not (tmp_path / "out/fingerprint.pb").exists()

    output = graph.view().signature_defs["serving_default"].outputs["y"].name
    with refused("top_level_only"):
        commit(graph, ("build", "negated", "Neg", output), ("rewire", output, "negated"))


def test_a_forced_bypass_behind_a_switch_is_refused_and_prune_keeps_the_branches(tf, v1, memory):
    flag = v1.placeholder(tf.bool, [], name="flag")
    v1.identity(v1.cond(flag, lambda: v1.constant(1), lambda: v1.constant(2)), name="y")
    graph = memory.load("g", v1.get_default_graph().as_graph_def())
    with refused("ill_formed", "which branch"):
        commit(graph, ("bypass", "cond/switch_t"))
    commit(graph, ("prune", ["y"]), check=True)
    assert [run(tf, graph, "y:0", {"flag:0": value}) for value in (True, False)] == [1, 2]
