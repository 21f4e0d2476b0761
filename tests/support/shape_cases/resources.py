"""Cases for variables, checkpoints, tables, queues, readers and datasets."""

import inspect

import numpy as np

from shape_cases import case, worked

for _op in ("TFRecordReader", "TextLineReader", "FixedLengthRecordReader", "IdentityReader"):
    worked(_op, [], ["[2]"])


def ones(shape):
    return np.ones(shape, "float32")


@case("VarHandleOp", "ReadVariableOp", "VarIsInitializedOp", "VariableShape")
def resource_variable(draw):
    handle = draw.variable(ones(draw.shape()))
    draw.raw.ReadVariableOp(resource=handle, dtype="float32")
    draw.raw.VarIsInitializedOp(resource=handle)
    draw.reveal(draw.raw.VariableShape(input=handle))


@case("AssignVariableOp", "AssignAddVariableOp", "AssignSubVariableOp")
def assign_to_handle(draw):
    shape = draw.shape()
    return [draw.variable(ones(shape)), draw.tensor(shape)]


@case("Save", "SaveSlices", "SaveV2", runs=False)
def save(draw):
    tensors = [draw.tensor(draw.shape()) for _ in range(draw.size())]
    slices = [] if draw.op == "Save" else [[""] * len(tensors)]
    return ["checkpoint", ["name"] * len(tensors), *slices, tensors]


@case("Variable", "VariableV2", "IsVariableInitialized", runs=False)
def variable(draw):
    make = draw.raw.Variable if draw.op == "Variable" else draw.raw.VariableV2
    draw.raw.IsVariableInitialized(ref=make(shape=draw.partial(draw.shape()), dtype="float32"))


@case("Assign", "AssignAdd", "AssignSub")
def assign(draw):
    shape = draw.shape()
    return [draw.variable(ones(shape), is_resource=False), draw.tensor(shape)]


@case("Assign", runs=False)
def assign_another_shape(draw):
    return [draw.raw.VariableV2(shape=draw.shape(), dtype="float32"), draw.tensor(draw.shape()), False]


@case("TemporaryVariable", "DestroyTemporaryVariable", runs=False)
def temporary(draw):
    reference = draw.raw.TemporaryVariable(shape=draw.shape(), dtype="float32", var_name="sum")
    draw.raw.DestroyTemporaryVariable(ref=reference, var_name="sum")


@case("CountUpTo", "ResourceCountUpTo")
def count(draw):
    counter = draw.variable(np.int32(0), is_resource=draw.op == "ResourceCountUpTo")
    return [counter, draw.size(), *(["int32"] if draw.op == "ResourceCountUpTo" else [])]


@case("ImmutableConst", "FakeParam", "InfeedDequeue", "OutfeedDequeue", runs=False)
def declared(draw):
    return ["float32", draw.shape(), *(["region"] if draw.op == "ImmutableConst" else [])]


@case("RestoreV2", runs=False)
def restore(draw):
    def part():
        shape = draw.shape(1)
        extents = [draw.choice(["-", f"0,{draw.size(1, size)}"]) for size in shape]
        return " ".join([*map(str, shape), ":".join(extents)])

    parts = [part() if draw.flag() else "" for _ in range(draw.size())]
    return ["checkpoint", ["name"] * len(parts), parts, ["float32"] * len(parts)]


@case("IteratorGetNext", "IteratorGetNextSync", "OptionalGetValue", runs=False)
def declared_outputs(draw):
    shapes = [draw.partial(draw.shape()) for _ in range(draw.size())]
    handle = draw.tf.compat.v1.placeholder("variant" if draw.op == "OptionalGetValue" else "resource", [])
    return [handle, ["float32"] * len(shapes), shapes]


@case("OptionalFromValue", "TensorDataset", "TensorSliceDataset", runs=False)
def components(draw):
    shape = draw.shape(1)
    return [[draw.tensor(shape)], *([[shape]] if draw.op != "OptionalFromValue" else [])]


@case("OneShotIterator", "MapDataset", "ParallelMapDataset", "ParallelMapDatasetV2", runs=False)
@case("FlatMapDataset", "FilterDataset", "InterleaveDataset", runs=False)
@case("RangeDataset", "TFRecordDataset", "TextLineDataset", "ZipDataset", "BatchDataset", "BatchDatasetV2", runs=False)
@case("PaddedBatchDataset", "PaddedBatchDatasetV2", "PrefetchDataset", "RepeatDataset", "ShuffleDataset", runs=False)
@case("ShuffleDatasetV3", "TakeDataset", "SkipDataset", "CacheDataset", "OptimizeDataset", "ModelDataset", runs=False)
@case("OptionsDataset", "ShardDataset", "OptionalNone", "OptionalHasValue", "IteratorGetNextAsOptional", runs=False)
@case("Iterator", "IteratorV2", "AnonymousIterator", "AnonymousIteratorV2", "AnonymousIteratorV3", runs=False)
@case("IteratorToStringHandle", "IteratorFromStringHandle", "IteratorFromStringHandleV2", runs=False)
@case("HashTable", "MutableHashTable", "MutableHashTableOfTensors", "MutableDenseHashTable", runs=False)
@case("HashTableV2", "MutableHashTableV2", "MutableHashTableOfTensorsV2", "MutableDenseHashTableV2", runs=False)
@case("AnonymousHashTable", "LookupTableSize", "LookupTableSizeV2", "MutexV2", "MutexLock", runs=False)
@case("FIFOQueue", "PaddingFIFOQueue", "RandomShuffleQueue", "PriorityQueue", runs=False)
@case("FIFOQueueV2", "PaddingFIFOQueueV2", "RandomShuffleQueueV2", "PriorityQueueV2", runs=False)
@case("QueueSize", "QueueSizeV2", "QueueIsClosed", "QueueIsClosedV2", runs=False)
@case("TFRecordReaderV2", "TextLineReaderV2", "WholeFileReaderV2", "FixedLengthRecordReaderV2", runs=False)
@case("IdentityReaderV2", "ReaderRead", "ReaderReadV2", "ReaderReadUpTo", "ReaderReadUpToV2", runs=False)
@case("Timestamp", "MatchingFiles", "ReadFile", "WholeFileReader", "SummaryWriter", runs=False)
def of_fixed_shape(draw):
    """These ops give the same shapes whatever they are given, so each argument is made from its name or type."""
    tf = draw.tf
    definition = tf.compat.v1.get_default_graph().op_def_for_type(draw.op)
    inputs = {each.name: each for each in definition.input_arg}
    function = tf.function(lambda: 0).get_concrete_function() if "func" in {a.type for a in definition.attr} else None
    by_name = {
        **dict.fromkeys(["f", "predicate", "dataset_factory"], function),
        **dict.fromkeys(["output_types", "component_types"], ("int64",)),
        **dict.fromkeys(["output_shapes", "shapes"], (draw.shape(),)),
        **dict.fromkeys(["key_dtype", "value_dtype"], "int64"),
        **dict.fromkeys(["shared_name", "container", "serialized_options"], ""),
        "record_bytes": draw.size(),
    }

    def argument(name):
        if name not in inputs:
            return by_name[name]
        wanted = inputs[name]
        if wanted.is_ref:
            return draw.raw.VariableV2(shape=[2], dtype="string")
        tensor = tf.compat.v1.placeholder(wanted.type or "int64", draw.partial([]))
        return [tensor] if wanted.number_attr or wanted.type_list_attr else tensor

    parameters = inspect.signature(getattr(draw.raw, draw.op)).parameters.values()
    return {each.name: argument(each.name) for each in parameters if each.default is each.empty}
