"""The parameters and the result of a user's query.

Parameters become plain values that mean the same to every driver.
"""

import math
import operator
import re
from collections.abc import Mapping, Sequence
from datetime import UTC, date, datetime
from numbers import Integral, Real
from typing import Any, NamedTuple

from gstore.core import limits
from gstore.core.errors import StoreError
from gstore.core.system.lazy import decimal, np

Parameters = Mapping[str, Any] | Sequence[Any]


class QueryResult(NamedTuple):
    """The column names and the rows that a user's query gave."""

    columns: list[str]
    rows: list[tuple[Any, ...]]


class Positions:
    """A counter that says which value of a list each `?`, `?1` and `:name` takes, from 1 as SQLite does."""

    def __init__(self) -> None:
        self._by_name: dict[str, int] = {}
        self.last = 0

    def of(self, placeholder: re.Match[str]) -> int:
        """Return the position of a placeholder's value. Call it for each placeholder, in the query's order.

        The match must have the groups `name` and `number`.
        """
        if placeholder["name"]:
            position = self._by_name.setdefault(placeholder["name"], self.last + 1)
        else:
            position = int(placeholder["number"] or self.last + 1)
        self.last = max(self.last, position)
        return position


def bad_query(problem: str) -> StoreError:
    """Return the error for a user's query that cannot run."""
    return StoreError.of("bad_query", problem)


def plain_parameters(given: Parameters) -> dict[str, Any] | list[Any]:
    """Return the parameters as values of Python's own types. SQLite would bind a NumPy integer as its bytes.

    >>> plain_parameters([np.int64(2), np.float32("nan"), date(2026, 3, 1)])
    [2, None, '2026-03-01']
    """
    if isinstance(given, Mapping):
        return {name: _plain(value) for name, value in given.items()}
    if isinstance(given, str | bytes) or not isinstance(given, Sequence | np.ndarray):
        raise bad_query(f"a query's parameters are a mapping or a list, not {type(given).__name__}")
    return [_plain(value) for value in given]


def _plain(value: Any) -> Any:
    """Convert one parameter to a value that both engines read alike, or raise if it cannot be bound."""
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
        case Real() | decimal.Decimal():
            return None if math.isnan(value) else float(value)  # SQLite has no NaN
        case str():
            problem = limits.text_problem(value, most=None)
            if problem:
                raise bad_query(f"a text parameter {problem}")
            return value
        case datetime():
            return f"{value.astimezone(UTC):%Y-%m-%dT%H:%M:%SZ}"  # as v_revisions writes a time
        case date():
            return value.isoformat()
        case list():
            return [_plain(item) for item in value]
    return value
