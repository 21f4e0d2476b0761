"""TensorFlow's element types as NumPy holds them, and plain numbers converted to them."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from gstore.core.system.lazy import np
from gstore.core.values import DType

if TYPE_CHECKING:
    from numpy.typing import DTypeLike, NDArray

Number = bool | int | float | complex


class ElementLayout(NamedTuple):
    """How a TensorProto stores the elements of one type."""

    kind: Literal["float", "int", "uint", "bool", "complex", "string"]
    bits: int
    stored: str  # the NumPy type of one element in tensor_content; for a type that NumPy lacks, of its bits
    field: str  # the TensorProto field that lists the elements when tensor_content does not hold them


_NATIVE = {
    DType.HALF: ElementLayout("float", 16, "<f2", "half_val"),
    DType.FLOAT: ElementLayout("float", 32, "<f4", "float_val"),
    DType.DOUBLE: ElementLayout("float", 64, "<f8", "double_val"),
    DType.INT8: ElementLayout("int", 8, "i1", "int_val"),
    DType.INT16: ElementLayout("int", 16, "<i2", "int_val"),
    DType.INT32: ElementLayout("int", 32, "<i4", "int_val"),
    DType.INT64: ElementLayout("int", 64, "<i8", "int64_val"),
    DType.UINT8: ElementLayout("uint", 8, "u1", "int_val"),
    DType.UINT16: ElementLayout("uint", 16, "<u2", "int_val"),
    DType.UINT32: ElementLayout("uint", 32, "<u4", "uint32_val"),
    DType.UINT64: ElementLayout("uint", 64, "<u8", "uint64_val"),
    DType.BOOL: ElementLayout("bool", 1, "?", "bool_val"),
    DType.COMPLEX64: ElementLayout("complex", 64, "<c8", "scomplex_val"),
    DType.COMPLEX128: ElementLayout("complex", 128, "<c16", "dcomplex_val"),
    DType.STRING: ElementLayout("string", 0, "O", "string_val"),
}
_QUANTIZED = {
    DType.QINT8: _NATIVE[DType.INT8],
    DType.QINT16: _NATIVE[DType.INT16],
    DType.QINT32: _NATIVE[DType.INT32],
    DType.QUINT8: _NATIVE[DType.UINT8],
    DType.QUINT16: _NATIVE[DType.UINT16],
}
_FLOAT8 = ElementLayout("float", 8, "u1", "float8_val")
# ml_dtypes has these, under the same names. Those of under eight bits still take a byte each.
_EXTENDED = {
    DType.BFLOAT16: ElementLayout("float", 16, "<u2", "half_val"),
    DType.FLOAT8_E5M2: _FLOAT8,
    DType.FLOAT8_E4M3FN: _FLOAT8,
    DType.FLOAT8_E4M3FNUZ: _FLOAT8,
    DType.FLOAT8_E4M3B11FNUZ: _FLOAT8,
    DType.FLOAT8_E5M2FNUZ: _FLOAT8,
    DType.FLOAT4_E2M1FN: ElementLayout("float", 4, "u1", "float8_val"),
    DType.INT4: ElementLayout("int", 4, "u1", "int_val"),
    DType.UINT4: ElementLayout("uint", 4, "u1", "int_val"),
    DType.INT2: ElementLayout("int", 2, "u1", "int_val"),
    DType.UINT2: ElementLayout("uint", 2, "u1", "int_val"),
}
LAYOUTS = _NATIVE | _QUANTIZED | _EXTENDED

# NumPy names a type by its kind and its bits, but for two.
_BY_NUMPY_NAME = {f"{layout.kind}{layout.bits}": dtype for dtype, layout in _NATIVE.items()}
_BY_NUMPY_NAME |= {"bool": DType.BOOL, "object": DType.STRING}
_BY_NUMPY_NAME |= {str(dtype): dtype for dtype in _EXTENDED}
_QUANTIZED_BY_FIELDS = {(str(dtype),): dtype for dtype in _QUANTIZED}

# The types that `numpy.asarray(tensor)` gives as another.
READ_AS = {DType.BFLOAT16: DType.FLOAT} | {
    dtype: _BY_NUMPY_NAME[f"{layout.kind}{layout.bits}"] for dtype, layout in _QUANTIZED.items()
}
_FLOAT4_OVERFLOW = 7.0  # half a step past its largest value, to which it would clamp anything larger


def numpy_type(dtype: DType) -> np.dtype[Any]:
    """Return the NumPy type that holds `dtype`. A quantized type is held as its plain integer type."""
    if dtype in _EXTENDED:
        import ml_dtypes  # noqa: PLC0415  (slow, and seldom needed)

        extended: np.dtype[Any] = np.dtype(getattr(ml_dtypes, str(dtype)))
        return extended
    return np.dtype(LAYOUTS[dtype].stored)


def dtype_from_numpy(dtype: DTypeLike) -> DType:
    """Return TensorFlow's type for a NumPy type. Raises ValueError if it has none."""
    return _dtype_of(np.dtype(dtype))


@lru_cache(maxsize=64)  # NumPy is slow to name a type
def _dtype_of(described: np.dtype[Any]) -> DType:
    """Return what `dtype_from_numpy` does, for a dtype object."""
    if described.kind in "SUOT":
        return DType.STRING
    if described.names in _QUANTIZED_BY_FIELDS:  # TensorFlow spells these as records of one field
        return _QUANTIZED_BY_FIELDS[described.names]
    if described.name not in _BY_NUMPY_NAME:
        raise ValueError(f"TensorFlow has no type for NumPy's {described}")
    return _BY_NUMPY_NAME[described.name]


def in_blocks(chunks: Iterable[bytes], dtype: DType) -> Iterator[NDArray[Any]]:
    """Yield the numbers in some chunks of packed bytes, as one flat array for each chunk."""
    element = numpy_type(dtype)
    left_over = b""  # a chunk may end inside an element
    for chunk in chunks:
        data = left_over + chunk
        block = np.frombuffer(data, element, count=len(data) // element.itemsize)
        left_over = data[block.nbytes :]
        if block.size:
            yield block


def widened(array: NDArray[Any]) -> NDArray[Any]:
    """Return the same values in one of NumPy's built-in types, which can all be compared with each other."""
    dtype = dtype_from_numpy(array.dtype)
    if dtype not in _EXTENDED:
        return array
    return array.astype(np.float32 if LAYOUTS[dtype].kind == "float" else np.int8)


def from_numbers(numbers: Sequence[Number], dtype: DType) -> NDArray[Any]:
    """Make a flat array. A floating type rounds to its nearest value; any other change raises ValueError.

    >>> from_numbers([True, 2.0, 255], DType.UINT8).tolist()
    [1, 2, 255]
    >>> from_numbers([256], DType.UINT8)
    Traceback (most recent call last):
    ValueError: uint8 cannot hold 256
    """
    kind = LAYOUTS[dtype].kind
    if kind == "complex":
        part = DType.FLOAT if dtype == DType.COMPLEX64 else DType.DOUBLE
        parts = [each for number in numbers for each in (number.real, number.imag)]
        return from_floats(parts, part).view(numpy_type(dtype))
    for number in numbers:
        if number.imag:
            raise _cannot_hold(number, dtype)
    reals = [number.real for number in numbers]
    return from_floats(reals, dtype) if kind == "float" else _integers(reals, dtype)


def from_floats(numbers: Sequence[float] | NDArray[Any], dtype: DType) -> NDArray[Any]:
    """Round numbers to a floating type.

    Raises ValueError on overflow, or for an infinity or NaN that the type lacks.
    """
    try:
        given = np.array(numbers, np.float64)
    except OverflowError:
        raise ValueError(f"{dtype} cannot hold an integer of over 300 digits") from None
    with np.errstate(all="ignore"):
        rounded = given.astype(numpy_type(dtype))
    held = widened(rounded)
    lost = (np.isnan(given) != np.isnan(held)) | (np.isinf(given) != np.isinf(held))
    if dtype == DType.FLOAT4_E2M1FN:
        lost |= np.abs(given) >= _FLOAT4_OVERFLOW
    if lost.any():
        raise _cannot_hold(numbers[int(lost.argmax())], dtype)
    return rounded


def _integers(numbers: Sequence[float], dtype: DType) -> NDArray[Any]:
    """Convert numbers to an integer or boolean type. Raises ValueError for a fraction or a number out of range."""
    layout = LAYOUTS[dtype]
    lowest = -(2 ** (layout.bits - 1)) if layout.kind == "int" else 0
    highest = lowest + 2**layout.bits - 1
    for number in numbers:
        if not lowest <= number <= highest or number != math.floor(number):
            raise _cannot_hold(number, dtype)
    wide = np.array([int(number) for number in numbers], np.int64 if layout.kind == "int" else np.uint64)
    return wide.astype(numpy_type(dtype))


def _cannot_hold(number: Number, dtype: DType) -> ValueError:
    """Return the error for a number that `dtype` cannot hold."""
    is_too_long_to_print = isinstance(number, int) and abs(number) >= 10**60
    shown = "an integer of over 60 digits" if is_too_long_to_print else number
    return ValueError(f"{dtype} cannot hold {shown}")


def to_float32(number: float) -> float:
    """Round a number to float32. Pure-Python protobuf would turn the largest float, as it is printed, into infinity."""
    return float(from_floats([number], DType.FLOAT)[0])
