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
    "(?:[^"\\]|\\.)*+" | '(?:[^'\\]|\\.)*+' | \#.*    # strings and comments, which are passed over
    | (?P<word>[A-Za-z_]\w*+)
    | (?P<number>[\d.]++(?:[eE][+-]?\d++)?)[fF]?
    """,
    re.VERBOSE,
)
_NUMBER_WORDS = ("inf", "inff", "infinity", "nan", "nanf")
_JSON_NUMERAL = re.compile(r"[+-]?[\d.]+([eE][+-]?\d+)?")


def rounded_in_text(lines: Iterable[str]) -> Iterator[str]:
    """Yield the lines of a text message, with float fields just past the largest float32 rounded to it."""
    field = ""

    def rounded(token: re.Match[str]) -> str:
        """Return a token's text, rounded if it is such a number, and remember the last field name."""
        nonlocal field
        word = token["word"]
        if word and word.lower() not in _NUMBER_WORDS:
            field = word
        if token["number"] and field in _FLOAT_FIELDS:
            with suppress(ValueError):  # protobuf judges what is no float32
                number = float(token["number"])
                if number > _LARGEST:
                    return repr(to_float32(number))
        return token.group()

    for line in lines:
        value_may_follow = "[" in line or line.rstrip().endswith(":")
        if value_may_follow or _LARGEST_DIGITS in line:
            yield _TEXT_TOKEN.sub(rounded, line)
        else:
            yield line


def rounded_in_json(value: Any) -> Any:
    """Return the value of a float field, rounded if it is just past the largest float32.

    Raises ValueError for a number that is really too large.
    """
    is_numeral = isinstance(value, str) and _JSON_NUMERAL.fullmatch(value)
    is_number = is_numeral or isinstance(value, int | float)
    if is_number and abs(float(value)) > _LARGEST:
        return to_float32(float(value))
    return value
