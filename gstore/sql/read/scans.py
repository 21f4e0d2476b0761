"""Reading whole tables, a page at a time."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import chain

from gstore.core.errors import Fault
from gstore.sql import tables as t
from gstore.sql.lazy import sa
from gstore.sql.session import Row, Session
from gstore.sql.statements import Statement, Syntax
from gstore.sql.tables import Table

_USUAL_PAGE = 50_000
_SMALLER_PAGES = {t.blob_chunks: 8, t.tensor_chunks: 8, t.revisions: 1000}  # whose rows can be large


def page_size(table: Table) -> int:
    """Return how many rows of a table to hold in memory at once."""
    return _SMALLER_PAGES.get(table, _USUAL_PAGE)


@Statement
def _all_rows(syntax: Syntax, table: Table) -> sa.ClauseElement:
    """Select all rows of a table, in key order."""
    return sa.select(table.core).order_by(*(table.c[name] for name in table.primary_key))


def pages(session: Session, table: Table) -> Iterator[list[Row]]:
    """Yield all rows of a table in key order, in pages."""
    return session.pages(_all_rows(table), page_size(table))


def scan(session: Session, table: Table) -> Iterator[Row]:
    """Yield all rows of a table in key order."""
    return chain.from_iterable(pages(session, table))


@Statement
def _distinct(syntax: Syntax, table: Table, column: str) -> sa.ClauseElement:
    """Select the distinct values of one column."""
    return sa.select(table.c[column]).distinct()


def orphan_faults(session: Session, table: Table, column: str, owners: set[int]) -> Iterator[Fault]:
    """Yield a fault if a row of the table has an id in `column` that is not among `owners`."""
    named = {owner for (owner,) in session.rows(_distinct(table, column))}
    if not named <= owners:
        yield Fault("altered", f"the table {table.name} has rows that belong to no {column}")
