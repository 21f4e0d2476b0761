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


@case("MatrixDiagPartV2", "MatrixDiagPartV3", "MatrixSetDiagV2", "MatrixSetDiagV3", "MatrixDiagV2", "MatrixDiagV3")
def band(draw):
    *batch, rows, columns = shape = draw.shape(2)
    low, high = sorted(draw.size(1 - rows, columns - 1) for _ in range(2))
    longest = min(rows + min(high, 0), columns - max(low, 0))
    bounds = draw.ints(low if low == high else [low, high])
    if "Part" in draw.op:
        return [draw.tensor(shape), bounds, 0.0]
    diagonals = draw.tensor([*batch, longest] if low == high else [*batch, high - low + 1, longest])
    if "Set" in draw.op:
        return [draw.tensor(shape), diagonals, bounds]
    return [diagonals, bounds, draw.ints(draw.choice([rows, -1])), draw.ints(draw.choice([columns, -1])), 0.0]
