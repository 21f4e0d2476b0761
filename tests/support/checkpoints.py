"""Checkpoints for tests, and the way to a graph's own, which is not public: people reach it through variables."""

from pathlib import Path

import numpy as np
from graphs import meta_graph

from gstore import proto
from gstore.core.elements import dtype_from_numpy
from gstore.tf.checkpoint import elements, index

SHARD = "variables/variables.data-00000-of-00001"
INDEX = "variables/variables.index"


def noise(seed, count=50_000):
    return np.random.default_rng(seed).random(count, np.float32)


def write_checkpoint(prefix, **tensors):
    """The shard holds the tensors in the order given."""
    entries = {}
    shard = b""
    for key, array in tensors.items():
        entry, data = elements.encode(array, dtype_from_numpy(array.dtype))
        entries[key.encode()] = entry._replace(offset=len(shard))
        shard += data
    Path(f"{prefix}.index").write_bytes(index.write(entries.items()))
    Path(f"{prefix}.data-00000-of-00001").write_bytes(shard)


def write_model(folder, **tensors):
    (folder / "variables").mkdir(parents=True)
    message = proto.SavedModel(saved_model_schema_version=1, meta_graphs=[meta_graph()])
    (folder / "saved_model.pb").write_bytes(message.SerializeToString())
    (folder / "fingerprint.pb").write_bytes(b"fingerprint")
    write_checkpoint(folder / "variables/variables", **tensors)
    return folder


def checkpoint_of(graph, revision=None):
    return graph.view(revision)._state.checkpoint


def set_tensor(graph, key, array):
    with graph.mutate() as m:
        step = m._site.step()
        step.write(m.view._state.checkpoint.with_value(key, array))
        step.apply()


def files_in(folder):
    return {file.relative_to(folder).as_posix(): file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def exported(graph, folder, revision=None):
    graph.view(revision).export(folder)
    return files_in(folder)


def side_files(files):
    """saved_model.pb comes out as an equal message, in other bytes."""
    return {name: data for name, data in files.items() if name != "saved_model.pb"}
