"""Reading the small integer tensors that ops take as sizes and axes, and moving their values about."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gstore.analysis.shapes import shape_info
from gstore.analysis.shapes.operation import Unknowable
from gstore.analysis.shapes.shape_info import MOST_DIMENSIONS, MOST_VALUES, Dims, Mismatch, ShapeInfo, Size

_MOST_AXES = 8  # NumPy has a limit too


def vector(fact: ShapeInfo) -> tuple[int | None, ...] | None:
    """The elements of a vector that has one for each axis of something, or None if their number is not known."""
    if fact.dims is None or len(fact.dims) != 1:
        return None
    length = fact.dims[0]
    if length is None or length > MOST_DIMENSIONS:
        return None
    return fact.values or (None,) * length


def pairs(fact: ShapeInfo, count: int) -> list[tuple[int | None, int | None]]:
    """The rows of a matrix that says what to add or cut before and after each of `count` axes."""
    if not shape_info.fit(fact.dims, (count, 2)):
        raise Mismatch(f"the amounts for {count} axes must have the shape [{count},2], not {fact}")
    values = fact.values or (None,) * (2 * count)
    return list(zip(values[::2], values[1::2], strict=True))


def partial_shape(fact: ShapeInfo) -> Dims:
    """The shape that a tensor spells, with -1 for an unknown size, or a scalar for an unknown rank."""
    sizes = vector(fact)
    return None if sizes is None else tuple(None if size is None or size < 0 else size for size in sizes)


def ranked(fact: ShapeInfo, least: int = 0) -> tuple[Size, ...]:
    """The sizes of an input without whose rank a rule can tell nothing."""
    if fact.dims is None:
        raise Unknowable("rank")
    if len(fact.dims) < least:
        raise Mismatch(f"{fact} must have rank {least} or more")
    return fact.dims


def size_at(fact: ShapeInfo, axis: int) -> Size:
    """The size of one axis, or None if it is not known that there is one."""
    return fact.dims[axis] if fact.dims is not None and -len(fact.dims) <= axis < len(fact.dims) else None


def position(axis: int, dims: Sequence[Size], added: int = 0) -> int:
    """An axis counted from the front, in a shape that is to gain `added` axes."""
    rank = len(dims) + added
    if not -rank <= axis < rank:
        raise Mismatch(f"axis {axis} is out of range for {shape_info.text(dims)}")
    return axis % rank


def replaced(dims: tuple[Size, ...], axis: int, *sizes: Size) -> tuple[Size, ...]:
    """A shape with any number of sizes in place of one."""
    at = position(axis, dims)
    return (*dims[:at], *sizes, *dims[at + 1 :])


def joined(*parts: Dims) -> Dims:
    """One shape after another."""
    return None if None in parts else tuple(size for part in parts for size in part or ())


def total(*sizes: Size) -> Size:
    return None if None in sizes else sum(size or 0 for size in sizes)


def quotient(size: Size, parts: Size, whole: ShapeInfo) -> Size:
    """The size of each of some equal parts of an axis of `whole`."""
    if size is None or parts is None:
        return None
    if parts <= 0 or size % parts:
        raise Mismatch(f"cannot divide a size of {size} by {parts}, in {whole}")
    return size // parts


def rearranged(dims: Dims, move: Callable[..., Any], *inputs: ShapeInfo) -> ShapeInfo:
    """A fact of this shape, with the values that a NumPy function makes of the inputs' values."""
    has_values = any(each.values is not None for each in inputs)
    if not has_values or not _is_small(dims) or not all(_is_small(each.dims) for each in inputs):
        return ShapeInfo(dims)
    return shape_info.with_values(dims, np.asarray(move(*map(_array, inputs)), object).flat)


def _is_small(dims: Dims) -> bool:
    if dims is None or len(dims) > _MOST_AXES:
        return False
    has_small_sizes = all(size is not None and 0 <= size <= MOST_VALUES for size in dims)
    return has_small_sizes and (shape_info.product(dims) or 0) <= MOST_VALUES


def _array(fact: ShapeInfo) -> NDArray[np.object_]:
    shape = [size or 0 for size in fact.dims or ()]
    return np.full(shape, None) if fact.values is None else np.array(fact.values, object).reshape(shape)
