"""Folding constants, branches and batch norms, with TensorFlow as the judge."""

import inspect
import itertools
import random
import re
from contextlib import suppress
from importlib.util import find_spec

import numpy as np
import pytest
from graphs import ROOT, commit
from loaders import assert_same, needs_tensorflow, run_folder, run_graph, save_function

import gstore

pytestmark = needs_tensorflow
TYPES = [np.float32, np.float64, np.int8, np.int32, np.int64, np.uint8, np.bool_]


@pytest.fixture(scope="module")
def tf():
    import tensorflow

    return tensorflow


def documented_ops():
    page = (ROOT / "docs/reference/python/mutation.md").read_text()
    return re.findall(r"\b[A-Z]\w+", page.partition("The ops that are folded are")[2].partition("\n\n")[0])


def run(tf, graph_def, fetches, feeds=None):
    """Without TensorFlow's own folding."""
    config = tf.compat.v1.ConfigProto(graph_options={"rewrite_options": {"disable_meta_optimizer": True}})
    with tf.Graph().as_default(), tf.compat.v1.Session(config=config) as session:
        tf.import_graph_def(tf.compat.v1.GraphDef.FromString(graph_def.SerializeToString()), name="")
        return session.run(fetches, feeds)


def folded(memory, graph, *verbs):
    stored = memory.load(f"g{len(memory)}", graph.as_graph_def())
    with stored.mutate(check=True) as m:
        reports = [getattr(m, verb)() for verb in verbs or ["fold_constants"]]
    return stored.view(), reports[-1]


def awkward(chance, dtype, shape):
    """Mostly the values at which implementations part."""
    if dtype is np.bool_:
        pool = [False, True]
    elif np.issubdtype(dtype, np.floating):
        pool = [0.0, -0.0, 0.5, -2.5, 3.5, 7.0, -7.0, 100.0, 3e9, 3e38, np.inf, -np.inf, np.nan, 1e-40]
    else:
        bounds = np.iinfo(dtype)
        pool = [each for each in (bounds.min, bounds.max, -7, -2, -1, 0, 1, 2, 7) if each >= bounds.min]
    pool = chance.sample(pool, min(len(pool), 4))
    return np.array(chance.choices(pool, k=int(np.prod(shape))), dtype).reshape(shape)


def arguments(chance, op, tf):
    dtype = chance.choice(TYPES)
    x, y = awkward(chance, dtype, (2, 3)), awkward(chance, dtype, chance.choice([(2, 3), (3,), ()]))

    def small(*shape, low=-1):
        return np.array(chance.choices(range(low, 3), k=int(np.prod(shape))), np.int32).reshape(shape)

    masks = {
        f"{name}_mask": chance.choice([0, 0, 0, 1, 2])
        for name in ("begin", "end", "ellipsis", "new_axis", "shrink_axis")
    }
    reduced = {"input": x, "axis": small(*chance.choice([(), (1,), (0,)])), "keep_dims": chance.random() < 0.5}
    special = {
        "Cast": {"x": x, "DstT": chance.choice([*TYPES, tf.half, tf.bfloat16])},
        "Reshape": {"tensor": x, "shape": chance.choice([[6], [-1, 2], [3, 2, 1], [-2, 3], [4]])},
        "ExpandDims": {"input": x, "axis": small()},
        "Squeeze": {"input": x[None, :, None], "axis": chance.choice([[], [0], [-2], [1]])},
        "Transpose": {"x": x, "perm": small(2, low=0) % 2},
        "Pack": {"values": [x, x[::-1]], "axis": chance.randrange(-1, 2)},
        "ConcatV2": {"values": [x, x[::-1]], "axis": small()},
        "Slice": {"input": x, "begin": small(2, low=0), "size": small(2)},
        "StridedSlice": {
            "input": x,
            "begin": small(2, low=-3),
            "end": small(2, low=-3),
            "strides": small(2) | 1,
            **masks,
        },
        "GatherV2": {"params": x, "indices": small(2), "axis": small()},
        "Fill": {"dims": small(2), "value": x[0, 0]},
        "BroadcastTo": {"input": y, "shape": [2, 2, 3]},
        "Tile": {"input": x, "multiples": small(2)},
        "Range": {"start": small(), "limit": small() * 3, "delta": small()},
        "MatMul": {"a": x, "b": x, "transpose_b": True},
        "SelectV2": {"condition": awkward(chance, np.bool_, (3,)), "t": x, "e": y},
        **dict.fromkeys(["Sum", "Prod", "Max", "Min", "Mean", "All", "Any"], reduced),
    }
    names = [name for name in inspect.signature(getattr(tf.raw_ops, op)).parameters if name in ("x", "y", "input")]
    return special.get(op) or dict(zip(names, (x, y), strict=False))


@pytest.mark.parametrize("op", documented_ops())
def test_each_op_gives_what_tensorflow_does_or_is_left_alone(memory, tf, op):
    chance = random.Random(op)
    cases = {f"case{number}": arguments(chance, op, tf) for number in range(50)}
    with tf.Graph().as_default() as graph:
        for name, given in cases.items():
            with suppress(TypeError, ValueError):  # the op does not take these
                getattr(tf.raw_ops, op)(**given, name=name)
    stored = memory.load("g", graph.as_graph_def())
    with stored.mutate() as m:
        names = m.fold_constants().folded
    compared = 0
    for name in names:
        try:
            wanted = np.asarray(getattr(tf.raw_ops, op)(**cases[name]))
        except tf.errors.NotFoundError:  # TensorFlow has no kernel for that type
            continue
        got = stored.view()[name].attrs["value"].numpy()
        assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape), cases[name]
        if got.dtype.kind in "biu":
            np.testing.assert_array_equal(got, wanted, err_msg=str(cases[name]))
        else:
            np.testing.assert_allclose(got.astype(float), wanted.astype(float), rtol=1e-5, err_msg=str(cases[name]))
        compared += 1
    assert compared >= 3


def ops(view):
    return sorted(node.op for node in view.values())


def test_what_is_stateful_fed_or_would_grow_stays(memory, tf):
    v1 = tf.compat.v1
    with tf.Graph().as_default() as graph:
        x = v1.placeholder(tf.float32, [None, 3], "x")
        fixed = v1.placeholder(tf.float32, [2, 3], "fixed")
        tf.negative(v1.placeholder_with_default(1.0, []), "default")
        tf.negative(tf.random.uniform([2]), "random")
        tf.raw_ops.Fill(dims=[10**6, 10**6], value=1.0, name="huge")
        tf.negative(tf.constant(1.0, shape=[1000, 1000]), "spread")
        tf.raw_ops.Shape(input=x, name="open")
        tf.raw_ops.Shape(input=tf.exp(fixed), name="known")
        doubled = tf.constant(np.arange(500, dtype=np.float32))
        for _ in range(20):
            doubled = tf.concat([doubled, -doubled], 0)
    view, report = folded(memory, graph)
    assert [view[name].op for name in ("default", "random", "huge", "spread", "open")] == [
        "Neg",
        "Neg",
        "Fill",
        "Neg",
        "Shape",
    ]
    assert view["known"].attrs["value"].numpy().tolist() == [2, 3] and "Exp" not in ops(view) and "fixed" in view
    assert max(node.attrs["value"].numpy().nbytes for node in view.find("*concat*", op="Const")) <= 16_384
    assert "much larger" in report.kept["huge"]


@pytest.fixture
def version_1(tf):
    tf.compat.v1.disable_control_flow_v2()
    yield tf.compat.v1
    tf.compat.v1.enable_control_flow_v2()


@pytest.mark.parametrize("seed", range(12))
def test_folding_keeps_the_results_of_random_version_1_conditions_and_loops(memory, tf, version_1, seed):
    chance = random.Random(seed)

    def expression(x, depth):
        kind = chance.choice(["constant", "fed", "loop"]) if depth else "leaf"
        if kind == "leaf":
            return chance.choice(
                [
                    lambda: x * (tf.constant(2.0) + 1),
                    lambda: -tf.constant(5.0),
                    lambda: x + tf.cast(tf.raw_ops.Size(input=x), tf.float32),
                ]
            )()
        if kind == "loop":
            step = lambda count, y: (count + 1, expression(y, depth - 1))  # noqa: E731
            return version_1.while_loop(lambda count, _: count < 2, step, [0, x])[1]
        condition = tf.constant(chance.random()) < 0.5 if kind == "constant" else x > 0
        return version_1.cond(condition, lambda: expression(x, depth - 1), lambda: expression(x + 1, depth - 1))

    with tf.Graph().as_default() as graph:
        x = version_1.placeholder(tf.float32, [], "x")
        tf.identity(version_1.cond(tf.constant(True), lambda: expression(x, 3), lambda: tf.exp(x)), "y")
    view, _ = folded(memory, graph)
    assert "Exp" not in ops(view)
    for x in (-3.0, 2.0):
        assert run(tf, view.to_graph_def(), "y:0", {"x:0": x}) == run(tf, graph.as_graph_def(), "y:0", {"x:0": x})


def test_a_merge_still_tells_which_input_it_took(memory, tf):
    with tf.Graph().as_default() as graph:
        low, high = tf.raw_ops.Switch(data=tf.compat.v1.placeholder(tf.float32, [], "x"), pred=True)
        value, index = tf.raw_ops.Merge(inputs=[-low, high * 2])
        tf.add(value, tf.cast(index, tf.float32), "y")
    view, _ = folded(memory, graph)
    assert not {"Switch", "Merge", "Neg"} & set(ops(view))
    assert run(tf, view.to_graph_def(), "y:0", {"x:0": 4}) == 9


@pytest.mark.parametrize("is_frozen", [False, True])
def test_an_if_and_a_case_on_constants_keep_only_their_live_branches(memory, tf, tmp_path, is_frozen):
    def compute(module, x):
        def inner():
            return tf.switch_case(
                tf.constant(3) - 9, [lambda: tf.sin(x), lambda: x * module.w * (tf.constant(2.0) + 1)]
            )

        return {"y": tf.cond(tf.constant(2) > 1, inner, lambda: tf.exp(x))}

    feeds = {"x": np.float32([1, 2])}
    graph = memory.load("g", save_function(tmp_path / "m", compute, ("x", [2]), w=np.float32([3, 4])))
    commit(graph, *[("freeze",)] * is_frozen, ("fold_constants",), check=True)
    assert_same(run_graph(graph, feeds), {"y": np.float32([9, 24])})
    assert not graph.view().match("(Exp | Sin | StatelessIf | If | Case | StatelessCase)(*_)")
    assert not (is_frozen and graph.view().functions)


@pytest.mark.parametrize("has_bias", [False, True])
@pytest.mark.parametrize(
    ("linear", "is_fused"),
    [
        *itertools.product(["conv NHWC", "conv NCHW", "depthwise NHWC", "depthwise NCHW"], [False, True]),
        *itertools.product(["matmul", "transposed", "batched"], [False]),  # a fused batch norm takes images
    ],
)
def test_a_batch_norm_goes_into_the_weights(memory, tf, linear, is_fused, has_bias):
    kind, _, data_format = linear.partition(" ")
    numbers = np.random.default_rng(0)

    def noise(*shape):
        return numbers.random(shape, np.float32) + 0.5

    shape = {"NHWC": (2, 4, 4, 4), "NCHW": (2, 4, 4, 4)}.get(data_format, (2, 3, 4) if kind == "batched" else (2, 4))
    spread = (4, 1, 1) if data_format == "NCHW" else (4,)
    with tf.Graph().as_default() as graph:
        x = tf.compat.v1.placeholder(tf.float32, shape, "x")
        if kind == "conv":
            y = tf.nn.conv2d(x, noise(2, 2, 4, 4), 1, "SAME", data_format)
        elif kind == "depthwise":
            half = x[:, :2] if data_format == "NCHW" else x[..., :2]
            y = tf.nn.depthwise_conv2d(half, noise(2, 2, 2, 2), [1] * 4, "SAME", data_format)
        else:
            y = tf.matmul(x, tf.identity(noise(4, 4)), transpose_b=kind == "transposed")
        if has_bias:
            y = tf.nn.bias_add(y, noise(4), data_format or None) if is_fused else y + tf.reshape(noise(4), spread)
        if is_fused:
            tf.identity(
                tf.compat.v1.nn.fused_batch_norm(y, *noise(4, 4), data_format=data_format, is_training=False)[0], "y"
            )
        else:
            tf.identity(tf.nn.batch_normalization(y, *noise(4, *spread), 1e-3), "y")
    view, report = folded(memory, graph, "fold_batch_norms")
    assert len(report.folded) == 1 and not {"Mul", "AddV2", "Rsqrt", "FusedBatchNormV3"} & set(ops(view))
    feeds = {"x:0": noise(*shape)}
    got, wanted = (
        run(tf, with_channels_last(each), "y:0", feeds) for each in (view.to_graph_def(), graph.as_graph_def())
    )
    np.testing.assert_allclose(got, wanted, rtol=1e-4, atol=1e-5)


def with_channels_last(graph_def):
    """TensorFlow's CPU convolutions take no other format, so each gets a Transpose on both sides."""

    def transposed(m, match):
        def moved(tensor, order):
            name = f"{match.root.name}/to{order[1]}"
            return m.build(
                name, "Transpose", tensor, m.build(f"{name}/order", "Const", attrs={"value": np.int32(order)})
            )

        attrs = {"strides": [1] * 4, "padding": "SAME"}
        inner = m.build(
            f"{match.root.name}/last", match.root.op, moved(match["x"], [0, 2, 3, 1]), match["w"], attrs=attrs
        )
        return moved(inner, [0, 3, 1, 2])

    with gstore.open(":memory:") as store:
        graph = store.load("g", graph_def)
        commit(graph, ("rewrite", "(Conv2D | DepthwiseConv2dNative)(x, w, data_format=NCHW)", transposed))
        return graph.view().to_graph_def()


def test_a_batch_norm_that_cannot_be_folded_says_why(memory, tf):
    ones = np.ones(2, np.float32)
    with tf.Graph().as_default() as graph:
        x = tf.compat.v1.placeholder(tf.float32, (1, 2, 2, 2))

        def conv(weights=None):
            return tf.nn.conv2d(x, np.ones((1, 1, 2, 2), np.float32) if weights is None else weights, 1, "SAME")

        def norm(y, name, variance=ones, is_training=False):
            return tf.compat.v1.nn.fused_batch_norm(y, ones, ones, ones, variance, is_training=is_training, name=name)

        norm(conv(), "training_mode", is_training=True)
        shared = conv()
        norm(shared, "something_else")[0] + shared
        tf.negative(norm(conv(), "statistics_are_read")[1])
        norm(conv(x), "constants")
        norm(conv(), "finite", variance=-ones)
        tf.add(conv() * ones[:, None], ones, "channels")
    _, report = folded(memory, graph, "fold_batch_norms")
    assert not report.folded and len(report.kept) == 6
    assert all(name.replace("_", " ") in reason for name, reason in report.kept.items())


@pytest.mark.skipif(not find_spec("cv2"), reason="OpenCV is not installed")
def test_opencv_reads_a_frozen_and_folded_keras_model(memory, tmp_path):
    import cv2
    import keras

    layers = keras.layers
    keras.utils.set_random_seed(0)
    stack = [layers.Conv2D(4, 3, use_bias=False), layers.BatchNormalization(), layers.ReLU(6.0)]
    stack += [layers.DepthwiseConv2D(3, padding="same"), layers.BatchNormalization(), layers.GlobalAveragePooling2D()]
    model = keras.Sequential(
        [keras.Input((8, 8, 3), name="image"), *stack, layers.Dense(3), layers.BatchNormalization()]
    )
    numbers = np.random.default_rng(0)
    model.set_weights([numbers.uniform(0.1, 1, each.shape) for each in model.get_weights()])
    model.export(tmp_path / "model", verbose=False)
    feeds = {"image": numbers.random((1, 8, 8, 3), np.float32) - 0.5}
    wanted = run_folder(tmp_path / "model", feeds)

    graph = memory.load("g", tmp_path / "model")
    commit(graph, ("freeze",), ("fold_constants",), ("fold_batch_norms",))
    assert not {"Mul", "Rsqrt", "Sub"} & set(ops(graph.view()))
    assert_same(run_graph(graph, feeds), wanted)
    graph.view().export(tmp_path / "folded.pb")
    net = cv2.dnn.readNetFromTensorflow(str(tmp_path / "folded.pb"))
    net.setInput(feeds["image"].transpose(0, 3, 1, 2))
    assert_same({"output_0": net.forward()}, wanted)


def test_prune_can_drop_the_control_chains_of_tensorflows_freezing(memory, tf):
    from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

    weight = tf.Variable([2.0])

    def compute(x):
        with tf.control_dependencies([tf.debugging.Assert(x[0] > 0, [x])]):
            return x * weight + weight

    traced = tf.function(compute, autograph=False).get_concrete_function(tf.TensorSpec([1]))
    graph = memory.load("g", convert_variables_to_constants_v2(traced).graph.as_graph_def())
    with graph.mutate() as m:
        m.prune(["Identity"], idle_controls=True)
    view = graph.view()
    assert not view.find("*ReadVariableOp") and "Assert" in {view[name].op for name in view.ancestors("Identity")}
    assert run(tf, view.to_graph_def(), "Identity:0", {"x:0": [3]}) == [8]
