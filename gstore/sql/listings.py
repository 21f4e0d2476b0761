"""The tables that are derived from each graph's head, for the SQL views and for speed. No digest covers them."""

from sqlalchemy import ClauseElement, select

from gstore.errors import Fault, StoreError
from gstore.sql import catalog, snapshot_writes
from gstore.sql.database import Database
from gstore.sql.homes import home_rows
from gstore.sql.reads import RevisionReader, reader_at_head
from gstore.sql.session import Row, Session
from gstore.sql.statements import Statement, Syntax
from gstore.sql.tables import Table, listed_homes, listed_variables
from gstore.sql.variables import variable_rows

_SHOWN_AS = {listed_variables: "the rows of v_variables", listed_homes: "the names of functions in the SQL views"}


@Statement
def _all(syntax: Syntax, table: Table) -> ClauseElement:
    return select(table.core)


def list_all(database: Database, session: Session) -> None:
    """Fill the tables of a store that was upgraded or copied. A damaged graph does not hold that up."""
    for graph in catalog.all_graphs(session):
        try:
            head = reader_at_head(database, session, graph)
            derived = _derived(head)
            snapshot_writes.renew(head, head.body_ids)
        except StoreError as error:
            if error.kind != "damaged":
                raise
        else:
            for table, rows in derived.items():
                session.insert_rows(table, rows)


def listing_faults(database: Database, session: Session) -> list[Fault]:
    """Compare the tables with what the graphs give."""
    expected: dict[Table, set[Row]] = {table: set() for table in _SHOWN_AS}
    for graph in catalog.all_graphs(session):
        for table, rows in _derived(reader_at_head(database, session, graph)).items():
            expected[table].update(rows)
    altered = [table for table, rows in expected.items() if rows != set(session.rows(_all(table)))]
    return [Fault("altered", f"{_SHOWN_AS[table]} were changed outside gstore") for table in altered]


def _derived(head: RevisionReader) -> dict[Table, list[Row]]:
    return {
        listed_variables: list(variable_rows(head.graph, head.state({}).variables.values())),
        listed_homes: list(home_rows(head.graph, head.homes())),
    }
