"""A location means what it says, or is refused."""

import sqlite3
from pathlib import Path

import pytest
from graphs import commit_unchecked, graph_def, refused

import gstore


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("location", "file"),
    [
        ("a?b#c %41 é.db", "a?b#c %41 é.db"),
        ("net@v1.db", "net@v1.db"),
        ("./user=ada.db", "user=ada.db"),
        ("./:memory:", ":memory:"),
        ("sqlite:///a.db", "a.db"),
        ("sqlite+pysqlite:///{here}/a.db?check_same_thread=False", "a.db"),
        ("sqlite:///file:a%20b.db?mode=rwc&uri=true", "a b.db"),
        ("file:a%3Fb.db", "a?b.db"),
        ("file://localhost{here}/a.db", "a.db"),
    ],
)
def test_a_location_names_the_file_that_it_spells(location, file, tmp_path):
    with gstore.open(location.replace("{here}", str(tmp_path))) as store:
        store.load("g", graph_def("a"))
    with gstore.open(tmp_path / file, create=False) as store:
        assert list(store) == ["g"]


@pytest.mark.parametrize("location", [":memory:", "sqlite://", "sqlite:///:memory:"])
def test_a_store_in_memory_leaves_no_file_and_is_no_place_for_a_copy(location):
    with gstore.open(location) as store:
        store.load("g", graph_def("a"))
        with refused("in_memory"):
            store.copy(location)
    assert not list(Path().iterdir())


@pytest.mark.parametrize(
    "location",
    [
        "",
        "a\0.db",
        "~no-such-user/a.db",
        "sqlite:///",
        "sqlite://a.db",
        "sqlite://host/a.db",
        "sqlite://ada:s3cret@/a.db",
        "sqlite:a.db",
        "sqlite:///a?b.db",
        "sqlite:///a.db?mode=memory",
        "sqlite:///a.db?mode=ro&mode=rw",
        "sqlite:///a.db?immutable=1",
        "sqlite:///a.db?key=s3cret",
        "sqlite+pysqlcipher://:s3cret@/a.db",
        "sqlite:///file::memory:?uri=true",
        "file:",
        "file://host/a.db",
        "file:a.db#b",
        "mysql://ada:s3cret@db/models",
        "host=db user=ada password=s3cret",
        "Server=db;Uid=ada;Pwd=s3cret",
        "ada:s3cret@db",
        " postgresql://ada:s3cret@db/models",
        '"postgresql://ada:s3cret@db/models"',
        "GSTORE=postgresql://ada:s3cret@db/models",
        "jdbc:postgresql://db/models?password=s3cret",
        Path("postgresql://ada:s3cret@db/models"),
    ],
    ids=repr,
)
def test_anything_else_is_refused_without_its_secret(location):
    with refused("bad_url") as caught:
        gstore.open(location)
    assert "s3cret" not in str(caught.value)
    assert not list(Path().iterdir())


def test_the_options_of_a_url_take_effect():
    for url in ("sqlite:///a.db?mode=ro", "sqlite:///a.db?mode=rw", "file:a.db?mode=ro"):
        with refused("no_store"):
            gstore.open(url)
    with gstore.open("a.db") as store:
        store.load("g", graph_def("a"))
    with gstore.open("sqlite:///a.db?mode=ro") as store, refused("read_only"):
        commit_unchecked(store["g"], ("set_op", "a", "X"))
    other = sqlite3.connect("a.db", isolation_level=None)
    other.execute("BEGIN IMMEDIATE")
    with gstore.open("sqlite:///a.db?timeout=0.01") as store, refused("busy", "0.01 s"):
        commit_unchecked(store["g"], ("set_op", "a", "X"))
    other.close()


def test_a_path_that_cannot_be_followed_says_why():
    Path("loop").symlink_to("loop")
    Path("file").touch()
    for path, cause in [
        ("a" * 300, "too long"),
        ("loop", "symbolic links"),
        ("no/a.db", "No such"),
        ("file/a", "Not a"),
    ]:
        with refused("unreachable", cause):
            gstore.open(path)


def test_any_number_of_seconds_is_a_time_limit(target):
    for seconds in (float("inf"), 10**400):
        with gstore.open(target, timeout=seconds) as store:
            assert store.sql("SELECT 1", timeout=seconds) == [(1,)]
    with refused("bad_number", "nan"):
        gstore.open(target, timeout=float("nan"))


def test_an_sqlite_that_is_too_old_is_refused(monkeypatch):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 30, 1))
    for location in (":memory:", "a.db"):
        with refused("unsupported", "3.30.1", "3.32"):
            gstore.open(location)
    assert not list(Path().iterdir())


def test_a_url_in_place_of_a_graphs_name_is_not_repeated(memory):
    url, graph = "postgresql://ada:s3cret@db/models", memory.load("g", graph_def("a"))
    for use in (lambda: memory[url], lambda: memory.load(url, graph_def("a")), lambda: graph.fork(url)):
        with refused("bad_name") as caught:
            use()
        assert "s3cret" not in str(caught.value)
