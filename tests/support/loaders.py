"""Running a SavedModel with TensorFlow's three loaders, and saving small models to run."""

import tempfile
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
from cpp_loader import load_in_cpp
from graphs import ROOT

needs_tensorflow = pytest.mark.skipif(not find_spec("tensorflow"), reason="TensorFlow is not installed")

MONDAY = ROOT / "examples/monday"
TUESDAY = ROOT / "examples/tuesday"
IMAGES = {"image": np.random.default_rng(0).random((2, 16, 16, 3), np.float32)}
DEFAULT = "serving_default"


def assert_same(got, wanted):
    """Assert that two dicts of arrays have the same keys, shapes and values. Floats need only be close."""
    assert sorted(got) == sorted(wanted)
    for key, value in wanted.items():
        assert np.shape(got[key]) == np.shape(value), key
        if np.asarray(value).dtype.kind == "f":
            np.testing.assert_allclose(got[key], value, rtol=1e-4, atol=1e-5, err_msg=key)
        else:
            np.testing.assert_array_equal(got[key], value, err_msg=key)


def run_folder(folder, feeds, key=DEFAULT):
    """Run one signature of a SavedModel like `run_signatures`, and return its outputs."""
    return run_signatures(folder, {key: feeds})[key]


def run_signatures(folder, feeds_by_signature, config=None):
    """Run signatures of a SavedModel with all three loaders, and return the outputs of each signature.

    The loaders are `tf.saved_model.load`, Python's session and the C++ session of TensorFlow Serving. They must agree
    on the outputs, and the model must declare shapes that fit them. `config` is a ConfigProto for both sessions.
    """
    import tensorflow as tf

    model = tf.saved_model.load(str(folder))
    outputs = {}
    for key, feeds in feeds_by_signature.items():
        results = model.signatures[key](**{name: tf.constant(value) for name, value in feeds.items()})
        outputs[key] = {name: value.numpy() for name, value in results.items()}

    with tf.Graph().as_default(), tf.compat.v1.Session(config=config) as session, load_in_cpp(folder, config) as in_cpp:
        definitions = tf.compat.v1.saved_model.load(session, ["serve"], str(folder)).signature_def
        for key, feeds in feeds_by_signature.items():
            signature = definitions[key]
            assert sorted(signature.inputs) == sorted(feeds)
            fetches = {name: info.name for name, info in signature.outputs.items()}
            by_tensor = {signature.inputs[name].name: value for name, value in feeds.items()}
            assert_same(session.run(fetches, by_tensor), outputs[key])
            assert_same(in_cpp.run(signature, feeds), outputs[key])

    assert set(model.signatures) == {each for each in definitions if not each.startswith("__")}
    for key, results in outputs.items():
        for name, value in results.items():
            assert tf.TensorShape(definitions[key].outputs[name].tensor_shape).is_compatible_with(np.shape(value))
            assert model.signatures[key].structured_outputs[name].shape.is_compatible_with(np.shape(value))
    return outputs


def run_graph(graph, feeds, key=DEFAULT):
    """Export a stored graph and run it like `run_folder`. `check` must find no error in it."""
    assert [str(fault) for fault in graph.view().check() if fault.severity == "error"] == []
    with tempfile.TemporaryDirectory() as scratch:
        graph.view().export(Path(scratch, "model"))
        return run_folder(Path(scratch, "model"), feeds, key)


def save_function(folder, compute, *specs, **members):
    """Save a model whose signature is `compute(module, *inputs)`, and return its folder.

    Each spec is a name, a shape and perhaps a type.
    """
    import tensorflow as tf

    module = tf.Module()
    for name, value in members.items():
        setattr(module, name, tf.Variable(value, name=name) if isinstance(value, np.ndarray) else value)
    signature = [tf.TensorSpec(shape, *dtype, name=name) for name, shape, *dtype in specs]
    module.serve = tf.function(lambda *inputs: compute(module, *inputs), input_signature=signature, autograph=False)
    tf.saved_model.save(module, str(folder), module.serve)
    return folder
