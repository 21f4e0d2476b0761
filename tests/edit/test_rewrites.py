"""The structural verbs, such as rename, rewire, bypass, prune and extract, and the checks on their results."""

import numpy as np
import pytest
from graphs import (
    EXAMPLE,
    FLOAT,
    INT,
    commit,
    commit_unchecked,
    floats,
    graph_def,
    inputs,
    located,
    loop,
    meta_graph,
    node,
    refused,
    with_function,
)

import gstore
from gstore import Shape, proto


def exported(graph, tmp_path):
    graph.view().export(tmp_path / "out.meta")
    return proto.MetaGraphDef.FromString((tmp_path / "out.meta").read_bytes())


def test_a_rename_reaches_every_reference_and_nothing_that_only_looks_like_one(store, tmp_path):
    graph = store.load("g", meta_graph())
    m = commit(graph, ("rename_scope", "", "s"))
    result = exported(graph, tmp_path)
    variable = proto.VariableDef.FromString(result.collection_def["variables"].bytes_list.value[0])
    context = proto.WhileContextDef.FromString(result.collection_def["while_context"].bytes_list.value[0])
    inner = context.nested_contexts[0].cond_ctxt
    assert (variable.variable_name, variable.initializer_name, context.loop_exit_names) == (
        "s/w:0",
        "s/w/Assign",
        ["s/y:0"],
    )
    assert (dict(inner.values_def.external_values), inner.context_name) == ({"s/w:0": "s/y:0"}, "y")
    assert result.signature_def["serve"].outputs["y"].name == "s/y:0"
    assert dict(result.graph_def.debug_info.name_to_trace_id) == {"s/y@": 7}
    assert graph.view()["s/w/read"].attrs["_class"] == [b"loc:@s/w"]
    assert (graph.view()["s/w"].attrs["shared_name"], result.asset_file_def[0].filename) == (b"w", "y")
    assert not [fault for fault in graph.view().check() if fault.kind == "stale_reference"]
    assert {fault.kind for fault in m.warnings} == {"checkpoint_keys", "opaque_reference"}

    commit(graph, ("rename_scope", "s/", ""))
    assert exported(graph, tmp_path) == meta_graph()


def test_a_scope_is_whole_path_segments_and_a_taken_name_is_an_error(quick):
    graph = quick("a", "a/x", "ab/x", "b/y", "c/x")
    with refused("name_conflict", "'c/x'"):
        commit(graph, ("rename_scope", "a", "c"), overwrite=True)
    commit(graph, ("rename_scope", "a", "b"))
    assert list(graph.view()) == ["b", "b/x", "ab/x", "b/y", "c/x"]


def test_rewire_moves_consumers_and_signatures_but_not_the_new_tensors_own_inputs(memory):
    graph = memory.load("g", meta_graph())
    commit(graph, ("build", "a", "Neg", "y"), ("build", "b", "Neg", "a"), ("rewire", "y:0", "b"))
    assert [inputs(graph.view())[name] for name in ("a", "b", "loss")] == ["y", "a", "b"]
    assert graph.view().signature_defs["serve"].outputs["y"].name == "b:0"
    with refused("ill_formed", "Cast"):
        commit(graph, ("add_node", node("i Const", dtype=INT)), ("rewire", "b", "i"))


def test_remove_takes_controls_colocations_and_collection_entries(memory, tmp_path):
    graph = memory.load("g", meta_graph())
    commit_unchecked(graph, ("add_node", located("n NoOp ^loss ^x", "loss")), ("remove", "loss"))
    assert (graph.view()["n"].inputs, list(graph.view()["n"].attrs)) == (("^x",), ["T"])
    assert exported(graph, tmp_path).collection_def["losses"].node_list.value == ["y:0"]
    with refused("dangling_reference", "signature 'serve'"):
        commit(graph, ("remove", "y"))
    with refused("dangling_fanout"):
        commit(graph, ("remove", "w/read"))


def test_remove_refuses_to_take_a_constant_out_of_its_loop(quick):
    graph = quick("x", *loop("l", "x", body="sum"), "pivot NoOp ^l/body", "one Const ^pivot", "sum Add l/body one")
    with refused("ill_formed", "'one'"):
        commit(graph, ("remove", "pivot"))


def test_bypass_forwards_regular_and_control_fanins(load):
    graph = load("x", "c", "a Identity x:1 ^c", "b Identity a", "y Mul b x", "z NoOp ^b ^c")
    commit_unchecked(graph, ("bypass", "b", "a"))
    assert inputs(graph.view()) == {"x": "", "c": "", "y": "x:1 x ^c", "z": "^c ^x"}


@pytest.mark.parametrize(
    ("nodes", "words"),
    [
        (["s Switch x x", "n Identity s:1", "y Const ^n"], "which branch"),
        (["s Switch x x", "n Identity s:1", "one Const ^n", "y Neg n"], "which branch"),
        (["s Switch x x", "pivot Identity s", "n Identity x ^pivot", "y Merge n x"], "Merge"),
        (["n Mul x x", "y Neg n"], "2 regular inputs"),
        ([node("n Cast x", SrcT=FLOAT, DstT=INT), "y Neg n"], "turns float into int32"),
        (["n Enter x", "y Neg n"], "break its loop"),
        (["n Identity x", located("y Neg n", "n")], "colocation"),
    ],
)
def test_a_bypass_that_would_change_the_meaning_is_refused(quick, nodes, words):
    with pytest.raises(gstore.MutationError, match=words):
        commit(quick(*floats("x Placeholder"), *nodes), ("bypass", "n"))


def test_prune_reports_what_it_kept_and_why(load):
    graph = load(
        *(
            "x",
            "unused Neg x",
            "idle",
            "plain Identity x ^x",
            "s Switch x x",
            "branch StopGradient s:1",
            "placed Identity x",
        ),
        *(node("v VariableV2", dtype=FLOAT), "read Identity v", node("far Identity x", "/gpu:0")),
        located("y Custom plain read far placed ^idle ^branch", "placed"),
    )
    with graph.mutate(check=False) as m:
        report = m.prune(keep=["y"])
    assert (report.removed, report.bypassed) == (("unused",), ("idle", "plain"))
    assert report.kept == {
        "placed": "another node is colocated with it",
        "far": "it is on another device than its input",
        "read": "it reads a variable",
        "branch": "it passes a Switch's branch to a control edge",
    }
    assert inputs(graph.view())["y"] == "x read far placed ^branch"


def test_prune_shrinks_an_identity_n(quick):
    three = {"list": {"type": [1, 3, 9]}}
    graph = quick(
        "a", "b", "c", node("n IdentityN a b c", T=three), node("m IdentityN n n:1 n:2", T=three), "y Sub m:2 m"
    )
    commit_unchecked(graph, ("prune", ["y"]))
    assert inputs(graph.view()) == {"a": "", "c": "", "n": "a c", "m": "n n:1", "y": "m:1 m"}
    assert graph.view()["n"].attrs["T"] == [1, 9]
    commit_unchecked(graph, ("set_fanin", "y", 1, "m:1"), ("prune", ["y"]))
    assert inputs(graph.view()) == {"c": "", "y": "c c"}


def test_extract_keeps_what_variables_need_and_filters_the_rest(memory, tmp_path):
    graph = memory.load("g", meta_graph())
    commit(graph, ("extract", ["y:0"]))
    assert list(graph.view()) == ["x", "zero", "w", "w/Assign", "w/read", "y", "save"]

    commit(graph, ("extract", ["y"], ["w/read"]))
    result = exported(graph, tmp_path)
    assert inputs(graph.view()) == {"x": "", "w/read": "", "y": "x w/read"}
    assert sorted(result.collection_def) == ["losses", "notes", "while_context"]
    assert not result.HasField("saver_def") and not result.asset_file_def
    assert result.signature_def["serve"].inputs["w/read"].name == "w/read:0"
    assert graph.view().check() == []


def test_extract_cuts_at_any_port_with_its_type(quick):
    graph = quick("x", node("u Unique x", T=FLOAT), "mystery Custom", "y Custom u:1 u mystery", "z Custom u")
    with refused("ill_formed", "type of 'mystery' is not known"):
        commit(graph, ("extract", ["y"], ["mystery"]))
    with graph.mutate() as m:
        report = m.extract(["y"], {"u:1": None, "mystery": "bool"})
    assert report.placeholders == {"u:1": "u_1", "mystery": "mystery"}
    assert inputs(graph.view()) == {"x": "", "u": "x", "mystery": "", "y": "u_1 u mystery", "u_1": ""}
    assert [graph.view()[name].attrs["dtype"] for name in ("u_1", "mystery")] == [3, 10]


def test_extract_goes_through_a_loop_but_does_not_cut_inside_one(quick):
    graph = quick(*floats("x Placeholder"), *loop("l", "x"), "y Neg l/exit")
    for edit in (("extract", ["l/body"]), ("extract", ["y"], ["l/enter"])):
        with refused("ill_formed", "inside the loop 'l'"):
            commit(graph, edit)
    commit(graph, ("extract", ["y"], ["l/exit"]))
    assert list(graph.view()) == ["l/exit", "y"]


def test_extract_drops_dead_functions(store):
    graph = store.load("g", with_function())
    commit(graph, ("extract", ["call"]))
    assert list(graph.view().functions) == ["f"]
    commit(graph, ("extract", ["x"]))
    assert not graph.view().to_graph_def().library.function
    graph.restore(1)
    assert graph.view().to_graph_def() == with_function()


def test_set_shape_updates_signatures_and_annotations(memory):
    message, fixed = meta_graph(), {"dim": [{"size": 8}, {"size": 4}]}
    for each in message.graph_def.node:
        each.attr["_output_shapes"].list.shape.add(**fixed)
    message.graph_def.node[0].attr["shape"].shape.MergeFrom(proto.TensorShapeProto(**fixed))
    message.signature_def["serve"].outputs["y"].tensor_shape.MergeFrom(proto.TensorShapeProto(**fixed))
    graph = memory.load("g", message)
    commit(graph, ("set_shape", "x", [None, 4]))
    view, signature = graph.view(), graph.view().signature_defs["serve"]
    assert view["x"].attrs["shape"] == Shape([None, 4])
    assert view["x"].attrs["_output_shapes"] == [Shape([None, 4])]
    assert view["y"].attrs["_output_shapes"] == [Shape([8, 4])]  # x is broadcast against w
    assert [
        [dim.size for dim in info.tensor_shape.dim] for info in (signature.inputs["x"], signature.outputs["y"])
    ] == [[-1, 4], [8, 4]]


def test_edits_inside_a_function_update_its_nodes_and_results(store):
    graph = store.load("g", with_function())
    with graph.mutate() as m:
        body = m.function("f")
        body.set_op("relu", "Neg")
        body.rename("unique", "distinct")
        body.bypass("same")
        body.remove("effect")
        body.set_device("relu", "/device:GPU:0")
        assert m.replace_device("*GPU*", "/cpu:0") == 1
    function = graph.view().to_graph_def().library.function[0]
    assert [(each.name, *each.input, each.device) for each in function.node_def] == [
        ("relu", "a", "/cpu:0"),
        ("distinct", "relu:y:0", ""),
    ]
    assert dict(function.ret) == {"y": "distinct:y:0", "ids": "distinct:idx:0"}
    assert not function.control_ret and not function.signature.control_output
    assert not graph.view().check()


@pytest.mark.parametrize(
    "edit",
    [("rename", "a", "b"), ("remove_node", "return:y"), ("remove_fanin", "return:y", 0), ("add_control", "a", "relu")],
)
def test_a_functions_interface_cannot_change(memory, edit):
    with refused("ill_formed", "in function 'f'"), memory.load("g", with_function()).mutate() as m:
        getattr(m.function("f"), edit[0])(*edit[1:])


def test_check_lists_every_finding(quick):
    view = quick(
        *floats("x Placeholder", "port Neg x:1", "few Mul x", "a Neg b", "b Neg a", "orphan Neg gone", "e Enter x"),
        *(node("typed Neg x", T=INT), located("stale Neg x", "nobody"), "custom Custom"),
        repair=True,
    ).view()
    assert {(fault.severity, fault.kind, fault.nodes[0]) for fault in view.check()} == {
        ("error", "bad_output_index", "port"),
        ("error", "wrong_input_count", "few"),
        ("error", "cycle", "a"),
        ("error", "missing_fanin", "orphan"),
        ("error", "missing_frame_name", "e"),
        ("error", "bad_attr", "e"),
        ("error", "type_mismatch", "typed"),
        ("error", "stale_reference", "stale"),
        ("warning", "unknown_op", "custom"),
    }


def test_a_checked_mutation_may_not_add_a_finding(memory):
    graph = memory.load("g", graph_def(*floats("x Placeholder", "y Neg x", "broken Neg x:1"), "bare Neg x"))
    with refused("type_mismatch"):
        commit(graph, ("set_attr", "y", "T", "int32"), check=True)
    assert commit(graph, ("rename_scope", "", "s"), check=True).revision == 2


def test_a_constant_keeps_its_type_or_is_refused(memory):
    graph = memory.load("g", EXAMPLE)
    assert not commit(graph, ("set_attr", "hidden/bias", "value", [0] * 32), check=True).warnings
    doubles = ("set_attr", "hidden/bias", "value", np.zeros(32))
    with refused("bad_attr", "double tensor"):
        commit(graph, doubles)
    commit_unchecked(graph, doubles)
    assert [fault.kind for fault in graph.view().check()] == ["bad_attr"]


def test_a_cut_may_not_contradict_a_known_type(memory):
    with refused("ill_formed", "is float"):
        commit(memory.load("g", EXAMPLE), ("extract", ["probabilities"], {"hidden/Relu": "int32"}))


def test_signatures_are_enough_to_prune_to_and_a_new_input_is_announced(memory):
    graph = memory.load("g", meta_graph())
    commit(graph, ("prune", []))
    assert "y" in graph.view() and "loss" not in graph.view()
    assert "signature_changed" in [fault.kind for fault in commit(graph, ("extract", ["y"], ["w/read"])).warnings]
