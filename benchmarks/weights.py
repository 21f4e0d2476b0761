"""A SavedModel that is nearly all one variable: the memory and the space that its checkpoint takes."""

import filecmp
import shutil
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import ours
from graph import Setting

import gstore
from gstore import DType, proto
from gstore.tf.checkpoint import index
from gstore.tf.checkpoint.checksums import Checksum

ROWS = 1024
ROW_LENGTH = 2**18  # of float32, which makes 1 GiB in all
SHARD = "variables/variables.data-00000-of-00001"


def rows(count: int, seed: int) -> Iterator[bytes]:
    chance = np.random.default_rng(seed)
    return (chance.random(ROW_LENGTH, np.float32).tobytes() for _ in range(count))


def write_model(folder: Path, bias_seed: int) -> None:
    """A row at a time, so that this counts for little in the peak memory of a task."""
    shutil.rmtree(folder, ignore_errors=True)
    (folder / "variables").mkdir(parents=True)
    entries = {}
    with (folder / SHARD).open("wb") as shard:
        for key, count, seed in ((b"bias", 1, bias_seed), (b"embedding", ROWS, 0)):
            offset = shard.tell()
            checksum = Checksum()
            for row in rows(count, seed):
                shard.write(row)
                checksum.add(row)
            size = shard.tell() - offset
            entries[key] = index.CheckpointEntry(DType.FLOAT, (count, ROW_LENGTH), 0, offset, size, checksum.masked)
    (folder / "variables/variables.index").write_bytes(index.write(entries.items()))
    graph = proto.GraphDef(node=[{"name": key.decode(), "op": "VariableV2"} for key in entries])
    meta_graph = proto.MetaGraphDef(meta_info_def={"tags": ["serve"]}, graph_def=graph)
    model = proto.SavedModel(saved_model_schema_version=1, meta_graphs=[meta_graph])
    (folder / "saved_model.pb").write_bytes(model.SerializeToString())


def write(setting: Setting) -> None:
    write_model(setting.folder / "model", bias_seed=1)
    write_model(setting.folder / "retrained", bias_seed=2)


def load(setting: Setting) -> dict[str, float]:
    ours.empty_store(setting)
    with gstore.open(ours.target(setting)) as store:
        store.load("net", setting.folder / "model")
    return {"disk MB": ours.disk_megabytes(setting)}


def export(setting: Setting) -> dict[str, float]:
    ours.opened(setting).view().export(setting.folder / "exported")
    assert filecmp.cmp(setting.folder / "exported" / SHARD, setting.folder / "model" / SHARD, shallow=False)
    return {"disk MB": ours.disk_megabytes(setting)}


def update(setting: Setting) -> dict[str, float]:
    with gstore.open(ours.target(setting)) as store:
        assert store["net"].update(setting.folder / "retrained")
    return {"disk MB": ours.disk_megabytes(setting)}
