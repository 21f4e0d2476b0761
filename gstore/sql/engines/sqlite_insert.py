"""Inserting many rows into SQLite, whose driver binds values one at a time and holds the GIL meanwhile."""

import json
from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import Any, NamedTuple

from gstore.core.system.lazy import np
from gstore.sql.session import Column, as_list

Constants = Mapping[str, int | str]

_MOST_VARIABLES = 32_000  # SQLite allows 32,766
_ROWS_WORTH_PACKING = 1000
_BITS_OF_A_NUMBER = 63


class Insert(NamedTuple):
    sql: str
    values: list[Any]


class _Packed(NamedTuple):
    """One value for each row, and for each column the SQL that gets it from that `value` and its position `key`."""

    values: list[int] | list[str]
    expressions: dict[str, str]


def inserts(table: str, columns: Mapping[str, Column], constants: Constants, count: int) -> Iterator[Insert]:
    """Statements that insert the rows. OR FAIL spares a statement journal: we roll back on any error."""
    packed = _packed(columns) if count >= _ROWS_WORTH_PACKING else None
    if packed is None:
        yield from _bound(table, columns, constants, count)
        return
    names = ", ".join([*constants, *packed.expressions])
    fields = ", ".join(["?"] * len(constants) + list(packed.expressions.values()))
    sql = f"INSERT OR FAIL INTO {table} ({names}) SELECT {fields} FROM json_each(?)"
    yield Insert(sql, [*constants.values(), json.dumps(packed.values, separators=(",", ":"))])


def _packed(columns: Mapping[str, Column]) -> _Packed | None:
    """None unless, besides ranges, there is one column of text, or arrays of numbers that fit in one number."""
    counting = {name: f"key + {column.start}" for name, column in columns.items() if isinstance(column, range)}
    others = {name: column for name, column in columns.items() if name not in counting}
    arrays = {name: column for name, column in others.items() if isinstance(column, np.ndarray)}
    if arrays and len(arrays) == len(others):
        packed = _packed_numbers(arrays)
        return packed and _Packed(packed.values, counting | packed.expressions)
    if len(others) == 1:
        [(name, column)] = others.items()
        is_text = isinstance(column[0], str)
        if is_text and "\0" not in "".join(column):  # json_each would cut a text off there
            return _Packed(list(column), counting | {name: "value"})
    return None


def _packed_numbers(columns: Mapping[str, Any]) -> _Packed | None:
    """Each column takes as many bits as its numbers need, above their least.

    >>> _packed_numbers({"a": np.array([5, 8]), "b": np.array([0, 1])})
    _Packed(values=[0, 7], expressions={'a': '(value >> 0 & 3) + 5', 'b': '(value >> 2 & 1) + 0'})
    """
    packed = np.int64(0)
    expressions = {}
    bits_used = 0
    for name, column in columns.items():
        least = int(column.min())
        bits = (int(column.max()) - least).bit_length()
        if bits_used + bits > _BITS_OF_A_NUMBER:
            return None
        packed = packed | (column.astype(np.int64) - least) << bits_used
        expressions[name] = f"(value >> {bits_used} & {2**bits - 1}) + {least}"
        bits_used += bits
    values: Any = packed.tolist()
    return _Packed(values, expressions)


def _bound(table: str, columns: Mapping[str, Column], constants: Constants, count: int) -> Iterator[Insert]:
    width = len(columns)
    start = 0
    # A statement is prepared for each number of rows, so a size is used only if it would run a few times.
    sizes = [size for size in (_MOST_VARIABLES // width, 100) if 4 * size <= count]
    for size in (*sizes, 1):
        sql = _bound_sql(table, tuple(columns), tuple(constants), size)
        while count - start >= size:
            values: list[Any] = [*constants.values()] + [0] * (size * width)
            for first, column in enumerate(columns.values(), len(constants)):
                values[first::width] = as_list(column[start : start + size])
            yield Insert(sql, values)
            start += size


@lru_cache(maxsize=256)
def _bound_sql(table: str, columns: tuple[str, ...], constants: tuple[str, ...], rows: int) -> str:
    """Constants are bound once for all rows."""
    marks = [f"?{number}" for number, _ in enumerate(constants, 1)] + ["?"] * len(columns)
    row = f"({','.join(marks)})"
    return f"INSERT OR FAIL INTO {table} ({', '.join(constants + columns)}) VALUES {','.join([row] * rows)}"
