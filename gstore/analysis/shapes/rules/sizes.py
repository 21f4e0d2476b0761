"""Ops that measure tensors, compute with shapes, or make a tensor of a given shape."""

from collections.abc import Iterable
from itertools import repeat

from gstore.analysis.shapes import shape_info, shape_math
from gstore.analysis.shapes.constraints import broadcast
from gstore.analysis.shapes.operation import Operation, rule
from gstore.analysis.shapes.shape_info import MOST_VALUES, SCALAR, Dims, Mismatch, ShapeInfo, Size
from gstore.core.values import DType

_LARGEST_INT32 = 2**31 - 1


def _measured(node: Operation, dims: Dims, sizes: Iterable[Size]) -> ShapeInfo:
    """Return a tensor of shape `dims` that holds these sizes. A size that overflows `out_type` is unknown."""
    largest = shape_info.LARGEST_SIZE if node.dtype("out_type") == DType.INT64 else _LARGEST_INT32
    return shape_info.with_values(dims, (None if size is None or size > largest else size for size in sizes))


def _shape_of(node: Operation, dims: Dims) -> ShapeInfo:
    """Return the vector that holds the sizes of a shape."""
    return ShapeInfo((None,)) if dims is None else _measured(node, (len(dims),), dims)


@rule("Shape", "ShapeN")
def shape(node: Operation) -> list[ShapeInfo]:
    """Infer Shape and ShapeN, which give a vector with the sizes of each input."""
    return [_shape_of(node, each.dims) for each in node.inputs]


@rule("VariableShape")
def variable_shape(node: Operation) -> ShapeInfo:
    """Infer VariableShape, a vector with the sizes of what its handle holds."""
    return _shape_of(node, node.inputs[0].element)


@rule("Size")
def size(node: Operation) -> ShapeInfo:
    """Infer Size, a scalar whose value is the input's number of elements."""
    return _measured(node, (), [node.inputs[0].elements])


@rule("Rank")
def rank(node: Operation) -> ShapeInfo:
    """Infer Rank, a scalar whose value is the input's rank."""
    return shape_info.with_values((), [node.inputs[0].rank])


def _filled(dims: Dims, value: int | None) -> ShapeInfo:
    """Return a tensor of shape `dims`, with `value` as each element if it is small."""
    count = shape_info.product(dims) if dims is not None else None
    if count is None or not 0 <= count <= MOST_VALUES:
        return ShapeInfo(dims)
    return shape_info.with_values(dims, repeat(value, count))


@rule("Fill")
def fill(node: Operation) -> ShapeInfo:
    """Infer Fill, whose shape is listed in its first input, with its values."""
    sizes, value = node.inputs
    return _filled(shape_math.vector_values(sizes), value.scalar)


@rule("ZerosLike", "OnesLike")
def filled_like(node: Operation) -> ShapeInfo:
    """Infer ZerosLike and OnesLike, which are shaped like their input, with the values of small integer tensors."""
    like = node.inputs[0]
    if node.dtype("T") in (DType.INT32, DType.INT64):
        return _filled(like.dims, int(node.op == "OnesLike"))
    return ShapeInfo(like.dims, element=like.element)


@rule("Range")
def range_(node: Operation) -> ShapeInfo:
    """Infer Range, a vector whose length and values are known if its three inputs are."""
    start, limit, delta = (each.scalar for each in node.inputs)
    if start is None or limit is None or delta is None:
        return ShapeInfo((None,))
    if delta == 0 or (limit - start) * delta < 0:
        raise Mismatch(f"cannot count from {start} to {limit} in steps of {delta}")
    length = -((start - limit) // delta)  # rounds up
    return shape_info.with_values((length,), range(start, limit, delta))


@rule("LinSpace")
def lin_space(node: Operation) -> ShapeInfo:
    """Infer LinSpace, a vector whose length is its third input."""
    return ShapeInfo((node.inputs[2].scalar,))


@rule("InvertPermutation")
def invert_permutation(node: Operation) -> ShapeInfo:
    """Infer InvertPermutation, a vector as long as its input, with its values."""
    order = node.inputs[0]
    dims = shape_info.merged(order.dims, (None,))
    positions = {value: index for index, value in enumerate(order.values or ())}
    return shape_info.with_values(dims, map(positions.get, range(len(order.values or ()))))


@rule("BroadcastArgs")
def broadcast_shape(node: Operation) -> ShapeInfo:
    """Infer BroadcastArgs, a vector that holds the shape to which two listed shapes broadcast."""
    one, other = map(shape_math.vector_values, node.inputs)
    if one is None or other is None:
        return ShapeInfo((None,))
    return shape_info.with_values((max(len(one), len(other)),), broadcast(one, other))


@rule("BroadcastGradientArgs")
def broadcast_axes(node: Operation) -> ShapeInfo | list[ShapeInfo]:
    """Infer BroadcastGradientArgs, which lists the axes over which to sum the gradient of each operand."""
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
    """Infer ConcatOffset, which gives a vector for each listed shape, of the same length."""
    return [ShapeInfo(each.dims) for each in node.inputs[1:]]


@rule("UnravelIndex")
def unravel_index(node: Operation) -> ShapeInfo:
    """Infer UnravelIndex, which gives a coordinate for each axis, and a column for each index if it has several."""
    indices, sizes = node.inputs
    axes = shape_math.size_at(sizes, 0)
    return ShapeInfo((axes,) if shape_math.known_dims(indices) == () else (axes, indices.elements))


@rule("EnsureShape")
def ensure_shape(node: Operation) -> ShapeInfo:
    """Infer EnsureShape, which gives its input with the sizes that its `shape` attribute adds."""
    given = node.inputs[0]
    return given._replace(dims=shape_info.merged(given.dims, node.shape("shape")))


@rule("ImmutableConst", "FakeParam", "ParallelConcat", "InfeedDequeue", "OutfeedDequeue", "TemporaryVariable")
def declared(node: Operation) -> ShapeInfo:
    """Infer an op whose shape is its `shape` attribute."""
    return ShapeInfo(node.shape("shape"))


@rule("ToBool")
def to_bool(node: Operation) -> ShapeInfo:
    """Infer ToBool, which gives a scalar."""
    return SCALAR
