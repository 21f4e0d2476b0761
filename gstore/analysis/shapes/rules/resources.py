"""Variables, tables, queues, iterators, and other state that outlives a run."""

from gstore.analysis.shapes import shape_info
from gstore.analysis.shapes.constraints import variable_value
from gstore.analysis.shapes.operation import Operation, rule
from gstore.analysis.shapes.shape_info import SCALAR, UNKNOWN, Mismatch, ShapeInfo


@rule("VarHandleOp")
def variable_handle(node: Operation) -> ShapeInfo:
    """Infer VarHandleOp: a scalar handle that holds a value of the declared shape."""
    return ShapeInfo((), element=node.shape("shape"), variable_type=node.dtype("dtype"))


@rule("ReadVariableOp")
def read_variable(node: Operation) -> ShapeInfo:
    """Infer ReadVariableOp, which has the shape of what its handle holds."""
    return variable_value(node)


@rule("AssignVariableOp", "AssignAddVariableOp", "AssignSubVariableOp")
def assign_variable(node: Operation) -> list[ShapeInfo]:
    """Check that a value fits the variable that it is assigned or added to. These ops have no outputs."""
    variable, value = variable_value(node), node.inputs[1]
    if not shape_info.compatible(variable.dims, value.dims):
        raise Mismatch(f"the value {value} does not fit the variable {variable}")
    return []


@rule("Variable", "VariableV2")
def variable(node: Operation) -> ShapeInfo:
    """Infer a reference variable, which has its declared shape."""
    dims = node.shape("shape")
    means_any = dims == () and node.op == "Variable"  # this op predates unknown ranks, and writes one as []
    return UNKNOWN if means_any else ShapeInfo(dims)


@rule("Assign")
def assign(node: Operation) -> ShapeInfo:
    """Infer Assign, which is shaped like the new value.

    With `validate_shape`, the variable must have that shape too.
    """
    target, value = node.inputs
    return ShapeInfo(shape_info.merged(target.dims, value.dims) if node.flag("validate_shape") else value.dims)


@rule("AssignAdd", "AssignSub")
def assign_add(node: Operation) -> ShapeInfo:
    """Infer AssignAdd and AssignSub, whose variable, change and result all have one shape."""
    target, change = node.inputs
    return ShapeInfo(shape_info.merged(target.dims, change.dims))


@rule("DestroyTemporaryVariable")
def destroy_temporary_variable(node: Operation) -> ShapeInfo:
    """Infer DestroyTemporaryVariable, which is shaped like the variable."""
    return ShapeInfo(node.inputs[0].dims)


@rule("VarIsInitializedOp", "IsVariableInitialized", "CountUpTo", "ResourceCountUpTo", "MutexV2", "MutexLock")
@rule("HashTableV2", "MutableHashTableV2", "MutableHashTableOfTensorsV2", "MutableDenseHashTableV2")
@rule("AnonymousHashTable", "LookupTableSize", "LookupTableSizeV2")
@rule("FIFOQueueV2", "PaddingFIFOQueueV2", "RandomShuffleQueueV2", "PriorityQueueV2")
@rule("QueueSize", "QueueSizeV2", "QueueIsClosed", "QueueIsClosedV2")
@rule("TFRecordReaderV2", "TextLineReaderV2", "WholeFileReaderV2", "FixedLengthRecordReaderV2", "IdentityReaderV2")
@rule("ReaderRead", "ReaderReadV2", "StatelessRandomGetAlg", "Timestamp")
@rule("Iterator", "IteratorV2", "OneShotIterator", "AnonymousIterator", "AnonymousIteratorV2", "AnonymousIteratorV3")
@rule("IteratorToStringHandle", "IteratorFromStringHandle", "IteratorFromStringHandleV2", "IteratorGetNextAsOptional")
@rule("OptionalFromValue", "OptionalNone", "OptionalHasValue")
@rule("TensorDataset", "TensorSliceDataset", "RangeDataset", "TFRecordDataset", "TextLineDataset", "ZipDataset")
@rule("MapDataset", "ParallelMapDataset", "ParallelMapDatasetV2", "FlatMapDataset", "FilterDataset")
@rule("BatchDataset", "BatchDatasetV2", "PaddedBatchDataset", "PaddedBatchDatasetV2", "PrefetchDataset")
@rule("RepeatDataset", "ShuffleDataset", "ShuffleDatasetV3", "TakeDataset", "SkipDataset", "CacheDataset")
@rule("OptimizeDataset", "ModelDataset", "OptionsDataset", "InterleaveDataset", "ShardDataset")
def scalar(node: Operation) -> ShapeInfo:
    """Infer the ops whose outputs are all scalars: handles, datasets, sizes, flags and single records."""
    return SCALAR


@rule("HashTable", "MutableHashTable", "MutableHashTableOfTensors", "MutableDenseHashTable")
@rule("FIFOQueue", "PaddingFIFOQueue", "RandomShuffleQueue", "PriorityQueue")
@rule("TFRecordReader", "TextLineReader", "WholeFileReader", "FixedLengthRecordReader", "IdentityReader")
def named_resource(node: Operation) -> ShapeInfo:
    """Infer a table, queue or reader from before there were handles: a vector of a container and a name."""
    return ShapeInfo((2,))


@rule("ReaderReadUpTo", "ReaderReadUpToV2", "MatchingFiles", "ComputeAccidentalHits")
def vectors(node: Operation) -> ShapeInfo:
    """Infer the ops whose outputs are all vectors of unknown length."""
    return ShapeInfo((None,))


@rule("IteratorGetNext", "IteratorGetNextSync", "OptionalGetValue")
def declared_outputs(node: Operation) -> list[ShapeInfo]:
    """Infer the value of an iterator or an optional, whose shapes are in its `output_shapes` attribute."""
    return list(map(ShapeInfo, node.shapes("output_shapes")))
