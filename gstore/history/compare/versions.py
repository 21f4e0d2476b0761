"""Reading one version of a few nodes, each with all its fields."""

from typing import NamedTuple

from gstore.core.fields import NodeField, Value, fields_of
from gstore.core.reader import BodyReader
from gstore.core.rows import MAIN, Edge, NodeRow, StandIn


class NodeState(NamedTuple):
    """One version of a node: its row, inputs and fields as one state has them."""

    body: str
    row: NodeRow
    inputs: list[Edge]
    fields: dict[NodeField, Value]


def versions_in(body: BodyReader, rows: list[NodeRow]) -> list[NodeState]:
    """Return the versions of the given rows of a body, leaving out the stand-ins for missing nodes."""
    rows = [row for row in rows if row.stand_in != StandIn.MISSING]
    inputs = body.inputs_by_node([row.id for row in rows])
    in_function = body.name != MAIN
    return [NodeState(body.name, row, inputs[row.id], fields_of(row, inputs[row.id], in_function)) for row in rows]
