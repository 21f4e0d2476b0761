"""Mutations: staging, applying and committing edits, what the log records, and edit scripts."""

import numpy as np
import pytest
from graphs import commit, commit_unchecked, graph_def, inputs, located, meta_graph, node, refused

import gstore


def test_inputs_refer_to_names_so_a_swap_swaps_the_consumers(load):
    graph = load("a One", "b Two", "c Sub a b")
    commit(graph, ("set_name", "a", "b"), ("set_name", "b", "a"))
    assert [graph.view()[fanin.node].op for fanin in graph.view()["c"].regular_fanins] == ["Two", "One"]


@pytest.mark.parametrize(
    ("kind", "edits"),
    [
        ("name_conflict", [("set_name", "c", "a")]),
        ("name_conflict", [("add_node", "x", "A"), ("add_node", "x", "B")]),
        ("dangling_fanout", [("remove_node", "a")]),
        ("dangling_fanout", [("set_name", "b", "z")]),
        ("ill_formed", [("remove_fanin", "c", 0)]),
        ("ill_formed", [("set_fanin", "c", 3, "a")]),
        ("ill_formed", [("set_fanin", "c", -1, "a")]),
        ("ill_formed", [("set_fanin", "c", 0, "^a")]),
        ("ill_formed", [("add_control", "c", "c")]),
        ("ill_formed", [("add_control", "c", "nobody")]),
        ("ill_formed", [("add_node", "x", "A", ["^a", "b"])]),
        ("ill_formed", [("set_attr", "a", "k", object())]),
        ("ill_formed", [("set_attr", "c", "T", "flaot")]),
        ("no_node", [("set_op", "nobody", "A")]),
        ("limit", [("set_name", "c", "a\0")]),
    ],
)
def test_a_refused_mutation_leaves_no_trace(store, load, kind, edits):
    graph = load("a", "b", "c Sub a b")
    before = store.verify()
    with refused(kind):
        commit(graph, ("set_attr", "c", "big", bytes(5000)), *edits)
    assert store.verify() == before


def test_taking_an_untouched_nodes_name_needs_overwrite(load):
    graph = load("a Old", "b Neg a")
    commit_unchecked(graph, ("add_node", "a", "New"), overwrite=True)
    assert [(each.name, each.op) for each in graph.view().values()] == [("b", "Neg"), ("a", "New")]


def test_the_live_view_sees_applies_and_ends_with_the_block(load):
    graph = load("a")
    with graph.mutate(check=False) as m:
        live, new = m.view, m.add_node("b", "Neg", ["a:0"])
        assert "b" not in live
        m.apply()
        m.set_name(new, "c")
        m.add_control(live["a"], "nobody")
        with refused("ill_formed"):
            m.apply()
        m.set_op("a", "Forgotten")
        m.reset()
        m.set_device(new, "/cpu:0")
        assert inputs(live) == {"a": "", "b": "a"}
        assert list(graph.view()) == ["a"]
    assert (m.revision, graph.view()["b"].device, graph.view()["a"].op) == (2, "/cpu:0", "NoOp")
    for use in (lambda: live["a"], lambda: m.set_op("a", "X"), lambda: m.add_node("z", "X"), m.apply):
        with refused("closed"):
            use()


def test_edits_that_cancel_out_and_dry_runs_make_no_revision(load):
    graph = load("a", "b Neg a ^a")
    undone = [
        ("rename", "a", "z"),
        ("remove_control", "b", "z"),
        ("apply",),
        ("add_control", "b", "z"),
        ("rename", "z", "a"),
    ]
    assert commit(graph, *undone).revision is None
    assert commit_unchecked(graph, ("set_op", "a", "X"), dry_run=True).revision is None
    assert graph.head == 1


def test_a_reference_may_not_be_left_dangling_unless_it_already_was(store, load):
    with refused("dangling_reference", "colocation of 'b'"):
        commit(load("a", located("b Neg", "a")), ("remove_node", "a"))
    with refused("dangling_reference", "collection 'losses'"):
        commit(store.load("m", meta_graph()), ("set_name", "loss", "cost"))
    assert commit(load("a", located("b Neg", "stale")), ("remove_node", "a")).revision == 2


def test_the_log_records_who_why_and_what(load, monkeypatch):
    monkeypatch.setenv("GSTORE_AUTHOR", "ada")
    graph, weights = load("a"), np.zeros(1000)
    with graph.mutate("Why", check=False) as m:
        m.set_attr(m.add_node(node("b Const")), "value", weights)
        m.rename("a", "c")
    entry = graph.revision()
    added, changed, renamed = entry.edits
    assert (entry.number, entry.author, entry.message) == (2, "ada", "Why") and entry.program
    assert added == {"do": "add_node", "def": {"name": "b", "op": "Const"}}
    assert (changed["node"], list(changed["value"])) == (0, ["blob"])
    assert renamed == {"do": "rename", "old": "a", "new": "c"}
    other = load("a", "z")
    commit_unchecked(other, ("add_node", "first", "NoOp"), ("run", entry.edits))
    assert np.array_equal(other.view()["b"].attrs["value"], weights)


def test_a_large_value_that_was_replaced_before_the_commit_still_replays(store, load):
    graph = load("a")
    commit(graph, ("set_attr", "a", "_k", b"x" * 900), ("apply",), ("set_attr", "a", "_k", 1))
    assert commit(load("a"), ("run", graph.revision().edits)).revision == 2
    store.verify()


def test_editing_a_hub_reads_and_writes_only_what_changes(load, statements):
    leaves = [f"n{i} Neg source" for i in range(2000)]
    graph = load("source", *leaves, "sink NoOp " + " ".join(f"^n{i}" for i in range(2000)))
    statements.clear()
    commit(graph, ("set_attr", "source", "_k", 1), ("add_control", "sink", "source"), ("remove_control", "sink", "n7"))
    assert sum(len(rows) + len(parameters or ()) for _, parameters, rows in statements) < 300
    assert graph.view()["sink"].controlling_fanins[-1] == "source"


@pytest.mark.parametrize(
    ("kind", "edit"),
    [
        ("unknown_op", ("set_op", "a", "Rellu")),
        ("bad_device", ("set_device", "a", "gpu 0")),
        ("no_kernel", ("add_node", "n", "InfeedDequeue", [], "/cpu:0", {"dtype": "float", "shape": []})),
        ("bad_name", ("rename", "a", "a b")),
    ],
)
def test_what_tensorflow_would_not_accept_is_refused_only_in_touched_nodes(quick, kind, edit):
    graph = quick("a", node("untouched Mystery", "nonsense"))
    with refused(kind, "pass check=False") as caught:
        commit(graph, edit)
    assert [fault.kind for fault in caught.value.faults] == [kind]
    unchecked = commit_unchecked(graph, edit)
    assert (unchecked.revision, unchecked.warnings) == (2, [])


def test_a_warning_is_kept_on_the_mutation_and_points_at_the_caller(memory):
    with pytest.warns(gstore.GraphWarning) as caught:
        m = commit(memory.load("g", meta_graph()), ("rename", "loss", "cost"))
    [warned] = [each for each in caught if each.category is gstore.GraphWarning]
    assert [fault.kind for fault in m.warnings] == [warned.message.fault.kind] == ["opaque_reference"]
    assert m.revision == 2 and not warned.filename.endswith(("commit.py", "graph.py", "contextlib.py"))


@pytest.mark.parametrize(
    "script",
    [
        b'[{"do": "set_op", "node": "a", "op": "X"}, {"do": "apply"}]',
        b'\xef\xbb\xbf{"do": "set_op", "node": "a", "op": "X"}\r\n\r\n{"do": "apply"}\r\n',
        '{"revision": 2, "edits": [{"do": "set_op", "node": "a", "op": "X"}, {"do": "apply"}]}'.encode("utf-16"),
    ],
)
def test_an_edit_script_reads_the_same_however_it_was_saved(script):
    assert gstore.read_edits(script) == [{"do": "set_op", "node": "a", "op": "X"}, {"do": "apply"}]


def test_a_mistake_in_a_script_has_its_position_and_the_nearest_word(memory):
    with refused(
        "bad_edit", "edit 1: there is no edit 'renam'; did you mean 'rename'?", "edit 2: set_op has no", "'node'?"
    ):
        gstore.read_edits(b'{"do": "renam"}\n{"do": "set_op", "nod": "a", "op": "X"}')
    with refused("bad_edit", "line 2, column 7"):
        gstore.read_edits(b'{"do": "apply"}\n{"do" 1}')
    with refused("bad_edit", "edit 1 (set_attr)"):
        commit(
            memory.load("h", graph_def("a")),
            ("run", [{"do": "set_attr", "node": "a", "key": "T", "value": {"type": [1]}}]),
        )
    with refused("no_node", "edit 2 (remove)"):
        commit(memory.load("g", graph_def("a")), ("run", [{"do": "apply"}, {"do": "remove", "nodes": ["b"]}]))


@pytest.mark.slow
def test_an_edit_of_most_of_a_large_graph_is_validated_like_a_small_one(quick):
    """At this size fanouts come from the table and references from a scan, instead of from the indexes."""
    names = [f"n{i}" for i in range(51_000)]
    graph = quick(*(f"{name} Neg root" for name in names), "root", "reads Neg n7 ^n8", located("beside Neg", "n9"))
    with refused("dangling_fanout") as caught, graph.mutate() as m:
        for name in names:
            m.remove_node(name)
    assert {(fault.kind, fault.nodes) for fault in caught.value.faults} == {
        ("dangling_fanout", ("n7", "reads")),
        ("dangling_fanout", ("n8", "reads")),
        ("dangling_reference", ("n9", "beside")),
    }
