"""Ops that join several tensors into one, or cut one into several."""

from collections.abc import Sequence
from functools import reduce
from operator import itemgetter

import numpy as np

from gstore.analysis.shapes import shape_info, small
from gstore.analysis.shapes.operation import Operation, rule
from gstore.analysis.shapes.shape_info import UNKNOWN, Mismatch, ShapeInfo, Size


@rule("Pack")
def pack(node: Operation) -> ShapeInfo:
    dims = reduce(shape_info.merged, (each.dims for each in node.inputs), None)
    if dims is None:
        return UNKNOWN
    axis = small.position(node.number("axis"), dims, added=1)
    parts = [each._replace(dims=dims) for each in node.inputs]
    result = (*dims[:axis], len(parts), *dims[axis:])
    return small.rearranged(result, lambda *arrays: np.stack(arrays, axis), *parts)


@rule("Unpack")
def unpack(node: Operation) -> ShapeInfo | list[ShapeInfo]:
    given = node.inputs[0]
    dims = small.ranked(given)
    axis = small.position(node.number("axis"), dims)
    if dims[axis] not in (None, node.output_count):
        raise Mismatch(f"cannot unpack axis {axis} of {given} into {node.output_count} tensors")
    result = small.replaced(dims, axis)
    return [_part(given, result, axis, index) for index in range(node.output_count)]


def _part(whole: ShapeInfo, dims: tuple[Size, ...], axis: int, index: int | slice) -> ShapeInfo:
    return small.rearranged(dims, itemgetter((*[slice(None)] * axis, index)), whole)


@rule("Concat", "ConcatV2")
def concat(node: Operation) -> ShapeInfo:
    axis, parts = (node.inputs[0], node.inputs[1:]) if node.op == "Concat" else (node.inputs[-1], node.inputs[:-1])
    shapes = [each.dims for each in parts if each.dims is not None]
    if not shapes or () in shapes:  # old graphs join scalars
        return UNKNOWN
    first = shapes[0]
    for other in shapes:
        if len(other) != len(first):
            raise Mismatch(f"cannot concatenate {shape_info.text(first)} and {shape_info.text(other)}")
    if axis.scalar is None:
        return ShapeInfo((None,) * len(first))
    at = small.position(axis.scalar, first)
    rest = small.replaced(first, at, None)
    for other in shapes:
        if not shape_info.fit(rest, small.replaced(other, at, None)):
            seen = small.replaced(rest, at, first[at])
            raise Mismatch(f"cannot concatenate {shape_info.text(seen)} and {shape_info.text(other)} along axis {at}")
        rest = shape_info.merged(rest, small.replaced(other, at, None)) or ()
    dims = small.replaced(rest, at, small.total(*(small.size_at(each, at) for each in parts)))
    return small.rearranged(dims, lambda *arrays: np.concatenate(arrays, at), *parts)


def _pieces(given: ShapeInfo, axis: int, sizes: Sequence[Size]) -> list[ShapeInfo]:
    shapes = [small.replaced(small.ranked(given), axis, size) for size in sizes]
    if given.values is None or None in sizes:
        return list(map(ShapeInfo, shapes))
    pieces = []
    start = 0
    for dims in shapes:
        end = start + (dims[axis] or 0)
        pieces.append(_part(given, dims, axis, slice(start, end)))
        start = end
    return pieces


@rule("Split")
def split(node: Operation) -> ShapeInfo | list[ShapeInfo]:
    axis, given = node.inputs
    dims = small.ranked(given, 1)
    if axis.scalar is None:
        return ShapeInfo((None,) * len(dims))
    at = small.position(axis.scalar, dims)
    return _pieces(given, at, [small.quotient(dims[at], node.output_count, given)] * node.output_count)


@rule("SplitV")
def split_by_sizes(node: Operation) -> ShapeInfo | list[ShapeInfo]:
    given, wanted, axis = node.inputs
    dims = small.ranked(given, 1)
    if axis.scalar is None:
        return ShapeInfo((None,) * len(dims))
    at = small.position(axis.scalar, dims)
    sizes = [None if size == -1 else size for size in wanted.values or (None,) * node.output_count]
    known = [size for size in sizes if size is not None]
    whole = dims[at]
    if whole is not None:
        left = whole - sum(known)
        if left < 0 or (left > 0 and None not in sizes):
            raise Mismatch(f"cannot split axis {at} of {given} into {shape_info.text(sizes)}")
        if sizes.count(None) == 1:
            sizes[sizes.index(None)] = left
    return _pieces(given, at, sizes)


@rule("DynamicPartition")
def partition(node: Operation) -> ShapeInfo:
    given, partitions = map(small.ranked, node.inputs)
    if not shape_info.fit(given[: len(partitions)], partitions):
        raise Mismatch(
            f"{shape_info.text(given)} must begin with the shape of its partitions, {shape_info.text(partitions)}"
        )
    return ShapeInfo((None, *given[len(partitions) :]))


@rule("DynamicStitch", "ParallelDynamicStitch")
def stitch(node: Operation) -> ShapeInfo:
    count = len(node.inputs) // 2
    parts = list(zip(node.inputs[:count], node.inputs[count:], strict=True))
    rows = [data.dims[indices.rank :] for indices, data in parts if data.dims is not None and indices.rank is not None]
    row = reduce(shape_info.merged, rows, None)
    if any(indices.known_values is None for indices, _ in parts):
        return ShapeInfo(small.joined((None,), row))
    placed: dict[int, int | None] = {}
    for indices, data in parts:
        places = indices.known_values or ()
        values = data.values if data.values and data.dims == indices.dims else (None,) * len(places)
        placed.update(zip(places, values, strict=True))
    length = max(placed, default=-1) + 1
    is_in_order = node.op == "DynamicStitch"  # or else any of the values for one place may win
    return shape_info.with_values(small.joined((length,), row), map(placed.get, range(length)) if is_in_order else None)
