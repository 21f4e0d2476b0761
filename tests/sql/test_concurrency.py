"""Threads and processes share a store: writers wait their turn, readers go on, and no commit is lost."""

import multiprocessing.pool
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest
import stress
from graphs import commit, commit_unchecked, graph_def, refused

import gstore


@contextmanager
def held_by_another_thread(graph):
    entered, leave = threading.Event(), threading.Event()

    def hold():
        with graph.mutate(check=False) as m:
            m.set_op("a", "Held")
            m.apply()
            entered.set()
            leave.wait()

    with ThreadPoolExecutor() as pool:
        holder = pool.submit(hold)
        assert entered.wait(30)
        try:
            yield
        finally:
            leave.set()
        holder.result()


def test_no_commit_is_lost_among_processes(store):
    stress.contend(store, processes=6, commits=15)


def count_in_threads(store):
    graph = store.load("counter", stress.chain(1))
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda worker: stress.increment(graph, worker, 15), range(4)))
    return graph.view()["n0"].attrs["_count"]


def test_threads_share_a_store(store, memory):
    assert count_in_threads(store) == count_in_threads(memory) == 60


def test_a_graph_can_be_sent_to_a_spawned_worker(store):
    graph = store.load("counter", stress.chain(1))
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        pool.apply(stress.increment, (graph, 0, 3))
    assert graph.head == 4


def exit_code_of_fork(work):
    child = stress.FORK.Process(target=work)
    child.start()
    child.join()
    return child.exitcode


def test_a_forked_childs_commit_survives_its_parents_close(store, target, load):
    graph, (receive, send) = load("a"), stress.FORK.Pipe()

    def work():
        commit_unchecked(graph, ("set_op", "a", "First"))
        send.send(None)
        send.recv()
        commit_unchecked(graph, ("set_op", "a", "Second"))

    child = stress.FORK.Process(target=work)
    child.start()
    receive.recv()
    store.close()
    receive.send(None)
    child.join()
    with gstore.open(target) as again:
        assert again[graph.name].view()["a"].op == "Second"


def test_a_child_forked_inside_a_mutation_cannot_harm_it(engine, load):
    graph = load("a")

    def work():
        if engine == "sqlite":
            with refused("forked"):
                graph.view()
        else:
            assert graph.head == 1

    with graph.mutate(check=False) as m:
        m.set_op("a", "X")
        assert exit_code_of_fork(work) == 0
    assert commit_unchecked(graph, ("set_op", "a", "Y")).revision == 3


def test_a_writer_waits_and_gives_up_while_readers_go_on(target, load):
    graph, stages = load("a"), []
    listening = gstore.on_progress(lambda stage, *_: stages.append(stage))
    with gstore.open(target, timeout=0.05) as impatient, held_by_another_thread(graph), listening:
        assert graph.view()["a"].op == "NoOp"
        with refused("busy"):
            commit_unchecked(impatient[graph.name], ("set_op", "a", "Late"))
        with refused("missing_fanin"):  # a file is checked before any lock is taken
            impatient.load("bad", graph_def("a Neg b"))
    assert "Waiting for another writer" in stages
    assert commit_unchecked(graph, ("set_op", "a", "Next")).revision == 3


def test_a_mutation_that_would_wait_for_itself_fails_at_once(target, load):
    graph = load("a")
    with gstore.open(target) as again, graph.mutate(), refused("nested_mutation"):
        commit(again[graph.name])


def test_a_stale_edit_is_refused_and_others_go_through(load):
    graph = load("a", "b", "c", "d")
    stale = graph.view()
    commit(graph, ("set_device", "a", "/cpu:1"), ("rename", "c", "z"), ("add_control", "d", "b"), author="ada")
    clashing = [
        ("set_device", "a", "/cpu:2"),
        ("set_device", "a", "/cpu:1"),
        ("set_op", "c", "X"),
        ("add_node", "z", "X"),
        ("remove", "b"),
    ]
    for edit in clashing:
        with refused("conflict", "'ada' in revision 2"):
            commit(graph, edit, base=stale)
    assert commit(graph, ("set_device", "b", "/cpu:2"), base=stale).revision == 3


def test_a_view_of_a_dropped_graph_says_so(store, target):
    graph = store.load("g", graph_def("a", "b Neg a"))
    view = graph.view()
    node = view["a"]
    with gstore.open(target) as other:
        other.drop("g")
        other.load("g", graph_def("a", "c Neg a"))
    for question in (
        lambda: node.regular_fanouts,
        lambda: "a" in view,
        lambda: len(view),
        view.frames,
        graph.log,
        lambda: commit(graph),
    ):
        with refused("dropped"):
            question()


def create_and_load(target, name):
    with gstore.open(target) as store:
        store.load(name, graph_def("a"))


@pytest.mark.slow
def test_threads_that_all_saw_an_empty_file_do_not_take_the_new_store_for_replaced(tmp_path, request):
    interval = sys.getswitchinterval()
    request.addfinalizer(lambda: sys.setswitchinterval(interval))
    sys.setswitchinterval(1e-5)  # so that the threads interleave
    with multiprocessing.pool.ThreadPool(5) as workers:
        for path in (tmp_path / f"{number}.db" for number in range(40)):
            workers.starmap(create_and_load, [(path, name) for name in "abcde"], chunksize=1)
            with gstore.open(path) as store:
                assert sorted(store) == list("abcde")


@pytest.mark.parametrize("pool", [stress.FORK.Pool, multiprocessing.pool.ThreadPool])
def test_many_writers_may_create_one_store_at_once(target, pool):
    with pool(5) as workers:
        workers.starmap(create_and_load, [(target, name) for name in "abcde"], chunksize=1)
    with gstore.open(target) as store:
        assert list(store.verify()) == list("abcde")
