"""The removal of many nodes with their inputs, held as a mask.

An object for each row would dominate the edit's time.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

from gstore.core.arrays import Ints, Mask
from gstore.core.columns import Columns
from gstore.core.rows import Edge, NodeRow
from gstore.core.system.lazy import np

if TYPE_CHECKING:
    from numpy.typing import NDArray


class Slots(NamedTuple):
    """Input slots as parallel arrays: each consumer's id, and the input's position."""

    dst: Ints
    pos: Ints


@dataclass(frozen=True, eq=False)
class Removal:
    """Nodes that are removed in bulk, with all their inputs.

    `columns` are those of the revision that the change starts from, and `mask` selects at least one node.
    """

    columns: Columns
    mask: Mask

    def __or__(self, other: Removal) -> Removal:
        return Removal(self.columns, self.mask | other.mask)

    def __len__(self) -> int:
        return len(self.ids)

    def __contains__(self, node: int) -> bool:
        return 0 <= node < len(self._is_removed) and bool(self._is_removed[node])

    @cached_property
    def _is_removed(self) -> Mask:
        """A mask of the removed nodes, indexed by id."""
        return np.bincount(self.ids) > 0

    @cached_property
    def _positions(self) -> NDArray[Any]:
        """The positions of the removed nodes in `columns`."""
        return np.flatnonzero(self.mask)

    @cached_property
    def _inputs(self) -> Mask:
        """A mask of the edges that lead into removed nodes."""
        inputs: Mask = self.mask[self.columns.edges.dst]
        return inputs

    @cached_property
    def ids(self) -> Ints:
        """The ids of the removed nodes, in rising order."""
        return np.sort(self.columns.ids[self.mask])

    @cached_property
    def names(self) -> frozenset[str]:
        """The names of the removed nodes."""
        return frozenset(self.columns.name_column.at(self._positions))

    def op_counts(self) -> dict[str, int]:
        """Return how many of the removed nodes have each op."""
        return self.columns.ops.take(self.mask).counts()

    def row_count(self) -> int:
        """Return the number of removed nodes plus the number of their inputs."""
        return len(self) + int(np.count_nonzero(self._inputs))

    def slots(self, control: bool) -> Slots:
        """Return the slots of the removed nodes' control inputs, or else of their regular inputs."""
        edges = self.columns.edges
        wanted = self._inputs & (edges.is_control == control)
        return Slots(self.columns.ids[edges.dst[wanted]], edges.pos[wanted])

    def rows(self) -> list[NodeRow]:
        """Return the removed nodes as rows."""
        return self.columns.rows(self._positions)

    def edge_rows(self) -> list[Edge]:
        """Return the removed nodes' inputs as rows."""
        return self.columns.edge_rows(self._inputs)
