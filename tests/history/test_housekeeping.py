"""Collecting garbage, telling what takes the room, and renaming a graph."""

import threading
from concurrent.futures import ThreadPoolExecutor, wait

import pytest
from graphs import commit, floats, graph_def, refused
from nights import PLAIN_BYTES, export_of, nightly, stored_bytes, trained, with_constant

import gstore


class Killed(BaseException):
    pass


def die(session):
    raise Killed


def test_gc_finishes_a_drop_that_was_killed(store, tmp_path, before_statement):
    nightly(store, tmp_path, 2)
    held = stored_bytes(store)
    with before_statement(lambda number, sql: sql.startswith("DELETE FROM attr_sets"), die), pytest.raises(Killed):
        store.drop("nightly")
    assert list(store) == [] and stored_bytes(store) == held and store.verify() == {}
    assert store.gc() >= held
    assert stored_bytes(store) == 0 and store.gc() == 0 and store.verify() == {}


def test_gc_shrinks_the_file_and_its_log(tmp_path, before_statement):
    with gstore.open(tmp_path / "s.db") as store:
        store.load("g", with_constant(trained(0, size=3_000_000)))
        with before_statement(lambda number, sql: sql.startswith("DELETE FROM attr_sets"), die), pytest.raises(Killed):
            store.drop("g")
        store.gc()
        assert sum(file.stat().st_size for file in tmp_path.iterdir()) < 1_000_000


def test_gc_says_so_if_a_mutation_outlasts_its_timeout(target, store):
    graph = store.load("g", graph_def("a"))
    failures = []

    def collect():
        with gstore.open(target, timeout=0.1) as other, refused("busy") as caught:
            other.gc()
        failures.append(caught.value)

    with graph.mutate():
        thread = threading.Thread(target=collect)
        thread.start()
        thread.join()
    assert len(failures) == 1


def test_two_collections_do_not_keep_each_other_out(target, store):
    graph = store.load("g", graph_def("a"))

    def collect():
        with gstore.open(target, timeout=10) as other:
            return other.gc()

    with ThreadPoolExecutor() as pool:
        with graph.mutate():
            collections = [pool.submit(collect) for _ in range(2)]
            assert not wait(collections, timeout=0.5).done
        assert [each.result() for each in collections] == [0, 0]


def test_gc_inside_a_mutation_of_the_same_thread_is_refused(store):
    with store.load("g", graph_def("a")).mutate(), refused("nested_mutation"):
        store.gc()


def test_gc_of_a_store_that_is_open_for_reading_is_refused(target, store):
    store.create("g")
    with gstore.open(target, readonly=True) as reading, refused("read_only"):
        reading.gc()


def test_usage_tells_own_bytes_from_shared_ones(store, tmp_path):
    graph = nightly(store, tmp_path, 3)
    graph.fork("first", 1)
    usage, before = store.usage(), stored_bytes(store)
    assert usage["first"].own_bytes < 0.02 * PLAIN_BYTES
    assert 0.8 * PLAIN_BYTES < usage["first"].shared_bytes == usage["nightly"].shared_bytes < 0.9 * PLAIN_BYTES
    files = sum(file.stat().st_size for file in tmp_path.glob("night*/**/*") if file.is_file())
    assert usage["nightly"].export_bytes == pytest.approx(files, rel=0.002)

    graph.expire(keep_last=1)
    assert store.usage()["nightly"].export_bytes == pytest.approx(files * 2 / 3, rel=0.002)
    own, before = store.usage()["nightly"].own_bytes, stored_bytes(store)
    store.drop("nightly")
    assert before - stored_bytes(store) == pytest.approx(own, abs=0.02 * PLAIN_BYTES)


def test_usage_estimates_the_nodes(tmp_path):
    message = graph_def(*floats("n0 Placeholder", *(f"encoder/layer_{i}/n{i + 1} Neg n0" for i in range(15_000))))
    with gstore.open(tmp_path / "s.db") as store:
        store.load("g", message)
        usage = store.usage()["g"]
    assert usage.export_bytes == pytest.approx(message.ByteSize(), rel=0.1)
    assert usage.own_bytes == pytest.approx((tmp_path / "s.db").stat().st_size, rel=0.3)


def test_a_renamed_graph_keeps_its_history_and_its_forks(store, tmp_path):
    graph = nightly(store, tmp_path, 1)
    graph.tag("first")
    fork, digests = graph.fork("fork"), store.verify()
    renamed = store.rename("nightly", "main", author="ada")
    assert renamed == graph and (renamed.name, renamed.tags, list(store)) == ("main", {"first": 1}, ["fork", "main"])
    assert store.verify() == {"fork": digests["fork"], "main": digests["nightly"]}
    assert store.sql("SELECT graph, key, value, author FROM v_notes") == [("main", "nightly", "main", "ada")]

    store.load("nightly", graph_def("another"))
    assert fork.forked_from == "main@1"
    commit(fork, ("set_device", "y", "/cpu:0"))
    renamed.update(export_of(tmp_path, 2))
    assert fork.rebase("main") and renamed.merge(fork) and not renamed.diff(fork)


def test_a_graph_that_was_looked_up_by_its_old_name_is_read_and_not_written(store, memory):
    graph = store.load("old", graph_def("a NoOp"))
    store.rename("old", "new")
    assert list(graph.view()) == ["a"]
    writes = [lambda: commit(graph, ("set_device", "a", "/cpu:0")), lambda: graph.tag("t"), lambda: graph.push(memory)]
    for write in (*writes, lambda: graph.annotate({"a": 1}), lambda: graph.expire(1)):
        with refused("renamed", "'old' was renamed to 'new'"):
            write()
    assert store.verify().keys() == {"new"}


@pytest.mark.parametrize(("name", "kind"), [("b", "exists"), ("a", "exists"), ("", "bad_name"), ("x@1", "bad_name")])
def test_a_name_that_cannot_be_had_is_refused(store, name, kind):
    for each in "ab":
        store.load(each, graph_def(each))
    with refused(kind):
        store.rename("a", name)
    assert list(store.verify()) == ["a", "b"]


def test_a_renaming_waits_for_an_open_mutation(store):
    graph = store.load("old", graph_def("a NoOp"))
    renaming = threading.Thread(target=store.rename, args=("old", "new"))
    with graph.mutate() as m:
        renaming.start()
        renaming.join(0.2)
        assert renaming.is_alive()
        m.set_device("a", "/cpu:0")
    renaming.join()
    assert store["new"].head == 2


def test_pushes_and_pulls_go_on_after_a_renaming_on_either_side(store, memory):
    store.load("old", graph_def("a NoOp")).push(memory)
    graph = store.rename("old", "new")
    commit(graph, ("set_device", "a", "/cpu:0"))
    assert graph.push(memory) == 2 and list(memory) == ["old"]
    commit(memory["old"], ("set_device", "a", "/cpu:1"))
    assert store.pull(memory, "old").name == "new" and graph.head == 3 and list(store) == ["new"]
    assert graph.push(memory, "new") == 3 and list(memory) == ["new", "old"]
