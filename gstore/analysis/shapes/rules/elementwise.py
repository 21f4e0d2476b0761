"""Ops that work on each element by itself, with or without broadcasting."""

from functools import reduce

from gstore.analysis.shapes import shape_info, shape_math
from gstore.analysis.shapes.constraints import broadcast, same_size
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
    """Infer an elementwise op whose result is shaped like its first input, without following values."""
    return ShapeInfo(node.inputs[0].dims)


def _element_type(node: Operation) -> DType:
    """Return the type that an op computes in: bool for a logical op, or else its attribute `T`."""
    return DType.BOOL if node.op.startswith("Logical") else node.dtype("T")


@rule(*arithmetic.UNARY)
def unary_with_values(node: Operation) -> ShapeInfo:
    """Infer a unary op such as Neg, which keeps the shape, and compute its small integer values."""
    return arithmetic.computed(arithmetic.UNARY[node.op], node.inputs, node.inputs[0].dims, _element_type(node))


@rule("Cast")
def cast(node: Operation) -> ShapeInfo:
    """Infer Cast, which keeps the shape, and convert small integer values to the new type."""
    return arithmetic.computed(int, node.inputs, node.inputs[0].dims, node.dtype("DstT"))


def _broadcast_inputs(node: Operation) -> Dims:
    """Return the shape that all of a node's inputs broadcast to."""
    return reduce(broadcast, [info.dims for info in node.inputs])


@rule("RealDiv", "DivNoNan", "MulNoNan", "Xdivy", "Xlogy", "Xlog1py", "Atan2", "Complex", "NextAfter")
@rule("Igamma", "Igammac", "IgammaGradA", "Polygamma", "Zeta", "Betainc", "LeftShift", "RightShift")
def broadcasting(node: Operation) -> ShapeInfo:
    """Infer an op such as RealDiv, whose inputs broadcast, without following values."""
    return ShapeInfo(_broadcast_inputs(node))


@rule(*arithmetic.BINARY)
def binary_with_values(node: Operation) -> ShapeInfo:
    """Infer a binary op such as Add, whose inputs broadcast, and compute its small integer values."""
    return arithmetic.computed(arithmetic.BINARY[node.op], node.inputs, _broadcast_inputs(node), _element_type(node))


@rule(*arithmetic.COMPARISONS)
def comparison(node: Operation) -> ShapeInfo:
    """Infer a comparison, whose inputs broadcast, and compute its values for small integers."""
    is_lenient = "incompatible_shape_error" in node.attrs and not node.flag("incompatible_shape_error")
    if is_lenient and not _surely_broadcast(*node.inputs):
        return UNKNOWN  # shapes that do not fit give a scalar
    return arithmetic.computed(arithmetic.COMPARISONS[node.op], node.inputs, _broadcast_inputs(node), DType.BOOL)


def _surely_broadcast(one: ShapeInfo, other: ShapeInfo) -> bool:
    """Return whether two shapes broadcast whatever their unknown sizes are."""
    if one.dims is None or other.dims is None:
        return False
    pairs = zip(reversed(one.dims), reversed(other.dims), strict=False)
    return all(1 in (a, b) or (a is not None and a == b) for a, b in pairs)


@rule("EluGrad", "LeakyReluGrad", "ReluGrad", "Relu6Grad", "SeluGrad", "SoftplusGrad", "SoftsignGrad")
@rule("ApproximateEqual")
def same_shapes(node: Operation) -> ShapeInfo:
    """Infer an op such as ReluGrad, whose inputs and result all have one shape."""
    return ShapeInfo(reduce(shape_info.merged, [info.dims for info in node.inputs], None))


@rule("InvGrad", "ReciprocalGrad", "RsqrtGrad", "SigmoidGrad", "SqrtGrad", "TanhGrad")
def gradient_from_result(node: Operation) -> ShapeInfo:
    """Infer a gradient such as TanhGrad, which is shaped like the forward result.

    TensorFlow's kernels compare only the inputs' numbers of elements.
    """
    result, gradient = node.inputs
    same_size(result.elements, gradient.elements, f"{result} and {gradient} must be the same shape")
    return ShapeInfo(result.dims)


@rule("AccumulateNV2")
def accumulate(node: Operation) -> ShapeInfo:
    """Infer AccumulateNV2, whose inputs, result and `shape` attribute all have one shape."""
    return ShapeInfo(shape_info.merged(same_shapes(node).dims, node.shape("shape")))


@rule("AddN")
def add_all(node: Operation) -> ShapeInfo:
    """Infer AddN, whose inputs and result all have one shape, and add up small integer values."""
    dims = same_shapes(node).dims
    return arithmetic.computed(lambda *terms: sum(terms), node.inputs, dims, node.dtype("T"))


@rule("Select")
def select(node: Operation) -> ShapeInfo:
    """Infer Select, which has the shape of both choices. Its condition has that shape, is a scalar, or picks rows."""
    condition, then, otherwise = node.inputs
    dims = shape_info.merged(then.dims, otherwise.dims)
    if condition.dims is None or condition.rank == 0:
        return _selected(node, dims)
    if condition.rank != 1 or (dims is not None and len(dims) <= 1):
        return _selected(node, shape_info.merged(condition.dims, dims))
    if dims is None:
        return UNKNOWN
    rows = same_size(condition.dims[0], dims[0], f"{condition} cannot pick rows of {shape_info.text(dims)}")
    return ShapeInfo(shape_math.replace_axis(dims, 0, rows))


@rule("SelectV2")
def select_broadcasting(node: Operation) -> ShapeInfo:
    """Infer SelectV2, whose condition and choices broadcast."""
    return _selected(node, _broadcast_inputs(node))


def _selected(node: Operation, dims: Dims) -> ShapeInfo:
    """Return a selection of shape `dims`, with the chosen values where they are known."""
    if all(choice.values is None for choice in node.inputs[1:]):
        return ShapeInfo(dims)
    rows = zip(*(arithmetic.broadcast_values(info, dims) or () for info in node.inputs), strict=True)
    return shape_info.with_values(dims, [_chosen(*row) for row in rows])


def _chosen(condition: int | None, then: int | None, otherwise: int | None) -> int | None:
    """Return the element that a condition picks. An unknown condition gives a value only if both choices agree."""
    if condition is None:
        return then if then == otherwise else None
    return then if condition else otherwise


@rule("FakeQuantWithMinMaxVarsGradient", "FakeQuantWithMinMaxVarsPerChannelGradient")
def quantization_gradients(node: Operation) -> list[ShapeInfo]:
    """Infer the gradients of fake quantization, which are shaped like the data and its two limits."""
    gradient, data, low, high = node.inputs
    return [ShapeInfo(shape_info.merged(gradient.dims, data.dims)), ShapeInfo(low.dims), ShapeInfo(high.dims)]


@rule("QuantizeV2")
def quantize(node: Operation) -> list[ShapeInfo]:
    """Infer QuantizeV2: the input's shape, and two limits that are scalars, or vectors if it has an axis."""
    limits = shape_info.SCALAR if node.number("axis") == -1 else ShapeInfo((None,))
    return [ShapeInfo(node.inputs[0].dims), limits, limits]


@rule("Prelu")
def parametric_relu(node: Operation) -> ShapeInfo:
    """Infer Prelu, an op of TensorFlow.js whose data and slopes broadcast."""
    return ShapeInfo(broadcast(node.inputs[0].dims, node.inputs[1].dims))
