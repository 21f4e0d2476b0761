"""The rows behind the SQL view `v_variables`."""

from collections.abc import Iterator
from typing import NamedTuple

from gstore import tf
from gstore.core.delta import Delta
from gstore.core.errors import Fault
from gstore.core.summaries import storable
from gstore.sql.derived.head import GraphHead, delete_rows, stored_rows
from gstore.sql.read.revision_reader import RevisionReader
from gstore.sql.tables import listed_variables

TABLE = listed_variables

_UNKNOWN = -1  # which the view shows as NULL
_LARGEST_NUMBER = 2**63 - 1


class _VariableRow(NamedTuple):
    """A row of the derived table of variables."""

    graph: int
    pos: int
    name: str
    key: str
    dtype: str
    shape: str
    elements: int
    trainable: int


def build(head: GraphHead) -> None:
    """Write a row for each variable of a graph."""
    head.session.insert_rows(TABLE, list(_rows(head)))


def update(head: GraphHead, parent: RevisionReader, delta: Delta) -> None:
    """Write the rows anew if the change can affect a variable."""
    if not delta.only_moves_nodes and tf.variables.relevance.may_change_variables(head.state, delta):
        delete_rows(head.session, TABLE, [head.graph.id])
        build(head)


def verify(head: GraphHead) -> Iterator[Fault]:
    """Yield a fault if the rows do not describe the graph's variables."""
    if set(stored_rows(head.session, TABLE, [head.graph.id])) != set(_rows(head)):
        yield Fault("altered", "the rows of v_variables were changed outside gstore")


def _rows(head: GraphHead) -> Iterator[_VariableRow]:
    """Yield a row for each variable of the head, in name order."""
    variables = sorted(head.state.variables.values(), key=lambda variable: variable.name)
    for pos, variable in enumerate(variables):
        elements = variable.elements
        yield _VariableRow(
            graph=head.graph.id,
            pos=pos,
            name=storable(variable.name),
            key=storable(variable.key or ""),
            dtype=str(variable.dtype),
            shape=str(variable.shape),
            elements=_UNKNOWN if elements is None or elements > _LARGEST_NUMBER else elements,
            trainable=_UNKNOWN if variable.trainable is None else int(variable.trainable),
        )
