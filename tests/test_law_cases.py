"""Small cases of the laws in test_model_properties.py, which random histories seldom come upon."""

from bodies import function_def, typed
from graphs import INT, commit, graph_def, located, refused, with_function

import gstore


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
