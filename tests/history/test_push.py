"""Pushing and pulling one graph between stores."""

import json
import random
import sqlite3

import numpy as np
import pytest
from checkpoints import exported
from graphs import EXAMPLE, commit, meta_graph, refused
from loaders import MONDAY, TUESDAY
from nightly_models import Export, random_recipe
from random_models import History
from released import exported_bytes, open_released_store
from variable_models import first_generation

import gstore


@pytest.fixture
def other(other_engine, new_target):
    with gstore.open(new_target(other_engine)) as opened:
        yield opened


def assert_equal(graph, copy):
    assert (copy.log(), copy.tags, copy.forked_from) == (graph.log(), graph.tags, graph.forked_from)
    for revision in range(1, graph.head + 1):
        assert exported_bytes(copy.view(revision)) == exported_bytes(graph.view(revision))


def test_a_graph_arrives_with_its_history_and_tags_and_goes_on(store, other):
    other.load("unrelated", EXAMPLE)  # so that ids differ
    graph = store.load("g", meta_graph())
    commit(graph, ("rename", "x", "fed"))
    graph.tag("v1")
    assert graph.push(other) == 2
    assert graph.push(other) is None
    commit(other["g"], ("rename", "fed", "x"), ("set_attr", "y", "_big", "x" * 600))
    commit(other["g"], ("remove", "loss"))
    other["g"].tag("v2")
    assert graph.push(other) is None and other["g"].head == 4
    assert store.pull(other, "g") == graph
    assert_equal(graph, other["g"])
    assert store.verify()["g"] == other.verify()["g"]


@pytest.mark.filterwarnings("ignore::gstore.GraphWarning")
@pytest.mark.parametrize("seed", range(3))
def test_a_random_history_pushed_bit_by_bit_arrives_whole(memory, seed):
    history = History(memory, seed, 0, check=False)
    with gstore.open(":memory:") as other:
        for length in (1, 5, 6, 14):
            history.extend(length)
            history.graph.push(other)
        assert_equal(history.graph, other[history.graph.name])
        other.verify()


def test_a_model_arrives_with_its_variables_and_renumbered_functions(store, other, tmp_path):
    chance = random.Random(0)
    recipe = random_recipe(chance)
    graph = store.load("g", Export(recipe, tmp_path / "first", chance).folder)
    graph.push(other)
    second = Export(recipe, tmp_path / "second", chance)
    graph.update(second.folder)
    commit(graph, ("set_variable", f"{second.scopes[recipe.layers[0]]}/bias", [1, 2, 3]))
    graph.push(other)
    assert exported(other["g"], tmp_path / "there") == exported(graph, tmp_path / "here")
    for query in ("SELECT * FROM v_variables ORDER BY name", "SELECT DISTINCT function FROM v_nodes ORDER BY 1"):
        assert other.sql(query) == store.sql(query)
    other.verify()


def test_only_the_tensors_that_it_lacks_are_sent(memory, tmp_path):
    large = np.random.default_rng(0).random(1_200_000, np.float32)  # more than a chunk
    graph = memory.load("g", first_generation(tmp_path / "first", large=large, small=np.float32([1])))
    graph.push(tmp_path / "other.db", create=True)
    size = (tmp_path / "other.db").stat().st_size
    graph.update(first_generation(tmp_path / "second", large=large, small=np.float32([2])))
    graph.push(tmp_path / "other.db")
    assert (tmp_path / "other.db").stat().st_size - size < large.nbytes / 50
    with gstore.open(tmp_path / "other.db") as other:
        assert np.array_equal(other["g"].view().variables["large"], large)


def test_histories_that_have_diverged_are_refused_and_can_be_joined(store, other):
    graph = store.load("g", EXAMPLE)
    graph.push(other)
    commit(graph, ("set_device", "features", "/cpu:0"))
    commit(other["g"], ("rename", "features", "x"))
    for exchange in (lambda: graph.push(other), lambda: store.pull(other, "g")):
        with refused("diverged", "after 1", "under another name", "merge"):
            exchange()
    theirs = store.pull(other, "g", "g-theirs")
    theirs.merge(graph)
    assert theirs.push(other, "g") == 3
    assert other["g"].view()["x"].device == "/cpu:0"
    with refused("exists", "history of its own"):
        store.load("stranger", EXAMPLE).push(other, "g")


def test_a_fork_and_its_origin_know_each_other_wherever_they_meet(memory):
    origin = memory.load("origin", EXAMPLE)
    fork = origin.fork("fork")
    commit(fork, ("rename", "features", "x"))
    with gstore.open(":memory:") as other:
        fork.push(other, "branch")
        origin.push(other, "trunk")
        other["trunk"].merge("branch")
        assert "x" in other["trunk"].view()


def test_a_push_under_another_name_copies_a_graph_within_one_store(store, memory):
    for each in (store, memory):
        graph = each.load("g", EXAMPLE)
        assert graph.push(each, "copy") == 1 and graph.push(each) is None
        assert each.verify()["copy"] == graph.revision().digest


def test_a_tag_on_another_revision_stops_the_whole_transfer_unless_it_is_forced(store, other):
    graph = store.load("g", EXAMPLE)
    graph.tag("prod")
    graph.push(other)
    commit(graph, ("rename", "features", "x"))
    graph.tag("prod", force=True)
    graph.tag("new")
    for exchange in (lambda: graph.push(other), lambda: other.pull(store, "g")):
        with refused("tags_differ", "'prod' is on revision 1"):
            exchange()
        assert (other["g"].head, other["g"].tags) == (1, {"prod": 1})
    assert graph.push(other, force_tags=True) == 2
    assert other["g"].tags == {"prod": 2, "new": 2}


def test_a_push_makes_a_store_only_when_asked_to(memory, target, tmp_path):
    graph = memory.load("g", EXAMPLE)
    with refused("no_store", "create=True"):
        graph.push(target)
    assert list(tmp_path.iterdir()) == []
    with refused("no_store"):
        gstore.open(target, create=False)
    assert graph.push(target, create=True) == 1


@pytest.mark.parametrize(
    "damage",
    [
        "UPDATE revisions SET author = 'eve' WHERE number = 2",
        "UPDATE nodes SET device = op WHERE since = 3",
        "UPDATE nodes SET until = 9 WHERE since = 1 AND id = 0",
        "UPDATE nodes SET since = 'x' WHERE since = 3",
        "UPDATE nodes SET until = 1 WHERE since = 3",
        "UPDATE nodes SET until = 2.5 WHERE since = 3",
        "UPDATE parts SET until = 1 WHERE since = 2 AND until = 0",
        "DELETE FROM attr_sets",
        "UPDATE tags SET revision = 2",
        "UPDATE tags SET name = x'ff'",
        "UPDATE graphs SET head = 1",
        "UPDATE graphs SET head = 2",
        "UPDATE graphs SET name = x'ff'",
        "UPDATE graphs SET origin = 'other@1'",
        "UPDATE blob_chunks SET data = zeroblob(length(data))",
        "UPDATE blob_pieces SET size = size - 1 WHERE size > 4",
        "UPDATE blob_pieces SET size = 9223372036854775807 WHERE start = 0",
    ],
)
@pytest.mark.sampled
def test_what_does_not_match_its_digest_leaves_the_target_as_it_was(store, tmp_path, damage):
    with gstore.open(tmp_path / "source.db") as source:
        graph = source.load("g", MONDAY)
        graph.push(store)
        graph.tag("first")
        graph.update(TUESDAY)
        commit(graph, ("set_attr", "NoOp", "_note", 1))
    with sqlite3.connect(tmp_path / "source.db") as raw:
        assert raw.execute(damage).rowcount
    raw.close()
    before = store.verify()
    with pytest.raises(gstore.StoreError) as caught:
        store.pull(tmp_path / "source.db", "g")
    assert caught.value.kind in ("altered", "damaged") and store.verify() == before


def test_an_interrupted_transfer_leaves_the_target_as_it_was(store, other):
    graph = store.load("g", MONDAY)
    graph.push(other)
    graph.update(TUESDAY)
    before = other.verify()
    stages = []

    def interrupt(stage, done, total):
        stages.append(stage)
        if stage == "Copying parts":
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt), gstore.on_progress(interrupt):
        graph.push(other)
    assert "Copying tensors and files" in stages and other.verify() == before
    assert graph.push(other) == 2


def test_a_store_of_release_1_0_is_pulled_from_as_it_is(store, tmp_path):
    open_released_store(tmp_path, readonly=True).close()
    before = (tmp_path / "released.db").read_bytes()
    with gstore.open(tmp_path / "released.db", readonly=True) as released:
        for name, graph in released.items():
            assert_equal(graph, store.pull(tmp_path / "released.db", name))
        assert store.verify() == released.verify()
    assert (tmp_path / "released.db").read_bytes() == before


def test_the_commands_push_pull_and_merge_between_two_stores(invoke, tmp_path):
    def run(line, status=0):
        result = invoke(line, status)
        return json.loads(result.stdout) if "--json" in line else result.output

    run(f"load {EXAMPLE} --as net")
    assert run("push net shared.db --create") == "Pushed net@1\n"
    assert "no store at" in run("pull absent.db net", 1) and not (tmp_path / "absent.db").exists()
    run("--store shared.db set net hidden/Relu --op Tanh --author bob")
    run("set net hidden/Relu --op Elu")
    assert "--as" in run("pull shared.db net", 1)
    assert run("pull shared.db net --as theirs") == "Pulled theirs@2\n"
    assert "base Relu, ours Elu, theirs Tanh" in run("merge net theirs --dry-run", 1)
    assert run("merge net theirs --json", 1)["conflicts"][0]["field"] == "op"
    assert "op: Elu -> Tanh" in run("merge net theirs --prefer theirs --dry-run")
    assert run("merge net theirs --prefer theirs -m Land") == "Committed net@3\n"
    assert "Land (with theirs@2)" in run("log net")
    assert "\tbob\t" in run("blame net hidden/Relu")
    assert "say which revision" in run("cherry-pick net theirs", 2)
    assert "Nothing changed" in run("cherry-pick net theirs@2")
