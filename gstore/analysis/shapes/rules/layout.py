"""Ops that give the elements of one tensor another arrangement."""

import numpy as np

from gstore.analysis.shapes import shape_info, small
from gstore.analysis.shapes.demands import same_size
from gstore.analysis.shapes.operation import Operation, rule
from gstore.analysis.shapes.shape_info import UNKNOWN, Mismatch, ShapeInfo, Size
from gstore.core import elements
from gstore.core.values import DType


@rule("Reshape")
def reshape(node: Operation) -> ShapeInfo:
    given, target = node.inputs
    asked = small.vector(target)
    if asked is None:
        return UNKNOWN
    sizes = [None if size == -1 else size for size in asked]
    misfit = Mismatch(f"cannot reshape {given} to {shape_info.text(asked)}")
    if asked.count(-1) > 1 or any(size is not None and size < 0 for size in sizes):
        raise misfit
    count = given.elements
    known = shape_info.product(size for size in sizes if size is not None)
    if count is not None and None not in sizes and known != count:
        raise misfit
    if count is not None and None in sizes and known:
        if count % known:
            raise misfit
        if sizes.count(None) == 1:
            sizes[sizes.index(None)] = count // known
    return shape_info.with_values(tuple(sizes), given.values)


@rule("Flatten")
def flatten(node: Operation) -> ShapeInfo:
    batch, *rest = small.ranked(node.inputs[0], 1)
    return ShapeInfo((batch, shape_info.product(rest)))


@rule("ExpandDims")
def expand_dims(node: Operation) -> ShapeInfo:
    given, axis = node.inputs
    dims = small.ranked(given)
    if axis.scalar is None:
        return ShapeInfo((None,) * (len(dims) + 1))
    at = small.position(axis.scalar, dims, added=1)
    return shape_info.with_values((*dims[:at], 1, *dims[at:]), given.values)


@rule("Squeeze")
def squeeze(node: Operation) -> ShapeInfo:
    given = node.inputs[0]
    dims = small.ranked(given)
    axes = {small.position(axis, dims) for axis in node.numbers("squeeze_dims")}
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
    given, permutation = node.inputs
    order = small.vector(permutation)
    if given.dims is None:
        return UNKNOWN if order is None else ShapeInfo((None,) * len(order))
    dims = given.dims
    if len(dims) < 2:
        return given
    if order is None:
        return ShapeInfo((None,) * len(dims))
    axes = [None if axis is None else small.position(axis, dims) for axis in order]
    known = [axis for axis in axes if axis is not None]
    if len(axes) != len(dims) or len(set(known)) != len(known):
        raise Mismatch(f"cannot transpose {given} by {shape_info.text(axes)}")
    result = tuple(None if axis is None else dims[axis] for axis in axes)
    return small.rearranged(result, lambda array: array.transpose(known), given) if known == axes else ShapeInfo(result)


@rule("Tile")
def tile(node: Operation) -> ShapeInfo:
    given, multiples = node.inputs
    times = small.vector(multiples)
    if times is None:
        return ShapeInfo((None,) * len(small.ranked(given)))
    dims = (None,) * len(times) if given.dims is None else given.dims
    if len(dims) != len(times):
        raise Mismatch(f"cannot tile {given} by {shape_info.text(times)}")
    result = tuple(map(shape_info.product, zip(dims, times, strict=True)))
    if 0 in result:
        return ShapeInfo(result)
    return small.rearranged(result, lambda array: np.tile(array, multiples.known_values or ()), given)


@rule("BroadcastTo")
def broadcast_to(node: Operation) -> ShapeInfo:
    given, target = node.inputs
    asked = small.vector(target)
    if asked is None or given.dims is None:
        return ShapeInfo(asked)
    needed = (None,) * (len(asked) - len(given.dims)) + tuple(None if size == 1 else size for size in given.dims)
    if not shape_info.fit(needed, asked):
        raise Mismatch(f"cannot broadcast {given} to {shape_info.text(asked)}")
    dims = shape_info.merged(needed, asked)
    return small.rearranged(dims, lambda array: np.broadcast_to(array, [size or 0 for size in dims or ()]), given)


def _padded(node: Operation, sign: int) -> ShapeInfo:
    given, paddings = node.inputs[:2]
    rank = small.size_at(paddings, 0) if given.dims is None else len(given.dims)
    if rank is None or rank > shape_info.MOST_DIMENSIONS:
        return UNKNOWN
    amounts = [shape_info.product([sign, small.total(*pair)]) for pair in small.pairs(paddings, rank)]
    return ShapeInfo(tuple(map(small.total, given.dims or (None,) * rank, amounts)))


@rule("Pad", "PadV2", "MirrorPad")
def pad(node: Operation) -> ShapeInfo:
    return _padded(node, 1)


@rule("MirrorPadGrad")
def unpad(node: Operation) -> ShapeInfo:
    return _padded(node, -1)


@rule("ReverseV2")
def reverse(node: Operation) -> ShapeInfo:
    given, axes = node.inputs
    if given.dims is None or axes.known_values is None:
        return ShapeInfo(given.dims)
    flipped = tuple({small.position(axis, given.dims) for axis in axes.known_values})
    return small.rearranged(given.dims, lambda array: np.flip(array, flipped), given)


@rule("ReverseSequence")
def reverse_sequences(node: Operation) -> ShapeInfo:
    given, lengths = node.inputs
    dims = small.ranked(given)
    at = small.position(node.number("batch_dim"), dims)
    batch = same_size(dims[at], lengths.elements, f"{given} needs a length for each sequence, not {lengths}")
    return ShapeInfo(small.replaced(dims, at, batch))


@rule("Reverse", "Roll", "RandomShuffle", "StatelessShuffle", "MatrixBandPart")
@rule("InplaceUpdate", "InplaceAdd", "InplaceSub", "DataFormatDimMap", "DataFormatVecPermute")
def same_shape(node: Operation) -> ShapeInfo:
    return ShapeInfo(node.inputs[0].dims)


@rule("DeepCopy", "GuaranteeConst", "Print", "DebugGradientIdentity", "DebugIdentityV2")
def copied(node: Operation) -> ShapeInfo:
    return node.inputs[0]


@rule("Bitcast")
def bitcast(node: Operation) -> ShapeInfo:
    given = node.inputs[0]
    dims = small.ranked(given)
    before, after = byte_size(node.dtype("T")), byte_size(node.dtype("type"))
    if before is None or after is None:
        return UNKNOWN
    if before >= after:
        return ShapeInfo(dims if before == after else (*dims, before // after))
    if not shape_info.fit(dims[-1:], (after // before,)):
        raise Mismatch(f"the last size of {given} must be {after // before}")
    return ShapeInfo(dims[:-1])


def byte_size(dtype: DType) -> Size:
    layout = elements.LAYOUTS.get(dtype)
    return layout.bits // 8 if layout and layout.bits >= 8 else None


@rule("Diag")
def diagonal_tensor(node: Operation) -> ShapeInfo:
    return ShapeInfo(small.ranked(node.inputs[0], 1) * 2)


@rule("DiagPart")
def tensor_diagonal(node: Operation) -> ShapeInfo:
    dims = small.ranked(node.inputs[0], 2)
    half = len(dims) // 2
    return ShapeInfo(shape_info.merged(dims[:half], dims[half:]))


@rule("MatrixDiag")
def diagonal_matrix(node: Operation) -> ShapeInfo:
    dims = small.ranked(node.inputs[0], 1)
    return ShapeInfo((*dims, dims[-1]))


@rule("MatrixDiagPart")
def matrix_diagonal(node: Operation) -> ShapeInfo:
    *batch, rows, columns = small.ranked(node.inputs[0], 2)
    return ShapeInfo((*batch, None if rows is None or columns is None else min(rows, columns)))


@rule("MatrixDiagPartV2", "MatrixDiagPartV3")
def matrix_diagonals(node: Operation) -> ShapeInfo:
    *batch, rows, columns = small.ranked(node.inputs[0], 2)
    band = node.inputs[1].known_values
    if not band:
        return UNKNOWN
    low, high = band[0], band[-1]
    longest = None if rows is None or columns is None else min(rows + min(high, 0), columns - max(low, 0))
    return ShapeInfo((*batch, longest) if low == high else (*batch, high - low + 1, longest))


@rule("MatrixSetDiag", "MatrixSetDiagV2", "MatrixSetDiagV3")
def with_diagonals(node: Operation) -> ShapeInfo:
    matrices, diagonals = node.inputs[:2]
    if matrices.dims is None:
        band = (0,) if node.op == "MatrixSetDiag" else node.inputs[2].known_values
        is_one_diagonal = band is not None and len(set(band)) == 1
        return ShapeInfo((*small.ranked(diagonals, 1)[:-1], None, None)) if is_one_diagonal else UNKNOWN
    dims = small.ranked(matrices, 2)
    batch = None if diagonals.dims is None else diagonals.dims[: len(dims) - 2]
    return ShapeInfo(small.joined(shape_info.merged(dims[:-2], batch), dims[-2:]))


@rule("MatrixDiagV2", "MatrixDiagV3")
def banded_matrix(node: Operation) -> ShapeInfo:
    dims = small.ranked(node.inputs[0], 1)
    band = node.inputs[1].known_values
    if not band:
        return UNKNOWN
    low, high = band[0], band[-1]
    batch = dims[:-1] if low == high else dims[:-2]
    rows, columns = node.inputs[2].scalar, node.inputs[3].scalar
    least_rows, least_columns = small.total(dims[-1], -min(high, 0)), small.total(dims[-1], max(low, 0))
    if rows == columns == -1:
        side = small.total(dims[-1], max(-high, low, 0))
        return ShapeInfo((*batch, side, side))
    if rows == -1:
        rows = None if columns is None else least_rows
    elif columns == -1:
        columns = None if rows is None else least_columns
    return ShapeInfo((*batch, rows, columns))
