"""Damaged checkpoints for fuzz.py. Most get right checksums after the damage, or the reader would stop at those."""

import random
import shutil
import struct
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import cramjam
import numpy as np

import gstore
from gstore import DType, proto
from gstore.core import wire
from gstore.tf.checkpoint import elements, index, slices, sorted_table
from gstore.tf.checkpoint.checksums import checksum
from gstore.tf.checkpoint.slices import SliceExtent
from gstore.tf.checkpoint.sorted_table import TableRecord

Damage = Callable[[bytes], bytes]

ODD_NUMBERS = [-1, 0, 1, 2, 3, 7, 20, 21, 101, 2**31 - 1]
ODD_SIZES = [*ODD_NUMBERS, 2**40, 2**63 - 1, -(2**63)]
FOOTER_BYTES = 48
TRAILER_BYTES = 5


def sample() -> tuple[list[TableRecord], bytes]:
    """The records of an index, and their shard."""
    halves = ((SliceExtent(0, 2), SliceExtent(0, -1)), (SliceExtent(2, 1), SliceExtent(0, -1)))
    objects = proto.TrackableObjectGraph(nodes=[{"attributes": [{"name": "VARIABLE_VALUE", "checkpoint_key": "w"}]}])
    tensors = {
        b"_CHECKPOINTABLE_OBJECT_GRAPH": (np.array(objects.SerializeToString(), object), DType.STRING),
        b"empty": (np.zeros((0, 3)), DType.DOUBLE),
        b"w": (np.arange(6).reshape(2, 3), DType.FLOAT),
        b"words": (np.array([b"", b"one", b"x" * 200], object), DType.STRING),
        slices.slice_key(b"cut", halves[0]): (np.ones((2, 2)), DType.INT16),
        slices.slice_key(b"cut", halves[1]): (np.ones((1, 2)), DType.INT16),
    }
    entries = {b"cut": index.CheckpointEntry(DType.INT16, (3, 2), 0, 0, 0, 0, halves)}
    shard = b""
    for key, (array, dtype) in tensors.items():
        entry, data = elements.encode(array, dtype)
        entries[key] = entry._replace(offset=len(shard))
        shard += data
    return list(sorted_table.read(index.write(entries.items()))), shard


def with_odd_field(chance: random.Random, record: TableRecord) -> TableRecord:
    if not record.key:
        header = proto.BundleHeaderProto(num_shards=chance.choice(ODD_NUMBERS), endianness=chance.randrange(2))
        return record._replace(value=header.SerializeToString())
    entry = proto.BundleEntryProto.FromString(record.value)
    fields = [(entry, "dtype"), (entry, "shard_id"), (entry, "offset"), (entry, "size")]
    fields += [(dim, "size") for dim in entry.shape.dim]
    fields += [(extent, name) for each in entry.slices for extent in each.extent for name in ("start", "length")]
    message, name = chance.choice(fields)
    setattr(message, name, chance.choice(ODD_NUMBERS if name in ("dtype", "shard_id") else ODD_SIZES))
    return record._replace(value=entry.SerializeToString())


def with_first_block(file: bytes, change: Damage, is_compressed: bool) -> bytes:
    """Change the only data block of an index, or what Snappy makes of it, and give the result a right checksum."""

    def sealed(block: bytes, compression: bytes = b"\0") -> bytes:
        return block + compression + struct.pack("<I", checksum(block, compression))

    size = wire.read_varint(file, len(file) - FOOTER_BYTES).value - TRAILER_BYTES
    block = change(bytes(cramjam.snappy.compress_raw(file[:size])) if is_compressed else file[:size])
    handle = wire.varint(0) + wire.varint(len(block))
    listing = bytes([0, 1, len(handle)]) + b"\xff" + handle + struct.pack("<II", 0, 1)
    handles = b"\0\0" + wire.varint(len(block) + TRAILER_BYTES) + wire.varint(len(listing))
    return sealed(block, bytes([is_compressed])) + sealed(listing) + handles.ljust(40, b"\0") + file[-8:]


def damaged_files(chance: random.Random, damage: Damage) -> tuple[bytes, bytes]:
    records, shard = sample()
    at = chance.randrange(len(records))
    place = chance.choice(["file", "shard", "block", "snappy", "record", "field", "field"])
    if place == "record":
        records[at] = records[at]._replace(value=damage(records[at].value))
    if place == "field":
        records[at] = with_odd_field(chance, records[at])
    file = sorted_table.write(records)
    if place in ("block", "snappy"):
        file = with_first_block(file, damage, is_compressed=place == "snappy")
    return damage(file) if place == "file" else file, damage(shard) if place == "shard" else shard


def try_checkpoint(store: gstore.Store, chance: random.Random, damage: Damage, scratch: Path) -> None:
    """With `repair`, any checkpoint loads and exports as it came. It reads as the listed shapes, or a FormatError."""
    folder = scratch / "checkpoint"
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    files = dict(zip((".index", ".data-00000-of-00001"), damaged_files(chance, damage), strict=True))
    for suffix, data in files.items():
        (folder / f"in{suffix}").write_bytes(data)
    meta_graph = proto.MetaGraphDef(graph_def={"node": [{"name": "w", "op": "VariableV2"}]})
    try:
        view = store.load("fuzzed", meta_graph, checkpoint=folder, repair=True).view()
        view.export(folder / "out.meta")
        view.check()
    except gstore.Error as error:
        raise AssertionError("a damaged checkpoint stopped a load, an export or a check") from error
    try:
        assert all((folder / f"out{suffix}").read_bytes() == data for suffix, data in files.items())
        checkpoint = view._state.checkpoint
        faults = checkpoint.problems() + checkpoint.damaged_tensors()
        for key, tensor in checkpoint.items():
            with suppress(gstore.FormatError):
                checkpoint.digest(key)
                assert checkpoint.read(key).shape == tuple(tensor.shape.dims)
        checkpoint.object_graph()
        if faults:
            raise gstore.FormatError(*faults)
    finally:
        store.drop("fuzzed")
