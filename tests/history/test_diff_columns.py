"""The nodes of a diff are columns, from which both its text and its objects are made."""

import pickle
import random

import numpy as np
import pytest
from graphs import commit, commit_unchecked, floats, graph_def

import gstore


def lines_of(diff):
    return [line for node in diff.nodes for line in node.lines()]


def test_a_nodes_old_fields_come_before_those_that_it_gains(store):
    graph = store.load("g", graph_def("a", "b", "c", *floats("n Foo a ^b ^c")))
    commit_unchecked(graph, ("remove_control", "n", "b"), ("set_fanin", "n", 0, "a:1"), ("set_fanin", "n", 1, "a"))
    commit_unchecked(graph, ("add_control", "n", "b"), ("set_device", "n", "/cpu:0"))
    commit_unchecked(graph, ("remove_attr", "n", "T"), ("set_attr", "n", "A", 1))
    diff = graph.diff(1)
    assert str(diff).splitlines() == lines_of(diff)
    assert lines_of(diff) == [
        "~ n",
        '    device: "" -> /cpu:0',
        "    input 0: a -> a:1",
        "    attr T: float -> (none)",
        "    input 1: (none) -> a",
        "    attr A: (none) -> 1",
        "    order of control inputs: changed",
    ]
    fields = [change.field for change in diff.significant.nodes[0].changes]
    assert fields == ["device", "input 0", "input 1", "attr T", "attr A"]


def edit_at_random(chance, graph):
    a, b = chance.sample(sorted(graph.view()), 2)
    new = f"n_{chance.randrange(30)}"
    edits = [("rename", a, new), ("set_device", a, "/cpu:1"), ("set_attr", a, "k", 1), ("set_fanin", a, 0, b)]
    edits += [("add_control", a, b), ("remove", a), ("add_node", new, "Foo", [a, f"^{b}"]), ("bypass", a)]
    try:
        commit_unchecked(graph, chance.choice(edits))
    except gstore.Error:
        edit_at_random(chance, graph)


@pytest.mark.parametrize("seed", range(3))
def test_revisions_and_an_open_mutation_give_the_same_text_and_objects(store, seed):
    chance = random.Random(seed)
    graph = store.load("g", graph_def("n_0", *(f"n_{at} Foo n_{chance.randrange(at)}" for at in range(1, 12))))
    for _ in range(15):
        edit_at_random(chance, graph)
    for start in range(1, graph.head, 3):
        with graph.mutate(dry_run=True) as m:
            assert graph.diff(start, m.view) == graph.diff(start)
        forward, backward = graph.diff(start), graph.diff(None, start)
        assert forward.stat()["added"] == backward.stat()["removed"]
        for diff in (forward, backward, forward.significant):
            assert [line for line in str(diff).splitlines() if not line.startswith("*")] == lines_of(diff)


@pytest.mark.slow
def test_many_nodes_become_objects_only_when_they_are_asked_for(store, monkeypatch):
    count = 52_000
    graph = store.load("g", graph_def("x", *(f"n{at} Foo x" for at in range(count))))
    with graph.mutate(check=False) as m:
        m.extract(["n0"])
        preview = graph.diff(None, m.view)
    wanted = "\n".join(f"- n{at}\n    op: Foo\n    input 0: x" for at in range(1, count))
    diff = graph.diff(1)
    assert [node.name for node in diff.nodes[9_999:10_001]] == ["n10000", "n10001"]
    assert diff.nodes[-1].changes == (gstore.Change("op", "Foo", None), gstore.Change("input 0", "x", None))

    monkeypatch.delattr(gstore.NodeDiff, "__init__")  # so that making one fails
    is_as_wanted = [str(each) == wanted for each in (preview, diff, diff.significant)]
    assert is_as_wanted == [True] * 3
    assert diff.stat()["removed"] == len(diff.nodes) == count - 1


def test_the_nodes_act_as_a_tuple_does_even_after_the_store_is_closed():
    with gstore.open(":memory:") as store:
        graph = store.load("g", graph_def(*floats("x Placeholder", "a Neg x", "b Neg x")))
        with graph.mutate() as m:
            m.remove("b")
            m.set_attr("a", "_k", np.float32([0.1, 2]))
        nodes, none = graph.diff(1).nodes, graph.diff(1, 1).nodes
    removed, changed = nodes
    assert nodes == (removed, changed) == pickle.loads(pickle.dumps(nodes)) and nodes != (removed,) and none == ()
    assert nodes[::-1] == (changed, removed) and hash(nodes) == hash((removed, changed))
    assert changed.changes[0].new_value == "[0.1, 2.0]"
    with pytest.raises(IndexError):
        nodes[2]


def test_a_missing_name_is_reported_as_damage(store, raw):
    graph = store.load("g", graph_def("a", "b"))
    commit(graph, ("set_device", "a", "/cpu:0"))
    raw.execute("DELETE FROM names WHERE name = 'a'")
    raw.commit()
    with pytest.raises(gstore.StoreError, match="do not form a graph"):
        graph.diff(1)
