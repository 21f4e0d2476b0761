"""A store can keep its weights in a folder or a bucket, and its database stays the only truth."""

import os
import pickle
import shutil
import stat
import threading
import time
from datetime import timedelta
from pathlib import Path

import fsspec
import numpy as np
import pytest
from checkpoints import exported, files_in, side_files
from graphs import FLOAT, commit, node, refused
from nights import export_of, nightly, servable, trained, weights_of, with_constant

import gstore
from gstore.core.blobs import CHUNK_BYTES
from gstore.sql import notes
from gstore.sql.write import garbage

NOW = timedelta()


@pytest.fixture(params=["folder", "s3"])
def place(request, tmp_path):
    """Return where to keep weights: in a local folder, and on an S3 server."""
    return request.getfixturevalue("s3") if request.param == "s3" else str(tmp_path / "weights")


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "weights"


@pytest.fixture
def split(target, folder):
    """Yield a store on each engine whose weights are in `folder`."""
    with gstore.open(target, weights=folder) as store:
        yield store


def objects_at(place):
    """Return the paths of the objects under a folder or URL."""
    filesystem, root = fsspec.core.url_to_fs(str(place), use_listings_cache=False)
    return {path for path in filesystem.find(root) if not path.endswith("README.txt")}


def days_later(monkeypatch, days):
    monkeypatch.setattr(notes, "now", lambda: int((time.time() + days * 86400) * 1e6))


def test_nights_come_back_whole_and_the_database_holds_none_of_their_weights(target, place, tmp_path):
    with gstore.open(target, weights=place) as store:
        nightly(store, tmp_path, 3)
        assert store.sql("SELECT sum(length(data)), count(*), max(base) > 0 FROM tensor_chunks") == [(0, 3, True)]
    with gstore.open(target, readonly=True) as store:
        assert store.weights == place and len(objects_at(place)) == 3
        for night in (1, 2, 3):
            files = exported(store["nightly"], tmp_path / f"out{night}", night)
            assert side_files(files) == side_files(files_in(tmp_path / f"night{night}"))
        assert weights_of(pickle.loads(pickle.dumps(store))["nightly"].view()) == trained(3).tobytes()
        assert list(store.verify()) == ["nightly"]


@pytest.mark.slow
def test_a_tensor_of_many_chunks_keeps_their_order_and_stores_equal_ones_once(place):
    per_chunk = CHUNK_BYTES // 4
    values = np.concatenate([np.full(per_chunk, number % 10, np.float32) for number in range(12)])
    with gstore.open(":memory:", weights=place) as store:
        assert weights_of(store.load("g", with_constant(values)).view()) == values.tobytes()
    assert len(objects_at(place)) == 10


def test_usage_counts_the_objects(split, memory, tmp_path):
    for store in (split, memory):
        store.load("g", with_constant(trained(1)), author="ada")
    assert split.usage()["g"].own_bytes == pytest.approx(memory.usage()["g"].own_bytes, abs=2000)


def test_the_place_is_chosen_once(split, target, folder, new_target, tmp_path):
    gstore.open(target, weights=f"file://{folder}/").close()
    with refused("exists", str(folder), "copy"):
        gstore.open(target, weights=tmp_path / "other")
    gstore.open(plain := new_target("sqlite")).close()
    with refused("exists", "in its database"):
        gstore.open(plain, weights=tmp_path / "other")
    assert not (tmp_path / "other").exists()


def test_a_relative_folder_is_found_from_anywhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with gstore.open("s.db", weights="weights") as store:
        store.load("g", with_constant(trained(1)))
    monkeypatch.chdir("/")
    with gstore.open(tmp_path / "s.db") as store:
        assert weights_of(store["g"].view()) == trained(1).tobytes()


@pytest.mark.parametrize(
    "url",
    [
        "s3://ada:hunter2@models/w",
        "s3://models/w?sig=hunter2",
        "a::s3://a:hunter2@b/c",
        "nosuch://ada:hunter2/x@models/w",
    ],
)
def test_a_secret_is_neither_stored_nor_shown(tmp_path, url):
    with refused("bad_name", "password or a query") as caught:
        gstore.open(tmp_path / "s.db", weights=url)
    assert "hunter2" not in str(caught.value) and not list(tmp_path.iterdir())


@pytest.mark.parametrize("url", [Path("s3://models/w"), "s3:/models/w"])
def test_a_url_with_one_slash_is_not_taken_for_a_local_folder(tmp_path, monkeypatch, url):
    monkeypatch.chdir(tmp_path)
    with refused("bad_name", "seems to be a URL"):
        gstore.open("s.db", weights=url)
    assert not list(tmp_path.iterdir())


def test_spaces_around_a_url_do_not_make_it_a_local_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with gstore.open(":memory:", weights=f" memory://{tmp_path.name} ") as store:
        assert store.weights == f"memory://{tmp_path.name}"


def test_a_driver_that_fails_as_it_connects_makes_the_weights_unavailable():
    class Unreachable(fsspec.AbstractFileSystem):
        def __init__(self, **options):
            raise ConnectionRefusedError("nobody is there")

    fsspec.register_implementation("unreachable", Unreachable, clobber=True)
    with refused("weights_unavailable", "nobody is there"):
        gstore.open(":memory:", weights="unreachable://w")


def test_no_store_is_made_on_a_place_that_does_not_work(target, s3, s3_server, use_s3, monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    with refused("weights_unavailable", s3, "signature"):
        gstore.open(target, weights=s3)
    with refused("missing_extra", "nosuch"):
        gstore.open(target, weights="nosuch://bucket/w")
    with gstore.open(target, weights=(other := use_s3(s3_server))) as store:
        assert store.weights == other


@pytest.mark.parametrize("damage", ["flip", "truncate", "delete"])
def test_a_damaged_object_is_named_and_never_read_as_weights(place, tmp_path, damage):
    with gstore.open(":memory:", weights=place) as store:
        graph = nightly(store, tmp_path, 1)
        [path] = objects_at(place)
        filesystem, _ = fsspec.core.url_to_fs(place)
        data = filesystem.cat_file(path)
        if damage == "delete":
            filesystem.rm(path)
        else:
            filesystem.pipe_file(path, data[:-1] + (bytes([data[-1] ^ 1]) if damage == "flip" else b""))
        name = path.rpartition("/")[2]
        with refused("damaged", name):
            graph.view().export(tmp_path / "out")
        with refused("damaged", name):
            store.copy(tmp_path / "copy.db")
        with refused("altered", name):
            store.verify()
        with refused("altered", "a tensor or file of it is lost or damaged"):
            store.verify()
        assert not (tmp_path / "out").exists()

        graph.update(export_of(tmp_path, 2))
        assert weights_of(graph.view()) == trained(2).tobytes()


def test_a_name_in_the_database_cannot_lead_out_of_the_folder(split, raw, tmp_path):
    graph = nightly(split, tmp_path, 1)
    raw.execute("UPDATE tensor_chunks SET object = '../../night1/saved_model.pb'")
    with refused("damaged", "did not give"):
        weights_of(graph.view())


def test_without_its_folder_nodes_can_be_read_and_edited_and_nothing_else_commits(split, folder, tmp_path):
    graph = split.load("net", servable(tmp_path, 1))
    frozen = graph.fork("frozen")
    commit(frozen, ("freeze",))
    negated = split.load("negated", with_constant(trained(1)))
    commit(negated, ("add_node", node("z Relu y", T=FLOAT)))
    matrix = split.load("matrix", with_constant(trained(1).reshape(100, -1)))
    later = servable(tmp_path, 2)
    folder.rename(tmp_path / "unmounted")
    folder.mkdir()

    for each in (graph, frozen):
        commit(each, ("set_device", "y", "/device:CPU:0"), ("rename", "w", "kernel"))
        commit(each, ("set_op", "y", "AddV2"))
        view = each.view()
        assert view["y"].op == "AddV2" and view.topological_order() and view["kernel"].output_shapes
        assert each.diff(each.head - 1).stat() and each.blame("y")
        each.revert(each.head)
    heads = {name: each.head for name, each in split.items()}
    for work in (
        lambda: graph.view().export(tmp_path / "out"),
        lambda: graph.view().variables["kernel"].numpy(),
        lambda: frozen.view()["kernel"].attrs["value"].numpy(),
        lambda: graph.view().check(),
        lambda: graph.update(later, discard_edits=True),
        lambda: split.load("other", later),
        lambda: commit(graph, ("set_variable", "kernel", trained(5))),
        lambda: commit(graph, ("freeze",)),
        lambda: commit(graph, ("slice_variable", "kernel", range(9000))),
        lambda: commit(negated, ("fold_constants",)),
        lambda: commit(matrix, ("quantize", "float16")),
        lambda: split.copy(tmp_path / "copy.db"),
        split.verify,
        split.gc,
    ):
        with refused("weights_unavailable", str(folder)):
            work()
    assert {name: each.head for name, each in split.items()} == heads
    assert not list(folder.iterdir()) and not (tmp_path / "out").exists()

    (tmp_path / "unmounted").replace(folder)
    assert split.verify().keys() == heads.keys()


def test_an_object_goes_two_weeks_after_gc_found_it_unused_however_old_it_is(target, place, monkeypatch):
    with gstore.open(target, weights=place) as store:
        store.load("kept", with_constant(trained(1, seed=1)))
        kept = objects_at(place)
        store.load("old", with_constant(trained(1)))
        [(size,)] = store.sql("SELECT stored_size FROM tensor_chunks ORDER BY id DESC LIMIT 1")
        days_later(monkeypatch, 100)
        store.gc()
        store.drop("old")
        for day in (200, 213):
            days_later(monkeypatch, day)
            assert store.gc() == 0 and len(objects_at(place)) == 2
        days_later(monkeypatch, 215)
        assert store.gc() == size and objects_at(place) == kept
        assert store.gc() == 0 and store.sql("SELECT name FROM unused_objects") == []
        assert list(store.verify()) == ["kept"]


def test_expiry_frees_objects_and_keeps_the_base_of_a_living_night(split, folder, tmp_path):
    graph = nightly(split, tmp_path, 3)
    graph.expire(keep_last=1)
    assert split.gc(grace=NOW) > 0 and len(objects_at(folder)) == 2
    assert weights_of(graph.view()) == trained(3).tobytes() and split.verify()


def test_a_restored_backup_is_whole_within_the_grace_period(folder, tmp_path):
    with gstore.open(tmp_path / "s.db", weights=folder) as store:
        store.load("g", with_constant(trained(1)))
    shutil.copy(tmp_path / "s.db", tmp_path / "backup.db")
    for path in objects_at(folder):
        os.utime(path, (0, 0))
    with gstore.open(tmp_path / "s.db") as store:
        store.drop("g")
        store.gc()
        store.gc()
    with gstore.open(tmp_path / "backup.db") as restored:
        assert weights_of(restored["g"].view()) == trained(1).tobytes() and restored.verify()


def test_the_objects_of_a_failed_commit_are_collected(split, folder, before_statement):
    def interrupt(session):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt), before_statement(lambda number, sql: sql == "blob_pieces", interrupt):
        split.load("g", with_constant(trained(1)))
    assert len(objects_at(folder)) == 1 and split.verify() == {}
    split.gc(grace=NOW)
    assert not objects_at(folder)


def test_gc_without_grace_spares_an_object_that_it_listed_before_its_commit(split, before_statement, monkeypatch):
    is_written, is_listed = threading.Event(), threading.Event()
    writer = threading.Thread(target=split.load, args=("g", with_constant(trained(1))))
    exclude_writers = garbage.without_other_writers

    def wait_for_listing(session):
        is_written.set()
        assert is_listed.wait(60)

    def start_writer(stage, done, total):
        if stage == "Listing objects":
            writer.start()
            assert is_written.wait(60)

    def let_writer_commit(*arguments):
        if is_written.is_set():
            is_listed.set()
        return exclude_writers(*arguments)

    monkeypatch.setattr(garbage, "without_other_writers", let_writer_commit)
    with before_statement(lambda number, sql: sql == "blob_pieces", wait_for_listing), gstore.on_progress(start_writer):
        assert split.gc(grace=NOW) == 0
    writer.join()
    assert weights_of(split["g"].view()) == trained(1).tobytes()


def test_gc_touches_nothing_of_another_store_or_of_people(split, folder, new_target):
    with gstore.open(new_target("sqlite"), weights=folder) as neighbour:
        neighbour.load("g", with_constant(trained(1)))
        others = objects_at(folder)
        split.load("g", with_constant(trained(1)))
        [own] = objects_at(folder) - others
        for stray in (f"{own}.bak", f"{own}/../../../notes.txt", f"{folder}/notes.txt"):
            shutil.copy(own, os.path.normpath(stray))
        before = objects_at(folder)
        split.drop("g")
        split.gc(grace=NOW, only_copy=True)
        assert objects_at(folder) == before - {own} and neighbour.verify()


def test_gc_takes_no_url_for_a_pattern(s3):
    with gstore.open(":memory:", weights=f"{s3}/team[1]") as store:
        store.load("g", with_constant(trained(1)))
        filesystem, _ = fsspec.core.url_to_fs(s3)
        [path] = objects_at(s3)
        filesystem.pipe_file(backup := path.replace("team[1]", "team1"), b"a backup")
        store.drop("g")
        assert store.gc(grace=NOW) > 0 and objects_at(s3) == {backup}


def test_two_live_copies_of_one_database_spare_each_others_objects(folder, tmp_path):
    with gstore.open(tmp_path / "s.db", weights=folder) as store:
        store.load("shared", with_constant(trained(1)))
    shutil.copy(tmp_path / "s.db", tmp_path / "staging.db")
    with gstore.open(tmp_path / "s.db") as store, gstore.open(tmp_path / "staging.db") as staging:
        staging.drop("shared")
        staging.load("trial", with_constant(trained(1, seed=1)))
        for each in (staging, store):
            with pytest.warns(gstore.GraphWarning, match="only_copy=True"):
                assert each.gc(grace=NOW) == 0
        assert store.verify() and staging.verify()

        assert staging.gc(grace=NOW, only_copy=True) > 0
        assert len(objects_at(folder)) == 1 and staging.verify()


def test_copy_moves_a_store_between_the_layouts_and_stands_alone(store, other_engine, new_target, place, tmp_path):
    nightly(store, tmp_path, 3)
    digests = store.verify()
    outside, again, backup = new_target(other_engine), new_target("sqlite"), new_target("sqlite")
    store.copy(outside, weights=place)
    with gstore.open(outside) as moved:
        assert moved.verify() == digests and moved.sql("SELECT sum(length(data)) FROM tensor_chunks") == [(0,)]
        moved.copy(again, weights=tmp_path / "second")
        moved.copy(backup)
    filesystem, _ = fsspec.core.url_to_fs(place)
    filesystem.rm(list(objects_at(place)))

    for target, weights in ((again, str(tmp_path / "second")), (backup, None)):
        with gstore.open(target) as copy:
            assert copy.weights == weights and copy.verify() == digests
            copy["nightly"].update(export_of(tmp_path / str(bool(weights)), 4))
            assert weights_of(copy["nightly"].view()) == trained(4).tobytes()


@pytest.mark.parametrize("is_made_first", [False, True])
def test_the_weights_of_a_private_store_stay_private_in_a_copy(memory, folder, tmp_path, is_made_first):
    if is_made_first:
        gstore.open(tmp_path / "copy.db", weights=folder).close()
    memory.copy(tmp_path / "copy.db", weights=folder)
    [made] = folder.iterdir()
    assert stat.S_IMODE(made.stat().st_mode) == 0o700


def test_push_and_pull_cross_the_layouts(split, folder, memory, new_target, tmp_path):
    nightly(memory, tmp_path, 3)
    split.pull(memory, "nightly").push(new := new_target("sqlite"), create=True)
    assert len(objects_at(folder)) == 3
    with gstore.open(new) as pushed:
        assert pushed.weights is None and pushed.verify() == split.verify() == memory.verify()


def test_the_commands(run, tmp_path):
    assert run("init --weights w --json")["weights"] == str(tmp_path / "w")
    assert str(tmp_path / "w") in run("init")
    assert "gstore copy --weights" in run("init --weights other", status=1)
    run(f"load {export_of(tmp_path, 1)} --as net")
    run("copy moved.db --weights moved")
    run("drop net --yes")
    assert run("gc --json") == {"bytes": 0}
    assert "12h, 30d" in run("gc --grace soon", status=1)
    assert run("gc --grace 0h --json")["bytes"] > 0 and not objects_at("w")
    assert len(objects_at("moved")) == 1 and "net" in run("--store moved.db verify")


def test_the_commands_say_that_expired_objects_wait_for_gc(run, invoke, tmp_path):
    run("init --weights w")
    run(f"load {export_of(tmp_path, 1)} --as net")
    for night in (2, 3):
        run(f"load {export_of(tmp_path, night)} --as net --update")
    assert "until gc deletes them" in invoke("expire net --keep-last 1 --yes").stderr
    assert run("gc") == "Nothing can be freed yet\n" and len(objects_at("w")) == 3
