"""Ops that work on each element by itself, with or without broadcasting."""

from functools import reduce

from gstore.analysis.shapes import shape_info, small
from gstore.analysis.shapes.demands import broadcast, same_size
from gstore.analysis.shapes.operation import Operation, rule
from gstore.analysis.shapes.rules import arithmetic
from gstore.analysis.shapes.shape_info import UNKNOWN, Dims, ShapeInfo
from gstore.core.values import DType


@rule("Acos", "Acosh", "Asin", "Asinh", "Atan", "Atanh", "Cos", "Cosh", "Sin", "Sinh", "Tan", "Tanh")
@rule("Ceil", "Floor", "Rint", "Round", "Exp", "Expm1", "Log", "Log1p", "Inv", "Reciprocal", "Rsqrt", "Sqrt")
@rule("Angle", "ComplexAbs", "Conj", "Imag", "Real", "IsFinite", "IsInf", "IsNan", "PopulationCount", "Bucketize")
@rule("Dawsn", "Digamma", "Erf", "Erfc", "Erfinv", "Expint", "FresnelCos", "FresnelSin", "Lgamma", "Ndtri", "Spence")
@rule("BesselI0", "BesselI0e", "BesselI1", "BesselI1e", "BesselJ0", "BesselJ1")
@rule("BesselK0", "BesselK0e", "BesselK1", "BesselK1e", "BesselY0", "BesselY1")
@rule("Elu", "LeakyRelu", "Relu6", "Selu", "Sigmoid", "Softplus", "Softsign", "ClipByValue")
@rule("FakeQuantWithMinMaxArgs", "FakeQuantWithMinMaxVars", "FakeQuantWithMinMaxVarsPerChannel", "Dequantize")
@rule("FakeQuantWithMinMaxArgsGradient", "QuantizeAndDequantize", "CheckNumerics", "CheckNumericsV2")
@rule("QuantizeAndDequantizeV2", "QuantizeAndDequantizeV3", "QuantizeAndDequantizeV4")
def like_first(node: Operation) -> ShapeInfo:
    return ShapeInfo(node.inputs[0].dims)


def _type(node: Operation) -> DType:
    return DType.BOOL if node.op.startswith("Logical") else node.dtype("T")


@rule(*arithmetic.UNARY)
def unary_with_values(node: Operation) -> ShapeInfo:
    return arithmetic.computed(arithmetic.UNARY[node.op], node.inputs, node.inputs[0].dims, _type(node))


@rule("Cast")
def cast(node: Operation) -> ShapeInfo:
    return arithmetic.computed(int, node.inputs, node.inputs[0].dims, node.dtype("DstT"))


def _broadcast_inputs(node: Operation) -> Dims:
    return reduce(broadcast, [fact.dims for fact in node.inputs])


@rule("RealDiv", "DivNoNan", "MulNoNan", "Xdivy", "Xlogy", "Xlog1py", "Atan2", "Complex", "NextAfter")
@rule("Igamma", "Igammac", "IgammaGradA", "Polygamma", "Zeta", "Betainc", "LeftShift", "RightShift")
def broadcasting(node: Operation) -> ShapeInfo:
    return ShapeInfo(_broadcast_inputs(node))


@rule(*arithmetic.BINARY)
def binary_with_values(node: Operation) -> ShapeInfo:
    return arithmetic.computed(arithmetic.BINARY[node.op], node.inputs, _broadcast_inputs(node), _type(node))


@rule(*arithmetic.COMPARISONS)
def comparison(node: Operation) -> ShapeInfo:
    is_lenient = "incompatible_shape_error" in node.attrs and not node.flag("incompatible_shape_error")
    if is_lenient and not _surely_broadcast(*node.inputs):
        return UNKNOWN  # shapes that do not fit give a scalar
    return arithmetic.computed(arithmetic.COMPARISONS[node.op], node.inputs, _broadcast_inputs(node), DType.BOOL)


def _surely_broadcast(one: ShapeInfo, other: ShapeInfo) -> bool:
    if one.dims is None or other.dims is None:
        return False
    pairs = zip(reversed(one.dims), reversed(other.dims), strict=False)
    return all(1 in (a, b) or (a is not None and a == b) for a, b in pairs)


@rule("EluGrad", "LeakyReluGrad", "ReluGrad", "Relu6Grad", "SeluGrad", "SoftplusGrad", "SoftsignGrad")
@rule("ApproximateEqual")
def all_alike(node: Operation) -> ShapeInfo:
    return ShapeInfo(reduce(shape_info.merged, [fact.dims for fact in node.inputs], None))


@rule("InvGrad", "ReciprocalGrad", "RsqrtGrad", "SigmoidGrad", "SqrtGrad", "TanhGrad")
def gradient_from_result(node: Operation) -> ShapeInfo:
    """These kernels compare only the numbers of elements."""
    result, gradient = node.inputs
    same_size(result.elements, gradient.elements, f"{result} and {gradient} must be the same shape")
    return ShapeInfo(result.dims)


@rule("AccumulateNV2")
def accumulate(node: Operation) -> ShapeInfo:
    return ShapeInfo(shape_info.merged(all_alike(node).dims, node.shape("shape")))


@rule("AddN")
def add_all(node: Operation) -> ShapeInfo:
    dims = all_alike(node).dims
    return arithmetic.computed(lambda *terms: sum(terms), node.inputs, dims, node.dtype("T"))


@rule("Select")
def select(node: Operation) -> ShapeInfo:
    """The condition is a scalar, a vector that picks rows, or of the shape of both choices."""
    condition, then, otherwise = node.inputs
    dims = shape_info.merged(then.dims, otherwise.dims)
    if condition.dims is None or condition.rank == 0:
        return _selected(node, dims)
    if condition.rank != 1 or (dims is not None and len(dims) <= 1):
        return _selected(node, shape_info.merged(condition.dims, dims))
    if dims is None:
        return UNKNOWN
    rows = same_size(condition.dims[0], dims[0], f"{condition} cannot pick rows of {shape_info.text(dims)}")
    return ShapeInfo(small.replaced(dims, 0, rows))


@rule("SelectV2")
def select_broadcasting(node: Operation) -> ShapeInfo:
    return _selected(node, _broadcast_inputs(node))


def _selected(node: Operation, dims: Dims) -> ShapeInfo:
    if all(choice.values is None for choice in node.inputs[1:]):
        return ShapeInfo(dims)
    rows = zip(*(arithmetic.spread(fact, dims) or () for fact in node.inputs), strict=True)
    return shape_info.with_values(dims, [_chosen(*row) for row in rows])


def _chosen(condition: int | None, then: int | None, otherwise: int | None) -> int | None:
    if condition is None:
        return then if then == otherwise else None
    return then if condition else otherwise


@rule("FakeQuantWithMinMaxVarsGradient", "FakeQuantWithMinMaxVarsPerChannelGradient")
def quantization_gradients(node: Operation) -> list[ShapeInfo]:
    gradient, data, low, high = node.inputs
    return [ShapeInfo(shape_info.merged(gradient.dims, data.dims)), ShapeInfo(low.dims), ShapeInfo(high.dims)]


@rule("QuantizeV2")
def quantize(node: Operation) -> list[ShapeInfo]:
    limits = shape_info.SCALAR if node.number("axis") == -1 else ShapeInfo((None,))
    return [ShapeInfo(node.inputs[0].dims), limits, limits]


@rule("Prelu")
def parametric_relu(node: Operation) -> ShapeInfo:
    """An op of TensorFlow.js."""
    return ShapeInfo(broadcast(node.inputs[0].dims, node.inputs[1].dims))
