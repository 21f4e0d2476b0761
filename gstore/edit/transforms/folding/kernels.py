"""The ops that can be folded, in NumPy.

Each kernel gives what TensorFlow's CPU kernel does, or raises ValueError where that fails or its result is not defined.
A result may be a broadcast view. A kernel whose result can otherwise outgrow its inputs calls `check_size` first.
"""

import math
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gstore.tf.ops.arguments import Attrs

Array = NDArray[Any]


class KernelContext(NamedTuple):
    """What a kernel knows of its node, and the largest result that it may give."""

    attrs: Attrs  # with their defaults
    dtype: np.dtype[Any]  # of the result
    most_elements: int

    def check_size(self, dims: Iterable[int]) -> None:
        """Raise `TooLarge` if a result with these dimensions would have too many elements."""
        if bounding_size(dims) > self.most_elements:
            raise TooLarge


def bounding_size(dims: Iterable[int]) -> int:
    """Return the number of elements in a shape, counting an empty axis as one.

    NumPy loops over the other axes of an empty array, and may allocate for them.

    >>> bounding_size([1000, 0, 3])
    3000
    """
    return math.prod(max(int(size), 1) for size in dims)


class TooLarge(Exception):
    """The result would be much larger than the constants that it comes from."""


Kernel = Callable[..., Array]  # takes a KernelContext and the op's inputs


def _require(condition: object) -> None:
    """Raise ValueError unless the condition holds, so that the node is left unfolded."""
    if not condition:
        raise ValueError


def has_subnormals(array: Array) -> bool:
    """Return whether an array has subnormal floats. TensorFlow takes them for zero, and NumPy does not."""
    if array.dtype not in (np.float32, np.float64):
        return False
    smallest_normal = np.finfo(array.dtype).tiny
    return bool(np.any((array != 0) & (np.abs(array) < smallest_normal)))


def _elementwise(kinds: str, function: Callable[..., Array]) -> Kernel:
    """Return the kernel of a broadcasting elementwise op. `kinds` has NumPy's letters for the types that it takes."""

    def kernel(context: KernelContext, *operands: Array) -> Array:
        """Apply the function, once the type and the size of the result are checked."""
        _require(operands[-1].dtype.kind in kinds)
        context.check_size(np.broadcast_shapes(*(each.shape for each in operands)))
        return function(*operands)

    return kernel


def _division(function: Callable[[Array, Array], Array]) -> Callable[[Array, Array], Array]:
    """Wrap a division so that it refuses an integer divisor of zero, and integer overflow."""

    def divide(x: Array, y: Array) -> Array:
        """Apply the division, once integer operands are checked."""
        if x.dtype.kind != "f":
            overflows = x.dtype.kind == "i" and np.any((x == np.iinfo(x.dtype).min) & (y == -1))
            _require(np.all(y != 0) and not overflows)
        return function(x, y)

    return divide


def _truncated(x: Array, y: Array) -> Array:
    """Divide integers and round toward zero, for Div and TruncateDiv."""
    quotient: Array = (x - np.fmod(x, y)) // y
    return quotient


def _floor_div(x: Array, y: Array) -> Array:
    """Compute FloorDiv: the quotient, rounded down."""
    quotient: Array = x / y if x.dtype.kind == "f" else x // y
    _require(not has_subnormals(quotient))
    return np.floor(quotient) if x.dtype.kind == "f" else quotient


def _power(x: Array, y: Array) -> Array:
    """Compute Pow: `x` to the power of `y`."""
    _require(not np.any(np.isneginf(x)))  # NumPy takes a power of a half for a square root, which differs there
    power: Array = np.power(x, y)
    return power


def _cast(context: KernelContext, x: Array) -> Array:
    """Compute Cast: `x` in the result's type. Refuse a float that is out of an integer type's range."""
    if x.dtype.kind not in "biu" and context.dtype.kind in "iu":
        whole = np.trunc(x.astype(np.float64))
        bounds = np.iinfo(context.dtype)
        _require(np.all((whole >= bounds.min) & (whole < float(bounds.max + 1))))
    rounds_twice = context.dtype.itemsize == 2 and context.dtype.kind not in "iu"  # TensorFlow goes through float32
    x = x.astype(np.float32) if rounds_twice else x
    _require(not context.attrs["Truncate"].b and not has_subnormals(x))
    return x.astype(context.dtype)


def _sizes(vector: Array) -> list[int]:
    """Return a vector of sizes or indexes as a list. Refuse a negative one."""
    _require(vector.ndim == 1 and np.all(vector >= 0))
    sizes: list[int] = vector.tolist()
    return sizes


def _reshape(context: KernelContext, x: Array, shape: Array) -> Array:
    """Compute Reshape: `x` in the given shape."""
    _require(shape.ndim == 1 and np.all(shape >= -1))
    return x.reshape(shape.tolist())


def _squeeze(context: KernelContext, x: Array) -> Array:
    """Compute Squeeze: `x` without the listed axes, or else without all of size 1."""
    return np.squeeze(x, tuple(context.attrs["squeeze_dims"].list.i) or None)


def _concat(context: KernelContext, *operands: Array) -> Array:
    """Compute ConcatV2: the operands, joined along the axis that the last one gives."""
    *values, axis = operands
    context.check_size([sum(each.size for each in values)])
    return np.concatenate(values, axis.item())


def _pack(context: KernelContext, *values: Array) -> Array:
    """Compute Pack: the values, stacked along a new axis."""
    context.check_size([sum(each.size for each in values)])
    return np.stack(values, context.attrs["axis"].i)


def _slice(context: KernelContext, x: Array, begin: Array, size: Array) -> Array:
    """Compute Slice: the block of `x` that starts at `begin`. A size of -1 reaches to the end."""
    index = []
    for start, count, length in zip(_sizes(begin), size.tolist(), x.shape, strict=True):
        stop = length if count == -1 else start + count
        _require(start <= stop <= length)
        index.append(slice(start, stop))
    return np.asarray(x[tuple(index)])


def _strided_slice(context: KernelContext, x: Array, begin: Array, end: Array, strides: Array) -> Array:
    """Compute StridedSlice, by turning its operands and masks into a NumPy index."""

    def has(mask: str, bit: int) -> bool:
        """Return whether a bit is set in one of the node's mask attributes."""
        return bool(context.attrs[f"{mask}_mask"].i >> bit & 1)

    _require(begin.ndim == end.ndim == strides.ndim == 1 and np.all(strides != 0))
    index: list[Any] = []
    for bit, (start, stop, stride) in enumerate(zip(begin.tolist(), end.tolist(), strides.tolist(), strict=True)):
        if has("ellipsis", bit):
            index.append(...)
        elif has("new_axis", bit):
            index.append(None)
        elif has("shrink_axis", bit):
            _require(stride > 0 and not has("begin", bit))
            index.append(start)
        else:
            index.append(slice(None if has("begin", bit) else start, None if has("end", bit) else stop, stride))
    return np.asarray(x[tuple(index)])


def _gather(context: KernelContext, x: Array, indices: Array, axis: Array) -> Array:
    """Compute GatherV2 without batch dimensions: the slices of `x` at `indices` along `axis`."""
    _require(context.attrs["batch_dims"].i == 0 and np.all(indices >= 0) and axis.ndim == 0 and x.ndim)
    other_axes = list(x.shape)
    del other_axes[axis.item()]
    context.check_size([*indices.shape, *other_axes])
    return np.asarray(np.take(x, indices, axis.item()))


def _fill(context: KernelContext, dims: Array, value: Array) -> Array:
    """Compute Fill: a scalar, repeated in the shape `dims`."""
    _require(value.ndim == 0)
    return _broadcast_to(context, value, dims)


def _broadcast_to(context: KernelContext, x: Array, shape: Array) -> Array:
    """Compute BroadcastTo: a view of `x` in the given shape."""
    context.check_size(_sizes(shape))
    return np.broadcast_to(x, _sizes(shape))


def _tile(context: KernelContext, x: Array, multiples: Array) -> Array:
    """Compute Tile: `x`, repeated along each axis."""
    _require(len(_sizes(multiples)) == x.ndim)
    context.check_size([*x.shape, *multiples])
    return np.tile(x, multiples)


def _range(context: KernelContext, start: Array, limit: Array, delta: Array) -> Array:
    """Compute Range for integers: from `start` up to `limit`, in steps of `delta`."""
    _require(start.dtype.kind == "i" and start.ndim == limit.ndim == delta.ndim == 0)
    first, last, step = start.item(), limit.item(), delta.item()
    _require(step and (last - first) * step >= 0)
    context.check_size([abs(last - first) // abs(step)])
    return np.array(range(first, last, step), start.dtype)


def _transpose(context: KernelContext, x: Array, order: Array) -> Array:
    """Compute Transpose: `x` with its axes in the given order."""
    return x.transpose(_sizes(order))


def _require_finite(bound: Array) -> None:
    """Raise ValueError unless a bound on the partial results is finite.

    Where a partial result may overflow, the outcome depends on the order of the terms.
    """
    _require(np.all(np.isfinite(bound)))


def _reduction(kinds: str, function: Callable[..., Any]) -> Kernel:
    """Return the kernel of a reduction such as Sum. `kinds` has NumPy's letters for the types that it takes."""

    def kernel(context: KernelContext, x: Array, axes: Array) -> Array:
        """Reduce `x` over `axes`, keeping its type."""
        _require(x.dtype.kind in kinds and x.size and axes.ndim <= 1)
        over = tuple(axes.reshape(-1).tolist())
        if x.dtype.kind == "f" and function not in (np.max, np.min):
            _require_finite(function(np.maximum(np.abs(x), 1), over))
        result = function(x, over, keepdims=context.attrs["keep_dims"].b)
        return np.asarray(result).astype(x.dtype)  # a sum of small integers wraps

    return kernel


def _matmul(context: KernelContext, a: Array, b: Array) -> Array:
    """Compute MatMul for floats: the product of two matrices, each perhaps transposed."""
    _require(a.ndim == b.ndim == 2 and a.dtype.kind == "f")
    a = a.T if context.attrs["transpose_a"].b else a
    b = b.T if context.attrs["transpose_b"].b else b
    context.check_size([len(a), b.shape[1]])
    _require_finite(np.abs(a) @ np.abs(b))
    product: Array = a @ b
    return product


_NUMBERS = "fiu"  # NumPy's letters for floats, signed integers and unsigned integers

# These only move values about, so any type of number will do.
MOVING: dict[str, Kernel] = {
    "Identity": lambda context, x: x,
    "StopGradient": lambda context, x: x,
    "ZerosLike": lambda context, x: np.zeros_like(x),
    "OnesLike": lambda context, x: np.ones_like(x),
    "Reshape": _reshape,
    "ExpandDims": lambda context, x, axis: np.expand_dims(x, axis.item()),
    "Squeeze": _squeeze,
    "Transpose": _transpose,
    "Pack": _pack,
    "ConcatV2": _concat,
    "Slice": _slice,
    "StridedSlice": _strided_slice,
    "GatherV2": _gather,
    "Fill": _fill,
    "BroadcastTo": _broadcast_to,
    "Tile": _tile,
}
# These compute new values, so rounding and overflow must match TensorFlow's.
COMPUTING: dict[str, Kernel] = {
    "Cast": _cast,
    "Range": _range,
    "MatMul": _matmul,
    "Neg": _elementwise("fi", np.negative),
    "Abs": _elementwise("fi", np.abs),
    "Square": _elementwise(_NUMBERS, np.square),
    "Sqrt": _elementwise("f", np.sqrt),
    "Rsqrt": _elementwise("f", lambda x: 1 / np.sqrt(x)),
    "Reciprocal": _elementwise("f", np.reciprocal),
    "Exp": _elementwise("f", np.exp),
    "Log": _elementwise("f", np.log),
    "Tanh": _elementwise("f", np.tanh),
    "Floor": _elementwise("f", np.floor),
    "Ceil": _elementwise("f", np.ceil),
    "Round": _elementwise("f", np.rint),
    "Add": _elementwise(_NUMBERS, np.add),
    "AddV2": _elementwise(_NUMBERS, np.add),
    "Sub": _elementwise(_NUMBERS, np.subtract),
    "Mul": _elementwise(_NUMBERS, np.multiply),
    "RealDiv": _elementwise("f", np.divide),
    "Div": _elementwise(_NUMBERS, _division(lambda x, y: x / y if x.dtype.kind == "f" else _truncated(x, y))),
    "TruncateDiv": _elementwise("iu", _division(_truncated)),
    "FloorDiv": _elementwise(_NUMBERS, _division(_floor_div)),
    "FloorMod": _elementwise("iu", _division(np.mod)),
    "Pow": _elementwise("f", _power),
    "Maximum": _elementwise(_NUMBERS, np.maximum),
    "Minimum": _elementwise(_NUMBERS, np.minimum),
    "SquaredDifference": _elementwise("fi", lambda x, y: np.square(x - y)),
    "Equal": _elementwise("bfiu", np.equal),
    "NotEqual": _elementwise("bfiu", np.not_equal),
    "Less": _elementwise(_NUMBERS, np.less),
    "LessEqual": _elementwise(_NUMBERS, np.less_equal),
    "Greater": _elementwise(_NUMBERS, np.greater),
    "GreaterEqual": _elementwise(_NUMBERS, np.greater_equal),
    "LogicalAnd": _elementwise("b", np.logical_and),
    "LogicalOr": _elementwise("b", np.logical_or),
    "LogicalNot": _elementwise("b", np.logical_not),
    "SelectV2": _elementwise("bfiu", np.where),
    "Sum": _reduction(_NUMBERS, np.sum),
    "Prod": _reduction(_NUMBERS, np.prod),
    "Max": _reduction(_NUMBERS, np.max),
    "Min": _reduction(_NUMBERS, np.min),
    "Mean": _reduction("f", np.mean),
    "All": _reduction("b", np.all),
    "Any": _reduction("b", np.any),
}
# These need only the shape of their input.
MEASURING: dict[str, Callable[[tuple[int, ...]], Any]] = {"Shape": list, "Size": math.prod, "Rank": len}
