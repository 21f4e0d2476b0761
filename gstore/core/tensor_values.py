"""Making a tensor from what a user gives: arrays, TensorFlow's tensors, plain numbers, text, and lists of them."""

from __future__ import annotations

import numbers
from typing import TYPE_CHECKING, Any, NamedTuple

from gstore import proto
from gstore.core import elements, tensor, wire
from gstore.core.system.lazy import np
from gstore.core.tensor import Tensor
from gstore.core.values import DType, Shape

if TYPE_CHECKING:
    from numpy.typing import NDArray

_PLAIN_TYPES = {bool, int, float, complex, str, bytes}
_MOST_DIMENSIONS = 64  # NumPy's limit, which also ends the descent into a list that holds itself


class WrongKindError(TypeError):
    """Text was given for a type of numbers, or numbers for a type that holds none."""


class _Chunk(NamedTuple):
    """Consecutive elements of a tensor: a flat array and its type, or else plain Python values."""

    values: Any
    dtype: DType | None = None

    def plain(self) -> list[Any]:
        """Return the elements as plain Python values."""
        values: list[Any] = self.values if self.dtype is None else elements.widened(self.values).tolist()
        return values


class TypedArray(NamedTuple):
    """An array with its TensorFlow type, which NumPy's type alone does not always tell."""

    array: NDArray[Any]
    dtype: DType


class TypeAndShape(NamedTuple):
    """The type and the shape of a tensor."""

    dtype: DType
    shape: Shape


def is_tensor(value: object) -> bool:
    """Return whether `value` is an array or a tensor, of any library."""
    return hasattr(value, "__array__") or wire.is_message(value, "TensorProto")


def describe(value: Any) -> TypeAndShape | None:
    """Return the type and shape that a tensor or an array claims, or None if only its elements could tell."""
    if isinstance(value, Tensor):
        return TypeAndShape(value.dtype, value.shape)
    if wire.is_message(value, "TensorProto"):
        return TypeAndShape(DType(value.dtype), tensor.shape_from_proto(value.tensor_shape))
    if isinstance(value, np.ndarray) and value.dtype != object:
        return TypeAndShape(elements.dtype_from_numpy(value.dtype), Shape(value.shape))
    return None


def to_proto(value: Any, declared: DType | None = None) -> proto.TensorProto:
    """Make a TensorProto from a user's value.

    A value that has a type keeps it. Plain numbers take the `declared` type, or else the one that TensorFlow gives
    them. Raises ValueError or TypeError rather than lose anything but a float's last digits.
    """
    if isinstance(value, Tensor):
        return value.to_proto()
    if wire.is_message(value, "TensorProto"):
        return proto.TensorProto.FromString(value.SerializeToString())
    return tensor.from_array(*to_typed(value, declared))


def to_typed(value: Any, declared: DType | None = None) -> TypedArray:
    """Convert a user's value to an array and its type, by the rules of `to_proto`."""
    chunks: list[_Chunk] = []
    shape = _gather(value, chunks, depth=0)
    dtype = _choose_type(chunks, declared, is_list=isinstance(value, list | tuple))
    arrays = [_chunk_as(chunk, dtype) for chunk in chunks]
    flat = arrays[0] if len(arrays) == 1 else np.concatenate(arrays)
    return TypedArray(flat.reshape(shape), dtype)


def _gather(value: Any, chunks: list[_Chunk], depth: int) -> tuple[int, ...]:
    """Append the elements of `value` to `chunks`, and return its shape.

    NumPy would drop types and trailing NULs here.
    """
    if depth > _MOST_DIMENSIONS:
        raise ValueError(f"a tensor has at most {_MOST_DIMENSIONS} dimensions")
    if isinstance(value, list | tuple | range):
        return _gather_list(value, chunks, depth)
    if tensor.is_shape(value):
        return _gather_list(_known_sizes(value), chunks, depth)
    scalar = _plain_scalar(value)
    if scalar is not None:
        chunks.append(_Chunk([scalar]))
        return ()
    array, dtype = _typed_array(value)
    if dtype != DType.STRING:
        chunks.append(_Chunk(array.astype(elements.numpy_type(dtype), copy=False).ravel(), dtype))
        return array.shape
    if array.size == 0:
        chunks.append(_Chunk(np.empty(0, object), dtype))
        return array.shape
    # An array of objects says nothing about what they are.
    _, *item_shape = _gather_list(array.ravel().tolist(), chunks, depth)
    return (*array.shape, *item_shape)


def _gather_list(items: Any, chunks: list[_Chunk], depth: int) -> tuple[int, ...]:
    """Append the elements of a list's items to `chunks`, and return its shape. Raises ValueError if it is ragged."""
    if set(map(type, items)) <= _PLAIN_TYPES:
        chunks.append(_Chunk(list(items)))
        return (len(items),)
    shapes = {_gather(item, chunks, depth + 1) for item in items}
    if len(shapes) > 1:
        raise ValueError("the items of a tensor's list must all have one shape")
    return (len(items), *shapes.pop())


def _known_sizes(shape: object) -> tuple[int | None, ...]:
    """Return the sizes in a shape object. Raises ValueError if one is unknown."""
    dims = tensor.to_shape(shape).dims
    if dims is None or None in dims:
        raise ValueError("a shape with unknown sizes is not a tensor")
    return dims


def _plain_scalar(value: object) -> elements.Number | str | bytes | None:
    """Return a value as a plain Python number or string, or None if it is no scalar or has a NumPy number type."""
    if isinstance(value, str | bytes | bool):
        return value
    if isinstance(value, np.generic):
        return None
    if isinstance(value, numbers.Integral):
        return int(value)
    if isinstance(value, numbers.Real):
        return float(value)
    return complex(value) if isinstance(value, complex) else None


def _typed_array(value: Any) -> TypedArray:
    """Read an array or a tensor of any library, with its type. Raises TypeError for any other object."""
    if wire.is_message(value, "TensorProto"):
        return TypedArray(tensor.to_array(value), DType(value.dtype))
    if isinstance(value, Tensor):
        return TypedArray(value.numpy(), value.dtype)
    if hasattr(getattr(value, "dtype", None), "as_datatype_enum"):
        return _tensorflow_array(value)
    array = np.asarray(value)
    if array.dtype == object and not is_tensor(value):
        raise TypeError(f"a tensor cannot hold {value!r:.60}")
    return TypedArray(array, elements.dtype_from_numpy(array.dtype))


def _tensorflow_array(value: Any) -> TypedArray:
    """Read an eager tensor or a variable. NumPy alone would lose a quantized type, and a string's trailing NULs."""
    dtype = DType(value.dtype.as_datatype_enum).base
    if dtype not in elements.LAYOUTS:
        raise TypeError(f"give a {dtype} tensor as a TensorProto")
    try:
        held = value.numpy()
    except (AttributeError, NotImplementedError):
        raise TypeError(f"{value!r:.60} has no dense value to read; give an eager tensor or an array") from None
    return TypedArray(np.asarray(held, object if dtype == DType.STRING else None), dtype)


def _choose_type(chunks: list[_Chunk], declared: DType | None, is_list: bool) -> DType:
    """Return the type for a tensor of these chunks, weighing their own types against the `declared` one."""
    own_types = {chunk.dtype for chunk in chunks if chunk.dtype is not None}
    if not own_types:
        return declared or _default_type([value for chunk in chunks for value in chunk.values])
    if len(own_types) > 1:
        if declared:
            return declared
        raise TypeError(f"the list mixes the types {' and '.join(sorted(map(str, own_types)))}; give it one type")
    [own] = own_types
    if not declared or declared == own:
        return own
    was_read_from_declared = elements.READ_AS.get(declared) == own
    # A list such as [-1, numpy.prod(sizes)] has its type by chance.
    fits_unchanged = is_list and all(_holds_exactly(declared, chunk.plain()) for chunk in chunks if chunk.dtype)
    return declared if was_read_from_declared or fits_unchanged else own


def _default_type(values: list[Any]) -> DType:
    """Return the type that TensorFlow gives to these plain Python values."""
    types = set(map(type, values))
    if any(issubclass(each, str | bytes) for each in types):
        return DType.STRING
    if complex in types:
        return DType.COMPLEX128
    if float in types or not values:
        return DType.FLOAT
    if types == {bool}:
        return DType.BOOL
    extremes = [min(values), max(values)]
    for dtype in (DType.INT32, DType.INT64):
        if _holds_exactly(dtype, extremes):
            return dtype
    return DType.UINT64


def _holds_exactly(dtype: DType, values: list[Any]) -> bool:
    """Return whether `dtype` can hold all the values without changing any."""
    try:
        return bool(elements.widened(_converted(values, dtype)).tolist() == values)
    except (ValueError, TypeError):
        return False


def _chunk_as(chunk: _Chunk, dtype: DType) -> NDArray[Any]:
    """Return a chunk's elements as a flat array of `dtype`."""
    if chunk.dtype is None or chunk.dtype not in (dtype, elements.READ_AS.get(dtype)):
        return _converted(chunk.plain(), dtype)
    values: NDArray[Any] = chunk.values
    return values if values.dtype == elements.numpy_type(dtype) else elements.from_floats(values, dtype)


def _converted(values: list[Any], dtype: DType) -> NDArray[Any]:
    """Convert plain Python values to a flat array of `dtype`.

    Raises WrongKindError if text and numbers are confused.
    """
    if dtype not in elements.LAYOUTS:
        raise WrongKindError(f"give a {dtype} tensor as a TensorProto")
    wants_text = dtype == DType.STRING
    for value in values:
        if isinstance(value, str | bytes) != wants_text:
            raise WrongKindError(f"a tensor of type {dtype} cannot hold {value!r:.60}")
    if wants_text:
        return np.array([to_bytes(value) for value in values], object)
    return elements.from_numbers(values, dtype)


def to_bytes(text: str | bytes) -> bytes:
    """Return text as plain bytes. NumPy's `item()` would lose trailing NULs."""
    return text.encode() if isinstance(text, str) else bytes(text)
