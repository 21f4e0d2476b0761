"""Constants, placeholders, and ops that forward a tensor unchanged."""

from gstore.analysis.shapes import shape_info
from gstore.analysis.shapes.operation import Operation, rule
from gstore.analysis.shapes.rules import checkpoints
from gstore.analysis.shapes.shape_info import MOST_VALUES, SCALAR, UNKNOWN, Mismatch, ShapeInfo
from gstore.core import attr_sets, elements, tensor
from gstore.core.errors import Error
from gstore.core.values import DType

_LAST_PRODUCER_WITHOUT_UNKNOWN_RANK = 21  # up to here, a placeholder's empty shape meant any shape


@rule("Const", "HostConst")
def constant(node: Operation) -> ShapeInfo:
    """Infer a constant: its tensor's shape, with the values of small integers or the checkpoint slices that strings
    name.
    """
    value = node.tensor("value")
    info = ShapeInfo(shape_info.from_proto(value.tensor_shape))
    layout = elements.LAYOUTS.get(DType(value.dtype))
    is_integral = layout is not None and layout.kind in ("int", "uint", "bool")
    is_small = info.elements is not None and info.elements <= MOST_VALUES
    if layout is None or isinstance(node.stored.get("value"), attr_sets.Large):
        return info
    if value.dtype == DType.STRING and len(value.string_val) == info.elements:
        return info._replace(slices=checkpoints.slice_shapes(value.string_val))
    has_values = bool(value.tensor_content or getattr(value, layout.field))
    is_absent = node.lacks_weights and not has_values  # otherwise no values mean zeros
    if not (is_integral and is_small) or is_absent:
        return info
    try:
        return shape_info.with_values(info.dims, map(int, tensor.to_array(value).flat))
    except Error:  # a damaged constant, which `check` reports
        return info


@rule("Placeholder")
def placeholder(node: Operation) -> ShapeInfo:
    """Infer Placeholder, which has its declared shape. In an old graph, a declared scalar means any shape."""
    dims = node.shape("shape")
    means_any = dims == () and node.producer <= _LAST_PRODUCER_WITHOUT_UNKNOWN_RANK
    return UNKNOWN if means_any else ShapeInfo(dims)


@rule("_Arg")
def argument(node: Operation) -> ShapeInfo:
    """Infer _Arg, whose shape is unknown.

    In a function that TensorFlow dumped as a graph, it says what a handle holds.
    """
    held_types = node.attrs["_handle_dtypes"].list.type if "_handle_dtypes" in node.attrs else []
    variable_type = DType(held_types[0]) if held_types else None
    return ShapeInfo(element=next(iter(node.shapes("_handle_shapes")), None), variable_type=variable_type)


@rule("PlaceholderV2")
def placeholder_with_shape(node: Operation) -> ShapeInfo:
    """Infer PlaceholderV2, which has its declared shape."""
    return ShapeInfo(node.shape("shape"))


@rule("PlaceholderWithDefault")
def optional_input(node: Operation) -> ShapeInfo:
    """Infer PlaceholderWithDefault, which has its declared shape, since it can be fed. Its default must fit that."""
    declared = ShapeInfo(node.shape("shape"))
    [default] = node.inputs
    if not shape_info.compatible(declared.dims, default.dims):
        raise Mismatch(f"its default has the shape {default}, which does not fit its own shape {declared}")
    return declared


@rule("Identity", "RefIdentity", "StopGradient", "PreventGradient", "Snapshot")
@rule("Enter", "RefEnter", "Exit", "RefExit", "NextIteration", "RefNextIteration", "Switch", "RefSwitch")
def unchanged(node: Operation) -> ShapeInfo:
    """Infer an op such as Identity or Switch, whose outputs are all its first input, with its values."""
    return node.inputs[0]


@rule("LoopCond")
def loop_condition(node: Operation) -> ShapeInfo:
    """Infer LoopCond, which gives a scalar."""
    return SCALAR


@rule("IdentityN")
def each_unchanged(node: Operation) -> tuple[ShapeInfo, ...]:
    """Infer IdentityN, which gives each of its inputs, with their values."""
    return node.inputs
