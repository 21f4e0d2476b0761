"""Odd file names and numbers end in a result or a gstore.Error, in the library and on the command line."""

import os
import shlex
from pathlib import Path

import pytest
from click.testing import CliRunner
from graphs import EXAMPLE, refused, saved_model

import gstore
from gstore.cli import main

ODD_NAMES = ["n" * 300, "d/" * 3000, "loop", "loop/x", "a\0b", "\ud800", "~nouser/x", "gstore.db/x"]
SECRETS = [
    "postgresql://ada:hunter2@host/db",
    "postgresql://ada:a/b@hunter2@host/db",
    "postgresql://host/db?password=hunter2",
    "host=h password=hunter2",
    "password=hunter2 host=h",
]
FILE_COMMANDS = """
    load {}; load {} --as new; load {} --as net --update; check {}; export net {}; export model {}; edit net {};
    diff net {}; diff {} net; diff net --draw {}.dot; draw net -o {}.dot; --ops {} list
"""
NAME_COMMANDS = "info {}; drop {}; fork net {}; load model --as {}; tag net {}; set {} a --op b; list {}; {}"
NUMBER_COMMANDS = """
    log net -n {}; log net@1 -n {}; trace net features --down --depth {}; draw net --depth {}; info net@{};
    draw net features --hops {}; repeats net --size {}; repeats net --max-fanout {}; repeats net --budget {};
    repeats net --top {}; repeats net --scopes --top {}; show net {}; revert net {}; log net --since {};
    set net features --shape {}; set net checked --input {} features; set net checked --input 0 features:{};
    set net checked --attr _n={}; set net checked --op Neg --base {}; find net --attr n={};
    extract net probabilities -i checked:{}; extract net probabilities -i checked={}; prune net checked:{}
"""


@pytest.fixture
def net(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("GSTORE", raising=False)
    Path("loop").symlink_to("loop")
    Path("loop.dot").symlink_to("loop.dot")
    saved_model(Path("model"))
    with gstore.open("gstore.db") as store:
        store.load("model", "model")
        yield store.load("net", EXAMPLE)


def run_each(commands, argument):
    """An exception that escapes a command fails the test."""
    for line in commands.split(";"):
        words = [word.replace("{}", argument) for word in shlex.split(line)]
        yield line, CliRunner().invoke(main, words, catch_exceptions=False)


@pytest.mark.parametrize("name", ODD_NAMES, ids=lambda name: ascii(name[:12]))
def test_a_name_that_no_file_can_have_is_refused(net, name):
    for line, result in run_each(FILE_COMMANDS, name):
        assert result.exit_code in (1, 2) and "error: " in result.stderr.lower(), line
    drawing = net.view().draw()
    for use in (net.update, net.view().export, gstore.read_edits, lambda name: drawing.save(f"{name}.dot")):
        with pytest.raises(gstore.Error):
            use(name)


def test_an_empty_name_is_not_the_current_folder(net):
    with refused("bad_name", "empty"):
        net.view().export("")


def test_a_loop_of_links_inside_a_model_is_refused(net):
    Path("model/assets/loop").symlink_to("loop")
    with refused("unreadable", "broken link"):
        net.update("model")


def test_a_file_whose_name_is_not_unicode_is_written_and_loaded(net):
    name = os.fsdecode(b"caf\xe9.pb")
    for line, result in run_each("export net {}; load {} --as copy; check {}; diff net {} --exit-code", name):
        assert result.exit_code == 0, line


@pytest.mark.parametrize("secret", SECRETS)
def test_a_password_reaches_no_message_and_no_name(net, secret):
    for line, result in run_each(f"{FILE_COMMANDS};{NAME_COMMANDS}", secret):
        assert result.exit_code in (1, 2) and "hunter2" not in result.output, line
    for use in (net.update, net.view().export, net.view().draw().save):
        for given in (secret, Path(secret)):
            with refused("bad_name", "password") as caught:
                use(given)
            assert "hunter2" not in str(caught.value)
    assert not list(Path().rglob("*hunter2*"))


@pytest.mark.parametrize("number", ["9" * 30, "-" + "9" * 30, "9" * 5000, str(2**63), "nan", "inf", "1e999"], ids=len)
def test_no_number_ends_a_command_in_a_traceback(net, number):
    for line, result in run_each(NUMBER_COMMANDS, number):
        assert result.exit_code == 0 or "error: " in result.stderr.lower(), line


def bounded_questions(graph):
    view = graph.view()
    return [
        lambda number: graph.log(limit=number),
        lambda number: view.ancestors("probabilities", depth=number),
        lambda number: view.descendants("features", depth=number),
        lambda number: view.draw(depth=number),
        lambda number: view.draw("features", hops=number),
        lambda number: view.repeats(number),
        lambda number: view.repeats(2, max_fanout=number),
        lambda number: view.repeats(2, budget=number),
        lambda number: view.subgraph_signature(["features", "checked"], budget=number),
    ]


def test_a_huge_bound_is_no_bound(net):
    for ask in bounded_questions(net):
        assert ask(10**5000) == ask(float("inf")) == ask(100_000)


def test_a_bound_that_is_no_number_is_refused(net):
    for ask in bounded_questions(net):
        for number in (float("nan"), "3"):
            with refused("bad_number"):
                ask(number)
    with refused("bad_number", "whole"):
        net.view().repeats(2.5)
