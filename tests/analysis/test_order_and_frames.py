"""Topological order, frames and reachability, and the caching of their results."""

import pickle

import pytest
from graphs import commit, loop, node, refused, with_function

import gstore


def enter(spec, frame):
    return node(spec, frame_name={"s": frame.encode()})


def test_the_order_is_tensorflows(load):
    view = load("late Neg a:1", "waits NoOp ^a", "early Neg a", "a Split", "b").view()
    assert view.topological_order() == ["a", "early", "late", "waits", "b"]
    assert view.topological_order(extra_dependencies=[("b", "a")]) == ["b", "a", "early", "late", "waits"]
    with refused("invalid_dependency", "'nobody'"):
        view.topological_order(extra_dependencies=[("a", "nobody")])


def test_a_loops_back_edge_is_no_cycle(quick):
    order = quick(*loop("l", "x"), "x").view().topological_order()
    assert order == ["x", *(f"l/{name}" for name in ("enter", "merge", "cond", "switch", "exit", "body", "next"))]


@pytest.mark.parametrize(
    ("nodes", "edges", "words"),
    [
        (["x", "a Add x c", "b Neg a", "c Neg b"], [("c", "a")], "'a' -> 'b' -> 'c' -> 'a'"),
        (["a Neg b", "b Neg a"], [], "'a' -> 'b' -> 'a'"),
        (["m Merge n", "n NextIteration m"], [], "'m' -> 'n' -> 'm'"),
        (["x", "m Merge n", "n NextIteration x"], [], "fed only by NextIteration"),
    ],
)
def test_the_error_for_a_cycle_lists_its_nodes(quick, nodes, edges, words):
    view = quick(*nodes).view()
    with refused("cycle", words) as caught:
        view.topological_order()
    assert pickle.loads(pickle.dumps(caught.value)).edges == edges
    assert sorted(view.topological_order(ignore_cycles=True)) == sorted(view)


def test_a_cycle_may_run_through_an_extra_dependency(quick):
    view = quick("a", "b Neg a", "c Neg b").view()
    with refused("cycle", "'a' -> 'b' -> 'a'") as caught:
        view.topological_order(extra_dependencies=[("c", "a"), ("b", "a")])
    assert caught.value.nodes == ("a", "b")
    assert caught.value.edges == [("b", "a"), ("c", "a")]


def test_a_stored_sort_rewrites_no_node(load):
    graph = load("c Neg b", "b Neg a", "a")
    commit(graph, ("sort",), ("add_node", "d", "NoOp"))
    assert [each.name for each in graph.view().to_graph_def().node] == ["a", "b", "c", "d"]
    assert [each.name for each in graph.view().find(op="Neg")] == ["b", "c"]
    assert {line.revision.number for line in graph.blame("c").values()} == {1}


def test_each_node_of_nested_loops_is_in_its_innermost_frame(load):
    nodes = ["x", *loop("outer", "x", body="inner/exit"), *loop("inner", "outer/body"), "y Neg outer/exit"]
    frames = load(*nodes, "lost Neg found", "found Neg lost").view().frames()
    assert [frames[name].name for name in ("x", "outer/enter", "inner/exit", "outer/next", "y")] == [
        "",
        "outer",
        "inner",
        "outer",
        "",
    ]
    assert (frames["inner/body"].parent.name, frames["x"].parent) == ("outer", None)
    assert frames.unreachable == ("lost", "found") and "lost" not in frames
    assert [(each.frame.name, each.depth, each.size, each.loop_conds) for each in frames.loops()] == [
        ("", 0, 2, ()),
        ("outer", 1, 7, ("outer/cond",)),
        ("inner", 2, 7, ("inner/cond",)),
    ]


@pytest.mark.parametrize(
    ("kind", "nodes", "words"),
    [
        ("missing_frame_name", ["e Enter x"], ["'e'"]),
        (
            "mixed_frames",
            [enter("e Enter x", "f"), "sum Add e x"],
            ["'sum'", "'e' from frame 'f'", "'x' from the root"],
        ),
        ("mismatched_parent", [enter("e Enter x", "f"), enter("again Enter e", "f")], ["'again'", "'e'"]),
        ("multiple_loop_conds", ["a LoopCond x", "b LoopCond x", "LoopCounter LoopCond x"], ["'a' and 'b'"]),
    ],
)
def test_contradicting_frames_are_refused_with_one_fault(quick, kind, nodes, words):
    with refused(kind, *words) as caught:
        quick("x", *nodes).view().frames()
    assert len(caught.value.faults) == 1


def test_ancestors_descendants_and_paths_follow_the_edges(load):
    view = load("a", "b Neg a", "c Neg b ^side", "side", "d Add c a").view()
    assert view.ancestors("d") == ["a", "c", "b", "side"]
    assert view.ancestors("d", depth=1) == ["a", "c"]
    assert view.descendants("side") == ["c", "d"]
    assert view.descendants("side", control=False) == []
    assert [view.path("a", "d"), view.path("b", "d"), view.path("d", "a"), view.path("a", "a")] == [
        ["a", "d"],
        ["b", "c", "d"],
        [],
        ["a"],
    ]


def test_depth_needs_no_recursion_and_no_query_for_each_step(quick, statements):
    chain = quick("n0", *(f"n{i} Neg n{i - 1}" for i in range(1, 20_000))).view()
    statements.clear()
    assert chain.ancestors("n19999", depth=2) == ["n19998", "n19997"]
    assert sum(len(repr(rows)) for *_, rows in statements) < 2000
    assert chain.path("n0", "n19999") == chain.topological_order() == ["n0", *chain.descendants("n0")]
    assert len(statements) < 4000

    nested = quick("e0", *(enter(f"e{i} Enter e{i - 1}", f"f{i}") for i in range(1, 1501))).view()
    assert nested.frames().loops()[-1].depth == 1500
    assert repr(nested.frames()["e1500"]) == "Frame(name='f1500')"


def test_analyses_work_in_function_bodies_and_mutations(store):
    with store.load("g", with_function()).mutate() as m:
        body = m.function("f")
        body.add_node("first", "NoOp")
        body.add_control("relu", "first")
        body.apply()
        order = body.view.topological_order()
        assert order.index("first") < order.index("relu") < order.index("return:y")
        assert body.view.frames()["first"].name == ""


def test_asking_again_runs_no_sql_and_gives_a_fresh_list(load, statements):
    view = load("x", *loop("l", "x")).view()
    view.topological_order().clear()
    view.frames()
    statements.clear()
    assert len(view.topological_order()) == len(view.frames()) == len(view) == 8
    assert statements == []


def test_the_order_after_an_edit_reads_only_the_changed_rows(load, statements):
    graph = load(*(f"n{i}" for i in range(2000)))
    graph.view().topological_order()
    commit(graph, ("add_control", "n0", "n1999"))
    statements.clear()
    assert graph.view().topological_order()[-2:] == ["n1999", "n0"]
    assert sum(len(repr(rows)) for *_, rows in statements) < 1500


@pytest.mark.parametrize(
    ("edits", "kept"),
    [
        ([("set_device", "x", "/cpu:0"), ("set_attr", "l/enter", "_note", 1)], True),
        ([("set_attr", "l/enter", "frame_name", "other")], False),
        ([("set_name", "x", "y"), ("set_name", "y", "x")], False),
        ([("sort",)], False),
    ],
)
def test_only_edits_of_structure_discard_results(quick, edits, kept):
    graph = quick(*loop("l", "x"), "x Placeholder", "y Placeholder")
    before = graph.view().frames()
    commit(graph, *edits)
    assert (graph.view().frames() is before) == kept


def test_the_cache_is_bounded(target, load, statements):
    for _ in range(2):
        load(*(f"n{i}" for i in range(100)))
    with gstore.open(target, cache_bytes=30_000) as small:
        first, second = (graph.view() for graph in small.values())
        list(first), list(second)
        statements.clear()
        assert list(second) and not statements
        assert list(first) and statements
