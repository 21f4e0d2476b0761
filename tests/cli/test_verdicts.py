"""The commands that give a verdict exit with 0, 1 or 2, and the commands that look at a model take a file."""

import sqlite3
from contextlib import closing

import pytest
from graphs import ROOT

import gstore


@pytest.fixture
def run(run, tmp_path):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    (tmp_path / "junk.pb").write_bytes(b"\xff" * 9)
    (tmp_path / "keep.json").write_text('{"keep_signatures": ["serving_default"]}')
    run("load examples/monday --as net")
    run("fork net renamed")
    run("signature renamed rename-output output_0 scores")
    return run


@pytest.mark.parametrize(
    ("line", "status"),
    [
        ("check examples/tuesday --against net", 0),
        ("check net --against examples/tuesday --rules keep.json", 0),
        ("check renamed --against net@1", 1),
        ("check renamed --against net --deny-op PyFunk", 1),
        ("check net --deny-op Relu", 1),
        ("check net --deny-op Rellu", 2),
        ("check examples/monday --rules keep.json", 2),
        ("check absent --against net", 2),
        ("check net --against absent", 2),
        ("check net --against junk.pb", 2),
        ("check net --rules junk.pb", 2),
        ("check junk.pb", 2),
        ("compare net absent", 2),
        ("diff net net --exit-code", 0),
        ("diff net renamed --exit-code", 1),
        ("diff net absent --exit-code", 2),
        ("diff net absent", 1),
        ("match net 'Elu(x)' --exit-code", 0),
        ("match net 'Relu(x)' --exit-code", 1),
        ("match net 'Relu(' --exit-code", 2),
        ("find absent --exit-code", 2),
        ("sql 'SELECT nothing' --exit-code", 2),
        ("verify", 0),
        (f"verify --expect {'0' * 64}", 1),
        ("--store absent.db verify", 2),
    ],
)
def test_the_exit_code_tells_a_finding_from_a_failure(run, line, status):
    assert isinstance(run(line, status), str)


def test_verify_finds_an_altered_store(run):
    with closing(sqlite3.connect("gstore.db", isolation_level=None)) as raw:
        raw.execute("UPDATE revisions SET author = 'eve'")
    assert "digest" in run("verify", 1)


def test_a_crash_is_no_finding(run, monkeypatch):
    monkeypatch.setattr(gstore.View, "check", lambda *arguments, **options: 1 / 0)
    assert "ZeroDivisionError" in run("check net", 2)


@pytest.mark.parametrize("command", ["layers", "vars --stats", "layers -s serve"])
def test_a_file_looks_like_its_graph(run, command):
    assert run(f"--store absent.db {command} examples/monday") == run(f"{command} net")


def test_info_takes_a_file_and_prefers_the_graph_that_is_named_after_it(run, tmp_path):
    of_file, of_graph = (run(f"info {name} --json") for name in ("examples/monday", "net"))
    assert of_file == of_graph | {"graph": "examples/monday", "revision": None}
    (tmp_path / "net").symlink_to(ROOT / "examples/classifier.pb")
    assert run("info net").startswith("graph\tnet@1") and run("info ./net").startswith("file\t./net")


def test_info_does_not_take_a_failing_store_for_a_model_that_cannot_be_inlined(run, monkeypatch):
    def fail(view, signature):
        raise gstore.StoreError.of("damaged", "a function's row is damaged")

    monkeypatch.setattr(gstore.View, "flatten", fail)
    assert "damaged" in run(f"info {ROOT}/examples/monday", status=1)


def test_top_shows_the_variables_that_changed_most(run):
    everything, top = (run(f"diff net examples/tuesday {option}").splitlines() for option in ("", "--top 1"))
    assert top[:2] == [everything[0], "(1 more variable changed less)"]
    assert len(run("diff net examples/tuesday --top 1 --json")["significant"]["variables"]) == 1


def test_the_rule_against_nans_can_be_set(run):
    run("rules net --deny-nans")
    assert run("rules net --json")["deny_nans"] is True
