"""Elementwise ops on small integers and booleans, computed as TensorFlow does, since they often end up as sizes."""

import operator
from collections.abc import Callable, Sequence

import numpy as np

from gstore.analysis.shapes import shape_info
from gstore.analysis.shapes.shape_info import MOST_VALUES, Dims, ShapeInfo
from gstore.core.elements import LAYOUTS
from gstore.core.values import DType

Element = int | None


def _truncated_quotient(a: int, b: int) -> Element:
    """Divide, rounding towards zero as C does. Return None for a division by zero."""
    if b == 0:
        return None
    return a // b if (a < 0) == (b < 0) else -(-a // b)


def _truncated_remainder(a: int, b: int) -> Element:
    """Return the remainder of a division that rounds towards zero, or None for a division by zero."""
    quotient = _truncated_quotient(a, b)
    return None if quotient is None else a - b * quotient


UNARY: dict[str, Callable[..., Element]] = {
    "Abs": abs,
    "Invert": operator.invert,
    "LogicalNot": operator.not_,
    "Neg": operator.neg,
    "Relu": lambda a: max(a, 0),
    "Sign": lambda a: (a > 0) - (a < 0),
    "Square": lambda a: a * a,
}
BINARY: dict[str, Callable[..., Element]] = {
    "Add": operator.add,
    "AddV2": operator.add,
    "BitwiseAnd": operator.and_,
    "BitwiseOr": operator.or_,
    "BitwiseXor": operator.xor,
    "Div": _truncated_quotient,
    "FloorDiv": lambda a, b: a // b if b else None,
    "FloorMod": lambda a, b: a % b if b else None,
    "LogicalAnd": operator.and_,
    "LogicalOr": operator.or_,
    "Maximum": max,
    "Minimum": min,
    "Mod": _truncated_remainder,
    "Mul": operator.mul,
    "Pow": lambda a, b: pow(a, b, 2**64) if b >= 0 else None,
    "SquaredDifference": lambda a, b: (a - b) ** 2,
    "Sub": operator.sub,
    "TruncateDiv": _truncated_quotient,
    "TruncateMod": _truncated_remainder,
}
COMPARISONS: dict[str, Callable[..., Element]] = {
    "Equal": operator.eq,
    "Greater": operator.gt,
    "GreaterEqual": operator.ge,
    "Less": operator.lt,
    "LessEqual": operator.le,
    "NotEqual": operator.ne,
}


def wrapped(value: Element, dtype: DType) -> Element:
    """Return a number as a tensor of this type holds it, or None unless the type is an integer or boolean.

    >>> wrapped(200, DType.INT8), wrapped(-1, DType.UINT8), wrapped(2, DType.BOOL), wrapped(2, DType.FLOAT)
    (-56, 255, 1, None)
    """
    layout = LAYOUTS.get(dtype)
    if value is None or layout is None or layout.kind not in ("int", "uint", "bool"):
        return None
    if layout.kind == "bool":
        return int(value != 0)
    span: int = 2**layout.bits
    lowest = -span // 2 if layout.kind == "int" else 0
    return (value - lowest) % span + lowest


def broadcast_values(info: ShapeInfo, dims: Dims) -> list[Element] | None:
    """Return a tensor's elements when it is broadcast to `dims`, or None if that shape is unknown, empty or large."""
    count = ShapeInfo(dims).elements
    if dims is None or not count or count > MOST_VALUES:
        return None
    if info.values is None or info.dims is None:
        return [None] * count
    # Axes of size 1 change nothing, and NumPy allows fewer axes than TensorFlow.
    own = (1,) * (len(dims) - len(info.dims)) + info.dims
    axes = [axis for axis, size in enumerate(dims) if size != 1]
    array = np.array(info.values, object).reshape([own[axis] or 0 for axis in axes])
    return list(np.broadcast_to(array, [dims[axis] or 0 for axis in axes]).flat)


def computed(function: Callable[..., Element], operands: Sequence[ShapeInfo], dims: Dims, dtype: DType) -> ShapeInfo:
    """Apply a function to the operands element by element, giving shape `dims`.

    A value is unknown where any operand's is.
    """
    if any(operand.values is None for operand in operands):
        return ShapeInfo(dims)
    rows = zip(*(broadcast_values(operand, dims) or () for operand in operands), strict=True)
    return shape_info.with_values(dims, [None if None in row else wrapped(function(*row), dtype) for row in rows])
