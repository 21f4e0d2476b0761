"""Reading one version of a few nodes, each with all its fields."""

from collections.abc import Collection
from typing import NamedTuple

from gstore.core.fields import NodeField, Value, fields_of
from gstore.core.reader import BodyReader
from gstore.core.rows import MAIN, NodeRow, StandIn


class NodeState(NamedTuple):
    """One version of a node: its row, and all its fields, inputs included."""

    row: NodeRow
    fields: dict[NodeField, Value]


def versions_in(body: BodyReader, ids: Collection[int]) -> dict[int, NodeState]:
    """Read those of the given nodes that a body has, by id, leaving out the stand-ins for missing nodes."""
    rows = [row for row in body.numbered(ids) if row.stand_in != StandIn.MISSING]
    inputs = body.inputs_by_node([row.id for row in rows])
    in_function = body.name != MAIN
    return {row.id: NodeState(row, fields_of(row, inputs[row.id], in_function)) for row in rows}
