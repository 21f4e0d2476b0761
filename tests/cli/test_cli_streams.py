"""The command as a process, with whatever standard streams it is given."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from graphs import graph_def

import gstore
from gstore import proto

GRAPH = graph_def(*(f"{'n' * 200}{number}" for number in range(1000)), "a")  # more than a pipe holds
COMMAND = [sys.executable, "-m", "gstore"]


@pytest.fixture(autouse=True)
def graph(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("GSTORE", raising=False)
    with gstore.open("gstore.db") as store:
        yield store.load("g", GRAPH)


def shell(line):
    return subprocess.run(["sh", "-c", f'exec "$@" {line}', "sh", *COMMAND], capture_output=True)


@pytest.mark.parametrize("out", ["-", "/dev/stdout"])
def test_an_export_is_appended_to_a_log_without_its_json(out):
    Path("log").write_bytes(b"earlier")
    result = shell(f"export g {out} --json >> log")
    logged = Path("log").read_bytes()
    assert logged.startswith(b"earlier")
    assert proto.GraphDef.FromString(logged.removeprefix(b"earlier")) == GRAPH
    assert json.loads(result.stderr) == {"graph": "g", "revision": 1, "path": out}


def test_an_export_to_standard_error_is_not_followed_by_a_note():
    assert proto.GraphDef.FromString(shell("export g /dev/stderr").stderr) == GRAPH


def test_a_non_blocking_pipe_gets_every_line(graph):
    reading, writing = os.pipe()
    os.set_blocking(writing, False)
    with subprocess.Popen([*COMMAND, "sort", "g"], stdout=writing) as process, os.fdopen(reading) as pipe:
        os.close(writing)
        assert pipe.read().split() == graph.view().topological_order()
    assert process.returncode == 0


@pytest.mark.parametrize("redirection", ["> /dev/full", ">&-"])
@pytest.mark.parametrize("line", ["--help", "--version", "log --help", "log g", "sort g --json", "export g -"])
@pytest.mark.sampled
def test_lost_output_is_one_line_of_error(line, redirection):
    result = shell(f"{line} {redirection}")
    [message] = result.stderr.decode().splitlines()
    assert message.startswith("error: cannot write to standard output")
    assert result.returncode == 1


@pytest.mark.parametrize("redirection", ["2> /dev/full", "2>&-"])
def test_a_failure_of_standard_error_changes_no_exit_code(redirection):
    for line, code in (("export g out.pb", 0), ("info nothing", 1), ("nonsense", 2)):
        result = shell(f"{line} {redirection}")
        assert (result.returncode, result.stdout) == (code, b"")


def test_closed_input_is_an_error_only_where_it_is_needed():
    assert shell("load - --as h <&-").stderr == b"error: cannot read standard input: it is closed\n"
    assert shell("drop g --yes <&-").stdout == b"Dropped g\n"


@pytest.mark.parametrize(
    ("line", "change"),
    [("rename g a b", "committed g@2"), ("tag g v1", "set the tag v1"), ("drop g -y --json", "dropped g")],
)
@pytest.mark.sampled
def test_a_failure_after_a_change_says_that_the_change_was_made(line, change):
    assert shell(f"{line} > /dev/full").stderr.decode().endswith(f"The change stands: {change}\n")


def test_a_commit_that_cannot_be_reported_at_all_is_a_success(graph):
    assert shell("rename g a b > /dev/full 2>&1").returncode == 0
    assert graph.head == 2


def test_ctrl_c_ends_a_waiting_writer_without_a_traceback(graph):
    # A test run in the background ignores SIGINT, and so would its children.
    program = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler); import gstore.__main__"
    command = [sys.executable, "-c", program, "rename", "g", "a", "b"]
    with graph.mutate(), subprocess.Popen(command, stderr=subprocess.PIPE) as process:
        assert process.stderr.readline().startswith(b"Waiting")
        process.send_signal(signal.SIGINT)
        said = process.stderr.read()
    assert b"Aborted!" in said and b"Traceback" not in said
    assert (process.returncode, graph.head) == (1, 1)
