"""A user's query: its parameters, as plain values that mean the same to every driver, and its result."""

import math
import operator
import re
from collections.abc import Mapping, Sequence
from datetime import UTC, date, datetime
from decimal import Decimal
from numbers import Integral, Real
from typing import Any, NamedTuple

from gstore.core import limits
from gstore.core.errors import StoreError
from gstore.core.system.lazy import np

Parameters = Mapping[str, Any] | Sequence[Any]


class QueryResult(NamedTuple):
    columns: list[str]
    rows: list[tuple[Any, ...]]


class Positions:
    """Which value of a list each `?`, `?1` and `:name` takes, counted from 1 as SQLite does."""

    def __init__(self) -> None:
        self._by_name: dict[str, int] = {}
        self.last = 0

    def of(self, mark: re.Match[str]) -> int:
        """The marks must come in the query's order. Each has the group `name` or `number`."""
        if mark["name"]:
            position = self._by_name.setdefault(mark["name"], self.last + 1)
        else:
            position = int(mark["number"] or self.last + 1)
        self.last = max(self.last, position)
        return position


def bad_query(problem: str) -> StoreError:
    return StoreError.of("bad_query", problem)


def plain_parameters(given: Parameters) -> dict[str, Any] | list[Any]:
    """Turn each value into one of Python's own. Left alone, SQLite would bind a NumPy integer as its bytes.

    >>> plain_parameters([np.int64(2), np.float32("nan"), date(2026, 3, 1)])
    [2, None, '2026-03-01']
    """
    if isinstance(given, Mapping):
        return {name: _plain(value) for name, value in given.items()}
    if isinstance(given, str | bytes) or not isinstance(given, Sequence | np.ndarray):
        raise bad_query(f"a query's parameters are a mapping or a list, not {type(given).__name__}")
    return [_plain(value) for value in given]


def _plain(value: Any) -> Any:
    if isinstance(value, np.datetime64):
        if np.isnat(value):
            return None
        time = value.astype("datetime64[us]").item()
        return _plain(time.replace(tzinfo=UTC))
    if isinstance(value, np.generic | np.ndarray):
        value = value.tolist()
    match value:
        case bool():
            return value
        case Integral():
            if not -(2**63) <= operator.index(value) < 2**63:
                raise bad_query("an integer parameter does not fit in 64 bits")
            return operator.index(value)
        case Real() | Decimal():
            return None if math.isnan(value) else float(value)  # SQLite has no NaN
        case str():
            problem = limits.text_problem(value, most=None)
            if problem:
                raise bad_query(f"a text parameter {problem}")
            return value
        case datetime():
            return f"{value.astimezone(UTC):%Y-%m-%dT%H:%M:%SZ}"  # as v_revisions spells a time
        case date():
            return value.isoformat()
        case list():
            return [_plain(item) for item in value]
    return value
