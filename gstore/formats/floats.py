"""Floats at the edge of their range, in protobuf's text and JSON.

The largest float32 is printed as 3.4028235e+38, which as a double is a little too large. Protobuf refuses that in
JSON, and in pure Python reads it from text as infinity. So such numbers are rounded before protobuf sees them.
"""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

from gstore.core.elements import to_float32

_LARGEST = 3.4028234663852886e38
_LARGEST_DIGITS = "402823"
_FLOAT_FIELDS = ("f", "float_val", "scomplex_val", "value")
_TEXT_TOKEN = re.compile(
    r"""
    "(?:[^"\\]|\\.)*+" | '(?:[^'\\]|\\.)*+' | \#.*
    | (?P<field>[A-Za-z_]\w*+)
    | (?P<number>[\d.]++(?:[eE][+-]?\d++)?)[fF]?
    """,
    re.VERBOSE,
)
_NOT_FIELDS = ("inf", "inff", "infinity", "nan", "nanf")
_JSON_NUMERAL = re.compile(r"[+-]?[\d.]+([eE][+-]?\d+)?")


def rounded_in_text(lines: Iterable[str]) -> Iterator[str]:
    field = ""

    def rounded(token: re.Match[str]) -> str:
        nonlocal field
        if token["field"] and token["field"].lower() not in _NOT_FIELDS:
            field = token["field"]
        if token["number"] and field in _FLOAT_FIELDS:
            with suppress(ValueError):  # protobuf judges what is no float32
                if float(token["number"]) > _LARGEST:
                    return repr(to_float32(float(token["number"])))
        return token[0]

    for line in lines:
        value_may_follow = "[" in line or line.rstrip().endswith(":")
        yield _TEXT_TOKEN.sub(rounded, line) if value_may_follow or _LARGEST_DIGITS in line else line


def rounded_in_json(value: Any, descriptor: Any) -> Any:
    """A copy of a message's JSON. Raises ValueError for a number that is really too large."""
    if not isinstance(value, dict):
        return value
    result = dict(value)
    for key, item in value.items():
        field = descriptor.fields_by_camelcase_name.get(key) or descriptor.fields_by_name.get(key)
        if field is None:
            continue
        if isinstance(item, list):
            result[key] = [_rounded_field(each, field) for each in item]
        elif isinstance(item, dict) and field.message_type and field.message_type.GetOptions().map_entry:
            entry_value = field.message_type.fields_by_name["value"]
            result[key] = {name: _rounded_field(each, entry_value) for name, each in item.items()}
        else:
            result[key] = _rounded_field(item, field)
    return result


def _rounded_field(item: Any, field: Any) -> Any:
    if field.message_type:
        return rounded_in_json(item, field.message_type)
    if field.type != field.TYPE_FLOAT:
        return item
    is_number = isinstance(item, int | float) or (isinstance(item, str) and _JSON_NUMERAL.fullmatch(item))
    return to_float32(float(item)) if is_number and abs(float(item)) > _LARGEST else item
