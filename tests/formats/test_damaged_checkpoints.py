"""A damaged checkpoint is stored only when a repair is asked for."""

import json
import shutil
import tracemalloc
from collections import Counter

import numpy as np
import pytest
from checkpoints import INDEX, SHARD, files_in, noise, write_checkpoint
from graphs import meta_graph, refused
from variable_models import first_generation

from gstore import proto
from gstore.core import limits
from gstore.core.system import descriptors
from gstore.tf.checkpoint import sorted_table

WORDS = np.array([b"", b"x" * 300, b"word"], object)


def flip(at):
    def flipped(data):
        changed = bytearray(data)
        changed[at] ^= 1
        return changed

    return flipped


DAMAGE = {
    "no shard": (SHARD, None, "lacks its data"),
    "cut shard": (SHARD, lambda data: data[:-1], "cut off"),
    "flipped number": (SHARD, flip(70_000), "'KERNEL'"),
    "flipped string": (SHARD, flip(-1), "'WORDS'"),
    "flipped length": (SHARD, flip(200_000), "'WORDS'"),
    "no index": (INDEX, None, ".index"),
    "cut index": (INDEX, lambda data: data[:-1], "cut off"),
    "flipped index": (INDEX, flip(9), "checksum"),
}


@pytest.fixture
def model(tmp_path):
    return first_generation(tmp_path / "model", kernel=noise(0), words=WORDS)


@pytest.fixture(params=DAMAGE)
def damaged(request, model, tmp_path):
    """A damaged copy of the model, and words that name the damage."""
    file, change, words = DAMAGE[request.param]
    folder = shutil.copytree(model, tmp_path / "damaged")
    if change:
        (folder / file).write_bytes(change((folder / file).read_bytes()))
    else:
        (folder / file).unlink()
    return folder, words


def test_a_damaged_checkpoint_is_refused_by_a_load_and_an_update(store, model, damaged):
    folder, words = damaged
    graph = store.load("g", model)
    for source in (folder, folder / "saved_model.pb"):
        with refused("bad_checkpoint", words, "repair=True"):
            store.load("other", source)
        with refused("bad_checkpoint", words, "repair=True"):
            graph.update(source)
    assert (list(store), graph.head) == (["g"], 1)


def test_a_repair_is_logged(memory, model, damaged):
    folder, words = damaged
    updated = memory.load("updated", model)
    updated.update(folder, repair=True)
    for graph in (updated, memory.load("loaded", folder, repair=True)):
        [repair] = graph.revision().edits[0]["repairs"]
        assert repair["kind"] == "bad_checkpoint"
        assert words in repair["problem"]


def test_the_checkpoint_of_a_meta_graph_is_refused_too(memory, damaged):
    folder, words = damaged
    prefix = folder / "variables/variables"
    with refused("bad_checkpoint" if (folder / INDEX).exists() else "no_file", words, "repair=True"):
        memory.load("g", meta_graph(), checkpoint=prefix)
    graph = memory.load("g", meta_graph(), checkpoint=prefix, repair=True)
    assert [repair["kind"] for repair in graph.revision().edits[0]["repairs"]] == ["bad_checkpoint"]


def test_check_reports_the_damage_once(invoke, damaged):
    _, words = damaged
    [finding] = json.loads(invoke("check damaged --json", status=1).stdout)
    assert (finding["severity"], finding["kind"]) == ("error", "bad_checkpoint")
    assert words in finding["message"]
    assert "--repair" in invoke("load damaged", status=1).stderr


def test_a_checkpoint_without_its_index_is_not_swapped_for_another(memory, tmp_path):
    for step in (1, 2):
        write_checkpoint(tmp_path / f"net-{step}", w=np.float32(step))
    (tmp_path / "net-2.meta").write_bytes(meta_graph().SerializeToString())
    (tmp_path / "net-2.index").unlink()
    with refused("no_file", "net-2.index"):
        memory.load("g", tmp_path / "net-2.meta", checkpoint=tmp_path)


def test_a_model_without_any_checkpoint_loads(memory, model):
    for file in (INDEX, SHARD):
        (model / file).unlink()
    assert [fault.kind for fault in memory.load("g", model).view().check()] == ["missing_checkpoint"]


@pytest.mark.parametrize("cause", ["big-endian", "CHECKPOINT_ENTRIES", "CHECKPOINT_INDEX_BYTES"])
def test_a_checkpoint_that_gstore_cannot_read_loads_unless_it_lacks_a_shard(memory, model, monkeypatch, cause):
    if cause == "big-endian":
        header, *entries = sorted_table.read((model / INDEX).read_bytes())
        header = header._replace(value=proto.BundleHeaderProto(num_shards=1, endianness=1).SerializeToString())
        (model / INDEX).write_bytes(sorted_table.write([header, *entries]))
    else:
        monkeypatch.setattr(limits, cause, 1)
    graph = memory.load("g", model)
    graph.view().export(model.parent / "out")
    assert files_in(model.parent / "out/variables") == files_in(model / "variables")
    assert "repairs" not in graph.revision().edits[0]

    (model / SHARD).rename(model / "variables/variables.data-00000-of-00002")
    with refused("bad_checkpoint", "data-00001-of-00002"):
        memory.load("other", model)


def test_every_flipped_byte_of_what_tensorflow_saves_is_found(memory, tmp_path):
    tf = pytest.importorskip("tensorflow")
    variant = tf.raw_ops.TensorListFromTensor(tensor=[1.0, 2.0], element_shape=tf.constant([], tf.int32))
    tf.raw_ops.SaveV2(
        prefix=str(tmp_path / "in"),
        tensor_names=["list", "sliced", "sliced", "words"],
        shape_and_slices=["", "4 0,2", "4 2,2", ""],
        tensors=[variant, [1, 2], [3, 4], ["a", "", "bc"]],
    )
    memory.load("whole", meta_graph(), checkpoint=tmp_path / "in")
    shard = tmp_path / "in.data-00000-of-00001"
    data = shard.read_bytes()
    for at in range(len(data)):
        shard.write_bytes(flip(at)(data))
        with refused("bad_checkpoint", "checksum"):
            memory.load("g", meta_graph(), checkpoint=tmp_path / "in")


def test_a_load_reads_a_sound_shard_once_for_its_hashes_and_once_for_nans(memory, tmp_path, monkeypatch):
    model = first_generation(tmp_path / "model", kernel=noise(0), words=WORDS)
    memory.load("first", model)  # so that the next load has nothing to write
    read_chunks = descriptors.read_chunks
    read = Counter()

    def counting(path, *arguments):
        for chunk in read_chunks(path, *arguments):
            read[path] += len(chunk)
            yield chunk

    monkeypatch.setattr(descriptors, "read_chunks", counting)
    memory.load("second", model)
    assert 1 <= read[model / SHARD] / (model / SHARD).stat().st_size < 2.01


def test_damage_in_a_large_table_of_strings_is_found_in_little_memory(memory, tmp_path):
    model = first_generation(tmp_path / "model", words=np.array([b"x" * 2**16] * 2**10, object))
    (model / SHARD).write_bytes(flip(-1)((model / SHARD).read_bytes()))
    tracemalloc.start()
    try:
        with refused("bad_checkpoint", "'WORDS'"):
            memory.load("g", model)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < (model / SHARD).stat().st_size / 2
