"""A rebase gives what the same work would give on the new head, or else it conflicts."""

import warnings

import numpy as np
import pytest
from graphs import FLOAT, commit, floats, graph_def, inputs, loop, node, refused
from loaders import assert_same, needs_tensorflow, run_graph, save_function
from nightly_models import constant

import gstore


def net(w=2.0, b=3.0, activation="Relu"):
    """Return a graph that computes activation(x * w + b)."""
    weights = constant("w", np.float32([w])), constant("b", np.float32([b]))
    return graph_def(*weights, *floats("x Placeholder", "mul Mul x w", "add AddV2 mul b", f"y {activation} add"))


@pytest.fixture
def forks(memory):
    origin = memory.load("origin", net())
    return origin, origin.fork("fork")


def value(graph, name):
    return np.asarray(graph.view()[name].attrs["value"]).tolist()


def read(m, name):
    return np.asarray(m.view[name].attrs["value"])


def rebase_preferring(fork, origin, side):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        fork.rebase(origin, prefer=side)
    assert [each.message.fault.kind for each in caught] == (["left_out"] if side == "theirs" else [])


@pytest.mark.parametrize(
    ("ours", "theirs", "field"),
    [
        (("set_op", "y", "Elu"), ("set_op", "y", "Tanh"), "op"),
        (("set_device", "y", "/cpu:0"), ("set_device", "y", "/cpu:1"), "device"),
        (("set_attr", "w", "value", [5.0]), ("set_attr", "w", "value", [7.0]), "attr value"),
        (("set_fanin", "y", 0, "mul"), ("set_fanin", "y", 0, "x"), "input 0"),
        (("set_shape", "x", [1]), ("set_shape", "x", [2]), "attr shape"),
        (("rename", "add", "sum"), ("rename", "add", "total"), "name"),
        (("bypass", "add"), ("set_op", "add", "Sub"), "node"),
        (("build", "new", "Neg", "x"), ("build", "new", "Abs", "x"), "node"),
        (("set_rules", gstore.Rules(deny_ops=["Elu"])), ("set_rules", gstore.Rules(deny_ops=["Abs"])), "rules"),
    ],
)
@pytest.mark.parametrize("side", ["ours", "theirs"])
def test_a_field_that_both_sides_changed_conflicts_until_one_is_preferred(forks, ours, theirs, field, side):
    origin, fork = forks
    if ours[0] == "bypass":
        ours = ("run", [{"do": "rewire", "old": "add", "new": "mul"}, {"do": "remove", "nodes": ["add"]}])
    commit(fork, ours, message="Mine")
    commit(origin, theirs)
    with refused("conflict", "fork@2", "Mine", "prefer=", "skip=[2]") as caught:
        fork.rebase(origin)
    assert [each.field for each in caught.value.conflicts] == [field] and fork.head == 2

    rebase_preferring(fork, origin, side)
    if side == "ours":
        assert not fork.diff(2)
    elif ours[0] != "run":
        assert not fork.diff(None, origin)

    settled = fork.head
    commit(origin, ("add_node", "later", "NoOp"))
    fork.rebase(origin)
    assert [each.name for each in fork.diff(settled).nodes] == ["later"]


def test_the_same_change_on_both_sides_is_no_conflict(forks):
    for graph in forks:
        commit(graph, ("set_op", "y", "Elu"), ("set_attr", "w", "value", [5.0]), ("build", "new", "Neg", "y"))
        commit(graph, ("rename", "add", "sum"))
    origin, fork = forks
    commit(origin, ("set_op", "mul", "Sub"))
    fork.rebase(origin)
    assert not fork.diff(None, origin).significant


def test_a_preferred_value_conflicts_again_when_upstream_changes_it_again(forks):
    origin, fork = forks
    commit(fork, ("set_attr", "w", "value", [5.0]))
    origin.update(net(w=7))
    fork.rebase(origin, prefer="ours")
    origin.update(net(w=8))
    with refused("conflict", "[2", "[5", "[8"):
        fork.rebase(origin)
    fork.revert(3)
    origin.restore(2)
    with refused("conflict", "[7"):
        fork.rebase(origin)


def by_set_fanin(m):
    m.set_fanin("mul", 1, m.build("rounded", "Const", attrs={"value": np.float32([2])}))


def by_rewire(m):
    m.rewire("add", m.build("head", "Mul", "x", m.build("folded", "Const", attrs={"value": np.float32([2])})))


def by_name(m):
    m.remove_node("w")
    m.build("w", "Const", attrs={"value": np.float32([2.5])})


def from_another_value(m):
    m.set_attr("b", "value", read(m, "w") + 1.5)


def beside_the_value(m):
    limit = m.build("limit", "Const", attrs={"value": read(m, "w") * 2})
    m.set_fanin("y", 0, m.build("clipped", "Minimum", "add", limit))


def by_rewrite_function(m):
    def halve(m, match):
        half = m.build("half", "Const", attrs={"value": read(m, match["w"]) / 2})
        return m.build("twice", "Mul", m.build("double", "AddV2", match["x"], match["x"]), half)

    m.rewrite("Mul(x, w := Const())", halve)


@pytest.mark.parametrize(
    "edit", [by_set_fanin, by_rewire, by_name, from_another_value, beside_the_value, by_rewrite_function]
)
def test_a_value_conflicts_when_upstream_changed_what_it_replaces_or_came_from(forks, edit):
    origin, fork = forks
    with fork.mutate() as m:
        edit(m)
    origin.update(net(activation="Tanh"))
    fork.rebase(origin)
    assert [each.name for each in fork.diff(2).nodes] == ["y"]

    origin.update(net(w=7, activation="Tanh"))
    with refused("conflict", "'w'", "[7"):
        fork.rebase(origin)
    rebase_preferring(fork, origin, "theirs")
    for graph in forks:
        commit(graph, ("extract", ["y"]))
    assert not fork.diff(None, origin)


def test_edits_that_hold_no_stale_value_follow_a_retrained_model(forks):
    origin, fork = forks
    with fork.mutate() as m:
        assert m.view["w"].attrs["value"].shape.dims == (1,)
        m.rewire("add", m.build("scaled", "Mul", "add", m.build("factor", "Const", attrs={"value": 0.5})))
        m.rewrite("AddV2(x, b := Const())", lambda m, match: m.build("minus", "Sub", match["x"], match["b"]))
        assert read(m, "w") == 2
        m.rename("w", "weight")
    origin.update(net(w=7, b=8))
    fork.rebase(origin)
    assert (value(fork, "weight"), value(fork, "b"), value(fork, "factor")) == ([7], [8], 0.5)
    assert fork.view()["add"].op == "Sub"


def test_what_was_read_stays_in_the_log_through_a_reset_and_a_script(forks):
    origin, fork = forks
    with fork.mutate() as m:
        m.set_op("y", "Elu")
        doubled = read(m, "w") * 2
        m.set_op("y", "Tanh")
        m.reset()
        m.set_attr("b", "value", doubled + read(m, "b"))
    [edit] = fork.revision().edits
    assert edit["read"] == [{"node": "w", "function": ""}]
    commit(origin, ("run", [edit]))
    assert origin.revision().edits == [edit]


@pytest.mark.parametrize(
    ("change", "words"),
    [(("set_op", "add", "Mul"), "now matches 'add'"), (("set_op", "mul", "Sub"), "no longer matches 'mul'")],
)
def test_a_rewrite_function_conflicts_when_its_pattern_has_other_matches(forks, change, words):
    origin, fork = forks
    with fork.mutate() as m:
        m.rewrite("Mul(a, b)", lambda m, match: m.build("quotient", "Div", match["a"], match["b"]))
    commit(origin, change)
    with refused("conflict", words):
        fork.rebase(origin)


def test_an_added_node_replaces_only_the_node_that_it_replaced_before(forks):
    origin, fork = forks
    commit(fork, ("build", "y", "Elu", "add"), ("build", "new", "Neg", "x"), overwrite=True)
    commit(origin, ("build", "new", "Abs", "x"))
    with refused("conflict", "'new'", "ours Neg, theirs Abs"):
        fork.rebase(origin)
    rebase_preferring(fork, origin, "theirs")
    assert (fork.view()["y"].op, fork.view()["new"].op) == ("Elu", "Abs")


def test_an_edit_of_a_node_that_is_gone_gives_way_only_to_theirs(forks):
    origin, fork = forks
    commit(fork, ("set_op", "y", "Elu"), ("set_op", "mul", "Sub"))
    commit(origin, ("remove", "y"))
    with refused("conflict", "no longer applies"):
        fork.rebase(origin, prefer="ours")
    rebase_preferring(fork, origin, "theirs")
    assert "y" not in fork.view() and fork.view()["mul"].op == "Sub"


def test_an_edit_follows_a_replaced_node_and_not_a_later_namesake(forks):
    origin, fork = forks
    commit(fork, ("set_device", "y", "/cpu:0"))
    commit(origin, ("remove_node", "y"), ("build", "y", "Tanh", "add"))
    fork.rebase(origin)
    assert (fork.view()["y"].op, fork.view()["y"].device) == ("Tanh", "/cpu:0")
    commit(origin, ("remove", "y"))
    commit(origin, ("build", "y", "Relu", "x"))
    with refused("conflict", "nothing is like"):
        fork.rebase(origin)


@pytest.mark.parametrize("side", ["ours", "theirs"])
def test_a_picked_revision_conflicts_with_the_sides_that_a_user_means(forks, side):
    origin, fork = forks
    sibling = origin.fork("sibling")
    commit(sibling, ("set_op", "y", "Elu"))
    fork.cherry_pick(sibling)
    commit(origin, ("set_op", "y", "Tanh"))
    with refused("conflict", "ours Elu, theirs Tanh"):
        fork.rebase(origin)
    fork.rebase(origin, prefer=side)
    commit(origin, ("set_op", "mul", "Sub"))
    fork.rebase(origin)
    assert (fork.view()["y"].op, fork.view()["mul"].op) == ("Elu" if side == "ours" else "Tanh", "Sub")


def test_names_inside_attributes_are_translated(memory):
    def model(number):
        return graph_def(*floats("x Placeholder", f"a_{number} Neg x", "b Neg x"), *loop(f"loop_{number}", "x"))

    origin = memory.load("origin", model(1))
    fork = origin.fork("fork")
    with fork.mutate(check=False) as m:
        m.set_attr("b", "_class", [b"loc:@a_1"])
        m.add_node(node("c Neg x", T=FLOAT, _class={"list": {"s": [b"loc:@a_1"]}}))
        m.build("into_loop", "Enter", "b", attrs={"frame_name": "loop_1", "is_constant": True})
    origin.update(model(2))
    fork.rebase(origin)
    view = fork.view()
    assert view["b"].attrs["_class"] == view["c"].attrs["_class"] == [b"loc:@a_2"]
    assert view["into_loop"].attrs["frame_name"] == b"loop_2"


def test_an_edit_that_upstream_has_picked_is_not_made_twice(forks):
    origin, fork = forks
    commit(fork, ("rewrite", "Relu(x)", "Relu(Neg(x))"))
    commit(fork, ("set_op", "mul", "Sub"))
    origin.cherry_pick(fork, 2)
    commit(origin, ("set_op", "add", "Maximum"))
    fork.rebase(origin)
    assert len(fork.view().find(op="Neg")) == 1 and fork.revision().edits[0]["replayed"] == ["fork@3"]
    origin.revert(2)
    fork.rebase(origin)
    assert len(fork.view().find(op="Neg")) == 1


@pytest.mark.parametrize("undo", [lambda fork: fork.revert(3), lambda fork: fork.restore(2)])
def test_a_rebase_that_was_undone_counts_for_nothing(forks, undo):
    origin, fork = forks
    commit(fork, ("set_op", "y", "Elu"))
    commit(origin, ("set_op", "mul", "Sub"))
    fork.rebase(origin)
    undo(fork)
    assert [each.name for each in origin.preview.merge(fork).nodes] == ["y"]
    fork.rebase(origin)
    assert not fork.diff(3)


def test_a_rebase_can_go_back_to_an_earlier_night(forks):
    origin, fork = forks
    commit(fork, ("set_op", "y", "Elu"))
    origin.update(net(w=7))
    origin.update(net(w=8))
    fork.rebase(origin)
    fork.rebase("origin@2")
    assert value(fork, "w") == [7]
    assert [each.name for each in origin.preview.merge(fork).nodes] == ["y"]
    fork.rebase(origin)
    assert not fork.diff(3)


def test_a_siblings_edits_stay_until_they_are_skipped_and_can_then_be_merged(memory, forks):
    origin, fork = forks
    sibling = origin.fork("sibling")
    commit(fork, ("set_op", "y", "Elu"))
    commit(sibling, ("set_op", "mul", "Sub"))
    fork.rebase(sibling)
    origin.update(net(w=7))
    fork.rebase(origin)
    assert (fork.view()["y"].op, fork.view()["mul"].op, value(fork, "w")) == ("Elu", "Sub", [7])
    fork.rebase(origin, skip=[3])
    assert fork.view()["mul"].op == "Mul"
    merge = fork.merge(sibling)
    fork.rebase(origin, skip=[merge])
    assert fork.view()["mul"].op == "Mul"
    fork.merge(sibling)
    assert fork.view()["mul"].op == "Sub"


def test_the_edits_of_a_dropped_sibling_are_not_lost_in_silence(memory, forks):
    origin, fork = forks
    commit(origin.fork("sibling"), ("set_op", "mul", "Sub"))
    fork.rebase("sibling")
    memory.drop("sibling")
    origin.update(net(w=7))
    with refused("dropped", "merge instead"):
        fork.rebase(origin)


def test_the_result_is_checked_like_any_commit(forks):
    origin, fork = forks
    commit(fork, ("build", "late", "Neg", "y"))
    origin.merge(fork)
    commit(fork, ("add_control", "w", "b"))
    commit(origin, ("add_control", "b", "w"))
    with refused("cycle"):
        fork.rebase(origin)
    fork.rebase(origin, check=False)
    assert inputs(fork.view())["w"] == "^b"


@needs_tensorflow
def test_a_variable_conflicts_and_a_mended_fault_does_not_warn(memory, tmp_path):
    def export(name, scale, shift):
        weights = {"scale": np.float32([scale]), "shift": np.float32([shift]), "unused": np.float32([1])}
        return save_function(tmp_path / name, lambda m, x: {"y": x * m.scale + m.shift}, ("x", [1]), **weights)

    nightly = memory.load("nightly", export("monday", 2, 3))
    fork = nightly.fork("fork")
    with pytest.warns(gstore.GraphWarning, match="NaN"):
        commit(fork, ("set_variable", "unused", [np.nan]))
    with fork.mutate() as m:
        m.set_variable("unused", [0])
        m.set_variable("shift", m.view.variables["scale"])
    nightly.update(export("tuesday", 2, 3))
    commit(nightly, ("rename_output", "y", "scores"))
    fork.rebase(nightly)
    commit(nightly, ("set_variable", "scale", [5]))
    with refused("conflict", "computed from 'scale'"):
        fork.rebase(nightly)
    commit(nightly, ("set_variable", "scale", [2]), ("set_variable", "shift", [9]))
    with refused("conflict", "the value of 'shift'"):
        fork.rebase(nightly)
    rebase_preferring(fork, nightly, "theirs")
    assert_same(run_graph(fork, {"x": np.float32([1])}), {"scores": np.float32([11])})


@needs_tensorflow
def test_keys_that_an_export_has_renumbered_are_translated(memory, tmp_path):
    def export(first):
        specs = [(f"keras_tensor_{number}", [1]) for number in (first, first + 1)]
        return save_function(tmp_path / str(first), lambda m, a, b: {f"dense_{first}": a - m.w * b}, *specs, w=weight)

    weight = np.float32([2])
    nightly = memory.load("nightly", export(8))
    fork = nightly.fork("fork")
    source = graph_def(node("raw Placeholder", dtype=FLOAT), *floats("fixed Neg raw"))
    with fork.mutate() as m:
        m.rename_output("dense_8", "y")
        m.splice(source, "pre", connect={"keras_tensor_9": "pre/fixed"})
        m.rename_input("keras_tensor_8", "a")
    for first in (9, 99):
        weight += 1
        nightly.update(export(first))
        fork.rebase(nightly)
        assert_same(run_graph(fork, {"a": np.float32([1]), "raw": np.float32([10])}), {"y": 1 + weight * 10})
