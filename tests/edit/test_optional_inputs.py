"""Edits to the shape, type and default of an optional input, and to the type of a constant."""

import numpy as np
import pytest
from graphs import commit, refused

tf = pytest.importorskip("tensorflow")

INPUT = "serving_default_scale"
DEFAULT = "serving_default_scale/input"
X = np.float32([1, 2, 3])


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    half = tf.constant(0.5)

    def compute(x, scale=half):
        return {"y": x * scale}

    model = tf.Module()
    specs = [tf.TensorSpec([3], name="x"), tf.TensorSpec([], name="scale")]
    model.compute = tf.function(compute, input_signature=specs, autograph=False)
    path = tmp_path_factory.mktemp("optional")
    tf.saved_model.save(model, str(path), signatures=model.compute)
    return path


def assert_serves(graph, tmp_path, default, given):
    """A session uses the default that the signature lists, and both loaders take a value that is given."""
    path = str(tmp_path / "out")
    graph.view().export(path)
    function = tf.saved_model.load(path).signatures["serving_default"]
    np.testing.assert_allclose(function(x=tf.constant(X), scale=tf.constant(given))["y"], X * given)
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        signature = tf.compat.v1.saved_model.load(session, ["serve"], path).signature_def["serving_default"]
        output, feeds = signature.outputs["y"].name, {signature.inputs["x"].name: X}
        np.testing.assert_allclose(session.run(output, feeds), X * default)
        np.testing.assert_allclose(session.run(output, feeds | {signature.inputs["scale"].name: given}), X * given)
    listed = tf.make_ndarray(signature.defaults["scale"])
    assert listed.tolist() == default.tolist() and listed.dtype == default.dtype


def test_a_shape_that_the_default_does_not_fit_is_refused(memory, folder):
    with refused("shape_mismatch", "its default"):
        commit(memory.load("g", folder), ("set_shape", INPUT, [3]))


def test_the_shape_changes_along_with_the_default(memory, folder, tmp_path):
    graph = memory.load("g", folder)
    commit(graph, ("set_shape", INPUT, [3]), ("set_attr", DEFAULT, "value", [1, 0, 2]))
    assert_serves(graph, tmp_path, default=np.float32([1, 0, 2]), given=X)


def test_the_signature_lists_a_new_default(memory, folder, tmp_path):
    graph = memory.load("g", folder)
    commit(graph, ("set_attr", DEFAULT, "value", 2))
    assert_serves(graph, tmp_path, default=np.float32(2), given=np.float32(3))


def test_the_default_follows_a_new_type(memory, folder, tmp_path):
    graph = memory.load("g", folder)
    commit(graph, ("set_attr", INPUT, "dtype", "double"))
    assert_serves(graph, tmp_path, default=np.float64(0.5), given=np.float64(3))


def test_a_type_that_cannot_hold_the_default_is_refused(memory, folder):
    with refused("type_mismatch"):
        commit(memory.load("g", folder), ("set_attr", INPUT, "dtype", "int32"))


@pytest.mark.parametrize(("key", "value"), [("dtype", "int32"), ("value", "text")])
def test_a_constant_whose_value_is_not_of_its_type_is_refused(memory, key, value):
    with tf.Graph().as_default() as built:
        tf.constant(0.5, name="half")
    graph = memory.load("g", built.as_graph_def().SerializeToString())
    with refused("bad_attr", "but 'dtype' is"):
        commit(graph, ("set_attr", "half", key, value))
    commit(graph, ("set_attr", "half", key, value), check=False)
    with tf.Graph().as_default(), tf.compat.v1.Session() as session, pytest.raises(tf.errors.InvalidArgumentError):
        tf.import_graph_def(tf.compat.v1.GraphDef.FromString(graph.view().to_graph_def().SerializeToString()), name="")
        session.run("half:0")
