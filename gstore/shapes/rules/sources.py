"""Constants, placeholders, and ops that hand a tensor on as it is."""

from gstore.core import attr_sets, elements, tensor
from gstore.errors import Error
from gstore.shapes import facts
from gstore.shapes.facts import MOST_VALUES, UNKNOWN, Fact
from gstore.shapes.operation import Operation, rule
from gstore.values import DType

_LAST_PRODUCER_WITHOUT_UNKNOWN_RANK = 21  # up to here, a placeholder's empty shape meant any shape


@rule("Const", "HostConst")
def constant(node: Operation) -> Fact:
    value = node.tensor("value")
    fact = Fact(facts.from_proto(value.tensor_shape))
    layout = elements.LAYOUTS.get(DType(value.dtype))
    is_whole = layout is not None and layout.kind in ("int", "uint", "bool")
    is_small = fact.elements is not None and fact.elements <= MOST_VALUES
    if not (is_whole and is_small) or isinstance(node.stored.get("value"), attr_sets.Large):
        return fact
    try:
        return facts.with_values(fact.dims, map(int, tensor.to_array(value).flat))
    except Error:  # a damaged constant, which `check` reports
        return fact


@rule("Placeholder")
def placeholder(node: Operation) -> Fact:
    dims = node.shape("shape")
    means_any = dims == () and node.producer <= _LAST_PRODUCER_WITHOUT_UNKNOWN_RANK
    return UNKNOWN if means_any else Fact(dims)


@rule("PlaceholderV2", "PlaceholderWithDefault")
def fed(node: Operation) -> Fact:
    return Fact(node.shape("shape"))


@rule("Identity", "RefIdentity", "StopGradient", "PreventGradient", "Snapshot")
@rule("Enter", "RefEnter", "Exit", "RefExit", "NextIteration", "RefNextIteration", "LoopCond", "Switch", "RefSwitch")
def unchanged(node: Operation) -> Fact:
    return node.inputs[0]


@rule("IdentityN")
def each_unchanged(node: Operation) -> tuple[Fact, ...]:
    return node.inputs
