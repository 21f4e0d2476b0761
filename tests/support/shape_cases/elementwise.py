"""Cases for elementwise ops, with broadcasting and the values of small integers."""

import numpy as np

from shape_cases import case, worked

worked("Prelu", [[None, 4, 3], [1, 3]], ["[?,4,3]"])


def broadcastable(draw, count):
    shape = draw.shape()
    return [[1 if draw.flag() else size for size in shape[draw.randint(0, len(shape)) :]] for _ in range(count)]


@case("Acos", "Acosh", "Asin", "Asinh", "Atan", "Atanh", "Cos", "Cosh", "Sin", "Sinh", "Tan", "Tanh", "Ceil", "Floor")
@case("Rint", "Round", "Exp", "Expm1", "Log", "Log1p", "Inv", "Reciprocal", "Rsqrt", "Sqrt", "IsFinite", "IsInf")
@case("IsNan", "Dawsn", "Digamma", "Erf", "Erfc", "Erfinv", "Expint", "FresnelCos", "FresnelSin", "Lgamma", "Ndtri")
@case("Spence", "BesselI0", "BesselI0e", "BesselI1", "BesselI1e", "BesselJ0", "BesselJ1", "BesselK0", "BesselK0e")
@case("BesselK1", "BesselK1e", "BesselY0", "BesselY1", "Sigmoid", "Abs", "Neg", "Sign", "Square")
@case("Elu", "LeakyRelu", "Relu", "Relu6", "Selu", "Softplus", "Softsign", "FakeQuantWithMinMaxArgs")
def unary(draw):
    return [draw.tensor(draw.shape())]


@case("Angle", "ComplexAbs", "Conj", "Imag", "Real")
def of_complex(draw):
    return [draw.tensor(draw.shape(), "complex64")]


@case("Invert", "PopulationCount")
def of_integers(draw):
    return [draw.tensor(draw.shape(), "int32")]


@case("LogicalNot")
def negation(draw):
    return [draw.tensor(draw.shape(), "bool")]


@case("Bucketize")
def buckets(draw):
    return [draw.tensor(draw.shape()), [0.0, 2.0]]


@case("Cast")
def cast(draw):
    draw.reveal(draw.tf.cast(draw.ints(draw.shape(), "int64"), "int32"))


@case("ClipByValue", "FakeQuantWithMinMaxVars", "QuantizeAndDequantizeV2", "QuantizeAndDequantizeV4")
def within_limits(draw):
    return [draw.tensor(draw.shape()), 0.0, 1.0]


@case("QuantizeAndDequantizeV3")
def within_limits_and_bits(draw):
    return [draw.tensor(draw.shape(1)), 0.0, 1.0, 8]


@case("QuantizeV2", "Dequantize")
def quantized(draw):
    quantized = draw.raw.QuantizeV2(input=draw.tensor(draw.shape()), min_range=0.0, max_range=1.0, T=draw.tf.quint8)
    draw.raw.Dequantize(input=quantized.output, min_range=0.0, max_range=1.0)


worked("QuantizeAndDequantize", [[None, 3]], ["[?,3]"])


@case("FakeQuantWithMinMaxVarsGradient")
def quantization_gradient(draw):
    return [*alike(draw), 0.0, 1.0]


@case("FakeQuantWithMinMaxVarsPerChannel", "FakeQuantWithMinMaxVarsPerChannelGradient")
def per_channel(draw):
    shape = draw.shape(2, 2)
    tensors = [draw.tensor(shape) for _ in range(1 + draw.op.endswith("Gradient"))]
    return [*tensors, [0.0] * shape[-1], [1.0] * shape[-1]]


@case("RealDiv", "DivNoNan", "MulNoNan", "Xdivy", "Xlogy", "Xlog1py", "Atan2", "Complex", "NextAfter", "Igamma")
@case("Igammac", "IgammaGradA", "Polygamma", "Zeta", "Add", "AddV2", "Div", "FloorDiv", "FloorMod", "Maximum")
@case("Minimum", "Mod", "Mul", "Pow", "SquaredDifference", "Sub", "TruncateDiv", "TruncateMod")
@case("Equal", "Greater", "GreaterEqual", "Less", "LessEqual", "NotEqual")
def binary(draw):
    return [draw.tensor(shape) for shape in broadcastable(draw, 2)]


@case("BitwiseAnd", "BitwiseOr", "BitwiseXor", "LeftShift", "RightShift", "LogicalAnd", "LogicalOr")
def bits(draw):
    return [draw.tensor(shape, "bool" if "Logical" in draw.op else "int32") for shape in broadcastable(draw, 2)]


@case("Equal", "NotEqual", is_as_precise=False)
def lenient_comparison(draw):
    return [draw.tensor(draw.shape()), draw.tensor(draw.shape()), False]


@case("EluGrad", "LeakyReluGrad", "ReluGrad", "Relu6Grad", "SeluGrad", "SoftplusGrad", "SoftsignGrad")
@case("InvGrad", "ReciprocalGrad", "RsqrtGrad", "SigmoidGrad", "SqrtGrad", "TanhGrad")
@case("ApproximateEqual", "FakeQuantWithMinMaxArgsGradient")
def alike(draw):
    shape = draw.shape()
    return [draw.tensor(shape) for _ in range(3 if draw.op == "Betainc" else 2)]


@case("Betainc", is_as_precise=False)
def three_alike(draw):
    return alike(draw)


@case("AddN")
def add_all(draw):
    return [alike(draw)]


@case("AccumulateNV2")
def accumulate(draw):
    shape = draw.shape()
    return [[draw.tensor(shape), draw.tensor(shape)], shape]


@case("Select")
def select(draw):
    shape = draw.shape()
    return [draw.tensor(draw.choice([[], shape[:1], shape]), "bool"), draw.tensor(shape), draw.tensor(shape)]


@case("SelectV2")
def select_broadcasting(draw):
    condition, then, otherwise = broadcastable(draw, 3)
    return [draw.tensor(condition, "bool"), draw.tensor(then), draw.tensor(otherwise)]


def reveal_any(draw, values):
    """Judge integers of any size by what is left of them after a division."""
    draw.reveal(draw.raw.FloorMod(x=draw.tf.cast(values, "int32"), y=7))


@case("Add", "AddV2", "BitwiseAnd", "BitwiseOr", "BitwiseXor", "Div", "FloorDiv", "FloorMod", "Maximum", "Minimum")
@case("Mod", "Mul", "SquaredDifference", "Sub", "TruncateDiv", "TruncateMod")
@case("Equal", "Greater", "GreaterEqual", "Less", "LessEqual", "NotEqual")
def arithmetic(draw):
    left = draw.ints(draw.choices([-(2**31) + 1, -9, -1, 0, 5, 2**31 - 1], k=3))
    right = draw.ints(draw.choices([-4, -1, 3, 2**30], k=draw.choice([1, 3])))
    reveal_any(draw, getattr(draw.raw, draw.op)(x=left, y=right))


@case("Abs", "Invert", "Neg", "Sign", "Square")
def unary_arithmetic(draw):
    reveal_any(draw, getattr(draw.raw, draw.op)(x=draw.ints(draw.choices([-(2**31), -9, 0, 5, 2**31 - 1], k=3))))


@case("Pow")
def power(draw):
    reveal_any(draw, draw.raw.Pow(x=draw.ints([-3, 0, 7]), y=draw.ints(draw.randrange(40))))


@case("Select", "SelectV2")
def selected_values(draw):
    condition = draw.ints(np.array([draw.flag() for _ in range(3)]), "bool")
    choose = draw.tf.where if draw.op == "SelectV2" else draw.tf.compat.v1.where
    draw.reveal(choose(condition, draw.ints(draw.shape(3, 3)), draw.ints(draw.shape(3, 3))))
