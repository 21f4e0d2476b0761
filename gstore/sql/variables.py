"""The rows behind `v_variables`. They are derived from each graph's head, and no digest covers them."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from sqlalchemy import ClauseElement, bindparam, delete, select

from gstore.core.summaries import storable
from gstore.errors import Fault, StoreError
from gstore.sql import catalog
from gstore.sql.catalog import GraphRecord
from gstore.sql.database import Database
from gstore.sql.reads import RevisionReader
from gstore.sql.session import Session
from gstore.sql.statements import Statement, Syntax
from gstore.sql.tables import listed_variables
from gstore.tf.variables.discovery import ModelVariable

_UNKNOWN = -1  # which the view shows as NULL
_LARGEST_NUMBER = 2**63 - 1


class _Listed(NamedTuple):
    graph: int
    pos: int
    name: str
    key: str
    dtype: str
    shape: str
    elements: int
    trainable: int


@Statement
def _delete(syntax: Syntax) -> ClauseElement:
    return delete(listed_variables).where(listed_variables.c.graph == bindparam("graph"))


@Statement
def _all(syntax: Syntax) -> ClauseElement:
    return select(listed_variables)


def _listed(graph: GraphRecord, variables: Iterable[ModelVariable]) -> Iterator[_Listed]:
    for pos, variable in enumerate(sorted(variables, key=lambda variable: variable.name)):
        elements = variable.elements
        yield _Listed(
            graph=graph.id,
            pos=pos,
            name=storable(variable.name),
            key=storable(variable.key or ""),
            dtype=str(variable.dtype),
            shape=str(variable.shape),
            elements=_UNKNOWN if elements is None or elements > _LARGEST_NUMBER else elements,
            trainable=_UNKNOWN if variable.trainable is None else int(variable.trainable),
        )


def list_variables(session: Session, graph: GraphRecord, variables: Iterable[ModelVariable]) -> None:
    """Replace a graph's rows."""
    session.write(_delete, graph=graph.id)
    session.insert_rows(listed_variables, list(_listed(graph, variables)))


def list_all_variables(database: Database, session: Session) -> None:
    """Fill the table of a store that was upgraded or copied. A damaged graph does not hold that up."""
    for graph in catalog.all_graphs(session):
        try:
            variables = _at_head(database, session, graph)
        except StoreError as error:
            if error.kind != "damaged":
                raise
        else:
            list_variables(session, graph, variables)


def listing_faults(database: Database, session: Session) -> list[Fault]:
    """Compare the table with what the graphs give."""
    expected: set[_Listed] = set()
    for graph in catalog.all_graphs(session):
        expected.update(_listed(graph, _at_head(database, session, graph)))
    if expected == set(session.rows(_all)):
        return []
    return [Fault("altered", "the rows of v_variables were changed outside gstore")]


def _at_head(database: Database, session: Session, graph: GraphRecord) -> list[ModelVariable]:
    head = catalog.head(session, graph)
    reader = RevisionReader(database, graph, graph.anchor(head.number, head.digest), session)
    return list(reader.state({}).variables.values())
