"""Rebase: replaying a fork's own edits on a later state of its origin."""

import os
import random
import shlex

import numpy as np
import pytest
from bodies import typed
from click.testing import CliRunner
from graphs import commit, graph_def, inputs, refused
from loaders import assert_same, needs_tensorflow, run_folder, run_graph
from nightly_models import Export, constant, random_layer, random_recipe
from released import EXAMPLES, exported_bytes, open_released_store

from gstore.cli import main


@pytest.fixture
def forks(store):
    origin = store.load("origin", graph_def(*map(typed, ["x Placeholder", "s/a Neg x", "s/b Relu s/a", "c Neg x"])))
    return origin, origin.fork("fork")


def ops(graph):
    return {name: node.op for name, node in graph.view().items()}


def test_edits_follow_renames_night_after_night(store, forks):
    origin, fork = forks
    with fork.mutate() as m:
        m.set_fanin("s/b", 0, m.build("extra", "Tanh", "s/a", controls=["c"]))
        m.apply()
        m.set_device("extra", "/cpu:0")
        m.rename_scope("s", "mine")
    commit(origin, ("rename", "c", "waited"), ("rename_scope", "s", "t"), ("set_op", "t/a", "Elu"))
    with refused("conflict", "base s, ours mine, theirs t"):
        fork.rebase(origin)
    assert fork.rebase(origin, prefer="ours") == 3 and fork.revision().merged == "origin@2"
    assert fork.rebase(origin) is None
    commit(fork, ("set_op", "waited", "Abs"))
    commit(origin, ("rename", "waited", "last"), ("set_op", "t/b", "Selu"))
    assert fork.rebase(origin) == 5
    assert ops(fork) == {"x": "Placeholder", "mine/a": "Elu", "mine/b": "Selu", "last": "Abs", "extra": "Tanh"}
    assert inputs(fork.view())["extra"] == "mine/a ^last"
    assert fork.blame("extra")["device"].revision.number == 2
    origin.merge(fork)
    assert not origin.diff(None, fork)
    store.verify()


def test_an_edit_that_no_longer_applies_is_named_and_can_be_skipped(forks):
    origin, fork = forks
    commit(fork, ("set_op", "s/a", "Elu"))
    commit(fork, ("set_device", "x", "/cpu:0"), ("set_op", "c", "Abs"), message="Absolute")
    commit(origin, ("remove", "c"))
    with refused("conflict", "fork@3", "Absolute", "edit 2 (set_op)", "'c'", "skip=[3]"):
        fork.rebase(origin)
    assert fork.head == 3
    fork.rebase(origin, skip=[3])
    commit(origin, ("set_op", "s/b", "Selu"))
    fork.rebase(origin)
    assert ops(fork) == {"x": "Placeholder", "s/a": "Elu", "s/b": "Selu"}


def test_what_was_reverted_or_merged_already_is_not_replayed(forks):
    origin, fork = forks
    commit(fork, ("add_node", "landed", "NoOp"))
    origin.merge(fork)
    commit(fork, ("add_node", "reverted", "NoOp"))
    commit(fork, ("add_node", "kept", "NoOp"))
    fork.revert(3)
    commit(fork, ("add_node", "abandoned", "NoOp"))
    fork.restore(5)
    commit(origin, ("rename", "landed", "theirs"))
    fork.rebase(origin)
    assert fork.revision().edits[0]["replayed"] == ["fork@4"]
    assert set(fork.view()) - set(origin.view()) == {"kept"}


def test_an_update_is_merged_and_a_fork_of_a_fork_replays_the_work_of_both(forks):
    origin, fork = forks
    fork.update(graph_def(*map(typed, ["x Placeholder", "s/a Elu x", "s/b Relu s/a", "c Neg x"])))
    second = fork.fork("second")
    commit(second, ("set_op", "c", "Abs"))
    commit(origin, ("rename", "s/a", "first"))
    second.rebase(origin)
    assert ops(second) == {"x": "Placeholder", "first": "Elu", "s/b": "Relu", "c": "Abs"}


@pytest.mark.filterwarnings("ignore::gstore.GraphWarning")
@pytest.mark.parametrize("name", EXAMPLES)
@pytest.mark.sampled
def test_every_verb_is_replayed(tmp_path, name):
    with open_released_store(tmp_path) as store:
        edited = EXAMPLES[name].commit(store)
        upstream = edited.fork("upstream", edited.head - 1)
        commit(upstream, ("add_node", "newcomer", "NoOp"))
        wanted = upstream.fork("wanted")
        commit(wanted, ("run", edited.revision().edits), check=EXAMPLES[name].is_valid)
        edited.rebase(upstream)
        assert exported_bytes(edited.view()) == exported_bytes(wanted.view())


@pytest.mark.slow
def test_names_are_translated_past_an_inserted_layer_even_after_a_freeze(memory, tmp_path):
    chance = random.Random(3)
    recipe = random_recipe(chance)
    recipe.signatures = ["serving_default"]
    layer = [each for each in recipe.layers if each.kind == "dense"][-1]

    def edit(graph, export):
        scope = f"{export.model}/{export.scopes[layer]}"
        function, name = graph.view().flatten()[f"{scope}/MatMul"].origin
        with graph.mutate() as m:
            m.function(function).set_attr(name, "transpose_b", True)
            m.set_variable(f"{export.scopes[layer]}/bias", [1, 2, 3])
            m.add_output("inner", f"{scope}/MatMul")
        with graph.mutate() as m:
            m.freeze()
            m.set_op(f"{scope}/{layer.activation}", "Tanh")

    first = Export(recipe, tmp_path / "first", chance, steady=True)
    nightly = memory.load("nightly", first.folder)
    serving = nightly.fork("serving")
    edit(serving, first)
    for night in range(2):
        recipe.layers.insert(0, random_layer(chance, "dense", []))
        layer.kernel += 1
        export = Export(recipe, tmp_path / f"night{night}", chance, steady=not night)
        nightly.update(export.folder)
        by_hand = nightly.fork(f"by_hand{night}")
        edit(by_hand, export)
        serving.rebase(nightly)
        assert str(serving.diff(by_hand)) == ""


@needs_tensorflow
def test_a_serving_fork_is_rebased_onto_three_nightly_exports(tmp_path, monkeypatch):
    import tensorflow as tf

    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("GSTORE", raising=False)
    feeds = {"x": np.random.default_rng(0).normal(size=(2, 3)).astype(np.float32)}

    def run(line):
        result = CliRunner().invoke(main, shlex.split(line), catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return result.stdout

    def export(night):
        """In one process, so that each has other numbers in its functions' names."""
        module = tf.Module()
        module.body = tf.Variable(np.eye(3, dtype=np.float32), name="body")
        module.head = tf.Variable(np.full((3, 2), night + 1, np.float32), name="head")
        compute = tf.function(
            lambda x: tf.tanh(x @ module.body) @ module.head, [tf.TensorSpec([None, 3])], autograph=False
        )
        module.serve = compute
        tf.saved_model.save(module, f"night{night}", compute)
        return f"night{night}"

    run(f"load {export(0)} --as nightly")
    run("layers nightly")
    run("fork nightly serving")
    run("signature serving rename-output output_0 scores")
    run("freeze serving")
    for night in (1, 2, 3):
        run(f"load {export(night)} --as nightly --update")
        changes = [line for line in run(f"diff nightly@{night} nightly@{night + 1}").splitlines() if line[0] in "~+-*"]
        assert [change.partition(" (100%)")[0] for change in changes] == [
            "~ variable head: float[3,2], 6 values changed"
        ]
        assert run("rebase serving nightly") == f"Committed serving@{night + 3}\n"
        run(f"export serving served{night}")
        assert_same(run_folder(f"served{night}", feeds), {"scores": run_folder(f"night{night}", feeds)["output_0"]})
    assert "Rebase onto nightly@4" in run("log serving")
    run("verify")


@needs_tensorflow
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_keras_application_is_rebased_night_after_night_with_no_help(memory, tmp_path):
    """One process exports every night, so Keras renumbers the input. GSTORE_TEST_NIGHTS sets how many follow."""
    keras = pytest.importorskip("keras")
    pixels = np.random.default_rng(0).uniform(0, 255, (2, 32, 32, 3)).astype(np.float32)
    shape = {"shape": {"dim": [{"size": size} for size in (-1, 32, 32, 3)]}}
    scaling = graph_def(
        typed("pixels Placeholder", shape=shape), constant("most", np.float32(255)), typed("unit RealDiv pixels most")
    )

    def export(night):
        """Return a new model's folder, and its answer. Random statistics keep that from being uniform."""
        model = keras.applications.MobileNet((32, 32, 3), alpha=0.25, weights=None, classes=5)
        numbers = np.random.default_rng(night)
        for weight in model.weights:
            if weight.name in ("beta", "gamma", "bias"):
                weight.assign(numbers.uniform(0.5, 1.5, weight.shape))
        model.export(tmp_path / str(night), verbose=False)
        return tmp_path / str(night), np.asarray(model(pixels / 255))

    folder, _ = export(0)
    nightly = memory.load("nightly", folder)
    serving = nightly.fork("serving")
    [key] = nightly.view().signature_defs["serving_default"].inputs
    commit(serving, ("rename_output", "output_0", "scores"), ("splice", scaling, "pre", {key: "pre/unit"}))
    commit(serving, ("rename_input", "pixels", "image"), ("freeze", "serving_default"))
    for night in range(1, 1 + int(os.environ.get("GSTORE_TEST_NIGHTS", "1"))):
        folder, answer = export(night)
        nightly.update(folder)
        assert key not in nightly.view().signature_defs["serving_default"].inputs
        serving.rebase(nightly)
        assert_same(run_graph(serving, {"image": pixels}), {"scores": answer})
