"""Mending a message's JSON before protobuf reads it. A value is known by its field's type, never by its key."""

import base64
from collections.abc import Callable
from typing import Any

from gstore.formats import floats

Mend = Callable[[Any, Any], Any]  # takes the value of a field that holds no message, and that field's descriptor


def mended(message: Any, descriptor: Any, mend: Mend) -> Any:
    """A copy of a message's JSON, with `mend` applied throughout. What does not fit is left for protobuf to refuse."""
    if not isinstance(message, dict):
        return message
    result = dict(message)
    for key, value in message.items():
        field = descriptor.fields_by_camelcase_name.get(key) or descriptor.fields_by_name.get(key)
        if field is not None:
            result[key] = _mended_field(value, field, mend)
    return result


def _mended_field(value: Any, field: Any, mend: Mend) -> Any:
    inner = field.message_type
    if inner is None:
        return mend(value, field)
    if isinstance(value, list):
        return [mended(each, inner, mend) for each in value]
    if isinstance(value, dict) and inner.GetOptions().map_entry:
        value_field = inner.fields_by_name["value"]
        return {key: _mended_field(each, value_field, mend) for key, each in value.items()}
    return mended(value, inner, mend)


def round_floats(value: Any, field: Any) -> Any:
    if field.type != field.TYPE_FLOAT:
        return value
    if isinstance(value, list):
        return [floats.rounded_in_json(each) for each in value]
    return floats.rounded_in_json(value)


def encode_byte_lists(value: Any, field: Any) -> Any:
    """Old TensorFlow.js converters wrote bytes as lists of integers, where protobuf wants base64."""
    if field.type != field.TYPE_BYTES or not isinstance(value, list):
        return value
    is_repeated = field.default_value == []  # no one attribute says so in every release of protobuf
    if not is_repeated:
        return _base64(value)
    return [_base64(each) if isinstance(each, list) else each for each in value]


def _base64(numbers: list[int]) -> str:
    return base64.b64encode(bytes(numbers)).decode()
