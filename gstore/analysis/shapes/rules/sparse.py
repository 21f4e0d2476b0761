"""Sparse tensors, which are indices, values and a dense shape, and ragged ones, which are splits and values."""

from gstore.analysis.shapes import shape_info, small
from gstore.analysis.shapes.operation import Operation, rule
from gstore.analysis.shapes.shape_info import ShapeInfo, Size

_VECTOR = ShapeInfo((None,))


def _sparse(count: Size, rank: Size) -> list[ShapeInfo]:
    return [ShapeInfo((count, rank)), ShapeInfo((count,)), ShapeInfo((rank,))]


def _agreed(*sizes: Size) -> Size:
    """A size that several inputs have in common."""
    return next((size for size in sizes if size is not None), None)


def _rank(indices: ShapeInfo, dense_shape: ShapeInfo) -> Size:
    return _agreed(small.size_at(indices, 1), small.size_at(dense_shape, 0))


def _count(indices: ShapeInfo, values: ShapeInfo) -> Size:
    return _agreed(small.size_at(indices, 0), small.size_at(values, 0))


@rule("SparseToDense")
def to_dense(node: Operation) -> ShapeInfo:
    return ShapeInfo(small.vector(node.inputs[1]))


@rule("SparseReshape")
def reshape(node: Operation) -> list[ShapeInfo]:
    indices, _, target = node.inputs
    rank = small.size_at(target, 0)
    return [ShapeInfo((small.size_at(indices, 0), rank)), ShapeInfo((rank,))]


@rule("SparseReorder")
def reorder(node: Operation) -> list[ShapeInfo]:
    indices, values, dense_shape = node.inputs
    return _sparse(_count(indices, values), _rank(indices, dense_shape))[:2]


@rule("SparseFillEmptyRows")
def fill_empty_rows(node: Operation) -> list[ShapeInfo]:
    indices, values, dense_shape, _ = node.inputs
    rows = dense_shape.values[0] if dense_shape.values else None
    return [*_sparse(None, _rank(indices, dense_shape))[:2], ShapeInfo((rows,)), ShapeInfo((_count(indices, values),))]


@rule("SparseFillEmptyRowsGrad")
def fill_empty_rows_gradient(node: Operation) -> list[ShapeInfo]:
    return [ShapeInfo((small.size_at(node.inputs[0], 0),)), ShapeInfo(())]


@rule("SparseSlice", "SparseAdd")
def of_same_rank(node: Operation) -> list[ShapeInfo]:
    return _sparse(None, _rank(node.inputs[0], node.inputs[2]))


@rule("SparseSplit")
def split(node: Operation) -> list[ShapeInfo]:
    _, indices, _, dense_shape = node.inputs
    return [fact for fact in _sparse(None, _rank(indices, dense_shape)) for _ in range(node.output_count // 3)]


@rule("SparseConcat")
def concat(node: Operation) -> list[ShapeInfo]:
    parts = len(node.inputs) // 3
    indices, values, shapes = (node.inputs[each * parts : (each + 1) * parts] for each in range(3))
    return _sparse(small.total(*map(_count, indices, values)), _agreed(*map(_rank, indices, shapes)))


@rule("SparseCross", "SparseCrossV2", "SparseCrossHashed")
def cross(node: Operation) -> list[ShapeInfo]:
    return _sparse(None, 2)


@rule("SparseSoftmax", "SparseDenseCwiseAdd", "SparseDenseCwiseMul", "SparseDenseCwiseDiv")
def new_values(node: Operation) -> ShapeInfo:
    return ShapeInfo((_count(*node.inputs[:2]),))


@rule("SparseTensorDenseAdd")
def add_to_dense(node: Operation) -> ShapeInfo:
    return ShapeInfo(shape_info.merged(small.vector(node.inputs[2]), node.inputs[3].dims))


@rule("SerializeSparse")
def serialize(node: Operation) -> ShapeInfo:
    return ShapeInfo((3,))


@rule("SerializeManySparse")
def serialize_rows(node: Operation) -> ShapeInfo:
    return ShapeInfo((None, 3))


@rule("DeserializeSparse", "DeserializeManySparse")
def any_sparse(node: Operation) -> list[ShapeInfo]:
    return _sparse(None, None)


@rule("RaggedTensorToSparse")
def ragged_to_sparse(node: Operation) -> list[ShapeInfo]:
    *splits, values = node.inputs
    return _sparse(values.elements, small.total(len(splits), values.rank))


@rule("RaggedRange")
def ragged_range(node: Operation) -> list[ShapeInfo]:
    all_scalars = all(each.dims == () for each in node.inputs)
    rows = 1 if all_scalars else _agreed(*(small.size_at(each, 0) for each in node.inputs))
    return [ShapeInfo((small.total(rows, 1),)), _VECTOR]


@rule("RaggedGather")
def ragged_gather(node: Operation) -> list[ShapeInfo]:
    values = node.inputs[-2].dims
    return [_VECTOR] * (node.output_count - 1) + [ShapeInfo((None, *values[1:]) if values else None)]


@rule("RaggedTensorToTensor")
def ragged_to_dense(node: Operation) -> ShapeInfo:
    asked = small.partial_shape(node.inputs[0])
    partitions = list(node.attrs["row_partition_types"].list.s) if "row_partition_types" in node.attrs else []
    ragged_rank = len(partitions) - partitions.count(b"FIRST_DIM_SIZE")
    values = node.inputs[1].dims
    implied = (*(None,) * (ragged_rank + 1), *values[1:]) if values else None
    return ShapeInfo(shape_info.merged(asked, implied) if shape_info.fit(asked, implied) else None)
