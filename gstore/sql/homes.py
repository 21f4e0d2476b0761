"""The rows that give the SQL views the names of renumbered functions. They follow each graph's head."""

from __future__ import annotations

from gstore.core.renaming import Renaming
from gstore.sql.catalog import GraphRecord
from gstore.sql.lazy import sa
from gstore.sql.session import Session
from gstore.sql.statements import Statement, Syntax
from gstore.sql.tables import listed_homes


@Statement
def _delete(syntax: Syntax) -> sa.ClauseElement:
    return sa.delete(listed_homes.core).where(listed_homes.c.graph == sa.bindparam("graph"))


def home_rows(graph: GraphRecord, homes: Renaming) -> list[tuple[int, str, str]]:
    return [(graph.id, home, name) for home, name in homes.moves.items()]


def list_homes(session: Session, graph: GraphRecord, homes: Renaming) -> None:
    """Replace a graph's rows."""
    session.write(_delete, graph=graph.id)
    session.insert_rows(listed_homes, home_rows(graph, homes))
