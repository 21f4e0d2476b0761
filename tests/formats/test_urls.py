"""URLs wherever a path is taken: on a real S3 server, a web server, and a file system that has real folders."""

import gc
import json
import shutil
import sqlite3
import subprocess
import sys
import threading
import traceback
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import pytest
import servers
from checkpoints import INDEX, SHARD, checkpoint_of, exported, files_in, write_checkpoint
from click.testing import CliRunner
from graphs import EXAMPLE, meta_graph, refused
from places import kernel_of

import gstore
from gstore.cli import main
from gstore.core.reporting import WAITING
from gstore.formats import uploads

fsspec = pytest.importorskip("fsspec")
SECRET = "hush-hush"


@pytest.fixture(params=["s3", "memory"])
def url(request):
    """Return a URL that nothing is under yet, in a bucket or among real folders."""
    return request.getfixturevalue("s3") if request.param == "s3" else f"memory://{uuid.uuid4().hex}"


def put(url, files):
    filesystem, root = fsspec.url_to_fs(url, use_listings_cache=False)
    for name, data in files.items():
        filesystem.pipe_file(f"{root}/{name}", data)


def files_at(url):
    filesystem, root = fsspec.url_to_fs(url, use_listings_cache=False)
    return {path.removeprefix(f"{root}/"): filesystem.cat_file(path) for path in filesystem.find(root)}


@pytest.fixture
def web(tmp_path):
    """Serve the test's folder over HTTP to requests whose query has the secret, and return the host and the port."""

    class Handler(SimpleHTTPRequestHandler):
        def send_head(self):
            return super().send_head() if self.path.endswith(f"?sig={SECRET}") else self.send_error(403)

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield f"127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.mark.parametrize("name", ["net", "deep/net [1]/", "net.tar.gz"])
def test_a_model_goes_to_a_url_and_back(memory, monday, url, temporary, name):
    graph = memory.load("g", monday)
    graph.view().export(f"{url}/{name}")
    again = memory.load("again", f"{url}/{name}")
    assert not again.diff(graph)
    assert again.revision().edits[0]["file"] == f"{url}/{name}"
    assert not list(temporary.iterdir()) and not any(".gstore" in name for name in files_at(url))


def test_a_load_fetches_what_it_would_read_from_a_local_folder(memory, monday, url, tmp_path):
    put(url, files_in(monday) | {".env": b"private", "notes.txt": b"notes"})
    graph = memory.load("folder", url)
    assert graph.revision().edits[0]["left_out"] == [".env"]
    assert exported(graph, tmp_path / "a").keys() == {*files_in(monday), "notes.txt"}
    assert exported(memory.load("file", f"{url}/saved_model.pb"), tmp_path / "b").keys() == files_in(monday).keys()
    with refused("no_file", f"{url}/absent"):
        memory.load("h", f"{url}/absent")
    with refused("not_a_graph", f"{url}/variables", "no saved_model.pb"):
        memory.load("h", f"{url}/variables")


def test_an_empty_folder_that_a_bucket_drops_is_no_significant_change(memory, monday, s3):
    (monday / "assets").mkdir()
    graph = memory.load("g", monday)
    graph.view().export(s3)
    assert not graph.diff(None, s3).significant


def test_the_folder_marks_that_tensorflow_writes_are_no_files(memory, monday, s3, s3_server):
    put(s3, files_in(monday))
    bucket, prefix = s3.removeprefix("s3://").split("/")
    for mark in ("", "variables/"):
        s3_server.filesystem().call_s3("put_object", Bucket=bucket, Key=f"{prefix}/{mark}", Body=b"")
    assert not memory.load("g", s3).diff(memory.load("plain", monday))


def test_every_command_takes_a_url(run, monday, tuesday, s3, temporary):
    put(f"{s3}/net", files_in(monday))
    put(f"{s3}/new", files_in(tuesday))
    edits = json.dumps([{"do": "set_device", "node": "y", "device": "/cpu:0"}]).encode()
    put(s3, {"edits.json": edits, "rules.json": b'{"deny_ops": ["Identity"]}', "graph.pb": EXAMPLE.read_bytes()})
    assert run(f"load {s3}/net/ --json")["graph"] == "net"
    for line in (f"diff {s3}/net {s3}/new", f"diff net {s3}/new", f"load {s3}/new --as net --update --dry-run"):
        assert "kernel" in run(line)
    assert "Identity" in run(f"check {s3}/new --against {s3}/net --rules {s3}/rules.json", status=1)
    run(f"vars {s3}/new -o {s3}/out/w.npz")
    run(f"vars net kernel -o {s3}/out/w.npy")
    for source, kernel in [("{}/out/w.npz", [3, 4]), ("kernel={}/out/w.npy", [1, 2]), ("{}/new/" + INDEX, [3, 4])]:
        run(f"set net --var {source.format(s3)}")
        with gstore.open("gstore.db") as store:
            assert kernel_of(store["net"]) == kernel
    assert run(f"edit net {s3}/edits.json --json")["revision"] == 5
    run(f"load {s3}/graph.pb")
    assert run(f"splice graph {s3}/graph.pb twin --json")["revision"] == 2
    run(f"draw graph -o {s3}/out/graph.dot")
    assert files_at(f"{s3}/out")["graph.dot"].startswith(b"digraph")
    gc.collect()
    assert not list(temporary.iterdir())


def test_a_checkpoint_goes_with_its_meta_graph(memory, url, tmp_path):
    write_checkpoint(tmp_path / "in", w=np.float32([7]))
    graph = memory.load("g", meta_graph(), checkpoint=tmp_path / "in")
    put(url, {"out.index": b"someone else's", "out.data-00001-of-00002": b"too"})
    with refused("unwritable", "out.index", "no copy"):
        graph.view().export(f"{url}/out.meta")
    put(url, {"out.meta": b"older"})
    graph.view().export(f"{url}/out.meta")
    assert files_at(url).keys() == {"out.meta", "out.index", "out.data-00000-of-00001"}
    for number, checkpoint in enumerate([url, f"{url}/out", f"{url}/out.index"]):
        again = memory.load(str(number), f"{url}/out.meta", checkpoint=checkpoint)
        assert checkpoint_of(again).read("w") == [7] and again.revision().edits[0]["checkpoint"] == f"{url}/out"
    assert graph.update(f"{url}/out.meta") is None and not gstore.diff(f"{url}/out", tmp_path / "in")
    with pytest.warns(gstore.GraphWarning, match=f"checkpoint='{url}/out'"):
        memory.load("bare", f"{url}/out.meta")


@pytest.mark.parametrize("line", ["load {}/new --as net --update", "set net --var {}/w.npz", "splice net {}/g.pb twin"])
def test_fetching_shows_progress_and_holds_no_lock(run, monday, tuesday, s3, monkeypatch, line):
    run(f"load {monday} --as net")
    run(f"vars {tuesday} -o {s3}/w.npz")
    put(s3, {f"new/{name}": data for name, data in files_in(tuesday).items()} | {"g.pb": EXAMPLE.read_bytes()})
    reports = []

    def lock_the_graph(feedback, stage, done, total):
        if stage.startswith(f"Fetching {s3}"):
            if not done:
                with gstore.open("gstore.db", timeout=0) as store, store["net"].mutate():
                    pass
            reports.append((done, total))

    monkeypatch.setattr("gstore.cli.terminal.Feedback.progress", lock_the_graph)
    run(line.format(s3))
    assert reports[0][0] == 0 and reports[-1][0] == reports[-1][1] > 0


def test_a_model_that_changes_while_it_is_fetched_is_refused(memory, monday, tuesday, s3):
    put(s3, files_in(monday))
    changes = [files_in(tuesday)]

    def change_once(stage, done, total):
        if changes and threading.current_thread() is threading.main_thread() and done:
            put(s3, changes.pop())

    with gstore.on_progress(change_once), refused("unreadable", "changed while"):
        memory.load("g", s3)


def test_an_export_replaces_the_model_and_keeps_other_files(memory, monday, tuesday, url, tmp_path):
    (monday / "assets.extra").mkdir()
    (monday / "assets.extra/warmup").write_bytes(b"requests")
    memory.load("old", monday).view().export(url)
    own = {"notes.txt": b"mine", "assets/own.txt": b"mine too", ".env": b"private"}
    put(url, own | {"variables/variables.data-00001-of-00002": b"stale"})
    graph = memory.load("new", tuesday)
    graph.view().export(url)
    assert files_at(url) == exported(graph, tmp_path / "out") | own


def test_an_export_destroys_nothing_that_is_not_the_models(memory, monday, url, tmp_path):
    with closing(sqlite3.connect(tmp_path / "backup.db")) as database:
        database.execute("create table t (x)")
    put(f"{url}/net", files_in(monday) | {"notes.txt": b"mine"})
    put(url, {"other/photo": b"mine", "backup.pb": (tmp_path / "backup.db").read_bytes()})
    before = files_at(url)
    (monday / "notes.txt").write_bytes(b"the model's")
    view = memory.load("g", monday).view()
    for target, why in [("other", "neither empty"), ("other/photo/", "is a file"), ("net", "'notes.txt'")]:
        with refused("unwritable", why, url):
            view.export(f"{url}/{target}")
    with refused("unwritable", "photo' is no folder"):
        view.export(f"{url}/other/photo/deep/net")
    with refused("unwritable", "database"):
        view.export(f"{url}/backup.pb", format="graphdef")
    with refused("unwritable", "query"):
        view.export(f"{url}/net.zip?X-Amz-Signature={SECRET}")
    with refused("unwritable", "own folder"):
        view.export(f"{url}/net", next_version=True)
    with refused("unwritable", "would delete the checkpoint"):
        memory.load("bare", (monday / "saved_model.pb").read_bytes()).view().export(f"{url}/net")
    assert files_at(url) == before


@pytest.mark.parametrize("spelling", ["/net", "other/../net"])
def test_a_url_that_the_server_writes_to_but_does_not_list_destroys_no_version(memory, monday, tuesday, s3, spelling):
    put(f"{s3}/net/1", files_in(monday))
    before = files_at(s3)
    with pytest.raises(gstore.FormatError) as refusal:
        memory.load("g", tuesday).view().export(f"{s3}/{spelling}", next_version=True)
    assert files_at(s3) == before
    assert "does not list" in str(refusal.value)


@pytest.mark.parametrize("next_version", [False, True])
def test_an_export_that_stops_at_any_step_never_mixes_two_models(memory, monday, tuesday, url, tmp_path, next_version):
    old, new = memory.load("old", monday), memory.load("new", tuesday)
    with new.mutate() as m:
        m.set_device("y", "/cpu:0")
    whole = [exported(old, tmp_path / "old"), exported(new, tmp_path / "new")]
    outcomes = set()
    for step in range(100):
        base = f"{url}/{step}"
        put(f"{base}/1", whole[0])
        target, folder = (base, f"{base}/2") if next_version else (f"{base}/1",) * 2
        steps = iter(range(step))

        def stop(stage, done, total, steps=steps):
            is_step = threading.current_thread() is threading.main_thread() and done != total and url in stage
            if is_step and "Looking" not in stage and next(steps, None) is None:
                raise KeyboardInterrupt

        try:
            with gstore.on_progress(stop):
                new.view().export(target, next_version=next_version)
            break
        except KeyboardInterrupt:
            found = {name: data for name, data in files_at(folder).items() if not name.startswith(".")}
        assert found in whole or "saved_model.pb" not in found
        outcomes.add(len(found))
        number = old.view().export(target, next_version=next_version)
        versions = {1: whole[0]} | ({number: whole[0]} if number else {}) | ({2: whole[1]} if number == 3 else {})
        assert files_at(base) == {f"{n}/{name}": data for n, files in versions.items() for name, data in files.items()}
    assert files_at(folder) == whole[1] and len(whole[1]) - 1 in outcomes and len(outcomes) > 1


def test_the_export_after_a_killed_one_waits_and_then_completes_it(monday, tuesday, s3, tmp_path, monkeypatch):
    program = """import gstore, os, sys
with gstore.on_progress(lambda stage, done, total: stage.startswith("Putting") and done and os._exit(9)):
    gstore.open(":memory:").load("g", sys.argv[1]).view().export(sys.argv[2], next_version=True)"""
    assert subprocess.run([sys.executable, "-c", program, monday, s3]).returncode == 9
    monkeypatch.setattr(uploads, "LEASE_SECONDS", 0.3)
    stages = set()
    with gstore.open(":memory:") as store, gstore.on_progress(lambda stage, *_: stages.add(stage)):
        assert store.load("g", tuesday).view().export(s3, next_version=True) == 2
        assert [kernel_of(store.load(name, f"{s3}/{name}")) for name in "12"] == [[1, 2], [3, 4]]
    assert WAITING in stages and not any(name.startswith(".") for name in files_at(s3))


def test_a_server_that_dies_during_an_upload_keeps_the_old_model(memory, monday, tuesday, use_s3, monkeypatch):
    monkeypatch.setattr(pytest.importorskip("s3fs").S3FileSystem, "retries", 1)
    if not servers.find_program("weed"):
        pytest.skip("SeaweedFS is not installed")
    view = memory.load("g", tuesday).view()
    with servers.S3() as server:
        url = use_s3(server.start())
        put(url, files_in(monday))
        with gstore.on_progress(lambda stage, done, total: done and server.kill()), refused("unwritable", url):
            view.export(url)
        with refused("unreadable", url):
            memory.load("down", url)
        server.start()
        assert kernel_of(memory.load("old", url)) == [1, 2]


def test_exports_at_once_get_different_numbers_and_the_highest_loads(monday, tuesday, url, tmp_path):
    with gstore.open(tmp_path / "s.db") as store, ThreadPoolExecutor(4) as threads:
        graphs = [store.load(model.name, model) for model in (monday, tuesday)] * 2
        numbers = list(threads.map(lambda graph: graph.view().export(url, next_version=True), graphs))
        assert sorted(numbers) == [1, 2, 3, 4]
        for number, graph in zip(numbers, graphs, strict=True):
            assert files_at(f"{url}/{number}") == exported(graph, tmp_path / "out")
        highest = store.load("highest", url)
        assert kernel_of(highest) == kernel_of(graphs[numbers.index(4)])
        assert highest.revision().edits[0]["version"] == 4
        put(url, {f"5/{SHARD}": b"half"})
        with refused("not_a_graph", "half written"):
            store.load("half", url)


def test_a_writer_that_has_lost_its_lease_changes_nothing(memory, monday, tuesday, s3, s3_server):
    put(s3, files_in(monday))
    filesystem = s3_server.filesystem()

    def take_over(stage, done, total):
        if stage.startswith("Uploading") and threading.current_thread() is threading.main_thread():
            for lease in filesystem.glob(f"{s3}/*.lease"):
                filesystem.rm_file(lease)

    with gstore.on_progress(take_over), refused("unwritable", "taken over"):
        memory.load("g", tuesday).view().export(s3)
    assert files_at(s3) == files_in(monday)


def test_a_live_writers_lease_is_renewed(memory, monday, s3, monkeypatch):
    monkeypatch.setattr(uploads, "LEASE_SECONDS", 0.12)

    def wait_for_renewal(stage, done, total):
        if stage.startswith("Uploading") and threading.current_thread() is threading.main_thread():
            servers.wait_until(lambda: any(len(data) > 2 for name, data in files_at(s3).items() if ".lease" in name))

    with gstore.on_progress(wait_for_renewal):
        memory.load("g", monday).view().export(s3)
    assert files_at(s3).keys() == files_in(monday).keys()


def test_a_file_url_is_a_local_path_with_its_safeguards(monday, tmp_path):
    with gstore.open(tmp_path / "s.db") as store:
        view = store.load("g", monday.as_uri()).view()
        view.export((tmp_path / "out").as_uri())
        with refused("unwritable", "database"):
            view.export((tmp_path / "s.db-wal").as_uri(), format="graphdef")
    assert (tmp_path / "out" / SHARD).is_file()


def test_a_presigned_url_loads_and_is_not_stored(run, monday, s3, s3_server):
    run(f"load {monday}")
    run(f"export monday {s3}/net.zip")
    signer = type(s3_server.filesystem())(config_kwargs={"signature_version": "s3v4"}, skip_instance_cache=True)
    signed = signer.url(f"{s3}/net.zip")
    assert "X-Amz-Signature" in signed and run(f"load '{signed}' --json")["graph"] == "net"
    assert "403" in (error := run(f"load '{signed}0' --as other", status=1)) and "X-Amz" not in error
    assert not any(b"X-Amz" in file.read_bytes() for file in Path().glob("gstore.db*"))


def test_a_variable_is_set_from_a_signed_url(run, monday, web, tmp_path):
    np.save(tmp_path / "kernel.npy", np.float32([5, 6]))
    run(f"load {monday}")
    run(f"set monday --var kernel=http://{web}/kernel.npy?sig={SECRET}")
    with gstore.open("gstore.db") as store:
        assert kernel_of(store["monday"]) == [5, 6] and SECRET not in repr(store["monday"].revision())


def test_a_web_server_gives_archives_and_tensorflow_js_models(memory, monday, web, tmp_path):
    shutil.make_archive(str(tmp_path / "net"), "zip", monday)
    assert kernel_of(memory.load("zip", f"http://{web}/net.zip?sig={SECRET}")) == [1, 2]
    const = {"name": "w", "op": "Const", "attr": {"dtype": {"type": "DT_FLOAT"}, "value": {"tensor": {}}}}
    manifest = [{"paths": ["shard 1.bin"], "weights": [{"name": "w", "shape": [1], "dtype": "float32"}]}]
    (tmp_path / "model.json").write_text(json.dumps({"modelTopology": {"node": [const]}, "weightsManifest": manifest}))
    (tmp_path / "shard 1.bin").write_bytes(np.float32(5).tobytes())
    graph = memory.load("js", f"http://{web}/model.json?sig={SECRET}")
    assert not graph.diff(memory.load("local", tmp_path / "model.json"))
    with pytest.warns(gstore.GraphWarning, match="without its folder"):
        memory.load("alone", f"http://{web}/monday/saved_model.pb?sig={SECRET}")


@pytest.mark.parametrize(
    "form",
    [
        "http://ada:{secret}@{web}/{name}?sig={secret}",
        "http://{secret}@{web}/{name}?{secret}",
        "memory://ada:{secret}/{secret}@place/{name}",
        "simplecache::http://{web}/{name}?sig={secret}",
        "s3://ada:{secret}@models/{name}",
        "unheard-of://ada:{secret}@{web}/{name}?sig={secret}",
    ],
)
def test_no_secret_is_shown_or_stored(invoke, memory, web, s3, monkeypatch, form):
    shutil.copy(EXAMPLE, "net.pb")
    invoke("load net.pb --as g")
    shown = []
    monkeypatch.setattr("gstore.cli.terminal.Feedback.progress", lambda feedback, stage, *_: shown.append(stage))
    lines = ["load {}", "load {} --as g --update", "check {}", "diff g {}", "export g {} --json", "edit g {}"]
    lines += ["log {}", "log g {} {}", "set g --var {}", "set g --var {} --var {}=", "draw g -o {}", "info {} --json"]
    lines += ["info {}", "layers {}", "vars {} -o {}", "rules g --from {}", "diff {} {} --json", "--ops {} list"]
    lines += ["splice g {} twin", "load net.pb --as {}", "load net.pb --as h --checkpoint {}", "resize g w --keep {}"]
    for name in ("net.pb", "absent.pb"):
        url = form.format(secret=SECRET, web=web, name=name)
        for line in lines:
            shown.append(CliRunner().invoke(main, line.replace("{}", url).split(), catch_exceptions=False).output)
        try:
            shown.append(repr(memory.load(name, url).revision().edits))
        except gstore.Error as error:
            shown += traceback.format_exception(error)
    assert [text for text in shown if SECRET in text] == []
    assert not any(SECRET.encode() in file.read_bytes() for file in Path().glob("gstore.db*"))


def test_a_url_without_the_extra_says_what_to_install(memory, monkeypatch):
    monkeypatch.setitem(sys.modules, "fsspec", None)
    with refused("missing_extra", "gstore-graphs[remote]"):
        memory.load("g", "memory://net")
