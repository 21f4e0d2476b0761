"""A mutation locks only its own graph, so that the writers of other graphs go on beside it."""

import os
import signal
import sqlite3
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest
import stress
from graphs import commit, commit_unchecked, graph_def, node, refused

import gstore

no_server = pytest.mark.skipif("GSTORE_TEST_POSTGRES" not in os.environ, reason="no PostgreSQL server")
only_in_a_file = pytest.mark.parametrize("engine", ["sqlite"])
WEIGHTS = bytes(range(256)) * 40
HOLDER = """
import sys, gstore
with gstore.open(sys.argv[1])["first"].mutate(check=False) as m:
    m.set_op("a", "Held")
    print(flush=True)
    sys.stdin.read()
"""


@pytest.fixture(params=["sqlite", "memory", pytest.param("postgres", marks=no_server)])
def engine(request):
    return request.param


@pytest.fixture
def target(engine, new_target):
    return ":memory:" if engine == "memory" else new_target(engine)


def open_with_graphs(target, timeout):
    store = gstore.open(target, timeout=timeout)
    for name in ("first", "second", "third"):
        store.load(name, graph_def("a"))
    return store


@pytest.fixture
def store(target):
    with open_with_graphs(target, timeout=30) as opened:
        yield opened


@pytest.fixture
def impatient(target):
    """A store in which any wait for a lock is an error."""
    with open_with_graphs(target, timeout=0) as opened:
        yield opened


def in_another_thread(work, *arguments):
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(work, *arguments).result()


def start_and_let_wait(threads, work):
    """Start `work`, and return its future once it waits for another writer."""
    is_waiting = threading.Event()

    def run():
        with gstore.on_progress(lambda stage, *_: stage == "Waiting for another writer" and is_waiting.set()):
            return work()

    future = threads.submit(run)
    assert is_waiting.wait(30)
    return future


def set_op(graph, op):
    return commit_unchecked(graph, ("set_op", "a", op)).revision


def blob_count(store):
    [(count,)] = store.sql("SELECT count(*) FROM blobs")
    return count


def test_no_write_to_another_graph_waits_for_an_open_mutation(impatient, memory):
    def write_others():
        assert set_op(impatient["second"], "X") == 2
        impatient["second"].tag("v1")
        impatient["first"].fork("fork")
        impatient.load("loaded", graph_def("a"))
        memory.load("pushed", graph_def("a")).push(impatient)
        impatient.drop("third")
        with refused("busy"):
            impatient["first"].tag("v1")
        with refused("busy"):
            impatient.drop("first")

    with impatient["first"].mutate(check=False) as m:
        m.set_op("a", "Held")
        m.apply()
        in_another_thread(write_others)
        assert m.view["a"].op == "Held"
    assert m.revision == 2
    assert list(impatient.verify()) == ["first", "fork", "loaded", "pushed", "second"]


@pytest.mark.parametrize("engine", ["sqlite", pytest.param("postgres", marks=no_server)])
def test_another_process_holds_only_its_graph_and_only_until_it_is_killed(impatient, target):
    command = [sys.executable, "-c", HOLDER, target]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        assert holder.stdout.readline() == b"\n"
        assert set_op(impatient["second"], "X") == 2
        with refused("busy"):
            set_op(impatient["first"], "X")
        holder.send_signal(signal.SIGKILL)
    with gstore.open(target, timeout=30) as store:
        assert set_op(store["first"], "X") == 2


def test_threads_that_write_several_graphs_lose_no_commit(store):
    graphs = [store.load(f"counter{number}", stress.chain(1)) for number in range(2)]
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda worker: stress.increment(graphs[worker % 2], worker, 15), range(4)))
    assert [graph.view()["n0"].attrs["_count"] for graph in graphs] == [30, 30]
    store.verify()


@pytest.mark.parametrize("engine", ["sqlite", "memory"])  # on a server, a writer says that it waits before it does
@pytest.mark.slow
def test_the_last_writer_cannot_cut_in_before_one_that_waits(store):
    graph = store["first"]
    with ThreadPoolExecutor(1) as threads:
        with graph.mutate():
            waiter = start_and_let_wait(threads, lambda: set_op(graph, "Waited"))
        assert (set_op(graph, "Again"), waiter.result()) == (3, 2)


@only_in_a_file
def test_writers_in_tight_loops_all_get_turns_while_the_others_never_stop(target):
    """Each goes on until all have made their commits, so one that backed off for good would keep the test running."""
    commits = dict.fromkeys("abc", 0)

    def hammer(writer):
        while min(commits.values()) < 30:
            with graph.mutate() as m:
                m.set_device("a", f"/job:{writer}/task:{commits[writer]}")
            commits[writer] += 1

    with open_with_graphs(target, timeout=600) as store, ThreadPoolExecutor(3) as threads:
        graph = store["first"]
        list(threads.map(hammer, commits, timeout=120))
        assert graph.head == 1 + sum(commits.values())
        store.verify()


@only_in_a_file
def test_a_writer_that_gave_up_waiting_holds_nothing_and_can_write_later(store, target):
    with gstore.open(target, timeout=0.05) as hasty:
        with store["first"].mutate(), refused("busy"):
            in_another_thread(set_op, hasty["first"], "Refused")
        assert [set_op(each["first"], op) for each, op in ((store, "X"), (hasty, "Y"), (store, "Z"))] == [2, 3, 4]


def test_a_thread_may_nest_mutations_of_two_graphs(store):
    with store["first"].mutate(check=False) as outer:
        outer.set_op("a", "X")
        assert set_op(store["second"], "Y") == 2
        with refused("nested_mutation"):
            commit(store["first"])
    assert outer.revision == 2


@pytest.mark.parametrize("engine", ["sqlite", "memory"])
def test_a_mutation_in_the_middle_of_the_same_threads_write_fails_at_once(store, before_statement):
    def nest(connection):
        with refused("nested_mutation"):
            set_op(store["second"], "X")
        nested.append(True)

    nested = []
    with before_statement(lambda _, sql: sql == "COMMIT", nest):
        assert set_op(store["first"], "X") == 2
    assert nested


@pytest.mark.parametrize("engine", ["sqlite", "memory"])
@pytest.mark.parametrize("names", [["first", "second"], ["first", "second", "third"]])
def test_of_writers_that_wait_for_each_other_one_is_refused(store, names):
    all_hold_one = threading.Barrier(len(names))

    def nest(outer, inner):
        with store[outer].mutate():
            all_hold_one.wait(30)
            set_op(store[inner], "X")

    with ThreadPoolExecutor(len(names)) as threads:
        futures = [threads.submit(nest, *pair) for pair in zip(names, names[1:] + names[:1], strict=True)]
    [error] = filter(None, (future.exception() for future in futures))
    assert (error.kind, "each wait for the other" in str(error)) == ("busy", True)


def test_writers_that_wait_in_a_chain_all_commit(store):
    def nest(outer, inner):
        with store[outer].mutate():
            return set_op(store[inner], "X")

    with ThreadPoolExecutor(2) as threads, store["third"].mutate():
        middle = start_and_let_wait(threads, lambda: nest("second", "third"))
        last = start_and_let_wait(threads, lambda: nest("first", "second"))
    assert (middle.result(), last.result()) == (2, 2)


def test_a_drop_keeps_the_values_that_an_open_mutation_has_taken(impatient):
    donor = impatient["first"].fork("donor")
    commit(donor, ("set_attr", "a", "_k", WEIGHTS))
    before = blob_count(impatient)
    with impatient["first"].mutate() as m:
        m.set_attr("a", "_k", donor.view()["a"].attrs["_k"])
        in_another_thread(impatient.drop, "donor")
        assert blob_count(impatient) == before
    assert impatient["first"].view()["a"].attrs["_k"] == WEIGHTS
    impatient.drop("first")
    assert blob_count(impatient) < before
    impatient.verify()


@pytest.mark.parametrize("engine", ["sqlite", "memory"])
def test_a_merge_commits_the_values_of_a_graph_that_is_dropped_just_before_the_write(impatient, monkeypatch):
    donor = impatient["first"].fork("donor")
    commit(donor, ("set_attr", "a", "_k", WEIGHTS))
    write = gstore.edit.commit.commit

    def drop_and_write(*arguments):
        in_another_thread(impatient.drop, "donor")
        return write(*arguments)

    monkeypatch.setattr(gstore.edit.commit, "commit", drop_and_write)
    assert impatient["first"].merge(donor) == 2
    assert impatient["first"].view()["a"].attrs["_k"] == WEIGHTS
    assert "donor" not in impatient.verify()


@pytest.mark.parametrize("engine", ["sqlite", "memory"])
def test_a_drop_frees_its_values_once_a_short_mutation_has_ended(store):
    before = blob_count(store)
    store.load("heavy", graph_def(node("a", _k={"s": WEIGHTS})))
    with ThreadPoolExecutor(1) as threads, store["first"].mutate():
        drop = start_and_let_wait(threads, lambda: store.drop("heavy"))
    drop.result()
    assert blob_count(store) == before


@only_in_a_file
def test_an_open_mutation_does_not_pin_the_log(store, target):
    with store["first"].mutate(check=False) as m, closing(sqlite3.connect(target, timeout=0)) as other:
        m.set_op("a", "X")
        set_op(store["second"], "X")
        assert other.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall() == [(0, 0, 0)]
        with refused("busy"), gstore.open(target, timeout=0) as again:  # the lock outlasts the log's content
            in_another_thread(set_op, again["first"], "Y")
    assert m.revision == 2


@only_in_a_file
def test_the_number_of_files_does_not_grow_with_the_graphs(store, target):
    with store["first"].mutate(), store["second"].mutate():
        endings = {str(path).removeprefix(target) for path in Path(target).parent.iterdir()}
    assert endings == {"", "-wal", "-shm", "-lock", "-queue"}


@only_in_a_file
def test_a_restore_during_a_mutation_is_noticed_by_its_reads_and_its_commit(store, raw):
    graph = store["first"]
    with closing(sqlite3.connect(":memory:")) as backup:
        raw.backup(backup)
        set_op(graph, "Lost")
        with refused("lost_revision"), graph.mutate(check=False) as m:
            m.set_op("a", "X")
            m.apply()
            backup.backup(raw)
            with refused("lost_revision"):
                m.view.get("b")
    assert graph.head == 1


@only_in_a_file
def test_a_commit_is_refused_if_the_head_moved_in_spite_of_the_lock(store, raw):
    graph = store["first"]
    with closing(sqlite3.connect(":memory:")) as earlier, closing(sqlite3.connect(":memory:")) as later:
        raw.backup(earlier)
        set_op(graph, "Later")
        raw.backup(later)
        earlier.backup(raw)
        with refused("busy", "nothing was written"), graph.mutate(check=False) as m:
            m.set_op("a", "X")
            later.backup(raw)
    assert graph.view()["a"].op == "Later"
    store.verify()
