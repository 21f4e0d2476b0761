"""What the index of a checkpoint says: each tensor's type and shape, and where its bytes lie."""

import math
from collections.abc import Iterable
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from gstore import proto
from gstore.core import wire
from gstore.core.elements import LAYOUTS
from gstore.core.values import DType
from gstore.tf.checkpoint import slices, sorted_table
from gstore.tf.checkpoint.errors import Damage, Unsupported
from gstore.tf.checkpoint.slices import Region, region_in
from gstore.tf.checkpoint.sorted_table import TableRecord

_HEADER_KEY = b""
_VERSION = 1
_LITTLE_ENDIAN = 0
_MOST_SHARDS = 99_999  # a file's name has five digits for them
_MOST_AXES = 254  # as in TensorFlow


class CheckpointEntry(NamedTuple):
    """The index's record of a tensor or of one slice. A tensor that has `slices` has no bytes of its own."""

    dtype: DType
    dims: tuple[int, ...]
    shard: int
    offset: int
    size: int
    checksum: int
    slices: tuple[Region, ...] = ()

    @classmethod
    def decode(cls, data: bytes) -> "CheckpointEntry":
        """Parse a BundleEntryProto. Raises Damage for a negative number or too many axes."""
        message = proto.BundleEntryProto.FromString(data)
        dims = tuple(dim.size for dim in message.shape.dim)
        if min((message.dtype, message.shard_id, message.offset, message.size, *dims)) < 0:
            raise Damage("an entry holds a negative number")
        if len(dims) > _MOST_AXES:
            raise Damage(f"an entry has {len(dims):,} axes")
        regions = tuple(map(slices.extents_of, message.slices))
        return cls(DType(message.dtype), dims, message.shard_id, message.offset, message.size, message.crc32c, regions)

    def encode(self) -> bytes:
        """Return the entry as a serialised BundleEntryProto."""
        message = proto.BundleEntryProto(
            dtype=self.dtype,
            shape={"dim": [{"size": size} for size in self.dims]},
            shard_id=self.shard,
            offset=self.offset,
            size=self.size,
            crc32c=self.checksum,
            slices=list(map(slices.to_message, self.slices)),
        )
        return message.SerializeToString()

    @property
    def stop(self) -> int:
        """The offset after the entry's last byte in its shard."""
        return self.offset + self.size

    @property
    def element_count(self) -> int:
        """The number of elements in the entry's shape."""
        return math.prod(self.dims)

    def regions(self) -> list[Region]:
        """Return the region of the tensor that each slice covers."""
        return [region_in(self.dims, extents) for extents in self.slices]

    @property
    def holds_numbers(self) -> bool:
        """Whether the elements are numbers or booleans, of a fixed width that gstore knows."""
        return self.dtype in LAYOUTS and self.dtype != DType.STRING


class CheckpointIndex(NamedTuple):
    """A parsed index: the number of shards, and every entry by key."""

    shard_count: int
    entries: dict[bytes, CheckpointEntry]  # of tensors and of slices

    def tensor_keys(self) -> list[bytes]:
        """Return the keys of the tensors, without those of their slices."""
        return [key for key in self.entries if not key.startswith(slices.KEY_START)]

    def stored(self) -> list[CheckpointEntry]:
        """Return the entries that have bytes, sorted by shard and offset."""
        with_bytes = (entry for entry in self.entries.values() if entry.size and not entry.slices)
        return sorted(with_bytes, key=lambda entry: (entry.shard, entry.offset))


def read(file: bytes) -> CheckpointIndex:
    """Parse and validate an index file. Raises Damage, or StoreError if it is past a limit."""
    try:
        records = dict(sorted_table.read(file))
        if _HEADER_KEY not in records:
            raise Damage("it has no header")
        header = proto.BundleHeaderProto.FromString(records.pop(_HEADER_KEY))
        _check_header(header)
        entries = {key: CheckpointEntry.decode(value) for key, value in records.items()}
        index = CheckpointIndex(header.num_shards, entries)
    except wire.PARSE_ERRORS:
        raise Damage("a record does not parse") from None
    for key, entry in index.entries.items():
        _check_entry(index, key, entry)
    for first, second in pairwise(index.stored()):
        if first.shard == second.shard and first.stop > second.offset:
            raise Damage("two tensors claim the same bytes")
    return index


def _check_header(header: proto.BundleHeaderProto) -> None:
    """Raise Unsupported for a checkpoint that gstore cannot read, and Damage for an impossible number of shards."""
    if header.endianness != _LITTLE_ENDIAN:
        raise Unsupported("it was written on a big-endian machine")
    if header.version.min_consumer > _VERSION:
        raise Unsupported(f"it needs a reader of version {header.version.min_consumer}")
    if not 0 <= header.num_shards <= _MOST_SHARDS:
        raise Damage(f"it claims {header.num_shards:,} shards")


def _check_entry(index: CheckpointIndex, key: bytes, entry: CheckpointEntry) -> None:
    """Raise Damage if an entry disagrees with its slices, its own shape or the number of shards."""
    for extents in entry.slices:
        dims = tuple(extent.length for extent in region_in(entry.dims, extents))
        found = index.entries.get(slices.slice_key(key, extents))
        if found is None or found.slices or (found.dtype, found.dims) != (entry.dtype, dims):
            raise Damage("a slice is absent, or is not what its tensor says")
    if entry.slices:
        return
    if entry.shard >= index.shard_count:
        raise Damage(f"an entry lies in shard {entry.shard}, of {index.shard_count}")
    count = entry.element_count
    if entry.holds_numbers and entry.size != count * np.dtype(LAYOUTS[entry.dtype].stored).itemsize:
        raise Damage("an entry's size does not fit its shape")
    if entry.dtype == DType.STRING and entry.size < count:
        raise Damage("an entry is too small for its strings")


def write(entries: Iterable[tuple[bytes, CheckpointEntry]]) -> bytes:
    """Return the index file for these entries, as a checkpoint of one shard."""
    header = proto.BundleHeaderProto(num_shards=1, version={"producer": _VERSION})
    records = [TableRecord(key, entry.encode()) for key, entry in entries]
    return sorted_table.write([TableRecord(_HEADER_KEY, header.SerializeToString()), *records])
