"""The head that each derived table is computed from, and the statements that most derived tables need."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, NamedTuple

from gstore.core.errors import Advice, Fault
from gstore.sql.catalog import GraphRecord
from gstore.sql.lazy import sa
from gstore.sql.read.revision_reader import RevisionReader
from gstore.sql.session import Row, Session
from gstore.sql.statements import Statement, Syntax
from gstore.sql.tables import Table
from gstore.tf.state import State

if TYPE_CHECKING:
    from gstore.core.columns import Columns
    from gstore.core.packing import Sections

# Fills in the slow answers, such as the topological order, that a first snapshot stores beside a body's columns.
Precompute = Callable[["Columns"], None]


class GraphHead(NamedTuple):
    """The newest revision of a graph, inside an open transaction."""

    session: Session
    reader: RevisionReader  # reads its rows through the session
    state: State  # the same content, from memory if the writer has it there
    packed: Mapping[str, Sections] | None = None  # by body, the snapshots that the writer has packed already
    precompute: Precompute | None = None

    @classmethod
    def of(cls, reader: RevisionReader, precompute: Precompute | None = None) -> GraphHead:
        """Return the head that a reader inside a transaction shows."""
        assert reader.session is not None
        return cls(reader.session, reader, reader.state({}), precompute=precompute)

    @property
    def graph(self) -> GraphRecord:
        """The graph whose head this is."""
        return self.reader.graph


def altered_cache(table: Table, what: str) -> Fault:
    """Return the fault for altered rows of a derived table that may be emptied. `what` says what they hold."""
    advice = Advice(f"delete the rows of the table `{table}`, which is only a cache")
    return Fault("altered", f"{what} was changed outside gstore", advice=advice)


def owner_column(table: Table) -> str:
    """Return the column that says whose row it is: "graph" or "body". It is the first of the primary key."""
    return table.primary_key[0]


@Statement
def _rows_of(syntax: Syntax, table: Table) -> sa.ClauseElement:
    """Select a derived table's rows for the graphs or bodies in `owners`."""
    return sa.select(table.core).where(syntax.among(table.c[owner_column(table)], "owners"))


def stored_rows(session: Session, table: Table, owners: Iterable[int]) -> list[Row]:
    """Return the rows that some graphs, or some bodies, have in a derived table."""
    return session.rows(_rows_of(table), owners=list(owners))


@Statement
def _count_rows_of(syntax: Syntax, table: Table) -> sa.ClauseElement:
    """Count a derived table's rows for the graphs or bodies in `owners`."""
    return sa.select(sa.func.count()).where(syntax.among(table.c[owner_column(table)], "owners"))


def has_rows(session: Session, table: Table, owners: Iterable[int]) -> bool:
    """Return whether some graphs, or some bodies, have any row in a derived table."""
    [(count,)] = session.rows(_count_rows_of(table), owners=list(owners))
    return bool(count)


@Statement
def _delete_rows_of(syntax: Syntax, table: Table) -> sa.ClauseElement:
    """Delete a derived table's rows for the graphs or bodies in `owners`."""
    return sa.delete(table.core).where(syntax.among(table.c[owner_column(table)], "owners"))


def delete_rows(session: Session, table: Table, owners: Iterable[int]) -> None:
    """Delete the rows that some graphs, or some bodies, have in a derived table."""
    session.write(_delete_rows_of(table), owners=list(owners))
