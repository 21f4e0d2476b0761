"""TensorFlow Serving's numbered folders, and the folders that an export makes."""

import io
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from checkpoints import SHARD, files_in
from graphs import EXAMPLE, refused
from places import kernel_of, with_asset

import gstore
from gstore.formats import targets


def names_in(folder):
    return sorted(path.name for path in folder.iterdir())


@pytest.fixture
def base(tmp_path, monday, tuesday):
    shutil.copytree(monday, tmp_path / "net/9")
    shutil.copytree(tuesday, tmp_path / "net/0010")
    shutil.copytree(monday, tmp_path / "net/temp-11")
    return tmp_path / "net"


def test_the_highest_version_loads_and_the_log_says_which(base, invoke, run):
    assert "version 10" in invoke("load net").stderr
    with gstore.open("gstore.db") as store:
        assert kernel_of(store["net"]) == [3, 4] and store["net"].revision().message == "Load net, version 10"
    assert "kernel" in run("diff net/9 ./net")


def test_an_older_version_is_never_taken_for_the_newest(memory, base, monday):
    (base / "11/variables").mkdir(parents=True)
    with refused("not_a_graph", "11", "half written", "0010"):
        memory.load("g", base)
    shutil.copytree(monday, base / "011")
    with refused("not_a_graph", "same version"):
        memory.load("g", base)
    (base / "12").symlink_to(monday)
    with refused("outside_path"):
        memory.load("g", base)
    assert kernel_of(memory.load("g", base, follow_links=True)) == [1, 2]


def test_a_version_whose_weights_have_not_arrived_is_refused(memory, base):
    shutil.rmtree(base / "0010/variables")  # a copy in alphabetical order brings saved_model.pb first
    with refused("not_a_graph", "10", "variables.index", "half written"):
        memory.load("g", base)
    assert "y" in memory.load("named", base / "0010").view()
    assert "y" in memory.load("repaired", base, repair=True).view()


def test_a_model_without_its_files_does_not_become_a_version(memory, base, monday, tmp_path):
    with refused("missing_checkpoint", "variables.index"):
        memory.load("bare", (monday / "saved_model.pb").read_bytes()).view().export(base, next_version=True)
    model = with_asset(tmp_path / "model")
    with refused("missing_asset", "words.txt"):
        memory.load("alone", (model / "saved_model.pb").read_bytes()).view().export(base, next_version=True)
    assert memory.load("whole", model).view().export(base, next_version=True) == 11


def test_the_next_version_follows_the_highest(base, run, monday):
    run(f"load {monday}")
    before = files_in(base / "0010")
    written = run("export monday net/ --next-version --json")
    assert (written["version"], written["path"]) == (11, "net/11")
    assert names_in(base) == ["0010", "11", "9", "temp-11"] and files_in(base / "0010") == before
    assert run("export monday new/deep/net --next-version --json")["path"] == "new/deep/net/1"
    assert Path("new/deep/net/1", SHARD).is_file()


def test_a_version_is_not_seen_until_it_is_whole(memory, base, monday, monkeypatch):
    view = memory.load("g", monday).view()
    write = targets.write_new_file
    seen = []

    def write_and_look(path, data):
        write(path, data)
        seen.append([name for name in names_in(base) if name.isdigit()])
        if len(seen) == 2:
            raise KeyboardInterrupt

    monkeypatch.setattr(targets, "write_new_file", write_and_look)
    with pytest.raises(KeyboardInterrupt):
        view.export(base, next_version=True)
    assert view.export(base, next_version=True) == 11
    assert seen == [["0010", "9"]] * len(seen) and names_in(base) == ["0010", "11", "9", "temp-11"]


def test_two_exports_that_choose_one_number_get_different_ones(monday, tuesday, tmp_path, monkeypatch):
    both_have_chosen = threading.Barrier(2)
    rename = Path.rename

    def rename_together(path, target):
        if target.name == "1":
            both_have_chosen.wait(30)
        return rename(path, target)

    monkeypatch.setattr(Path, "rename", rename_together)
    with gstore.open(tmp_path / "s.db") as store, ThreadPoolExecutor() as threads:
        views = [store.load(model.name, model).view() for model in (monday, tuesday)]
        numbers = list(threads.map(lambda view: view.export(tmp_path / "net", next_version=True), views))
    assert sorted(numbers) == [1, 2]
    for number, model in zip(numbers, (monday, tuesday), strict=True):
        assert (tmp_path / f"net/{number}" / SHARD).read_bytes() == (model / SHARD).read_bytes()


def test_the_next_version_needs_a_folder_of_versions(memory, monday, tmp_path):
    view = memory.load("g", monday).view()
    before = files_in(tmp_path)
    for kind, target, format in [
        ("unwritable", monday, None),
        ("unwritable", monday / SHARD, None),
        ("bad_format", tmp_path / "net.zip", None),
        ("bad_format", tmp_path / "net", "graphdef"),
        ("bad_format", io.BytesIO(), None),
    ]:
        with refused(kind):
            view.export(target, format=format, next_version=True)
    assert files_in(tmp_path) == before and names_in(tmp_path) == ["monday"]


def test_missing_folders_are_made_for_every_output(run, monday):
    run(f"load {monday}")
    run(f"load {EXAMPLE} --as graph")
    for line in ("export monday a/b/net", "export graph c/d/net.pb", "vars monday -o e/w.npz", "draw graph -o f/g.dot"):
        run(line)
        assert Path(line.split()[-1]).exists()
    assert "database" in run("export graph gstore.db-journal/net.pb", status=1)


def test_a_url_that_has_lost_a_slash_or_an_unexpanded_home_makes_no_folder(memory, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    view = memory.load("g", EXAMPLE).view()
    with refused("bad_name", "seems to be a URL"):
        view.export(Path("s3://bucket/net.pb"))
    with refused("bad_name", "seems to be a URL"):
        view.export(" memory://bucket/net.pb")
    with refused("unwritable", "names a folder"):
        view.export("models/", format="graphdef")
    with refused("unwritable", "home folder"):
        view.export("~/models/net.pb")
    assert not names_in(tmp_path)
