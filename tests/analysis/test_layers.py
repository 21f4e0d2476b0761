"""The table of layers: parameters as Keras counts them, and multiply-adds worked out from their definition."""

import json
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

import gstore
from gstore import Layer, Shape
from gstore.cli import main

MONDAY = Path(__file__).parents[2] / "examples" / "monday"


@pytest.fixture
def layers_of(tf, memory):
    """The layers of the graph that a function builds from a placeholder."""

    def layers(shape, build):
        with tf.Graph().as_default() as graph:
            build(tf.compat.v1.placeholder("float32", shape, name="x"))
        return memory.load(f"g{len(memory)}", graph.as_graph_def().SerializeToString()).view().layers()

    return layers


def work(layers):
    costs = [layer.multiply_adds for layer in layers]
    return None if None in costs else sum(costs)


def ones(*shape):
    return np.ones(shape, "float32")


def test_an_export_has_the_layers_that_its_author_named(store):
    view = store.load("g", MONDAY).view()
    layers = view.layers()
    names = ["conv", "norm", "relu", "pool", "embed", "head"]
    assert [layer.name for layer in layers] == ["serving_default_image", *(f"flowers/{name}" for name in names)]
    inputs, classes = view.variables["head/kernel"].shape.dims
    ops = ("MatMul", "BiasAdd", "Softmax")
    head = Layer("flowers/head", ops, (Shape([None, classes]),), (inputs + 1) * classes, inputs * classes)
    assert layers[-1] == head
    assert view.flatten().layers() == layers
    assert view.functions["@serving_default"].layers()[-1] == head
    _, whole = view.layers(depth=1)
    assert (whole.parameters, whole.multiply_adds) == (sum(layer.parameters for layer in layers), work(layers))
    assert f"[?,{inputs}]" in view.flatten().draw().dot


def test_a_depth_below_one_is_refused(memory):
    with pytest.raises(gstore.FormatError, match="depth must be 1 or more"):
        memory.load("g", MONDAY).view().layers(depth=0)


def test_an_empty_graph_has_no_layers(memory):
    assert memory.load("g", gstore.proto.GraphDef(versions={"producer": 27})).view().layers() == []


def test_the_command_gives_shares_and_totals(tmp_path):
    def run(*arguments):
        return CliRunner().invoke(main, ["--store", str(tmp_path / "s.db"), *arguments], catch_exceptions=False)

    run("load", str(MONDAY), "--as", "g")
    table = json.loads(run("layers", "g", "--json", "-s", "serving_default").stdout)
    assert table["total"]["parameters"] == json.loads(run("vars", "g", "--json").stdout)["total"]["size"]
    assert sum(layer["multiply_adds_share"] for layer in table["layers"]) == pytest.approx(1)
    whole = run("layers", "g", "--depth", "1").stdout.splitlines()[-1].split("\t")
    assert whole[3:] == [str(table["total"]["parameters"]), "100.0%", str(table["total"]["multiply_adds"]), "100.0%"]


def test_parameters_are_those_of_keras_before_and_after_freezing(tf, memory, tmp_path):
    from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

    keras = pytest.importorskip("keras")
    tokens = keras.Input((6,), dtype="int32")
    x = keras.layers.Embedding(20, 8, name="words")(tokens)
    x = keras.layers.MultiHeadAttention(2, 4, name="attend")(x, x)
    x = keras.layers.LayerNormalization(name="norm")(x)
    shared = keras.layers.Dense(8, name="shared")
    x = keras.layers.LSTM(3, name="memory")(shared(x))
    model = keras.Model(tokens, keras.layers.Dense(1, name="score")(x), name="net")
    model.export(tmp_path / "net", verbose=False)
    loaded = tf.saved_model.load(tmp_path / "net")
    frozen = convert_variables_to_constants_v2(loaded.signatures["serving_default"]).graph.as_graph_def()

    attention = 4 * 6 * 8 * 8 + 2 * 2 * 6 * 6 * 4
    costs = {"attend": attention, "shared": 6 * 8 * 8, "memory": 6 * (8 + 3) * 12, "score": 3}
    wanted = {f"net/{each.name}": (each.count_params(), costs.get(each.name, 0)) for each in model.layers[1:]}
    for name, source in {"saved": tmp_path / "net", "frozen": frozen.SerializeToString()}.items():
        layers = [layer for layer in memory.load(name, source).view().layers()[1:] if layer.name != "(setup)"]
        assert {layer.name: (layer.parameters, layer.multiply_adds) for layer in layers} == wanted
        assert layers[0].ops[0] == "GatherV2"


def test_products_are_counted_for_a_batch_of_one(tf, layers_of):
    image = [None, 8, 8, 4]
    assert work(layers_of(image, lambda x: tf.nn.conv2d(x, ones(3, 3, 2, 6), 2, "SAME"))) == 4 * 4 * 6 * 18
    assert work(layers_of(image, lambda x: tf.nn.depthwise_conv2d(x, ones(3, 3, 4, 2), [1] * 4, "SAME"))) == 64 * 72
    assert work(layers_of(image, lambda x: tf.nn.conv2d_transpose(x, ones(2, 2, 5, 4), [1, 16, 16, 5], 2))) == 64 * 80
    assert work(layers_of(image, lambda x: tf.reshape(x, [-1, 4]) @ ones(4, 5))) == 64 * 20
    assert work(layers_of([3, 4], lambda x: x @ ones(4, 5))) == 60
    assert work(layers_of([None, None, 4], lambda x: tf.reshape(x, [-1, 4]) @ ones(4, 5))) is None


def test_a_branch_costs_as_much_as_its_costlier_side(tf, layers_of):
    def branch(x):
        return tf.cond(x[0, 0] > 0, lambda: x @ ones(4, 4), lambda: x @ ones(4, 9) @ ones(9, 4))

    assert work(layers_of([None, 4], branch)) == 72


@pytest.mark.parametrize("version", [1, 2])
def test_a_loop_costs_its_body_for_each_iteration(tf, layers_of, version):
    def repeated(x, limit, step):
        return tf.while_loop(lambda i, _: i < limit, lambda i, x: (i + 2, step(x)), (1, x))[1]

    def product(x):
        return x @ ones(4, 4)

    try:
        if version == 1:
            tf.compat.v1.disable_control_flow_v2()
        assert work(layers_of([None, 4], lambda x: repeated(x, 10, product))) == 5 * 16
        assert work(layers_of([None, 4], lambda x: repeated(x, 10, lambda y: repeated(y, 6, product)))) == 15 * 16
        assert work(layers_of([None, 4], lambda x: repeated(x, tf.cast(x[0, 0], "int32"), product))) is None
        assert work(layers_of([None, 4], lambda x: repeated(x, tf.cast(x[0, 0], "int32"), tf.tanh))) == 0
    finally:
        tf.compat.v1.enable_control_flow_v2()


def test_a_partitioned_variable_counts_once(tf, layers_of):
    def build(x):
        v1 = tf.compat.v1
        kernel = v1.get_variable("dense/kernel", [4, 5], partitioner=v1.fixed_size_partitioner(2))
        v1.get_variable("step", [], "int64")
        tf.matmul(x, kernel, name="dense/product")
        tf.matmul(x, kernel, name="again/product")

    assert sum(layer.parameters for layer in layers_of([None, 4], build)) == 20


def test_a_frozen_graph_counts_weights_and_no_other_constants(tf, layers_of):
    def build(x):
        tf.nn.bias_add(tf.reshape(x * 0.5 + 1e-3, [-1, 2]) @ ones(2, 1), ones(1))

    assert sum(layer.parameters for layer in layers_of([None, 4], build)) == 3
