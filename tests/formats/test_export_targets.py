"""Where an export may go, and what it must leave alone."""

import gzip
import io
import os
import socket
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from graphs import graph_def, refused, saved_model

import gstore
from gstore import proto

GRAPH = graph_def(*(f"node_{number}_{'x' * 200}" for number in range(1000)))  # more than a pipe holds


@pytest.fixture
def view(memory):
    return memory.load("g", GRAPH).view()


@pytest.fixture
def model(memory, tmp_path):
    saved_model(tmp_path / "model")
    return memory.load("model", tmp_path / "model").view()


def parsed(data):
    return proto.GraphDef.FromString(bytes(data))


def new_database(path):
    connection = sqlite3.connect(path, isolation_level=None)
    connection.execute("CREATE TABLE notes (text)")
    return connection


def is_locked(database):
    program = "import sqlite3, sys; sqlite3.connect(sys.argv[1], timeout=0).execute('BEGIN IMMEDIATE')"
    return b"locked" in subprocess.run([sys.executable, "-c", program, database], capture_output=True).stderr


def test_a_stream_that_takes_a_little_at_a_time_gets_everything(view):
    taken = bytearray()

    class Narrow(io.RawIOBase):
        def write(self, data):
            taken.extend(data[:100])
            return len(data[:100])

    stream = Narrow()
    view.export(stream)
    assert parsed(taken) == GRAPH
    assert not stream.closed


@pytest.mark.parametrize("buffering", [0, -1])
def test_a_graph_passes_whole_through_a_non_blocking_pipe(view, memory, buffering):
    reading, writing = os.pipe()
    os.set_blocking(reading, False)
    os.set_blocking(writing, False)

    def send():
        with os.fdopen(writing, "wb", buffering) as stream:
            view.export(stream)

    with ThreadPoolExecutor() as pool, os.fdopen(reading, "rb", buffering) as stream:
        sent = pool.submit(send)
        assert memory.load("copy", stream).view().to_graph_def() == GRAPH
        sent.result()


def test_a_stream_that_cannot_take_the_graph_is_refused(view, model):
    closed = io.BytesIO()
    closed.close()
    with io.FileIO("/dev/full", "w") as full:
        for stream, why in ((io.StringIO(), "takes text"), (closed, "closed"), (full, "No space")):
            with refused("unwritable", why):
                view.export(stream)
    with refused("unwritable", "is a folder", "metagraph"):
        model.export(io.BytesIO())


def test_a_path_that_names_a_descriptor_is_written_where_it_stands(view, tmp_path):
    log = tmp_path / "log"
    log.write_bytes(b"earlier")
    with log.open("ab") as file:
        (tmp_path / "link.gz").symlink_to(f"/dev/fd/{file.fileno()}")
        view.export(tmp_path / "link.gz")
    assert log.read_bytes().startswith(b"earlier")
    assert parsed(gzip.decompress(log.read_bytes().removeprefix(b"earlier"))) == GRAPH


def test_a_path_may_name_a_socket(memory):
    ours, theirs = socket.socketpair()
    with ours, theirs:
        memory.load("g", graph_def("a")).view().export(f"/dev/fd/{theirs.fileno()}")
        assert parsed(ours.recv(1000)) == graph_def("a")


def test_no_database_is_replaced_under_any_name(view, tmp_path):
    database = tmp_path / "notes.dot"
    new_database(database).close()
    before = database.read_bytes()
    (tmp_path / "soft").symlink_to(database)
    (tmp_path / "hard").hardlink_to(database)
    (tmp_path / "to_log").symlink_to("notes.dot-wal")
    companions = [f"notes.dot-{end}" for end in ("wal", "shm", "journal", "lock", "queue")]
    for name in ("notes.dot", "soft", "hard", "to_log", *companions):
        with refused("unwritable", "SQLite database"):
            view.export(tmp_path / name)
    with refused("unwritable", "SQLite database"):
        view.draw().save(database)
    with database.open("ab") as stream, refused("unwritable", "SQLite database"):
        view.export(stream)
    assert database.read_bytes() == before
    assert len(list(tmp_path.iterdir())) == 4


def test_a_name_like_a_sqlite_side_files_is_free_if_there_is_no_database(view, tmp_path):
    for name in ("net", "net-lock", "net-lock"):
        view.export(tmp_path / name)
    assert parsed((tmp_path / "net-lock").read_bytes()) == GRAPH


def test_a_saved_model_that_holds_a_database_is_not_replaced(model, tmp_path):
    database = tmp_path / "model/assets/notes"
    new_database(database).close()
    with refused("unwritable", "SQLite database", "assets/notes"):
        model.export(tmp_path / "model")
    assert database.exists()


def test_a_users_own_connection_keeps_its_lock(view, model, memory, tmp_path):
    database = tmp_path / "model/assets/notes"
    with closing(new_database(database)) as connection:
        connection.execute("BEGIN IMMEDIATE")
        (tmp_path / "hard").hardlink_to(database)
        with refused("unwritable"):
            view.export(tmp_path / "hard")
        with refused("unwritable"):
            model.export(tmp_path / "model")
        with refused("not_a_graph", "SQLite database"):
            memory.load("notes", tmp_path / "hard")
        memory.load("with_notes", tmp_path / "model").view().export(tmp_path / "out")
        assert is_locked(database)
    assert (tmp_path / "out/assets/notes").read_bytes() == database.read_bytes()


def test_a_hard_link_to_an_open_stores_file_is_not_opened(tmp_path):
    with gstore.open(tmp_path / "s.db") as store:
        store.load("g", graph_def("a"))
        (tmp_path / "hard").hardlink_to(tmp_path / "s.db-shm")
        with refused("not_a_graph", "gstore database"):
            gstore.read_edits(tmp_path / "hard")
        take_lock = "import fcntl, sys; fcntl.lockf(open(sys.argv[1], 'r+'), fcntl.LOCK_EX | fcntl.LOCK_NB)"
        other = subprocess.run([sys.executable, "-c", take_lock, tmp_path / "hard"], capture_output=True)
        assert b"BlockingIOError" in other.stderr  # closing the link would have dropped SQLite's lock on the file
