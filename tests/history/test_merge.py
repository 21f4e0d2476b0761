"""Merging and cherry-picking, case by case."""

import pickle
import random

import numpy as np
import pytest
from bodies import typed
from graphs import EXAMPLE, commit, graph_def, inputs, located, meta_graph, refused
from loaders import IMAGES, MONDAY, TUESDAY, assert_same, needs_tensorflow, run_folder, run_graph
from nightly_models import Export, random_layer, random_recipe
from released import exported_bytes, open_released_store
from variable_models import first_generation

import gstore
from gstore import Conflict

CHAIN = ["x Placeholder", "a Neg x", "b Relu a", "c Neg x"]


@pytest.fixture
def forks(store):
    ours = store.load("ours", graph_def(*map(typed, CHAIN)))
    return ours, ours.fork("theirs")


@pytest.fixture
def pair(memory):
    def make(*specs):
        ours = memory.load(
            f"g{len(memory)}", graph_def(*(typed(each) if isinstance(each, str) else each for each in specs or CHAIN))
        )
        return ours, ours.fork(f"{ours.name}-fork")

    return make


def add(name, op, *reads):
    return "add_node", name, op, reads, "", {"T": gstore.DType.FLOAT}


def conflicts(ours, theirs):
    head = ours.head
    with refused("conflict") as caught:
        ours.merge(theirs)
    assert ours.head == head
    return caught.value.conflicts


def test_changes_to_other_fields_of_one_node_combine(store, forks):
    ours, theirs = forks
    commit(ours, ("set_device", "b", "/cpu:0"), author="ada")
    commit(theirs, ("set_op", "b", "Tanh"), author="bob", message="Softer")
    assert ours.merge(theirs, author="cy") == 3
    assert (ours.view()["b"].op, ours.view()["b"].device) == ("Tanh", "/cpu:0")
    entry = ours.revision()
    assert (entry.merged, entry.author, entry.edits[0]["digest"]) == ("theirs@2", "cy", theirs.revision().digest)
    assert ours.merge(theirs) is None
    assert theirs.merge(ours) == 3 and not ours.diff(None, theirs)
    assert ours.merge(theirs) is None
    store.verify()


def test_blame_names_each_author_even_after_a_drop_and_a_second_merge(memory, pair):
    ours, theirs = pair()
    third = theirs.fork("third")
    commit(theirs, ("set_op", "b", "Tanh"), author="bob", message="Softer")
    commit(third, ("set_device", "b", "/cpu:0"), ("set_device", "a", "/cpu:0"), author="cy")
    theirs.merge(third)
    commit(ours, ("set_fanin", "b", 0, "c"), author="ada")
    ours.merge(theirs)
    memory.drop(theirs.name)
    memory.drop("third")
    blamed = ours.blame("b")
    assert [blamed[field].revision.author for field in ("op", "device", "input 0")] == ["bob", "cy", "ada"]
    assert (blamed["op"].revision.number, blamed["op"].revision.message) == (3, "Softer")
    assert (blamed["device"].source, blamed["input 0"].source) == ("third@2", None)


@pytest.mark.parametrize("is_swapped", [False, True])
def test_a_new_consumer_and_a_colocation_follow_a_rename(pair, is_swapped):
    one, other = pair()
    commit(one, ("rename", "a", "hidden"))
    commit(other, add("d", "Neg", "a"), ("add_node", located("e Neg x", "a")), ("add_control", "c", "a"))
    ours, theirs = (other, one) if is_swapped else (one, other)
    ours.merge(theirs)
    assert inputs(ours.view()) == {"x": "", "hidden": "x", "b": "hidden", "c": "x ^hidden", "d": "hidden", "e": "x"}
    assert ours.view()["e"].attrs["_class"] == [b"loc:@hidden"]


def test_exchanged_names_keep_their_nodes(pair):
    ours, theirs = pair()
    commit(ours, ("rename", "a", "t"), ("rename", "c", "a"), ("rename", "t", "c"))
    commit(theirs, ("set_op", "a", "Tanh"), add("d", "Neg", "a"))
    ours.merge(theirs)
    assert (ours.view()["c"].op, ours.view()["d"].inputs, ours.view()["b"].inputs) == ("Tanh", ("c",), ("c",))


def test_a_signature_follows_renames_from_both_sides(memory):
    ours = memory.load("ours", meta_graph())
    theirs, both = ours.fork("theirs"), ours.fork("both")
    commit(ours, ("rename", "x", "fed"))
    commit(theirs, ("rename", "y", "result"))
    commit(both, ("rename", "x", "fed"), ("rename", "y", "result"))
    ours.merge(theirs)
    assert not ours.diff(None, both)


def test_every_conflict_is_listed_with_its_three_values(pair):
    ours, theirs = pair()
    commit(ours, ("set_op", "b", "Elu"), ("set_fanin", "c", 0, "a"), ("rename", "x", "fed"), add("n", "Neg", "a"))
    commit(theirs, ("set_op", "b", "Tanh"), ("set_fanin", "c", 0, "b"), ("rename", "x", "input"), add("n", "Relu", "a"))
    found = conflicts(ours, theirs)
    assert found == [
        Conflict("", "x", "name", "x", "fed", "input"),
        Conflict("", "b", "op", "Relu", "Elu", "Tanh"),
        Conflict("", "c", "input 0", "x", "a", "b"),
        Conflict("", "n", "node", None, "Neg(a)", "Relu(a)"),
    ]
    assert pickle.loads(pickle.dumps(gstore.ConflictError(conflicts=found))).conflicts == found
    ours.merge(theirs, prefer="theirs")
    assert not ours.diff(None, theirs)


CLASHES = {
    "removal and new use": ([("remove", "b", "a")], [add("d", "Neg", "b"), add("e", "Neg", "d")], "node"),
    "removal and change": ([("remove", "b")], [("set_op", "b", "Tanh")], "node"),
    "removal and rename": ([("remove", "b")], [("rename", "b", "out")], "node"),
    "removal and colocation": ([("remove", "b")], [("add_node", located("e Neg x", "b"))], "node"),
    "one name": ([("rename", "a", "n")], [("rename", "c", "n")], "name"),
    "one name for an old node and a new": ([("rename", "a", "n")], [add("n", "Neg", "x")], "name"),
    "cycle": ([("set_fanin", "a", 0, "c")], [("set_fanin", "c", 0, "b")], "cycle"),
    "types": (
        [("set_op", "b", "IsNan")],
        [add("d", "Neg", "b")],
        "type mismatch",
    ),
}


@pytest.mark.parametrize("is_swapped", [False, True])
@pytest.mark.parametrize("clash", CLASHES)
@pytest.mark.sampled
def test_changes_that_are_valid_only_apart_conflict_and_prefer_resolves_them(pair, clash, is_swapped):
    *edits, field = CLASHES[clash]
    for prefer in ("ours", "theirs"):
        ours, theirs = pair()
        for graph, own in zip((theirs, ours) if is_swapped else (ours, theirs), edits, strict=True):
            commit(graph, *own)
        commit(ours, ("set_device", "x", "/cpu:0"))
        commit(theirs, add("unrelated", "Neg", "x"))
        assert [conflict.field for conflict in conflicts(ours, theirs)] == [field]
        preferred = inputs((ours if prefer == "ours" else theirs).view())
        assert ours.merge(theirs, prefer=prefer)
        merged = ours.view()
        assert merged.check() == [] and merged["x"].device and "unrelated" in merged
        assert preferred.items() <= inputs(merged).items()
        assert ours.merge(theirs) is None


@pytest.mark.slow
def test_a_large_graph_is_checked_around_the_changes(pair):
    ours, theirs = pair(*CHAIN, *(f"n{at} Neg x" for at in range(50_000)))
    commit(ours, ("set_fanin", "a", 0, "c"), ("set_op", "n0", "IsNan"), ("set_fanin", "n5", 0, "n6"))
    commit(theirs, ("set_fanin", "n7", 0, "n5"))
    assert ours.preview.merge(theirs).stat()["changed"] == 1
    commit(theirs, ("set_fanin", "c", 0, "b"), add("d", "Neg", "n0"))
    assert sorted(conflict.field for conflict in conflicts(ours, theirs)) == ["cycle", "type mismatch"]


def test_a_resolved_conflict_does_not_come_up_again(pair):
    ours, theirs = pair()
    commit(ours, ("set_op", "b", "Elu"))
    commit(theirs, ("set_op", "b", "Tanh"))
    assert ours.merge(theirs, prefer="ours") == 3 and not ours.diff(2, 3)
    commit(theirs, ("set_device", "b", "/cpu:0"))
    ours.merge(theirs)
    assert (ours.view()["b"].op, ours.view()["b"].device) == ("Elu", "/cpu:0")
    with refused("bad_choice", "mine"):
        ours.merge(theirs, prefer="mine")


def test_a_merged_node_keeps_its_identity_through_later_renames(pair):
    ours, theirs = pair()
    commit(theirs, add("d", "Neg", "a"))
    ours.merge(theirs)
    commit(ours, ("rename", "d", "mine"))
    commit(theirs, ("set_op", "d", "Tanh"))
    ours.merge(theirs)
    assert ours.view()["mine"].op == "Tanh" and "d" not in ours.view()


def test_a_merge_takes_their_node_order(pair):
    ours, theirs = pair("b Relu a", "a Neg x", "x Placeholder")
    commit(theirs, ("sort",))
    commit(ours, add("d", "Neg", "b"))
    ours.merge(theirs)
    assert list(ours.view()) == ["x", "a", "b", "d"]


@pytest.mark.parametrize("later", [False, True])
def test_forks_know_each_other_after_their_origin_is_dropped_and_its_name_reused(memory, later):
    origin = memory.load("origin", graph_def(*map(typed, CHAIN)))
    ours = origin.fork("ours")
    if later:
        commit(origin, ("set_device", "x", "/cpu:0"))
    theirs = origin.fork("theirs")
    memory.drop("origin")
    stranger = memory.load("origin", graph_def(*map(typed, CHAIN)))
    commit(ours, ("rename", "b", "out"))
    commit(theirs, ("set_op", "b", "Tanh"))
    ours.merge(theirs)
    assert (ours.view()["out"].op, bool(ours.view()["x"].device)) == ("Tanh", later)
    with refused("unrelated", "no history in common"):
        ours.merge(stranger)


def test_a_fork_of_a_dropped_fork_can_be_merged(memory, pair):
    ours, middle = pair()
    commit(middle, ("set_op", "b", "Tanh"))
    theirs = middle.fork("theirs")
    memory.drop(middle.name)
    commit(theirs, ("set_op", "c", "Relu"))
    commit(ours, ("set_op", "a", "Elu"))
    ours.merge("theirs")
    assert [node.op for node in ours.view().values()] == ["Placeholder", "Elu", "Tanh", "Relu"]


def test_a_fork_of_release_1_0_can_be_merged(tmp_path):
    with open_released_store(tmp_path) as store:
        [theirs] = [graph for graph in store.values() if graph.forked_from]
        origin, _, revision = theirs.forked_from.partition("@")
        ours = store[origin].fork("ours", revision)
        commit(ours, ("add_node", "mine", "NoOp"))
        commit(theirs, ("add_node", "yours", "NoOp"))
        ours.merge(theirs, check=False)
        assert [(node.kind, node.name) for node in ours.diff(theirs).nodes] == [("added", "mine")]


def test_a_graph_of_another_store_must_be_pulled_first(pair):
    ours, _ = pair()
    with gstore.open(":memory:") as other, refused("no_graph", "another store", "pull"):
        ours.merge(other.load("g", EXAMPLE))


def values(graph):
    return {name: variable.numpy().tolist() for name, variable in graph.view().variables.items()}


def test_variables_merge_by_tensor(store, tmp_path):
    def model(name, **numbers):
        return first_generation(tmp_path / name, **{key: np.float32([each]) for key, each in numbers.items()})

    ours = store.load("ours", model("first", u=1, v=2, w=3))
    theirs = ours.fork("theirs")
    ours.update(model("mine", u=10, v=2, w=3))
    theirs.update(model("yours", u=1, v=20, w=3))
    ours.merge(theirs)
    assert values(ours) == {"u": [10], "v": [20], "w": [3]}
    commit(ours, ("set_variable", "w", [30]))
    theirs.update(model("wider", t=0, u=1, v=21, w=31))
    assert [(each.node, each.field) for each in conflicts(ours, theirs)] == [("w", "value")]
    ours.merge(theirs, prefer="ours")
    assert values(ours) == {"t": [0], "u": [10], "v": [21], "w": [30]}


@pytest.mark.parametrize("is_swapped", [False, True])
@pytest.mark.sampled
def test_a_body_edit_and_a_new_value_merge_with_renumbered_exports(memory, tmp_path, is_swapped):
    chance = random.Random(1)
    recipe = random_recipe(chance)
    recipe.signatures = ["serving_default"]
    first = Export(recipe, tmp_path / "first", chance)
    nightly = memory.load("nightly", first.folder)
    edited = nightly.fork("edited")
    layer = recipe.layers[0]
    function, name = edited.view().flatten()[f"{first.model}/{first.scopes[layer]}/MatMul"].origin
    with edited.mutate() as m:
        m.function(function).set_attr(name, "transpose_b", True)
        m.set_variable(f"{first.scopes[layer]}/bias", layer.bias + 1)
    for night in range(3):
        recipe.layers.insert(0 if night else 3, random_layer(chance, "dense", []))
        nightly.update(Export(recipe, tmp_path / f"night{night}", chance).folder)
        merged = nightly.fork(f"merged{night}") if is_swapped else edited
        merged.merge(edited if is_swapped else nightly)
        diff = merged.diff(nightly).significant
        assert [change.field for node in diff.nodes for change in node.changes] == ["attr transpose_b"]
        assert [variable.largest_change for variable in diff.variables] == [1] and not diff.other
        assert set(merged.view().functions) == set(nightly.view().functions)
    memory.verify()


def test_a_frozen_fork_conflicts_with_new_weights(memory):
    nightly = memory.load("nightly", MONDAY)
    frozen = nightly.fork("frozen")
    commit(frozen, ("freeze",))
    nightly.update(TUESDAY)
    assert {"head/kernel", "head/bias"} <= {conflict.node for conflict in conflicts(frozen, nightly)}


@needs_tensorflow
def test_edits_of_different_signatures_merge_and_both_loaders_agree(memory):
    ours = memory.load("ours", MONDAY)
    theirs = ours.fork("theirs")
    commit(ours, ("rename_output", "output_0", "scores"))
    commit(theirs, ("remove_signature", "serve"))
    ours.merge(theirs)
    assert_same(run_graph(ours, IMAGES), {"scores": run_folder(MONDAY, IMAGES)["output_0"]})
    assert "serve" not in ours.view().signature_defs


@needs_tensorflow
@pytest.mark.parametrize(("prefer", "keys"), [("ours", ["scores"]), ("theirs", ["embedding", "output_0"])])
def test_an_interface_that_both_changed_comes_whole_from_the_preferred_side(memory, prefer, keys):
    ours = memory.load("ours", MONDAY)
    theirs = ours.fork("theirs")
    commit(ours, ("rename_output", "output_0", "scores"), ("set_variable", "head/bias", [0, 0, 99]))
    commit(theirs, ("add_output", "embedding", "flowers/embed/Tanh"))
    assert "signature 'serving_default'" in [conflict.field for conflict in conflicts(ours, theirs)]
    ours.merge(theirs, prefer=prefer)
    served = run_graph(ours, IMAGES)
    assert sorted(served) == keys and served[keys[-1]].argmax(1).tolist() == [2, 2]


def test_a_cherry_pick_takes_one_revision_with_its_message_and_author(forks):
    ours, theirs = forks
    commit(theirs, ("rename", "b", "out"), ("set_op", "a", "Elu"))
    commit(theirs, ("set_op", "out", "Tanh"), add("d", "Neg", "out"), author="bob", message="Softer")
    assert ours.cherry_pick(theirs, 3, author="ada") == 2
    assert (ours.view()["a"].op, ours.view()["b"].op, ours.view()["d"].inputs) == ("Neg", "Tanh", ("b",))
    entry = ours.revision()
    assert (entry.author, entry.message, entry.edits[0]["picked_by"], entry.merged) == ("bob", "Softer", "ada", None)
    assert ours.cherry_pick(theirs, 3) is None
    ours.merge(theirs)
    assert exported_bytes(ours.view()) == exported_bytes(theirs.view())
    with refused("no_revision", "no change to pick"):
        ours.cherry_pick(theirs, 1)


def test_a_cherry_pick_does_not_overwrite_our_own_edit(pair):
    ours, theirs = pair()
    commit(ours, ("set_op", "b", "Elu"))
    commit(theirs, ("set_op", "b", "Tanh"))
    with refused("conflict", "base Relu, ours Elu, theirs Tanh"):
        ours.cherry_pick(theirs, 2)


def test_a_cherry_pick_from_an_unrelated_graph_finds_its_nodes_by_matching(memory):
    ours = memory.load("ours", graph_def(*map(typed, ["x Placeholder", "dense_4 Relu x"])))
    theirs = memory.load("theirs", graph_def(*map(typed, ["x Placeholder", "dense Relu x"])))
    commit(theirs, add("d", "Neg", "dense"))
    ours.cherry_pick("theirs@2")
    assert ours.view()["d"].inputs == ("dense_4",)
