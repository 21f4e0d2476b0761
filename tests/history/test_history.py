"""The log, tags, diffs, blame, revert, update, fork and drop, on small graphs."""

import time
from datetime import datetime

import numpy as np
import pytest
from graphs import (
    EXAMPLE,
    commit,
    commit_unchecked,
    graph_def,
    inputs,
    located,
    meta_graph,
    refused,
    saved_model,
    with_function,
)

import gstore
from gstore import Change
from gstore.sql import catalog


@pytest.fixture
def graph(load):
    graph = load("a", "b Neg a", "c NoOp ^a")
    commit(graph, ("set_device", "b", "/cpu:1"), message="Move b", author="ada")
    commit(graph, ("rename", "b", "x"), message="Rename", author="bob")
    commit(graph, ("remove", "c"), ("set_attr", "x", "_k", 1), message="Tidy", author="Ada Again")
    return graph


def numbers(entries):
    return [entry.number for entry in entries]


def test_the_log_filters_by_node_author_message_and_time(graph):
    second = graph.revision(2).time
    assert numbers(graph.log()) == [4, 3, 2, 1]
    assert numbers(graph.log("x")) == numbers(graph.log("b")) == [4, 3, 2, 1]
    assert [numbers(graph.log(name)) for name in "ac"] == [[1], [4, 1]]
    assert numbers(graph.log(author="ADA")) == [4, 2]
    assert numbers(graph.log(message="move", limit=5)) == numbers(graph.log(since=second, until=second)) == [2]
    assert numbers(graph.log(limit=1)) == [4]
    assert graph.log(until="2001-01-01") == []
    with refused("no_node"):
        graph.log("never")


def test_a_revision_is_found_by_number_tag_or_date(graph):
    graph.tag("v1", 2)
    second = graph.revision(2).time
    assert graph.view("v1") == graph.view("2") == graph.view(second) == graph.view(second.isoformat()) == graph.view(2)
    assert graph.view(graph.revision().time.date()).revision == graph.view(datetime.now()).revision == 4
    for absent in (0, 5, "v2", "1999-01-01"):
        with refused("no_revision"):
            graph.view(absent)
    with refused("bad_date"):
        graph.view("2026-13-01")


def test_times_never_run_backwards(graph, monkeypatch):
    monkeypatch.setattr(catalog, "time_ns", lambda: time.time_ns() - 86_400 * 10**9)
    commit(graph, ("set_device", "a", "/cpu:0"))
    assert graph.revision(5).time == graph.revision(4).time


def test_a_date_finds_the_last_of_the_revisions_that_share_its_time(graph, monkeypatch):
    monkeypatch.setattr(catalog, "time_ns", lambda: 0)
    for number in range(3):
        commit(graph, ("set_device", "a", f"/cpu:{number}"))
    assert graph.revision(graph.revision(4).time).number == 7


def test_a_tag_needs_a_valid_name_and_moves_only_when_forced(graph):
    graph.tag("v1")
    for name in ("7", "2026-03-01", "a@b", ""):
        with refused("bad_name"):
            graph.tag(name)
    with refused("exists"):
        graph.tag("v1", 1)
    graph.tag("v1", 1, force=True)
    assert graph.tags == {"v1": 1}
    graph.untag("v1")
    assert graph.tags == {}


def test_diff_names_each_change(graph):
    removed, renamed = graph.diff(1, 4).nodes
    assert (removed.kind, removed.name) == ("removed", "c")
    assert (renamed.kind, renamed.old_name, renamed.name) == ("renamed", "b", "x")
    assert renamed.changes == (Change("device", "", "/cpu:1"), Change("attr _k", None, "1"))
    assert repr(graph.diff(4, 1)) == "<Diff: 1 added, 1 renamed>"
    assert not graph.diff(3, 3)


def test_diff_summarises_tensors_and_covers_what_is_not_a_node(memory):
    graph = memory.load("g", EXAMPLE)
    weights = np.asarray(graph.view()["hidden/kernel"].attrs["value"])
    weights[0, :3] = 0
    commit(
        graph,
        ("set_attr", "hidden/kernel", "value", weights),
        ("remove_attr", "hidden/MatMul", "transpose_a"),
        ("sort",),
    )
    assert str(graph.diff(1)).splitlines() == [
        "~ hidden/kernel",
        "    attr value: float[6,32], 3 of 192 values differ",
        "~ hidden/MatMul",
        "    attr transpose_a: false -> (none) (the default, so no change in meaning)",
        "* node order: changed",
    ]
    assert graph.diff(EXAMPLE).stat() == graph.diff(1).stat()

    served, calling = memory.load("m", meta_graph()), memory.load("f", with_function())
    commit(served, ("rename", "y", "z"))
    assert "* signature 'serve' output 'y': y:0 invalid[] -> z:0 invalid[]" in str(served.diff(1))
    with calling.mutate() as m:
        m.function("f").set_device("relu", "/cpu:0")
    assert [(each.function, each.name) for each in calling.diff(1).nodes] == [("f", "relu")]


def test_blame_gives_the_revision_that_last_set_each_field(graph):
    commit(graph, ("rename", "a", "source"))
    assert {field: (line.value, line.revision.number) for field, line in graph.blame("x").items()} == {
        "name": ("x", 3),
        "op": ("Neg", 1),
        "device": ("/cpu:1", 2),
        "input 0": ("source", 5),
        "attr _k": ("1", 4),
    }
    assert graph.blame("b", 2)["device"].revision.author == "ada"


def test_revert_keeps_later_work_on_other_fields(graph):
    assert graph.revert(2) == 5
    assert (graph.view()["x"].device, graph.view()["x"].attrs["_k"]) == ("", 1)
    assert graph.revert(2) is None


def test_a_reverted_removal_gets_its_place_back(load):
    graph = load("a", "b", "z", "c NoOp ^a ^b")
    commit(graph, ("remove", "b"))
    commit(graph, ("add_control", "c", "z"))  # into the position that ^b had
    graph.revert(2)
    assert list(inputs(graph.view()).items()) == [("a", ""), ("b", ""), ("z", ""), ("c", "^a ^z ^b")]


@pytest.mark.parametrize(
    ("first", "later", "named"),
    [
        (("set_op", "a", "X"), ("set_op", "a", "Y"), "a"),
        (("add_node", "n", "X"), ("add_control", "a", "n"), "n"),
        (("add_node", "n", "X"), ("add_control", "n", "a"), "n"),
        (("add_node", "n", "X"), ("add_node", located("m X", "n")), "n"),
        (("remove", "b"), ("add_node", "b", "X"), "b"),
        (("remove_fanin", "b", 0), ("remove", "b"), "b"),
    ],
)
def test_revert_refuses_when_later_work_stands_in_the_way(quick, first, later, named):
    graph = quick("a", "b Neg a")
    commit_unchecked(graph, first)
    commit_unchecked(graph, later)
    with refused("conflict") as caught:
        graph.revert(2)
    assert named in caught.value.nodes and graph.head == 3


def test_update_stores_only_the_difference(store):
    edited, graph = with_function(), store.load("g", with_function())
    edited.node[1].device = "/cpu:0"
    edited.library.function[1].signature.name = "other"
    edited.library.function[1].node_def.add(name="n", op="NoOp")
    assert graph.update(edited, author="tool") == 2
    assert graph.view().to_graph_def() == edited
    assert [line.revision.number for line in graph.blame("call").values()] == [1, 1, 2, 1]
    assert list(graph.view(1).functions) == ["f", "unused"]
    graph.revert(2)
    assert graph.view().to_graph_def() == with_function()
    store.verify()


def test_a_fork_shares_its_weights_and_a_drop_frees_them(store, raw, tmp_path):
    def rows():
        return [raw.execute(f"SELECT count(*) FROM {table}").fetchone()[0] for table in ("attr_sets", "tensor_chunks")]

    message = saved_model(tmp_path / "in")
    graph = store.load("g", tmp_path / "in")
    commit(graph, ("set_attr", "zero", "value", np.ones(999, np.float32)))
    before, fork = rows(), graph.fork("fork", 1)
    assert (rows(), fork.forked_from, fork.head) == (before, "g@1", 1)

    store.drop("g", author="ada")
    assert rows() == [count - 1 for count in before]
    assert [(name, entry.author) for name, entry in store.dropped()] == [("g", "ada")]
    fork.view().export(tmp_path / "out")
    assert message.FromString((tmp_path / "out/saved_model.pb").read_bytes()) == message
    assert (tmp_path / "out/fingerprint.pb").exists()
    store.drop("fork")
    assert rows() == [0, 0] and store.verify() == {}


def test_a_drop_shrinks_the_file(tmp_path):
    with gstore.open(tmp_path / "s.db") as store:
        commit(store.load("g", graph_def("a")), ("set_attr", "a", "_k", bytes(5_000_000)))
        store.drop("g")
    assert (tmp_path / "s.db").stat().st_size < 500_000


def test_a_graph_def_updates_only_the_graph_of_a_saved_model(memory, tmp_path):
    message = saved_model(tmp_path / "in")
    graph, edited = memory.load("g", tmp_path / "in"), message.meta_graphs[0].graph_def
    edited.node[0].device = "/cpu:0"
    assert graph.update(edited) == 2
    graph.view().export(tmp_path / "out")
    assert message.FromString((tmp_path / "out/saved_model.pb").read_bytes()) == message
    assert (tmp_path / "out/variables/variables.index").exists()
    with refused("dangling_reference", "signature 'serve'"):
        graph.update(graph_def("x"))
