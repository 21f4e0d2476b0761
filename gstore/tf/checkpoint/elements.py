"""A tensor's elements as a shard holds them.

Numbers are raw and little-endian. Strings are their lengths as varints, a checksum of the lengths, and their contents.
Checksums take each length as four bytes.
"""

from collections.abc import Iterable, Iterator
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gstore.core import wire
from gstore.core.elements import in_blocks, numpy_type
from gstore.core.values import DType
from gstore.tf.checkpoint.checksums import CHECKSUM_BYTES, Checksum, checksum
from gstore.tf.checkpoint.errors import CHECKSUM_MISMATCH, Damage
from gstore.tf.checkpoint.index import CheckpointEntry


def encode(array: NDArray[Any], dtype: DType) -> tuple[CheckpointEntry, bytes]:
    """Return an array's index entry, placed at the start of shard 0, and its bytes as a shard holds them."""
    if dtype == DType.STRING:
        strings = [_as_bytes(each) for each in array.ravel().tolist()]
        lengths = list(map(len, strings))
        fixed_lengths = _fixed_width(lengths)
        rest = b"".join([checksum(fixed_lengths).to_bytes(CHECKSUM_BYTES, "little"), *strings])
        data = b"".join(map(wire.varint, lengths)) + rest
        masked = checksum(fixed_lengths, rest)
    else:
        data = array.astype(numpy_type(dtype), copy=False).tobytes()
        masked = checksum(data)
    return CheckpointEntry(dtype, array.shape, shard=0, offset=0, size=len(data), checksum=masked), data


def _as_bytes(element: object) -> bytes:
    """Return one element of a string tensor as bytes. Raises ValueError if it is not text."""
    if isinstance(element, str):
        return element.encode()
    if isinstance(element, bytes):
        return element
    raise ValueError(f"a tensor of strings cannot hold {element!r:.60}")


def _fixed_width(lengths: list[int]) -> bytes:
    """Encode string lengths as four bytes each, which is how checksums take them."""
    return np.array(lengths, np.uint64).astype("<u4").tobytes()


def decode(entry: CheckpointEntry, chunks: Iterable[bytes]) -> Iterator[NDArray[Any]]:
    """Yield an entry's elements as flat arrays. Raises Damage for bad bytes, possibly only after the last array."""
    if entry.dtype == DType.STRING:
        yield _strings(entry, b"".join(chunks))
    else:
        yield from _numbers(entry, chunks)


def _numbers(entry: CheckpointEntry, chunks: Iterable[bytes]) -> Iterator[NDArray[Any]]:
    """Yield a numeric entry's elements chunk by chunk, and then raise Damage if they fail their checksum."""
    running = Checksum()

    def summed(chunk: bytes) -> bytes:
        """Add a chunk to the checksum, and return it."""
        running.add(chunk)
        return chunk

    yield from in_blocks(map(summed, chunks), entry.dtype)
    if running.masked != entry.checksum:
        raise Damage(CHECKSUM_MISMATCH)


def _strings(entry: CheckpointEntry, data: bytes) -> NDArray[Any]:
    """Return a string entry's elements as a flat array of bytes objects. Raises Damage for bad bytes."""
    lengths = []
    at = 0
    try:
        for _ in range(entry.element_count):
            length, at = wire.read_varint(data, at)
            lengths.append(length)
    except wire.PARSE_ERRORS:
        raise Damage("the lengths of its strings are cut off") from None
    bounds = list(accumulate(lengths, initial=at + CHECKSUM_BYTES))
    if bounds[-1] != len(data):
        raise Damage("the lengths of its strings do not add up")
    if checksum(_fixed_width(lengths), data[at:]) != entry.checksum:
        raise Damage(CHECKSUM_MISMATCH)
    return np.fromiter((data[start:stop] for start, stop in pairwise(bounds)), object, len(lengths))
