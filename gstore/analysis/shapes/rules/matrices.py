"""Matrix products, linear algebra and Fourier transforms."""

from dataclasses import replace

from gstore.analysis.shapes import shape_info, small
from gstore.analysis.shapes.demands import Sizes, broadcast, listed_sizes, of_rank, same_size
from gstore.analysis.shapes.operation import Operation, rule
from gstore.analysis.shapes.shape_info import UNKNOWN, ShapeInfo, Size

PLAIN_PRODUCTS = ("MatMul", "SparseMatMul", "_FusedMatMul")
BATCH_PRODUCTS = ("BatchMatMul", "BatchMatMulV2", "BatchMatMulV3")


def _last_two(dims: Sizes, is_transposed: bool) -> Sizes:
    return (dims[-1], dims[-2]) if is_transposed else dims[-2:]


def product_sizes(node: Operation) -> tuple[Size, Size, Size]:
    """The rows, the inner size and the columns of a matrix product."""
    left, right = node.inputs[:2]
    if node.op in PLAIN_PRODUCTS:
        rows, inner = _last_two(of_rank(left, 2), node.flag("transpose_a"))
        other_inner, columns = _last_two(of_rank(right, 2), node.flag("transpose_b"))
    else:
        rows, inner = _last_two(small.ranked(left, 2), node.flag("adj_x"))
        other_inner, columns = _last_two(small.ranked(right, 2), node.flag("adj_y"))
    return rows, same_size(inner, other_inner, f"cannot multiply {left} by {right}"), columns


@rule(*PLAIN_PRODUCTS)
def product(node: Operation) -> ShapeInfo:
    rows, _, columns = product_sizes(node)
    return ShapeInfo((rows, columns))


def _with_equal_ranks(node: Operation) -> Operation:
    """An op that does not broadcast takes two tensors of one rank."""
    left, right, *rest = node.inputs
    rank = left.rank or right.rank
    if rank is None:
        return node
    return replace(node, inputs=(ShapeInfo(of_rank(left, rank)), ShapeInfo(of_rank(right, rank)), *rest))


@rule(*BATCH_PRODUCTS)
def batch_product(node: Operation) -> ShapeInfo:
    if node.op == "BatchMatMul":
        node = _with_equal_ranks(node)
    rows, _, columns = product_sizes(node)
    left, right = (small.ranked(fact, 2)[:-2] for fact in node.inputs)
    try:
        batch = shape_info.merged(left, right) if node.op == "BatchMatMul" else broadcast(left, right)
    except shape_info.Mismatch:
        raise shape_info.Mismatch(f"the batches of {node.inputs[0]} and {node.inputs[1]} do not fit") from None
    return ShapeInfo((*(batch or ()), rows, columns))


def _square(matrices: ShapeInfo) -> Sizes:
    *batch, rows, columns = small.ranked(matrices, 2)
    size = same_size(rows, columns, f"{matrices} must be square")
    return (*batch, size, size)


@rule("Cholesky", "CholeskyGrad", "MatrixInverse", "MatrixLogarithm", "MatrixSquareRoot")
def of_square(node: Operation) -> ShapeInfo:
    return ShapeInfo(_square(node.inputs[0]))


@rule("MatrixDeterminant", "LogMatrixDeterminant")
def determinant(node: Operation) -> ShapeInfo:
    return ShapeInfo(_square(node.inputs[0])[:-2])


@rule("MatrixSolve", "MatrixTriangularSolve")
def solve(node: Operation) -> ShapeInfo:
    if node.op == "MatrixSolve":
        node = _with_equal_ranks(node)
    matrix, sides = node.inputs
    *batch, size, _ = _square(matrix)
    *other_batch, rows, columns = small.ranked(sides, 2)
    size = same_size(size, rows, f"cannot solve {matrix} for {sides}")
    joined = shape_info.merged if node.op == "MatrixSolve" else broadcast
    return ShapeInfo((*(joined(tuple(batch), tuple(other_batch)) or ()), size, columns))


@rule("MatrixSolveLs")
def least_squares(node: Operation) -> ShapeInfo:
    matrix, sides = (small.ranked(fact, 2) for fact in _with_equal_ranks(node).inputs[:2])
    return ShapeInfo((*(shape_info.merged(matrix[:-2], sides[:-2]) or ()), matrix[-1], sides[-1]))


@rule("Lu")
def lower_upper(node: Operation) -> list[ShapeInfo]:
    dims = _square(node.inputs[0])
    return [ShapeInfo(dims), ShapeInfo(dims[:-1])]


@rule("Eig", "SelfAdjointEigV2")
def eigen(node: Operation) -> list[ShapeInfo]:
    dims = _square(node.inputs[0])
    return [ShapeInfo(dims[:-1]), ShapeInfo(dims) if node.flag("compute_v") else UNKNOWN]


def _smaller(one: Size, other: Size) -> Size:
    return None if one is None or other is None else min(one, other)


@rule("Qr")
def orthogonal_triangular(node: Operation) -> list[ShapeInfo]:
    *batch, rows, columns = small.ranked(node.inputs[0], 2)
    inner = rows if node.flag("full_matrices") else _smaller(rows, columns)
    return [ShapeInfo((*batch, rows, inner)), ShapeInfo((*batch, inner, columns))]


@rule("Svd")
def singular_values(node: Operation) -> list[ShapeInfo]:
    *batch, rows, columns = small.ranked(node.inputs[0], 2)
    count = _smaller(rows, columns)
    values = ShapeInfo((*batch, count))
    if not node.flag("compute_uv"):
        return [values, UNKNOWN, UNKNOWN]
    is_full = node.flag("full_matrices")
    return [values, *(ShapeInfo((*batch, size, size if is_full else count)) for size in (rows, columns))]


@rule("Cross")
def cross(node: Operation) -> ShapeInfo:
    return ShapeInfo(shape_info.merged(node.inputs[0].dims, node.inputs[1].dims))


def _transformed_axes(node: Operation) -> int:
    return {"2D": 2, "3D": 3}.get(node.op[-2:], 1)


@rule("FFT", "FFT2D", "FFT3D", "IFFT", "IFFT2D", "IFFT3D")
def fourier(node: Operation) -> ShapeInfo:
    return ShapeInfo(small.ranked(node.inputs[0], _transformed_axes(node)))


@rule("RFFT", "RFFT2D", "RFFT3D", "IRFFT", "IRFFT2D", "IRFFT3D")
def real_fourier(node: Operation) -> ShapeInfo:
    count = _transformed_axes(node)
    batch = small.ranked(node.inputs[0], count)[:-count]
    *lengths, last = listed_sizes(node.inputs[1], count)
    if last and node.op.startswith("RFFT"):
        last = last // 2 + 1
    return ShapeInfo((*batch, *lengths, last))
