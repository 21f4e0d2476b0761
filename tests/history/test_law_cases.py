"""Small cases of the laws in test_model_properties.py, which random histories seldom come upon."""

import pytest
from bodies import function_def, typed
from google.protobuf import json_format
from graphs import INT, commit, graph_def, located, meta_graph, refused, saved_model, with_function

import gstore
from gstore import proto


def calling(*specs, **results):
    """A graph whose node `call` calls a function `f` of these nodes, with the argument `a`."""
    graph = graph_def(typed("x Placeholder"), "call f x")
    graph.library.function.append(function_def("f", [typed(spec) for spec in ("a Placeholder", *specs)], results))
    return graph


def edit_function(graph, verb, *arguments):
    with graph.mutate() as m:
        getattr(m.function("f"), verb)(*arguments)


def assert_revert_is_refused_or_sound(graph, revision):
    assert graph.view().check() == []
    head = graph.head
    try:
        graph.revert(revision)
    except gstore.ConflictError:
        assert graph.head == head
    assert graph.view().check() == []


def test_a_revert_brings_back_no_colocation_with_a_name_that_went(quick):
    graph = quick(typed("x Placeholder"), typed("a Neg x"), located("b Neg x", "a"))
    commit(graph, ("remove", "b"))
    commit(graph, ("rename", "a", "z"))
    assert_revert_is_refused_or_sound(graph, 2)


def test_a_revert_brings_back_no_call_of_a_function_that_went(memory):
    graph = memory.load("g", calling("b Relu a", y="b"))
    commit(graph, ("remove", "call"))
    commit(graph, ("extract", ["x"]))
    assert_revert_is_refused_or_sound(graph, 2)


def test_a_revert_brings_back_no_input_that_names_the_output_of_an_earlier_op(memory):
    graph = memory.load("g", calling("b Relu a", "c Neg b", y="b"))
    edit_function(graph, "remove", "c")
    edit_function(graph, "set_op", "b", "Tanh")
    assert_revert_is_refused_or_sound(graph, 2)


def test_a_checked_mutation_adds_no_second_mismatch_to_a_node(quick):
    graph = quick(typed("i Placeholder", dtype=INT), typed("f Placeholder"), typed("m Mul i f"))
    with refused("type_mismatch"):
        commit(graph, ("set_fanin", "m", 1, "i"), check=True)


def test_a_checked_mutation_builds_no_call_of_a_function_that_it_dropped(memory):
    graph = memory.load("g", with_function())
    with refused("unknown_op"), graph.mutate(check=True) as m:
        assert m.view["call"].output_types
        m.extract(["x"])
        m.build("again", "f", "x")


def test_a_sort_that_changes_no_export_makes_no_revision(memory):
    graph = memory.load("g", calling("unused Placeholder", "b Relu a", y="b", z="a"))
    edit_function(graph, "sort")
    assert graph.head == 1


def test_a_diff_sees_that_a_node_of_a_file_waits_for_itself(quick, tmp_path):
    path = tmp_path / "other.pb"
    path.write_bytes(graph_def("a", "b Neg a ^b").SerializeToString())
    graph = quick("a", "b Neg a")
    try:
        differs = bool(graph.diff(None, path))
    except gstore.InvalidGraphError:
        differs = True
    assert differs


def test_a_signature_that_a_revert_brings_back_follows_a_rename(memory):
    graph = memory.load("g", meta_graph())
    commit(graph, ("extract", ["w/read"]))
    commit(graph, ("rename", "w/read", "snapshot"))
    graph.revert(2)
    renamed = memory.load("renamed", meta_graph())
    commit(renamed, ("rename", "w/read", "snapshot"))
    assert not graph.diff(None, renamed)


def test_a_revert_brings_back_no_input_from_a_port_that_went(quick):
    graph = quick(typed("x Placeholder"), typed("axis Const"), typed("s Split axis x"), typed("b Neg s:1"))
    commit(graph, ("remove", "b"))
    commit(graph, ("set_attr", "s", "num_split", 1))
    with refused("conflict", "'s:1'"):
        graph.revert(2)


def test_a_revert_takes_no_output_from_a_later_consumer(memory):
    graph = memory.load("g", calling("b Relu a", y="b"))
    edit_function(graph, "set_op", "b", "Tanh")
    edit_function(graph, "build", "c", "Neg", "b")
    with refused("conflict", "'b:y:0'"):
        graph.revert(2)


def test_going_back_to_a_reference_that_was_stale_then_is_allowed_unless_it_is_checked(quick):
    graph = quick(typed("x Placeholder"), located("b Neg x", "never"))
    commit(graph, ("remove", "b"))
    with refused("stale_reference"):
        graph.revert(2)
    assert graph.revert(2, check=False) == 3
    assert graph.restore(2) == 4
    assert graph.restore(1) == 5


def test_an_update_takes_no_function_from_the_object_graph(memory):
    message = proto.MetaGraphDef(graph_def=with_function(), object_graph_def={"concrete_functions": {"unused": {}}})
    graph = memory.load("g", message)
    smaller = with_function()
    del smaller.library.function[1]
    with refused("dangling_reference", "'unused'", "object graph"):
        graph.update(smaller)


def test_an_update_takes_unknown_ops_as_a_load_does_and_leaves_them_to_check(quick):
    graph = quick("a", "old Odd")
    assert graph.update(graph_def("a Odder", "old Odd")) == 2
    assert {fault.nodes for fault in graph.view().check() if fault.kind == "unknown_op"} == {("a",), ("old",)}


@pytest.mark.parametrize("serialise", [proto.GraphDef.SerializeToString, json_format.MessageToJson, str])
def test_a_graph_def_in_any_form_leaves_what_is_around_the_graph(memory, tmp_path, serialise):
    message = saved_model(tmp_path / "model").meta_graphs[0].graph_def
    graph = memory.load("g", tmp_path / "model")
    message.node[0].device = "/cpu:0"
    data = serialise(message)
    graph.update(data.encode() if isinstance(data, str) else data)
    assert graph.diff(1).stat() == {"added": 0, "removed": 0, "renamed": 0, "changed": 1, "other": 0}


def test_a_restore_that_changes_no_export_makes_no_revision(quick):
    graph = quick("a")
    commit(graph, ("rename", "a", "b"))
    graph.update(graph_def("a"), discard_edits=True)
    assert graph.restore(1) is None
