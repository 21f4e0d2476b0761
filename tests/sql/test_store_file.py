"""What other programs and other users may do to a SQLite store's file."""

import os
import pickle
import shutil
import sqlite3
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest
import stress
from graphs import commit, commit_unchecked, graph_def, refused

import gstore
from gstore.sql.engines.store_file import StoreFile

OWNER, STRANGER = 60001, 60002
needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as other users")


def make(path, node):
    with gstore.open(path) as store:
        store.load("g", graph_def(node))
    return path


def delete_all(path, other):
    for file in path.parent.glob(f"{path.name}*"):
        file.unlink()


WAYS_TO_GO = {
    "rm": lambda path, other: path.unlink(),
    "rm with its companions": delete_all,
    "mv": lambda path, other: path.rename(path.with_name("moved.db")),
    "mv over it": lambda path, other: other.replace(path),
    "cp over it": lambda path, other: shutil.copyfile(other, path),
}


@pytest.fixture
def path(tmp_path):
    return make(tmp_path / "s.db", "old")


@pytest.fixture
def other(tmp_path):
    return make(tmp_path / "other.db", "new")


@pytest.mark.parametrize("way", WAYS_TO_GO)
def test_every_handle_raises_once_the_stores_file_is_gone(path, other, way):
    with gstore.open(path) as store:
        graph = store["g"]
        commit_unchecked(graph, ("set_op", "old", "X"))
        view = graph.view()
        assert (list(view), len(view)) == (["old"], 1)
        WAYS_TO_GO[way](path, other)
        for use in (
            lambda: commit_unchecked(graph, ("set_op", "old", "Y")),
            lambda: list(view),
            lambda: len(view),
            lambda: view["old"],
            lambda: store.load("h", graph_def("a")),
            lambda: store.sql("SELECT 1"),
            lambda: list(store),
            store.verify,
        ):
            with refused("replaced"):
                use()


@pytest.mark.parametrize("way", WAYS_TO_GO)
def test_a_commit_to_a_store_whose_file_disappears_meanwhile_is_not_acknowledged(path, other, way):
    with gstore.open(path) as store, refused("replaced"), store["g"].mutate(check=False) as m:
        m.set_op("old", "X")
        WAYS_TO_GO[way](path, other)


def test_a_commit_to_a_deleted_log_is_not_acknowledged(path):
    with gstore.open(path) as store:
        commit_unchecked(store["g"], ("set_op", "old", "Kept"))
        Path(f"{path}-wal").unlink()
        with refused("replaced"):
            commit_unchecked(store["g"], ("set_op", "old", "Lost"))
    with gstore.open(path) as store:
        assert store["g"].view()["old"].op == "Kept"


def test_a_commit_is_not_acknowledged_if_its_log_is_deleted_meanwhile(path, before_statement):
    def delete_log(connection):
        Path(f"{path}-wal").unlink()

    deleting_log = before_statement(lambda _, sql: sql == "COMMIT", delete_log)
    with gstore.open(path) as store, deleting_log, refused("unknown_outcome"):
        commit_unchecked(store["g"], ("set_op", "old", "X"))


def test_a_log_that_was_grown_ahead_gives_every_commit_after_a_crash(path, tmp_path):
    program = """
import gstore, os, sys
graph = gstore.open(sys.argv[1])["g"]
for number in range(30):
    with graph.mutate() as m:
        m.set_device("old", f"/cpu:{number}")
os._exit(0)
"""
    subprocess.run([sys.executable, "-c", program, path], check=True)
    assert Path(f"{path}-wal").read_bytes().endswith(bytes(50_000))
    with gstore.open(path) as store:
        assert (store["g"].head, store["g"].view()["old"].device) == (31, "/cpu:29")
        store.verify()


def test_a_log_whose_last_page_is_only_begun_is_not_taken_for_another_files(path):
    program = "import gstore, os, sys; gstore.open(sys.argv[1])['g'].tag('begun'); os._exit(0)"
    subprocess.run([sys.executable, "-c", program, path], check=True)
    log = Path(f"{path}-wal")
    headers = log.read_bytes()[: 32 + 24]  # of the log, and of its first frame
    log.write_bytes(headers + b"\1" * 8192)
    Path(f"{path}-shm").unlink()
    with gstore.open(path) as store:
        assert store["g"].tags == {}


def test_a_thread_that_read_the_file_before_it_was_made_does_not_take_it_for_overwritten(tmp_path, monkeypatch):
    """While one thread holds an early header of the file, another makes the store and sees a later one."""
    read_header = StoreFile._read_header

    def read_and_be_overtaken(file, *arguments):
        header = read_header(file, *arguments)
        monkeypatch.undo()
        make(file.path, "a")
        assert file.is_in_place()
        return header

    (tmp_path / "s.db").touch()
    watch = StoreFile(tmp_path / "s.db")
    os.utime(watch.path, (0, 0))
    monkeypatch.setattr(StoreFile, "_read_header", read_and_be_overtaken)
    assert watch.is_in_place()


def test_a_moved_store_gets_its_commits_when_it_is_closed(path):
    with gstore.open(path) as store:
        commit_unchecked(store["g"], ("set_op", "old", "X"))
        moved = path.rename(path.with_name("moved.db"))
    with gstore.open(moved) as store:
        assert store["g"].view()["old"].op == "X"
        store.verify()


@pytest.mark.parametrize("way", ["mv over it", "cp over it"])
@pytest.mark.parametrize("closed_first", [False, True])
def test_the_old_log_stays_out_of_the_file_that_takes_the_name(path, other, way, closed_first):
    old = gstore.open(path)
    commit_unchecked(old["g"], ("set_op", "old", "X"))
    WAYS_TO_GO[way](path, other)
    if closed_first:
        old.close()
    with gstore.open(path) as new:
        assert commit_unchecked(new["g"], ("set_op", "new", "Y")).revision == 2
        old.close()
    with gstore.open(path) as new:
        assert new["g"].view()["new"].op == "Y"
        new.verify()


def test_closing_a_replaced_store_keeps_what_its_successor_has_written(path, other):
    program = "import gstore, os, sys; gstore.open(sys.argv[1])['g'].tag('kept'); os._exit(0)"
    with gstore.open(path):
        other.replace(path)
        subprocess.run([sys.executable, "-c", program, path], check=True)
    with gstore.open(path) as store:
        assert store["g"].tags == {"kept": 1}


def test_the_name_of_a_store_that_was_closed_and_deleted_is_free_again(memory, path):
    path.unlink()
    path.write_bytes(graph_def("a").SerializeToString())
    view = memory.load("g", path).view()
    view.export(path, format="graphdef")
    assert list(view) == ["a"]


def test_advice_names_arguments_in_python_and_flags_in_a_command(path, tmp_path):
    with gstore.open(path, timeout=0) as store, store["g"].mutate(), ThreadPoolExecutor() as other_thread:
        busy = other_thread.submit(store["g"].tag, "v1").exception()
    assert busy.text().endswith("raise timeout=")
    assert busy.text(for_command=True).endswith("raise --timeout")
    with refused("no_store", "create=True") as absent:
        gstore.open(tmp_path / "absent.db", create=False)
    assert absent.value.text(for_command=True).endswith("`gstore load` creates one")


def test_a_pickled_handle_does_not_open_another_store(path, other):
    with gstore.open(path) as store:
        sent = pickle.dumps(store["g"].view())
    other.replace(path)
    with refused("replaced"):
        pickle.loads(sent)
    path.unlink()
    with refused("no_store"):
        pickle.loads(sent)


def test_after_a_restore_no_view_or_cache_answers_for_a_lost_revision(path, tmp_path):
    with (
        gstore.open(path) as store,
        closing(sqlite3.connect(path)) as live,
        closing(sqlite3.connect(":memory:")) as backup,
    ):
        graph = store["g"]
        kept = graph.view()
        live.backup(backup)
        commit(graph, ("rename", "old", "lost"))
        lost = graph.view()
        lost_graph = store.load("lost", graph_def("a"))
        assert list(lost) == ["lost"]
        backup.backup(live)

        commit(graph, ("rename", "old", "second"))
        store.load("second", graph_def("b"))
        assert (list(kept), list(graph.view())) == (["old"], ["second"])
        assert graph.view() != lost
        for use in (
            lambda: list(lost),
            lambda: "second" in lost,
            lambda: graph.diff(lost),
            lambda: commit_unchecked(graph, ("add_node", "x", "X"), base=lost),
            lost_graph.view,
            lambda: commit_unchecked(lost_graph, ("add_node", "x", "X")),
        ):
            with refused("lost_revision"):
                use()


def test_a_copy_that_is_not_in_wal_mode_lets_readers_run_beside_a_writer(path, tmp_path):
    copy = tmp_path / "copy.db"
    with closing(sqlite3.connect(path)) as connection:
        connection.execute("VACUUM INTO ?", [str(copy)])
    with gstore.open(copy, timeout=0) as store, closing(sqlite3.connect(copy, isolation_level=None)) as reader:
        reader.execute("BEGIN")
        reader.execute("SELECT * FROM v_nodes").fetchall()
        assert commit_unchecked(store["g"], ("set_op", "old", "X")).revision == 2


@pytest.fixture
def shared():
    """A store of OWNER's, in a folder where anyone may write."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder).chmod(0o777)
        path = make(Path(folder, "s.db"), "a")
        for file in Path(folder).iterdir():
            os.chown(file, OWNER, OWNER)
        yield path


def start_as(user, work):
    def switch():
        os.setgid(user)
        os.setuid(user)
        work()

    child = stress.FORK.Process(target=switch)
    child.start()
    return child


def run_as(user, work):
    child = start_as(user, work)
    child.join()
    assert child.exitcode == 0


def write(path):
    with gstore.open(path) as store:
        graph = store["g"]
        assert commit(graph, ("set_attr", "a", "_revision", graph.head + 1)).revision


@needs_root
@pytest.mark.parametrize("readonly", [False, True])
@pytest.mark.parametrize(("reader", "folder_mode"), [(STRANGER, 0o777), (OWNER, 0o777), (STRANGER, 0o555)])
@pytest.mark.sampled
def test_a_reader_who_cannot_write_leaves_nothing_behind(shared, reader, folder_mode, readonly):
    def read():
        with gstore.open(shared, readonly=readonly) as store:
            assert list(store.verify()) == ["g"]
            with refused("read_only"):
                commit_unchecked(store["g"], ("set_op", "a", "X"))

    before = sorted(shared.parent.iterdir())
    shared.chmod(0o444)
    shared.parent.chmod(folder_mode)
    run_as(reader, read)
    assert sorted(shared.parent.iterdir()) == before
    shared.chmod(0o644)
    shared.parent.chmod(0o777)
    run_as(OWNER, lambda: write(shared))


@needs_root
def test_a_store_that_was_read_only_when_opened_can_be_written_later(shared):
    def work():
        shared.chmod(0o444)
        with gstore.open(shared) as store:
            graph = store["g"]
            shared.chmod(0o644)
            assert commit_unchecked(graph, ("set_op", "a", "X")).revision == 2

    run_as(OWNER, work)


@needs_root
@pytest.mark.slow
def test_another_user_reads_whole_revisions_while_the_owner_comes_and_goes(shared):
    last = 60

    def follow():
        with gstore.open(shared) as store:
            view = store["g"].view()
            while view.revision < last:
                assert view["a"].attrs.get("_revision", 1) == view.revision
                view = store["g"].view()

    def write_all():
        for _ in range(last - 1):
            write(shared)

    reader = start_as(STRANGER, follow)
    try:
        run_as(OWNER, write_all)
        reader.join(60)
        assert reader.exitcode == 0
    finally:
        reader.kill()
