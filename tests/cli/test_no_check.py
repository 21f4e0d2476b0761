"""Commands that commit refuse to leave the model wrong, unless they are given --no-check."""

from pathlib import Path

import pytest
from graphs import EXAMPLE, graph_def
from loaders import MONDAY

import gstore

MISSPELL = "hidden/Relu --op Rleu"
# A valid line for each editing command. `net` is a GraphDef, and `model` is a SavedModel.
EDITING_LINES = [
    "edit net script.json",
    "set net hidden/Relu --op Elu",
    "rename net features x",
    "remove net check/Assert/Assert",
    "prune net probabilities",
    "extract net hidden/Relu",
    "rewrite net 'Relu(x)' 'Elu(x)'",
    "rules net --deny-op PyFunc",
    "signature model rename-output output_0 scores",
    "inline model",
    "freeze model",
    "fold net",
    "sort net --commit",
    f"splice net {EXAMPLE} twin -c twin/features=features",
]


@pytest.fixture
def net(run):
    """Load the example as `net`, and fork it as `fork`."""
    run(f"load {EXAMPLE} --as net")
    run("fork net fork")


@pytest.fixture
def needs_no_check(run):
    """Return a function that asserts that a command line is refused, and that it commits with --no-check."""

    def asserted(line, cause):
        """Run the line without and with --no-check. The refusal must name the cause and commit nothing."""
        graph = line.split()[1]
        log = run(f"log {graph} --json")
        said = run(line, 1)
        assert cause in said and "give --no-check" in said
        assert run(f"log {graph} --json") == log
        assert run(f"{line} --no-check") == f"Committed {graph}@{len(log) + 1}\n"

    return asserted


@pytest.mark.parametrize("line", EDITING_LINES, ids=lambda line: line.split()[0])
@pytest.mark.sampled
def test_every_editing_command_takes_no_check_and_makes_the_same_valid_edit(run, line):
    name = line.split()[1]
    Path("script.json").write_text('{"do": "set_op", "node": "hidden/Relu", "op": "Elu"}')
    run(f"load {EXAMPLE if name == 'net' else MONDAY} --as {name}")
    run(f"fork {name} unchecked")
    run(line)
    run(f"{line.replace(name, 'unchecked', 1)} --no-check")
    with gstore.open("gstore.db") as store:
        assert store[name].head == store["unchecked"].head
        assert not store[name].diff(None, store["unchecked"])


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (f"set net {MISSPELL}", "'Rleu' is not known"),
        ("set net hidden/MatMul --input 0 probabilities", "cycle"),
        ("edit net script.json", "'Rleu' is not known"),
        ("rename net features 'a b'", "'a b'"),
        ("rewrite net 'Relu(x)' 'Sum(x, Const(value=1))'", "output/MatMul"),
        ("splice net custom.pb mine", "'MyOwnOp' is not known"),
    ],
    ids=["op", "cycle", "edit", "rename", "rewrite", "splice"],
)
def test_a_wrong_edit_needs_no_check(net, needs_no_check, line, cause):
    Path("script.json").write_text('{"do": "set_op", "node": "hidden/Relu", "op": "Rleu"}')
    Path("custom.pb").write_bytes(graph_def("n MyOwnOp").SerializeToString())
    needs_no_check(line, cause)


def test_a_dry_run_is_checked_too(run, net):
    assert "'Rleu' is not known" in run(f"set net {MISSPELL} --dry-run", 1)
    assert "Rleu" in run(f"set net {MISSPELL} --dry-run --no-check")
    run(f"set fork {MISSPELL} --no-check")
    assert "'Rleu' is not known" in run("merge net fork --dry-run", 1)
    assert "Rleu" in run("merge net fork --dry-run --no-check")


@pytest.mark.parametrize("line", ["merge net fork", "cherry-pick net fork@2"])
def test_bringing_in_a_forks_unchecked_fault_needs_no_check(run, net, needs_no_check, line):
    run(f"set fork {MISSPELL} --no-check")
    run("rename net features x")
    needs_no_check(line, "'Rleu' is not known")


def test_reverting_a_repair_needs_no_check(run, net, needs_no_check):
    run(f"set net {MISSPELL} --no-check")
    run("set net hidden/Relu --op Relu")
    needs_no_check("revert net 3", "'Rleu' is not known")


def test_a_rebase_whose_edits_go_wrong_on_the_new_base_needs_no_check(run, net, needs_no_check):
    run("set net hidden/bias --add-control output/bias")
    run("set fork output/bias --add-control hidden/bias")
    needs_no_check("rebase fork net", "cycle")


@pytest.mark.parametrize(("faulty", "other"), [("net", "fork"), ("fork", "net")], ids=["upstream's", "its own"])
def test_a_rebase_is_not_refused_for_a_fault_that_was_there(run, net, faulty, other):
    run(f"set {faulty} {MISSPELL} --no-check")
    run(f"rename {other} features x")
    assert run("rebase fork net") == "Committed fork@3\n"
    assert run("node fork hidden/Relu --json")["op"] == "Rleu"
    assert run("node fork x --json")["op"] == "Placeholder"


def test_a_merge_is_not_refused_for_a_fault_that_the_graph_had(run, net):
    run(f"set net {MISSPELL} --no-check")
    run("rename fork features x")
    assert run("merge net fork") == "Committed net@3\n"
