"""Constants, placeholders, and ops that hand a tensor on as it is."""

from gstore.analysis.shapes import shape_info
from gstore.analysis.shapes.operation import Operation, rule
from gstore.analysis.shapes.rules import checkpoints
from gstore.analysis.shapes.shape_info import MOST_VALUES, SCALAR, UNKNOWN, ShapeInfo
from gstore.core import attr_sets, elements, tensor
from gstore.core.errors import Error
from gstore.core.values import DType

_LAST_PRODUCER_WITHOUT_UNKNOWN_RANK = 21  # up to here, a placeholder's empty shape meant any shape


@rule("Const", "HostConst")
def constant(node: Operation) -> ShapeInfo:
    value = node.tensor("value")
    fact = ShapeInfo(shape_info.from_proto(value.tensor_shape))
    layout = elements.LAYOUTS.get(DType(value.dtype))
    is_whole = layout is not None and layout.kind in ("int", "uint", "bool")
    is_small = fact.elements is not None and fact.elements <= MOST_VALUES
    if layout is None or isinstance(node.stored.get("value"), attr_sets.Large):
        return fact
    if value.dtype == DType.STRING and len(value.string_val) == fact.elements:
        return fact._replace(slices=checkpoints.slice_shapes(value.string_val))
    has_values = bool(value.tensor_content or getattr(value, layout.field))
    is_absent = node.lacks_weights and not has_values  # otherwise no values mean zeros
    if not (is_whole and is_small) or is_absent:
        return fact
    try:
        return shape_info.with_values(fact.dims, map(int, tensor.to_array(value).flat))
    except Error:  # a damaged constant, which `check` reports
        return fact


@rule("Placeholder")
def placeholder(node: Operation) -> ShapeInfo:
    dims = node.shape("shape")
    means_any = dims == () and node.producer <= _LAST_PRODUCER_WITHOUT_UNKNOWN_RANK
    return UNKNOWN if means_any else ShapeInfo(dims)


@rule("_Arg")
def argument(node: Operation) -> ShapeInfo:
    """A function's body that TensorFlow dumped as a graph notes what each of its handles holds."""
    return ShapeInfo(element=next(iter(node.shapes("_handle_shapes")), None))


@rule("PlaceholderV2", "PlaceholderWithDefault")
def fed(node: Operation) -> ShapeInfo:
    return ShapeInfo(node.shape("shape"))


@rule("Identity", "RefIdentity", "StopGradient", "PreventGradient", "Snapshot")
@rule("Enter", "RefEnter", "Exit", "RefExit", "NextIteration", "RefNextIteration", "Switch", "RefSwitch")
def unchanged(node: Operation) -> ShapeInfo:
    return node.inputs[0]


@rule("LoopCond")
def loop_condition(node: Operation) -> ShapeInfo:
    return SCALAR


@rule("IdentityN")
def each_unchanged(node: Operation) -> tuple[ShapeInfo, ...]:
    return node.inputs
