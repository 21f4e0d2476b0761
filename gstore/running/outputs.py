"""How the values of one output differ between two models."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gstore.core.elements import widened
from gstore.core.values import Shape
from gstore.running.options import Tolerance


@dataclass(frozen=True)
class OutputDiff:
    """How one output of the second model differs from the first's.

    `key` is its key in the second model, or None if that lacks it. `agrees` says whether it is within the tolerance,
    and `note` describes a difference that the figures cannot.

    `max_abs` and `max_rel` are the largest absolute and relative differences, which are infinite for a NaN against a
    number. `same_top_class` is the share of rows whose largest value is in the same place. Each figure is None where it
    has no meaning, as for text or unequal shapes.

    `is_deterministic` is false if either model gave other values when it was run again.
    """

    key: str | None
    agrees: bool
    max_abs: float | None = None
    max_rel: float | None = None
    same_top_class: float | None = None
    note: str = ""
    is_deterministic: bool = True

    def __str__(self) -> str:
        texts = ["agrees" if self.agrees else "differs"]
        if self.max_abs is not None:
            texts.append(f"largest difference {self.max_abs:.3g}")
        if self.max_rel is not None:
            texts.append(f"largest relative difference {self.max_rel:.3g}")
        if self.same_top_class is not None:
            texts.append(f"same top class in {self.same_top_class:.1%} of rows")
        texts += [self.note] if self.note else []
        texts += [] if self.is_deterministic else ["not deterministic"]
        return ", ".join(texts)


def mismatches(a: NDArray[Any], b: NDArray[Any], tolerance: Tolerance) -> NDArray[np.bool_]:
    """Mark the values that differ between two arrays of one shape. Only floats have a tolerance."""
    a, b = widened(a), widened(b)
    kinds = {a.dtype.kind, b.dtype.kind}
    if "O" in kinds or kinds.isdisjoint("fc"):
        return np.asarray(a != b)
    with np.errstate(all="ignore"):
        return ~np.asarray(np.isclose(_exact(b), _exact(a), tolerance.rtol, tolerance.atol, equal_nan=True))


def are_close(a: NDArray[Any], b: NDArray[Any], tolerance: Tolerance) -> bool:
    """Return whether two arrays have one shape, and values that do not differ."""
    return a.shape == b.shape and not mismatches(a, b, tolerance).any()


def output_diff(key: str, a: NDArray[Any], b: NDArray[Any], tolerance: Tolerance) -> OutputDiff:
    """Compare the values that two models give for an output, which the second calls `key`."""
    if a.shape != b.shape:
        return OutputDiff(key, False, note=f"the shape {Shape(a.shape)} became {Shape(b.shape)}")
    count = int(np.count_nonzero(mismatches(a, b, tolerance)))
    if object in (a.dtype, b.dtype):
        return OutputDiff(key, not count, note=f"in {count:,} of {a.size:,} values" if count else "")
    a, b = widened(a), widened(b)
    was, now = _exact(a), _exact(b)
    with np.errstate(all="ignore"):
        is_same = (was == now) | (np.isnan(was) & np.isnan(now))
        gaps = np.where(is_same, 0, np.abs(now - was))
        gaps[np.isnan(gaps)] = np.inf
        relative = np.where(np.isinf(gaps), np.inf, gaps / np.abs(was))
    max_rel = relative.max(initial=0, where=(was != 0) & ~is_same)
    note = _nan_note(int(np.count_nonzero(np.isnan(was))), int(np.count_nonzero(np.isnan(now))))
    return OutputDiff(key, not count, float(gaps.max(initial=0)), float(max_rel), _same_top_class(a, b), note)


def _exact(array: NDArray[Any]) -> NDArray[Any]:
    """Return numbers in a type that is wide enough to subtract them in."""
    return array.astype(np.result_type(array.dtype, np.float64))


def _nan_note(before: int, after: int) -> str:
    """Say how many values of each side are NaN, if any are."""
    return f"NaNs: {before:,} in the first and {after:,} in the second" if before or after else ""


def _same_top_class(a: NDArray[Any], b: NDArray[Any]) -> float | None:
    """Return the share of rows whose largest value is in the same place, or None if these cannot be scores."""
    are_scores = a.dtype.kind == b.dtype.kind == "f" and a.ndim > 1 and a.shape[-1] > 1 and a.size > 0
    if not are_scores:
        return None
    has_numbers = ~(np.isnan(a) | np.isnan(b)).any(axis=-1)
    return float(np.mean((a.argmax(axis=-1) == b.argmax(axis=-1)) & has_numbers))
