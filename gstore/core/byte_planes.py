"""The lossless encoding of a tensor's values. It is part of the storage format.

Plane `i` holds byte `i` of every element. The plane with the signs and exponents of floats compresses well, and those
with the last digits do not, so each plane is compressed or kept by itself. With a base, the elements are first replaced
by their differences from the base's, as integers. Training moves a weight a little, so most of those bytes are zero.

The encoded form is the width of an element in one byte, the stored size of each plane in four, and then the planes. A
plane is a zstd frame if it is shorter than the number of elements.
"""

import struct
from typing import Any

import cramjam
import numpy as np
from numpy.typing import NDArray

DECODING_ERRORS = (cramjam.DecompressionError, struct.error, IndexError, TypeError, ValueError)

_WIDTHS = (1, 2, 4, 8)
_SAMPLE_BYTES = 4096
_LEAST_SAVING = 0.03  # a plane that shrinks by less is not worth the time that it takes to read


def encode(plain: bytes, width: int, base: bytes | None = None) -> bytes:
    """Encode elements of `width` bytes each, or their differences from those of a base of the same size.

    >>> ones = np.ones(1000, "<f4").tobytes()
    >>> len(encode(ones, 4)) < 100, decode(encode(ones, 4, bytes(4000)), 4000, bytes(4000)) == ones
    (True, True)
    """
    if width not in _WIDTHS or len(plain) % width:
        width = 1
    numbers = np.frombuffer(plain, f"<u{width}")
    if base is not None:
        numbers = _zigzag(numbers - np.frombuffer(base, numbers.dtype))
    planes = [_stored_plane((numbers >> 8 * byte).astype(np.uint8)) for byte in range(width)]
    gains_nothing = sum(map(len, planes)) == len(plain)
    if gains_nothing and base is None:
        planes = [plain]
    return b"".join([struct.pack(f"<B{len(planes)}I", len(planes), *map(len, planes)), *planes])


def decode(encoded: bytes, size: int, base: bytes | None = None) -> bytes:
    """Return the `size` bytes that were encoded. Raises one of DECODING_ERRORS if they cannot have been."""
    width = width_of(encoded)
    if width not in _WIDTHS or size % width:
        raise ValueError("the width does not fit")
    stored_sizes = struct.unpack_from(f"<{width}I", encoded, 1)
    stop = len(encoded)
    if stop != struct.calcsize(f"<B{width}I") + sum(stored_sizes):
        raise ValueError("the planes do not add up")
    numbers = np.zeros(size // width, f"<u{width}")
    for stored_size in reversed(stored_sizes):
        numbers <<= 8
        numbers |= _plain_plane(memoryview(encoded)[stop - stored_size : stop], len(numbers))
        stop -= stored_size
    if base is not None:
        numbers = _from_zigzag(numbers)
        numbers += np.frombuffer(base, numbers.dtype).reshape(numbers.shape)
    return numbers.tobytes()


def width_of(encoded: bytes) -> int:
    """Return the width of an element in bytes, as the encoding took it."""
    return encoded[0]


def _stored_plane(plane: NDArray[np.uint8]) -> bytes:
    """Return a plane compressed, or as it is if that saves too little. A sample tells noise without trying it all."""
    step = len(plane) // _SAMPLE_BYTES
    is_noise = step > 2 and _compressed(plane[::step].tobytes()) is None
    data = plane.tobytes()
    return data if is_noise else _compressed(data) or data


def _compressed(data: bytes) -> bytes | None:
    """Return a zstd frame of the data, or None if that saves too little."""
    frame = bytes(cramjam.zstd.compress(data, level=1))
    return frame if len(frame) < len(data) * (1 - _LEAST_SAVING) else None


def _plain_plane(stored: memoryview, count: int) -> NDArray[np.uint8]:
    """Return the `count` bytes of a stored plane."""
    if len(stored) == count:
        return np.frombuffer(stored, np.uint8)
    plane = np.empty(count, np.uint8)
    if cramjam.zstd.decompress_into(stored, plane.data) != count:
        raise ValueError("a plane is too short")
    return plane


def _zigzag(differences: NDArray[Any]) -> NDArray[Any]:
    """Map 0, -1, 1, -2 to 0, 1, 2, 3, so that the high bytes of a small negative number are zero too."""
    signs = differences >> 8 * differences.itemsize - 1
    mapped: NDArray[Any] = (differences << 1) ^ -signs
    return mapped


def _from_zigzag(mapped: NDArray[Any]) -> NDArray[Any]:
    """Undo `_zigzag`."""
    differences: NDArray[Any] = (mapped >> 1) ^ -(mapped & 1)
    return differences
