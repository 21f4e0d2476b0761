"""Converting a Const's value, which either takes its type from the node or gives the node its own type."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from gstore import proto
from gstore.core import attr_values, tensor, tensor_values, wire
from gstore.core.system.lazy import npt
from gstore.core.values import DType


def is_constant_value(op: str, key: str, value: object) -> bool:
    """Return whether `value` is a Const's value that has yet to be converted to a tensor."""
    return (op, key) == ("Const", "value") and not wire.is_message(value, "AttrValue")


def constant(value: Any, dtype: DType | None) -> proto.AttrValue:
    """Return a value as a tensor attribute of type `dtype`, or of its own type if that is None."""
    return proto.AttrValue(tensor=tensor_values.to_proto(value, dtype))


def constant_attrs(array: npt.NDArray[Any], dtype: DType | None = None) -> dict[str, proto.AttrValue]:
    """Return the attributes of a Const that holds the array."""
    value = tensor.as_attr(array, dtype)
    return {"dtype": proto.AttrValue(type=value.tensor.dtype), "value": value}


def with_constant_type(op: str, attrs: Mapping[str, Any]) -> Mapping[str, Any]:
    """Return a node's attributes, with a Const's value converted to a tensor and its `dtype` filled in.

    Plain numbers take on the `dtype` if one is given. Raises ValueError or TypeError for a value that does not fit.
    """
    if "value" not in attrs or not is_constant_value(op, "value", attrs["value"]):
        return attrs
    value = constant(attrs["value"], _declared_type(attrs))
    return {"dtype": DType(value.tensor.dtype), **attrs, "value": value}


def _declared_type(attrs: Mapping[str, Any]) -> DType | None:
    """Return the type that the `dtype` attribute gives, or None if it is absent or invalid."""
    try:
        return DType(attr_values.from_python(attrs.get("dtype"), "type").type).base
    except (ValueError, TypeError):
        return None  # it is absent, or is reported when it is converted
