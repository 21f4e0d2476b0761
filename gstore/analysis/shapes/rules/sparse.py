"""Sparse tensors, which are indices, values and a dense shape, and ragged ones, which are splits and values."""

from gstore.analysis.shapes import shape_info, shape_math
from gstore.analysis.shapes.operation import Operation, rule
from gstore.analysis.shapes.shape_info import ShapeInfo, Size

_VECTOR = ShapeInfo((None,))


def _sparse(count: Size, rank: Size) -> list[ShapeInfo]:
    """Return the indices, values and dense shape of a sparse tensor with `count` values and this rank."""
    return [ShapeInfo((count, rank)), ShapeInfo((count,)), ShapeInfo((rank,))]


def _first_known(*sizes: Size) -> Size:
    """Return the first known one of several sizes that should be equal, or None."""
    return next((size for size in sizes if size is not None), None)


def _rank(indices: ShapeInfo, dense_shape: ShapeInfo) -> Size:
    """Return a sparse tensor's rank, from its indices or its dense shape."""
    return _first_known(shape_math.size_at(indices, 1), shape_math.size_at(dense_shape, 0))


def _count(indices: ShapeInfo, values: ShapeInfo) -> Size:
    """Return a sparse tensor's number of values, from its indices or its values."""
    return _first_known(shape_math.size_at(indices, 0), shape_math.size_at(values, 0))


@rule("SparseToDense")
def to_dense(node: Operation) -> ShapeInfo:
    """Infer SparseToDense, whose shape is listed in its second input."""
    return ShapeInfo(shape_math.vector_values(node.inputs[1]))


@rule("SparseReshape")
def reshape(node: Operation) -> list[ShapeInfo]:
    """Infer SparseReshape: as many indices as before, and a dense shape, both of the new rank."""
    indices, _, target = node.inputs
    rank = shape_math.size_at(target, 0)
    return [ShapeInfo((shape_math.size_at(indices, 0), rank)), ShapeInfo((rank,))]


@rule("SparseReorder")
def reorder(node: Operation) -> list[ShapeInfo]:
    """Infer SparseReorder, whose indices and values keep their shapes."""
    indices, values, dense_shape = node.inputs
    return _sparse(_count(indices, values), _rank(indices, dense_shape))[:2]


@rule("SparseFillEmptyRows")
def fill_empty_rows(node: Operation) -> list[ShapeInfo]:
    """Infer SparseFillEmptyRows: new indices and values, a flag for each row, and a position for each old value."""
    indices, values, dense_shape, _ = node.inputs
    rows = dense_shape.values[0] if dense_shape.values else None
    new_indices, new_values, _ = _sparse(None, _rank(indices, dense_shape))
    return [new_indices, new_values, ShapeInfo((rows,)), ShapeInfo((_count(indices, values),))]


@rule("SparseFillEmptyRowsGrad")
def fill_empty_rows_gradient(node: Operation) -> list[ShapeInfo]:
    """Infer SparseFillEmptyRowsGrad: a gradient for each old value, and a scalar one for the default."""
    return [ShapeInfo((shape_math.size_at(node.inputs[0], 0),)), ShapeInfo(())]


@rule("SparseSlice", "SparseAdd")
def of_same_rank(node: Operation) -> list[ShapeInfo]:
    """Infer SparseSlice and SparseAdd, which give a sparse tensor of the same rank with an unknown number of values."""
    return _sparse(None, _rank(node.inputs[0], node.inputs[2]))


@rule("SparseSplit")
def split(node: Operation) -> list[ShapeInfo]:
    """Infer SparseSplit: the indices of all parts, then their values, then their dense shapes, all of the same rank."""
    _, indices, _, dense_shape = node.inputs
    parts = node.output_count // 3
    part_indices, part_values, part_shape = _sparse(None, _rank(indices, dense_shape))
    return [part_indices] * parts + [part_values] * parts + [part_shape] * parts


@rule("SparseConcat")
def concat(node: Operation) -> list[ShapeInfo]:
    """Infer SparseConcat, a sparse tensor of the same rank with the values of all its inputs."""
    parts = len(node.inputs) // 3
    indices, values, shapes = (node.inputs[each * parts : (each + 1) * parts] for each in range(3))
    return _sparse(shape_math.total(*map(_count, indices, values)), _first_known(*map(_rank, indices, shapes)))


@rule("SparseCross", "SparseCrossV2", "SparseCrossHashed")
def cross(node: Operation) -> list[ShapeInfo]:
    """Infer a feature cross, a sparse matrix with an unknown number of values."""
    return _sparse(None, 2)


@rule("SparseSoftmax", "SparseDenseCwiseAdd", "SparseDenseCwiseMul", "SparseDenseCwiseDiv")
def elementwise_values(node: Operation) -> ShapeInfo:
    """Infer an op such as SparseSoftmax, which gives a new value for each value of a sparse tensor."""
    return ShapeInfo((_count(*node.inputs[:2]),))


@rule("SparseTensorDenseAdd")
def add_to_dense(node: Operation) -> ShapeInfo:
    """Infer SparseTensorDenseAdd, which has the shape that its sparse and dense operands share."""
    return ShapeInfo(shape_info.merged(shape_math.vector_values(node.inputs[2]), node.inputs[3].dims))


@rule("SerializeSparse")
def serialize(node: Operation) -> ShapeInfo:
    """Infer SerializeSparse, a vector of the serialized indices, values and shape."""
    return ShapeInfo((3,))


@rule("SerializeManySparse")
def serialize_rows(node: Operation) -> ShapeInfo:
    """Infer SerializeManySparse, which gives three serialized tensors for each of an unknown number of rows."""
    return ShapeInfo((None, 3))


@rule("DeserializeSparse", "DeserializeManySparse")
def any_sparse(node: Operation) -> list[ShapeInfo]:
    """Infer deserialization, which gives a sparse tensor of unknown rank and number of values."""
    return _sparse(None, None)


@rule("RaggedTensorToSparse")
def ragged_to_sparse(node: Operation) -> list[ShapeInfo]:
    """Infer RaggedTensorToSparse, which keeps every value and adds an axis for each vector of splits."""
    *splits, values = node.inputs
    return _sparse(values.elements, shape_math.total(len(splits), values.rank))


@rule("RaggedRange")
def ragged_range(node: Operation) -> list[ShapeInfo]:
    """Infer RaggedRange: one more split than there are rows, and an unknown number of values."""
    all_scalars = all(each.dims == () for each in node.inputs)
    rows = 1 if all_scalars else _first_known(*(shape_math.size_at(each, 0) for each in node.inputs))
    return [ShapeInfo((shape_math.total(rows, 1),)), _VECTOR]


@rule("RaggedGather")
def ragged_gather(node: Operation) -> list[ShapeInfo]:
    """Infer RaggedGather: splits of unknown length, and values that keep all sizes but the first."""
    values = node.inputs[-2].dims
    return [_VECTOR] * (node.output_count - 1) + [ShapeInfo((None, *values[1:]) if values else None)]


@rule("RaggedTensorToTensor")
def ragged_to_dense(node: Operation) -> ShapeInfo:
    """Infer RaggedTensorToTensor, merging the shape that it asks for with what the partitions and values imply."""
    asked = shape_math.partial_shape(node.inputs[0])
    partitions = list(node.attrs["row_partition_types"].list.s) if "row_partition_types" in node.attrs else []
    ragged_rank = len(partitions) - partitions.count(b"FIRST_DIM_SIZE")
    values = node.inputs[1].dims
    implied = (*(None,) * (ragged_rank + 1), *values[1:]) if values else None
    return ShapeInfo(shape_info.merged(asked, implied) if shape_info.compatible(asked, implied) else None)
