"""What holds for every command: its example runs, its graphs complete, and it commits as the others do."""

import json
import re
import shlex
import shutil
from pathlib import Path

import click
import pytest
from click.testing import CliRunner
from graphs import EXAMPLE, ROOT, graph_def

import gstore
from gstore.cli import main

COMMITTING = [name for name, command in main.commands.items() if any("-m" in each.opts for each in command.params)]
WITHOUT_PREVIEW = {"create", "fork", "drop"}
TO_COMMIT = {
    "load": "load examples/monday --as nightly --update",
    "sort": "sort unsorted --commit",
    "prune": "prune net hidden/Relu",
    "merge": "merge net trial",
}


def example_of(name):
    [line] = re.findall(r"Example: gstore (.*)", main.commands[name].help)
    return line


@pytest.fixture(scope="module")
def prepared(tmp_path_factory):
    """The folder that the first lines of docs/commands.md leave."""
    folder = tmp_path_factory.mktemp("examples")
    (folder / "examples").symlink_to(ROOT / "examples")
    script = re.search(r"```sh\n(.*?)```", (ROOT / "docs/commands.md").read_text(), re.DOTALL)[1]
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        patch.delenv("GSTORE", raising=False)
        for program, *words in map(shlex.split, script.splitlines()):
            if program == "echo":
                Path(words[-1]).write_text(words[0])
            else:
                assert CliRunner().invoke(main, words).exit_code == 0
    return folder


@pytest.fixture
def run(invoke, prepared, tmp_path):
    shutil.copytree(prepared, tmp_path, symlinks=True, dirs_exist_ok=True)
    return invoke


@pytest.mark.parametrize("name", sorted(set(main.commands) - {"explore"}))  # which serves until it is stopped
def test_the_example_in_the_help_works(run, name):
    if name == "draw":
        pytest.importorskip("pygraphviz")
    if name in ("run", "compare", "bisect"):
        pytest.importorskip("tensorflow")
    result = run(example_of(name))
    assert result.output.strip()
    assert not re.search("Nothing (changed|matches)|No node|no variables|warning:", result.output)


@pytest.mark.parametrize("name", sorted(set(COMMITTING) - WITHOUT_PREVIEW))
@pytest.mark.sampled
def test_commands_that_commit_take_the_same_options_and_print_the_same_keys(run, name):
    run("load - --as unsorted", stdin=graph_def("y Neg x", "x Placeholder").SerializeToString())
    line = TO_COMMIT.get(name) or example_of(name)
    before = run("verify").stdout
    assert "nothing was committed" in run(f"{line} --dry-run").stderr
    tried = json.loads(run(f"{line} --dry-run --json").stdout)
    assert tried["revision"] is None and "significant" in tried["diff"]
    assert run("verify").stdout == before

    done = json.loads(run(f"{line} -m Why --author ada --json").stdout)
    assert set(done) == set(tried) - {"diff"}
    shown = json.loads(run(f"show {done['graph']} --json").stdout)
    assert (shown["revision"], shown["message"]) == (done["revision"], "Why")
    assert (shown["edits"][0]["picked_by"] if name == "cherry-pick" else shown["author"]) == "ada"
    assert shown["diff"]["stat"] == tried["diff"]["stat"]


def test_json_holds_what_the_notes_on_standard_error_say(run):
    assert json.loads(run("rewrite net 'MatMul(x, w)' 'MatMul(Neg(x), w)' --dry-run --json").stdout)["replaced"] == 2
    assert json.loads(run("rules net --deny-op Print --dry-run --json").stdout)["rules"]["deny_ops"] == ["Print"]
    assert json.loads(run("copy backup.db --json").stdout) == {"store": "backup.db"}


def test_a_revert_reports_its_conflicts_as_a_merge_does(run):
    run("set trial hidden/Relu --op Selu")
    [conflict] = json.loads(run("revert trial@2 --json", 1).stdout)["conflicts"]
    assert (conflict["node"], conflict["field"]) == ("hidden/Relu", "op")


def test_a_graph_is_compared_with_standard_input(run):
    assert run("diff net - --exit-code", stdin=EXAMPLE.read_bytes()).stdout == ""
    assert "op: Relu -> Elu" in run("diff - trial", stdin=EXAMPLE.read_bytes()).stdout


@pytest.mark.parametrize("start", ["set nightly --var", "signature net add key -o", "splice net trial twin -c"])
def test_a_pair_needs_both_sides_and_is_given_once(run, start):
    option = start.split()[-1]
    for pair in ("a", "a=", "=b"):
        assert "expected" in run(f"{start} {pair}", 2).stderr
    assert "'a' is given twice" in run(f"{start} a=b {option} a=c", 2).stderr


def test_another_stores_url_may_hold_a_password_which_is_never_printed(run, monkeypatch):
    url = "postgresql://ada:hunter2@host/db"
    reached = []
    monkeypatch.setattr(gstore.Store, "copy", lambda store, target, **how: reached.append(target))
    monkeypatch.setattr(gstore.Graph, "push", lambda graph, target, name, **how: reached.append(target))
    monkeypatch.setattr(
        gstore.Store, "pull", lambda store, source, *names, **how: reached.append(source) or store["net"]
    )
    for line in (f"copy {url}", f"push net {url}", f"pull {url} net"):
        assert "hunter2" not in run(line).output + run(f"{line} --json").output
    assert reached == [url] * 6


def completions(words):
    environment = {"_GSTORE_COMPLETE": "bash_complete", "COMP_WORDS": f"gstore {words}"}
    environment["COMP_CWORD"] = str(len(words.split()))
    return CliRunner().invoke(main, env=environment, prog_name="gstore", catch_exceptions=False).stdout.split()


def graph_arguments():
    """For each argument that the help calls a graph, the words that come before it."""
    for name, command in main.commands.items():
        if name == "create":  # whose graph is not there yet
            continue
        arguments = [each for each in command.params if isinstance(each, click.Argument)]
        for at, argument in enumerate(arguments):
            if name == "diff" or re.search("GRAPH|OTHER", argument.human_readable_name):
                yield " ".join([name, *["gstore.db"] * at])


@pytest.mark.parametrize("words", [*graph_arguments(), "load model.pb --update --as"])
def test_the_shell_completes_every_graph(run, words):
    assert completions(f"{words} n")[-2:] == ["plain,net", "plain,nightly"]


def test_completion_offers_files_too_and_looks_in_the_right_store(run, monkeypatch):
    for command in ("check", "diff net", "explore", "splice net"):
        assert completions(f"{command} ex") == ["file,ex"]
    assert completions("pull team.db n") == completions("--store team.db log n") == ["plain,net"]
    assert completions("pull absent.db n") == [] and not Path("absent.db").exists()
    monkeypatch.setenv("GSTORE", "team.db")
    assert completions("log n") == ["plain,net"]


def test_one_idea_has_one_option(run):
    assert run("repeats net -n 1").stdout == run("repeats net --top 1").stdout != run("repeats net").stdout
    [root] = json.loads(run("frames nightly -s serve --json").stdout)["frames"]
    with gstore.open("gstore.db") as store:
        assert root["size"] == len(store["nightly"].view().flatten("serve"))
    assert "leave the @ out" in run("pull team.db net@1", 2).stderr
    assert "goes with a metagraph" in run("check examples/classifier.pb --checkpoint model.ckpt", 2).stderr
    assert "goes with a .meta file" in run("check net --checkpoint model.ckpt", 2).stderr
