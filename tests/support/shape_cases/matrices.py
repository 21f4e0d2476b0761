"""Cases for matrix products, einsum, linear algebra and Fourier transforms."""

import numpy as np

from shape_cases import case, worked

worked("_FusedMatMul", [[None, 3], [4, 3], [4]], ["[?,4]"], num_args=1, transpose_b=True)
worked("XlaEinsum", [[None, 3], [3, 4]], ["[?,4]"], equation="ab,bc->ac")


@case("MatMul", "SparseMatMul", "BatchMatMul", "BatchMatMulV2", "BatchMatMulV3")
def product(draw):
    rows, inner, columns = draw.shape(3, 3)
    batch = draw.shape(0, 2) if "Batch" in draw.op else []
    other_batch = [draw.choice([1, size]) for size in batch[draw.flag() :]] if "V" in draw.op else batch
    flags = [draw.flag(), draw.flag()]
    left = draw.tensor(batch + ([inner, rows] if flags[0] else [rows, inner]))
    right = draw.tensor(other_batch + ([columns, inner] if flags[1] else [inner, columns]))
    return [left, right, *(["float32"] if "V3" in draw.op else []), *flags]


@case("Einsum")
def einsum(draw):
    equation = draw.choice(["ab,bc->ac", "...ab,...bc->...ca", "a...b,bc->c...a", "aab->ba", "abc,cde->abde", "a,b->"])
    sizes = {letter: [draw.size()] for letter in "abcde"} | {".": draw.shape(0, 2)}
    terms = equation.partition("->")[0].replace("...", ".").split(",")
    return [[draw.tensor([size for letter in term for size in sizes[letter]]) for term in terms], equation]


def identities(draw, batch, size, dtype="float32"):
    return draw.fed(np.broadcast_to(np.eye(size), [*batch, size, size]), dtype)


@case("Cholesky", "MatrixInverse", "MatrixSquareRoot", "MatrixDeterminant", "LogMatrixDeterminant", "Lu")
@case("SelfAdjointEigV2", "MatrixLogarithm", "Eig")
def square(draw):
    matrices = identities(
        draw, draw.shape(0, 2), draw.size(), "complex64" if draw.op == "MatrixLogarithm" else "float32"
    )
    return [matrices, "complex64"] if draw.op == "Eig" else [matrices]


@case("CholeskyGrad", "MatrixSolve", "MatrixTriangularSolve", "MatrixSolveLs")
def solve(draw):
    batch, size = draw.shape(0, 2), draw.size()
    sides = draw.tensor([*batch, size, size if draw.op == "CholeskyGrad" else draw.size()])
    return [identities(draw, batch, size), sides, *([np.float64(0)] if draw.op == "MatrixSolveLs" else [])]


@case("Qr", "Svd")
def decomposition(draw):
    return {"input": draw.tensor(draw.shape(2)), "full_matrices": draw.flag()}


@case("Cross")
def cross(draw):
    shape = [*draw.shape(0, 2), 3]
    return [draw.tensor(shape), draw.tensor(shape)]


@case("FFT", "FFT2D", "FFT3D", "IFFT", "IFFT2D", "IFFT3D")
def fourier(draw):
    return [draw.tensor(draw.shape(3), "complex64")]


@case("RFFT", "RFFT2D", "RFFT3D", "IRFFT", "IRFFT2D", "IRFFT3D")
def real_fourier(draw):
    shape = draw.shape(3)
    lengths = [draw.size(1, size) for size in shape[-{"2D": 2, "3D": 3}.get(draw.op[-2:], 1) :]]
    return [draw.tensor(shape, "complex64" if draw.op[0] == "I" else "float32"), draw.ints(lengths)]
