"""Taking a backup, putting it back, and dropping a graph lose nothing and leak nothing."""

import pickle
import shutil
import signal
import sqlite3
import stat
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from multiprocessing import get_context
from multiprocessing.reduction import ForkingPickler
from pathlib import Path

import pytest
from conftest import SERVER
from graphs import EXAMPLE, commit, commit_unchecked, graph_def, refused

import gstore

DYING_WRITER = """
import os, sys, gstore
graph = gstore.open(sys.argv[1])["g"]
with graph.mutate(check=False) as m:
    m.set_op("a", "Last")
os._exit(0)
"""
KILLED_COPY = """
import os, signal, sys, gstore
def die(stage, done, total):
    if stage == "Copying nodes":
        os.kill(os.getpid(), signal.SIGKILL)
with gstore.on_progress(die):
    gstore.open(sys.argv[1]).copy(sys.argv[2])
"""


@pytest.fixture
def path(tmp_path):
    path = tmp_path / "s.db"
    with gstore.open(path) as store:
        store.load("g", graph_def("a"))
    return path


def add_graph(path):
    with gstore.open(path) as store:
        store.load("later", graph_def(*(f"n{number}" for number in range(2000))))


def let_a_writer_die(path):
    subprocess.run([sys.executable, "-c", DYING_WRITER, path], check=True)
    assert Path(f"{path}-wal").stat().st_size > 0


def gstore_copy(path, backup):
    with gstore.open(path) as store:
        store.copy(backup)


def vacuum_into(path, backup):
    with closing(sqlite3.connect(path)) as connection:
        connection.execute("VACUUM INTO ?", [str(backup)])


def mode_of(path):
    return stat.S_IMODE(Path(path).stat().st_mode)


@pytest.mark.parametrize("restore", [Path.replace, shutil.copyfile])
@pytest.mark.parametrize(
    ("back_up", "goes_on"),
    [(gstore_copy, True), (gstore_copy, False), (vacuum_into, True), (vacuum_into, False), (shutil.copyfile, True)],
)
@pytest.mark.sampled
def test_a_dead_writers_log_is_never_applied_to_a_restored_backup(path, back_up, goes_on, restore):
    backup = path.with_name("backup.db")
    back_up(path, backup)
    saved = backup.read_bytes()
    if goes_on:
        add_graph(path)
    let_a_writer_die(path)
    restore(backup, path)
    for readonly in (True, False):
        with refused("foreign_log", "delete its -wal and -shm"):
            gstore.open(path, readonly=readonly)
    assert path.read_bytes() == saved

    for suffix in ("-wal", "-shm"):
        Path(f"{path}{suffix}").unlink()
    with gstore.open(path) as store:
        assert list(store.verify()) == ["g"]
        assert store["g"].head == 1


def test_a_dead_writers_commit_survives_in_place_and_in_a_copy_of_the_folder(path, tmp_path_factory):
    let_a_writer_die(path)
    elsewhere = shutil.copytree(path.parent, tmp_path_factory.mktemp("elsewhere"), dirs_exist_ok=True)
    for each in (path, elsewhere / path.name):
        with gstore.open(each) as store:
            assert store["g"].view()["a"].op == "Last"


def test_a_store_opens_after_every_commit_of_a_writer_whose_log_restarts(path):
    salts = set()
    with gstore.open(path) as writer:
        for number in range(40):
            commit(writer["g"], ("set_attr", "a", "_filler", bytes([number]) * 2**19))
            salts.add(Path(f"{path}-wal").read_bytes()[16:24])
            with gstore.open(path, readonly=True) as reader:
                assert reader["g"].head == number + 2
    assert len(salts) > 1


def test_a_new_store_keeps_the_log_of_one_that_was_moved_away(path):
    let_a_writer_die(path)
    moved = path.rename(path.with_name("moved.db"))
    with pytest.warns(gstore.GraphWarning, match="earlier store"), gstore.open(path) as new:
        assert list(new) == []
    [log] = path.parent.glob("s.db.*-wal")
    log.rename(f"{moved}-wal")
    with gstore.open(moved) as store:
        assert store["g"].view()["a"].op == "Last"


def test_an_earlier_byte_copy_over_an_open_store_is_noticed_and_stays_whole(path):
    backup = shutil.copyfile(path, path.with_name("backup.db"))
    add_graph(path)
    with gstore.open(path) as store:
        commit_unchecked(store["g"], ("set_op", "a", "X"))
        subprocess.run(["cp", backup, path], check=True)
        with refused("replaced"):
            commit_unchecked(store["g"], ("set_op", "a", "Y"))
    with gstore.open(path) as store:
        assert list(store.verify()) == ["g"]


def test_a_store_that_has_only_read_follows_an_earlier_byte_copy_over_it(path):
    backup = shutil.copyfile(path, path.with_name("backup.db"))
    add_graph(path)
    with gstore.open(path) as store:
        assert list(store) == ["g", "later"]
        subprocess.run(["cp", backup, path], check=True)
        assert list(store) == ["g"]
        commit_unchecked(store["g"], ("set_op", "a", "X"))
        assert list(store.verify()) == ["g"]


def test_the_file_is_whole_once_the_writer_closes_though_a_reader_stays(path):
    with gstore.open(path, readonly=True) as reader:
        assert reader["g"].head == 1
        with gstore.open(path) as writer:
            commit_unchecked(writer["g"], ("set_op", "a", "X"))
        subprocess.run(["cp", path, path.with_name("backup.db")], check=True)
    with gstore.open(path.with_name("backup.db")) as backup:
        assert backup["g"].head == 2


def test_no_commit_is_lost_after_a_plain_open_has_dropped_sqlites_locks(path):
    tag = "import gstore, sys\nwith gstore.open(sys.argv[1]) as store: store['g'].tag('theirs')"
    with gstore.open(path) as store:
        commit_unchecked(store["g"], ("set_op", "a", "X"))
        path.read_bytes()
        subprocess.run([sys.executable, "-c", tag, path], check=True)
        assert commit_unchecked(store["g"], ("set_op", "a", "Y")).revision == 3
    with gstore.open(path) as store:
        assert (store["g"].head, store["g"].tags) == (3, {"theirs": 2})
        store.verify()


@pytest.mark.parametrize(("own", "expected"), [(0o600, 0o600), (0o640, 0o600), (0o400, 0o600), (0o644, 0o644)])
def test_a_copy_is_open_to_no_more_users_than_its_store(path, own, expected):
    path.chmod(own)
    reference = path.with_name("reference")
    reference.touch(expected)  # the umask applies to this too
    touched = path.with_name("touched.db")
    touched.touch(0o666)
    with gstore.open(path) as store:
        store.copy(path.with_name("new.db"))
        store.copy(touched)
        store["g"].push(path.with_name("pushed.db"), create=True)
    assert mode_of(path.with_name("new.db")) == mode_of(path.with_name("pushed.db")) == mode_of(reference)
    assert mode_of(touched) & ~expected == 0


def test_the_copy_of_a_store_that_is_no_file_is_private(store, memory, engine, tmp_path):
    source = memory if engine == "sqlite" else store
    source.copy(tmp_path / "backup.db")
    assert mode_of(tmp_path / "backup.db") == 0o600


def test_a_killed_copy_leaves_no_empty_store_and_can_be_made_again(path, target):
    killed = subprocess.run([sys.executable, "-c", KILLED_COPY, path, target])
    assert killed.returncode == -signal.SIGKILL
    with refused("no_store"):
        gstore.open(target, readonly=True)
    gstore_copy(path, target)
    with gstore.open(target, readonly=True) as backup:
        assert list(backup.verify()) == ["g"]


@pytest.mark.skipif(not SERVER, reason="no PostgreSQL server")
def test_only_a_pickle_for_a_worker_holds_the_password(new_target):
    with gstore.open(new_target("postgres") + "&password=s3cret") as store:
        graph = store.load("g", graph_def("a"))
        saved = pickle.dumps(graph.view())
        assert b"s3cret" not in saved
        assert list(pickle.loads(saved)) == ["a"]
        assert b"s3cret" in bytes(ForkingPickler.dumps(graph))
        with ProcessPoolExecutor(1, get_context("spawn")) as workers:
            assert workers.submit(list, store).result() == ["g"]


def test_without_a_terminal_a_drop_needs_yes(invoke):
    invoke(f"load {EXAMPLE} --as net")
    assert "--yes" in invoke("drop net", status=2, stdin="y\n").stderr
    assert "net" in invoke("list").stdout
    invoke("drop net --yes")
    assert invoke("list").stdout == ""


def test_a_push_to_a_mistyped_path_is_refused(invoke):
    invoke(f"load {EXAMPLE} --as net")
    assert "--create" in invoke("push net taem.db", status=1).stderr
    assert list(Path().glob("taem*")) == []
