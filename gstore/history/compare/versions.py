"""A node as each of two states has it."""

from collections.abc import Callable, Container
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gstore.core.arrays import Ints
from gstore.core.columns import Columns
from gstore.core.fields import NodeField, Value, fields_of
from gstore.core.reader import BodyReader
from gstore.core.rows import MAIN, Edge, NodeRow, StandIn

NewName = Callable[[str], str | None]  # of an old node. None if it was removed


class NodeState(NamedTuple):
    """A node as one state has it."""

    body: str
    row: NodeRow
    inputs: list[Edge]
    fields: dict[NodeField, Value]

    def exports_as(self, other: "NodeState") -> bool:
        return list(self.fields.items()) == list(other.fields.items())


class Pair(NamedTuple):
    """One node in both states. A side is None where the node is absent."""

    old: NodeState | None
    new: NodeState | None

    @property
    def latest(self) -> NodeState:
        latest = self.new or self.old
        assert latest
        return latest

    @property
    def old_name(self) -> str | None:
        return self.old.row.name if self.old else None

    @property
    def differs(self) -> bool:
        return self.old is None or self.new is None or not self.old.exports_as(self.new)


def versions_in(body: BodyReader, rows: list[NodeRow], with_inputs: Container[int] | None = None) -> list[NodeState]:
    """A node that only stands in for a missing one has none. `with_inputs` limits whose inputs are read, by id."""
    rows = [row for row in rows if row.stand_in != StandIn.MISSING]
    ids = [row.id for row in rows if with_inputs is None or row.id in with_inputs]
    return _versions(body.name, rows, body.inputs(ids))


def versions_at(body: str, columns: Columns, positions: NDArray[Any]) -> dict[int, NodeState]:
    """As `versions_in`, by position among a body's columns."""
    positions = positions[np.flatnonzero(columns.stand_ins[positions] != StandIn.MISSING)]
    versions = _versions(body, columns.rows(positions), columns.edge_rows(columns.edges_into(positions)))
    return dict(zip(positions.tolist(), versions, strict=True))


def _versions(body: str, rows: list[NodeRow], edges: list[Edge]) -> list[NodeState]:
    inputs: dict[int, list[Edge]] = {row.id: [] for row in rows}
    for edge in edges:
        inputs[edge.dst].append(edge)
    return [NodeState(body, row, inputs[row.id], fields_of(row, inputs[row.id], body != MAIN)) for row in rows]


def paired_by_position(before: dict[int, NodeState], after: dict[int, NodeState], counterparts: Ints) -> list[Pair]:
    """The removed nodes, and then the others in their new order. `counterparts` is as the pairing gives it."""
    unpaired = dict(before)
    pairs = [Pair(unpaired.pop(counterparts.item(node), None), version) for node, version in after.items()]
    return [Pair(version, None) for version in unpaired.values()] + pairs


def paired_by_id(before: list[NodeState], after: list[NodeState]) -> list[Pair]:
    """Equal namesakes pair first, since an export would show no difference. But not where names have shifted along.

    There it would leave the first name removed and the last one added, though every node is still there.
    """
    pairs = _paired(before, after, equal_namesakes_first=True)
    if any(pair.old is None for pair in pairs) and any(pair.new is None for pair in pairs):
        return min(pairs, _paired(before, after, equal_namesakes_first=False), key=len)
    return pairs


def _paired(before: list[NodeState], after: list[NodeState], equal_namesakes_first: bool) -> list[Pair]:
    unpaired = {version.row.name: version for version in before}
    counterparts: dict[str, NodeState] = {}  # by the new name

    def take(version: NodeState, old_name: str | None) -> None:
        if version.row.name not in counterparts and old_name in unpaired:
            counterparts[version.row.name] = unpaired.pop(old_name)

    old_names = {version.row.id: version.row.name for version in before}
    for version in after if equal_namesakes_first else ():
        namesake = unpaired.get(version.row.name)
        if namesake and namesake.exports_as(version):
            take(version, version.row.name)
    for version in after:  # the same node, whatever its name
        take(version, old_names.get(version.row.id))
    for version in after:  # any namesake
        take(version, version.row.name)

    removed = [Pair(version, None) for version in unpaired.values()]
    return removed + [Pair(counterparts.get(version.row.name), version) for version in after]
