"""Many nodes that go with all their inputs, as a mask. A Python object for each row would take most of the edit."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gstore.core.arrays import Ints, Mask
from gstore.core.columns import Columns
from gstore.core.rows import Edge, NodeRow


class Slots(NamedTuple):
    """Some inputs, each as its consumer's id and its position."""

    dst: Ints
    pos: Ints


@dataclass(frozen=True, eq=False)
class Removal:
    """`columns` are those of the revision that the change starts from, and `mask` marks at least one node."""

    columns: Columns
    mask: Mask

    def __or__(self, other: "Removal") -> "Removal":
        return Removal(self.columns, self.mask | other.mask)

    def __len__(self) -> int:
        return len(self.ids)

    def __contains__(self, node: int) -> bool:
        return 0 <= node < len(self._is_removed) and bool(self._is_removed[node])

    @cached_property
    def _is_removed(self) -> Mask:
        """By id."""
        return np.bincount(self.ids) > 0

    @cached_property
    def _positions(self) -> NDArray[Any]:
        return np.flatnonzero(self.mask)

    @cached_property
    def _inputs(self) -> Mask:
        inputs: Mask = self.mask[self.columns.edges.dst]
        return inputs

    @cached_property
    def ids(self) -> Ints:
        """In rising order."""
        return np.sort(self.columns.ids[self.mask])

    @cached_property
    def names(self) -> frozenset[str]:
        return frozenset(self.columns.name_column.at(self._positions))

    def op_counts(self) -> dict[str, int]:
        return self.columns.ops.take(self.mask).counts()

    def row_count(self) -> int:
        """Of nodes and inputs."""
        return len(self) + int(np.count_nonzero(self._inputs))

    def slots(self, control: bool) -> Slots:
        edges = self.columns.edges
        wanted = self._inputs & (edges.is_control == control)
        return Slots(self.columns.ids[edges.dst[wanted]], edges.pos[wanted])

    def rows(self) -> list[NodeRow]:
        return self.columns.rows(self._positions)

    def edge_rows(self) -> list[Edge]:
        return self.columns.edge_rows(self._inputs)
