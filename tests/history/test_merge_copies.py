"""A merge in which one side has cloned, inlined, frozen or folded what the other side has changed."""

import numpy as np
import pytest
from bodies import typed
from calls import call, chain, function, model
from graphs import FLOAT, commit, graph_def, node, refused
from loaders import MONDAY, TUESDAY
from variable_models import first_generation

from gstore.analysis.shapes.inference import Inference
from gstore.core import tensor
from gstore.edit.review import findings


def forks(memory, source):
    ours = memory.load("ours", source)
    return ours, ours.fork("theirs")


def edit_function(graph, name, *edits):
    with graph.mutate() as m:
        for verb, *arguments in edits:
            getattr(m.function(name), verb)(*arguments)


def constant(name, value):
    return node(f"{name} Const", dtype=FLOAT, value={"tensor": tensor.from_array(np.float32(value))})


def assert_only_a_whole_model_resolves(ours, theirs, *words):
    """Assert that the graphs conflict either way round, even unchecked, and that `prefer` gives one of the two."""
    for number, (one, other) in enumerate([(ours, theirs), (theirs, ours)]):
        with refused("conflict", *words):
            one.merge(other, check=False)
        for prefer, wanted in [("ours", one), ("theirs", other)]:
            merged = one.fork(f"{prefer}{number}")
            merged.merge(other, prefer)
            diff = merged.diff(None, wanted)
            assert not diff.nodes and not diff.variables and all("order" in str(each) for each in diff.other)


INNER = function("inner", "a Placeholder", "act Relu a", "out Neg act", y="out")
TWO_CALLS = model([call("one x", "inner"), call("two x", "inner")], INNER, first="one:0", second="two:0")


def test_new_nodes_and_names_reach_a_clone(memory):
    ours, theirs = forks(memory, TWO_CALLS)
    commit(ours, ("add_output", "h", "act", "first"))
    edits = ("rename", "act", "relu"), ("build", "soft", "Tanh", "relu"), ("set_fanin", "out", 0, "soft")
    edit_function(theirs, "inner", *edits)
    ours.merge(theirs)
    commit(theirs, ("add_output", "h", "relu", "first"))
    assert not ours.diff(None, theirs).significant
    assert [each.name for each in ours.view().flatten("first").find(op="Tanh")] == ["soft"]
    memory.verify()


def test_removing_a_node_that_a_clone_returns_conflicts(memory):
    ours, theirs = forks(memory, TWO_CALLS)
    commit(ours, ("add_output", "h", "act", "first"))
    edit_function(theirs, "inner", ("set_fanin", "out", 0, "a"), ("remove", "act"))
    assert_only_a_whole_model_resolves(ours, theirs, "cloned it")


def test_an_edit_of_an_inlined_function_conflicts_although_the_function_stays(memory):
    source = model([call("one x", "inner")], INNER, serve="one:0")
    source.meta_info_def.function_aliases["inner"] = "kept"
    ours, theirs = forks(memory, source)
    commit(ours, ("inline",))
    edit_function(theirs, "inner", ("set_op", "act", "Elu"))
    assert "inner" in ours.view().functions
    assert_only_a_whole_model_resolves(ours, theirs, "inlined it")


def test_removing_one_call_does_not_conflict_with_an_edit_of_the_function(memory):
    ours, theirs = forks(memory, TWO_CALLS)
    commit(ours, ("remove_signature", "second"))
    assert "two" not in ours.view()
    edit_function(theirs, "inner", ("set_op", "act", "Elu"))
    ours.merge(theirs)
    assert ours.view().functions["inner"]["act"].op == "Elu"


@pytest.mark.parametrize("copying", ["inline", "freeze"])
def test_an_edit_of_a_keras_model_that_the_other_side_has_inlined_or_frozen_conflicts(memory, copying):
    ours, theirs = forks(memory, MONDAY)
    origin = ours.view().flatten()["flowers/embed/Tanh"].origin
    edit_function(ours, origin.function, ("set_op", origin.name, "Sigmoid"))
    commit(theirs, (copying,))
    assert_only_a_whole_model_resolves(ours, theirs, "inlined it")


@pytest.mark.parametrize("edit", [("freeze",), ("add_output", "embedding", "flowers/embed/Tanh")])
@pytest.mark.sampled
def test_one_sides_functions_never_get_the_weights_of_the_others_export(memory, edit):
    ours, theirs = forks(memory, MONDAY)
    commit(ours, edit)
    theirs.update(TUESDAY)
    assert_only_a_whole_model_resolves(ours, theirs)


def test_a_freeze_conflicts_with_a_new_value(memory):
    ours, theirs = forks(memory, MONDAY)
    commit(ours, ("freeze",))
    commit(theirs, ("set_variable", "head/bias", [0, 0, 99]))
    assert_only_a_whole_model_resolves(ours, theirs, "head/bias")


def test_weights_of_another_width_are_not_mixed_with_retrained_ones(memory, tmp_path):
    def export(name, u, v):
        return first_generation(tmp_path / name, u=np.float32(u), v=np.float32(v))

    ours, theirs = forks(memory, export("first", [1], [2]))
    ours.update(export("wider", [3, 3], [4]))
    theirs.update(export("retrained", [5], [6]))
    assert_only_a_whole_model_resolves(ours, theirs)


SHARED = [
    *(typed("x Placeholder"), constant("k", 2), typed("twice AddV2 k k"), typed("minus Neg twice")),
    *(typed("y Mul x minus"), typed("z Mul x k"), typed("out Relu y")),
]


def test_a_new_value_conflicts_with_a_fold_of_the_old_one_although_the_constant_stays(memory):
    ours, theirs = forks(memory, graph_def(*SHARED))
    commit(ours, ("fold_constants",))
    commit(theirs, ("set_attr", "k", "value", np.float32(3)))
    assert "k" in ours.view()
    assert_only_a_whole_model_resolves(ours, theirs, "folded it")


def test_a_fold_merges_with_an_edit_of_what_it_did_not_fold(memory):
    ours, theirs = forks(memory, graph_def(*SHARED))
    commit(ours, ("fold_constants",))
    commit(theirs, ("set_op", "y", "AddV2"), ("set_shape", "x", [2]))
    ours.merge(theirs)
    assert (ours.view()["y"].op, ours.view()["minus"].op) == ("AddV2", "Const")


def test_a_new_shape_conflicts_with_a_fold_of_the_old_one(memory):
    x = typed("x Placeholder", shape={"shape": {"dim": [{"size": 2}]}})
    size = node("size Size a", T=FLOAT, out_type={"type": 3})
    ours, theirs = forks(memory, graph_def(x, typed("a Relu x"), size, typed("n Cast size"), typed("y Mul a n")))
    commit(ours, ("fold_constants",))
    commit(theirs, ("set_op", "a", "Elu"))
    assert "Size" not in [each.op for each in ours.view().values()] and ours.preview.merge(theirs)
    commit(theirs, ("set_shape", "x", [3]))
    assert_only_a_whole_model_resolves(ours, theirs, "folded it")


@pytest.mark.parametrize(
    "edit", [("set_attr", "w", "value", np.ones((1, 1, 1, 1), np.float32)), ("set_attr", "y", "epsilon", 0.5)]
)
def test_a_folded_batch_norm_is_never_half_undone(memory, edit):
    convolution = typed("conv Conv2D x w", strides={"list": {"i": [1] * 4}}, padding={"s": b"SAME"})
    norm = typed("y FusedBatchNormV3 conv s s s s", U=FLOAT, is_training={"b": False})
    nodes = typed("x Placeholder"), constant("w", [[[[3]]]]), constant("s", [4]), convolution, norm
    ours, theirs = forks(memory, graph_def(*nodes))
    commit(ours, ("fold_batch_norms",))
    commit(theirs, edit)
    assert_only_a_whole_model_resolves(ours, theirs, "folded it")


def count_calls(monkeypatch, owner, name):
    """Return a list that gains an entry for each call of a function."""
    calls, original = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *arguments: calls.append(name) or original(*arguments))
    return calls


def test_a_merge_infers_each_of_many_nested_functions_a_few_times_and_is_checked_once(memory, monkeypatch):
    depth = 40
    ours, theirs = forks(memory, chain(depth, 1))
    commit(ours, ("set_device", "x", "/cpu:0"))
    with theirs.mutate() as m:
        for level in range(1, depth):
            body = m.function(f"f{level}")
            body.build("more", "Neg", "a")
            body.set_fanin("c0", 0, "more")
    passes = count_calls(monkeypatch, Inference, "_plan")
    checks = count_calls(monkeypatch, findings, "check_change")
    ours.merge(theirs)
    assert len(passes) < 12 * depth and len(checks) == 1


def test_a_rebase_never_settles_a_merged_freeze_with_the_older_weights(memory):
    nightly, fork = forks(memory, MONDAY)
    frozen = nightly.fork("frozen")
    commit(frozen, ("freeze",))
    merge = fork.merge(frozen)
    nightly.update(TUESDAY)
    with refused("conflict", "whole model", f"skip=[{merge}]"):
        fork.rebase(nightly, prefer="ours")
    fork.rebase(nightly, skip=[merge])
    assert not fork.diff(None, nightly).significant
