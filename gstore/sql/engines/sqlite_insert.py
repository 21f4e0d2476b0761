"""Inserting many rows into SQLite with few statements, each of which has a long VALUES list."""

from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from itertools import chain, islice
from typing import Any

from gstore.sql.session import Column, as_list

Constants = Mapping[str, int | str]

_MOST_VARIABLES = 32_000  # SQLite allows 32,766


def insert_values(
    execute: Callable[[str, Sequence[Any]], object],
    table: str,
    columns: Mapping[str, Column],
    constants: Constants,
    count: int,
) -> None:
    """Insert `count` rows. `constants` are the columns that all the rows share."""
    names = tuple(columns), tuple(constants)
    shared = tuple(constants.values())
    rows = zip(*map(as_list, columns.values()), strict=True)
    # A statement is prepared for each number of rows, so a size is used only if it would run a few times.
    for size in (_MOST_VARIABLES // len(columns), 100):
        if 4 * size <= count:
            statements, count = divmod(count, size)
            for _ in range(statements):
                execute(_insert_sql(table, *names, size), (*shared, *chain.from_iterable(islice(rows, size))))
    sql = _insert_sql(table, *names, 1)
    for row in rows:
        execute(sql, shared + row)


@lru_cache(maxsize=256)
def _insert_sql(table: str, columns: tuple[str, ...], constants: tuple[str, ...], rows: int) -> str:
    """Return an INSERT of so many rows, in which each constant is bound once.

    OR FAIL spares SQLite a statement journal, and any error rolls the transaction back anyway.
    """
    marks = [f"?{number}" for number, _ in enumerate(constants, 1)] + ["?"] * len(columns)
    row = f"({','.join(marks)})"
    return f"INSERT OR FAIL INTO {table} ({', '.join(constants + columns)}) VALUES {','.join([row] * rows)}"
