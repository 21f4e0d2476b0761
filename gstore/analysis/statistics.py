"""A summary of a tensor's values, made from one block at a time."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gstore.core.elements import widened

_SAFE_SCALE = 2**64  # no block has this many values, so their sum is finite once each is divided by it


@dataclass(frozen=True)
class Statistics:
    """A summary of a tensor's values.

    `min`, `max` and `mean` are those of the finite values. They are None if no value is a finite real number. `nans`
    and `infinities` count the other values.
    """

    min: float | None
    max: float | None
    mean: float | None
    nans: int
    infinities: int


@dataclass(frozen=True)
class Histogram:
    """The distribution of a tensor's finite values.

    `counts[i]` of them lie from `edges[i]` to `edges[i + 1]`. Both are empty if there are none.
    """

    counts: tuple[int, ...]
    edges: tuple[float, ...]


def _numeric_blocks(blocks: Iterable[NDArray[Any]]) -> Iterator[NDArray[Any]]:
    """Yield the blocks in types that NumPy can compute with, and skip blocks of strings."""
    for block in blocks:
        if block.dtype != object:
            yield block.astype(np.uint8) if block.dtype == bool else widened(block)


def histogram(blocks: Iterable[NDArray[Any]], least: float | None, most: float | None, bins: int) -> Histogram:
    """Count the finite values in bins of equal width.

    `least` and `most` are the extremes of the finite values. If they are equal there is one bin.

    >>> histogram([np.array([0.0, 1.0, np.nan]), np.array([4.0])], 0.0, 4.0, bins=2)
    Histogram(counts=(2, 1), edges=(0.0, 2.0, 4.0))
    """
    if least is None or most is None:
        return Histogram((), ())
    shares = np.linspace(0, 1, bins + 1 if least < most else 2)
    edges = np.maximum.accumulate(least * (1 - shares) + most * shares)  # their difference may overflow
    counts = np.zeros(len(edges) - 1, np.int64)
    for values in _numeric_blocks(blocks):
        finite = values[np.isfinite(values)].astype(np.float64)
        counts += np.bincount(edges[1:-1].searchsorted(finite, side="right"), minlength=len(counts))
    return Histogram(tuple(counts.tolist()), tuple(edges.tolist()))


def statistics(blocks: Iterable[NDArray[Any]]) -> Statistics:
    """Return the extremes and the mean of the finite values, and the counts of the others.

    >>> statistics([np.array([1.0, np.nan]), np.array([-np.inf, 4.0])])
    Statistics(min=1.0, max=4.0, mean=2.5, nans=1, infinities=1)
    """
    extremes: list[float] = []
    total = Fraction(0)
    count = nans = infinities = 0
    for values in _numeric_blocks(blocks):
        nans += int(np.count_nonzero(np.isnan(values)))
        infinities += int(np.count_nonzero(np.isinf(values)))
        finite = values[np.isfinite(values)]
        if finite.size and not np.iscomplexobj(finite):
            extremes += [finite.min().item(), finite.max().item()]
            total += _sum(finite)
            count += finite.size
    if not count:
        return Statistics(None, None, None, nans, infinities)
    return Statistics(min(extremes), max(extremes), float(total / count), nans, infinities)


def _sum(finite: NDArray[Any]) -> Fraction:
    """Return the sum of finite values as a fraction, since it may be too large for a float. The mean never is."""
    with np.errstate(over="ignore", invalid="ignore"):
        total = float(finite.sum(dtype=np.float64))
    if np.isfinite(total):
        return Fraction(total)
    return Fraction(float((finite / float(_SAFE_SCALE)).sum())) * _SAFE_SCALE
