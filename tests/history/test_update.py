"""An update never undoes edits unasked, and never runs a new model on old weights."""

import io
import random
import shutil

import numpy as np
import pytest
from checkpoints import checkpoint_of, write_checkpoint, write_model
from graphs import ROOT, commit, floats, graph_def, meta_graph, node, refused, with_function
from variable_models import first_generation

import gstore

MONDAY, TUESDAY = ROOT / "examples/monday", ROOT / "examples/tuesday"
NODES = ("x Placeholder", "y Sub p q", "p Relu x", "q Relu x ^p", "leaf_1 Tanh x", "other Abs x")


def net(other="Abs"):
    """Return a small graph, in which the node `other` has the given op."""
    return graph_def(*floats(*NODES[:-1], f"other {other} x"))


def changed_by_a_tool(graph, op="Neg"):
    """Return the head's GraphDef with another op for the node `other`."""
    exported = graph.view().to_graph_def()
    next(each for each in exported.node if each.name == "other").op = op
    return exported


def assert_refused(graph, source, *words):
    head = graph.head
    for update in (graph.preview.update, graph.update):
        with refused("edits_undone", "rebase()", "discard_edits", *words):
            update(source)
    assert graph.head == head


EDITS = {
    "op": [("set_op", "p", "Elu")],
    "device": [("set_device", "p", "/cpu:0")],
    "attribute": [("set_attr", "p", "_note", 1)],
    "input": [("set_fanin", "y", 0, "x")],
    "control": [("add_control", "y", "x")],
    "removed control": [("remove_control", "q", "p")],
    "removed node": [("remove", "leaf_1")],
    "added node": [("add_node", *floats("extra Neg x"))],
    "rename": [("rename", "p", "first")],
    "swapped names": [("rename", "p", "t"), ("rename", "q", "p"), ("rename", "t", "q")],
    "order": [("sort",)],
}


def edited(store, road, edits):
    """Return a graph that has got the edits by some road."""
    graph = store.load("g", net())
    if road in ("merge", "cherry_pick"):
        fork = graph.fork("fork")
        commit(fork, *edits)
        getattr(graph, road)(fork)
        store.drop("fork")
        return graph
    if road == "rebase":
        fork = graph.fork("fork")
        commit(fork, *edits)
        graph.update(net("Sign"))
        fork.rebase(graph)
        return fork
    commit(graph, *edits)
    if road == "fork":
        return graph.fork("first").fork("second")
    if road == "kept by an update":
        graph.update(changed_by_a_tool(graph, "Sign"))
    elif road == "reverted revert":
        graph.revert(graph.revert(2))
    elif road == "restore":
        graph.update(net("Sign"), discard_edits=True)
        graph.restore(2)
    elif road == "reverted discard":
        graph.revert(graph.update(net("Sign"), discard_edits=True))
    return graph


ROADS = ["own", "merge", "cherry_pick", "rebase", "fork", "kept by an update", "reverted revert", "restore"]


@pytest.mark.parametrize("road", [*ROADS, "reverted discard"])
@pytest.mark.parametrize("edit", EDITS)
@pytest.mark.sampled
def test_an_edit_is_undone_only_when_that_is_asked_for(memory, edit, road):
    graph = edited(memory, road, EDITS[edit])
    assert_refused(graph, net("Neg"))
    if road != "rebase":  # there, what `other` got from upstream counts as merged work
        assert graph.update(changed_by_a_tool(graph))
        assert_refused(graph, net("Neg"))
    graph.update(net("Neg"), discard_edits=True)
    assert graph.view().to_graph_def() == net("Neg")
    assert graph.update(graph_def(*floats("x Placeholder", "y Neg x")))


@pytest.mark.parametrize("back", ["revert", "restore"])
@pytest.mark.parametrize("edit", EDITS)
def test_an_edit_that_was_taken_back_does_not_count(memory, edit, back):
    graph = edited(memory, "own", EDITS[edit])
    graph.revert(2) if back == "revert" else graph.restore(1)
    assert graph.fork("fork").update(graph_def(*floats("x Placeholder", "y Neg x")))
    assert graph.update(graph_def(*floats("x Placeholder", "y Neg x")))


def test_neither_rules_nor_going_back_to_a_file_nor_editing_back_is_an_edit(store):
    graph = store.load("g", net())
    commit(graph, ("set_op", "other", "Elu"))
    commit(graph, ("set_rules", gstore.Rules(deny_ops=["Print"])))
    commit(graph, ("set_op", "other", "Abs"))
    graph.revert(graph.update(net("Neg")))
    graph.update(net("Sign"))
    graph.restore(1)
    assert graph.update(net("Neg"))


def test_a_removed_node_may_not_return_under_another_number(memory):
    graph = edited(memory, "own", EDITS["removed node"])
    renumbered = net()
    renumbered.node[4].name = "leaf_7"
    assert_refused(graph, renumbered, "'leaf_1'")
    with_new_node = graph.view().to_graph_def()
    with_new_node.node.extend(floats("unrelated Add y other"))
    assert graph.update(with_new_node)


def test_a_tool_may_change_what_an_edit_left_alone_in_the_same_node_or_signature(memory):
    graph = memory.load("g", meta_graph())
    commit(graph, ("rename", "y", "z"), check=False)
    stream = io.BytesIO()
    graph.view().export(stream, format="metagraph")
    exported = gstore.proto.MetaGraphDef.FromString(stream.getvalue())
    exported.graph_def.node[5].device = "/cpu:0"
    exported.graph_def.node[6].input[0] = "x"
    exported.signature_def["serve"].method_name = "predict"
    exported.collection_def["losses"].node_list.value.append("x:0")
    assert graph.update(exported)


def test_edits_in_a_function_count_after_it_is_renumbered(memory):
    graph = memory.load("g", with_function())
    with graph.mutate() as m:
        m.function("f").set_op("relu", "Elu")
    kept, fresh = graph.view().to_graph_def(), with_function()
    for each in (kept, fresh):
        each.library.function[0].signature.name = each.node[1].op = "f_2"
    assert_refused(graph, fresh, "'relu'")
    assert graph.update(kept)
    assert_refused(graph.fork("fork"), fresh, "'relu'")


def test_a_fork_whose_origin_is_gone_is_updated_freely_only_if_that_had_no_edits(memory):
    graph = memory.load("g", net())
    graph.update(net("Sign"))
    plain = graph.fork("plain")
    commit(graph, ("remove", "leaf_1"))
    heir = graph.fork("heir")
    memory.drop("g")
    assert plain.update(net())
    assert_refused(heir, net(), "inherited")
    heir.update(net(), discard_edits=True)
    assert heir.update(net("Neg"))


@pytest.mark.filterwarnings("ignore::gstore.GraphWarning")
@pytest.mark.parametrize(
    ("edit", "named"),
    [
        (("rename_output", "output_0", "scores"), "signature"),
        (("remove_signature", "serve"), "signature 'serve'"),
        (("set_variable", "head/bias", [0, 0, 9]), "variable 'head/bias'"),
        (("freeze",), "edits to"),
    ],
)
@pytest.mark.sampled
def test_edits_of_a_keras_model_outlast_files_that_keep_them_or_cannot_hold_them(memory, tmp_path, edit, named):
    graph = memory.load("g", MONDAY)
    commit(graph, edit)
    assert_refused(graph, TUESDAY, named)

    graph.view().export(tmp_path / "out")
    (tmp_path / "out/notes.txt").write_text("checked")
    assert graph.update(tmp_path / "out")
    bare = graph.view().to_graph_def()
    bare.node.append(node("added"))
    assert graph.update(bare, discard_edits=True)
    assert_refused(graph.fork("fork"), TUESDAY, named)

    graph.update(TUESDAY, discard_edits=True)
    assert not graph.diff(None, TUESDAY)
    assert graph.update(MONDAY)


def test_new_weights_may_come_with_an_edited_value_but_not_without_it(memory, tmp_path):
    one = np.float32([1])
    graph = memory.load("g", first_generation(tmp_path / "a", u=one, w=one))
    commit(graph, ("set_variable", "w", [5]))
    assert_refused(graph, first_generation(tmp_path / "b", u=one + 1, w=one), "variable 'w'")
    assert graph.update(first_generation(tmp_path / "c", u=one + 1, w=one * 5))
    assert_refused(graph, first_generation(tmp_path / "d", u=one + 1), "variable 'w'")


@pytest.mark.parametrize("seed", range(15))
@pytest.mark.sampled
def test_an_update_is_refused_exactly_when_it_changes_what_an_edit_set(memory, seed):
    """The model remembers, for each revision, which ops an edit has set, and what a file had there."""
    chance = random.Random(seed)

    def file_of(ops):
        return graph_def(
            *floats(
                "x Placeholder",
                *(f"{name} {op} {source}" for (name, op), source in zip(ops.items(), "xab", strict=True)),
            )
        )

    ops = dict.fromkeys("abc", "Relu")
    graph = memory.load("g", file_of(ops))
    from_file = dict(ops)
    states = {1: (ops, from_file)}
    for step in range(25):
        name, op = chance.choice("abc"), chance.choice(["Relu", "Elu", "Tanh"])
        action = chance.choice(["edit", "edit", "update", "update", "discard", "restore", "fork"])
        if action == "edit":
            commit(graph, ("set_op", name, op))
            ops = ops | {name: op}
        elif action == "restore":
            number = chance.choice(list(states))
            if graph.restore(number):
                ops, from_file = states[number]
        elif action == "fork" and ops == from_file:
            graph, states = graph.fork(f"fork{step}"), {}
        elif action == "update" and op != ops[name] != from_file[name]:
            assert_refused(graph, file_of(ops | {name: op}), repr(name))
        elif action != "fork" and graph.update(file_of(ops | {name: op}), discard_edits=action == "discard"):
            ops = ops | {name: op}
            from_file = ops if action == "discard" else from_file | {name: op}
        states[graph.head] = ops, from_file


def test_the_command_points_to_its_own_option(run, tmp_path):
    (tmp_path / "net.pb").write_bytes(net().SerializeToString())
    run("load net.pb")
    run("set net p --op Elu")
    assert "--discard-edits" in run("load net.pb --update", 1)
    assert run("load net.pb --update --discard-edits --dry-run --json")["diff"]["nodes"]
    assert run("load net.pb --update --discard-edits --json")["revision"] == 3
    assert "goes with --update" in run("load net.pb --as other --discard-edits", 2)


@pytest.fixture
def trained(memory, tmp_path):
    """Return a graph that was loaded from step 1 of a training run, whose step 2 lies beside it."""
    for step in (1, 2):
        (tmp_path / f"net-{step}.meta").write_bytes(meta_graph().SerializeToString())
        write_checkpoint(tmp_path / f"net-{step}", w=np.float32(step))
    return memory.load("g", tmp_path / "net-1.meta", checkpoint=tmp_path / "net-1")


def test_a_later_meta_file_brings_its_checkpoint(trained, tmp_path):
    assert trained.update(tmp_path / "net-2.meta") == 2
    assert checkpoint_of(trained).read("w") == 2


def test_a_meta_graph_without_its_checkpoint_is_refused(trained, tmp_path):
    (tmp_path / "net-2.index").unlink()
    for source in (tmp_path / "net-2.meta", meta_graph(), meta_graph().SerializeToString()):
        with refused("missing_checkpoint", "checkpoint=", "repair=True"):
            trained.update(source)
    with pytest.warns(gstore.GraphWarning, match="kept those weights"):
        trained.update(meta_graph(), repair=True)
    assert checkpoint_of(trained).read("w") == 1


@pytest.mark.parametrize("later", [{"w": [1, 2]}, {"w": [1], "v": [1]}, {"v": [1]}], ids=str)
def test_a_graph_def_with_other_variables_does_not_get_the_old_weights(memory, tmp_path, later):
    graph = memory.load("g", first_generation(tmp_path / "a", w=np.float32([1])))
    other = memory.load("other", first_generation(tmp_path / "b", **{k: np.float32(v) for k, v in later.items()}))
    with refused("missing_checkpoint", "other variables"):
        graph.update(other.view().to_graph_def())


@pytest.mark.filterwarnings("ignore::gstore.GraphWarning")
def test_a_saved_model_without_its_folder_does_not_get_the_old_assets(memory, tmp_path):
    model = write_model(tmp_path / "model", w=np.float32(1))
    shutil.rmtree(model / "variables")
    (model / "assets").mkdir()
    (model / "assets/y").write_text("words")
    graph = memory.load("g", model)
    with refused("missing_asset", "'assets/y'"):
        graph.update((model / "saved_model.pb").read_bytes())
