"""Ctrl-C, threads, and the end of the interpreter."""

import gc
import linecache
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
from graphs import commit, commit_unchecked, graph_def

import gstore

# Where locks, connections and transactions are taken and let go.
WATCHED = ("/gstore/sql/engines/", "/database.py", "/cleanup.py", "/commit.py", "/collector.py")


def traced(work, interrupt_at=None):
    """Run `work`, with Ctrl-C at one of the watched lines. Returns the lines that it came to."""
    lines = []

    def trace(frame, event, argument):
        file = frame.f_code.co_filename
        if "/gstore/" not in file or not any(part in file for part in WATCHED):
            return None
        # Python checks for no signal between the end of a block and the release of its mutex, but a tracer runs there.
        is_mutex = linecache.getline(file, frame.f_lineno).strip() in ("with _lock:", "with self._mutex:")
        if event == "line" and not is_mutex:
            lines.append((file, frame.f_lineno))
            if len(lines) == interrupt_at:
                raise KeyboardInterrupt
        return trace

    gc.collect(0)
    sys.settrace(trace)
    try:
        work()
    finally:
        sys.settrace(None)
    return lines


def interrupt_everywhere(store, work):
    """Interrupt the first and the last visit of each line."""
    graph = store["g"]
    work()
    steps = list(enumerate(traced(work), 1))
    last_visits = {line: step for step, line in steps}
    first_visits = {line: step for step, line in reversed(steps)}
    interrupted = 0
    with ThreadPoolExecutor(1) as other_thread:
        for step in sorted({*first_visits.values(), *last_visits.values()}):
            held = None
            try:
                lines = traced(work, interrupt_at=step)
            except KeyboardInterrupt as interrupt:
                held = interrupt  # with its traceback, as an interactive session holds it
                interrupted += 1
            assert held or len(lines) < step, f"swallowed at {lines[step - 1]}"
            assert gc.isenabled()
            other_thread.submit(graph.tag, "free", force=True).result(30)
            graph.untag("free")
    assert interrupted > 50
    store.verify()


@pytest.fixture
def impatient(engine, new_target):
    with gstore.open(":memory:" if engine == "memory" else new_target(engine), timeout=2) as store:
        store.load("g", graph_def("a"))
        yield store


@pytest.mark.slow
def test_ctrl_c_in_a_commit_leaves_no_lock(impatient):
    interrupt_everywhere(impatient, lambda: commit(impatient["g"], ("set_attr", "a", "_k", impatient["g"].head)))


def test_ctrl_c_in_a_query_comes_out_as_itself(impatient):
    query = (
        "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 2000) SELECT max(i) FROM n, v_nodes"
    )
    interrupt_everywhere(impatient, partial(impatient.sql, query))


@pytest.mark.parametrize("engine", ["memory"])
@pytest.mark.slow
def test_ctrl_c_leaves_no_lock_in_memory(impatient):
    test_ctrl_c_in_a_commit_leaves_no_lock(impatient)
    test_ctrl_c_in_a_query_comes_out_as_itself(impatient)


def test_ctrl_c_while_waiting_for_the_lock_leaves_no_place_in_the_queue(impatient):
    graph = impatient["g"]

    def interrupt(*progress):
        raise KeyboardInterrupt

    def wait():
        with gstore.on_progress(interrupt), pytest.raises(KeyboardInterrupt):
            graph.tag("late")

    with ThreadPoolExecutor(1) as other_thread, graph.mutate():
        other_thread.submit(wait).result()
    assert commit_unchecked(graph, ("set_op", "a", "X")).revision == 2


def test_a_thread_that_finds_the_collector_off_does_not_keep_it_off(quick, monkeypatch):
    """One thread sees it off, then the thread that had turned it off finishes, and then the first goes on."""
    view = quick("a").view()
    has_looked, may_go_on = threading.Event(), threading.Event()
    is_enabled = gc.isenabled

    def look_and_wait():
        found = is_enabled()
        has_looked.set()
        may_go_on.wait()
        return found

    def meanwhile(*progress):
        if not has_looked.is_set():
            with monkeypatch.context() as patch:
                patch.setattr(gc, "isenabled", look_and_wait)
                other.start()
                assert has_looked.wait(30)

    other = threading.Thread(target=partial(view.find, device="x"))
    with gstore.on_progress(meanwhile):
        view.check()
    may_go_on.set()
    other.join()
    assert gc.isenabled()


@pytest.mark.parametrize("start", ["threading.Thread(target=work).start()", "atexit.register(work)"])
@pytest.mark.sampled
def test_gstore_works_after_the_main_thread_has_ended(target, start):
    program = f"""
import atexit, threading

def work():
    while threading.main_thread().is_alive() and threading.current_thread() is not threading.main_thread():
        threading.main_thread().join(0.01)
    import gstore
    nodes = [gstore.proto.NodeDef(name=f"n{{i}}", op="NoOp") for i in range(21_000)]
    with gstore.open({target!r}) as store:
        print(len(store.load("g", gstore.proto.GraphDef(node=nodes)).view().topological_order()))

{start}
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("21000\n", "")
