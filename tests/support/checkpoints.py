"""Writing checkpoints for tests, and reaching a stored graph's checkpoint, which the public interface hides."""

from pathlib import Path

import numpy as np
from graphs import meta_graph

from gstore import proto
from gstore.core.elements import dtype_from_numpy
from gstore.tf.checkpoint import elements, index, slices

SHARD = "variables/variables.data-00000-of-00001"
INDEX = "variables/variables.index"


def noise(seed, count=50_000):
    """Return `count` seeded random floats."""
    return np.random.default_rng(seed).random(count, np.float32)


def write_checkpoint(prefix, **tensors):
    """Write a checkpoint with one shard, which holds the tensors in the order given. A tuple holds equal slices."""
    entries = {}
    shard = b""
    for key, value in tensors.items():
        arrays = {key.encode(): value}
        if isinstance(value, tuple):
            regions = tuple((slices.SliceExtent(at * len(each), len(each)),) for at, each in enumerate(value))
            dtype, size = dtype_from_numpy(value[0].dtype), sum(map(len, value))
            entries[key.encode()] = index.CheckpointEntry(dtype, (size,), 0, 0, 0, 0, regions)
            arrays = {slices.slice_key(key.encode(), region): each for region, each in zip(regions, value, strict=True)}
        for raw_key, array in arrays.items():
            entry, data = elements.encode(array, dtype_from_numpy(array.dtype))
            entries[raw_key] = entry._replace(offset=len(shard))
            shard += data
    Path(f"{prefix}.index").write_bytes(index.write(entries.items()))
    Path(f"{prefix}.data-00000-of-00001").write_bytes(shard)


def write_model(folder, **tensors):
    """Write a SavedModel whose checkpoint holds the tensors, and return its folder."""
    (folder / "variables").mkdir(parents=True)
    message = proto.SavedModel(saved_model_schema_version=1, meta_graphs=[meta_graph()])
    (folder / "saved_model.pb").write_bytes(message.SerializeToString())
    (folder / "fingerprint.pb").write_bytes(b"fingerprint")
    write_checkpoint(folder / "variables/variables", **tensors)
    return folder


def checkpoint_of(graph, revision=None):
    """Return the checkpoint of a stored graph."""
    return graph.view(revision)._state.checkpoint


def set_tensor(graph, key, array):
    """Commit a new value for one key of the checkpoint, whether or not a variable has that key."""
    with graph.mutate() as m:
        builder = m._context.new_delta()
        builder.write(m.view._state.checkpoint.with_value(key, array))
        builder.apply()


def files_in(folder):
    """Return the bytes of every file under a folder, by relative path."""
    return {file.relative_to(folder).as_posix(): file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def exported(graph, folder, revision=None):
    """Export a graph to a folder, and return the bytes of its files by relative path."""
    graph.view(revision).export(folder)
    return files_in(folder)


def side_files(files):
    """Return the files apart from saved_model.pb, which is exported as an equal message in other bytes."""
    return {name: data for name, data in files.items() if name != "saved_model.pb"}
