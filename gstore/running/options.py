"""The options of running and comparing models, checked once."""

import math
import numbers
from typing import NamedTuple, Self

from gstore.analysis.bounds import whole_number
from gstore.core import limits
from gstore.core.errors import FormatError


class RunOptions(NamedTuple):
    """What to run, and how."""

    signature: str | None
    seed: int  # of made-up inputs
    trust: bool
    timeout: float  # in seconds, for each step in TensorFlow

    @classmethod
    def of(cls, signature: str | None, seed: int, trust: bool, timeout: float) -> Self:
        """Check a user's options. Raise FormatError if a number is wrong."""
        seconds = min(_not_negative(timeout, "timeout"), limits.WAIT_SECONDS)
        return cls(signature, whole_number(_not_negative(seed, "seed"), "seed"), trust, seconds)


class Tolerance(NamedTuple):
    """How far a float may be from the one that is expected: by `atol`, plus `rtol` times the expected one's size."""

    rtol: float
    atol: float

    @classmethod
    def of(cls, rtol: float, atol: float) -> Self:
        """Check a user's tolerances. Raise FormatError if one is negative or no number."""
        return cls(_not_negative(rtol, "rtol"), _not_negative(atol, "atol"))


def _not_negative(value: float, name: str) -> float:
    """Return a number, or raise FormatError if it is negative or no number."""
    if not isinstance(value, numbers.Real) or math.isnan(value) or value < 0:
        raise FormatError.of("bad_number", f"{name} must be a number of 0 or more, not {value!r:.40}")
    return value
