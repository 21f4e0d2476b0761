"""A snapshot is a cache: with it, without it, or with a damaged one, every answer is the same."""

import random
import sqlite3
from contextlib import closing

import pytest
from graphs import commit, commit_unchecked, graph_def

import gstore
from gstore import proto

SIZE = 1500
LOOP = [
    "enter Enter n3",
    "merge Merge enter next",
    "switch Switch merge cond",
    "cond LoopCond merge",
    "next NextIteration switch:1",
    "exit Exit switch",
]


@pytest.fixture(autouse=True)
def snapshots_of_small_graphs(monkeypatch):
    monkeypatch.setenv("GSTORE_TEST_SNAPSHOT_NODES", "1000")


def varied_graph():
    """Large enough to be exported in bulk, with every spelling of an input, and fields of many sizes."""
    chance = random.Random(0)
    graph = graph_def("n0 Placeholder", *(f"n{i} Foo" for i in range(1, SIZE)), *LOOP)
    graph.node[SIZE].attr["frame_name"].s = b"loop"
    for at, node in enumerate(graph.node[1:SIZE], 1):
        node.input.extend(f"n{chance.randrange(at)}{chance.choice(['', ':0', ':2', ':130'])}" for _ in range(at % 4))
        node.input.extend(f"^n{chance.randrange(at)}" for _ in range(at % 5 == 0))
        node.device = chance.choice(["", "/cpu:0", "/gpu:é"])
        if at % 4 == 0:
            node.op = "Const"
            node.attr["value"].tensor.tensor_content = bytes(chance.choice([0, 3, 200, 700]))
    graph.node.add(name="é" * 100, op="Foo", input=["n5:1"])
    return graph


def answers(target, name="g", revision=None):
    with gstore.open(target, readonly=True) as store:
        view = store[name].view(revision)
        return view.to_graph_def(), view.topological_order(), dict(view.frames()), view.summary()


def snapshot_revisions(raw):
    return [revision for _, revision in sorted(raw.execute("SELECT DISTINCT body, revision FROM snapshots").fetchall())]


def move_all(graph):
    commit(graph, *(("set_device", f"n{i}", "/device:TPU:0") for i in range(10, SIZE)))


def test_every_revision_answers_the_same_without_the_snapshot(store, target, raw):
    graph = store.load("g", varied_graph())
    commit(graph, ("set_device", "n7", "/device:TPU:0"))
    commit_unchecked(graph, ("rename", "n3", "three"), ("add_node", "z", "Foo"))
    commit(graph, ("add_control", "n9", "z"), ("sort",))
    assert snapshot_revisions(raw) == [1]
    with_the_first = [answers(target, revision=revision) for revision in range(1, 5)]
    move_all(graph)
    commit(graph, ("remove", "z"))
    graph.fork("f")
    assert snapshot_revisions(raw) == [5, 1]
    assert store.verify()
    with_the_second = [answers(target, revision=revision) for revision in range(1, 7)]
    forked = answers(target, "f")

    raw.execute("DELETE FROM snapshots")
    without = [answers(target, revision=revision) for revision in range(1, 7)]
    assert (with_the_first, with_the_second, forked) == (without[:4], without, without[-1])


def test_a_whole_graph_job_reads_the_snapshot_and_not_the_rows(store, target, raw):
    store.load("g", varied_graph())
    expected = answers(target)
    raw.execute("DELETE FROM regular_edges")
    assert answers(target) == expected


def test_bulk_and_plain_reading_agree(memory):
    original = varied_graph()
    view = memory.load("g", original).view()
    assert view.to_graph_def() == original
    constants = [node.attr["value"].ByteSize() for node in original.node if node.op == "Const"]
    assert view.summary().constant_bytes == sum(constants)

    def edges(node):
        return node.inputs, node.regular_fanins, node.controlling_fanins, node.regular_fanouts, node.controlled_fanouts

    assert [edges(node) for node in view.values()] == [edges(view[name]) for name in view]


def test_heavy_weights_among_many_nodes_export_whole(memory):
    original = varied_graph()
    original.node[4].attr["value"].tensor.tensor_content = bytes(2**24 + 1)
    assert proto.GraphDef.FromString(memory.load("g", original).view().to_graph_def().SerializeToString()) == original


@pytest.mark.parametrize(
    "damage",
    [
        "UPDATE snapshots SET data = substr(data, 1, 20) WHERE section = 'names'",
        "DELETE FROM snapshots WHERE section = 'src'",
        "UPDATE snapshots SET digest = 'other'",
    ],
)
def test_a_damaged_snapshot_is_passed_over_and_reported(store, target, raw, damage):
    store.load("g", varied_graph())
    expected = answers(target)
    raw.execute(damage)
    assert answers(target) == expected
    with pytest.raises(gstore.StoreError, match="a snapshot of 'g' was changed"):
        store.verify()


@pytest.mark.parametrize("section", ["order", "src", "frame numbers", "fed"])
def test_verify_finds_a_snapshot_that_unpacks_to_something_else(store, raw, section):
    store.load("g", varied_graph())
    raw.execute(
        f"UPDATE snapshots SET data = (SELECT data FROM snapshots WHERE section = 'ids') WHERE section = '{section}'"
    )
    with pytest.raises(gstore.StoreError, match="a snapshot of 'g' was changed"):
        store.verify()


@pytest.mark.parametrize("send", [lambda store, to: store.copy(to), lambda store, to: store["g"].push(to, create=True)])
def test_another_store_takes_its_own_snapshot_and_drops_it_with_the_graph(store, target, tmp_path, send):
    commit(store.load("g", varied_graph()), ("set_device", "n7", "/device:TPU:0"))
    send(store, tmp_path / "other.db")
    assert answers(tmp_path / "other.db") == answers(target)
    with gstore.open(tmp_path / "other.db") as other:
        assert other.verify() and other.sql("SELECT DISTINCT revision FROM snapshots") == [(2,)]
        other.drop("g")
        assert other.sql("SELECT * FROM snapshots") == []


def test_a_copy_has_the_order_and_the_frames_ready_as_a_load_has(store, tmp_path):
    store.load("g", varied_graph())
    store.copy(tmp_path / "other.db")
    sections = "SELECT section FROM snapshots ORDER BY section"
    with gstore.open(tmp_path / "other.db") as other:
        assert ("order",) in other.sql(sections) and other.sql(sections) == store.sql(sections)


def test_small_commits_add_up_to_a_new_snapshot(store, target, raw):
    graph = store.load("g", varied_graph())
    for number in range(100):
        commit(graph, *(("set_device", f"n{i}", f"/cpu:{number}") for i in range(10 + number, 14 + number)))
    assert snapshot_revisions(raw) == [101]
    assert store.verify()


def test_a_body_that_grows_large_by_small_commits_gets_a_snapshot(store, raw):
    graph = store.load("g", graph_def(*(f"n{i}" for i in range(950))))
    for number in range(100):
        commit(graph, ("add_node", f"new{number}", "NoOp"))
    assert snapshot_revisions(raw) == [101]
    assert store.verify()


def test_rows_whose_numbers_are_too_wide_to_pack_are_stored_whole(memory):
    original = varied_graph()
    original.node.add(name="wide", op="Foo", input=["n1:2147483647", *["n2"] * 1500])
    graph = memory.load("g", original)
    assert graph.view().to_graph_def() == original and memory.verify()


def test_no_flipped_bit_of_a_snapshot_changes_an_answer(tmp_path):
    path = tmp_path / "s.db"
    with gstore.open(path) as store:
        store.load("g", varied_graph())
    expected = answers(path)
    chance = random.Random(0)
    with closing(sqlite3.connect(path, isolation_level=None)) as raw:
        for section, data in raw.execute("SELECT section, data FROM snapshots").fetchall():
            flipped = bytearray(data)
            flipped[chance.randrange(len(data))] ^= 1 << chance.randrange(8)
            raw.execute("UPDATE snapshots SET data = ? WHERE section = ?", (flipped, section))
            assert answers(path) == expected
            raw.execute("UPDATE snapshots SET data = ? WHERE section = ?", (data, section))
