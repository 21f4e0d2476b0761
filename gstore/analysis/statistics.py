"""A summary of a tensor's values, made from one block at a time."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gstore.core.elements import widened


@dataclass(frozen=True)
class Statistics:
    """`min`, `max` and `mean` are those of the finite values. They are None if no value is a finite real number."""

    min: float | None
    max: float | None
    mean: float | None
    nans: int
    infinities: int


def statistics(blocks: Iterable[NDArray[Any]]) -> Statistics:
    """
    >>> statistics([np.array([1.0, np.nan]), np.array([-np.inf, 4.0])])
    Statistics(min=1.0, max=4.0, mean=2.5, nans=1, infinities=1)
    """
    extremes: list[float] = []
    total = 0.0
    count = nans = infinities = 0
    for block in blocks:
        if block.dtype == object:
            continue
        values = block.astype(np.uint8) if block.dtype == bool else widened(block)
        nans += int(np.count_nonzero(np.isnan(values)))
        infinities += int(np.count_nonzero(np.isinf(values)))
        finite = values[np.isfinite(values)]
        if finite.size and not np.iscomplexobj(finite):
            extremes += [finite.min().item(), finite.max().item()]
            with np.errstate(over="ignore"):
                total += float(finite.sum(dtype=np.float64))
            count += finite.size
    if not count:
        return Statistics(None, None, None, nans, infinities)
    return Statistics(min(extremes), max(extremes), total / count, nans, infinities)
