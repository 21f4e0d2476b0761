"""Finding the damage in a checkpoint's files before they are stored, in constant memory.

A load takes the CRC of each file while it hashes it, and the index has the CRC of each tensor. So a sound shard is
recognised without reading its numbers again. Only one whose CRC is not the expected one is read, to name the tensors.
"""

from collections.abc import Callable, Iterable, Iterator
from itertools import groupby

from gstore.core import limits, wire
from gstore.core.errors import Fault
from gstore.core.reader import GraphReader
from gstore.core.values import DType
from gstore.tf.checkpoint import layout, slices
from gstore.tf.checkpoint.checksums import CHECKSUM_BYTES, Checksum
from gstore.tf.checkpoint.errors import CHECKSUM_MISMATCH, Damage, tensor_fault
from gstore.tf.checkpoint.files import Files
from gstore.tf.checkpoint.index import CheckpointEntry

_LONGEST_VARINT = 10
_UINT32_MAX = 2**32 - 1


def find(reader: GraphReader, crc_of: Callable[[str], int], prefix: str) -> list[Fault]:
    """Return a fault for each damaged file or tensor. An absent or unsupported checkpoint does not count as damaged.

    `crc_of` gives the CRC-32C of a whole blob. `prefix` is what the user calls the checkpoint.
    """
    if not any(map(layout.is_file, reader.parts())):
        return []
    files = Files(reader, prefix)
    if files.is_unsupported:
        return files.gaps_among_shards()
    if files.problems:
        return files.problems

    suspect_shards = set()
    for shard, group in groupby(files.index.stored(), key=lambda entry: entry.shard):
        entries = list(group)
        blob = files.locate(entries[0]).blob
        if blob and not _is_sound(reader, blob, crc_of(blob), entries):
            suspect_shards.add(shard)

    faults = []
    for key, raw_key in files.raw_keys.items():
        try:
            _check_tensor(files, raw_key, suspect_shards)
        except Damage as damage:
            faults.append(tensor_fault(key, damage))
    return faults


def _is_sound(reader: GraphReader, blob: str, crc: int, entries: list[CheckpointEntry]) -> bool:
    """Return whether a shard's `crc` is the one that its entries add up to.

    They must be in the order of their offsets.
    """
    expected = Checksum()

    def add_bytes(start: int, stop: int) -> None:
        """Read a range of the shard into the expected checksum."""
        if start < stop:
            for chunk in reader.span(blob, start, stop):
                expected.add(chunk)

    # The checksums of strings and variants are not those of their bytes as stored, so those are read, as padding is.
    position = 0
    for entry in entries:
        if _is_stored_plainly(entry):
            add_bytes(position, entry.offset)
            expected.add_by_checksum(entry.checksum, entry.size)
            position = entry.stop
        elif not _matches_checksum(entry, reader.span(blob, entry.offset, entry.stop)):
            return False
    add_bytes(position, reader.size(blob))
    return expected.crc == crc


def _check_tensor(files: Files, key: bytes, suspect_shards: set[int]) -> None:
    """Raise Damage if a tensor's slices do not cover it, or its bytes in a suspect shard fail their checksum."""
    entries = files.index.entries
    tensor = entries[key]
    if 0 < len(tensor.slices) <= limits.TENSOR_SLICES:
        slices.check_cover(tensor.dims, tensor.regions())
    stored = [entries[slices.slice_key(key, extents)] for extents in tensor.slices] or [tensor]
    for entry in stored:
        is_suspect = entry.size > 0 and entry.shard in suspect_shards
        if is_suspect and not _matches_checksum(entry, files.chunks(files.locate(entry))):
            raise Damage(CHECKSUM_MISMATCH)


def _is_stored_plainly(entry: CheckpointEntry) -> bool:
    """Return whether an entry's checksum is that of its bytes exactly as the shard holds them."""
    return entry.dtype not in (DType.STRING, DType.VARIANT)


def _matches_checksum(entry: CheckpointEntry, chunks: Iterable[bytes]) -> bool:
    """Return whether an entry's bytes are well formed and match its checksum."""
    running = Checksum()
    try:
        for data in _checksummed_bytes(entry, _Cursor(chunks)):
            running.add(data)
    except (Damage, *wire.PARSE_ERRORS):
        return False
    return running.masked == entry.checksum


def _checksummed_bytes(entry: CheckpointEntry, cursor: "_Cursor") -> Iterator[bytes]:
    """Yield what an entry's checksum covers: its bytes, but with each length at a fixed width in place of a varint."""
    if entry.dtype == DType.STRING:
        for _ in range(entry.element_count):
            length = cursor.length()
            yield length.to_bytes(4 if length <= _UINT32_MAX else 8, "little")
    elif entry.dtype == DType.VARIANT:
        for _ in range(entry.element_count):
            length = cursor.length()
            yield length.to_bytes(8, "little")
            yield from cursor.take(length + CHECKSUM_BYTES)
    yield from cursor.rest()


class _Cursor:
    """A reader of consecutive values from chunks of bytes, which holds one chunk at a time."""

    def __init__(self, chunks: Iterable[bytes]) -> None:
        self._chunks = iter(chunks)
        self._data = b""
        self._at = 0

    def _fill(self, wanted: int) -> None:
        """Read chunks until `wanted` bytes are at hand, or no chunk is left."""
        while len(self._data) - self._at < wanted and (chunk := next(self._chunks, b"")):
            self._data = self._data[self._at :] + chunk
            self._at = 0

    def length(self) -> int:
        """Read a length, which is a varint of at most 64 bits."""
        self._fill(_LONGEST_VARINT)
        length, self._at = wire.read_varint(self._data, self._at)
        if length.bit_length() > 64:
            raise Damage("a length is too large")
        return length

    def take(self, size: int) -> Iterator[bytes]:
        """Yield the next `size` bytes. Raises Damage if there are fewer."""
        while size:
            self._fill(1)
            data = self._data[self._at : self._at + size]
            if not data:
                raise Damage("it is cut off")
            self._at += len(data)
            size -= len(data)
            yield data

    def rest(self) -> Iterator[bytes]:
        """Yield all the remaining bytes."""
        yield self._data[self._at :]
        yield from self._chunks
