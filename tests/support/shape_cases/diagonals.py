"""Cases for the ops that read, write or build the diagonals of matrices."""

import numpy as np

from shape_cases import case


@case("DiagPart")
def tensor_diagonal(draw):
    return [draw.tensor(draw.shape(1, 2) * 2)]


@case("MatrixDiagPart", "MatrixBandPart")
def matrix(draw):
    bounds = [draw.ints(draw.size(-1, 1)) for _ in range(2)] if draw.op == "MatrixBandPart" else []
    return [draw.tensor(draw.shape(2)), *bounds]


@case("MatrixSetDiag")
def set_diagonal(draw):
    *batch, rows, columns = shape = draw.shape(2)
    return [draw.tensor(shape), draw.tensor([*batch, min(rows, columns)])]


def band(draw):
    """The shape of some matrices, the bounds of a band in them, and the shape of its diagonals."""
    *batch, rows, columns = shape = draw.shape(2)
    low, high = sorted(draw.size(1 - rows, columns - 1) for _ in range(2))
    longest = min(rows + min(high, 0), columns - max(low, 0))
    if low == high:
        return shape, low, [*batch, longest]
    return shape, [low, high], [*batch, high - low + 1, longest]


@case("MatrixDiagPartV2", "MatrixDiagPartV3")
def read_band(draw):
    shape, bounds, _ = band(draw)
    return [draw.tensor(shape), draw.ints(bounds), 0.0]


@case("MatrixSetDiagV2", "MatrixSetDiagV3")
def set_band(draw):
    """TensorFlow refuses several diagonals unless it sees the bounds, and the whole shape of the matrices."""
    shape, bounds, diagonals = band(draw)
    matrices = np.ones(shape, "float32") if isinstance(bounds, list) else draw.tensor(shape)
    return [matrices, draw.tensor(diagonals), bounds]


@case("MatrixDiagV2", "MatrixDiagV3")
def from_band(draw):
    shape, bounds, diagonals = band(draw)
    return [np.ones(diagonals, "float32"), draw.ints(bounds), *(draw.choice([size, -1]) for size in shape[-2:]), 0.0]


@case("MatrixDiagV2", "MatrixDiagV3", is_as_precise=False)
def from_band_of_hidden_sizes(draw):
    """TensorFlow takes a size that it cannot see for -1."""
    shape, bounds, diagonals = band(draw)
    sizes = [draw.ints(draw.choice([size, -1])) for size in shape[-2:]]
    return [draw.tensor(diagonals), draw.ints(bounds), *sizes, 0.0]
