"""Ops that reduce along axes or over segments, and those that scan or search."""

import math
from collections.abc import Callable, Sequence

from gstore.analysis.shapes import shape_info, shape_math
from gstore.analysis.shapes.constraints import Sizes, of_rank, same_size
from gstore.analysis.shapes.operation import Operation, rule
from gstore.analysis.shapes.rules.arithmetic import wrapped
from gstore.analysis.shapes.shape_info import SCALAR, UNKNOWN, Mismatch, ShapeInfo
from gstore.core.values import DType

_REDUCERS: dict[str, Callable[[Sequence[int]], int | None]] = {
    "All": all,
    "Any": any,
    "Max": lambda values: max(values, default=None),
    "Min": lambda values: min(values, default=None),
    "Prod": math.prod,
    "Sum": sum,
}


@rule("Mean", "EuclideanNorm", "ReduceJoin", *_REDUCERS)
def reduction(node: Operation) -> ShapeInfo:
    """Infer a reduction such as Sum, which drops the reduced axes or keeps them with size 1.

    If small known integers are reduced to one element, compute its value too.
    """
    data, axes = node.inputs
    keeps_dims = node.flag("keep_dims")
    if data.dims is None:
        return UNKNOWN
    if axes.known_values is None:
        return _along_unknown_axes(data.dims, axes, keeps_dims)
    reduced = {shape_math.normalize_axis(axis, data.dims) for axis in axes.known_values}
    sizes = [1 if axis in reduced else size for axis, size in enumerate(data.dims)]
    dims = tuple(size for axis, size in enumerate(sizes) if keeps_dims or axis not in reduced)

    if node.op not in _REDUCERS or data.known_values is None or shape_info.product(dims) != 1:
        return ShapeInfo(dims)
    dtype = DType.BOOL if node.op in ("All", "Any") else node.dtype("T")
    return shape_info.with_values(dims, [wrapped(_REDUCERS[node.op](data.known_values), dtype)])


def _along_unknown_axes(dims: Sizes, axes: ShapeInfo, keeps_dims: bool) -> ShapeInfo:
    """Return what is known of a reduction's shape when the reduced axes are not known."""
    if keeps_dims:
        return ShapeInfo(tuple(1 if size == 1 else None for size in dims))
    if not dims:
        return SCALAR
    return ShapeInfo((None,) * (len(dims) - 1)) if axes.elements == 1 else UNKNOWN


@rule("ArgMax", "ArgMin")
def arg_max(node: Operation) -> ShapeInfo:
    """Infer ArgMax and ArgMin, which drop the given axis."""
    data, axis = node.inputs
    dims = shape_math.known_dims(data, 1)
    if axis.scalar is None:
        return ShapeInfo((None,) * (len(dims) - 1))
    at = shape_math.normalize_axis(axis.scalar, dims)
    return ShapeInfo(dims[:at] + dims[at + 1 :])


@rule("Cumsum", "Cumprod", "CumulativeLogsumexp")
def scan(node: Operation) -> ShapeInfo:
    """Infer a cumulative op such as Cumsum, which keeps the shape."""
    data, axis = node.inputs
    if data.dims is not None and axis.scalar is not None:
        shape_math.normalize_axis(axis.scalar, data.dims)  # raises if the axis is out of range
    return ShapeInfo(data.dims)


@rule("L2Loss")
def l2_loss(node: Operation) -> ShapeInfo:
    """Infer L2Loss, which gives a scalar."""
    return SCALAR


@rule("SegmentMax", "SegmentMean", "SegmentMin", "SegmentProd", "SegmentSum")
@rule("SparseSegmentMean", "SparseSegmentSqrtN", "SparseSegmentSum")
def segments(node: Operation) -> ShapeInfo:
    """Infer a reduction over sorted segments, whose number replaces the first size and is unknown."""
    return ShapeInfo(shape_math.replace_axis(shape_math.known_dims(node.inputs[0], 1), 0, None))


@rule("SparseSegmentMeanWithNumSegments", "SparseSegmentSqrtNWithNumSegments", "SparseSegmentSumWithNumSegments")
@rule("SparseSegmentMeanGrad", "SparseSegmentSqrtNGrad", "SparseSegmentSumGrad")
def counted_segments(node: Operation) -> ShapeInfo:
    """Infer a sparse segment op whose fourth input gives the first size of its result."""
    return ShapeInfo(shape_math.replace_axis(shape_math.known_dims(node.inputs[0], 1), 0, node.inputs[3].scalar))


@rule("UnsortedSegmentMax", "UnsortedSegmentMin", "UnsortedSegmentProd", "UnsortedSegmentSum")
def unsorted_segments(node: Operation) -> ShapeInfo:
    """Infer a reduction over unsorted segments, whose number replaces the axes of the segment ids."""
    data, ids, count = node.inputs
    if data.dims is None or ids.dims is None:
        return UNKNOWN
    if not shape_info.compatible(data.dims[: len(ids.dims)], ids.dims):
        raise Mismatch(f"the data {data} must begin with the shape of the segment ids {ids}")
    return ShapeInfo((count.scalar, *data.dims[len(ids.dims) :]))


@rule("TopK", "TopKV2")
def top_k(node: Operation) -> ShapeInfo:
    """Infer TopK, whose values and indices have `k` as their last size."""
    dims = shape_math.known_dims(node.inputs[0], 1)
    count = node.number("k") if node.op == "TopK" else node.inputs[1].scalar
    if count is not None and dims[-1] is not None and count > dims[-1]:
        raise Mismatch(f"cannot take the top {count} of {node.inputs[0]}")
    return ShapeInfo(shape_math.replace_axis(dims, -1, count))


@rule("InTopK", "InTopKV2")
def in_top_k(node: Operation) -> ShapeInfo:
    """Infer InTopK, a vector with an element for each row of the batch."""
    predictions, targets = node.inputs[:2]
    problem = f"the predictions {predictions} and the targets {targets} differ in their batch"
    return ShapeInfo((same_size(of_rank(predictions, 2)[0], of_rank(targets, 1)[0], problem),))


@rule("NthElement")
def nth_element(node: Operation) -> ShapeInfo:
    """Infer NthElement, which drops the last axis."""
    return ShapeInfo(shape_math.known_dims(node.inputs[0], 1)[:-1])


@rule("Bincount")
def bin_count(node: Operation) -> ShapeInfo:
    """Infer Bincount, a vector with an element for each bin."""
    return ShapeInfo((node.inputs[1].scalar,))


@rule("DenseBincount")
def bin_count_by_row(node: Operation) -> ShapeInfo:
    """Infer DenseBincount, which replaces the last size by the number of bins."""
    data, size, _ = node.inputs
    return UNKNOWN if data.dims is None else ShapeInfo((*data.dims[:-1], size.scalar))


@rule("HistogramFixedWidth")
def histogram(node: Operation) -> ShapeInfo:
    """Infer HistogramFixedWidth, a vector with an element for each bin."""
    _, limits, bins = node.inputs
    same_size(limits.elements, 2, f"the range {limits} must have the shape [2]")
    return ShapeInfo((bins.scalar,))
