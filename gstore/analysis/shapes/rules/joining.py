"""Ops that join several tensors into one, or cut one into several."""

from collections.abc import Sequence
from functools import reduce
from operator import itemgetter

import numpy as np

from gstore.analysis.shapes import shape_info, shape_math
from gstore.analysis.shapes.operation import Operation, rule
from gstore.analysis.shapes.shape_info import UNKNOWN, Mismatch, ShapeInfo, Size


@rule("Pack")
def pack(node: Operation) -> ShapeInfo:
    """Infer Pack, which stacks tensors of one shape along a new axis, with their values."""
    dims = reduce(shape_info.merged, (each.dims for each in node.inputs), None)
    if dims is None:
        return UNKNOWN
    axis = shape_math.normalize_axis(node.number("axis"), dims, added=1)
    parts = [each._replace(dims=dims) for each in node.inputs]
    result = (*dims[:axis], len(parts), *dims[axis:])
    return shape_math.rearranged(result, lambda *arrays: np.stack(arrays, axis), *parts)


@rule("Unpack")
def unpack(node: Operation) -> ShapeInfo | list[ShapeInfo]:
    """Infer Unpack, whose outputs each lack the given axis, with their values."""
    given = node.inputs[0]
    dims = shape_math.known_dims(given)
    axis = shape_math.normalize_axis(node.number("axis"), dims)
    if dims[axis] not in (None, node.output_count):
        raise Mismatch(f"cannot unpack axis {axis} of {given} into {node.output_count} tensors")
    result = shape_math.replace_axis(dims, axis)
    return [_slice_along(given, result, axis, index) for index in range(node.output_count)]


def _slice_along(whole: ShapeInfo, dims: tuple[Size, ...], axis: int, index: int | slice) -> ShapeInfo:
    """Return the part of `whole` at `index` along an axis, which has the shape `dims`, with its values."""
    earlier_axes = [slice(None)] * axis
    return shape_math.rearranged(dims, itemgetter((*earlier_axes, index)), whole)


@rule("Concat", "ConcatV2")
def concat(node: Operation) -> ShapeInfo:
    """Infer a concatenation, which adds up its inputs' sizes along one axis, with their values."""
    if node.op == "Concat":
        axis, parts = node.inputs[0], node.inputs[1:]
    else:
        axis, parts = node.inputs[-1], node.inputs[:-1]
    shapes = [each.dims for each in parts if each.dims is not None]
    if not shapes or () in shapes:  # old graphs join scalars
        return UNKNOWN
    first = shapes[0]
    for other in shapes:
        if len(other) != len(first):
            raise Mismatch(f"cannot concatenate {shape_info.text(first)} and {shape_info.text(other)}")
    if axis.scalar is None:
        return ShapeInfo((None,) * len(first))
    at = shape_math.normalize_axis(axis.scalar, first)
    rest = shape_math.replace_axis(first, at, None)
    for other in shapes:
        if not shape_info.compatible(rest, shape_math.replace_axis(other, at, None)):
            seen = shape_math.replace_axis(rest, at, first[at])
            raise Mismatch(f"cannot concatenate {shape_info.text(seen)} and {shape_info.text(other)} along axis {at}")
        rest = shape_info.merged(rest, shape_math.replace_axis(other, at, None)) or ()
    dims = shape_math.replace_axis(rest, at, shape_math.total(*(shape_math.size_at(each, at) for each in parts)))
    return shape_math.rearranged(dims, lambda *arrays: np.concatenate(arrays, at), *parts)


def _split_parts(given: ShapeInfo, axis: int, sizes: Sequence[Size]) -> list[ShapeInfo]:
    """Return the parts of a tensor that is split into these sizes along an axis, with their values."""
    shapes = [shape_math.replace_axis(shape_math.known_dims(given), axis, size) for size in sizes]
    if given.values is None or None in sizes:
        return list(map(ShapeInfo, shapes))
    parts = []
    start = 0
    for dims in shapes:
        end = start + (dims[axis] or 0)
        parts.append(_slice_along(given, dims, axis, slice(start, end)))
        start = end
    return parts


@rule("Split")
def split(node: Operation) -> ShapeInfo | list[ShapeInfo]:
    """Infer Split, which divides one axis evenly among its outputs."""
    axis, given = node.inputs
    dims = shape_math.known_dims(given, 1)
    if axis.scalar is None:
        return ShapeInfo((None,) * len(dims))
    at = shape_math.normalize_axis(axis.scalar, dims)
    size = shape_math.quotient(dims[at], node.output_count, given)
    return _split_parts(given, at, [size] * node.output_count)


@rule("SplitV")
def split_by_sizes(node: Operation) -> ShapeInfo | list[ShapeInfo]:
    """Infer SplitV, which divides one axis into the listed sizes. A size of -1 takes the rest."""
    given, wanted, axis = node.inputs
    dims = shape_math.known_dims(given, 1)
    if axis.scalar is None:
        return ShapeInfo((None,) * len(dims))
    at = shape_math.normalize_axis(axis.scalar, dims)
    sizes = [None if size == -1 else size for size in wanted.values or (None,) * node.output_count]
    known = [size for size in sizes if size is not None]
    whole = dims[at]
    if whole is not None:
        left = whole - sum(known)
        if left < 0 or (left > 0 and None not in sizes):
            raise Mismatch(f"cannot split axis {at} of {given} into {shape_info.text(sizes)}")
        if sizes.count(None) == 1:
            sizes[sizes.index(None)] = left
    return _split_parts(given, at, sizes)


@rule("DynamicPartition")
def partition(node: Operation) -> ShapeInfo:
    """Infer DynamicPartition, whose outputs each hold an unknown number of the data's slices."""
    given, partitions = map(shape_math.known_dims, node.inputs)
    if not shape_info.compatible(given[: len(partitions)], partitions):
        raise Mismatch(
            f"{shape_info.text(given)} must begin with the shape of its partitions, {shape_info.text(partitions)}"
        )
    return ShapeInfo((None, *given[len(partitions) :]))


@rule("DynamicStitch", "ParallelDynamicStitch")
def stitch(node: Operation) -> ShapeInfo:
    """Infer DynamicStitch, whose first size is one more than the largest index, with its values."""
    count = len(node.inputs) // 2
    parts = list(zip(node.inputs[:count], node.inputs[count:], strict=True))
    for indices, data in parts:
        if data.dims is not None and not shape_info.compatible(data.dims[: indices.rank], indices.dims):
            raise Mismatch(f"the data {data} must begin with the shape of its indices, {indices}")
    rows = [data.dims[indices.rank :] for indices, data in parts if data.dims is not None and indices.rank is not None]
    row = reduce(shape_info.merged, rows, None)
    if any(indices.known_values is None for indices, _ in parts):
        return ShapeInfo(shape_math.concat((None,), row))
    placed: dict[int, int | None] = {}
    for indices, data in parts:
        positions = indices.known_values or ()
        values = data.values if data.values and data.dims == indices.dims else (None,) * len(positions)
        placed.update(zip(positions, values, strict=True))
    length = max(placed, default=-1) + 1
    dims = shape_math.concat((length,), row)
    if node.op == "ParallelDynamicStitch":  # any of the values for one index may win
        return ShapeInfo(dims)
    return shape_info.with_values(dims, map(placed.get, range(length)))
