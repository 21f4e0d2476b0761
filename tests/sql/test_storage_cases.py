"""Odd files and damaged caches, on their way into a store, out of it, and to another."""

import pytest
from graphs import commit, graph_def, node

import gstore
from gstore import proto

SIZE = 60


def function(name, arguments, *specs):
    signature = {"name": name, "input_arg": [{"name": each, "type": gstore.DType.FLOAT} for each in arguments]}
    return proto.FunctionDef(signature=signature, node_def=map(node, specs))


def with_functions(*functions):
    graph = graph_def()
    graph.library.function.extend(functions)
    return graph


def chain():
    return graph_def("n0 Foo", *(f"n{i} Foo n{i - 1} n{i // 2}:1 ^n0" for i in range(1, SIZE)))


def repaired(store, graph):
    with pytest.warns(gstore.GraphWarning):
        return store.load("g", graph, repair=True)


@pytest.mark.parametrize("read", ["a_1", "a_1:1", "^a_1"])
def test_a_duplicate_is_not_given_the_name_of_a_missing_node(memory, read):
    graph = repaired(memory, graph_def("a Foo", "a Bar", f"b Foo {read}"))
    assert graph.view().to_graph_def() == graph_def("a Foo", "a_2 Bar", f"b Foo {read}")


@pytest.mark.parametrize("read", ["a/self", "a/self:1", "^a/self"])
def test_a_self_loop_does_not_come_to_read_a_missing_node(memory, read):
    graph = repaired(memory, graph_def("a Foo a", f"b Foo {read}"))
    assert graph.view().to_graph_def() == graph_def("a Foo a/self_", f"b Foo {read}")


def test_nodes_of_one_name_that_read_different_outputs_are_both_kept(memory):
    given = function("f", ["x"], "u Unique x", "a Neg u:y:0", "a Neg u:idx:0", "a Neg u:y:0")
    expected = function("f", ["x"], "u Unique x", "a Neg u:y:0", "a_1 Neg u:idx:0")
    assert repaired(memory, with_functions(given)).view().to_graph_def() == with_functions(expected)


def test_nodes_of_one_name_that_write_one_input_in_two_ways_are_duplicates(memory):
    graph = repaired(memory, graph_def("x Foo", "a Neg x", "a Neg x:0"))
    assert graph.view().to_graph_def() == graph_def("x Foo", "a Neg x")


def test_each_function_reads_its_own_shadowed_arguments(memory):
    original = with_functions(
        function("both", ["x", "y"], "y Neg x", "x Neg y", "z Foo x y x:y:0 y:y:0 ^x"),
        function("empty", []),
        function("neither", ["x", "y"], "z Foo x y"),
        function("second", ["x", "y"], "y Neg y", "z Foo x y y:y:0"),
    )
    view = memory.load("g", original).view()
    read = {name: view.functions[name]["z"].regular_fanins for name in ("both", "neither", "second")}
    assert {name: [each.node for each in fanins] for name, fanins in read.items()} == {
        "both": ["arg:x", "arg:y", "x", "y"],
        "neither": ["x", "y"],
        "second": ["x", "arg:y", "y"],
    }
    assert view.to_graph_def() == original


def test_a_push_closes_each_row_at_its_own_revision(memory, store):
    graph = memory.load("g", chain())
    graph.push(store)
    commit(graph, *(("set_device", f"n{i}", "/cpu:0") for i in range(25)))
    commit(graph, ("set_device", "n25", "/cpu:1"), ("remove_control", "n25", "n0"))
    commit(graph, *(("remove", f"n{i}") for i in reversed(range(30, SIZE))))
    graph.push(store)
    assert store.verify() == memory.verify()
    for revision in range(1, 5):
        assert store["g"].view(revision).to_graph_def() == graph.view(revision).to_graph_def()


@pytest.mark.parametrize(
    ("section", "replacement"),
    [
        ("ops codes", "ids"),
        ("spelling codes", "dst"),
        ("src", "output_index"),
        ("dst", "ids"),
        ("order", "output_index"),
    ],
)
def test_a_snapshot_whose_sections_do_not_fit_together_is_passed_over(monkeypatch, store, raw, section, replacement):
    monkeypatch.setenv("GSTORE_TEST_SNAPSHOT_NODES", str(SIZE))
    view = store.load("g", chain()).view()
    other = f"SELECT data FROM snapshots WHERE section = '{replacement}'"
    assert raw.execute(f"UPDATE snapshots SET data = ({other}) WHERE section = '{section}'").rowcount == 1
    assert view.to_graph_def() == chain()
    assert view.topological_order() == [f"n{i}" for i in range(SIZE)]
    with pytest.raises(gstore.StoreError, match="a snapshot of 'g' was changed"):
        store.verify()


def test_a_nul_survives_among_the_names_of_many_bodies(memory):
    original = graph_def("a Foo")
    for name in ["f\0g", *(f"f{i}" for i in range(1000))]:
        original.debug_info.traces[f"a@{name}"].SetInParent()
    assert memory.load("g", original).view().to_graph_def() == original
    assert memory.verify()
