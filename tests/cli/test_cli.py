"""The `gstore` command from end to end: its results, errors and exit codes, in a pipe and on a terminal."""

import json
import os
import pty
import select
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

import pytest
from click.testing import CliRunner
from graphs import EXAMPLE, ROOT, graph_def, loop, meta_graph, saved_model

import gstore
from gstore.cli import main


@pytest.fixture
def net(run):
    assert run(f"load {EXAMPLE} --as net") == "Loaded net with 21 nodes\n"


def test_no_reading_command_creates_a_store(run, tmp_path):
    assert run("list", 1).startswith("error: there is no store at 'gstore.db'")
    assert run(f"check {EXAMPLE}") == ""
    assert not list(tmp_path.iterdir())


def test_lookup_commands_print_a_graphs_nodes_paths_and_order(run, net):
    assert run("list").startswith("net\t1\t21\t")
    assert "likely inputs\tfeatures  float[?,6]\n" in run("info net")
    assert run("info net --json")["ops"]["MatMul"] == 2
    assert run("node net checked --json")["regular_fanouts"] == [{"port": 0, "node": "hidden/MatMul", "index": 0}]
    assert run("find net 'out*' --attr transpose_a=false --no-shapes") == "output/MatMul\tMatMul\t\n"
    assert run("find net output/MatMul") == "output/MatMul\tMatMul\t\t[?,3]\n"
    assert run("trace net output/MatMul probabilities").split() == ["output/MatMul", "output/BiasAdd", "probabilities"]
    assert run("trace net features --down --depth 1 --json") == ["check/IsFinite", "checked"]
    assert run("sort net").split()[-1] == "probabilities"
    assert run("repeats net --size 2 --top 1").startswith("4\t0:Const,1:Identity[i0:o0:0],\t")
    assert run("draw net --depth 1").startswith("digraph")
    assert run("sql 'SELECT name FROM v_nodes WHERE op = :op' -p op=Relu --json") == [{"name": "hidden/Relu"}]


def test_frames_and_repeats_list_loops_and_similar_scopes(run):
    run("load - --as g", stdin=graph_def("x", *loop("l1", "x"), *loop("l2", "x")).SerializeToString())
    assert run("frames g").splitlines()[1] == "  l1\t7\tl1/enter\tl1/exit\tl1/cond"
    assert run("frames g l2/body --json") == {"node": "l2/body", "frame": "l2", "parent": ""}
    assert run("repeats g --scopes --json")[0]["scopes"] == ["l1", "l2"]


def test_edits_are_committed_logged_and_can_be_undone(run, net):
    assert "- check/Assert/Assert" in run("remove net check/Assert/Assert --dry-run")
    assert run("remove net check/Assert/Assert -m 'No checks' --author ada") == "Committed net@2\n"
    assert run("prune net probabilities --json")["report"]["bypassed"][0] == "checked"
    run("set net features --shape 8,6 --device /cpu:0")
    run("rename net hidden layer --scope")
    run("extract net probabilities -i layer/Relu")
    assert run("diff net --stat") == "0 added, 5 removed, 0 renamed, 1 changed, 0 other\n"
    assert [entry["message"] for entry in run("log net check/Assert/Assert --author ada --json")] == ["No checks"]
    assert run("blame net@4 features --json")[2]["revision"] == 4
    assert "was changed by" in run("set net layer/Relu --op Elu --base 5", 1)
    run("revert net 6")
    run("tag net@1 original")
    run("restore net@original")
    run("export net out.pb")
    assert run("diff net@1 out.pb --exit-code") == ""
    assert run("diff net@1 net@2 --exit-code", 1).startswith("- check/Assert/Assert")
    assert run("load out.pb --as net --update") == "Nothing changed, so no revision was made\n"
    assert run("sort net --commit --json") == {"graph": "net", "revision": 9}


def test_show_replays_on_another_graph(run, net):
    run("fork net copy")
    run("set net hidden/Relu --op LeakyRelu --attr alpha=0.5 --add-control features")
    run("edit copy -", stdin=json.dumps(run("show net --json")))
    assert run("diff net copy") == "" != run("diff copy")


def test_a_store_can_be_copied_and_verified_and_a_graph_dropped(run, net):
    run("copy backup.db")
    [entry] = run("--store backup.db verify --json")
    assert run(f"verify --expect {entry['digest']}") == f"net\t{entry['digest']}\n"
    run("drop net --yes -m Done")
    assert run("list --dropped --json")[0]["message"] == "Done"


def test_refusals_exit_with_1_and_wrong_usage_with_2(run, net, tmp_path):
    (tmp_path / "bad.pb").write_bytes(graph_def("a Neg b").SerializeToString())
    assert "--repair" in run("load bad.pb", 1)
    assert [each["kind"] for each in run("check bad.pb --json", 1)] == ["missing_fanin", "bad_attr"]
    assert "gstore database" in run("load gstore.db", 1)
    assert "not a gstore database" in run("--store bad.pb list", 1)
    assert "did you mean 'net'" in run("info nett", 1)
    assert "did you mean 'blame'" in run("blam net", 2)
    for line in ("set net features", "rename net@1 a b", "revert net", "load -", "find net --attr T"):
        run(line, 2)


@pytest.mark.parametrize(
    ("file", "name"),
    [
        ("net.v2.pb", "net.v2"),
        ("net.meta.txt.gz", "net"),
        ("saved_model.pb_old.pb", "saved_model.pb_old"),
        ("model.json5", "model.json5"),
        ("saved_model.pb.gz", "folder"),
        ("inner/../saved_model.pb", "folder"),
    ],
)
def test_a_graph_is_named_after_its_file_or_its_models_folder(run, file, name):
    Path("folder/inner").mkdir(parents=True)
    Path("folder", file).write_bytes(EXAMPLE.read_bytes())
    assert run(f"load folder/{file} --json")["graph"] == name


@pytest.mark.parametrize("name", ["nett", "net.t", "net/t"])
def test_a_name_that_is_neither_a_graph_nor_a_file_gets_both_errors(run, net, name):
    for line, status in ((f"check {name}", 2), (f"diff net {name}", 1), (f"info {name}", 1)):
        said = run(line, status)
        assert f"no graph {name!r}; did you mean 'net'" in said
        assert f"no file {name!r}" in said


def test_check_gives_a_files_faults_whole_whatever_its_names_hold(run):
    graph = graph_def()
    graph.node.add(name="a; b", op="NoOp", input=["a; b"])
    findings = run("check - --json", 1, stdin=graph.SerializeToString())
    [error] = [each for each in findings if each["severity"] == "error" and each["kind"] == "self_loop"]
    assert (error["message"], error["nodes"]) == ("node 'a; b' is its own input", ["a; b"])


def test_a_warnings_advice_is_in_the_command_lines_words(run):
    run("load - --as g", stdin=meta_graph().SerializeToString())
    warned = CliRunner().invoke(main, ["export", "g", "out.pb"]).stderr
    assert "run `gstore freeze`; to keep everything, name a file that ends in .meta" in warned
    run("export g out.pb --format metagraph")
    assert run("diff g out.pb --exit-code") == ""


def test_notes_agree_in_number_with_the_names_that_they_list(run, invoke):
    run(f"load {ROOT / 'examples/monday'} --as g")
    assert "Dropped the signature 'serve'" in invoke("freeze g").stderr
    with gstore.open("gstore.db") as store, store["g"].mutate() as m:
        m.set_attr("head/kernel", "value", m.view["head/kernel"].attrs["value"].numpy() * 1e9)
        m.set_attr("embed/kernel", "value", m.view["embed/kernel"].attrs["value"].numpy() * 1e9)
    assert ", each because it would overflow float16" in invoke("quantize g float16 --min-size 1").stderr


def test_the_advice_of_an_error_can_be_followed(run):
    Path("nameless.pb").write_bytes(gstore.proto.GraphDef(node=[{"name": "a"}]).SerializeToString())
    assert "`gstore load --format`" in run("load nameless.pb", 1)
    run("load --format graphdef nameless.pb")

    saved_model(Path("model"))
    Path("model/assets/link").symlink_to(Path("nameless.pb").absolute())
    assert "`gstore load --follow-links`" in run("load model", 1)
    run("load --follow-links model")

    assert "--format metagraph" in run("export model -", 1)
    run("export model - --format metagraph")

    Path("ops.txt").write_text('op { name: "Zyxqw" }')
    assert "--ops FILE before the command" in run("load ops.txt", 1)
    custom = graph_def("a Zyxqw").SerializeToString()
    assert run("--ops ops.txt check - --json", stdin=custom) == []


def on_a_terminal(*arguments, columns=50):
    reader, terminal = pty.openpty()
    environment = os.environ | {"COLUMNS": str(columns), "TERM": "xterm", "NO_COLOR": ""}
    line = [sys.executable, "-m", "gstore", *arguments]
    shown = b""
    with (
        subprocess.Popen(line, stdout=terminal, stderr=terminal, env=environment) as process,
        os.fdopen(reader, "rb", buffering=0) as screen,
        suppress(OSError),  # which is how a terminal ends
    ):
        os.close(terminal)
        while piece := screen.read(1 << 16):
            shown += piece
    assert process.returncode == 0
    return shown.decode()


def test_a_terminal_gets_tables_and_colour_but_no_users_escape_codes(run, net):
    run("rename net features '[red]\x1b]0;x\x07' -m '\x1b[2J[bold]' --no-check")
    shown = on_a_terminal("show", "net", columns=120) + on_a_terminal("log", "net")
    assert "\x1b[36m> features -> [red]\\x1b]0;x\\x07" in shown and "\\x1b[2J[bold]" in shown and "author" in shown
    assert "\x1b]0" not in shown and "\x1b[2J" not in shown


def test_tagging_prints_a_sentence_on_a_terminal_and_a_row_elsewhere(run, net):
    assert "Tagged net@1 as prod" in on_a_terminal("tag", "net", "prod")
    assert run("tag net old") == "old\t1\n" and run("tag net old --json") == [{"tag": "old", "revision": 1}]
    assert "Deleted the tag prod of net" in on_a_terminal("tag", "net", "prod", "--delete")


def test_a_job_that_announces_nothing_shows_a_bar_until_it_prints(net):
    reader, terminal = pty.openpty()
    line = [sys.executable, "-m", "gstore", "edit", "net", "-"]
    streams = {"stdin": subprocess.PIPE, "stdout": terminal, "stderr": terminal}
    with (
        subprocess.Popen(line, env=os.environ | {"TERM": "xterm"}, **streams) as process,
        os.fdopen(reader, "rb", buffering=0) as screen,
    ):
        os.close(terminal)
        read_until(screen, b"Working")
        process.communicate(b'{"do": "rename", "old": "features", "new": "x"}')
        shown = read_until(screen, b"Committed net@2\r\n")
    assert shown.endswith(b"\x1b[2KCommitted net@2\r\n")  # on the line that the bar was erased from


def read_until(screen, text):
    shown = b""
    while text not in shown:
        assert select.select([screen], [], [], 120)[0], shown
        shown += screen.read(1 << 16)
    return shown


def test_a_closed_pipe_is_quiet(net):
    process = subprocess.Popen(
        [sys.executable, "-m", "gstore", "sort", "net"], stdout=subprocess.PIPE, stderr=subprocess.PIPE
    )
    process.stdout.close()
    with process:
        assert process.stderr.read() == b""


def test_help_loads_nothing_heavy():
    program = "import sys, gstore.cli; assert not {'numpy', 'sqlalchemy', 'rich', 'google.protobuf'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", program], check=True)


def test_json_keeps_columns_that_share_a_name(run, net):
    [row] = run("""sql 'SELECT 1 AS n, 2 AS n, 3 AS "n:1"' --json""")
    assert row == {"n": 1, "n:2": 2, "n:1": 3}


def test_a_pattern_is_not_matched_against_file_names_on_windows(net, monkeypatch, capsys):
    monkeypatch.setattr("click.core.os", SimpleNamespace(**vars(os) | {"name": "nt"}))
    monkeypatch.setattr(sys, "argv", ["gstore", "find", "net", "*"])
    main(standalone_mode=False)
    assert len(capsys.readouterr().out.splitlines()) == 21


def test_commands_that_only_read_open_the_store_read_only(run, net, monkeypatch):
    real_open, modes = gstore.open, []

    def recording_open(target, **options):
        modes.append(options["readonly"])
        return real_open(target, **options)

    monkeypatch.setattr(gstore, "open", recording_open)
    commands = """
        list; info net; node net features; find net; trace net features; sort net; frames net; repeats net; draw net;
        sql 'SELECT 1'; log net; show net; diff net; blame net features; tag net; check net; export net out.pb; verify;
        copy backup.db
    """
    lines = commands.split(";")
    for line in lines:
        run(line)
    assert modes == [True] * len(lines)


def test_a_saved_model_is_shown_as_what_its_signature_runs(run):
    run(f"load {ROOT / 'examples/monday'} --as net")
    shown = run("info net")
    assert "parameters\t323 in 9 variables" in shown
    assert "ops\t2 MatMul" in shown
    assert not any(word in shown for word in ("saver_filename", "__saved_model_init_op", "_traced_", "_Arg"))
    assert "_traced_save" in run("info net --all")
    assert run("info net --json")["model"]["ops"]["MatMul"] == 2
    assert "_Arg" not in run("info net -f @serve")
    assert "saver_filename" not in run("draw net")
    assert "saver_filename" in run("draw net --main")
    assert "return:^" not in run("draw net -f @serve")

    assert len(run("find net --op MatMul -s serve --json")) == 2
    assert run("find net --op MatMul --all-functions --json")[0]["function"].startswith("__inference___call__")
    assert "--all-functions" in CliRunner().invoke(main, ["find", "net", "--op", "MatMul"]).stderr
    assert "give -s serving_default or -f @serving_default" in run("node net flowers/relu/Relu", 1)
    assert run("node net flowers/relu/Relu -s serve --json")["origin"]["name"] == "flowers/relu/Relu"
    assert run("trace net flowers/relu/Relu --down --depth 1 -s serve") == "flowers/pool/Mean\n"
    assert run("sort net -s serve").endswith("flowers/head/Softmax\n")
    assert "MatMul" in run("repeats net --size 2 -s serve")
    assert "leave out -s" in run("sort net -s serve --commit", 2)
