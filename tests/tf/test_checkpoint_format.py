"""gstore reads the checkpoints that TensorFlow writes, and TensorFlow reads those that gstore writes."""

from importlib.util import find_spec

import fuzz_checkpoints
import numpy as np
import pytest
from checkpoints import checkpoint_of, set_tensor
from graphs import meta_graph, refused

from gstore import DType
from gstore.core import limits
from gstore.core.elements import LAYOUTS, numpy_type
from gstore.tf.checkpoint import index, slices, sorted_table
from gstore.tf.checkpoint.slices import SliceExtent

needs_tensorflow = pytest.mark.skipif(not find_spec("tensorflow"), reason="TensorFlow is not installed")
GRID = np.arange(130 * 70, dtype=np.float32).reshape(130, 70)


@pytest.fixture(scope="module")
def tf():
    import tensorflow

    return tensorflow


def save(tf, prefix, tensors, specs=None):
    names, values = zip(*tensors, strict=True)
    specs = specs or [""] * len(names)
    tf.raw_ops.SaveV2(prefix=str(prefix), tensor_names=names, shape_and_slices=specs, tensors=values)


def restore(tf, prefix, key, dtype, spec=""):
    [tensor] = tf.raw_ops.RestoreV2(prefix=str(prefix), tensor_names=[key], shape_and_slices=[spec], dtypes=[dtype])
    return tensor.numpy()


def values_of(dtype):
    if dtype == DType.STRING:
        return np.array([[b"", b"\0\xff\0", b"x" * 300], [b"a", b"b", b"c"]], object)
    return np.array([[0, 1, 1], [1, 0, 0]]).astype(numpy_type(dtype))


@needs_tensorflow
def test_every_type_is_read_and_written(tf, memory, tmp_path):
    def save_all(name, rows):
        tensors = [(str(dtype), tf.constant(values_of(dtype)[rows], tf.as_dtype(int(dtype)))) for dtype in LAYOUTS]
        save(tf, tmp_path / name, sorted(tensors))

    save_all("in", rows=[0, 1])
    graph = memory.load("g", meta_graph(), checkpoint=tmp_path / "in")
    for dtype in LAYOUTS:
        checkpoint = checkpoint_of(graph)
        assert checkpoint[str(dtype)].dtype == dtype
        assert checkpoint.read(str(dtype)).tolist() == values_of(dtype).tolist()
        set_tensor(graph, str(dtype), values_of(dtype)[::-1])
    graph.view().export(tmp_path / "out.meta")

    save_all("expected", rows=[1, 0])
    shard = ".data-00000-of-00001"
    assert (tmp_path / f"out{shard}").read_bytes() == (tmp_path / f"expected{shard}").read_bytes()
    assert index.read((tmp_path / "out.index").read_bytes()) == index.read((tmp_path / "expected.index").read_bytes())
    assert restore(tf, tmp_path / "out", "string", tf.string).tolist() == values_of(DType.STRING)[::-1].tolist()


@needs_tensorflow
def test_slices_in_several_shards_are_one_tensor(tf, memory, tmp_path):
    save(tf, tmp_path / "a", [("grid", GRID[:65]), ("whole", GRID)], ["130 70 0,65:-", ""])
    corners = [("grid", GRID[65:, :3]), ("grid", GRID[65:, 3:]), ("nothing", np.zeros((0, 2)))]
    save(tf, tmp_path / "b", corners, ["130 70 65,65:0,3", "130 70 65,65:3,67", ""])
    parts = [str(tmp_path / "a"), str(tmp_path / "b")]
    tf.raw_ops.MergeV2Checkpoints(checkpoint_prefixes=parts, destination_prefix=str(tmp_path / "in"))
    graph = memory.load("g", meta_graph(), checkpoint=tmp_path / "in")
    checkpoint = checkpoint_of(graph)
    assert list(checkpoint) == ["grid", "nothing", "whole"]
    assert np.array_equal(checkpoint.read("grid"), GRID)
    assert checkpoint.read("nothing").shape == (0, 2)
    assert sorted(np.concatenate(list(checkpoint.blocks("grid")))) == GRID.ravel().tolist()
    assert checkpoint.digest("grid") == checkpoint.digest("whole")
    set_tensor(graph, "grid", GRID)
    assert graph.head == 1

    for key, expected in (("whole", GRID), ("grid", -GRID)):
        set_tensor(graph, key, -GRID)
        graph.view().export(tmp_path / "out.meta")
        assert np.array_equal(restore(tf, tmp_path / "out", "grid", tf.float32), expected)
        assert np.array_equal(restore(tf, tmp_path / "out", "grid", tf.float32, "130 70 0,65:-"), expected[:65])


@needs_tensorflow
def test_an_index_of_several_blocks_is_read_and_written(tf, memory, tmp_path):
    keys = [f"{number}/{'é' * 400}" for number in range(700)]
    save(tf, tmp_path / "in", [(key, np.int32(number)) for number, key in enumerate(keys)])
    graph = memory.load("g", meta_graph(), checkpoint=tmp_path / "in")
    set_tensor(graph, keys[0], np.int32(-1))
    graph.view().export(tmp_path / "out.meta")
    reader = tf.train.load_checkpoint(str(tmp_path / "out"))
    assert [reader.get_tensor(key) for key in keys] == [-1, *range(1, 700)]


def loaded(store, folder, file, shard, **options):
    (folder / "in.index").write_bytes(file)
    (folder / "in.data-00000-of-00001").write_bytes(shard)
    return checkpoint_of(store.load("g", meta_graph(), checkpoint=folder, **options))


def with_snappy(change):
    records, shard = fuzz_checkpoints.sample()
    return fuzz_checkpoints.with_first_block(sorted_table.write(records), change, is_compressed=True), shard


def test_an_index_may_be_compressed(memory, tmp_path):
    checkpoint = loaded(memory, tmp_path, *with_snappy(lambda block: block))
    assert checkpoint.read("w").tolist() == [[0, 1, 2], [3, 4, 5]]
    assert checkpoint.object_graph().nodes[0].attributes[0].checkpoint_key == "w"


def test_an_index_that_claims_to_unpack_to_gigabytes_is_not_unpacked(memory, tmp_path):
    [problem] = loaded(memory, tmp_path, *with_snappy(lambda block: b"\xff\xff\xff\xff\x0f" + block)).problems()
    assert "more than 134,217,728 bytes" in problem.message


def test_an_index_of_too_many_entries_is_not_read(memory, tmp_path, monkeypatch):
    files = with_snappy(lambda block: block)
    monkeypatch.setattr(limits, "CHECKPOINT_ENTRIES", 5)
    [problem] = loaded(memory, tmp_path, *files).problems()
    assert "more than 5 entries" in problem.message


@pytest.mark.parametrize(("starts", "words"), [((0,), "do not add up"), ((0, 1), "overlap")])
def test_slices_that_leave_a_gap_are_not_read(memory, tmp_path, starts, words):
    regions = tuple((SliceExtent(start, 2),) for start in starts)
    entries = {b"w": index.CheckpointEntry(DType.INT8, (4,), 0, 0, 0, 0, regions)}
    for number, region in enumerate(regions):
        entries[slices.slice_key(b"w", region)] = index.CheckpointEntry(DType.INT8, (2,), 0, 2 * number, 2, 0)
    checkpoint = loaded(memory, tmp_path, index.write(entries.items()), bytes(4), repair=True)
    with refused("bad_checkpoint", "'w'", words):
        checkpoint.read("w")
