"""Matrix products, linear algebra and Fourier transforms."""

from dataclasses import replace

from gstore.analysis.shapes import shape_info, shape_math
from gstore.analysis.shapes.constraints import Sizes, broadcast, listed_sizes, of_rank, same_size
from gstore.analysis.shapes.operation import Operation, rule
from gstore.analysis.shapes.shape_info import UNKNOWN, ShapeInfo, Size

PLAIN_PRODUCTS = ("MatMul", "SparseMatMul", "_FusedMatMul")
BATCH_PRODUCTS = ("BatchMatMul", "BatchMatMulV2", "BatchMatMulV3")


def _last_two(dims: Sizes, is_transposed: bool) -> Sizes:
    """Return the rows and columns of a matrix, swapped if it is transposed."""
    return (dims[-1], dims[-2]) if is_transposed else dims[-2:]


def product_sizes(node: Operation) -> tuple[Size, Size, Size]:
    """Return the rows, the inner size and the columns of a matrix product. Raise Mismatch if the inner sizes differ."""
    left, right = node.inputs[:2]
    if node.op in PLAIN_PRODUCTS:
        rows, inner = _last_two(of_rank(left, 2), node.flag("transpose_a"))
        other_inner, columns = _last_two(of_rank(right, 2), node.flag("transpose_b"))
    else:
        rows, inner = _last_two(shape_math.known_dims(left, 2), node.flag("adj_x"))
        other_inner, columns = _last_two(shape_math.known_dims(right, 2), node.flag("adj_y"))
    return rows, same_size(inner, other_inner, f"cannot multiply {left} by {right}"), columns


@rule(*PLAIN_PRODUCTS)
def product(node: Operation) -> ShapeInfo:
    """Infer a product of two matrices: the rows of the left by the columns of the right."""
    rows, _, columns = product_sizes(node)
    return ShapeInfo((rows, columns))


def _with_equal_ranks(node: Operation) -> Operation:
    """Return the node with its first two inputs given the same rank, as an op that does not broadcast requires."""
    left, right, *rest = node.inputs
    rank = left.rank or right.rank
    if rank is None:
        return node
    return replace(node, inputs=(ShapeInfo(of_rank(left, rank)), ShapeInfo(of_rank(right, rank)), *rest))


@rule(*BATCH_PRODUCTS)
def batch_product(node: Operation) -> ShapeInfo:
    """Infer a batch of matrix products. The batch axes broadcast, except in BatchMatMul, where they must be equal."""
    if node.op == "BatchMatMul":
        node = _with_equal_ranks(node)
    rows, _, columns = product_sizes(node)
    left, right = (shape_math.known_dims(info, 2)[:-2] for info in node.inputs)
    try:
        batch = shape_info.merged(left, right) if node.op == "BatchMatMul" else broadcast(left, right)
    except shape_info.Mismatch:
        raise shape_info.Mismatch(f"the batches of {node.inputs[0]} and {node.inputs[1]} do not fit") from None
    return ShapeInfo((*(batch or ()), rows, columns))


def _square(matrices: ShapeInfo) -> Sizes:
    """Return the sizes of a batch of square matrices. Raise Mismatch if they are not square."""
    *batch, rows, columns = shape_math.known_dims(matrices, 2)
    size = same_size(rows, columns, f"{matrices} must be square")
    return (*batch, size, size)


@rule("Cholesky", "CholeskyGrad", "MatrixInverse", "MatrixLogarithm", "MatrixSquareRoot")
def square_matrix(node: Operation) -> ShapeInfo:
    """Infer an op such as MatrixInverse, which keeps the shape of a batch of square matrices."""
    return ShapeInfo(_square(node.inputs[0]))


@rule("MatrixDeterminant", "LogMatrixDeterminant")
def determinant(node: Operation) -> ShapeInfo:
    """Infer a determinant, which gives one number for each square matrix of a batch."""
    return ShapeInfo(_square(node.inputs[0])[:-2])


@rule("MatrixSolve", "MatrixTriangularSolve")
def solve(node: Operation) -> ShapeInfo:
    """Infer the solution of square linear systems, which has the rows and columns of the right-hand sides."""
    if node.op == "MatrixSolve":
        node = _with_equal_ranks(node)
    matrix, sides = node.inputs
    *batch, size, _ = _square(matrix)
    *other_batch, rows, columns = shape_math.known_dims(sides, 2)
    size = same_size(size, rows, f"cannot solve {matrix} for {sides}")
    combine = shape_info.merged if node.op == "MatrixSolve" else broadcast
    result_batch = combine(tuple(batch), tuple(other_batch)) or ()
    return ShapeInfo((*result_batch, size, columns))


@rule("MatrixSolveLs")
def least_squares(node: Operation) -> ShapeInfo:
    """Infer MatrixSolveLs: the columns of the matrix by the columns of the right-hand sides."""
    matrix, sides = (shape_math.known_dims(info, 2) for info in _with_equal_ranks(node).inputs[:2])
    batch = shape_info.merged(matrix[:-2], sides[:-2]) or ()
    return ShapeInfo((*batch, matrix[-1], sides[-1]))


@rule("Lu")
def lu(node: Operation) -> list[ShapeInfo]:
    """Infer Lu: the factors, which are shaped like the matrices, and a permutation of each matrix's rows."""
    dims = _square(node.inputs[0])
    return [ShapeInfo(dims), ShapeInfo(dims[:-1])]


@rule("Eig", "SelfAdjointEigV2")
def eigen(node: Operation) -> list[ShapeInfo]:
    """Infer an eigendecomposition: a vector of values for each matrix, and the eigenvectors if they are computed."""
    dims = _square(node.inputs[0])
    return [ShapeInfo(dims[:-1]), ShapeInfo(dims) if node.flag("compute_v") else UNKNOWN]


def _smaller(one: Size, other: Size) -> Size:
    """Return the smaller of two sizes, or None if either is unknown."""
    return None if one is None or other is None else min(one, other)


@rule("Qr")
def qr(node: Operation) -> list[ShapeInfo]:
    """Infer Qr: the orthogonal and the triangular factor, in full or reduced form."""
    *batch, rows, columns = shape_math.known_dims(node.inputs[0], 2)
    inner = rows if node.flag("full_matrices") else _smaller(rows, columns)
    return [ShapeInfo((*batch, rows, inner)), ShapeInfo((*batch, inner, columns))]


@rule("Svd")
def svd(node: Operation) -> list[ShapeInfo]:
    """Infer Svd: the singular values, and the left and right singular vectors if they are computed."""
    *batch, rows, columns = shape_math.known_dims(node.inputs[0], 2)
    count = _smaller(rows, columns)
    values = ShapeInfo((*batch, count))
    if not node.flag("compute_uv"):
        return [values, UNKNOWN, UNKNOWN]
    is_full = node.flag("full_matrices")
    left = ShapeInfo((*batch, rows, rows if is_full else count))
    right = ShapeInfo((*batch, columns, columns if is_full else count))
    return [values, left, right]


@rule("Cross")
def cross(node: Operation) -> ShapeInfo:
    """Infer Cross, whose inputs and result all have one shape."""
    vectors = ShapeInfo(shape_info.merged(node.inputs[0].dims, node.inputs[1].dims))
    same_size(shape_math.size_at(vectors, -1), 3, f"the last size of {vectors} must be 3")
    return vectors


def _transformed_axes(node: Operation) -> int:
    """Return how many axes a Fourier transform works on, which the op's name tells."""
    return {"2D": 2, "3D": 3}.get(node.op[-2:], 1)


@rule("FFT", "FFT2D", "FFT3D", "IFFT", "IFFT2D", "IFFT3D")
def fourier(node: Operation) -> ShapeInfo:
    """Infer a complex Fourier transform, which keeps the shape."""
    return ShapeInfo(shape_math.known_dims(node.inputs[0], _transformed_axes(node)))


@rule("RFFT", "RFFT2D", "RFFT3D", "IRFFT", "IRFFT2D", "IRFFT3D")
def real_fourier(node: Operation) -> ShapeInfo:
    """Infer a real Fourier transform, whose last sizes are `fft_length`. Going forward, the very last is n // 2 + 1."""
    count = _transformed_axes(node)
    batch = shape_math.known_dims(node.inputs[0], count)[:-count]
    *lengths, last = listed_sizes(node.inputs[1], count)
    if last and node.op.startswith("RFFT"):
        last = last // 2 + 1
    return ShapeInfo((*batch, *lengths, last))
