"""Helpers for rules: computing with partly known sizes and axes, and reading the small tensors that hold them."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gstore.analysis.shapes import shape_info
from gstore.analysis.shapes.operation import Unknowable
from gstore.analysis.shapes.shape_info import MOST_DIMENSIONS, MOST_VALUES, Dims, Mismatch, ShapeInfo, Size

_MOST_AXES = 8  # NumPy has a limit too


def vector_values(info: ShapeInfo) -> tuple[int | None, ...] | None:
    """Return the elements of a vector that has one for each axis of a shape, or None if their number is not known."""
    if info.dims is None or len(info.dims) != 1:
        return None
    length = info.dims[0]
    if length is None or length > MOST_DIMENSIONS:
        return None
    return info.values or (None,) * length


def padding_pairs(info: ShapeInfo, count: int) -> list[tuple[int | None, int | None]]:
    """Return the rows of a matrix that says what to pad or crop before and after each of `count` axes."""
    if not shape_info.compatible(info.dims, (count, 2)):
        raise Mismatch(f"the amounts for {count} axes must have the shape [{count},2], not {info}")
    values = info.values or (None,) * (2 * count)
    return list(zip(values[::2], values[1::2], strict=True))


def partial_shape(info: ShapeInfo) -> Dims:
    """Return the shape that a tensor encodes, with -1 for an unknown size, or as a scalar for an unknown rank."""
    sizes = vector_values(info)
    if any(size is not None and size < -1 for size in sizes or ()):
        raise Mismatch(f"{list(sizes or ())} is not a shape")
    return None if sizes is None else tuple(None if size is None or size < 0 else size for size in sizes)


def known_dims(info: ShapeInfo, least: int = 0) -> tuple[Size, ...]:
    """Return a tensor's sizes. Raise Unknowable if its rank is unknown, and Mismatch if it is below `least`."""
    if info.dims is None:
        raise Unknowable("rank")
    if len(info.dims) < least:
        raise Mismatch(f"{info} must have rank {least} or more")
    return info.dims


def size_at(info: ShapeInfo, axis: int) -> Size:
    """Return the size of one axis, or None if the tensor is not known to have that axis."""
    return info.dims[axis] if info.dims is not None and -len(info.dims) <= axis < len(info.dims) else None


def normalize_axis(axis: int, dims: Sequence[Size], added: int = 0) -> int:
    """Return an axis counted from the front, in a shape that is to gain `added` axes.

    Raise Mismatch if the axis is out of range.
    """
    rank = len(dims) + added
    if not -rank <= axis < rank:
        raise Mismatch(f"axis {axis} is out of range for {shape_info.text(dims)}")
    return axis % rank


def replace_axis(dims: tuple[Size, ...], axis: int, *sizes: Size) -> tuple[Size, ...]:
    """Return a shape with any number of sizes in place of one axis."""
    at = normalize_axis(axis, dims)
    return (*dims[:at], *sizes, *dims[at + 1 :])


def concat(*parts: Dims) -> Dims:
    """Concatenate shapes. The rank of the result is unknown if that of any part is."""
    return None if None in parts else tuple(size for part in parts for size in part or ())


def total(*sizes: Size) -> Size:
    """Add sizes. The result is unknown if any size is."""
    return None if None in sizes else sum(size or 0 for size in sizes)


def quotient(size: Size, parts: Size, whole: ShapeInfo) -> Size:
    """Divide a size of the tensor `whole` into equal parts. Raise Mismatch if it does not divide evenly."""
    if size is None or parts is None:
        return None
    if parts <= 0 or size % parts:
        raise Mismatch(f"cannot divide a size of {size} by {parts}, in {whole}")
    return size // parts


def rearranged(dims: Dims, move: Callable[..., Any], *inputs: ShapeInfo) -> ShapeInfo:
    """Return a ShapeInfo of shape `dims`, with the values that the NumPy function `move` makes of the inputs' values.

    `move` is called only if all the tensors are small and some input has values.
    """
    has_values = any(each.values is not None for each in inputs)
    if not has_values or not _is_small(dims) or not all(_is_small(each.dims) for each in inputs):
        return ShapeInfo(dims)
    return shape_info.with_values(dims, np.asarray(move(*map(_array, inputs)), object).flat)


def _is_small(dims: Dims) -> bool:
    """Return whether a shape is fully known, and small enough for its values to be followed."""
    if dims is None or len(dims) > _MOST_AXES:
        return False
    has_small_sizes = all(size is not None and 0 <= size <= MOST_VALUES for size in dims)
    return has_small_sizes and (shape_info.product(dims) or 0) <= MOST_VALUES


def _array(info: ShapeInfo) -> NDArray[np.object_]:
    """Return a small tensor's values as an array of objects, with None for each unknown element."""
    shape = [size or 0 for size in info.dims or ()]
    return np.full(shape, None) if info.values is None else np.array(info.values, object).reshape(shape)
