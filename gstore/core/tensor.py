"""TensorProtos as NumPy arrays, and back."""

from __future__ import annotations

import math
import numbers
from collections.abc import Callable
from itertools import accumulate, pairwise
from typing import Any

from google.protobuf.message import DecodeError

from gstore import proto
from gstore.core import elements, limits, wire
from gstore.core.errors import Advice, FormatError
from gstore.core.system.lazy import np, npt
from gstore.core.values import DType, Shape


class Tensor:
    """The value of a tensor attribute, such as a constant's. Its elements are read only when they are asked for.

    `dtype` is its `DType` and `shape` is its `Shape`; neither reads the elements. `numpy.asarray(tensor)` gives them as
    an array. There, strings are bytes objects, bfloat16 becomes float32, and quantized types become their plain
    integers. The float8 types and the types of under eight bits are those of `ml_dtypes`.

    Two tensors are equal if their TensorProtos are.
    """

    def __init__(self, stub: proto.TensorProto, read: Callable[[], proto.TensorProto]) -> None:
        self.dtype = DType(stub.dtype)
        self.shape = shape_from_proto(stub.tensor_shape)
        self._read = read

    def to_proto(self) -> proto.TensorProto:
        """Return the tensor as a TensorProto, with its values."""
        return self._read()

    def numpy(self) -> npt.NDArray[Any]:
        """Return the values as TensorFlow's `numpy()` does: like `numpy.asarray`, but bfloat16 stays bfloat16."""
        return to_array(self._read())

    def __array__(self, dtype: npt.DTypeLike | None = None, copy: bool | None = None) -> npt.NDArray[Any]:
        values = self.numpy()
        return np.asarray(elements.widened(values) if self.dtype == DType.BFLOAT16 else values, dtype)

    def __eq__(self, other: object) -> bool:
        return self.to_proto() == other.to_proto() if isinstance(other, Tensor) else NotImplemented

    def __hash__(self) -> int:
        return hash((self.dtype, self.shape))

    def __repr__(self) -> str:
        return f"<Tensor {self.dtype}{self.shape}>"


def shape_from_proto(shape: proto.TensorShapeProto) -> Shape:
    """Convert a TensorShapeProto to a Shape."""
    return Shape(None if shape.unknown_rank else [dim.size for dim in shape.dim])


def shape_to_proto(shape: Shape) -> proto.TensorShapeProto:
    """Convert a Shape to a TensorShapeProto."""
    if shape.dims is None:
        return proto.TensorShapeProto(unknown_rank=True)
    return proto.TensorShapeProto(dim=[{"size": -1 if size is None else size} for size in shape.dims])


def is_shape(value: object) -> bool:
    """Return whether `value` can only be a shape: a Shape, a TensorShapeProto or a tf.TensorShape."""
    is_tensorflow_shape = hasattr(value, "as_proto") and hasattr(value, "rank")
    return isinstance(value, Shape) or is_tensorflow_shape or wire.is_message(value, "TensorShapeProto")


def to_shape(value: Any) -> Shape:
    """Convert a user's shape object or list of sizes to a Shape.

    None is an unknown rank. Raises TypeError otherwise.
    """
    if value is None:
        return Shape(None)
    if isinstance(value, Shape):
        return value
    if is_shape(value):
        return shape_from_proto(value if wire.is_message(value, "TensorShapeProto") else value.as_proto())
    if isinstance(value, list | tuple | np.ndarray) and all(map(_is_size, value)):
        return Shape(None if size is None else int(size) for size in value)
    raise TypeError(f"{value!r:.60} is not a shape, which is a list of sizes with None for an unknown one")


def _is_size(size: object) -> bool:
    """Return whether a value can be the size of a dimension, where None and -1 mean unknown."""
    is_integer = isinstance(size, numbers.Integral) and not isinstance(size, bool | DType)
    return size is None or (is_integer and -1 <= int(size) < 2**63)  # type: ignore[call-overload]


def to_array(tensor: proto.TensorProto) -> npt.NDArray[Any]:
    """Read a tensor's values. As in TensorFlow, the last listed one fills the shape, and any surplus is ignored."""
    dtype = DType(tensor.dtype)
    described = f"{dtype}{shape_from_proto(tensor.tensor_shape)}"
    if dtype not in elements.LAYOUTS:
        advice = Advice("use its to_proto()", "export the graph as text to see it")
        raise FormatError.of("bad_tensor", f"NumPy cannot hold a {described} tensor", advice=advice)
    layout = elements.LAYOUTS[dtype]
    dims = [dim.size for dim in tensor.tensor_shape.dim]
    count = _claimed_count(tensor)
    try:
        is_packed = count > 0 and bool(tensor.tensor_content)
        values = _packed_values(tensor, layout, count) if is_packed else _listed_values(tensor, layout)[:count]
        has_unknown_size = min(dims, default=0) < 0
        if has_unknown_size or (is_packed and len(values) != count):
            raise ValueError(f"it holds {len(values):,} values")
        if len(values) < count:
            if count * values.itemsize > limits.EXPANDED_TENSOR_BYTES:
                raise limits.exceeded(f"a {described} tensor that holds {len(values):,} values is too large to expand")
            values = _filled(values, count)
        if layout.bits in (2, 4) and layout.kind != "float":
            values &= 2**layout.bits - 1  # a negative one is listed with all its sign bits
        if dtype != DType.STRING:
            values = values.view(elements.numpy_type(dtype))
        return values.reshape(dims)
    except ValueError as error:
        raise FormatError.of("bad_tensor", f"a {described} tensor cannot be read: {error}") from None


def written_values(tensor: proto.TensorProto) -> npt.NDArray[Any]:
    """Return the values that a tensor stores, as a flat array. The last is not repeated to fill the shape."""
    return leading_values(tensor, min(_written_count(tensor), _claimed_count(tensor)))


def leading_values(tensor: proto.TensorProto, count: int) -> npt.NDArray[Any]:
    """Return a tensor's first `count` values, flattened, without expanding it to the size that its shape claims."""
    claimed = shape_from_proto(tensor.tensor_shape).dims or ()
    is_shortened = not tensor.tensor_content and None not in claimed and _claimed_count(tensor) > count
    if not is_shortened:
        return to_array(tensor).ravel()[:count]
    shortened = proto.TensorProto()
    shortened.CopyFrom(tensor)
    shortened.tensor_shape.CopyFrom(shape_to_proto(Shape((count,))))
    return to_array(shortened)


def count_changed_values(one: proto.TensorProto, other: proto.TensorProto) -> tuple[int, int]:
    """Count the values that differ between two tensors of one shape, and all the values of one.

    This takes memory only for the values that the tensors write out.
    """
    size = _claimed_count(one)
    compared = min(size, max(_written_count(one), _written_count(other)) + 1)
    ours, theirs = leading_values(one, compared), leading_values(other, compared)
    count = count_differences(ours, theirs)
    if size > compared:  # the last value fills the rest
        count += (size - compared) * count_differences(ours[-1:], theirs[-1:])
    return count, size


def _claimed_count(tensor: proto.TensorProto) -> int:
    """Return the number of elements that a tensor's shape claims, however many it writes out."""
    return math.prod(dim.size for dim in tensor.tensor_shape.dim)


def _written_count(tensor: proto.TensorProto) -> int:
    """Return an upper bound on the number of values that a tensor writes out."""
    layout = elements.LAYOUTS.get(DType(tensor.dtype))
    if tensor.tensor_content or layout is None:
        return _claimed_count(tensor)
    return len(getattr(tensor, layout.field))


def _packed_values(tensor: proto.TensorProto, layout: elements.ElementLayout, count: int) -> npt.NDArray[Any]:
    """Return the elements in a tensor's `tensor_content` as a flat array."""
    if layout.kind == "string":
        return _unpack_strings(tensor.tensor_content, count)
    return np.frombuffer(tensor.tensor_content, layout.stored).copy()


def _listed_values(tensor: proto.TensorProto, layout: elements.ElementLayout) -> npt.NDArray[Any]:
    """Return the elements in a tensor's typed field, such as `float_val`, as a flat array."""
    listed = getattr(tensor, layout.field)[:]  # NumPy reads a list faster than protobuf's container
    stored = np.dtype(layout.stored)
    if layout.field == "float8_val":
        return np.frombuffer(listed, stored).copy()
    if layout.field == "half_val":
        return np.array(listed, np.int64).astype("<u2").view(stored)
    if layout.kind == "complex":
        whole_pairs = listed[: len(listed) // 2 * 2]
        return np.array(whole_pairs, f"<f{stored.itemsize // 2}").view(stored)
    return np.array(listed, np.int64 if stored.itemsize < 4 else stored).astype(stored)  # narrow ones wrap around


def _filled(given: npt.NDArray[Any], count: int) -> npt.NDArray[Any]:
    """Return an array padded to `count` elements with its last value, or with zeros if it is empty."""
    zero = b"" if given.dtype == object else 0
    values = np.empty(count, given.dtype)
    values.fill(given[-1] if len(given) else zero)
    values[: len(given)] = given
    return values


def _unpack_strings(content: bytes, count: int) -> npt.NDArray[Any]:
    """Read `count` strings from `tensor_content`, which holds all their lengths as varints and then all their bytes."""
    sizes: list[int] = []
    at = 0
    try:
        for _ in range(count):
            size, at = wire.read_varint(content, at)
            sizes.append(size)
    except DecodeError:
        raise ValueError("its strings are cut off") from None
    if at + sum(sizes) != len(content):
        raise ValueError("its strings are cut off")
    bounds = accumulate(sizes, initial=at)
    return np.array([content[start:end] for start, end in pairwise(bounds)], object)


def as_attr(array: npt.NDArray[Any], dtype: DType | None = None) -> proto.AttrValue:
    """Return an array as a tensor AttrValue. It is cast to `dtype` without any check, and its strings must be bytes."""
    dtype = dtype or elements.dtype_from_numpy(array.dtype)
    value = proto.AttrValue(tensor=proto.TensorProto(dtype=dtype, tensor_shape=shape_to_proto(Shape(array.shape))))
    if dtype == DType.STRING:
        value.tensor.string_val.extend(array.ravel().tolist())
    else:
        value.tensor.tensor_content = array.astype(elements.numpy_type(dtype), copy=False).tobytes()
    return value


def from_array(array: npt.NDArray[Any], dtype: DType | None = None) -> proto.TensorProto:
    """Return an array as a TensorProto. It is cast to `dtype` without any check, and its strings must be bytes."""
    return as_attr(array, dtype).tensor


def count_differences(one: npt.NDArray[Any], other: npt.NDArray[Any]) -> int:
    """Count the elements that differ between arrays of one shape. NaN counts as equal to NaN."""
    return int(np.count_nonzero(differences(one, other)))


def differences(one: npt.NDArray[Any], other: npt.NDArray[Any]) -> npt.NDArray[np.bool_]:
    """Mark the elements that differ between arrays of one shape. NaN counts as equal to NaN."""
    one = elements.widened(one)
    other = elements.widened(other)
    either_is_a_number = (one == one) | (other == other)
    return np.asarray((one != other) & either_is_a_number)
