"""Showing the value of a small constant as text, and matching constants against the value that a search asks for."""

from __future__ import annotations

import json
import math
from typing import TYPE_CHECKING, Any

from gstore import proto
from gstore.core import attr_sets, elements, tensor, tensor_values
from gstore.core.attr_sets import Large, ReadBlob, Stored
from gstore.core.errors import Error
from gstore.core.system.lazy import np
from gstore.core.values import DType

if TYPE_CHECKING:
    from numpy.typing import NDArray

SHOWN_ELEMENTS = 16
_EXACT_WHOLE_NUMBERS = 1e7  # below this, a whole float is clearer in full than in its fewest digits


def small_value(value: Stored) -> str | None:
    """Return a small tensor's value as JSON-like text, or None for a damaged tensor and for any other attribute."""
    if isinstance(value, Large):
        return None
    held = attr_sets.peek(value).tensor
    shown_count = math.prod(max(dim.size, 1) for dim in held.tensor_shape.dim)  # an empty tensor can have many rows
    if not held.dtype or shown_count > SHOWN_ELEMENTS:
        return None
    try:
        values = elements.widened(tensor.to_array(held))
    except Error:
        return None
    return values_text(values, DType(held.dtype))


def as_lists(values: NDArray[Any]) -> Any:
    """Return an array as nested lists of Python's numbers, or of text."""
    if values.dtype != object:
        return elements.widened(values).tolist()
    texts = [each.decode(errors="backslashreplace") for each in values.flat]
    return np.array(texts, object).reshape(values.shape).tolist()


def values_text(values: NDArray[Any], dtype: DType) -> str:
    """Return an array of one of NumPy's built-in types as JSON-like text."""
    if dtype == DType.STRING:
        return json.dumps(as_lists(values), ensure_ascii=False)
    if values.dtype.kind == "c":
        part = DType.FLOAT if dtype == DType.COMPLEX64 else DType.DOUBLE
        numbers = map(complex, _shortest(values.real.ravel(), part), _shortest(values.imag.ravel(), part))
        texts = [str(number).strip("()") for number in numbers]
        return json.dumps(np.array(texts, object).reshape(values.shape).tolist()).replace('"', "")
    if values.dtype.kind == "f":
        values = np.array(_shortest(values.ravel(), dtype)).reshape(values.shape)
    return json.dumps(values.tolist())


def _shortest(values: NDArray[Any], dtype: DType) -> list[float]:
    """Return, for each of some values, the number with the fewest digits that `dtype` rounds to it."""
    numbers: list[float] = values.tolist()
    is_coarse = elements.LAYOUTS[dtype].bits <= 8  # so that a rounder number would be far off
    if is_coarse or dtype == DType.DOUBLE:
        return numbers
    # NumPy prints its own types with the fewest digits, and far faster than trying them.
    texts = map(_bfloat16_text, numbers) if dtype == DType.BFLOAT16 else map(np.format_float_scientific, values)
    return [
        number if number.is_integer() and abs(number) < _EXACT_WHOLE_NUMBERS else float(text)
        for number, text in zip(numbers, texts, strict=True)
    ]


def _bfloat16_text(number: float) -> str:
    """Return the text with the fewest digits that rounds to a bfloat16."""
    candidates = np.array([float(f"{number:.{digits}g}") for digits in range(1, 10)])
    with np.errstate(all="ignore"):
        rounded = elements.widened(candidates.astype(elements.numpy_type(DType.BFLOAT16)))
    fitting = candidates[rounded.astype(np.float64) == number]
    return str(fitting[0] if len(fitting) else number)


class ValueMatcher:
    """A value to look for among tensors. Plain numbers are compared in each tensor's own type."""

    def __init__(self, value: Any, read_blob: ReadBlob) -> None:
        self._value = value.item() if isinstance(value, np.number) else value
        self._read_blob = read_blob
        self._by_type: dict[int, proto.TensorProto | None] = {}

    def matches(self, value: Stored) -> bool:
        """Return whether a stored attribute is a tensor with the wanted shape and values."""
        stub = attr_sets.peek(value).tensor
        if not stub.dtype:
            return False
        if stub.dtype not in self._by_type:
            self._by_type[stub.dtype] = self._as_type(DType(stub.dtype))
        wanted = self._by_type[stub.dtype]
        if wanted is None or tensor.shape_from_proto(wanted.tensor_shape) != tensor.shape_from_proto(stub.tensor_shape):
            return False
        held = attr_sets.read(value, self._read_blob).tensor
        try:
            return not tensor.count_differences(tensor.to_array(held), tensor.to_array(wanted))
        except Error:
            return False

    def _as_type(self, dtype: DType) -> proto.TensorProto | None:
        """Return the wanted value as a tensor of this type, or None if the conversion would change its meaning."""
        try:
            wanted = tensor_values.to_proto(self._value, dtype)
            if wanted.dtype != dtype:
                return None
            if dtype == DType.STRING or tensor_values.is_tensor(self._value):
                return wanted
            given = np.asarray(self._value)
            held = elements.widened(tensor.to_array(wanted))
        except (ValueError, TypeError, OverflowError, Error):
            return None
        confuses_truth_and_number = given.size > 0 and (given.dtype == bool) != (dtype == DType.BOOL)
        was_rounded_to_zero = np.count_nonzero(held) < np.count_nonzero(given)
        return None if confuses_truth_and_number or was_rounded_to_zero else wanted
