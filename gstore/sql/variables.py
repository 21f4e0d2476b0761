"""The rows behind `v_variables`. They are derived from each graph's head, and no digest covers them."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from gstore.core.summaries import storable
from gstore.sql.catalog import GraphRecord
from gstore.sql.lazy import sa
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
def _delete(syntax: Syntax) -> sa.ClauseElement:
    return sa.delete(listed_variables.core).where(listed_variables.c.graph == sa.bindparam("graph"))


def variable_rows(graph: GraphRecord, variables: Iterable[ModelVariable]) -> Iterator[_Listed]:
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
    session.insert_rows(listed_variables, list(variable_rows(graph, variables)))
