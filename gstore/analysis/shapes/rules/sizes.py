"""Ops that measure tensors, compute with shapes, or make a tensor of a given shape."""

from collections.abc import Iterable
from itertools import repeat

from gstore.analysis.shapes import shape_info, small
from gstore.analysis.shapes.demands import broadcast
from gstore.analysis.shapes.operation import Operation, rule
from gstore.analysis.shapes.shape_info import MOST_VALUES, SCALAR, Dims, Mismatch, ShapeInfo, Size
from gstore.core.values import DType

_LARGEST_INT32 = 2**31 - 1


def _measured(node: Operation, dims: Dims, sizes: Iterable[Size]) -> ShapeInfo:
    largest = shape_info.LARGEST_SIZE if node.dtype("out_type") == DType.INT64 else _LARGEST_INT32
    return shape_info.with_values(dims, (None if size is None or size > largest else size for size in sizes))


def _shape_of(node: Operation, dims: Dims) -> ShapeInfo:
    return ShapeInfo((None,)) if dims is None else _measured(node, (len(dims),), dims)


@rule("Shape", "ShapeN")
def shape(node: Operation) -> list[ShapeInfo]:
    return [_shape_of(node, each.dims) for each in node.inputs]


@rule("VariableShape")
def variable_shape(node: Operation) -> ShapeInfo:
    return _shape_of(node, node.inputs[0].element)


@rule("Size")
def size(node: Operation) -> ShapeInfo:
    return _measured(node, (), [node.inputs[0].elements])


@rule("Rank")
def rank(node: Operation) -> ShapeInfo:
    return shape_info.with_values((), [node.inputs[0].rank])


def _filled(dims: Dims, value: int | None) -> ShapeInfo:
    count = shape_info.product(dims) if dims is not None else None
    if count is None or not 0 <= count <= MOST_VALUES:
        return ShapeInfo(dims)
    return shape_info.with_values(dims, repeat(value, count))


@rule("Fill")
def fill(node: Operation) -> ShapeInfo:
    sizes, value = node.inputs
    return _filled(small.vector(sizes), value.scalar)


@rule("ZerosLike", "OnesLike")
def filled_like(node: Operation) -> ShapeInfo:
    like = node.inputs[0]
    if node.dtype("T") in (DType.INT32, DType.INT64):
        return _filled(like.dims, int(node.op == "OnesLike"))
    return ShapeInfo(like.dims, element=like.element)


@rule("Range")
def range_(node: Operation) -> ShapeInfo:
    start, limit, delta = (each.scalar for each in node.inputs)
    if start is None or limit is None or delta is None:
        return ShapeInfo((None,))
    if delta == 0 or (limit - start) * delta < 0:
        raise Mismatch(f"cannot count from {start} to {limit} in steps of {delta}")
    length = -((start - limit) // delta)
    return shape_info.with_values((length,), range(start, limit, delta))


@rule("LinSpace")
def evenly_spaced(node: Operation) -> ShapeInfo:
    return ShapeInfo((node.inputs[2].scalar,))


@rule("InvertPermutation")
def invert_permutation(node: Operation) -> ShapeInfo:
    order = node.inputs[0]
    dims = shape_info.merged(order.dims, (None,))
    places = {value: index for index, value in enumerate(order.values or ())}
    return shape_info.with_values(dims, map(places.get, range(len(order.values or ()))))


@rule("BroadcastArgs")
def broadcast_shape(node: Operation) -> ShapeInfo:
    one, other = map(small.vector, node.inputs)
    if one is None or other is None:
        return ShapeInfo((None,))
    return shape_info.with_values((max(len(one), len(other)),), broadcast(one, other))


@rule("BroadcastGradientArgs")
def broadcast_axes(node: Operation) -> ShapeInfo | list[ShapeInfo]:
    """The axes over which to sum the gradient of each operand."""
    one, other = (each.known_values for each in node.inputs)
    if one is None or other is None:
        return ShapeInfo((None,))
    if one == other:
        return ShapeInfo((0,), ())
    rank = max(len(one), len(other))
    padded = [(1,) * (rank - len(sizes)) + sizes for sizes in (one, other)]
    axes = [[axis for axis, size in enumerate(sizes) if size == 1] for sizes in padded]
    return [shape_info.with_values((len(each),), each) for each in axes]


@rule("ConcatOffset")
def concat_offsets(node: Operation) -> list[ShapeInfo]:
    return [ShapeInfo(each.dims) for each in node.inputs[1:]]


@rule("UnravelIndex")
def unravel_index(node: Operation) -> ShapeInfo:
    indices, sizes = node.inputs
    axes = small.size_at(sizes, 0)
    return ShapeInfo((axes,) if small.ranked(indices) == () else (axes, indices.elements))


@rule("EnsureShape")
def ensure_shape(node: Operation) -> ShapeInfo:
    given = node.inputs[0]
    return given._replace(dims=shape_info.merged(given.dims, node.shape("shape")))


@rule("ImmutableConst", "FakeParam", "ParallelConcat", "InfeedDequeue", "OutfeedDequeue", "TemporaryVariable")
def declared(node: Operation) -> ShapeInfo:
    return ShapeInfo(node.shape("shape"))


@rule("ToBool")
def truth(node: Operation) -> ShapeInfo:
    return SCALAR
