"""Cases for sparse and ragged tensors."""

import math

import numpy as np

from shape_cases import case


def sparse(draw, shape, dtype="float32"):
    """The indices, values and dense shape of a tensor that has some of its elements."""
    places = list(np.ndindex(*shape))
    chosen = sorted(draw.sample(places, draw.size(1, len(places))))
    return [draw.fed(chosen, "int64"), draw.tensor([len(chosen)], dtype), draw.ints(shape, "int64")]


def several(draw, shape, count, dtype="float32"):
    """A list of indices, one of values and one of dense shapes."""
    return [list(parts) for parts in zip(*(sparse(draw, shape, dtype) for _ in range(count)), strict=True)]


def ragged(draw):
    """The splits of some rows, and their values."""
    splits = np.cumsum([0, *draw.shape(1)])
    return draw.ints(splits, "int64"), draw.tensor([splits[-1], *draw.shape(0, 2)])


@case("SparseReorder", "SparseSoftmax", "SerializeSparse", "SerializeManySparse")
def one_sparse(draw):
    return sparse(draw, draw.shape(2, 3))


@case("SparseToDense")
def to_dense(draw):
    indices, values, shape = sparse(draw, draw.shape(1, 3))
    return [indices, shape, values, 0.0]


@case("SparseReshape")
def reshape(draw):
    shape = draw.shape(1, 3)
    indices, _, dense_shape = sparse(draw, shape)
    return [indices, dense_shape, draw.ints(draw.choice([[math.prod(shape)], [-1, *shape]]), "int64")]


@case("SparseFillEmptyRows", "SparseFillEmptyRowsGrad")
def fill_empty_rows(draw):
    indices, values, shape = sparse(draw, draw.shape(2, 3))
    filled = draw.raw.SparseFillEmptyRows(indices=indices, values=values, dense_shape=shape, default_value=0.0)
    draw.raw.SparseFillEmptyRowsGrad(reverse_index_map=filled.reverse_index_map, grad_values=filled.output_values)


@case("SparseSlice")
def slice_(draw):
    shape = draw.shape(1, 3)
    sizes = [draw.size(1, size) for size in shape]
    return [*sparse(draw, shape), draw.ints([0] * len(shape), "int64"), draw.ints(sizes, "int64")]


@case("SparseAdd")
def add(draw):
    shape = draw.shape(1, 3)
    return [*sparse(draw, shape), *sparse(draw, shape), 0.0]


@case("SparseDenseCwiseAdd", "SparseDenseCwiseMul", "SparseDenseCwiseDiv", "SparseTensorDenseAdd")
def with_dense(draw):
    shape = draw.shape(1, 3)
    return [*sparse(draw, shape), draw.tensor(shape)]


@case("SparseSplit")
def split(draw):
    shape = draw.shape(1, 3)
    axis = draw.randrange(len(shape))
    return [draw.ints(axis, "int64"), *sparse(draw, shape), draw.size(1, shape[axis])]


@case("SparseConcat")
def concat(draw):
    shape = draw.shape(1, 3)
    return [*several(draw, shape, draw.size(2)), draw.axis(len(shape))]


@case("SparseCross", "SparseCrossV2", "SparseCrossHashed")
def cross(draw):
    shape = draw.shape(2, 2)
    others = {
        "SparseCross": [True, 10, 1, "int64", "int64"],
        "SparseCrossV2": ["_"],
        "SparseCrossHashed": [10, False, [1, 2]],
    }
    return [*several(draw, shape, draw.size(1, 2), "int64"), [draw.tensor(shape, "int64")], *others[draw.op]]


@case("DeserializeSparse", "DeserializeManySparse")
def deserialize(draw):
    indices, values, shape = sparse(draw, draw.shape(2, 3))
    return [draw.raw.SerializeManySparse(sparse_indices=indices, sparse_values=values, sparse_shape=shape), "float32"]


@case("RaggedTensorToSparse")
def ragged_to_sparse(draw):
    splits, values = ragged(draw)
    return [[splits], values]


@case("RaggedRange")
def ragged_range(draw):
    rows = draw.size()
    return [draw.tensor(draw.choice([[], [rows]]), "int32") for _ in range(3)]


@case("RaggedGather")
def ragged_gather(draw):
    splits, values = ragged(draw)
    shape = draw.shape(1, 2)
    return [[splits], values, draw.fed(np.zeros(shape, "int32")), len(shape)]


@case("RaggedTensorToTensor")
def ragged_to_dense(draw):
    rows, row = draw.size(), draw.shape(0, 2)
    shape = draw.partial_shape_tensor([rows, draw.size(), *row], "int64")
    splits = draw.ints(range(rows + 1), "int64")
    return [shape, draw.tensor([rows, *row]), 0.0, [splits], ["ROW_SPLITS"]]
