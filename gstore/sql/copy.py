"""Copying a live store, row for row, to an empty one on either engine."""

from collections.abc import Iterator
from itertools import chain

from sqlalchemy import ClauseElement, select

from gstore.errors import Advice, StoreError
from gstore.reporting import report
from gstore.sql import tables as t
from gstore.sql.database import Database
from gstore.sql.listings import list_all
from gstore.sql.session import Row, Session
from gstore.sql.statements import Statement, Syntax
from gstore.sql.tables import Table

_USUAL_PAGE = 50_000
_SMALLER_PAGES = {t.blob_chunks: 8, t.revisions: 1000}  # whose rows can be large


@Statement
def all_rows(syntax: Syntax, table: Table) -> ClauseElement:
    return select(table.core).order_by(*(table.c[name] for name in table.primary_key))


def page_size(table: Table) -> int:
    return _SMALLER_PAGES.get(table, _USUAL_PAGE)


def scan(session: Session, table: Table) -> Iterator[Row]:
    return chain.from_iterable(session.pages(all_rows(table), page_size(table)))


def copy(source: Database, target: Database) -> None:
    """Copy all rows. The target's tables are made in the same transaction, so a failed copy leaves no empty store."""
    with target.upgrading() as writing, source.reading() as reading:
        if not writing.exclude_other_writers() or writing.rows(all_rows(t.graphs)):
            raise StoreError.of(
                "exists", f"{target.label!r} already holds graphs", advice=Advice("copy to a new store")
            )
        target.restrict_permissions(source.mode_for_copies())
        for table in t.COPIED_TABLES:
            if table is t.blob_pieces and not source.has_pieces(reading):
                continue
            report(f"Copying {table.name.replace('_', ' ')}")
            for page in reading.pages(all_rows(table), page_size(table)):
                writing.insert_rows(table, page)
        writing.after_copy()
        list_all(target, writing)
