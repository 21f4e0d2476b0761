# Written by scripts/extract_tensorflow_data.py.
# Extracted from TensorFlow 2.22.1. Copyright The TensorFlow Authors, Apache License 2.0.
from typing import Any

from google.protobuf.internal.containers import MessageMap, ScalarMap
from google.protobuf.internal.containers import RepeatedCompositeFieldContainer as _Messages
from google.protobuf.internal.containers import RepeatedScalarFieldContainer as _Scalars
from google.protobuf.message import Message

__all__ = ["AttrValue", "GraphDef", "MetaGraphDef", "NodeDef", "SavedModel"]

class _Message(Message):
    def __init__(self, **fields: Any) -> None: ...

class TensorShapeProto(_Message):
    class Dim(_Message):
        size: int
        name: str
    dim: _Messages[TensorShapeProto.Dim]
    unknown_rank: bool

class SerializedDType(_Message):
    datatype: int

class ResourceHandleProto(_Message):
    class DtypeAndShape(_Message):
        dtype: int
        shape: TensorShapeProto
    device: str
    container: str
    name: str
    hash_code: int
    maybe_type_name: str
    dtypes_and_shapes: _Messages[ResourceHandleProto.DtypeAndShape]

class TensorProto(_Message):
    dtype: int
    tensor_shape: TensorShapeProto
    version_number: int
    tensor_content: bytes
    half_val: _Scalars[int]
    float_val: _Scalars[float]
    double_val: _Scalars[float]
    int_val: _Scalars[int]
    string_val: _Scalars[bytes]
    scomplex_val: _Scalars[float]
    int64_val: _Scalars[int]
    bool_val: _Scalars[bool]
    dcomplex_val: _Scalars[float]
    resource_handle_val: _Messages[ResourceHandleProto]
    variant_val: _Messages[VariantTensorDataProto]
    uint32_val: _Scalars[int]
    uint64_val: _Scalars[int]
    float8_val: bytes

class VariantTensorDataProto(_Message):
    type_name: str
    metadata: bytes
    tensors: _Messages[TensorProto]

class AttrValue(_Message):
    class ListValue(_Message):
        s: _Scalars[bytes]
        i: _Scalars[int]
        f: _Scalars[float]
        b: _Scalars[bool]
        type: _Scalars[int]
        shape: _Messages[TensorShapeProto]
        tensor: _Messages[TensorProto]
        func: _Messages[NameAttrList]
    s: bytes
    i: int
    f: float
    b: bool
    type: int
    shape: TensorShapeProto
    tensor: TensorProto
    list: AttrValue.ListValue
    func: NameAttrList
    placeholder: str

class NameAttrList(_Message):
    name: str
    attr: MessageMap[str, AttrValue]

class FullTypeDef(_Message):
    type_id: int
    args: _Messages[FullTypeDef]
    s: str
    i: int

class NodeDef(_Message):
    class ExperimentalDebugInfo(_Message):
        original_node_names: _Scalars[str]
        original_func_names: _Scalars[str]
    name: str
    op: str
    input: _Scalars[str]
    device: str
    attr: MessageMap[str, AttrValue]
    experimental_debug_info: NodeDef.ExperimentalDebugInfo
    experimental_type: FullTypeDef

class OpDef(_Message):
    class ArgDef(_Message):
        name: str
        description: str
        type: int
        type_attr: str
        number_attr: str
        type_list_attr: str
        handle_data: _Messages[ResourceHandleProto.DtypeAndShape]
        is_ref: bool
        experimental_full_type: FullTypeDef
    class AttrDef(_Message):
        name: str
        type: str
        default_value: AttrValue
        description: str
        has_minimum: bool
        minimum: int
        allowed_values: AttrValue
    name: str
    input_arg: _Messages[OpDef.ArgDef]
    output_arg: _Messages[OpDef.ArgDef]
    control_output: _Scalars[str]
    attr: _Messages[OpDef.AttrDef]
    deprecation: OpDeprecation
    summary: str
    description: str
    is_commutative: bool
    is_aggregate: bool
    is_stateful: bool
    allows_uninitialized_input: bool
    is_distributed_communication: bool

class OpDeprecation(_Message):
    version: int
    explanation: str

class OpList(_Message):
    op: _Messages[OpDef]

class FunctionDefLibrary(_Message):
    function: _Messages[FunctionDef]
    gradient: _Messages[GradientDef]
    registered_gradients: _Messages[RegisteredGradient]

class FunctionDef(_Message):
    class ArgAttrs(_Message):
        attr: MessageMap[str, AttrValue]
    signature: OpDef
    attr: MessageMap[str, AttrValue]
    arg_attr: MessageMap[int, FunctionDef.ArgAttrs]
    resource_arg_unique_id: ScalarMap[int, int]
    node_def: _Messages[NodeDef]
    ret: ScalarMap[str, str]
    control_ret: ScalarMap[str, str]

class GradientDef(_Message):
    function_name: str
    gradient_func: str

class RegisteredGradient(_Message):
    gradient_func: str
    registered_op_type: str

class GraphDebugInfo(_Message):
    class FileLineCol(_Message):
        file_index: int
        line: int
        col: int
        func: str
        code: str
    class StackTrace(_Message):
        file_line_cols: _Messages[GraphDebugInfo.FileLineCol]
        frame_id: _Scalars[int]
    files: _Scalars[str]
    frames_by_id: MessageMap[int, GraphDebugInfo.FileLineCol]
    traces_by_id: MessageMap[int, GraphDebugInfo.StackTrace]
    traces: MessageMap[str, GraphDebugInfo.StackTrace]
    name_to_trace_id: ScalarMap[str, int]

class VersionDef(_Message):
    producer: int
    min_consumer: int
    bad_consumers: _Scalars[int]

class GraphDef(_Message):
    node: _Messages[NodeDef]
    versions: VersionDef
    version: int
    library: FunctionDefLibrary
    debug_info: GraphDebugInfo

class VariableDef(_Message):
    variable_name: str
    initial_value_name: str
    initializer_name: str
    snapshot_name: str
    save_slice_info_def: SaveSliceInfoDef
    is_resource: bool
    trainable: bool
    synchronization: int
    aggregation: int

class SaveSliceInfoDef(_Message):
    full_name: str
    full_shape: _Scalars[int]
    var_offset: _Scalars[int]
    var_shape: _Scalars[int]

class StructuredValue(_Message):
    none_value: NoneValue
    float64_value: float
    int64_value: int
    string_value: str
    bool_value: bool
    tensor_shape_value: TensorShapeProto
    tensor_dtype_value: int
    tensor_spec_value: TensorSpecProto
    type_spec_value: TypeSpecProto
    bounded_tensor_spec_value: BoundedTensorSpecProto
    list_value: ListValue
    tuple_value: TupleValue
    dict_value: DictValue
    named_tuple_value: NamedTupleValue
    tensor_value: TensorProto
    numpy_value: TensorProto

class NoneValue(_Message): ...

class ListValue(_Message):
    values: _Messages[StructuredValue]

class TupleValue(_Message):
    values: _Messages[StructuredValue]

class DictValue(_Message):
    fields: MessageMap[str, StructuredValue]

class PairValue(_Message):
    key: str
    value: StructuredValue

class NamedTupleValue(_Message):
    name: str
    values: _Messages[PairValue]

class TensorSpecProto(_Message):
    name: str
    shape: TensorShapeProto
    dtype: int

class BoundedTensorSpecProto(_Message):
    name: str
    shape: TensorShapeProto
    dtype: int
    minimum: TensorProto
    maximum: TensorProto

class TypeSpecProto(_Message):
    type_spec_class: int
    type_state: StructuredValue
    type_spec_class_name: str
    num_flat_components: int

class TrackableObjectGraph(_Message):
    class TrackableObject(_Message):
        class ObjectReference(_Message):
            node_id: int
            local_name: str
        class SerializedTensor(_Message):
            name: str
            full_name: str
            checkpoint_key: str
        class SlotVariableReference(_Message):
            original_variable_node_id: int
            slot_name: str
            slot_variable_node_id: int
        children: _Messages[TrackableObjectGraph.TrackableObject.ObjectReference]
        attributes: _Messages[TrackableObjectGraph.TrackableObject.SerializedTensor]
        slot_variables: _Messages[TrackableObjectGraph.TrackableObject.SlotVariableReference]
        registered_saver: RegisteredSaver
        has_checkpoint_values: Any
    nodes: _Messages[TrackableObjectGraph.TrackableObject]

class RegisteredSaver(_Message):
    name: str
    object_name: str

class SavedObjectGraph(_Message):
    nodes: _Messages[SavedObject]
    concrete_functions: MessageMap[str, SavedConcreteFunction]

class SavedObject(_Message):
    children: _Messages[TrackableObjectGraph.TrackableObject.ObjectReference]
    dependencies: _Messages[TrackableObjectGraph.TrackableObject.ObjectReference]
    slot_variables: _Messages[TrackableObjectGraph.TrackableObject.SlotVariableReference]
    user_object: SavedUserObject
    asset: SavedAsset
    function: SavedFunction
    variable: SavedVariable
    bare_concrete_function: SavedBareConcreteFunction
    constant: SavedConstant
    resource: SavedResource
    captured_tensor: CapturedTensor
    saveable_objects: MessageMap[str, SaveableObject]
    registered_name: str
    serialized_user_proto: Any
    registered_saver: str

class SavedUserObject(_Message):
    identifier: str
    version: VersionDef
    metadata: str

class SavedAsset(_Message):
    asset_file_def_index: int

class SavedFunction(_Message):
    concrete_functions: _Scalars[str]
    function_spec: FunctionSpec

class CapturedTensor(_Message):
    name: str
    concrete_function: str

class SavedConcreteFunction(_Message):
    bound_inputs: _Scalars[int]
    canonicalized_input_signature: StructuredValue
    output_signature: StructuredValue

class SavedBareConcreteFunction(_Message):
    concrete_function_name: str
    argument_keywords: _Scalars[str]
    allowed_positional_arguments: int
    function_spec: FunctionSpec

class SavedConstant(_Message):
    operation: str

class SavedVariable(_Message):
    dtype: int
    shape: TensorShapeProto
    trainable: bool
    synchronization: int
    aggregation: int
    name: str
    device: str
    experimental_distributed_variable_components: _Messages[SavedVariable]

class FunctionSpec(_Message):
    fullargspec: StructuredValue
    is_method: bool
    input_signature: StructuredValue
    jit_compile: int

class SavedResource(_Message):
    device: str

class SaveableObject(_Message):
    save_function: int
    restore_function: int

class SaverDef(_Message):
    filename_tensor_name: str
    save_tensor_name: str
    restore_op_name: str
    max_to_keep: int
    sharded: bool
    keep_checkpoint_every_n_hours: float
    version: int

class MetaGraphDef(_Message):
    class MetaInfoDef(_Message):
        meta_graph_version: str
        stripped_op_list: OpList
        any_info: Any
        tags: _Scalars[str]
        tensorflow_version: str
        tensorflow_git_version: str
        stripped_default_attrs: bool
        function_aliases: ScalarMap[str, str]
    meta_info_def: MetaGraphDef.MetaInfoDef
    graph_def: GraphDef
    saver_def: SaverDef
    collection_def: MessageMap[str, CollectionDef]
    signature_def: MessageMap[str, SignatureDef]
    asset_file_def: _Messages[AssetFileDef]
    object_graph_def: SavedObjectGraph

class CollectionDef(_Message):
    class NodeList(_Message):
        value: _Scalars[str]
    class BytesList(_Message):
        value: _Scalars[bytes]
    class Int64List(_Message):
        value: _Scalars[int]
    class FloatList(_Message):
        value: _Scalars[float]
    class AnyList(_Message):
        value: _Messages[Any]
    node_list: CollectionDef.NodeList
    bytes_list: CollectionDef.BytesList
    int64_list: CollectionDef.Int64List
    float_list: CollectionDef.FloatList
    any_list: CollectionDef.AnyList

class TensorInfo(_Message):
    class CooSparse(_Message):
        values_tensor_name: str
        indices_tensor_name: str
        dense_shape_tensor_name: str
    class CompositeTensor(_Message):
        type_spec: TypeSpecProto
        components: _Messages[TensorInfo]
    name: str
    coo_sparse: TensorInfo.CooSparse
    composite_tensor: TensorInfo.CompositeTensor
    dtype: int
    tensor_shape: TensorShapeProto

class SignatureDef(_Message):
    inputs: MessageMap[str, TensorInfo]
    outputs: MessageMap[str, TensorInfo]
    method_name: str
    defaults: MessageMap[str, TensorProto]

class AssetFileDef(_Message):
    tensor_info: TensorInfo
    filename: str

class SavedModel(_Message):
    saved_model_schema_version: int
    meta_graphs: _Messages[MetaGraphDef]

class ValuesDef(_Message):
    values: _Scalars[str]
    external_values: ScalarMap[str, str]

class ControlFlowContextDef(_Message):
    cond_ctxt: CondContextDef
    while_ctxt: WhileContextDef

class CondContextDef(_Message):
    context_name: str
    pred_name: str
    pivot_name: str
    branch: int
    values_def: ValuesDef
    nested_contexts: _Messages[ControlFlowContextDef]

class WhileContextDef(_Message):
    context_name: str
    parallel_iterations: int
    back_prop: bool
    swap_memory: bool
    pivot_name: str
    pivot_for_pred_name: str
    pivot_for_body_name: str
    loop_exit_names: _Scalars[str]
    loop_enter_names: _Scalars[str]
    values_def: ValuesDef
    maximum_iterations_name: str
    nested_contexts: _Messages[ControlFlowContextDef]

class QueueRunnerDef(_Message):
    queue_name: str
    enqueue_op_name: _Scalars[str]
    close_op_name: str
    cancel_op_name: str
    queue_closed_exception_types: _Scalars[int]

class KernelDef(_Message):
    class AttrConstraint(_Message):
        name: str
        allowed_values: AttrValue
    op: str
    device_type: str
    constraint: _Messages[KernelDef.AttrConstraint]
    host_memory_arg: _Scalars[str]
    label: str
    priority: int

class KernelList(_Message):
    kernel: _Messages[KernelDef]

class TensorSliceProto(_Message):
    class Extent(_Message):
        start: int
        length: int
    extent: _Messages[TensorSliceProto.Extent]

class BundleHeaderProto(_Message):
    num_shards: int
    endianness: int
    version: VersionDef

class BundleEntryProto(_Message):
    dtype: int
    shape: TensorShapeProto
    shard_id: int
    offset: int
    size: int
    crc32c: int
    slices: _Messages[TensorSliceProto]
