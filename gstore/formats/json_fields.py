"""Converting values in a message's JSON before protobuf reads it. A field's type decides how, never its key."""

import base64
from collections.abc import Callable
from typing import Any

from gstore.formats import floats

Convert = Callable[[Any, Any], Any]  # takes the value of a field that holds no message, and that field's descriptor

_TO_URL_SAFE = str.maketrans("+/", "-_")


def converted(message: Any, descriptor: Any, convert: Convert) -> Any:
    """Return a copy of a message's JSON, with `convert` applied to every field that holds no message.

    Whatever does not fit the descriptor is left for protobuf to refuse.
    """
    if not isinstance(message, dict):
        return message
    if descriptor.full_name == "google.protobuf.Any":
        descriptor = _packed_type(message, descriptor)
    result = dict(message)
    for key, value in message.items():
        field = descriptor.fields_by_camelcase_name.get(key) or descriptor.fields_by_name.get(key)
        if field is not None:
            result[key] = _converted_field(value, field, convert)
    return result


def _packed_type(message: dict[str, Any], any_descriptor: Any) -> Any:
    """Return the descriptor of the message in an Any, whose fields JSON puts beside "@type"."""
    _, _, name = str(message.get("@type")).rpartition("/")
    try:
        return any_descriptor.file.pool.FindMessageTypeByName(name)
    except KeyError:
        return any_descriptor


def _converted_field(value: Any, field: Any, convert: Convert) -> Any:
    """Return one field's JSON with `convert` applied, descending into messages, lists and maps."""
    inner = field.message_type
    if inner is None:
        return convert(value, field)
    if isinstance(value, list):
        return [converted(each, inner, convert) for each in value]
    if isinstance(value, dict) and inner.GetOptions().map_entry:
        value_field = inner.fields_by_name["value"]
        return {key: _converted_field(each, value_field, convert) for key, each in value.items()}
    return converted(value, inner, convert)


def normalise_scalars(value: Any, field: Any) -> Any:
    """Rewrite a float or bytes field so that protobuf reads it as it was meant."""
    if field.type == field.TYPE_FLOAT:
        normalise = floats.rounded_in_json
    elif field.type == field.TYPE_BYTES:
        normalise = _url_safe
    else:
        return value
    return [normalise(each) for each in value] if isinstance(value, list) else normalise(value)


def _url_safe(value: Any) -> Any:
    """Translate standard base64 to the URL-safe alphabet.

    Protobuf writes standard base64 but reads it as URL-safe, where Python 3.15 warns of "+" and "/".
    """
    return value.translate(_TO_URL_SAFE) if isinstance(value, str) else value


def encode_byte_lists(value: Any, field: Any) -> Any:
    """Turn a bytes field's lists of integers, which old TensorFlow.js converters wrote, into base64."""
    if field.type != field.TYPE_BYTES or not isinstance(value, list):
        return value
    is_repeated = field.default_value == []  # no one attribute says so in every release of protobuf
    if not is_repeated:
        return _base64(value)
    return [_base64(each) if isinstance(each, list) else each for each in value]


def _base64(numbers: list[int]) -> str:
    """Encode a list of byte values as base64."""
    return base64.b64encode(bytes(numbers)).decode()
