"""Edits that can be made, but probably not as they were meant, warn or are refused."""

import numpy as np
import pytest
from graphs import EXAMPLE, commit, refused
from loaders import MONDAY, TUESDAY, needs_tensorflow, save_function
from serving_models import placeholder

import gstore


@needs_tensorflow
def test_another_length_warns_where_a_loop_or_a_reshape_holds_the_old_one(memory, tmp_path):
    import tensorflow as tf

    def compute(_, steps, rows, free):
        total = tf.while_loop(lambda i, _: i < 7, lambda i, so_far: (i + 1, so_far + steps[:, i]), (0, steps[:, 0]))[1]
        return {"total": total, "flat": tf.reshape(rows, [-1, 15]), "free": tf.reduce_sum(free, 1) * 7.0}

    specs = [("steps", [None, 7]), ("rows", [None, 5, 3]), ("free", [None, 11])]
    graph = memory.load("g", save_function(tmp_path, compute, *specs))

    def warned(key, shape):
        unchecked = commit(graph, ("set_shape", placeholder(graph, key), shape), check=False)
        return [each.kind for each in unchecked.warnings]

    assert warned("steps", [None, 9]) == warned("rows", [None, 10, 3]) == ["baked_size"]
    assert warned("free", [None, 12]) == []


def test_an_unchecked_value_with_nans_warns(memory):
    graph = memory.load("g", MONDAY)
    assert commit(graph, ("set_variable", "head/bias", [0, 1, -np.inf])).warnings == []
    [warned] = commit(graph, ("set_variable", "head/bias", [0, 1, np.nan]), check=False).warnings
    assert warned.kind == "nan_value" and "1 of the 3" in warned.message


def test_a_splice_that_connects_an_input_to_itself_is_refused(memory):
    with refused("ill_formed"):
        commit(memory.load("g", MONDAY), ("splice", EXAMPLE, "pre", {"image": "image"}))


def test_the_hint_for_a_node_elsewhere_names_a_function_that_the_same_signature_runs(memory):
    graph = memory.load("g", MONDAY)
    commit(graph, ("add_output", "embedding", "flowers/embed/Tanh"))
    runs_it = graph.view().flatten()["flowers/relu/Relu"].origin.function
    call, _, _ = graph.view().signature_defs["serving_default"].outputs["embedding"].name.partition(":")
    wrapper = graph.view()[call].attrs["f"].name
    with pytest.raises(gstore.NotFoundError, match=f"there is in the function '{runs_it}'"):
        graph.view().functions[wrapper]["flowers/relu/Relu"]


@pytest.mark.parametrize(
    ("line", "status", "said"),
    [
        ("list --store x.db", 2, "--store goes before the command"),
        (f"log {TUESDAY}", 1, "is a file, and no graph of the store, which has 'g'"),
        ("node g flowers/relu/Relu -f serving_default", 1, "write '@serving_default'"),
        ("signature g add-output e embed/Tanh", 1, "did you mean 'flowers/embed/Tanh'"),
    ],
)
def test_a_common_mistake_gets_advice(invoke, line, status, said):
    invoke(f"load {MONDAY} --as g")
    assert said in invoke(line, status).stderr


def test_a_layer_that_waits_for_many_keeps_the_arrow_of_its_input(quick):
    layers = [f"l{i}/n Neg l{i - 1}/n" for i in range(1, 70)]
    waiting = [f"l{at}/wait NoOp {' '.join(f'^l{i}/n' for i in range(10, 70))}" for at in (2, 3)]
    dot = quick("l0/n Placeholder", *layers, *waiting).view().flatten().outline().dot
    assert "n1 -> n2 [" in dot and "waits for l10 and 59 more" in dot
