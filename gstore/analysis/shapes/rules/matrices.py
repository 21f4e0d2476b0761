"""Matrix products, linear algebra and Fourier transforms."""

from dataclasses import replace

from gstore.analysis.shapes import shape_info, small
from gstore.analysis.shapes.demands import Sizes, broadcast, listed_sizes, of_rank, same_size
from gstore.analysis.shapes.operation import Operation, rule
from gstore.analysis.shapes.shape_info import UNKNOWN, Fact, Size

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
def product(node: Operation) -> Fact:
    rows, _, columns = product_sizes(node)
    return Fact((rows, columns))


def _with_equal_ranks(node: Operation) -> Operation:
    """An op that does not broadcast takes two tensors of one rank."""
    left, right, *rest = node.inputs
    rank = left.rank or right.rank
    if rank is None:
        return node
    return replace(node, inputs=(Fact(of_rank(left, rank)), Fact(of_rank(right, rank)), *rest))


@rule(*BATCH_PRODUCTS)
def batch_product(node: Operation) -> Fact:
    if node.op == "BatchMatMul":
        node = _with_equal_ranks(node)
    rows, _, columns = product_sizes(node)
    left, right = (small.ranked(fact, 2)[:-2] for fact in node.inputs)
    try:
        batch = shape_info.merged(left, right) if node.op == "BatchMatMul" else broadcast(left, right)
    except shape_info.Mismatch:
        raise shape_info.Mismatch(f"the batches of {node.inputs[0]} and {node.inputs[1]} do not fit") from None
    return Fact((*(batch or ()), rows, columns))


def _square(matrices: Fact) -> Sizes:
    *batch, rows, columns = small.ranked(matrices, 2)
    size = same_size(rows, columns, f"{matrices} must be square")
    return (*batch, size, size)


@rule("Cholesky", "CholeskyGrad", "MatrixInverse", "MatrixLogarithm", "MatrixSquareRoot")
def of_square(node: Operation) -> Fact:
    return Fact(_square(node.inputs[0]))


@rule("MatrixDeterminant", "LogMatrixDeterminant")
def determinant(node: Operation) -> Fact:
    return Fact(_square(node.inputs[0])[:-2])


@rule("MatrixSolve", "MatrixTriangularSolve")
def solve(node: Operation) -> Fact:
    if node.op == "MatrixSolve":
        node = _with_equal_ranks(node)
    matrix, sides = node.inputs
    *batch, size, _ = _square(matrix)
    *other_batch, rows, columns = small.ranked(sides, 2)
    size = same_size(size, rows, f"cannot solve {matrix} for {sides}")
    joined = shape_info.merged if node.op == "MatrixSolve" else broadcast
    return Fact((*(joined(tuple(batch), tuple(other_batch)) or ()), size, columns))


@rule("MatrixSolveLs")
def least_squares(node: Operation) -> Fact:
    matrix, sides = (small.ranked(fact, 2) for fact in _with_equal_ranks(node).inputs[:2])
    return Fact((*(shape_info.merged(matrix[:-2], sides[:-2]) or ()), matrix[-1], sides[-1]))


@rule("Lu")
def lower_upper(node: Operation) -> list[Fact]:
    dims = _square(node.inputs[0])
    return [Fact(dims), Fact(dims[:-1])]


@rule("Eig", "SelfAdjointEigV2")
def eigen(node: Operation) -> list[Fact]:
    dims = _square(node.inputs[0])
    return [Fact(dims[:-1]), Fact(dims) if node.flag("compute_v") else UNKNOWN]


def _smaller(one: Size, other: Size) -> Size:
    return None if one is None or other is None else min(one, other)


@rule("Qr")
def orthogonal_triangular(node: Operation) -> list[Fact]:
    *batch, rows, columns = small.ranked(node.inputs[0], 2)
    inner = rows if node.flag("full_matrices") else _smaller(rows, columns)
    return [Fact((*batch, rows, inner)), Fact((*batch, inner, columns))]


@rule("Svd")
def singular_values(node: Operation) -> list[Fact]:
    *batch, rows, columns = small.ranked(node.inputs[0], 2)
    count = _smaller(rows, columns)
    values = Fact((*batch, count))
    if not node.flag("compute_uv"):
        return [values, UNKNOWN, UNKNOWN]
    is_full = node.flag("full_matrices")
    return [values, *(Fact((*batch, size, size if is_full else count)) for size in (rows, columns))]


@rule("Cross")
def cross(node: Operation) -> Fact:
    return Fact(shape_info.merged(node.inputs[0].dims, node.inputs[1].dims))


def _transformed_axes(node: Operation) -> int:
    return {"2D": 2, "3D": 3}.get(node.op[-2:], 1)


@rule("FFT", "FFT2D", "FFT3D", "IFFT", "IFFT2D", "IFFT3D")
def fourier(node: Operation) -> Fact:
    return Fact(small.ranked(node.inputs[0], _transformed_axes(node)))


@rule("RFFT", "RFFT2D", "RFFT3D", "IRFFT", "IRFFT2D", "IRFFT3D")
def real_fourier(node: Operation) -> Fact:
    count = _transformed_axes(node)
    batch = small.ranked(node.inputs[0], count)[:-count]
    *lengths, last = listed_sizes(node.inputs[1], count)
    if last and node.op.startswith("RFFT"):
        last = last // 2 + 1
    return Fact((*batch, *lengths, last))
