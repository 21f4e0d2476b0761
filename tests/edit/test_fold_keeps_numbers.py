"""Foldings that could change a model's results, and batch norms behind the less common convolutions."""

import json
import tracemalloc

import numpy as np
import pytest
from google.protobuf.json_format import MessageToDict
from graphs import FLOAT, commit, floats, graph_def, node
from loaders import assert_same, run_folder, run_graph

tf = pytest.importorskip("tensorflow")
v1 = tf.compat.v1


def run(message, feeds):
    """Return `y`, as TensorFlow computes it without its own folding."""
    config = v1.ConfigProto(graph_options={"rewrite_options": {"disable_meta_optimizer": True}})
    with tf.Graph().as_default(), v1.Session(config=config) as session:
        tf.import_graph_def(v1.GraphDef.FromString(message.SerializeToString()), name="")
        return session.run("y:0", feeds)


def fold_and_compare(memory, source, feeds, rtol=1e-4):
    """Fold a graph, assert that `y` stays the same, and return the reports of both foldings."""
    graph = memory.load("g", source.as_graph_def())
    with graph.mutate() as m:
        reports = m.fold_constants(), m.fold_batch_norms()
    np.testing.assert_allclose(run(graph.view().to_graph_def(), feeds), run(source.as_graph_def(), feeds), rtol=rtol)
    return reports


@pytest.mark.parametrize("in_function", [False, True])
def test_no_shape_is_folded_from_a_constant_that_a_signature_feeds(memory, in_function):
    def measure(x):
        return tf.raw_ops.Shape(input=x)

    if in_function:
        measure = tf.function(measure, input_signature=[tf.TensorSpec(None)], autograph=False)
    with tf.Graph().as_default() as source:
        filled = tf.raw_ops.Fill(dims=tf.constant([2, 3], name="size"), value=1.0)
        tf.identity(measure(filled), "y")
    graph = memory.load("g", source.as_graph_def())
    commit(graph, ("add_signature", "serving_default", {"size": "size"}, {"y": "y"}))
    commit(graph, ("fold_constants",))
    assert run(graph.view().to_graph_def(), {"size:0": [4, 5]}).tolist() == [4, 5]


def test_a_function_that_python_can_call_keeps_taking_any_shape(memory, tmp_path):
    model = tf.Module()
    rows = tf.function(lambda x: tf.shape(x)[0], input_signature=[tf.TensorSpec(None)], autograph=False)
    model.rows = tf.function(lambda x: rows(x) + tf.size(x), input_signature=[tf.TensorSpec(None)], autograph=False)
    spec = tf.TensorSpec([1, 3], name="x")
    model.serve = tf.function(lambda x: {"y": model.rows(x)}, input_signature=[spec], autograph=False)
    tf.saved_model.save(model, str(tmp_path / "in"), model.serve)
    graph = memory.load("g", tmp_path / "in")
    commit(graph, ("fold_constants",))
    graph.view().export(tmp_path / "out")
    assert int(tf.saved_model.load(str(tmp_path / "out")).rows(tf.ones([4, 3]))) == 16


def test_what_waits_for_a_control_trigger_behind_a_dead_branch_still_runs(memory):
    with tf.Graph().as_default() as source:
        x = v1.placeholder(tf.float32, [], "x")
        _, dead = tf.raw_ops.Switch(data=x, pred=False)
        with tf.control_dependencies([tf.identity(dead)]):
            trigger = tf.raw_ops.ControlTrigger()
        low, high = tf.raw_ops.Switch(data=x, pred=x < 0)
        with tf.control_dependencies([trigger]):
            more = low + 1
        tf.identity(tf.raw_ops.Merge(inputs=[more, -high])[0], "y")
    report, _ = fold_and_compare(memory, source, {"x:0": 1.0})
    assert "ControlTrigger" in report.kept["Switch"]


def test_only_the_constants_of_absent_shards_are_left_alone(memory, tmp_path):
    absent = node("w Const", dtype=FLOAT, value={"tensor": {"dtype": 1, "tensor_shape": {"dim": [{"size": 2}]}}})
    present = node("one Const", dtype=FLOAT, value={"tensor": {"dtype": 1, "float_val": [1]}})
    topology = MessageToDict(graph_def(absent, present, *floats("scale Exp w", "minus Neg one", "y Mul scale minus")))
    manifest = [{"paths": ["shard.bin"], "weights": [{"name": "w", "shape": [2], "dtype": "float32"}]}]
    (tmp_path / "model.json").write_text(json.dumps({"modelTopology": topology, "weightsManifest": manifest}))
    graph = memory.load("g", tmp_path / "model.json")
    commit(graph, ("fold_constants",), ("fold_batch_norms",))
    view = graph.view()
    assert (view["scale"].op, view["minus"].op) == ("Exp", "Const")
    assert [fault.kind for fault in view.check()] == ["absent_shards"]


def test_an_empty_result_with_huge_axes_is_not_computed(memory):
    with tf.Graph().as_default() as source:
        tf.raw_ops.Tile(input=[[1.0]], multiples=[2**26, 0], name="tiled")
        filled = tf.raw_ops.Fill(dims=np.int64([2**26, 1, 0]), value=1.0, name="filled")
        tf.raw_ops.GatherV2(params=filled, indices=[0], axis=1, name="gathered")
        tf.raw_ops.Tile(input=[[1.0]], multiples=[2, 0], name="small")
    graph = memory.load("g", source.as_graph_def())
    tracemalloc.start()
    with graph.mutate() as m:
        report = m.fold_constants()
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert (report.folded, sorted(report.kept)) == (("small",), ["filled", "tiled"])
    assert peak < 2**27


@pytest.mark.parametrize(("variance", "is_folded"), [(4e6, False), (1.0, True)])
def test_a_half_precision_norm_is_folded_unless_its_weights_would_underflow(memory, variance, is_folded):
    with tf.Graph().as_default() as source:
        x = v1.placeholder(tf.float16, [1, 1, 1, 8], "x")
        h = tf.nn.conv2d(x, np.full((1, 1, 8, 2), 0.02, np.float16), 1, "SAME")
        zeros = [0.0, 0.0]
        y, *_ = tf.raw_ops.FusedBatchNormV3(
            x=h, scale=[0.05, 0.02], offset=zeros, mean=zeros, variance=[variance] * 2, is_training=False
        )
        tf.identity(y, "y")
    _, report = fold_and_compare(memory, source, {"x:0": np.full((1, 1, 1, 8), 16000)}, rtol=0.005)
    assert bool(report.folded) == is_folded
    assert is_folded or "underflow" in report.kept["FusedBatchNormV3"]


def test_batch_norms_are_folded_behind_every_keras_convolution(memory, tmp_path):
    keras = pytest.importorskip("keras")
    layers = keras.layers
    by_shape = {
        (9, 2): [layers.Conv1D(3, 2), layers.Conv1D(3, 2, dilation_rate=2), layers.Conv1DTranspose(3, 2)],
        (6, 6, 2): [layers.Conv2DTranspose(3, 2, 2), layers.Conv2D(3, 2, dilation_rate=2, use_bias=False)],
        (3, 3, 3, 2): [layers.Conv3D(3, 2), layers.Conv3DTranspose(4, 2)],
    }
    inputs = [keras.Input(shape, name=f"x{len(shape)}") for shape in by_shape]
    outputs = [
        layers.BatchNormalization()(layer(x))
        for x, convolutions in zip(inputs, by_shape.values(), strict=True)
        for layer in convolutions
    ]
    model = keras.Model(inputs, outputs)
    numbers = np.random.default_rng(0)
    model.set_weights([numbers.uniform(0.1, 1, each.shape) for each in model.get_weights()])
    model.export(tmp_path / "model", verbose=False)
    feeds = {f"x{len(shape)}": numbers.random((2, *shape), np.float32) for shape in by_shape}
    graph = memory.load("g", tmp_path / "model")
    with graph.mutate() as m:
        m.freeze()
        m.fold_constants()
        report = m.fold_batch_norms()
    assert (len(report.folded), report.kept) == (7, {})
    assert_same(run_graph(graph, feeds), run_folder(tmp_path / "model", feeds))


def test_a_norm_that_does_not_follow_the_channels_of_a_convolution_says_so(memory):
    scale = np.float32([2, 3])
    with tf.Graph().as_default() as source:
        x = v1.placeholder(tf.float32, [2, 2, 2, 2], "x")

        def conv(count):
            return tf.nn.conv2d(x, np.ones((1, 1, 2, count), np.float32), 1, "SAME")

        squeezed = tf.add(tf.squeeze(conv(1), [3]) * 2, 1, "squeezed")
        mixed = tf.add(tf.batch_to_space(conv(1), [1, 1, 2], [[0, 0]] * 3) * scale, scale, "mixed")
        activated = tf.add(tf.nn.relu(conv(2)) * scale, scale, "activated")
        tf.add_n([tf.reduce_sum(each) for each in (squeezed, mixed, activated)], "y")
    _, report = fold_and_compare(memory, source, {"x:0": np.arange(16).reshape(2, 2, 2, 2)})
    assert (report.folded, sorted(report.kept)) == ((), ["activated", "mixed", "squeezed"])
