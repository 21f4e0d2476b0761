"""Edits in states that are seldom reached: after a refusal, around a Merge, and behind a control result."""

import pytest
from bodies import function_def, typed
from graphs import FLOAT, commit, floats, graph_def, inputs, node, refused


def test_a_refused_primitive_does_not_undo_a_later_transformation(load):
    graph = load(*floats("x Placeholder", "a Neg x"))
    with graph.mutate() as m:
        with refused("ill_formed"):
            m.set_attr("a", "T", "no such type")
        m.rename("a", "b")
        m.replace_device("", "/cpu:0")
        m.set_op("b", "Relu")
    assert {name: (each.op, each.device) for name, each in graph.view().items()} == {
        "x": ("Placeholder", "/cpu:0"),
        "b": ("Relu", "/cpu:0"),
    }


def test_a_refused_primitive_does_not_keep_a_removed_node_cached(load):
    graph = load(*floats("x Placeholder", "a Neg x"))
    a = graph.view()["a"]
    with graph.mutate() as m:
        with refused("ill_formed"):
            m.set_attr(a, "T", "no such type")
        m.remove(a)
        with refused("no_node"):
            m.set_device(a, "/cpu:0")
    assert list(graph.view()) == ["x"]


@pytest.mark.parametrize(
    "specs",
    [("same Identity b", "merge Merge a same ^a"), ("same Identity b ^a", "merge Merge a same")],
    ids=["its own control", "an inherited control"],
)
def test_bypass_is_refused_if_a_merge_would_stop_waiting_for_a_node_that_it_reads(load, specs):
    graph = load(*floats("a Placeholder", "b Placeholder", *specs))
    with refused("lost_wait", "keep 'same'"):
        commit(graph, ("bypass", "same"), check=True)
    m = commit(graph, ("bypass", "same"), check=False)
    assert inputs(graph.view())["merge"] == "a b"  # as TensorFlow's pruner leaves it
    assert [(each.kind, each.nodes) for each in m.warnings] == [("lost_wait", ("merge", "a"))]


def with_control_result(store, *nodes):
    """A function that returns its argument, and must run its node `last`."""
    function = function_def("f", [typed("x Placeholder"), *nodes], {"y": "x"})
    function.signature.control_output.append("last")
    function.control_ret["last"] = "last"
    message = graph_def()
    message.library.function.append(function)
    return store.load("g", message)


@pytest.mark.parametrize("verb", ["remove", "bypass"])
@pytest.mark.parametrize(
    "between",
    [
        ["last IdentityN effect x"],
        ["pure Neg effect", "last IdentityN pure x"],
        ["pure Neg x ^effect", "last IdentityN pure x"],
    ],
    ids=["read", "read by an input", "waited for by an input"],
)
def test_a_stateful_node_still_runs_when_the_control_result_behind_it_goes(store, verb, between):
    graph = with_control_result(store, typed("effect Print x"), *map(typed, between))
    with graph.mutate() as m:
        getattr(m.function("f"), verb)("last")
    [function] = graph.view().to_graph_def().library.function
    assert dict(function.control_ret) == {"effect": "effect"}
    assert list(function.signature.control_output) == ["effect"]


@pytest.mark.parametrize("order", [("assign", "reset"), ("reset", "assign")])
def test_extract_keeps_the_initializer_that_init_runs_wherever_it_stands(load, order):
    assignments = {"assign": "assign Assign w start", "reset": "reset Assign w zero"}
    graph = load(
        node("w VariableV2", dtype=FLOAT),
        *floats("start Const", "zero Const", *(assignments[name] for name in order), "y Neg w"),
        "init NoOp ^assign",
    )
    commit(graph, ("extract", ["y"]))
    assert inputs(graph.view()).get("init") == "^assign"


def test_revert_does_not_bring_back_a_namesake_that_lacks_a_port_in_use(load):
    graph = load(*floats("x Placeholder", "a Neg x"))
    commit(graph, ("remove_node", "a"), ("add_node", "a", "Unique", ["x"], "", {"T": "float"}))
    commit(graph, ("build", "ids", "Identity", "a:1"))
    with refused("conflict", "'ids' would read 'a:1'"):
        graph.revert(2)
