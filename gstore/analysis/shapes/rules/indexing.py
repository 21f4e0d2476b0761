"""Ops that read or write the elements at given indices, or find indices."""

from gstore.analysis.shapes import shape_info, shape_math
from gstore.analysis.shapes.constraints import of_rank, variable_value
from gstore.analysis.shapes.operation import Operation, rule
from gstore.analysis.shapes.shape_info import UNKNOWN, Mismatch, ShapeInfo


def _gathered(given: ShapeInfo, indices: ShapeInfo, axis: int | None, batch_axes: int = 0) -> ShapeInfo:
    """Return the result of a gather: the indices' shape in place of `axis`, and the values if they are known."""
    dims, index_dims = shape_math.known_dims(given, 1), shape_math.known_dims(indices)
    if batch_axes < 0:
        batch_axes += len(index_dims)
    if not 0 <= batch_axes <= len(index_dims):
        return UNKNOWN
    if axis is None:
        return ShapeInfo((None,) * (len(dims) - 1 + len(index_dims) - batch_axes))
    at = shape_math.normalize_axis(axis, dims)
    if at < batch_axes:
        return UNKNOWN
    result = shape_math.replace_axis(dims, at, *index_dims[batch_axes:])
    index_values = indices.known_values
    if batch_axes or not index_values or not all(0 <= index < (dims[at] or 0) for index in index_values):
        return ShapeInfo(result)
    return shape_math.rearranged(result, lambda array: array.take(index_values, at), given)


@rule("Gather")
def gather_rows(node: Operation) -> ShapeInfo:
    """Infer Gather, which puts the indices' shape in place of the first axis."""
    given, indices = node.inputs
    return _gathered(given, indices, 0)


@rule("GatherV2")
def gather(node: Operation) -> ShapeInfo:
    """Infer GatherV2, which puts the indices' shape, less its batch axes, in place of the given axis."""
    given, indices, axis = node.inputs
    return _gathered(given, indices, axis.scalar, node.number("batch_dims"))


@rule("ResourceGather")
def gather_from_variable(node: Operation) -> ShapeInfo:
    """Infer ResourceGather, which gathers from a variable along the first axis after the batch axes."""
    variable, indices = variable_value(node), node.inputs[1]
    batch_axes = node.number("batch_dims")
    return UNKNOWN if batch_axes < 0 else _gathered(variable, indices, batch_axes, batch_axes)


@rule("GatherNd", "ResourceGatherNd")
def gather_slices(node: Operation) -> ShapeInfo:
    """Infer GatherNd from a tensor or a variable, which gives one slice for each row of indices."""
    given, indices = node.inputs
    dims = shape_math.known_dims(given if node.op == "GatherNd" else variable_value(node))
    *outer, depth = shape_math.known_dims(indices, 1)
    if depth is None:
        return UNKNOWN
    if depth > len(dims):
        raise Mismatch(f"cannot index {shape_info.text(dims)} by {indices}")
    return ShapeInfo((*outer, *dims[depth:]))


@rule("ScatterNd")
def scatter(node: Operation) -> ShapeInfo:
    """Infer ScatterNd, whose shape is listed in its third input."""
    indices, updates, sizes = node.inputs
    outer = (indices.dims or ())[:-1]
    if updates.dims is not None and not shape_info.compatible(outer, updates.dims[: len(outer)]):
        raise Mismatch(f"the updates {updates} do not fit the indices {indices}")
    return ShapeInfo(shape_math.vector_values(sizes))


@rule("ScatterUpdate", "ScatterAdd", "ScatterSub", "ScatterMul", "ScatterDiv", "ScatterMin", "ScatterMax")
def scatter_rows(node: Operation) -> ShapeInfo:
    """Infer an update of a variable's rows, which keeps its shape. It takes a row for each index, or one scalar."""
    variable, indices, updates = node.inputs
    rows = shape_math.concat(indices.dims, shape_math.known_dims(variable)[1:])
    if updates.rank != 0 and not shape_info.compatible(rows, updates.dims):
        raise Mismatch(f"the updates {updates} do not fit the indices {indices} of {variable}")
    return ShapeInfo(variable.dims)


@rule("ScatterNdUpdate", "ScatterNdAdd", "ScatterNdSub", "ScatterNdMin", "ScatterNdMax", "ScatterNdNonAliasingAdd")
@rule("TensorScatterUpdate", "TensorScatterAdd", "TensorScatterSub", "TensorScatterMin", "TensorScatterMax")
@rule("StridedSliceAssign", "TensorStridedSliceUpdate")
def scatter_update(node: Operation) -> ShapeInfo:
    """Infer an op that updates some elements of its first input, and so keeps that shape."""
    return ShapeInfo(node.inputs[0].dims)


@rule("OneHot")
def one_hot(node: Operation) -> ShapeInfo:
    """Infer OneHot, which inserts an axis of size `depth` into the indices' shape."""
    for scalar in node.inputs[1:]:
        of_rank(scalar, 0)
    dims = shape_math.known_dims(node.inputs[0])
    at = shape_math.normalize_axis(node.number("axis"), dims, added=1)
    return ShapeInfo((*dims[:at], node.inputs[1].scalar, *dims[at:]))


@rule("Where")
def where(node: Operation) -> ShapeInfo:
    """Infer Where: an unknown number of rows, each with an index for every axis of the input."""
    return ShapeInfo((None, node.inputs[0].rank))


@rule("Unique", "UniqueWithCounts")
def unique(node: Operation) -> list[ShapeInfo]:
    """Infer Unique: an unknown number of distinct elements, an index for each input element, and any counts."""
    distinct = ShapeInfo((None,))
    return [distinct, ShapeInfo((shape_math.size_at(node.inputs[0], 0),)), distinct][: node.output_count]


@rule("UniqueV2", "UniqueWithCountsV2")
def unique_along_axis(node: Operation) -> list[ShapeInfo]:
    """Infer UniqueV2: the input with an unknown size on one axis, an index for each slice along it, and any counts."""
    given, axes = node.inputs
    axis = 0 if axes.elements == 0 else axes.scalar
    length = None
    if given.dims is None:
        distinct = UNKNOWN
    elif axis is None:
        distinct = ShapeInfo((None,) * len(given.dims))
    else:
        at = shape_math.normalize_axis(axis, given.dims)
        distinct = ShapeInfo(shape_math.replace_axis(given.dims, at, None))
        length = given.dims[at]
    return [distinct, ShapeInfo((length,)), ShapeInfo((None,))][: node.output_count]


@rule("ListDiff")
def list_diff(node: Operation) -> ShapeInfo:
    """Infer ListDiff, which gives two vectors whose length is known if the values of both inputs are."""
    given, removed = (each.known_values for each in node.inputs)
    if given is None or removed is None:
        return ShapeInfo((None,))
    return ShapeInfo((sum(value not in removed for value in given),))


@rule("LowerBound", "UpperBound")
def search_sorted(node: Operation) -> ShapeInfo:
    """Infer LowerBound and UpperBound, which give a matrix shaped like the values that they look for."""
    return ShapeInfo(shape_info.merged(node.inputs[1].dims, (None, None)))
