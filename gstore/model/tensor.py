"""TensorProtos as NumPy arrays, and back."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from gstore import limits, proto
from gstore.errors import FormatError
from gstore.values import DType, Shape

# The NumPy type that an element is stored as, and the field that holds elements when tensor_content does not.
_LAYOUTS = {
    DType.FLOAT: ("<f4", "float_val"),
    DType.DOUBLE: ("<f8", "double_val"),
    DType.HALF: ("<f2", "half_val"),
    DType.INT8: ("i1", "int_val"),
    DType.INT16: ("<i2", "int_val"),
    DType.INT32: ("<i4", "int_val"),
    DType.INT64: ("<i8", "int64_val"),
    DType.UINT8: ("u1", "int_val"),
    DType.UINT16: ("<u2", "int_val"),
    DType.UINT32: ("<u4", "uint32_val"),
    DType.UINT64: ("<u8", "uint64_val"),
    DType.BOOL: ("?", "bool_val"),
    DType.COMPLEX64: ("<c8", "scomplex_val"),
    DType.COMPLEX128: ("<c16", "dcomplex_val"),
    DType.STRING: ("O", "string_val"),
    DType.BFLOAT16: ("<u2", "half_val"),
    DType.QINT8: ("i1", "int_val"),
    DType.QINT16: ("<i2", "int_val"),
    DType.QINT32: ("<i4", "int_val"),
    DType.QUINT8: ("u1", "int_val"),
    DType.QUINT16: ("<u2", "int_val"),
}
_FROM_NUMPY = {np.dtype(stored): dtype for dtype, (stored, _) in reversed(_LAYOUTS.items())}


class Tensor:
    """A tensor attribute. `dtype` and `shape` cost nothing; `numpy.asarray(tensor)` reads the values.

    Strings come as objects of type bytes, bfloat16 as float32, and quantized types as their integers.
    """

    def __init__(self, stub: proto.TensorProto, read: Callable[[], proto.TensorProto]) -> None:
        self.dtype = DType(stub.dtype)
        self.shape = shape_from_proto(stub.tensor_shape)
        self._read = read

    def to_proto(self) -> proto.TensorProto:
        return self._read()

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        return np.asarray(to_array(self._read()), dtype)

    def __eq__(self, other: object) -> bool:
        return self._read() == other._read() if isinstance(other, Tensor) else NotImplemented

    def __hash__(self) -> int:
        return hash((self.dtype, self.shape))

    def __repr__(self) -> str:
        return f"<Tensor {self.dtype}{self.shape}>"


def shape_from_proto(shape: proto.TensorShapeProto) -> Shape:
    return Shape(None if shape.unknown_rank else [dim.size for dim in shape.dim])


def shape_to_proto(shape: Shape) -> proto.TensorShapeProto:
    if shape.dims is None:
        return proto.TensorShapeProto(unknown_rank=True)
    return proto.TensorShapeProto(dim=[{"size": -1 if size is None else size} for size in shape.dims])


def numpy_type(dtype: DType) -> np.dtype[Any] | None:
    """The NumPy type that is exactly `dtype`, if there is one."""
    stored = np.dtype(_LAYOUTS[dtype][0]) if dtype in _LAYOUTS else None
    return stored if stored is not None and _FROM_NUMPY[stored] == dtype else None


def dtype_from_numpy(dtype: DTypeLike) -> DType:
    described = np.dtype(dtype)
    found = DType.STRING if described.kind in "SUOT" else _FROM_NUMPY.get(described.newbyteorder("<"))
    if found is None:
        raise ValueError(f"TensorFlow has no type for NumPy's {described}")
    return found


def to_array(tensor: proto.TensorProto) -> NDArray[Any]:
    dtype, dims = DType(tensor.dtype), [dim.size for dim in tensor.tensor_shape.dim]
    described = f"{dtype}{shape_from_proto(tensor.tensor_shape)}"
    if dtype not in _LAYOUTS:
        raise FormatError.of("bad_tensor", f"NumPy cannot hold a {described} tensor; use its to_proto()")
    stored, count = np.dtype(_LAYOUTS[dtype][0]), math.prod(dims)
    try:
        values = _stored_values(tensor, dtype, stored)
        if min(dims, default=0) < 0 or len(values) > count or (tensor.tensor_content and len(values) < count):
            raise ValueError(f"it holds {len(values):,} values")
        if len(values) < count:
            if count * stored.itemsize > limits.EXPANDED_TENSOR_BYTES:
                raise limits.exceeded(f"a {described} tensor that holds {len(values):,} values is too large to expand")
            filler = values[-1] if len(values) else b"" if dtype == DType.STRING else 0  # as TensorFlow fills it
            values, given = np.empty(count, stored), values
            values.fill(filler)
            values[: len(given)] = given
        if dtype == DType.BFLOAT16:
            values = (values.astype("<u4") << 16).view("<f4")
        return values.reshape(dims)
    except ValueError as error:
        raise FormatError.of("bad_tensor", f"a {described} tensor cannot be read: {error}") from None


def _stored_values(tensor: proto.TensorProto, dtype: DType, stored: np.dtype[Any]) -> NDArray[Any]:
    if content := tensor.tensor_content:
        return _unpack_strings(content, tensor) if dtype == DType.STRING else np.frombuffer(content, stored).copy()
    listed = getattr(tensor, _LAYOUTS[dtype][1])[:]
    if dtype == DType.HALF:
        return np.array(listed, np.int64).astype("<u2").view(stored)
    if stored.kind == "c":
        return np.array(listed, f"<f{stored.itemsize // 2}").view(stored)
    return np.array(listed, np.int64 if stored.itemsize < 4 else stored).astype(stored)  # narrow ones wrap around


def _unpack_strings(content: bytes, tensor: proto.TensorProto) -> NDArray[Any]:
    """Packed strings are all their lengths as varints, then all their bytes."""
    count = math.prod(dim.size for dim in tensor.tensor_shape.dim)
    sizes: list[int] = []
    at = size = shift = 0
    while len(sizes) < count and at < len(content) and shift < 64:
        size, shift = size | (content[at] & 0x7F) << shift, shift + 7
        if content[at] < 0x80:
            sizes.append(size)
            size = shift = 0
        at += 1
    if at + sum(sizes) != len(content):
        raise ValueError("its strings are cut off")
    ends = at + np.cumsum(sizes, dtype=np.int64)
    return np.array([content[end - size : end] for end, size in zip(ends, sizes, strict=True)], object)


def from_array(array: NDArray[Any]) -> proto.TensorProto:
    dtype = dtype_from_numpy(array.dtype)
    tensor = proto.TensorProto(dtype=dtype, tensor_shape=shape_to_proto(Shape(array.shape)))
    if dtype == DType.STRING:
        tensor.string_val.extend(item.encode() if isinstance(item, str) else item for item in array.ravel().tolist())
    else:
        tensor.tensor_content = array.astype(_LAYOUTS[dtype][0], copy=False).tobytes()
    return tensor
