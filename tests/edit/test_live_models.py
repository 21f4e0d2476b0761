"""Joining models that have variables, and giving a TensorFlow 2 model a new signature without freezing it."""

import numpy as np
import pytest
from graphs import EXAMPLE, commit, refused
from loaders import DEFAULT, IMAGES, MONDAY, TUESDAY, assert_same, run_folder, run_graph, run_signatures

ENSEMBLE = ("splice", TUESDAY, "second", {"second/image": "image"}, None, {"second": "second/output_0"})
EMBEDDING = "flowers/embed/Tanh"
HALVES = [
    ("add_signature", "front", {"pixels": "image"}, {"embedding": EMBEDDING}),
    ("add_signature", "back", {"embedding": EMBEDDING}, {"scores": "output_0", "same": EMBEDDING}),
]


def test_an_ensemble_has_both_models_variables_and_saves_again(tf, memory, tmp_path):
    graph = memory.load("net", MONDAY)
    commit(graph, ENSEMBLE)
    wanted = {key: run_folder(day, IMAGES)["output_0"] for key, day in (("output_0", MONDAY), ("second", TUESDAY))}
    assert_same(run_graph(graph, IMAGES), wanted)
    assert "+ second/flowers/head/MatMul" in str(graph.diff(1).significant)
    assert graph.view().variables["second/head/kernel"].trainable and len(graph.view().variables) == 18

    graph.view().export(tmp_path / "joined")
    model = tf.saved_model.load(str(tmp_path / "joined"))
    tf.saved_model.save(model, str(tmp_path / "again"), model.signatures)
    assert_same(run_folder(tmp_path / "again", IMAGES), wanted)
    commit(graph, ("slice_variable", "second/head/bias", [1]), ("slice_variable", "second/head/kernel", [1]))
    commit(graph, ("freeze", DEFAULT))
    assert_same(run_graph(graph, IMAGES), wanted | {"second": np.ones((2, 1), np.float32)})


def test_a_rebase_joins_the_same_source_to_the_new_night(store):
    nightly = store.load("nightly", MONDAY)
    joined = nightly.fork("joined")
    commit(joined, ENSEMBLE)
    assert all("blob" in each["value"] for each in joined.revision().edits[0]["source"]["variables"].values())
    nightly.update(TUESDAY)
    joined.rebase(nightly)
    variables = joined.view().variables
    assert np.array_equal(variables["head/kernel"], variables["second/head/kernel"])
    assert joined.view().check() == [] and store.verify()
    joined.restore(1)
    assert len(joined.view().variables) == 9


def test_a_spliced_input_takes_its_own_key_or_else_the_prefix(memory):
    for name, renaming, keys in (
        ("same", (), {"image", "p_image"}),
        ("other", [("rename_input", "image", "x")], {"image", "x"}),
    ):
        graph = memory.load(name, MONDAY)
        commit(graph, *renaming, ("splice", TUESDAY, "p", None, None, {"more": "p/output_0"}))
        assert set(graph.view().signature_defs[DEFAULT].inputs) == keys


@pytest.mark.parametrize("use_resource", [False, True])
def test_version_1_models_are_joined_and_take_a_keras_model_in_front(tf, v1, memory, tmp_path, use_resource):
    with tf.Graph().as_default(), v1.Session() as session:
        x = v1.placeholder(tf.float32, [None, 3], "x")
        w = v1.get_variable("w", [3, 3], use_resource=use_resource)
        session.run(v1.global_variables_initializer())
        weight = session.run(w)
        v1.saved_model.simple_save(session, str(tmp_path / "m"), {"x": x}, {"y": x @ w})
    graph = memory.load("net", tmp_path / "m")
    commit(graph, ("splice", tmp_path / "m", "again", {"again/x": "y"}, None, {"twice": "again/y"}))
    commit(graph, ("splice", MONDAY, "encoder", {"x": "encoder/output_0"}))
    y = run_folder(MONDAY, IMAGES)["output_0"] @ weight
    assert_same(run_graph(graph, IMAGES), {"y": y, "twice": y @ weight})


def test_a_graph_without_a_checkpoint_takes_no_variables(memory):
    with refused("ill_formed", "no checkpoint to hold them; freeze it first"):
        commit(memory.load("net", EXAMPLE), ("splice", MONDAY, "p"))


def test_a_live_model_is_served_in_halves_that_share_its_variables(tf, memory, tmp_path):
    nightly = memory.load("nightly", MONDAY)
    graph = nightly.fork("halves")
    commit(graph, *HALVES)
    nightly.update(TUESDAY)
    graph.rebase(nightly)
    commit(graph, ("set_variable", "head/bias", [0, 1, 2]), ("rename_output", "same", "again", "back"))
    assert graph.view().check() == []
    graph.view().export(tmp_path / "m")
    first = run_signatures(tmp_path / "m", {DEFAULT: IMAGES, "front": {"pixels": IMAGES["image"]}})
    wanted = {"scores": first[DEFAULT]["output_0"], "again": first["front"]["embedding"]}
    assert_same(run_folder(tmp_path / "m", first["front"], "back"), wanted)


@pytest.mark.parametrize(
    ("inputs", "outputs", "kind", "said"),
    [
        ({}, {"y": EMBEDDING}, "ill_formed", "also need 'serving_default_image'"),
        ({"x": "image"}, {"y": "flowers/embed/Tan"}, "no_node", "did you mean"),
        ({"a": "image", "b": "image"}, {"y": EMBEDDING}, "ill_formed", "the same tensor"),
    ],
)
def test_a_signature_that_could_not_be_served_is_refused(memory, inputs, outputs, kind, said):
    with refused(kind, said):
        commit(memory.load("net", MONDAY), ("add_signature", "new", inputs, outputs))
