"""Inserting very many rows into SQLite from JSON arrays, which have one item for each row.

Binding a value needs the GIL, and reading an array does not. So SQLite fills its tables on one core without a pause,
while the next array is made on the other.
"""

import json
import math
from collections.abc import Callable, Mapping
from functools import partial
from numbers import Integral
from typing import Any, NamedTuple

from gstore.core.system.lazy import np
from gstore.core.system.threads import in_background
from gstore.sql.session import Column, as_list

_ROWS_PER_ARRAY = 25_000
_LARGEST_INTEGER = 2**63 - 1
# Without the OFFSET, SQLite would merge the two queries, and parse an item again for each column.
_EACH_ITEM = "(SELECT key, value FROM json_each(:array) LIMIT -1 OFFSET 0)"


class Items(NamedTuple):
    """One text or number for each row, and the SQL expression that gets each column from it."""

    values: Column
    expressions: dict[str, str]


def as_items(columns: Mapping[str, Column]) -> Items | None:
    """Return the rows as items, or None if a row does not fit into one item.

    A column that is a range follows from an item's position. The others must be one column of texts, or columns
    of numbers that are small enough to be the digits of one integer.
    """
    ranges = {name: column for name, column in columns.items() if isinstance(column, range)}
    others = {name: column for name, column in columns.items() if name not in ranges}
    items = _texts(others) or _numbers(others)
    if items is None:
        return None
    counted = {name: f"{each.start} + {each.step} * (:first_row + key)" for name, each in ranges.items()}
    return Items(items.values, items.expressions | counted)


def _texts(columns: Mapping[str, Column]) -> Items | None:
    """Return the items for a single column of texts, or None for any other columns."""
    if len(columns) != 1:
        return None
    [(name, column)] = columns.items()
    return Items(column, {name: "value"}) if isinstance(column[0], str) else None


def _numbers(columns: Mapping[str, Column]) -> Items | None:
    """Return items that have each column as a digit, in a base of its own, or None if the columns cannot be digits.

    >>> _numbers({"a": [1, 2], "b": [9, 0]}).values.tolist(), _numbers({"a": [1, 2.5]})
    ([19, 20], None)
    """
    if not columns or not all(isinstance(column[0], Integral) for column in columns.values()):
        return None
    arrays = list(map(np.asarray, columns.values()))
    if any(array.dtype.kind not in "iu" or array.min() < 0 for array in arrays):
        return None
    bases = [int(array.max()) + 1 for array in arrays]
    if math.prod(bases) > _LARGEST_INTEGER:
        return None
    digits = {name: f"value / {math.prod(bases[at + 1 :])} % {bases[at]}" for at, name in enumerate(columns)}
    return Items(np.ravel_multi_index(arrays, bases), digits)


def insert_items(
    execute: Callable[[str, dict[str, Any]], object], table: str, items: Items, constants: Mapping[str, int | str]
) -> None:
    """Insert a row for each item. `constants` are the columns that all the rows share."""
    selected = {name: f":{name}" for name in constants} | items.expressions
    rows = f"SELECT {', '.join(selected.values())} FROM {_EACH_ITEM}"
    sql = f"INSERT OR FAIL INTO {table} ({', '.join(selected)}) {rows}"
    count = len(items.values)
    array = _array(items, 0)
    for start in range(0, count, _ROWS_PER_ARRAY):
        stop = start + _ROWS_PER_ARRAY
        with in_background(partial(_array, items, stop), count - stop) as next_array:
            execute(sql, {**constants, "first_row": start, "array": array})
        array = next_array()


def _array(items: Items, start: int) -> str:
    """Return the JSON array of the items that one statement takes, from the row `start`."""
    return json.dumps(as_list(items.values[start : start + _ROWS_PER_ARRAY]), ensure_ascii=False, separators=(",", ":"))
