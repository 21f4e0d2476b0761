"""The numbers with which a caller bounds a question: depths, limits and budgets."""

import sys
from typing import Any

from gstore.errors import FormatError


def bound(value: Any, name: str) -> int:
    """A whole number that Python's own functions take. No graph comes near the largest, so that means no bound.

    >>> bound(2.0, "depth"), bound(10**30, "depth") == bound(float("inf"), "depth")
    (2, True)
    """
    try:
        return int(min(max(value, -sys.maxsize), sys.maxsize))  # NaN passes through both, and int() refuses it
    except (TypeError, ValueError, ArithmeticError):
        raise FormatError.of("bad_number", f"{name} must be a number, not {value!r:.40}") from None


def optional_bound(value: Any, name: str) -> int | None:
    return None if value is None else bound(value, name)


def whole_number(value: Any, name: str) -> int:
    """Like `bound`, for a number that is meant exactly, and so cannot be rounded down."""
    number = bound(value, name)
    if number != value and abs(number) < sys.maxsize:
        raise FormatError.of("bad_number", f"{name} must be a whole number, not {value!r:.40}")
    return number
