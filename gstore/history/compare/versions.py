"""Reading the old and the new version of nodes, and putting them in pairs."""

from collections.abc import Callable, Container
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gstore.core.arrays import Ints
from gstore.core.columns import Columns
from gstore.core.fields import NodeField, Value, fields_of
from gstore.core.reader import BodyReader
from gstore.core.rows import MAIN, Edge, NodeRow, StandIn

NewName = Callable[[str], str | None]  # gives an old node's new name, or None if it was removed


class NodeState(NamedTuple):
    """One version of a node: its row, inputs and fields as one state has them."""

    body: str
    row: NodeRow
    inputs: list[Edge]
    fields: dict[NodeField, Value]

    def exports_as(self, other: "NodeState") -> bool:
        """Return whether two versions have the same fields in the same order."""
        return list(self.fields.items()) == list(other.fields.items())


class NodePair(NamedTuple):
    """One node in both states. A side is None where the node is absent."""

    old: NodeState | None
    new: NodeState | None

    @property
    def latest(self) -> NodeState:
        """The new version, or the old one if the node was removed."""
        latest = self.new or self.old
        assert latest
        return latest

    @property
    def old_name(self) -> str | None:
        """The node's old name, or None if it was added."""
        return self.old.row.name if self.old else None

    @property
    def differs(self) -> bool:
        """Whether the node was added or removed, or exports differently."""
        return self.old is None or self.new is None or not self.old.exports_as(self.new)


def versions_in(body: BodyReader, rows: list[NodeRow], with_inputs: Container[int] | None = None) -> list[NodeState]:
    """Return the versions of the given rows of a body, leaving out the stand-ins for missing nodes.

    `with_inputs` has the ids of the nodes whose inputs are read. By default all are.
    """
    rows = [row for row in rows if row.stand_in != StandIn.MISSING]
    ids = [row.id for row in rows if with_inputs is None or row.id in with_inputs]
    return _versions(body.name, rows, body.inputs(ids))


def versions_at(body: str, columns: Columns, positions: NDArray[Any]) -> dict[int, NodeState]:
    """Return the versions of the nodes at the given positions, by position, without stand-ins for missing nodes."""
    positions = positions[np.flatnonzero(columns.stand_ins[positions] != StandIn.MISSING)]
    versions = _versions(body, columns.rows(positions), columns.edge_rows(columns.edges_into(positions)))
    return dict(zip(positions.tolist(), versions, strict=True))


def _versions(body: str, rows: list[NodeRow], edges: list[Edge]) -> list[NodeState]:
    """Return a version for each row, with the edges that lead into it."""
    inputs: dict[int, list[Edge]] = {row.id: [] for row in rows}
    for edge in edges:
        inputs[edge.dst].append(edge)
    return [NodeState(body, row, inputs[row.id], fields_of(row, inputs[row.id], body != MAIN)) for row in rows]


def paired_by_position(before: dict[int, NodeState], after: dict[int, NodeState], counterparts: Ints) -> list[NodePair]:
    """Pair versions as a matching's `counterparts` say.

    The removed nodes come first, then the rest in their new order.
    """
    unpaired = dict(before)
    pairs = [NodePair(unpaired.pop(counterparts.item(node), None), version) for node, version in after.items()]
    return [NodePair(version, None) for version in unpaired.values()] + pairs


def paired_by_id(before: list[NodeState], after: list[NodeState]) -> list[NodePair]:
    """Pair the versions from two states of one graph, by id or else by name.

    Equal nodes of the same name pair first, since an export would show no difference. That is not done where names have
    shifted along: it would leave the first name removed and the last one added, though every node is still there.
    """
    pairs = _paired(before, after, equal_namesakes_first=True)
    if any(pair.old is None for pair in pairs) and any(pair.new is None for pair in pairs):
        return min(pairs, _paired(before, after, equal_namesakes_first=False), key=len)
    return pairs


def _paired(before: list[NodeState], after: list[NodeState], equal_namesakes_first: bool) -> list[NodePair]:
    """Pair versions by id and then by name, after the equal nodes of the same name if `equal_namesakes_first`."""
    unpaired = {version.row.name: version for version in before}
    counterparts: dict[str, NodeState] = {}  # by the new name

    def take(version: NodeState, old_name: str | None) -> None:
        """Pair a new version with the old one of that name, unless either is paired already."""
        if version.row.name not in counterparts and old_name in unpaired:
            counterparts[version.row.name] = unpaired.pop(old_name)

    old_names = {version.row.id: version.row.name for version in before}
    if equal_namesakes_first:
        for version in after:
            namesake = unpaired.get(version.row.name)
            if namesake and namesake.exports_as(version):
                take(version, version.row.name)
    for version in after:  # the same node, whatever its name
        take(version, old_names.get(version.row.id))
    for version in after:  # any namesake
        take(version, version.row.name)

    removed = [NodePair(version, None) for version in unpaired.values()]
    return removed + [NodePair(counterparts.get(version.row.name), version) for version in after]
