"""The rows that give the SQL views the names of renumbered functions. They follow each graph's head."""

from sqlalchemy import ClauseElement, bindparam, delete

from gstore.core.renaming import Renaming
from gstore.sql.catalog import GraphRecord
from gstore.sql.session import Session
from gstore.sql.statements import Statement, Syntax
from gstore.sql.tables import listed_homes


@Statement
def _delete(syntax: Syntax) -> ClauseElement:
    return delete(listed_homes).where(listed_homes.c.graph == bindparam("graph"))


def home_rows(graph: GraphRecord, homes: Renaming) -> list[tuple[int, str, str]]:
    return [(graph.id, home, name) for home, name in homes.moves.items()]


def list_homes(session: Session, graph: GraphRecord, homes: Renaming) -> None:
    """Replace a graph's rows."""
    session.write(_delete, graph=graph.id)
    session.insert_rows(listed_homes, home_rows(graph, homes))
