"""Inserting many rows into SQLite with few statements, each of which has a long VALUES list."""

from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import Any, NamedTuple

from gstore.sql.session import Column, as_list

Constants = Mapping[str, int | str]

_MOST_VARIABLES = 32_000  # SQLite allows 32,766


class Insert(NamedTuple):
    """One INSERT statement, with the values of its parameters."""

    sql: str
    values: list[Any]


def inserts(table: str, columns: Mapping[str, Column], constants: Constants, count: int) -> Iterator[Insert]:
    """Yield the statements that insert `count` rows. `constants` are the columns that all the rows share."""
    width = len(columns)
    start = 0
    # A statement is prepared for each number of rows, so a size is used only if it would run a few times.
    sizes = [size for size in (_MOST_VARIABLES // width, 100) if 4 * size <= count]
    for size in (*sizes, 1):
        sql = _insert_sql(table, tuple(columns), tuple(constants), size)
        while count - start >= size:
            values: list[Any] = [*constants.values()] + [0] * (size * width)
            for first, column in enumerate(columns.values(), len(constants)):
                values[first::width] = as_list(column[start : start + size])
            yield Insert(sql, values)
            start += size


@lru_cache(maxsize=256)
def _insert_sql(table: str, columns: tuple[str, ...], constants: tuple[str, ...], rows: int) -> str:
    """Return an INSERT of so many rows, in which each constant is bound once.

    OR FAIL spares SQLite a statement journal, and any error rolls the transaction back anyway.
    """
    marks = [f"?{number}" for number, _ in enumerate(constants, 1)] + ["?"] * len(columns)
    row = f"({','.join(marks)})"
    return f"INSERT OR FAIL INTO {table} ({', '.join(constants + columns)}) VALUES {','.join([row] * rows)}"
