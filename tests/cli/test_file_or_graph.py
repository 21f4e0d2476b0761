"""A command that takes a file or a graph refuses a name that is both."""

import json
from pathlib import Path

import pytest
from graphs import EXAMPLE, floats, graph_def


@pytest.fixture
def both(invoke):
    """The graph `net` is sound, and the file `net` has since been broken."""
    Path("net").write_bytes(EXAMPLE.read_bytes())
    invoke("load net")
    invoke("load net --as other")
    Path("net").write_bytes(graph_def(*floats("x Placeholder", "y MatMul x")).SerializeToString())


@pytest.mark.parametrize(
    "line", ["check net", "diff net other", "diff other net", "splice other net p", "explore net --no-open --port 0"]
)
def test_an_ambiguous_name_is_refused_with_the_way_to_write_each(invoke, both, line):
    refusal = invoke(line, status=2).stderr
    assert "'./net' for the file" in refusal
    assert "'net@1' for the graph" in refusal


def test_the_suggested_names_reach_the_file_and_the_graph(invoke, both):
    invoke("check ./net", status=1)
    invoke("check net@1")


def test_a_name_that_can_only_be_a_graph_is_not_ambiguous(invoke, both):
    invoke("diff net --exit-code")
    invoke("export net out.pb")
    assert json.loads(invoke("load net --update --json").stdout)["revision"] == 2


def test_a_file_with_an_at_sign_is_ambiguous_only_if_the_graph_has_that_revision(invoke, both):
    Path("net").rename("net@old")
    assert "wrong_input_count" in invoke("check net@old", status=1).stdout
    Path("net@old").rename("net@1")
    assert "'net@01' for the graph" in invoke("check net@1", status=2).stderr
    invoke("check net@01")
