"""What an export keeps of the files that it replaces, and what it leaves when it is killed."""

import itertools
import os
import shutil
import signal
import stat
import struct
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from checkpoints import SHARD, files_in, write_checkpoint, write_model
from graphs import commit, graph_def, meta_graph, refused
from places import with_asset

import gstore

# Sends itself a signal before its Nth step that changes a folder. Without ctypes' lookup, there is no renameat2.
INTERRUPTED = """
import itertools, os, sys, gstore
database, target, step, signal, can_exchange = sys.argv[1:]
steps = itertools.count(1)
def interrupt(event, arguments):
    if event == "ctypes.dlsym" and arguments[1] == "renameat2" and can_exchange == "False":
        raise AttributeError
    if event in ("os.rename", "os.link", "shutil.rmtree") and next(steps) == int(step):
        os.kill(os.getpid(), int(signal))
view = gstore.open(database)["new"].view()
sys.addaudithook(interrupt)
view.export(target)
"""


def put(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


@pytest.fixture
def disk(tmp_path):
    """A store with two SavedModels, `old` and `new`."""
    with gstore.open(tmp_path / "s.db") as store:
        for number, name in enumerate(("old", "new")):
            store.load(name, write_model(tmp_path / name, w=np.float32([number])))
        yield store


@pytest.fixture
def out(disk, tmp_path):
    (tmp_path / "serve").mkdir()
    disk["old"].view().export(tmp_path / "serve/out")
    return tmp_path / "serve/out"


def start_export(tmp_path, target, step, number=signal.SIGKILL, can_exchange=True):
    arguments = [tmp_path / "s.db", target, step, int(number), can_exchange]
    return subprocess.Popen([sys.executable, "-c", INTERRUPTED, *map(str, arguments)])


def test_the_users_files_stay_and_tensorflows_go(disk, out, tmp_path):
    names = ["NOTES.md", "results/a/eval.csv", ".git/HEAD", "variables/notes", "assets/mine", "assets.extra/mine"]
    mine = {name: name.encode() for name in names} | {"assets/.gitkeep": b""}
    stale = ["saved_model.pbtxt", "keras_metadata.pb", "variables/variables.data-00001-of-00002", "assets/y"]
    put(out, mine | dict.fromkeys(stale, b"stale"))  # the old model lists the asset y
    put(tmp_path, {"data/set": b"rows"})
    (out / "empty").mkdir(0o700)
    (out / "data").symlink_to("../../data")
    (out / "debug").symlink_to("nowhere")
    os.mkfifo(out / "pipe")
    other = disk.load("other", with_asset(tmp_path / "other")).view()
    with (out / "NOTES.md").open("ab") as log:
        other.export(out)
        log.write(b" goes on")
    other.export(tmp_path / "clean")

    assert files_in(out) == files_in(tmp_path / "clean") | mine | {"NOTES.md": b"NOTES.md goes on"}
    assert mode(out / "empty") == 0o700
    assert [str((out / name).readlink()) for name in ("data", "debug")] == ["../../data", "nowhere"]
    assert (out / "data/set").read_bytes() == b"rows"
    assert (out / "pipe").is_fifo()
    assert list(out.parent.iterdir()) == [out]


def test_a_models_extra_files_are_replaced_unless_the_user_changed_them(store, tmp_path):
    source, out = write_model(tmp_path / "in", w=np.float32([1])), tmp_path / "out"
    put(source, {"README": b"first", "assets.extra/warmup": b"requests"})
    graph = store.load("g", source)
    graph.view().export(out)
    put(source, {"README": b"second"})
    shutil.rmtree(source / "assets.extra")
    graph.update(source)
    graph.view().export(out)
    assert (out / "README").read_bytes() == b"second"
    assert not (out / "assets.extra").exists()

    put(out, {"README": b"the only copy"})
    before = files_in(out)
    with refused("unwritable", "README", "no copy"):
        graph.view(1).export(out)
    assert files_in(out) == before
    (out / "README").unlink()
    put(out, {"README/inner": b"the only copy"})
    with refused("unwritable", "README/inner"):
        graph.view().export(out)


def test_a_linked_checkpoint_is_replaced_and_not_written_through(disk, out, tmp_path):
    (out / "variables").rename(tmp_path / "shared")
    (out / "variables").symlink_to(tmp_path / "shared")
    before = files_in(tmp_path / "shared")
    disk["new"].view().export(out)
    assert files_in(tmp_path / "shared") == before
    assert (out / SHARD).read_bytes() == np.float32([1]).tobytes()


@pytest.mark.parametrize("can_exchange", [True, False])
@pytest.mark.slow
def test_a_kill_at_any_step_loses_nothing_and_is_cleared_up(disk, out, tmp_path, can_exchange):
    put(out, {"notes": b"mine"})
    old = files_in(out)
    disk["new"].view().export(out)
    new = files_in(out)
    was_absent = False
    for step in itertools.count(1):
        disk["old"].view().export(out)
        if start_export(tmp_path, out, step, can_exchange=can_exchange).wait() != -signal.SIGKILL:
            break
        was_absent |= not out.exists()
        disk["old"].view().draw().save(out.parent / "other.dot")
        assert files_in(out) in (old, new)
        assert sorted(path.name for path in out.parent.iterdir()) == ["other.dot", "out"]
    assert step > 3
    assert files_in(out) == new
    assert was_absent != can_exchange


@pytest.mark.slow
def test_a_killed_meta_graph_export_never_mixes_two_models(tmp_path):
    out = tmp_path / "serve/out.meta"
    out.parent.mkdir()
    with gstore.open(tmp_path / "s.db") as store:
        whole = []
        for number, name in enumerate(("old", "new")):
            write_checkpoint(tmp_path / name, w=np.float32([number]))
            graph = store.load(name, meta_graph(), checkpoint=tmp_path / name)
            commit(graph, ("set_device", "y", f"/cpu:{number}"))
            graph.view().export(out)
            whole.append(files_in(out.parent))
        for step in itertools.count(1):
            store["old"].view().export(out)
            if start_export(tmp_path, out, step).wait() != -signal.SIGKILL:
                break
            visible = {name: data for name, data in files_in(out.parent).items() if not name.startswith(".")}
            assert visible in whole or not out.exists()
            store["old"].view().draw().save(out.parent / "other.dot")
            (out.parent / "other.dot").unlink()
            assert files_in(out.parent) in whole
    assert step > 6
    assert files_in(out.parent) == whole[1]


def test_a_live_export_is_private_and_left_alone_and_a_dead_one_is_cleared(disk, out, tmp_path):
    target = out.parent / "net.pb"
    disk.drop("new")
    disk.load("new", graph_def("a"))
    with start_export(tmp_path, target, 1, signal.SIGSTOP) as live:
        try:
            os.waitpid(live.pid, os.WUNTRACED)
            [hidden] = out.parent.glob(".*")
            assert start_export(tmp_path, target, 1).wait() == -signal.SIGKILL
            assert len(list(out.parent.glob(".*"))) == 2
            disk["new"].view().export(target)
            assert list(out.parent.glob(".*")) == [hidden]
            assert mode(hidden) == 0o700
        finally:
            live.send_signal(signal.SIGCONT)
    assert live.returncode == 0
    assert sorted(out.parent.iterdir()) == [target, out]


def test_exports_at_the_same_time_keep_the_users_files(disk, out):
    put(out, {f"results/{number}": b"mine" for number in range(20)})
    before = files_in(out)
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(disk["old"].view().export, [out] * 30))
    assert files_in(out) == before
    assert list(out.parent.iterdir()) == [out]


def test_a_meta_graph_replaces_only_its_own_checkpoint(memory, tmp_path):
    write_checkpoint(tmp_path / "in", w=np.float32([1]))
    view = memory.load("g", meta_graph(), checkpoint=tmp_path / "in").view()
    write_checkpoint(tmp_path / "out", w=np.float32([2]))
    before = files_in(tmp_path)
    with refused("unwritable", "out.index", "no copy"):
        view.export(tmp_path / "out.meta")
    assert files_in(tmp_path) == before

    put(tmp_path, {"out.meta": b"older"})
    (tmp_path / "out.data-00000-of-00001").rename(tmp_path / "out.data-00000-of-00002").chmod(0o600)
    view.export(tmp_path / "out.meta")
    assert [(path.name, mode(path)) for path in tmp_path.glob("out.data*")] == [("out.data-00000-of-00001", 0o600)]


def test_permissions_are_not_widened(disk, out):
    modes = {".": 0o750, "variables": 0o700, "saved_model.pb": 0o640, SHARD: 0o600}
    for name, each in modes.items():
        (out / name).chmod(each)
    (out / "fingerprint.pb").unlink()
    disk["new"].view().export(out)
    assert {name: mode(out / name) for name in modes} == modes
    assert mode(out / "fingerprint.pb") == 0o600


def test_a_replaced_file_keeps_its_group_and_access_list(quick, tmp_path):
    target = tmp_path / "net.pb"
    target.touch()
    nobody = 0xFFFFFFFF
    entries = [(0x01, 6, nobody), (0x02, 4, 1234), (0x04, 0, nobody), (0x10, 4, nobody), (0x20, 0, nobody)]
    only_one_reader = struct.pack("<I", 2) + b"".join(struct.pack("<HHI", *entry) for entry in entries)
    try:
        os.chown(target, -1, 4321)
        os.setxattr(target, "system.posix_acl_access", only_one_reader)
    except OSError:
        pytest.skip("this takes root, and a file system with access lists")
    quick("a").view().export(target)
    assert (target.stat().st_gid, os.getxattr(target, "system.posix_acl_access")) == (4321, only_one_reader)
