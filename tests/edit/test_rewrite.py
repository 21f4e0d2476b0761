"""Replacing what a pattern matches."""

import pytest
from bodies import function_def, typed
from graphs import commit, floats, graph_def, inputs, located, meta_graph, refused
from loaders import IMAGES, MONDAY, assert_same, needs_tensorflow, run_graph
from released import exported_bytes


def rewritten(graph, pattern, replacement):
    """Also sees that the logged edits give the same graph."""
    before = graph.head
    with graph.mutate(check=True) as m:
        count = m.rewrite(pattern, replacement)
    replay = graph.fork(f"{graph.name}-replay{before}", before)
    commit(replay, ("run", graph.revision().edits if m.revision else []))
    assert exported_bytes(replay.view()) == exported_bytes(graph.view())
    return count


def ops(graph):
    return {
        name: f"{each.op}({' '.join(each.inputs)})" for name, each in graph.view().items() if each.op != "Placeholder"
    }


def test_the_replacement_takes_over_all_that_the_root_had(load):
    graph = load(
        *map(typed, ["x Placeholder", "first NoOp", "second NoOp", "inner Neg x ^first", "same Identity inner"]),
        typed("root Relu same ^second", "/cpu:1"),
        typed("reader Neg root"),
        "waiter NoOp ^root",
        located("near Neg x", "root"),
    )
    assert rewritten(graph, "Relu(Neg(x))", "Tanh(Abs(x))") == 1
    view = graph.view()
    assert view["root"].inputs == ("root/Abs", "^second", "^first") and view["root"].op == "Tanh"
    assert view["root"].device == view["root/Abs"].device == "/cpu:1" and "^first" in view["root/Abs"].inputs
    assert not {"inner", "same"} & set(view)
    assert [node.name for node in graph.diff(1, 2).nodes if node.kind == "changed"] == ["root"]


def test_a_matched_node_that_something_needs_stays(memory):
    model = meta_graph()
    model.graph_def.node.extend(
        floats("a Neg x", "b Relu a", "c Tanh a", "d Neg x", "e Relu d", "f Neg x", "g Relu f", "h Neg x", "i Relu h")
    )
    model.graph_def.node.append(located("near Abs x", "d"))
    model.collection_def["kept"].node_list.value.append("f:0")
    graph = memory.load("g", model)
    assert rewritten(graph, "Relu(Neg(x))", "Abs(x)") == 4
    assert [name for name in "adfh" if name in graph.view()] == ["a", "d", "f"]


def test_overlapping_matches_go_in_graph_order_and_nothing_new_is_matched(quick):
    graph = quick(*floats("x Placeholder", "a Neg x", "b Neg a", "c Neg b", "d Neg c"))
    assert rewritten(graph, "Neg(Neg(x))", "x") == 2
    assert ops(graph) == {"b": "Identity(x)", "d": "Identity(b)"}
    assert rewritten(graph, "Identity(x)", "Identity(Identity(x))") == 2
    assert rewritten(graph, "Identity(x)", "x") == 3
    assert ops(graph) == {"d": "Identity(x)"}


def test_a_replacement_can_have_lists_constants_ports_and_shared_nodes(quick):
    graph = quick(*floats("x Placeholder", "y Relu x"))
    rewritten(graph, "Relu(x)", "AddN(both := Split(Const(value=0), x, num_split=2), both[1], Const(value=1.5))")
    assert graph.view()["y"].inputs == ("y/Split", "y/Split:1", "y/Const_1") and graph.view()["y"].attrs["N"] == 3


def test_a_replacement_may_read_its_own_root(quick):
    graph = quick(*floats("x Placeholder", "y Relu x", "z Neg y"))
    rewritten(graph, "old := Relu(_)", "CheckNumerics(old, message='bad')")
    assert ops(graph) == {"y": "CheckNumerics(y/Relu)", "z": "Neg(y)", "y/Relu": "Relu(x)"}


def test_a_new_constant_stays_in_its_loop(quick):
    graph = quick(*floats("x Placeholder", "enter Enter x", "inner Relu enter", "exit Exit inner"))
    commit(graph, ("set_attr", "enter", "frame_name", "loop"))
    rewritten(graph, "Relu(x)", "Maximum(x, Const(value=0.0))")
    assert graph.view().frames()["inner/Const"].name == "loop"


def test_in_a_function_the_consumers_name_the_new_ops_output(memory):
    model = graph_def()
    model.library.function.append(
        function_def("f", list(map(typed, ["x Placeholder", "a Relu x", "b Relu a"])), {"y": "b"})
    )
    graph = memory.load("g", model)
    assert rewritten(graph, "Relu(x)", "Neg(Tanh(x))") == 2
    body = inputs(graph.view().functions["f"])
    assert (body["b/Tanh"], body["b"], body["return:y"]) == ("a:y:0", "b/Tanh:y:0", "b:y:0")


@pytest.mark.parametrize(
    ("pattern", "replacement", "kind", "word"),
    [
        ("Relu(x)", "IsNan(x)", "type_mismatch", "'z' reads 'y' as float"),
        ("Unique(x)", "Neg(x)", "bad_output_index", "'u:1'"),
        ("Relu(x)", "Sigmod(x)", "unknown_op", "Sigmoid"),
        ("Relu(x)", "Mul(x)", "wrong_input_count", "takes"),
        ("Relu(x) | Neg(y)", "Tanh(x)", "bad_pattern", "not every match"),
        ("Relu(x)", "Tanh(_)", "bad_pattern", "exactly"),
        ("Unique(x)[1]", "Neg(x)", "bad_pattern", "whole node"),
    ],
)
def test_a_refused_rewrite_leaves_nothing(quick, pattern, replacement, kind, word):
    graph = quick(*map(typed, ["x Placeholder", "y Relu x", "z Neg y", "u Unique x", "c Cast u:1"]))
    with graph.mutate() as m, refused(kind, word):
        m.rewrite(pattern, replacement)
    assert m.revision is None


def test_a_function_builds_or_skips_and_its_effect_replays(load):
    graph = load(*floats("x Placeholder", "a Relu x", "b Relu a", "c Relu b", "d Relu c"))

    def scaled(m, match):
        factor = m.build(f"{match.root.name}/factor", "Const", attrs={"value": 2.0})
        if match.root.name == "b":
            return None
        return m.build(match.root.name if match.root.name == "a" else "any", "Mul", match["x"], factor)

    assert rewritten(graph, "Relu(x)", scaled) == 3
    assert {name: op for name, op in ops(graph).items() if op != "Const()"} == {
        "a": "Mul(x a/factor)",
        "b": "Relu(a)",
        "c": "Mul(b c/factor)",
        "d": "Mul(c d/factor)",
    }
    assert "b/factor" not in graph.view()


def test_a_function_that_fails_leaves_nothing(quick):
    graph = quick(*floats("x Placeholder", "a Relu x", "b Relu a"))

    def failing(m, match):
        built = m.build(f"{match.root.name}/new", "Neg", match["x"])
        m.apply()
        return built if match.root.name == "a" else 1 / 0

    with graph.mutate() as m:
        with pytest.raises(ZeroDivisionError):
            m.rewrite("Relu(x)", failing)
        m.set_op(m.add_node("added", "Neg"), "NoOp")
    assert [edit["do"] for edit in graph.revision().edits] == ["add_node", "set_op"]
    assert graph.revision().edits[1]["node"] == 0 and len(graph.view()) == 4


@needs_tensorflow
def test_both_loaders_run_a_rewritten_model(memory):
    graph = memory.load("g", MONDAY)
    wanted = run_graph(graph, IMAGES)
    assert rewritten(graph, "Tanh(x)", "Sub(Mul(two := Const(value=2.0), Sigmoid(Mul(two, x))), Const(value=1.0))")
    assert not graph.view().match("Tanh(_)")
    assert_same(run_graph(graph, IMAGES), wanted)
