"""Finding the Reshapes that only pass a changed size on, so that -1 can take its place in their targets."""

import math
from collections.abc import Container

from gstore.analysis.shapes.kinds import ShapeInfos
from gstore.analysis.shapes.passes import Pass
from gstore.analysis.shapes.plan import Plan
from gstore.analysis.shapes.shape_info import Dims, Size, product
from gstore.tf.state import State


class OpeningPass(Pass):
    """A pass in which each Reshape that only passes a changed size on is taken to have -1 in its place.

    `opened` has the new target of each such Reshape, by position.
    """

    def __init__(self, state: State, body: Plan, edited: Container[int], before: Pass) -> None:
        super().__init__(state, body, edited)
        self._before = before
        # For the MatMul of each tensordot: the old axes that its rows are made of, and which of them has changed.
        self._joined_rows: dict[int, tuple[tuple[Size, ...], int]] = {}
        self.opened: dict[int, tuple[int, ...]] = {}

    def inputs(self, node: int) -> ShapeInfos:
        """Return what is known of a node's inputs, with the opened target if it is such a Reshape."""
        found = super().inputs(node)
        if self.plan.kinds[node].op != "Reshape" or constant_target(self.plan, node) is None:
            return found
        data, target = found
        sizes = target.known_values or ()
        old = self._before.inputs(node)[0].dims
        changed = changed_axes(old, data.dims)
        if old is None or changed is None or len(changed) != 1 or min(sizes, default=0) < 1:
            return found
        place = self._place(node, old, changed[0], sizes)
        if place is None:
            return found
        self.opened[node] = tuple(-1 if at == place else size for at, size in enumerate(sizes))
        return data, target._replace(values=self.opened[node])

    def _place(self, reshape: int, old: tuple[Size, ...], axis: int, target: tuple[int, ...]) -> int | None:
        """Return the place in a Reshape's target that stands for the changed axis of its input, if one provably does.

        That is a place with the axis's size and as many elements before it as the input has. Another case is what
        `tf.tensordot` makes: the leading axes are joined into the rows of a MatMul, and taken apart again after it.
        """
        source = self.plan.sources_of(reshape)[0]
        if source in self._joined_rows:
            leading, joined_axis = self._joined_rows[source]
            return joined_axis if target[: len(leading)] == leading else None
        matmul = self._sole_product(reshape)
        if matmul is not None and axis < len(old) - 1 and target == (product(old[:-1]), old[-1]):
            self._joined_rows[matmul] = old[:-1], axis
            return 0
        before = product(old[:axis])
        places = [at for at, size in enumerate(target) if size == old[axis] and math.prod(target[:at]) == before]
        return places[0] if len(places) == 1 else None

    def _sole_product(self, reshape: int) -> int | None:
        """Return the MatMul that alone reads a Reshape and keeps its rows, if only Reshapes read that in turn."""
        readers = self.plan.readers_of(reshape)
        if len(readers) != 1 or self.plan.kinds[readers[0]].op != "MatMul":
            return None
        [matmul] = readers
        keeps_rows = self.plan.sources_of(matmul)[0] == reshape and not self.plan.kinds[matmul].attrs["transpose_a"].b
        next_ops = {self.plan.kinds[node].op for node in self.plan.readers_of(matmul)}
        return matmul if keeps_rows and next_ops == {"Reshape"} else None


def constant_target(body: Plan, reshape: int) -> int | None:
    """Return the position of the Const that a Reshape reads as its target, or None if it reads something else."""
    sources = body.sources_of(reshape)
    return sources[1] if len(sources) == 2 and body.kinds[sources[1]].op == "Const" else None


def changed_axes(old: Dims, new: Dims) -> list[int] | None:
    """Return the axes in which two shapes differ, or None unless their ranks are known and equal."""
    if old is None or new is None or len(old) != len(new):
        return None
    return [axis for axis in range(len(old)) if old[axis] != new[axis]]
