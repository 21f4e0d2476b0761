"""Checking the depths, limits and budgets that a caller passes."""

import sys
from typing import Any

from gstore.core.errors import FormatError

SIGNATURE_BUDGET = 30_000_000
REPEATS_BUDGET = 10_000_000


def bound(value: Any, name: str) -> int:
    """Round a number towards zero, and clamp it to what `range` takes. No graph comes near that size.

    >>> bound(2.0, "depth"), bound(10**30, "depth") == bound(float("inf"), "depth")
    (2, True)
    """
    try:
        clamped = min(max(value, -sys.maxsize), sys.maxsize)
        return int(clamped)  # NaN is not clamped, and int() refuses it
    except (TypeError, ValueError, ArithmeticError):
        raise FormatError.of("bad_number", f"{name} must be a number, not {value!r:.40}") from None


def optional_bound(value: Any, name: str) -> int | None:
    """Round and clamp a number as `bound` does, but let None through, which means no bound."""
    return None if value is None else bound(value, name)


def whole_number(value: Any, name: str) -> int:
    """Clamp a number as `bound` does, but raise FormatError if it has a fraction."""
    number = bound(value, name)
    was_clamped = abs(number) == sys.maxsize
    if number != value and not was_clamped:
        raise FormatError.of("bad_number", f"{name} must be a whole number, not {value!r:.40}")
    return number
