"""A Const's value, which takes its type from the node or gives the node its own."""

from collections.abc import Mapping
from typing import Any

from gstore import proto
from gstore.core import attr_values, tensor_values, wire
from gstore.core.values import DType


def is_constant_value(op: str, key: str, value: object) -> bool:
    """Whether `value` is still to be made into a Const's tensor."""
    return (op, key) == ("Const", "value") and not wire.is_message(value, "AttrValue")


def constant(value: Any, dtype: DType | None) -> proto.AttrValue:
    return proto.AttrValue(tensor=tensor_values.to_proto(value, dtype))


def with_constant_type(op: str, attrs: Mapping[str, Any]) -> Mapping[str, Any]:
    """A Const needs only its value, and plain numbers take on its `dtype` if that is given.

    Raises ValueError or TypeError for a value that does not fit.
    """
    if "value" not in attrs or not is_constant_value(op, "value", attrs["value"]):
        return attrs
    value = constant(attrs["value"], _declared_type(attrs))
    return {"dtype": DType(value.tensor.dtype), **attrs, "value": value}


def _declared_type(attrs: Mapping[str, Any]) -> DType | None:
    try:
        return DType(attr_values.from_python(attrs.get("dtype"), "type").type).base
    except (ValueError, TypeError):
        return None  # it is absent, or is reported when it is converted
