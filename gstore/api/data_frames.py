"""Making a pandas DataFrame of columns. Importing this module imports pandas."""

from collections.abc import Iterable
from decimal import Decimal
from typing import Any

import pandas

from gstore.core.values import Shape

_INT64 = range(-(2**63), 2**63)


def series(values: Iterable[object], dtype: str | None) -> "pandas.Series[Any]":
    """Return a column in which None is a missing value. Without a `dtype`, the values decide."""
    plain = list(map(_plain, values))
    is_too_large = any(isinstance(value, int) and value not in _INT64 for value in plain)
    return pandas.Series(plain, dtype="object" if is_too_large else dtype or _dtype_of(plain))


def data_frame(names: list[str], columns: "list[pandas.Series[Any]]") -> pandas.DataFrame:
    """Join columns under their names, which may repeat, as they can in a query."""
    return pandas.DataFrame(dict(enumerate(columns))).set_axis(names, axis="columns")


def _dtype_of(values: list[object]) -> str:
    """Return the dtype for some values. A gap does not turn whole numbers into floats."""
    kinds = set(map(type, values))
    has_gaps = type(None) in kinds
    kinds.discard(type(None))
    if kinds == {int}:
        return "Int64" if has_gaps else "int64"
    if kinds == {bool}:
        return "boolean" if has_gaps else "bool"
    if kinds in ({float}, {int, float}):
        return "float64"
    return "string" if kinds == {str} else "object"


def _plain(value: object) -> object:
    """Return a value that pandas can compute with: a Shape's `dims`, or a number as SQLite would have given it."""
    if isinstance(value, Decimal):  # PostgreSQL's sums and averages
        return int(value) if value.as_tuple().exponent == 0 else float(value)
    if isinstance(value, Shape):
        return value.dims
    return tuple(map(_plain, value)) if isinstance(value, tuple) else value
