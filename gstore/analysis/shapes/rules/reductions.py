"""Ops that reduce along axes or over segments, and those that scan or search."""

import math
from collections.abc import Callable, Sequence

from gstore.analysis.shapes import shape_info, small
from gstore.analysis.shapes.demands import Sizes, of_rank, same_size
from gstore.analysis.shapes.operation import Operation, rule
from gstore.analysis.shapes.rules.arithmetic import wrapped
from gstore.analysis.shapes.shape_info import SCALAR, UNKNOWN, Mismatch, ShapeInfo
from gstore.core.values import DType

_TOTALS: dict[str, Callable[[Sequence[int]], int | None]] = {
    "All": all,
    "Any": any,
    "Max": lambda values: max(values, default=None),
    "Min": lambda values: min(values, default=None),
    "Prod": math.prod,
    "Sum": sum,
}


@rule("Mean", "EuclideanNorm", "ReduceJoin", *_TOTALS)
def reduction(node: Operation) -> ShapeInfo:
    data, axes = node.inputs
    keeps_dims = node.flag("keep_dims")
    if data.dims is None:
        return UNKNOWN
    if axes.known_values is None:
        return _along_unknown_axes(data.dims, axes, keeps_dims)
    reduced = {small.position(axis, data.dims) for axis in axes.known_values}
    sizes = [1 if axis in reduced else size for axis, size in enumerate(data.dims)]
    dims = tuple(size for axis, size in enumerate(sizes) if keeps_dims or axis not in reduced)

    if node.op not in _TOTALS or data.known_values is None or shape_info.product(dims) != 1:
        return ShapeInfo(dims)
    dtype = DType.BOOL if node.op in ("All", "Any") else node.dtype("T")
    return shape_info.with_values(dims, [wrapped(_TOTALS[node.op](data.known_values), dtype)])


def _along_unknown_axes(dims: Sizes, axes: ShapeInfo, keeps_dims: bool) -> ShapeInfo:
    if keeps_dims:
        return ShapeInfo(tuple(1 if size == 1 else None for size in dims))
    if not dims:
        return SCALAR
    return ShapeInfo((None,) * (len(dims) - 1)) if axes.elements == 1 else UNKNOWN


@rule("ArgMax", "ArgMin")
def position_of_extreme(node: Operation) -> ShapeInfo:
    data, axis = node.inputs
    dims = small.ranked(data, 1)
    if axis.scalar is None:
        return ShapeInfo((None,) * (len(dims) - 1))
    gone = small.position(axis.scalar, dims)
    return ShapeInfo(dims[:gone] + dims[gone + 1 :])


@rule("Cumsum", "Cumprod", "CumulativeLogsumexp")
def scan(node: Operation) -> ShapeInfo:
    data, axis = node.inputs
    if data.dims is not None and axis.scalar is not None:
        small.position(axis.scalar, data.dims)
    return ShapeInfo(data.dims)


@rule("L2Loss")
def total(node: Operation) -> ShapeInfo:
    return SCALAR


@rule("SegmentMax", "SegmentMean", "SegmentMin", "SegmentProd", "SegmentSum")
@rule("SparseSegmentMean", "SparseSegmentSqrtN", "SparseSegmentSum")
def segments(node: Operation) -> ShapeInfo:
    return ShapeInfo(small.replaced(small.ranked(node.inputs[0], 1), 0, None))


@rule("SparseSegmentMeanWithNumSegments", "SparseSegmentSqrtNWithNumSegments", "SparseSegmentSumWithNumSegments")
@rule("SparseSegmentMeanGrad", "SparseSegmentSqrtNGrad", "SparseSegmentSumGrad")
def counted_segments(node: Operation) -> ShapeInfo:
    return ShapeInfo(small.replaced(small.ranked(node.inputs[0], 1), 0, node.inputs[3].scalar))


@rule("UnsortedSegmentMax", "UnsortedSegmentMin", "UnsortedSegmentProd", "UnsortedSegmentSum")
def unsorted_segments(node: Operation) -> ShapeInfo:
    data, ids, count = node.inputs
    if data.dims is None or ids.dims is None:
        return UNKNOWN
    if not shape_info.fit(data.dims[: len(ids.dims)], ids.dims):
        raise Mismatch(f"the data {data} must begin with the shape of the segment ids {ids}")
    return ShapeInfo((count.scalar, *data.dims[len(ids.dims) :]))


@rule("TopK", "TopKV2")
def top(node: Operation) -> ShapeInfo:
    dims = small.ranked(node.inputs[0], 1)
    count = node.number("k") if node.op == "TopK" else node.inputs[1].scalar
    if count is not None and dims[-1] is not None and count > dims[-1]:
        raise Mismatch(f"cannot take the top {count} of {node.inputs[0]}")
    return ShapeInfo(small.replaced(dims, -1, count))


@rule("InTopK", "InTopKV2")
def in_top(node: Operation) -> ShapeInfo:
    predictions, targets = node.inputs[:2]
    problem = f"the predictions {predictions} and the targets {targets} differ in their batch"
    return ShapeInfo((same_size(of_rank(predictions, 2)[0], of_rank(targets, 1)[0], problem),))


@rule("NthElement")
def nth(node: Operation) -> ShapeInfo:
    return ShapeInfo(small.ranked(node.inputs[0], 1)[:-1])


@rule("Bincount")
def bin_count(node: Operation) -> ShapeInfo:
    return ShapeInfo((node.inputs[1].scalar,))


@rule("DenseBincount")
def bin_count_by_row(node: Operation) -> ShapeInfo:
    data, size, _ = node.inputs
    return UNKNOWN if data.dims is None else ShapeInfo((*data.dims[:-1], size.scalar))


@rule("HistogramFixedWidth")
def histogram(node: Operation) -> ShapeInfo:
    return ShapeInfo((node.inputs[2].scalar,))
