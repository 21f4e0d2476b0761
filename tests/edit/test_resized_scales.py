"""Resizing a layer whose size is baked into a factor or a custom gradient."""

import numpy as np
import pytest
from graphs import commit, refused
from loaders import assert_same, run_graph, save_function

import gstore

X = {"x": np.random.default_rng(0).normal(size=(2, 5, 12)).astype(np.float32)}


def noise(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype(np.float32)


def keras_attention(key_dim):
    import keras

    x = keras.Input((5, 12), name="x")
    return keras.Model(x, keras.layers.MultiHeadAttention(2, key_dim, 8, name="mha")(x, x), name="net")


def test_keras_attention_is_refused_until_its_scale_is_set(tf, memory, tmp_path):
    wide, narrow = keras_attention(8), keras_attention(4)
    wide.set_weights([noise(*each.shape) * (number + 1) / 8 for number, each in enumerate(wide.weights)])
    wide.export(tmp_path / "m", verbose=False)
    graph = memory.load("net", tmp_path / "m")

    def cut(m):
        body = m.function("@serving_default")
        for part in ("query", "key"):
            m.slice_variable(f"mha/{part}/kernel", range(4))
            m.slice_variable(f"mha/{part}/bias", range(4))
            for target in body.view.find(f"*/{part}/*", attrs={"value": [-1, 5, 2, 8]}):
                body.set_attr(target.name, "value", np.int32([-1, 5, 2, 4]))

    with pytest.raises(gstore.MutationError, match=r"1/sqrt\(8\).* now 4.* to 0\.5 ") as refusal, graph.mutate() as m:
        cut(m)
    [fault] = refusal.value.faults
    with graph.mutate() as m:
        cut(m)
        m.function(fault.function).set_attr(fault.nodes[0], "value", np.float32(0.5))
    narrow.set_weights([graph.view().variables[each.path].numpy() for each in narrow.weights])
    assert_same(run_graph(graph, X), {"output_0": narrow(X["x"]).numpy()})


def scores(tf, m, x):
    return tf.matmul(x @ m.w, x @ m.w, transpose_b=True)


# Each takes the last size of the variable w. At 4, the factors are as common as 2 and 0.5.
SCALED = {
    "scores": (4, lambda tf, m, x: scores(tf, m, x) / 2.0),
    "query": (4, lambda tf, m, x: tf.einsum("bth,bsh->bts", (x @ m.w) * 0.5, x @ m.w)),
    "root in the graph": (4, lambda tf, m, x: scores(tf, m, x) * tf.math.rsqrt(tf.cast(tf.constant(4), tf.float32))),
    "captured": (4, lambda tf, m, x: scores(tf, m, x) / m.two),
    "one over d": (4, lambda tf, m, x: scores(tf, m, x) * 0.25),
    "after a bias": (8, lambda tf, m, x: (scores(tf, m, x) + 1.0) * 8**-0.5),
    "bfloat16": (8, lambda tf, m, x: tf.cast(scores(tf, m, x), tf.bfloat16) * 8**-0.5),
    "embedding": (4, lambda tf, m, x: tf.gather(m.w, tf.argmax(x, -1)) * 2.0),
    "norm": (8, lambda tf, m, x: tf.math.l2_normalize(x @ m.w, -1) * 8**0.5),
    "variance": (8, lambda tf, m, x: tf.reduce_sum(tf.square(x @ m.w), -1) / 7.0),
}
UNSCALED = {
    "gelu of four": (4, lambda tf, m, x: tf.nn.gelu(x @ m.w)),
    "gelu of a product": (4, lambda tf, m, x: tf.nn.gelu((x @ m.w) @ tf.transpose(m.w))),
    "temperature": (10, lambda tf, m, x: tf.nn.softmax(x @ m.w / 10.0)),
    "other factor": (8, lambda tf, m, x: scores(tf, m, x) * 0.3),
    "size from the shape": (8, lambda tf, m, x: scores(tf, m, x) / tf.cast(tf.shape(x @ m.w)[-1], tf.float32)),
}


def loaded(tf, memory, folder, size, compute):
    def serve(module, x):
        return {"y": compute(tf, module, x)}

    return memory.load(
        "net", save_function(folder, serve, ("x", [None, 5, 12]), w=noise(12, size), two=tf.constant(2.0))
    )


@pytest.mark.parametrize("case", SCALED)
def test_a_factor_made_from_the_old_size_refuses_the_commit(tf, memory, tmp_path, case):
    graph = loaded(tf, memory, tmp_path / "m", *SCALED[case])
    frozen = graph.fork("frozen")
    commit(frozen, ("freeze",))
    for each in (graph, frozen):
        with refused("baked_size", "seems to be a scale", "is now 3"):
            commit(each, ("slice_variable", "w", range(3)))


def test_a_refused_edit_after_the_resize_does_not_hide_the_factor(tf, memory, tmp_path):
    graph = loaded(tf, memory, tmp_path / "m", *SCALED["scores"])
    with refused("baked_size", "seems to be a scale"), graph.mutate() as m:
        m.slice_variable("w", range(3))
        with refused("no_key"):
            m.rename_output("absent", "z")


@pytest.mark.parametrize("case", UNSCALED)
def test_any_other_factor_lets_the_resize_pass(tf, memory, tmp_path, case):
    graph = loaded(tf, memory, tmp_path / "m", *UNSCALED[case])
    commit(graph, ("slice_variable", "w", range(3)))
    assert graph.view().variables["w"].shape.dims == (12, 3)


def test_heads_are_dropped_although_the_scale_equals_one_over_their_number(tf, memory, tmp_path):
    def compute(module, x):
        heads = tf.einsum("btd,dnh->btnh", x, module.w)
        return {"y": tf.einsum("btnh,bsnh->bnts", heads * 64**-0.5, heads)}

    graph = memory.load("net", save_function(tmp_path / "m", compute, ("x", [None, 5, 12]), w=noise(12, 8, 64)))
    before = run_graph(graph, X)["y"]
    commit(graph, ("slice_variable", "w", range(4), 1))
    assert_same(run_graph(graph, X), {"y": before[:, :4]})


@pytest.mark.parametrize("case", ["swish", "reshape", "mean"])
def test_the_custom_gradient_of_an_inner_layer_follows(tf, memory, tmp_path, case):
    def compute(module, x):
        @tf.custom_gradient
        def activation(h):
            def gradient(dy):
                size = h.shape[-1]
                return dy * h / size if case == "mean" else tf.reshape(dy * h, [-1, 5, size])

            return tf.tanh(h), gradient

        hidden = x @ module.w
        return {"y": (tf.nn.silu(hidden) if case == "swish" else activation(hidden)) @ module.v}

    def gradient_of(folder):
        model = tf.saved_model.load(str(folder))
        with tf.GradientTape() as tape:
            y = model.serve(X["x"])["y"]
        return tape.gradient(y, model.w).numpy()

    w, v, spec = noise(12, 8), noise(8, 3), ("x", [None, 5, 12])
    graph = memory.load("net", save_function(tmp_path / "wide", compute, spec, w=w, v=v))
    cuts = [("slice_variable", "w", range(4)), ("slice_variable", "v", range(4), 0)]
    if case == "mean":
        with pytest.raises(gstore.MutationError, match="set its value to 4 ") as refusal:
            commit(graph, *cuts)
    with graph.mutate() as m:
        for _, *arguments in cuts:
            m.slice_variable(*arguments)
        for fault in refusal.value.faults if case == "mean" else ():
            m.function(fault.function).set_attr(fault.nodes[0], "value", np.float32(4))
    graph.view().export(tmp_path / "cut")
    narrow = save_function(tmp_path / "narrow", compute, spec, w=w[:, :4], v=v[:4])
    np.testing.assert_allclose(gradient_of(tmp_path / "cut"), gradient_of(narrow), rtol=1e-5)
