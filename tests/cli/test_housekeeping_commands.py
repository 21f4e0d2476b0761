"""The commands for metadata, renaming, room and expiry."""

import click
import pytest
from nights import export_of
from variable_models import KERAS

from gstore.cli import housekeeping


@pytest.fixture
def nights(run, tmp_path):
    run(f"load {export_of(tmp_path, 1)} --as nightly --meta accuracy=0.9 --meta commit=12e4567")
    for night in (2, 3, 4):
        run(f"load {export_of(tmp_path, night)} --as nightly --update --meta accuracy=0.9{night}")


def test_metadata_is_given_and_shown(run, nights):
    run("set nightly y --device /cpu:0 --meta placed=true")
    assert run("annotate nightly@1 'run=\"7\"' ' best = False' --delete accuracy") == (
        'best\tfalse\ncommit\t12e4567\nrun\t"7"\n'
    )
    assert run("annotate nightly@1 --json")["metadata"] == {"best": False, "commit": "12e4567", "run": "7"}
    assert [entry["metadata"] for entry in run("log nightly -n 2 --json")] == [{"placed": True}, {"accuracy": 0.94}]
    assert "{accuracy=0.94}" in run("log nightly") and "metadata\taccuracy=0.92\n" in run("show nightly@2")


@pytest.mark.parametrize(
    ("line", "status", "words"),
    [
        ("annotate nightly accuracy", 2, "expected KEY=VALUE"),
        ("annotate nightly accuracy=", 2, "expected KEY=VALUE"),
        ("annotate nightly --delete acuracy", 1, "did you mean 'accuracy'"),
        ("expire nightly --yes", 1, "give --keep-last or --keep-within"),
        ("expire nightly --keep-within 30 --yes", 1, "such as 12h, 30d or 8w"),
        ("expire nightly --keep-last 1", 2, "pass --yes to free the weights of 3 revisions of nightly (1-3)"),
        ("mv nightly@1 old", 2, "leave the @ out"),
    ],
)
@pytest.mark.sampled
def test_a_mistake_is_named_and_changes_nothing(run, nights, line, status, words):
    log = run("log nightly --json")
    assert words in run(line, status)
    assert run("log nightly --json") == log


def test_old_nights_are_let_go(run, invoke, nights):
    run("tag nightly@2 prod")
    [before] = run("du --json")
    dry_run = invoke("expire nightly --keep-last 1 --dry-run")
    assert dry_run.stdout.startswith("Would expire 2 revisions of nightly (1, 3)")
    assert "Kept revision 2: it has the tag 'prod'" in dry_run.stderr and run("du --json") == [before]

    expiry = run("expire nightly --keep-last 1 --yes --author ada --json")
    [after] = run("du --json")
    assert expiry["revisions"] == [1, 3] and before["own_bytes"] - after["own_bytes"] == expiry["bytes"] > 0
    assert run("du") == f"nightly\t{after['own_bytes']}\t0\t{after['export_bytes']}\n"
    assert run("log nightly").count("(expired)") == 2 and "expired by\tada" in run("show nightly@3")
    assert "nightly@3 has lost the values of its tensors" in run("export nightly@3 out/", 1)
    assert run("gc") == "There was nothing to free\n"
    assert run("mv nightly main") == "Renamed nightly to main\n" and run("verify").startswith("main\t")


def test_the_revisions_that_a_rebase_needs_are_named_together(run, invoke, nights):
    run("fork nightly serving")
    run("set serving y --device /cpu:0")
    run("set serving y --device /cpu:1")
    done = invoke("expire serving --keep-last 1 --yes")
    assert done.stdout == "There is nothing to expire in serving\n"
    assert done.stderr == "Kept revisions 1-2: needed to rebase 'serving'\n"


def test_only_the_revisions_that_were_confirmed_expire(run, nights, tmp_path, monkeypatch):
    def another_night_comes(action):
        assert "(1-3)" in action
        with click.get_current_context().obj.store(write=True)["nightly"].mutate() as m:
            m.set_device("y", "/cpu:0")

    monkeypatch.setattr(housekeeping, "confirm", another_night_comes)
    assert run("expire nightly --keep-last 1 --json")["revisions"] == [1, 2, 3]


@pytest.mark.parametrize(
    "line",
    [
        "info g@1",
        "layers g@1",
        "vars g@1",
        "find g@1 --all-functions",
        "draw g@1",
        "show g@1",
        "show g@2",
        "diff g@1 g",
    ],
)
@pytest.mark.sampled
def test_commands_that_need_no_values_work_on_an_expired_revision(run, line):
    run(f"load {KERAS} --as g")
    run(f"load {KERAS.with_name('tuesday')} --as g --update")
    run("expire g --keep-last 1 --yes")
    assert run(line)
