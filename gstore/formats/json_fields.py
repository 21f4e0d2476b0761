"""Mending a message's JSON before protobuf reads it. A value is known by its field's type, never by its key."""

import base64
from collections.abc import Callable
from typing import Any

from gstore.formats import floats

Mend = Callable[[Any, Any], Any]  # takes the value of a field that holds no message, and that field's descriptor

_TO_URL_SAFE = str.maketrans("+/", "-_")


def mended(message: Any, descriptor: Any, mend: Mend) -> Any:
    """A copy of a message's JSON, with `mend` applied throughout. What does not fit is left for protobuf to refuse."""
    if not isinstance(message, dict):
        return message
    if descriptor.full_name == "google.protobuf.Any":
        descriptor = _packed_type(message, descriptor)
    result = dict(message)
    for key, value in message.items():
        field = descriptor.fields_by_camelcase_name.get(key) or descriptor.fields_by_name.get(key)
        if field is not None:
            result[key] = _mended_field(value, field, mend)
    return result


def _packed_type(message: dict[str, Any], any_descriptor: Any) -> Any:
    """The type of the message in an Any, whose fields JSON puts beside "@type"."""
    _, _, name = str(message.get("@type")).rpartition("/")
    try:
        return any_descriptor.file.pool.FindMessageTypeByName(name)
    except KeyError:
        return any_descriptor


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


def respell_scalars(value: Any, field: Any) -> Any:
    """Spell floats and bytes so that protobuf reads them as they were meant."""
    if field.type == field.TYPE_FLOAT:
        respell = floats.rounded_in_json
    elif field.type == field.TYPE_BYTES:
        respell = _url_safe
    else:
        return value
    return [respell(each) for each in value] if isinstance(value, list) else respell(value)


def _url_safe(value: Any) -> Any:
    """Protobuf writes standard base64 but reads it as URL-safe, where Python 3.15 warns of "+" and "/"."""
    return value.translate(_TO_URL_SAFE) if isinstance(value, str) else value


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
