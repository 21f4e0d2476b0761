"""Ops that read or write the elements at given indices, or find indices."""

from gstore.analysis.shapes import shape_info, small
from gstore.analysis.shapes.operation import Operation, rule
from gstore.analysis.shapes.shape_info import UNKNOWN, Mismatch, ShapeInfo


def _gathered(given: ShapeInfo, indices: ShapeInfo, axis: int | None, batch_axes: int = 0) -> ShapeInfo:
    dims, index_dims = small.ranked(given, 1), small.ranked(indices)
    if batch_axes < 0:
        batch_axes += len(index_dims)
    if not 0 <= batch_axes <= len(index_dims):
        return UNKNOWN
    if axis is None:
        return ShapeInfo((None,) * (len(dims) - 1 + len(index_dims) - batch_axes))
    at = small.position(axis, dims)
    if at < batch_axes:
        return UNKNOWN
    result = small.replaced(dims, at, *index_dims[batch_axes:])
    places = indices.known_values
    if batch_axes or not places or not all(0 <= place < (dims[at] or 0) for place in places):
        return ShapeInfo(result)
    return small.rearranged(result, lambda array: array.take(places, at), given)


@rule("Gather")
def gather_rows(node: Operation) -> ShapeInfo:
    given, indices = node.inputs
    return _gathered(given, indices, 0)


@rule("GatherV2")
def gather(node: Operation) -> ShapeInfo:
    given, indices, axis = node.inputs
    return _gathered(given, indices, axis.scalar, node.number("batch_dims"))


@rule("ResourceGather")
def gather_from_variable(node: Operation) -> ShapeInfo:
    variable, indices = node.inputs
    batch_axes = node.number("batch_dims")
    return UNKNOWN if batch_axes < 0 else _gathered(ShapeInfo(variable.element), indices, batch_axes, batch_axes)


@rule("GatherNd", "ResourceGatherNd")
def gather_slices(node: Operation) -> ShapeInfo:
    given, indices = node.inputs
    dims = small.ranked(given if node.op == "GatherNd" else ShapeInfo(given.element))
    *outer, depth = small.ranked(indices, 1)
    if depth is None:
        return UNKNOWN
    if depth > len(dims):
        raise Mismatch(f"cannot index {shape_info.text(dims)} by {indices}")
    return ShapeInfo((*outer, *dims[depth:]))


@rule("ScatterNd")
def scatter(node: Operation) -> ShapeInfo:
    return ShapeInfo(small.vector(node.inputs[2]))


@rule("ScatterUpdate", "ScatterAdd", "ScatterSub", "ScatterMul", "ScatterDiv", "ScatterMin", "ScatterMax")
@rule("ScatterNdUpdate", "ScatterNdAdd", "ScatterNdSub", "ScatterNdMin", "ScatterNdMax", "ScatterNdNonAliasingAdd")
@rule("TensorScatterUpdate", "TensorScatterAdd", "TensorScatterSub", "TensorScatterMin", "TensorScatterMax")
@rule("StridedSliceAssign", "TensorStridedSliceUpdate")
def updated(node: Operation) -> ShapeInfo:
    return ShapeInfo(node.inputs[0].dims)


@rule("OneHot")
def one_hot(node: Operation) -> ShapeInfo:
    dims = small.ranked(node.inputs[0])
    at = small.position(node.number("axis"), dims, added=1)
    return ShapeInfo((*dims[:at], node.inputs[1].scalar, *dims[at:]))


@rule("Where")
def where(node: Operation) -> ShapeInfo:
    return ShapeInfo((None, node.inputs[0].rank))


@rule("Unique", "UniqueWithCounts")
def unique(node: Operation) -> list[ShapeInfo]:
    distinct = ShapeInfo((None,))
    return [distinct, ShapeInfo((small.size_at(node.inputs[0], 0),)), distinct][: node.output_count]


@rule("UniqueV2", "UniqueWithCountsV2")
def unique_along_axis(node: Operation) -> list[ShapeInfo]:
    given, axes = node.inputs
    axis = 0 if axes.elements == 0 else axes.scalar
    if given.dims is None or axis is None:
        distinct, length = ShapeInfo(given.dims and (None,) * len(given.dims)), None
    else:
        at = small.position(axis, given.dims)
        distinct, length = ShapeInfo(small.replaced(given.dims, at, None)), given.dims[at]
    return [distinct, ShapeInfo((length,)), ShapeInfo((None,))][: node.output_count]


@rule("ListDiff")
def difference(node: Operation) -> ShapeInfo:
    given, removed = (each.known_values for each in node.inputs)
    if given is None or removed is None:
        return ShapeInfo((None,))
    return ShapeInfo((sum(value not in removed for value in given),))


@rule("LowerBound", "UpperBound")
def search_sorted(node: Operation) -> ShapeInfo:
    return ShapeInfo(shape_info.merged(node.inputs[1].dims, (None, None)))
