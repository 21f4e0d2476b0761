"""Corner cases of editing and history: unusual input suffixes, moved scopes, and costs that must not grow."""

import io
from datetime import timedelta

import numpy as np
import pytest
from bodies import typed
from graphs import FLOAT, commit, floats, graph_def, inputs, node, refused
from loaders import needs_tensorflow
from serving_models import save_version_2

import gstore
from gstore import proto
from gstore.core import tensor

SCOPED = ["x Placeholder", "s/a Neg x", "s/b Relu s/a", "s/c Abs s/b", "other/n Neg x"]


def forks(store, specs):
    origin = store.load("origin", graph_def(*map(typed, specs)))
    return origin, origin.fork("fork")


def served(store, nodes, inputs, outputs):
    signature = {"inputs": inputs, "outputs": outputs}
    return store.load("g", proto.MetaGraphDef(graph_def=graph_def(*nodes), signature_def={"serve": signature}))


def signature_of(graph):
    file = io.BytesIO()
    graph.view().export(file, format="metagraph")
    return proto.MetaGraphDef.FromString(file.getvalue()).signature_def["serve"]


def constant(name, values):
    return node(f"{name} Const", dtype=FLOAT, value={"tensor": tensor.from_array(np.float32(values))})


@pytest.mark.parametrize(
    ("upstream", "expected"),
    [
        (("rename", "s/a", "other/a"), {"other/a", "mine/b", "mine/c", "other/n"}),
        (("rename", "s/a", "first"), {"first", "mine/b", "mine/c", "other/n"}),
        (("bypass", "s/a"), {"mine/b", "mine/c", "other/n"}),
        (("rename_scope", "s", "s/in"), {"mine/in/a", "mine/in/b", "mine/in/c", "other/n"}),
    ],
)
def test_a_rebase_renames_the_scope_where_most_of_its_nodes_are_now(memory, upstream, expected):
    origin, fork = forks(memory, SCOPED)
    commit(fork, ("rename_scope", "s", "mine"))
    commit(origin, upstream)
    fork.rebase(origin)
    assert set(fork.view()) == expected | {"x"}


def test_a_scope_that_both_sides_renamed_conflicts_until_a_side_is_preferred(memory):
    origin, fork = forks(memory, SCOPED)
    commit(fork, ("rename_scope", "s", "mine"))
    commit(origin, ("rename_scope", "s", "other/s"))
    with refused("conflict", "ours mine, theirs other/s"):
        fork.rebase(origin)
    fork.rebase(origin, prefer="ours")
    assert set(fork.view()) == {"x", "mine/a", "mine/b", "mine/c", "other/n"}


@pytest.mark.parametrize("into", ["", "other"])
def test_a_rebase_refuses_to_rename_a_scope_that_was_stripped_or_merged_into_another(memory, into):
    origin, fork = forks(memory, SCOPED)
    commit(fork, ("rename_scope", "s", "mine"))
    commit(origin, ("rename_scope", "s", into))
    with refused("conflict", "the scope 's'"):
        fork.rebase(origin)


def test_a_rebase_translates_a_forward_reference_to_a_node_that_was_renamed(memory):
    origin, fork = forks(memory, SCOPED)
    commit(fork, ("build", "y", "Tanh", gstore.Forward("s/a", gstore.DType.FLOAT)))
    commit(origin, ("rename", "s/a", "first"), ("rename", "other/n", "s/a"))
    fork.rebase(origin)
    assert inputs(fork.view())["y"] == "first"


@pytest.mark.parametrize("suffix", ["", ":0"])
def test_a_signature_follows_a_rewire_however_it_spells_port_0(memory, suffix):
    nodes = floats("x Placeholder", "y Neg x", "z Abs x")
    graph = served(memory, nodes, {"x": {"name": "x:0"}}, {"out": {"name": f"y{suffix}"}})
    commit(graph, ("rewire", "y", "z"))
    assert signature_of(graph).outputs["out"].name == "z:0"


@pytest.mark.parametrize("suffix", ["", ":0"])
def test_a_signature_follows_a_cut_however_it_spells_port_0(memory, suffix):
    nodes = floats("x Placeholder", "mid Neg x", "y Abs mid")
    graph = served(memory, nodes, {"in": {"name": f"mid{suffix}"}}, {"out": {"name": "y:0"}})
    commit(graph, ("extract", ["y"], ["mid"]))
    assert {key: info.name for key, info in signature_of(graph).inputs.items()} == {"in": "mid:0"}


@pytest.mark.filterwarnings("ignore::gstore.GraphWarning")
def test_a_cut_becomes_an_input_of_a_signature_whose_output_is_sparse(memory):
    nodes = floats("x Placeholder", "mid Neg x", "y Abs mid")
    graph = served(memory, nodes, {"x": {"name": "x:0"}}, {"out": {"coo_sparse": {"values_tensor_name": "y:0"}}})
    commit(graph, ("extract", ["y"], ["mid"]))
    assert list(signature_of(graph).inputs) == ["mid"]


@pytest.mark.parametrize(("data_format", "folded"), [(b"NCHW", ()), (b"NHWC", ("norm",))])
def test_a_batch_norm_behind_a_product_of_unknown_rank_folds_only_on_the_last_axis(quick, data_format, folded):
    attrs = {"T": FLOAT, "U": FLOAT, "is_training": {"b": False}, "data_format": {"s": data_format}}
    graph = quick(
        *floats("x Placeholder", "product BatchMatMulV2 x w"),
        constant("w", [[1, 2], [3, 4]]),
        *(constant(name, [1, 2]) for name in ("gamma", "beta", "mean", "variance")),
        node("norm FusedBatchNormV3 product gamma beta mean variance", **attrs),
    )
    with graph.mutate() as m:
        assert m.fold_batch_norms().folded == folded


def test_a_replacement_can_read_the_result_of_an_earlier_one(quick):
    graph = quick(*floats("x Placeholder", "a Neg x", "b Neg x"))
    results = []

    def chained(m, match):
        results.append(m.build("new", "Abs", results[-1] if results else "x"))
        return results[-1]

    commit(graph, ("rewrite", "Neg(_)", chained))
    assert inputs(graph.view()) == {"x": "", "a": "x", "b": "a"}


@needs_tensorflow
def test_a_splice_into_a_wrapper_cannot_add_a_denied_op_that_the_model_has_elsewhere(memory, tmp_path):
    graph = memory.load("g", save_version_2(tmp_path / "model"))
    commit(graph, ("set_rules", gstore.Rules(deny_ops=["Relu"])))
    source = graph_def(*floats("x Placeholder", "y Relu x"))
    with refused("rule_broken", "'p/y'"):
        commit(graph, ("splice", source, "p", {"p/x": "scores"}, None, {"more": "p/y"}))


@pytest.mark.parametrize("form", ["%Y-%m-%dT%H:%M", "%Y-%m-%dT%H%M", "%Y%m%dT%H%M", "%Y%m%dT%H%M%S"])
def test_a_time_without_colons_stands_for_no_more_than_it_says(quick, form):
    graph = quick("a")
    made = graph.revision().time
    assert len(graph.log(until=made.strftime(form))) == 1
    assert graph.log(until=(made - timedelta(minutes=2)).strftime(form)) == []


def test_a_refused_revert_takes_no_more_statements_for_more_conflicts(quick, statements):
    def statements_for(count):
        graph = quick(*(f"n{number}" for number in range(count)))
        commit(graph, ("replace_device", "*", "/cpu:0"))
        commit(graph, ("replace_device", "*", "/cpu:1"), author="ada")
        statements.clear()
        with refused("conflict", "'ada' in revision 3") as caught:
            graph.revert(2)
        assert len(caught.value.faults) == count
        return len(statements)

    assert statements_for(40) <= statements_for(4)
