"""Each tensor is stored once, and a checkpoint comes out as it went in until a tensor is changed."""

import gzip
import io
import tracemalloc

import numpy as np
import pytest
from checkpoints import (
    INDEX,
    SHARD,
    checkpoint_of,
    exported,
    files_in,
    noise,
    set_tensor,
    side_files,
    write_checkpoint,
    write_model,
)
from graphs import EXAMPLE, meta_graph, refused
from released import FIXTURES

import gstore
from gstore.sql.write import new_blobs

TENSOR_BYTES = noise(0).nbytes


def stored_tensors(store):
    """How many tensors' worth of bytes the store holds, once they are decoded."""
    [(plain,)] = store.sql("SELECT coalesce(sum(length(data)), 0) FROM blob_chunks")
    [(encoded,)] = store.sql("SELECT coalesce(sum(size), 0) FROM tensor_chunks")
    return (plain + encoded) // TENSOR_BYTES


@pytest.fixture
def model(tmp_path):
    return write_model(tmp_path / "model", b=noise(1), a=noise(0), twin=noise(0))


def test_a_tensor_is_stored_once_across_revisions_and_graphs(store, model, tmp_path):
    graph = store.load("g", model)
    assert stored_tensors(store) == 2
    retrained = write_model(tmp_path / "retrained", c=noise(2), a=noise(0), b=noise(1))
    graph.update(retrained)
    graph.fork("fork")
    set_tensor(graph, "a", noise(2))
    store.load("other", write_model(tmp_path / "other", alone=noise(1)))
    assert stored_tensors(store) == 3
    assert side_files(exported(graph, tmp_path / "out", 1)) == side_files(files_in(model))
    assert side_files(exported(store["fork"], tmp_path / "out")) == side_files(files_in(retrained))
    assert checkpoint_of(graph).digest("a") == checkpoint_of(graph).digest("c") != checkpoint_of(graph).digest("b")

    for name, left in (("g", 3), ("fork", 1), ("other", 0)):
        store.verify()
        store.drop(name)
        assert stored_tensors(store) == left
    assert store.sql("SELECT count(*) FROM blobs UNION ALL SELECT count(*) FROM blob_pieces") == [(0,), (0,)]


def test_a_copy_has_the_same_tensors(store, model, new_target, other_engine, tmp_path):
    set_tensor(store.load("g", model), "b", noise(2))
    target = new_target(other_engine)
    store.copy(target)
    with gstore.open(target) as copy:
        assert copy.verify() == store.verify()
        assert exported(copy["g"], tmp_path / "copy") == exported(store["g"], tmp_path / "out")
        assert stored_tensors(copy) == 3


def test_a_whole_shard_of_release_1_0_is_read_and_so_is_a_segment_inside_it(store, raw, tmp_path, monkeypatch):
    odd = np.int8([1, 2, 3])  # so that chunks end inside the elements of the next
    large = noise(0, 1_200_000)
    first = write_model(tmp_path / "first", odd=odd, large=large, b=noise(1))
    with monkeypatch.context() as as_in_release_1_0:
        as_in_release_1_0.setattr(new_blobs, "tensor_spans", lambda *arguments: {})
        graph = store.load("g", first)
    assert np.array_equal(checkpoint_of(graph).read("large"), large)
    other = store.load("other", write_model(tmp_path / "second", renamed=large, odd=odd))

    # Release 1.1 pointed a new segment into such a shard, instead of storing it again.
    shard = (first / "variables/variables.data-00000-of-00001").read_bytes()
    [(whole,)] = store.sql(f"SELECT id FROM blobs WHERE size = {len(shard)}")
    [(own,)] = store.sql(f"SELECT holder FROM blob_pieces WHERE size = {large.nbytes}")
    start = shard.index(large.tobytes())
    raw.execute(f"UPDATE blob_pieces SET holder = {whole}, holder_start = {start} WHERE holder = {own}")
    raw.execute(f"DELETE FROM blob_chunks WHERE blob = {own}")
    raw.execute(f"DELETE FROM blobs WHERE id = {own}")
    store.drop("g")
    store.verify()
    assert np.array_equal(checkpoint_of(other).read("renamed"), large)
    raw.execute(f"UPDATE blobs SET state = 0 WHERE id = {whole}")
    store.gc()
    assert store.sql(f"SELECT id FROM blobs WHERE id = {whole}") == [] and store.verify()
    assert np.array_equal(checkpoint_of(other).read("renamed"), large)


def test_a_format_1_store_is_copied_without_an_upgrade(tmp_path, target):
    old = tmp_path / "old.db"
    old.write_bytes(gzip.decompress((FIXTURES / "0001.db.gz").read_bytes()))
    with gstore.open(old, readonly=True) as store:
        store.copy(target)
        with gstore.open(target) as copy:
            assert copy.verify() == store.verify()


def test_a_new_value_is_exported_as_a_new_checkpoint_until_it_is_taken_back(store, model, tmp_path):
    graph = store.load("g", model)
    original = exported(graph, tmp_path / "out")
    set_tensor(graph, "b", noise(2))
    assert graph.diff(1)
    assert exported(graph, tmp_path / "changed").keys() == original.keys() - {"fingerprint.pb"}
    again = checkpoint_of(store.load("again", tmp_path / "changed"))
    assert [again.read(key).tolist() for key in again] == [noise(seed).tolist() for seed in (0, 2, 0)]

    graph.revert(2)
    assert exported(graph, tmp_path / "out") == original
    graph.revert(3)
    set_tensor(graph, "b", noise(1))
    assert exported(graph, tmp_path / "out") == original
    assert not graph.diff(1)


def test_a_new_value_and_its_export_do_not_differ(memory, model, tmp_path):
    graph = memory.load("g", model)
    set_tensor(graph, "b", noise(2))
    graph.view().export(tmp_path / "out")
    assert graph.update(tmp_path / "out") is None
    graph.restore(1)
    graph.update(tmp_path / "out")
    assert graph.diff(1, 4) and not graph.diff(2, 4)


def test_new_files_replace_new_values_and_a_graph_alone_does_not(memory, model):
    graph = memory.load("g", model)
    set_tensor(graph, "b", noise(2))
    assert graph.update(meta_graph().graph_def) is None
    graph.update(model, discard_edits=True)
    assert graph.diff(2) and not graph.diff(1)


def test_no_shard_is_held_in_memory(tmp_path):
    model = write_model(tmp_path / "model", large=np.zeros(2**24, np.float32), small=noise(0))
    with gstore.open(tmp_path / "s.db") as store:
        tracemalloc.start()
        try:
            graph = store.load("g", model)
            set_tensor(graph, "small", noise(1))
            graph.view().export(tmp_path / "out")
            assert checkpoint_of(graph, 1).read("small")[7] == noise(0)[7]
            assert not checkpoint_of(graph).damaged_tensors()
            _, peak = tracemalloc.get_traced_memory()
        finally:
            tracemalloc.stop()
    assert peak < (model / SHARD).stat().st_size / 2


@pytest.mark.parametrize("moment", ["FROM blobs", "FROM blob_pieces"], ids=["before it is cut", "after"])
def test_a_shard_that_changes_during_a_load_is_refused(memory, model, before_statement, moment):
    def overwrite(session):
        (model / SHARD).write_bytes(bytes(3 * TENSOR_BYTES))

    with before_statement(lambda number, sql: moment in sql, overwrite), refused("unreadable", "changed"):
        memory.load("g", model)
    assert not list(memory)


@pytest.mark.parametrize(
    ("file", "damage", "words"),
    [
        (INDEX, None, "index 'variables/variables.index' is absent"),
        (INDEX, lambda data: data[:-1], "cut off"),
        (INDEX, lambda data: b"\1" + data[1:], "does not match its checksum"),
        (SHARD, None, f"lacks its data in '{SHARD}'"),
        (SHARD, lambda data: data[:-1], "has 599,999 of 600,000 bytes"),
        (SHARD, lambda data: b"", "has 0 of 600,000 bytes"),
    ],
)
def test_a_damaged_checkpoint_is_kept_as_it_is_and_takes_no_new_value(memory, model, tmp_path, file, damage, words):
    if damage:
        (model / file).write_bytes(damage((model / file).read_bytes()))
    else:
        (model / file).unlink()
    graph = memory.load("g", model, repair=True)
    [problem] = checkpoint_of(graph).problems()
    assert words in problem.message
    assert side_files(exported(graph, tmp_path / "out")) == side_files(files_in(model))
    with refused("bad_checkpoint", words):
        set_tensor(graph, "a", noise(3))
    memory.verify()


def test_a_damaged_tensor_stays_damaged_until_it_is_given_a_value(memory, model, tmp_path):
    (model / SHARD).write_bytes(b"rot!" + (model / SHARD).read_bytes()[4:])
    graph = memory.load("g", model, repair=True)
    set_tensor(graph, "a", noise(3))
    graph.view().export(tmp_path / "out")
    again = checkpoint_of(memory.load("again", tmp_path / "out", repair=True))
    assert [fault.subject for fault in again.damaged_tensors()] == ["b"]
    with refused("bad_checkpoint", "'b'", "checksum"):
        again.read("b")
    set_tensor(graph, "b", noise(1))
    assert not checkpoint_of(graph).damaged_tensors()


@pytest.fixture
def run(tmp_path):
    """A folder as a TensorFlow 1 Saver leaves it."""
    folder = tmp_path / "run [1]"
    folder.mkdir()
    (folder / "checkpoint").write_text('model_checkpoint_path: "net.ckpt-10"\n')
    for step in (1, 10):
        (folder / f"net.ckpt-{step}.meta").write_bytes(meta_graph().SerializeToString())
        write_checkpoint(folder / f"net.ckpt-{step}", w=np.float32(step))
    return folder


@pytest.mark.parametrize(
    "typed", ["net.ckpt-1", "net.ckpt-1.index", "net.ckpt-1.data-00000-of-00001", "net.ckpt-1.meta", "checkpoint", ""]
)
def test_a_checkpoint_is_named_by_its_prefix_a_file_or_its_folder(memory, run, typed):
    graph = memory.load("g", run / "net.ckpt-1.meta", checkpoint=f"{run}/{typed}")
    assert checkpoint_of(graph).read("w") == 1
    assert graph.revision().edits[0]["checkpoint"] == str(run / "net.ckpt-1")


def test_a_checkpoint_that_cannot_be_the_intended_one_is_refused(memory, run, tmp_path):
    with refused("bad_checkpoint", "'net.ckpt-1', 'net.ckpt-10'"):
        memory.load("g", meta_graph(), checkpoint=run)
    with refused("no_file", "holds no checkpoint"):
        memory.load("g", meta_graph(), checkpoint=tmp_path)
    with refused("no_file", "net.ckpt-2", "its folder has 'net.ckpt-1'"):
        memory.load("g", meta_graph(), checkpoint=run / "net.ckpt-2")
    with refused("bad_format", "graphdef"):
        memory.load("g", EXAMPLE, checkpoint=run / "net.ckpt-1")
    (run / "net.ckpt-1.index").rename(tmp_path / "elsewhere")
    with refused("no_file", "net.ckpt-1.index"):
        memory.load("g", meta_graph(), checkpoint=run / "net.ckpt-1.data-00000-of-00001")
    (run / "net.ckpt-1.index").symlink_to(tmp_path / "elsewhere")
    with refused("outside_path"):
        memory.load("g", meta_graph(), checkpoint=run / "net.ckpt-1")
    assert "w" in checkpoint_of(memory.load("g", meta_graph(), checkpoint=run / "net.ckpt-1", follow_links=True))


def test_a_meta_graph_is_updated_and_exported_with_its_checkpoint(memory, run, tmp_path):
    graph = memory.load("g", run / "net.ckpt-1.meta", checkpoint=run)
    assert graph.update(run / "net.ckpt-10.meta") == 2
    assert graph.update(run / "net.ckpt-10.meta", checkpoint=run) is None
    graph.view().export(tmp_path / "out.ckpt.meta")
    for suffix in (".index", ".data-00000-of-00001"):
        assert (tmp_path / f"out.ckpt{suffix}").read_bytes() == (run / f"net.ckpt-10{suffix}").read_bytes()
    with pytest.warns(gstore.GraphWarning, match="without its checkpoint"):
        graph.view().export(io.BytesIO(), format="metagraph")

    (tmp_path / "blocked.index").mkdir()
    with refused("unwritable", "blocked.index"):
        graph.view().export(tmp_path / "blocked.meta")
    assert not (tmp_path / "blocked.meta").exists()
