"""The file format of an index, which is LevelDB's: blocks of sorted records, a block that lists those, and a footer.

A block is stored with a trailer, which holds its compression and its checksum.
"""

import struct
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from gstore.core import limits, wire
from gstore.tf.checkpoint.checksums import checksum
from gstore.tf.checkpoint.errors import Damage

_MAGIC = struct.pack("<Q", 0xDB4775248B80FB57)
_FOOTER_BYTES = 48
_UINT32 = struct.Struct("<I")
_TRAILER_BYTES = 1 + _UINT32.size
_UNCOMPRESSED = b"\0"
_SNAPPY = b"\1"

# The settings that TensorFlow writes with. Reading does not depend on them.
_BLOCK_BYTES = 256 * 1024
_RESTART_INTERVAL = 16


class TableRecord(NamedTuple):
    """One key of a table, with its value."""

    key: bytes
    value: bytes


class _Handle(NamedTuple):
    """Where a block lies, without its trailer."""

    offset: int
    size: int

    def encoded(self) -> bytes:
        """Return the offset and the size as two varints."""
        return wire.varint(self.offset) + wire.varint(self.size)


def check_size(size: int) -> None:
    """Raise StoreError if an index of this many bytes is past the limit."""
    if size > limits.CHECKPOINT_INDEX_BYTES:
        raise limits.exceeded(f"it unpacks to more than {limits.CHECKPOINT_INDEX_BYTES:,} bytes")


def read(file: bytes) -> Iterator[TableRecord]:
    """Yield a table's records in key order. Raises Damage, DecodeError, or StoreError if it is past a limit."""
    if len(file) < _FOOTER_BYTES or not file.endswith(_MAGIC):
        raise Damage("it is cut off, or is not the index of a checkpoint")
    (_, _, offset, size), _ = _varints(file, len(file) - _FOOTER_BYTES, 4)
    blocks = _Blocks(file)
    last_key = None
    for index_record in blocks.records(_Handle(offset, size)):
        (offset, size), _ = _varints(index_record.value, 0, 2)
        for record in blocks.records(_Handle(offset, size)):
            if last_key is not None and record.key <= last_key:
                raise Damage("its keys are out of order")
            last_key = record.key
            yield record


def _varints(data: bytes, at: int, count: int) -> tuple[list[int], int]:
    """Read `count` consecutive varints, and return them with the offset after the last."""
    numbers = []
    for _ in range(count):
        number, at = wire.read_varint(data, at)
        numbers.append(number)
    return numbers, at


class _Blocks:
    """Reads the blocks of one file, and counts what they unpack to. Both Snappy and shared prefixes can expand."""

    def __init__(self, file: bytes) -> None:
        self._file = file
        self._unpacked_bytes = 0
        self._record_count = 0

    def records(self, handle: _Handle) -> Iterator[TableRecord]:
        """Yield the records of one block, restoring the prefix that each key shares with the one before."""
        block = self._unpack(handle)
        restart_count = int.from_bytes(block[-_UINT32.size :], "little")
        end = len(block) - _UINT32.size * (restart_count + 1)
        if end < 0:
            raise Damage("a block is cut off")
        key = b""
        at = 0
        while at < end:
            (shared, new, value_size), key_start = _varints(block, at, 3)
            value_start = key_start + new
            at = value_start + value_size
            if shared > len(key) or at > end:
                raise Damage("a record does not fit its block")
            self._count_bytes(shared)
            self._count_record()
            key = key[:shared] + block[key_start:value_start]
            yield TableRecord(key, block[value_start:at])

    def _unpack(self, handle: _Handle) -> bytes:
        """Return a block's bytes, verified against its checksum and decompressed."""
        end = handle.offset + handle.size
        if end + _TRAILER_BYTES > len(self._file):
            raise Damage("a block lies past its end")
        self._count_bytes(handle.size)
        stored = self._file[handle.offset : end]
        compression = self._file[end : end + 1]
        (expected,) = _UINT32.unpack_from(self._file, end + 1)
        if checksum(stored, compression) != expected:
            raise Damage("a block does not match its checksum")
        if compression == _UNCOMPRESSED:
            return stored
        if compression == _SNAPPY:
            return self._decompress(stored)
        raise Damage(f"a block has the unknown compression {ord(compression)}")

    def _decompress(self, stored: bytes) -> bytes:
        """Decompress a Snappy block, after checking the size that it claims against the limit."""
        import cramjam  # noqa: PLC0415  (seldom needed)

        self._count_bytes(wire.read_varint(stored).value)  # Snappy starts with the size that it unpacks to
        try:
            return bytes(cramjam.snappy.decompress_raw(stored))
        except cramjam.DecompressionError:
            raise Damage("a compressed block does not unpack") from None

    def _count_bytes(self, size: int) -> None:
        """Count more unpacked bytes, and raise if the total is past the limit."""
        self._unpacked_bytes += size
        check_size(self._unpacked_bytes)

    def _count_record(self) -> None:
        """Count one more record, and raise if the total is past the limit."""
        self._record_count += 1
        if self._record_count > limits.CHECKPOINT_ENTRIES:
            raise limits.exceeded(f"it has more than {limits.CHECKPOINT_ENTRIES:,} entries")


class _BlockBuilder:
    """A block that is being written.

    Keys share prefixes, except that one in each `restart_interval` is written whole.
    """

    def __init__(self, restart_interval: int) -> None:
        self._restart_interval = restart_interval
        self._restarts = [0]
        self.data = bytearray()
        self.keys: list[bytes] = []

    def add(self, record: TableRecord) -> None:
        """Append a record, whose key must sort after those already added."""
        shared = 0
        if len(self.keys) % self._restart_interval:
            shared = _shared_length(self.keys[-1], record.key)
        elif self.keys:
            self._restarts.append(len(self.data))
        for number in (shared, len(record.key) - shared, len(record.value)):
            self.data += wire.varint(number)
        self.data += record.key[shared:] + record.value
        self.keys.append(record.key)

    def append_to(self, file: bytearray) -> _Handle:
        """Write the block and its trailer at the end of `file`, and return where the block lies."""
        restarts = b"".join(map(_UINT32.pack, [*self._restarts, len(self._restarts)]))
        block = bytes(self.data) + restarts
        handle = _Handle(len(file), len(block))
        file += block + _UNCOMPRESSED + _UINT32.pack(checksum(block, _UNCOMPRESSED))
        return handle


def write(records: Iterable[TableRecord]) -> bytes:
    """Return an uncompressed table file of one or more records."""
    blocks = [_BlockBuilder(_RESTART_INTERVAL)]
    for record in sorted(records):
        if len(blocks[-1].data) >= _BLOCK_BYTES:
            blocks.append(_BlockBuilder(_RESTART_INTERVAL))
        blocks[-1].add(record)

    file = bytearray()
    index_block = _BlockBuilder(restart_interval=1)
    for block in blocks:
        handle = block.append_to(file)
        index_block.add(TableRecord(block.keys[-1], handle.encoded()))
    unused_handle = _BlockBuilder(restart_interval=1).append_to(file)  # where LevelDB lists its filters
    index_handle = index_block.append_to(file)
    handles = unused_handle.encoded() + index_handle.encoded()
    return bytes(file) + handles.ljust(_FOOTER_BYTES - len(_MAGIC), b"\0") + _MAGIC


def _shared_length(first: bytes, second: bytes) -> int:
    """Return the length of the prefix that two keys have in common."""
    shorter = min(len(first), len(second))
    return next((at for at in range(shorter) if first[at] != second[at]), shorter)
