"""A tensor that was saved in slices, as a partitioned variable is. Each slice has an entry of its own in the index."""

import math
from typing import NamedTuple

import numpy as np

from gstore import proto
from gstore.core import limits
from gstore.tf.checkpoint.errors import Damage

KEY_START = b"\0"
_WHOLE_AXIS = -1


class SliceExtent(NamedTuple):
    """The range of one axis that a slice covers. A length of -1 means the whole axis."""

    start: int
    length: int


Region = tuple[SliceExtent, ...]


def extents_of(message: proto.TensorSliceProto) -> Region:
    """Convert a TensorSliceProto to one extent for each axis."""
    return tuple(
        SliceExtent(axis.start, axis.length if axis.HasField("length") else _WHOLE_AXIS) for axis in message.extent
    )


def to_message(extents: Region) -> proto.TensorSliceProto:
    """Convert a slice's extents to a TensorSliceProto."""
    message = proto.TensorSliceProto()
    for start, length in extents:
        message.extent.add(start=start, length=None if length == _WHOLE_AXIS else length)
    return message


def slice_key(tensor_key: bytes, extents: Region) -> bytes:
    """Return the key under which the index lists one slice of a tensor.

    >>> slice_key(b"w", (SliceExtent(64, 8192), SliceExtent(0, -1))).hex(" ")
    '00 77 00 01 01 02 c0 40 e0 20 00 80 7f'
    """
    escaped = b"\xff\0".join(chunk.replace(b"\0", b"\0\xff") for chunk in tensor_key.split(b"\xff"))
    rank = bytes([1, len(extents)]) if extents else b"\0"
    numbers = b"".join(_ordered(number) for extent in extents for number in extent)
    return KEY_START + escaped + b"\0\1" + rank + numbers


def _ordered(number: int) -> bytes:
    """Encode a number so that bytes sort as numbers do. The leading bits give the size, as in UTF-8."""
    signed_bits = max(number, ~number).bit_length() + 1
    size = math.ceil(signed_bits / 7)
    size_bits: int = (2**size - 1) << (7 * size)
    twos_complement: int = number % 256**size
    return (twos_complement ^ size_bits).to_bytes(size, "big")


def region_in(dims: tuple[int, ...], extents: Region) -> Region:
    """Return a slice's extents with real lengths in place of -1. Raises Damage if they do not fit the tensor."""
    if len(extents) != len(dims):
        raise Damage("a slice has another rank than its tensor")
    region = []
    for extent, size in zip(extents, dims, strict=True):
        length = size if extent.length == _WHOLE_AXIS else extent.length
        if not 0 <= extent.start <= extent.start + length <= size:
            raise Damage("a slice lies outside its tensor")
        region.append(SliceExtent(extent.start, length))
    return tuple(region)


def check_cover(dims: tuple[int, ...], regions: list[Region]) -> None:
    """Raise Damage unless each element of the tensor is in exactly one region."""
    if len(regions) > limits.TENSOR_SLICES:
        raise Damage(f"it has more than {limits.TENSOR_SLICES:,} slices")
    covered = sum(math.prod(extent.length for extent in region) for region in regions)
    if covered != math.prod(dims):
        raise Damage("its slices do not add up to it")
    starts = np.array([[extent.start for extent in region] for region in regions], np.int64)
    stops = starts + np.array([[extent.length for extent in region] for region in regions], np.int64)
    for at in range(1, len(regions)):
        meets_on_axis = np.maximum(starts[:at], starts[at]) < np.minimum(stops[:at], stops[at])
        if meets_on_axis.all(axis=1).any():
            raise Damage("its slices overlap")
