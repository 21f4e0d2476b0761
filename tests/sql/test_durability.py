"""A killed writer, a failed statement or a full disk loses no acknowledged commit and leaves no partial one."""

import itertools
import os
import resource
import signal
import sqlite3
import subprocess
import sys
from contextlib import nullcontext

import pytest
import stress
from graphs import EXAMPLE, commit, commit_unchecked, graph_def, meta_graph, refused

import gstore

only_postgres = [
    pytest.param("postgres", marks=pytest.mark.skipif("GSTORE_TEST_POSTGRES" not in os.environ, reason="no server"))
]


@pytest.mark.slow
def test_sigkill_loses_no_acknowledged_write(store):
    assert stress.crash(store, rounds=8, seed=1) >= 8


@pytest.mark.parametrize("job", ["load", "commit"])
@pytest.mark.sampled
def test_a_failure_at_any_statement_changes_nothing(store, before_statement, job):
    graph = store.load("g", meta_graph())
    before = store.verify()

    def fail(connection):
        if step % 2:
            raise KeyboardInterrupt
        connection.execute("SELECT no_such_function()")

    for step in itertools.count():
        with before_statement(lambda number, _, step=step: number == step, fail):
            try:
                if job == "load":
                    store.load("new", EXAMPLE)
                else:
                    commit(
                        graph, ("set_attr", "y", "_k", bytes(999)), ("add_control", "y", "zero"), ("rename", "w", "v")
                    )
                break
            except (gstore.StoreError, KeyboardInterrupt):
                pass
        assert store.verify() == before
    assert step > 20 and store.verify() != before


@pytest.mark.parametrize("job", ["load", "commit"])
def test_a_full_disk_changes_nothing(engine, store, raw, before_statement, job):
    graph = store.load("g", EXAMPLE)
    before, big = store.verify(), graph_def("a")
    big.node[0].attr["k"].s = os.urandom(500_000)
    if engine == "sqlite":
        full_disk = before_statement(
            lambda _, sql: sql.startswith("BEGIN"),
            lambda connection: connection.execute("PRAGMA max_page_count = 1"),
        )
    else:  # the server's own error for it, at the moment that it would come
        raw.execute("CREATE FUNCTION full_disk() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RAISE disk_full; END'")
        raw.execute("CREATE TRIGGER full_disk BEFORE INSERT ON blob_chunks EXECUTE FUNCTION full_disk()")
        full_disk = nullcontext()
    with full_disk, refused("full", "nothing was written"):
        store.load("big", big) if job == "load" else graph.update(big)
    assert store.verify() == before


def test_a_file_size_limit_changes_nothing(tmp_path):
    def work():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (400_000, 400_000))
        with refused("io"):
            commit(graph, ("set_attr", "features", "_k", os.urandom(900_000)))

    with gstore.open(tmp_path / "s.db") as store:
        graph = store.load("g", EXAMPLE)
        child = stress.FORK.Process(target=work)
        child.start()
        child.join()
        assert (child.exitcode, graph.head, list(store.verify())) == (0, 1, ["g"])


@pytest.mark.parametrize("engine", only_postgres)
@pytest.mark.parametrize(("statement", "kind"), [("COMMIT", "unknown_outcome"), ("revisions", "connection")])
def test_a_lost_connection_says_whether_the_outcome_is_known(load, raw, before_statement, statement, kind):
    def cut(connection):
        raw.execute("SELECT pg_terminate_backend(%s, 5000)", [connection.backend_pid])

    graph = load("a")
    with before_statement(lambda _, sql: sql == statement, cut), refused(kind):
        commit_unchecked(graph, ("set_op", "a", "X"))
    assert commit_unchecked(graph, ("set_op", "a", "Y")).revision == 2


def test_a_readonly_store_reads_and_refuses_to_write(target, load):
    load("a")
    with gstore.open(target, readonly=True) as store, refused("read_only"):
        assert list(store["g0"].view()) == ["a"]
        commit_unchecked(store["g0"], ("set_op", "a", "X"))


def test_a_file_that_is_not_a_store_is_left_untouched(tmp_path):
    foreign = sqlite3.connect(tmp_path / "theirs.db")
    foreign.execute("CREATE TABLE t (x)")
    foreign.close()
    (tmp_path / "model.pb").write_bytes(EXAMPLE.read_bytes())
    (tmp_path / "byte").write_bytes(b"x")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    for path in [*before, tmp_path]:
        with refused("not_a_store"):
            gstore.open(path)
    with refused("no_store"):
        gstore.open(tmp_path / "absent.db", readonly=True)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_a_newer_format_is_named(store, target, raw):
    raw.execute("UPDATE alembic_version SET version_num = '9999'")
    with refused("newer_format", "upgrade gstore"):
        gstore.open(target)


@pytest.mark.slow
def test_the_sqlite_path_needs_nothing_that_only_posix_has(tmp_path):
    program = f"""
import os, sys, sqlalchemy, alembic.command, numpy, getpass, ctypes, uuid, urllib.request
sys.platform, sys.modules["fcntl"] = "win32", None
del os.register_at_fork, os.fork
import gstore
with gstore.open({str(tmp_path / "s.db")!r}).load("g", {str(EXAMPLE)!r}).mutate() as m:
    m.rename("features", "x")
assert m.revision == 2
"""
    subprocess.run([sys.executable, "-c", program], check=True)
