"""A model that holds an input's old size in a constant gives the right numbers for a new size, or is refused."""

import numpy as np
import pytest
from graphs import commit, refused
from loaders import MONDAY, save_function
from serving_models import placeholder

import gstore

tf = pytest.importorskip("tensorflow")


def load(memory, tmp_path, compute, shape):
    return memory.load("g", save_function(tmp_path / "in", lambda _, x: {"y": compute(x)}, ("x", shape)))


def assert_computes(graph, tmp_path, compute, shape):
    """Both loaders give what the Python function itself gives for an input of this shape."""
    x = np.random.default_rng(0).random(shape, "float32")
    folder = str(tmp_path / "out")
    graph.view().export(folder)
    wanted = compute(tf.constant(x)).numpy()
    np.testing.assert_allclose(tf.saved_model.load(folder).signatures["serving_default"](x=x)["y"], wanted, rtol=1e-5)
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        signature = tf.compat.v1.saved_model.load(session, ["serve"], folder).signature_def["serving_default"]
        served = session.run(signature.outputs["y"].name, {signature.inputs["x"].name: x})
    np.testing.assert_allclose(served, wanted, rtol=1e-5)


def rows(x, *sizes):
    return tf.reshape(x, [x.shape[0], *sizes])


FOLLOWED = {
    "a chain of reshapes": (lambda x: rows(tf.tanh(rows(x, 6)), 3, 2), [5, 2, 3], [None, 2, 3], [7, 2, 3]),
    "a batch of one": (lambda x: rows(x, 6), [1, 2, 3], [4, 2, 3], [4, 2, 3]),
    "a dense layer": (lambda x: tf.tensordot(x, tf.ones([3, 2]), 1), [4, 4, 3], [None, 4, 3], [3, 4, 3]),
    "a dense layer for one": (lambda x: tf.tensordot(x, tf.ones([3, 2]), 1), [1, 4, 3], [2, 4, 3], [2, 4, 3]),
    "a later axis": (lambda x: tf.reshape(x, [2, x.shape[1], 2, 2]), [2, 5, 4], [2, None, 4], [2, 3, 4]),
    "as many channels as rows": (lambda x: tf.reshape(x, [-1, 4]), [None, 4, 4], [None, 6, 4], [2, 6, 4]),
    "a reshape after a sum": (lambda x: tf.reshape(tf.reduce_sum(x, 0), [2, 3]), [2, 6], [None, 6], [3, 6]),
    "a factor that equals the size": (lambda x: x * 4.0, [4, 3], [None, 3], [2, 3]),
}
BAKED = {
    "a mean": (lambda x: tf.reduce_sum(x) / x.shape[0], [4], [8]),
    "a mean by a factor": (lambda x: tf.reduce_sum(x) * (1 / x.shape[0]), [4], [8]),
    "a mean by a cast": (lambda x: tf.reduce_sum(x) / tf.cast(tf.constant(x.shape[0]), "float32"), [4], [None]),
    "a sample variance": (lambda x: tf.reduce_sum(x * x) / (x.shape[0] - 1), [4], [8]),
    "a mean of pixels": (lambda x: tf.reduce_sum(x, [1, 2]) / 15.0, [None, 3, 5], [None, 6, 10]),
    "the last step": (lambda x: x[:, x.shape[1] - 1], [None, 5], [None, 9]),
    "a derived size": (lambda x: tf.reshape(x[:, ::2], [-1, 3, 1]), [None, 6], [None, 12]),
    "an ambiguous reshape": (lambda x: rows(x, -1), [5, 2, 3], [10, 2, 3]),
}


@pytest.mark.parametrize("case", FOLLOWED)
def test_a_size_that_the_shapes_account_for_is_changed(memory, tmp_path, case):
    compute, old, new, fed = FOLLOWED[case]
    graph = load(memory, tmp_path, compute, old)
    assert commit(graph, ("set_shape", placeholder(graph, "x"), new), check=True).warnings == []
    assert_computes(graph, tmp_path, compute, fed)


@pytest.mark.parametrize("case", BAKED)
def test_a_size_that_a_constant_holds_is_refused(memory, tmp_path, case):
    compute, old, new = BAKED[case]
    graph = load(memory, tmp_path, compute, old)
    name = placeholder(graph, "x")
    for edit in [("set_shape", name, new), ("set_attr", name, "shape", gstore.Shape(new))]:
        with refused("baked_size"):
            commit(graph, edit, check=True)
    [warned] = commit(graph, ("set_shape", name, new), check=False).warnings
    assert warned.kind == "baked_size"


def test_a_size_is_changed_along_with_the_constant_that_the_refusal_names(memory, tmp_path):
    compute, old, new = BAKED["a mean"]
    graph = load(memory, tmp_path, compute, old)
    with pytest.raises(gstore.MutationError) as refusal, graph.mutate() as m:
        m.set_shape("serving_default_x", new)
    [fault] = refusal.value.faults
    with graph.mutate() as m:
        m.set_shape("serving_default_x", new)
        m.function(fault.function).set_attr(fault.nodes[0], "value", 8.0)
    assert_computes(graph, tmp_path, compute, new)


def test_a_batch_size_that_was_open_when_the_model_was_saved_is_opened_again(memory, tmp_path):
    model = tf.Module()
    model.halve = tf.function(lambda x: {"y": x / 2.0}, input_signature=[tf.TensorSpec([None, 3], name="x")])
    tf.saved_model.save(model, str(tmp_path / "in"), signatures=model.halve)
    graph = memory.load("g", tmp_path / "in")
    for batch in (2, None):
        commit(graph, ("set_shape", "serving_default_x", [batch, 3]), check=True)
    assert_computes(graph, tmp_path, lambda x: x / 2.0, [5, 3])


def test_a_splice_that_opens_a_size_is_refused_only_if_a_constant_holds_it(memory, tmp_path):
    def splice(name, compute):
        folder = save_function(tmp_path / name, lambda _, x: {"y": compute(x)}, ("x", [2, 3]))
        edit = ("splice", folder, name, {f"{name}/x": "output_0"}, None, {name: f"{name}/y"})
        return commit(memory.load(name, MONDAY), edit, check=True)

    with refused("baked_size"):
        splice("mean", lambda x: tf.reduce_sum(x, 0) / x.shape[0])
    assert splice("sum", lambda x: tf.reduce_sum(x, 0)).revision is not None
