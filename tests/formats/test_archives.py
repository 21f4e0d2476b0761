"""Models in zip and tar archives, both ways, and archives that are damaged or hostile."""

import gc
import gzip
import io
import random
import shutil
import subprocess
import sys
import tarfile
import warnings
import zipfile
from contextlib import suppress
from pathlib import Path
from urllib.request import HTTPCookieProcessor, ProxyHandler, build_opener

import explorer
import numpy as np
import pytest
from checkpoints import SHARD, checkpoint_of, exported, files_in, side_files, write_checkpoint
from graphs import EXAMPLE, meta_graph, refused
from places import kernel_of

import gstore
from gstore.core import limits

ENDINGS = [".zip", ".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz"]


def zipped(files, method=zipfile.ZIP_DEFLATED):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", method) as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return buffer.getvalue()


def header(name, **fields):
    info = tarfile.TarInfo(name)
    for field, value in fields.items():
        setattr(info, field, value)
    return info.tobuf(tarfile.GNU_FORMAT)


def link(name, target, kind=tarfile.SYMTYPE):
    return header(name, type=kind, linkname=target)


def tarred(files, *headers):
    members = [header(name, size=len(data)) + data + bytes(-len(data) % 512) for name, data in files.items()]
    return b"".join([*headers, *members, bytes(1024)])


def under(prefix, folder):
    return {prefix + name: data for name, data in files_in(folder).items()}


@pytest.mark.parametrize("form", ["zip", "tar", "gztar", "bztar", "xztar"])
@pytest.mark.parametrize("in_folder", [False, True])
def test_an_archive_loads_as_its_folder_does(memory, monday, tmp_path, temporary, form, in_folder):
    root, inside = (tmp_path, "monday") if in_folder else (monday, ".")
    archive = shutil.make_archive(str(tmp_path / "net"), form, root, inside)
    graph = memory.load("g", archive)
    assert not list(temporary.iterdir())
    assert not graph.diff(memory.load("plain", monday))
    assert graph.revision().edits[0]["file"] == archive


@pytest.mark.parametrize("pack", [zipped, tarred])
@pytest.mark.parametrize("prefix", ["", "./net/", "export/Servo/1700000000/"])
def test_clutter_is_passed_over(memory, monday, tmp_path, pack, prefix):
    clutter = ["__MACOSX/net/saved_model.pb", f"{prefix}variables/._variables.index", f"{prefix}variables/.DS_Store"]
    clutter += ["README.md", "code/graph.pb", ".cache/old/saved_model.pb"] if prefix else []
    with warnings.catch_warnings(action="error"):
        graph = memory.load("g", pack(under(prefix, monday) | dict.fromkeys(clutter, b"junk")))
    assert side_files(exported(graph, tmp_path / "out")) == side_files(files_in(monday))


def test_a_zip_may_list_its_own_top_as_a_slash(memory, monday):
    assert kernel_of(memory.load("g", zipped({"/": b""} | files_in(monday)))) == [1, 2]


def test_a_zip_from_windows_or_macos_keeps_its_names(memory, monday, tmp_path):
    files = {name.replace("/", "\\"): data for name, data in under("net/", monday).items()}
    unmarked = zipped(files | {"net\\assets\\voc--.txt": b"a"}).replace(b"voc--", "vocé".encode())
    assert exported(memory.load("g", unmarked), tmp_path / "out").keys() >= {SHARD, "assets/vocé.txt"}


def test_an_archive_of_versions_gives_the_highest_and_one_of_several_models_is_refused(memory, monday, tuesday):
    assert kernel_of(memory.load("g", zipped(under("net/9/", monday) | under("net/10/", tuesday)))) == [3, 4]
    with refused("not_a_graph", "several models", "'a', 'b'"):
        memory.load("h", zipped(under("a/", monday) | under("b/", tuesday)))
    with refused("not_a_graph", "another archive"):
        memory.load("h", zipped({"model.tar": tarred(files_in(monday))}))


def test_a_graph_that_only_looks_like_an_archive_loads(memory):
    name = "a" * 251 + "ustar"
    data = gstore.proto.GraphDef(node=[{"name": name, "op": "NoOp"}]).SerializeToString()
    assert data[257:262] == b"ustar" and name in memory.load("g", data).view()


def test_every_command_takes_an_archive(run, monday, tuesday, temporary):
    shutil.make_archive("net", "gztar", monday)
    shutil.make_archive("new", "zip", tuesday)
    assert run("load net.tar.gz --json")["graph"] == "net"
    assert run("check new.zip --against net.tar.gz --json") == run(f"check {tuesday} --against {monday} --json")
    for line in ("diff net.tar.gz new.zip", "diff net new.zip", "load new.zip --as net --update --dry-run"):
        assert "kernel" in run(line)
    assert "kernel" in run("vars new.zip --stats")
    assert run("load - --as net --update --json", stdin=Path("new.zip").read_bytes())["revision"] == 2
    shutil.make_archive("graph", "zip", EXAMPLE.parent, EXAMPLE.name)
    run("load graph.zip")
    assert run("splice graph graph.zip twin --json")["revision"] == 2
    gc.collect()
    assert not list(temporary.iterdir())


def test_a_preview_can_read_the_archive_for_as_long_as_it_is_kept(memory, monday, tuesday, temporary):
    graph = memory.load("g", monday)
    preview = graph.preview.update(zipped(files_in(tuesday)))
    gc.collect()
    assert preview.variables == graph.preview.update(tuesday).variables
    del preview
    gc.collect()
    assert not list(temporary.iterdir())


def test_the_copy_of_a_killed_process_is_cleared_by_the_next(memory, monday, tmp_path, temporary, monkeypatch):
    archive = shutil.make_archive(str(tmp_path / "net"), "zip", monday)
    monkeypatch.setenv("TMPDIR", str(temporary))
    program = "import gstore, os, sys\nwith gstore.on_progress(lambda *_: os._exit(9)): gstore.diff(*sys.argv[1:])"
    assert subprocess.run([sys.executable, "-c", program, archive, archive]).returncode == 9
    assert list(temporary.iterdir())
    memory.load("g", archive)
    assert not list(temporary.iterdir())


@pytest.mark.parametrize("ending", [*ENDINGS, ".ZIP"])
def test_an_exported_archive_holds_the_folder_at_its_top(memory, monday, tmp_path, temporary, ending):
    (monday / "assets").mkdir()
    graph = memory.load("g", monday)
    first, second = tmp_path / f"deep/er/a{ending}", tmp_path / f"b{ending}"
    graph.view().export(first)
    graph.view().export(second)
    assert first.read_bytes() == second.read_bytes() and not list(temporary.iterdir())
    shutil.unpack_archive(first.rename(first.with_name(first.name.lower())), tmp_path / "unpacked")
    assert files_in(tmp_path / "unpacked") == exported(graph, tmp_path / "plain")
    assert graph.update(second) is None


def test_an_archive_holds_a_graph_or_a_meta_graph_with_its_checkpoint(memory, monday, tmp_path):
    write_checkpoint(tmp_path / "in", w=np.float32([7]))
    memory.load("meta", meta_graph(), checkpoint=tmp_path / "in").view().export(tmp_path / "meta.zip")
    again = memory.load("again", tmp_path / "meta.zip")
    assert checkpoint_of(again).read("w") == [7]
    assert again.revision().edits[0]["checkpoint"] == f"{tmp_path}/meta.zip/model"
    memory.load("g", monday).view().export(tmp_path / "bare.zip", format="graphdef_text")
    assert zipfile.ZipFile(tmp_path / "bare.zip").namelist() == ["model.pbtxt"]
    assert memory.load("bare", tmp_path / "bare.zip").view().format == "graphdef"


def test_a_folder_may_have_an_archives_name(memory, monday, tmp_path):
    view = memory.load("g", monday).view()
    for name in ("net.zip/", "net.zip"):
        view.export(f"{tmp_path}/{name}")
        assert (tmp_path / "net.zip" / SHARD).is_file()


@pytest.mark.parametrize("name", ["../evil", "net/../../evil", "/tmp/evil", "..\\evil", "C:/evil", "__MACOSX/../../e"])
@pytest.mark.parametrize("pack", [zipped, tarred])
def test_a_name_that_leads_outside_is_refused(memory, monday, temporary, pack, name):
    with refused("outside_path", "leads out of the archive"):
        memory.load("g", pack(files_in(monday) | {name: b"x"}))
    assert not list(temporary.iterdir())


def test_a_link_may_lead_only_to_a_file_in_the_archive(memory, monday, tmp_path):
    files = files_in(monday) | {".blobs/1": b"words"}
    links = [link("assets/a", "b"), link("assets/b", "../.blobs/1"), link("assets/c", ".blobs/1", tarfile.LNKTYPE)]
    found = exported(memory.load("g", tarred(files, *links)), tmp_path / "out")
    assert [found[f"assets/{name}"] for name in "abc"] == [b"words"] * 3

    in_zip = zipfile.ZipInfo("assets/a")
    in_zip.external_attr = 0o120777 << 16
    for kind, words, data in [
        ("outside_path", "outside the archive", zipped(files | {in_zip: str(monday / SHARD)})),
        ("outside_path", "outside the archive", tarred(files, link("assets/a", "../../secret"))),
        ("outside_path", "outside the archive", tarred(files, link("a", str(monday / SHARD), tarfile.LNKTYPE))),
        ("bad_file", "two members", tarred(files | {"here/x": b"x"}, link("here", "."))),
        ("bad_file", "no file in the archive", tarred(files, link("a", "b"), link("b", "a"))),
        ("bad_file", "no file in the archive", tarred(files, link("a", "variables"))),
        ("bad_file", "special file", tarred(files, header("pipe", type=tarfile.FIFOTYPE))),
        ("bad_file", "two members", tarred(files, header("./saved_model.pb"))),
    ]:
        with refused(kind, words):
            memory.load("h", data)


def test_a_size_past_the_limit_is_refused_before_it_is_unpacked(memory, monday, temporary):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr("saved_model.pb", b"x")
        archive.writestr("big", b"x")
        archive.getinfo("big").file_size = 2**40
    stages = []
    for data in (buffer.getvalue(), gzip.compress(header("big", size=2**31 + 1))):
        with gstore.on_progress(lambda *stage: stages.append(stage)), refused("limit", "2,147,483,648 bytes"):
            memory.load("g", data)
    assert not stages and not list(temporary.iterdir())
    with refused("limit", "header"):
        memory.load("g", header("long", type=tarfile.GNUTYPE_LONGNAME, size=2**32))
    with refused("limit", "64 folders deep"):
        memory.load("g", zipped({"a/" * 70 + "b": b""}))
    with refused("bad_file", "another method"):
        memory.load("g", zipped(files_in(monday), zipfile.ZIP_BZIP2))


def test_a_member_cannot_be_larger_than_it_declares(memory, monday):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("saved_model.pb", bytes(2**20))
        archive.getinfo("saved_model.pb").file_size = 10
    with refused("bad_file", "damaged"):
        memory.load("g", buffer.getvalue())


def test_links_and_unlisted_folders_count_against_the_limits(memory, monkeypatch):
    monkeypatch.setattr(limits, "ARCHIVE_MEMBERS", 500)
    monkeypatch.setattr(limits, "ARCHIVE_BYTES", 2**20)
    for files in ({str(n): b"" for n in range(501)}, {f"{n}/a/b/c/d/e": b"" for n in range(100)}):
        for pack in (zipped, tarred):
            with refused("limit", "more than 500 files"):
                memory.load("g", pack(files))
    with refused("limit", "unpacks to more"):
        memory.load("g", gzip.compress(tarred({"a": bytes(2**19)}, *(link(str(n), "a") for n in range(3)))))


@pytest.mark.parametrize("ending", [".zip", ".tar", ".tar.gz", ".tar.xz"])
def test_a_cut_or_damaged_archive_never_gives_another_model(memory, monday, tmp_path, temporary, ending):
    graph = memory.load("g", monday)
    graph.view().export(tmp_path / f"net{ending}")
    data = (tmp_path / f"net{ending}").read_bytes()
    chance = random.Random(1)
    for cut in {*range(512, len(data) - 1023, 512), *chance.sample(range(len(data) - 512), 30)}:
        with pytest.raises(gstore.Error):
            graph.update(data[:cut], repair=True)
    for at in chance.sample(range(len(data)), 60 if ending != ".tar" else 0):  # a plain tar has no checksum of its data
        with suppress(gstore.Error):
            graph.update(data[:at] + bytes([data[at] ^ 0x55]) + data[at + 1 :])
    assert graph.head == 1 and not list(temporary.iterdir())


def test_an_error_names_the_archive_and_not_its_copy(memory, tmp_path, temporary):
    write_checkpoint(tmp_path / "m", w=np.float32([7]))
    files = {"m.meta": meta_graph().SerializeToString(), "m.index": (tmp_path / "m.index").read_bytes()}
    (tmp_path / "net.zip").write_bytes(zipped(files))
    with refused("bad_checkpoint", "net.zip/m.data") as caught:
        memory.load("g", tmp_path / "net.zip")
    assert str(temporary) not in str(caught.value)


def test_the_explorers_downloads_load(monday, tmp_path):
    write_checkpoint(tmp_path / "in", w=np.float32([7]))
    with gstore.open(tmp_path / "s.db") as store:
        graphs = [store.load("folder", monday), store.load("meta", meta_graph(), checkpoint=tmp_path / "in")]
        with explorer.running(store=str(tmp_path / "s.db")) as site:
            browser = build_opener(ProxyHandler({}), HTTPCookieProcessor(explorer.COOKIES))
            for graph in graphs:
                with browser.open(f"{site.url}download?g={graph.name}") as response:
                    data = response.read()
                assert data.startswith(b"PK")
                assert not store.load(f"{graph.name} again", data).diff(graph)
