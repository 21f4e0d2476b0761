"""Freezing a model that has several signatures, an init op that reads variables, or a custom gradient."""

import numpy as np
import pytest
from graphs import commit, refused
from loaders import IMAGES, MONDAY, assert_same, run_folder, run_graph, save_function
from released import exported_bytes

tf = pytest.importorskip("tensorflow")
v1 = tf.compat.v1
X = {"x": np.float32([1, 2])}
SECRET = np.float32([12345.678, 8765.4321])


def save_two(folder, other, weight=(1.0, 2.0), shape=(2,)):
    """Save a model whose default signature is `x * w`, and whose signature "other" is `other(model, x)`."""
    model = tf.Module()
    model.w = tf.Variable(weight, name="w")
    model.secret = tf.Variable(SECRET, name="secret")

    def traced(compute, shape):
        spec = tf.TensorSpec(shape, name="x")
        return tf.function(lambda x: {"y": compute(model, x)}, input_signature=[spec], autograph=False)

    model.first = traced(lambda model, x: x * model.w, [2])
    model.second = traced(other, shape)
    tf.saved_model.save(model, str(folder), {"serving_default": model.first, "other": model.second})
    return folder


def counting(model, x):
    model.secret.assign_add(x)
    return x * model.w


DIFFERENCES = {
    "op": {"other": lambda model, x: x + model.w},
    "variable": {"other": lambda model, x: x * model.secret},
    "effect": {"other": counting},
    "shape": {"other": lambda model, x: x * model.w, "shape": [None]},
}


@pytest.mark.parametrize("difference", DIFFERENCES)
def test_signatures_that_differ_need_a_choice(memory, tmp_path, difference):
    graph = memory.load("g", save_two(tmp_path / "in", **DIFFERENCES[difference]))
    with refused("signatures_differ", "'other'", "freeze('serving_default')"):
        commit(graph, ("freeze",))
    assert commit(graph, ("freeze", "serving_default")).warnings == []
    assert_same(run_graph(graph, X), {"y": np.float32([1, 4])})
    graph.view().export(tmp_path / "out")
    assert not any(SECRET.tobytes() in file.read_bytes() for file in (tmp_path / "out").rglob("*") if file.is_file())


def test_a_signature_that_only_repeats_the_default_needs_no_choice(memory, tmp_path):
    graph = memory.load("g", save_two(tmp_path, lambda model, x: x * model.w))
    with graph.mutate() as m:
        assert m.freeze().removed_signatures == ("other",)


def test_a_signature_that_differs_only_in_its_keys_stays(memory):
    graph = memory.load("g", MONDAY)
    commit(graph, ("rename_output", "output_0", "scores"), ("rename_input", "image", "pixels"), ("freeze",))
    wanted = run_folder(MONDAY, IMAGES)
    assert_same(run_graph(graph, IMAGES, "serve"), wanted)
    assert_same(run_graph(graph, {"pixels": IMAGES["image"]}), {"scores": wanted["output_0"]})
    frozen = exported_bytes(graph.view())
    commit(graph, ("freeze",))
    assert exported_bytes(graph.view()) == frozen


def test_a_freeze_replays_with_the_signatures_that_it_kept(memory, tmp_path):
    graph = memory.load("g", MONDAY)
    commit(graph, ("add_output", "embedding", "flowers/embed/Tanh"))
    again, old = graph.fork("again"), graph.fork("old")
    commit(graph, ("freeze",))
    commit(again, ("run", graph.revision().edits))
    assert exported_bytes(again.view()) == exported_bytes(graph.view())

    as_release_1_1_logged_it = [{"do": "freeze"}]
    commit(old, ("run", as_release_1_1_logged_it), ("remove_output", "output_0"), ("prune", []))
    assert [name for name in old.view() if "head" in name] == []


def test_a_logged_freeze_that_names_no_signature_replays_in_a_rebase(memory, tmp_path):
    nightly = memory.load("nightly", save_two(tmp_path / "old", **DIFFERENCES["variable"]))
    serving = nightly.fork("serving")
    assert [fault.kind for fault in commit(serving, ("freeze",), check=False).warnings] == ["signatures_differ"]
    assert list(serving.revision().edits) == [{"do": "freeze"}]  # as release 1.1 logged it
    nightly.update(save_two(tmp_path / "new", weight=(3.0, 4.0), **DIFFERENCES["variable"]))
    serving.rebase(nightly)
    serving.view().export(tmp_path / "out")
    assert list(tf.saved_model.load(str(tmp_path / "out")).signatures) == ["serving_default"]
    assert_same(run_graph(serving, X), {"y": np.float32([3, 8])})


@pytest.mark.parametrize("use_resource", [False, True])
def test_an_init_op_that_shares_a_read_with_serving_sees_the_restored_value(memory, tmp_path, use_resource):
    with tf.Graph().as_default(), v1.Session() as session:
        x = v1.placeholder(tf.float32, [2], "x")
        w = v1.get_variable("w", initializer=[3.0, 4.0], use_resource=use_resource)
        session.run(w.initializer)
        length = tf.norm(w)
        outputs = {"y": x * w + length}
        v1.saved_model.simple_save(session, str(tmp_path / "in"), {"x": x}, outputs, tf.group(w.assign(w / length)))
    graph = memory.load("g", tmp_path / "in")
    commit(graph, ("freeze",))
    graph.view().export(tmp_path / "out")
    for folder in ("in", "out"):
        with tf.Graph().as_default(), v1.Session() as session:
            signature = v1.saved_model.load(session, ["serve"], str(tmp_path / folder)).signature_def["serving_default"]
            for _ in range(2):
                got = session.run(signature.outputs["y"].name, {"x:0": X["x"]})
                np.testing.assert_allclose(got, [1.6, 2.6], rtol=1e-6)


def test_a_dropped_custom_gradient_is_warned_of(memory, tmp_path):
    @tf.custom_gradient
    def double(x):
        return x * 2.0, lambda upstream: upstream * 10.0

    graph = memory.load("g", save_function(tmp_path, lambda module, x: {"y": double(x)}, ("x", [2])))
    assert [fault.kind for fault in commit(graph, ("freeze",)).warnings] == ["custom_gradient"]
    assert_same(run_graph(graph, X), {"y": np.float32([2, 4])})
