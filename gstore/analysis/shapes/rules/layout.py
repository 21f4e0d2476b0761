"""Ops that give the elements of one tensor another arrangement."""

import numpy as np

from gstore.analysis.shapes import shape_info, shape_math
from gstore.analysis.shapes.constraints import of_rank, same_size
from gstore.analysis.shapes.operation import Operation, rule
from gstore.analysis.shapes.shape_info import UNKNOWN, Mismatch, ShapeInfo, Size
from gstore.core import elements
from gstore.core.values import DType


@rule("Reshape")
def reshape(node: Operation) -> ShapeInfo:
    """Infer Reshape, working out one unknown size from the number of elements. The values stay."""
    given, target = node.inputs
    asked = shape_math.vector_values(target)
    if asked is None:
        return UNKNOWN
    sizes = [None if size == -1 else size for size in asked]
    mismatch = Mismatch(f"cannot reshape {given} to {shape_info.text(asked)}")
    if asked.count(-1) > 1 or any(size is not None and size < 0 for size in sizes):
        raise mismatch
    count = given.elements
    known = shape_info.product(size for size in sizes if size is not None)
    if count is not None and None not in sizes and known != count:
        raise mismatch
    if count is not None and None in sizes and known:
        if count % known:
            raise mismatch
        if sizes.count(None) == 1:
            sizes[sizes.index(None)] = count // known
    return shape_info.with_values(tuple(sizes), given.values)


@rule("Flatten")
def flatten(node: Operation) -> ShapeInfo:
    """Infer Flatten, which keeps the first axis and joins all the others."""
    batch, *rest = shape_math.known_dims(node.inputs[0], 1)
    return ShapeInfo((batch, shape_info.product(rest)))


@rule("ExpandDims")
def expand_dims(node: Operation) -> ShapeInfo:
    """Infer ExpandDims, which inserts an axis of size 1. The values stay."""
    given, axis = node.inputs
    same_size(axis.elements, 1, f"the axis {axis} must be a single number")
    dims = shape_math.known_dims(given)
    if axis.scalar is None:
        return ShapeInfo((None,) * (len(dims) + 1))
    at = shape_math.normalize_axis(axis.scalar, dims, added=1)
    return shape_info.with_values((*dims[:at], 1, *dims[at:]), given.values)


@rule("Squeeze")
def squeeze(node: Operation) -> ShapeInfo:
    """Infer Squeeze, which drops the listed axes, or by default all axes of size 1. The values stay."""
    given = node.inputs[0]
    dims = shape_math.known_dims(given)
    axes = {shape_math.normalize_axis(axis, dims) for axis in node.numbers("squeeze_dims")}
    if not axes and None in dims:
        return UNKNOWN
    for axis in sorted(axes):
        if dims[axis] not in (1, None):
            raise Mismatch(f"cannot squeeze axis {axis} of {given}")
    dropped = axes or {axis for axis, size in enumerate(dims) if size == 1}
    kept = (size for axis, size in enumerate(dims) if axis not in dropped)
    return shape_info.with_values(tuple(kept), given.values)


@rule("Transpose", "ConjugateTranspose")
def transpose(node: Operation) -> ShapeInfo:
    """Infer Transpose, which permutes the axes, with the values."""
    given, permutation = node.inputs
    of_rank(permutation, 1)
    order = shape_math.vector_values(permutation)
    if given.dims is None:
        return UNKNOWN if order is None else ShapeInfo((None,) * len(order))
    dims = given.dims
    if len(dims) < 2:
        return given
    if order is None:
        return ShapeInfo((None,) * len(dims))
    axes = [None if axis is None else shape_math.normalize_axis(axis, dims) for axis in order]
    known = [axis for axis in axes if axis is not None]
    if len(axes) != len(dims) or len(set(known)) != len(known):
        raise Mismatch(f"cannot transpose {given} by {shape_info.text(axes)}")
    result = tuple(None if axis is None else dims[axis] for axis in axes)
    if known != axes:
        return ShapeInfo(result)
    return shape_math.rearranged(result, lambda array: array.transpose(known), given)


@rule("Tile")
def tile(node: Operation) -> ShapeInfo:
    """Infer Tile, which multiplies each size by its multiple, with the values."""
    given, multiples = node.inputs
    times = shape_math.vector_values(multiples)
    if times is None:
        return ShapeInfo((None,) * len(shape_math.known_dims(given)))
    dims = (None,) * len(times) if given.dims is None else given.dims
    if len(dims) != len(times):
        raise Mismatch(f"cannot tile {given} by {shape_info.text(times)}")
    result = tuple(map(shape_info.product, zip(dims, times, strict=True)))
    if 0 in result:
        return ShapeInfo(result)
    return shape_math.rearranged(result, lambda array: np.tile(array, multiples.known_values or ()), given)


@rule("BroadcastTo")
def broadcast_to(node: Operation) -> ShapeInfo:
    """Infer BroadcastTo, whose shape is listed in its second input, with the values."""
    given, target = node.inputs
    asked = shape_math.vector_values(target)
    if asked is None or given.dims is None:
        return ShapeInfo(asked)
    needed = (None,) * (len(asked) - len(given.dims)) + tuple(None if size == 1 else size for size in given.dims)
    if not shape_info.compatible(needed, asked):
        raise Mismatch(f"cannot broadcast {given} to {shape_info.text(asked)}")
    dims = shape_info.merged(needed, asked)
    return shape_math.rearranged(dims, lambda array: np.broadcast_to(array, [size or 0 for size in dims or ()]), given)


def _padded(node: Operation, sign: int) -> ShapeInfo:
    """Return the first input's shape with the paddings added, or with a `sign` of -1 taken away."""
    given, paddings = node.inputs[:2]
    rank = shape_math.size_at(paddings, 0) if given.dims is None else len(given.dims)
    if rank is None or rank > shape_info.MOST_DIMENSIONS:
        return UNKNOWN
    amounts = [shape_info.product([sign, shape_math.total(*pair)]) for pair in shape_math.padding_pairs(paddings, rank)]
    return ShapeInfo(tuple(map(shape_math.total, given.dims or (None,) * rank, amounts)))


@rule("Pad", "PadV2", "MirrorPad")
def pad(node: Operation) -> ShapeInfo:
    """Infer padding, which adds the amounts before and after each axis to its size."""
    return _padded(node, 1)


@rule("MirrorPadGrad")
def pad_gradient(node: Operation) -> ShapeInfo:
    """Infer MirrorPadGrad, which takes the padding off each size."""
    return _padded(node, -1)


@rule("ReverseV2")
def reverse(node: Operation) -> ShapeInfo:
    """Infer ReverseV2, which keeps the shape and reverses the values along the given axes."""
    given, axes = node.inputs
    if given.dims is None or axes.known_values is None:
        return ShapeInfo(given.dims)
    flipped = tuple({shape_math.normalize_axis(axis, given.dims) for axis in axes.known_values})
    return shape_math.rearranged(given.dims, lambda array: np.flip(array, flipped), given)


@rule("ReverseSequence")
def reverse_sequences(node: Operation) -> ShapeInfo:
    """Infer ReverseSequence, which keeps the shape and needs a length for each sequence of the batch."""
    given, lengths = node.inputs
    dims = shape_math.known_dims(given)
    shape_math.normalize_axis(node.number("seq_dim"), dims)  # raises if the axis is out of range
    at = shape_math.normalize_axis(node.number("batch_dim"), dims)
    batch = same_size(dims[at], lengths.elements, f"{given} needs a length for each sequence, not {lengths}")
    return ShapeInfo(shape_math.replace_axis(dims, at, batch))


@rule("Reverse", "Roll", "RandomShuffle", "StatelessShuffle", "MatrixBandPart")
@rule("InplaceUpdate", "InplaceAdd", "InplaceSub", "DataFormatDimMap", "DataFormatVecPermute")
def same_shape(node: Operation) -> ShapeInfo:
    """Infer an op that moves or overwrites elements of its first input, so that only the shape stays."""
    return ShapeInfo(node.inputs[0].dims)


@rule("DeepCopy", "GuaranteeConst", "Print", "DebugGradientIdentity", "DebugIdentityV2")
def copied(node: Operation) -> ShapeInfo:
    """Infer an op that gives its first input unchanged, with its values."""
    return node.inputs[0]


@rule("Bitcast")
def bitcast(node: Operation) -> ShapeInfo:
    """Infer Bitcast, which adds a last axis for a narrower type and drops the last axis for a wider one."""
    given = node.inputs[0]
    dims = shape_math.known_dims(given)
    before, after = byte_size(node.dtype("T")), byte_size(node.dtype("type"))
    if before is None or after is None:
        return UNKNOWN
    if before >= after:
        return ShapeInfo(dims if before == after else (*dims, before // after))
    if not shape_info.compatible(dims[-1:], (after // before,)):
        raise Mismatch(f"the last size of {given} must be {after // before}")
    return ShapeInfo(dims[:-1])


def byte_size(dtype: DType) -> Size:
    """Return the bytes that one element of a type takes, or None if it has no fixed size of a byte or more."""
    layout = elements.LAYOUTS.get(dtype)
    return layout.bits // 8 if layout and layout.bits >= 8 else None


@rule("Diag")
def diag(node: Operation) -> ShapeInfo:
    """Infer Diag, whose shape is its input's shape twice over."""
    return ShapeInfo(shape_math.known_dims(node.inputs[0], 1) * 2)


@rule("DiagPart")
def diag_part(node: Operation) -> ShapeInfo:
    """Infer DiagPart, whose shape is one of the two equal halves of its input's shape."""
    dims = shape_math.known_dims(node.inputs[0], 2)
    half = len(dims) // 2
    return ShapeInfo(shape_info.merged(dims[:half], dims[half:]))


@rule("MatrixDiag")
def matrix_diag(node: Operation) -> ShapeInfo:
    """Infer MatrixDiag, which turns the last axis into a square matrix."""
    dims = shape_math.known_dims(node.inputs[0], 1)
    return ShapeInfo((*dims, dims[-1]))


@rule("MatrixDiagPart")
def matrix_diag_part(node: Operation) -> ShapeInfo:
    """Infer MatrixDiagPart, which replaces the last two sizes by the smaller of them."""
    *batch, rows, columns = shape_math.known_dims(node.inputs[0], 2)
    return ShapeInfo((*batch, None if rows is None or columns is None else min(rows, columns)))


@rule("MatrixDiagPartV2", "MatrixDiagPartV3")
def matrix_diag_part_v2(node: Operation) -> ShapeInfo:
    """Infer the reading of a band of diagonals: their number, if there are several, and the longest one's length."""
    *batch, rows, columns = shape_math.known_dims(node.inputs[0], 2)
    band = node.inputs[1].known_values
    if not band:
        return UNKNOWN
    low, high = band[0], band[-1]
    longest = None if rows is None or columns is None else min(rows + min(high, 0), columns - max(low, 0))
    return ShapeInfo((*batch, longest) if low == high else (*batch, high - low + 1, longest))


@rule("MatrixSetDiag", "MatrixSetDiagV2", "MatrixSetDiagV3")
def matrix_set_diag(node: Operation) -> ShapeInfo:
    """Infer MatrixSetDiag, which keeps the shape of its matrices and shares their batch with the diagonals."""
    matrices, diagonals = node.inputs[:2]
    if matrices.dims is None:
        band = (0,) if node.op == "MatrixSetDiag" else node.inputs[2].known_values
        is_one_diagonal = band is not None and len(set(band)) == 1
        return ShapeInfo((*shape_math.known_dims(diagonals, 1)[:-1], None, None)) if is_one_diagonal else UNKNOWN
    dims = shape_math.known_dims(matrices, 2)
    batch = None if diagonals.dims is None else diagonals.dims[: len(dims) - 2]
    return ShapeInfo(shape_math.concat(shape_info.merged(dims[:-2], batch), dims[-2:]))


@rule("MatrixDiagV2", "MatrixDiagV3")
def matrix_diag_v2(node: Operation) -> ShapeInfo:
    """Infer the matrices that are built from a band of diagonals. A size of -1 is the least that holds the band."""
    dims = shape_math.known_dims(node.inputs[0], 1)
    band = node.inputs[1].known_values
    if not band:
        return UNKNOWN
    low, high = band[0], band[-1]
    batch = dims[:-1] if low == high else dims[:-2]
    rows, columns = node.inputs[2].scalar, node.inputs[3].scalar
    least_rows = shape_math.total(dims[-1], -min(high, 0))
    least_columns = shape_math.total(dims[-1], max(low, 0))
    if rows == columns == -1:
        side = shape_math.total(dims[-1], max(-high, low, 0))
        return ShapeInfo((*batch, side, side))
    if rows == -1:
        rows = None if columns is None else least_rows
    elif columns == -1:
        columns = None if rows is None else least_columns
    return ShapeInfo((*batch, rows, columns))
