"""Finding the constants that hold a size which resized weights have changed, by the shapes before and after."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

from gstore.analysis.baked_sizes.constants import FOLDED_SHAPE, SIZES_INPUT
from gstore.analysis.baked_sizes.reshapes import changed_axes
from gstore.analysis.shapes.kinds import ShapeInfos
from gstore.analysis.shapes.plan import Plan
from gstore.analysis.shapes.shape_info import UNKNOWN, Dims, ShapeInfo, Size, product
from gstore.core.traversal import reachable
from gstore.tf.ops import families

_ON_THE_WAY_TO_IDS = frozenset(
    {"AddV2", "Cast", "ClipByValue", "FloorMod", "Identity", "Less", "Maximum", "Minimum", "Select", "SelectV2"}
)
_HOLDS_SIZES = SIZES_INPUT | {"StridedSlice": 2, "SplitV": 1}


class HeldSize(NamedTuple):
    """An element of a constant that holds a size which has changed. `new` is None unless the shapes prove its value."""

    constant: int  # its position
    element: int
    new: int | None


class AxisSizes(NamedTuple):
    """The size of one axis of a tensor, before and after weights were resized."""

    old: int
    new: int

    @property
    def has_changed(self) -> bool:
        """Whether the two differ."""
        return self.old != self.new


class ResizedBody:
    """One body, with the outputs of its nodes before and after weights were resized. Nodes are given by position."""

    def __init__(self, plan: Plan, before: Mapping[int, ShapeInfos], after: Mapping[int, ShapeInfos]) -> None:
        self.plan = plan
        self._before = before
        self._after = after

    def held_sizes(self) -> Iterator[HeldSize]:
        """Yield the elements of constants that hold a changed size."""
        for node in self._before.keys() & self._after.keys():
            op = self.plan.kinds[node].op
            if op == "Reshape":
                yield from self._in_reshape(node)
            elif op in families.GATHER:
                yield from self._in_bounds_of_ids(node)
            elif op == "Const":
                yield from self._in_folded_shape(node)
            elif op in _HOLDS_SIZES:
                yield from self._in_sizes(node, _HOLDS_SIZES[op])

    def has_other_values(self, constant: int) -> bool:
        """Return whether a small integer constant has been given other elements."""
        return self._before[constant][0].values != self._after[constant][0].values

    def input_axes(self, node: int, slot: int) -> list[AxisSizes]:
        """Return the axes of a node's input whose sizes are known on both sides."""
        return _axes(self._input(self._before, node, slot), self._input(self._after, node, slot))

    def output_axes(self, node: int) -> list[AxisSizes]:
        """Return the axes of a node's first output whose sizes are known on both sides."""
        return _axes(*(next(iter(side.get(node, ())), UNKNOWN) for side in (self._before, self._after)))

    def _input(self, outputs: Mapping[int, ShapeInfos], node: int, slot: int) -> ShapeInfo:
        """Return what one side knows of an input of a node."""
        edge = self.plan.starts[node] + slot
        if edge >= self.plan.starts[node + 1]:
            return UNKNOWN
        return dict(enumerate(outputs.get(self.plan.sources[edge], ()))).get(self.plan.ports[edge], UNKNOWN)

    def _data(self, node: int) -> tuple[Dims, Dims]:
        """Return the old and the new shape of a node's first input, or of the variable behind it."""
        infos = [self._input(side, node, 0) for side in (self._before, self._after)]
        old, new = (info.dims if info.element is None else info.element for info in infos)
        return old, new

    def _changes(self, node: int) -> dict[int, tuple[int, int]]:
        """Return the old and the new size of each axis of a node's first input that has changed."""
        old, new = self._data(node)
        pairs = {axis: (old[axis], new[axis]) for axis in changed_axes(old, new) or () if old and new}
        return {axis: (was, now) for axis, (was, now) in pairs.items() if was and now is not None}

    def _old_values(self, constant: int) -> tuple[int | None, ...]:
        """Return the elements that a small integer tensor had."""
        return next(iter(self._before.get(constant, ())), UNKNOWN).values or ()

    def _elements(self, node: int) -> list[tuple[int, int] | None]:
        """Return the constant and the index that each element of a vector of sizes comes from, where there is one."""
        found: list[tuple[int, int] | None] = []
        pending = [node]
        while pending:
            part = pending.pop()
            op = self.plan.kinds[part].op
            if op == "Const" and self._old_values(part):
                found += [(part, index) for index in range(len(self._old_values(part)))]
            elif op in ("Pack", "ConcatV2", "Identity", "Cast"):
                pending += reversed(self.plan.sources_of(part)[:-1] if op == "ConcatV2" else self.plan.sources_of(part))
            else:  # its elements still take up their places
                found += [None] * (next(iter(self._before.get(part, ())), UNKNOWN).elements or 0)
        return found

    def _in_reshape(self, node: int) -> Iterator[HeldSize]:
        """Yield the elements of a Reshape's target that take in a changed axis."""
        changes = self._changes(node)
        target = self._input(self._before, node, 1).values
        if not changes or target is None:
            return
        old, _ = self._data(node)
        sizes = list(target)
        unsure = set()
        for axis, (was, now) in changes.items():
            places = _places_of(old or (), axis, target)
            if len(places) == 1 and (size := sizes[places[0]]) and size % was == 0:
                sizes[places[0]] = size // was * now
            else:
                unsure.update(places)
        for place, element in enumerate(self._elements(self.plan.sources_of(node)[1])[: len(sizes)]):
            if element and (place in unsure or sizes[place] != target[place]):
                yield HeldSize(*element, None if place in unsure else sizes[place])

    def _in_bounds_of_ids(self, gather: int) -> Iterator[HeldSize]:
        """Yield the constants by which ids are wrapped or clipped to a table whose rows have changed."""
        if 0 not in self._changes(gather):
            return
        was, now = self._changes(gather)[0]

        def earlier(node: int) -> Sequence[int]:
            """Return the inputs of a node that only adjusts ids."""
            return self.plan.sources_of(node) if self.plan.kinds[node].op in _ON_THE_WAY_TO_IDS else ()

        for node in reachable(self.plan.sources_of(gather)[1:2], earlier):
            op = self.plan.kinds[node].op
            wraps_negative_ids = op == "AddV2" and self._is_chosen(node)
            for element in filter(None, (each for source in earlier(node)[1:] for each in self._elements(source))):
                value = self._old_values(element[0])[element[1]]
                if value == was - 1 and op in ("Minimum", "ClipByValue"):
                    yield HeldSize(*element, now - 1)
                elif value == was and op in ("AddV2", "FloorMod", "Less"):
                    yield HeldSize(*element, now if wraps_negative_ids else None)

    def _is_chosen(self, node: int) -> bool:
        """Return whether only Selects read a node."""
        edges = self.plan.columns.edges
        return all(self.plan.kinds[reader].op.startswith("Select") for reader in edges.dst[edges.src == node])

    @cached_property
    def _new_shapes(self) -> dict[Dims, set[Dims]]:
        """The shapes that the tensors of each old shape have now."""
        found: dict[Dims, set[Dims]] = {}
        for node in self._before.keys() & self._after.keys():
            for old, new in zip(self._before[node], self._after[node], strict=False):
                for was, now in ((old.dims, new.dims), (old.element, new.element)):
                    if was and now and None not in now:
                        found.setdefault(was, set()).add(now)
        return found

    def _in_folded_shape(self, constant: int) -> Iterator[HeldSize]:
        """Yield the elements of a constant that was the shape of a tensor which has changed."""
        old = self._old_values(constant)
        if not old or not FOLDED_SHAPE.fullmatch(self.plan.columns.names[constant]):
            return
        for axis, was in enumerate(old):
            sizes = {dims[axis] for dims in self._new_shapes.get(old, ()) if dims and len(dims) == len(old)}
            if sizes - {was}:
                yield HeldSize(constant, axis, sizes.pop() if len(sizes) == 1 else None)

    def _in_sizes(self, node: int, slot: int) -> Iterator[HeldSize]:
        """Yield the sizes that a node such as a Slice is given, if they equal those that its input has lost."""
        lost = {was for was, _ in self._changes(node).values() if was > 1}
        sources = self.plan.sources_of(node)[slot : slot + 1] if lost else ()
        for element in filter(None, (each for source in sources for each in self._elements(source))):
            if self._old_values(element[0])[element[1]] in lost:
                yield HeldSize(*element, None)


def _axes(old: ShapeInfo, new: ShapeInfo) -> list[AxisSizes]:
    """Pair up the known sizes of a tensor's old and new shape."""
    pairs = zip(old.dims or (), new.dims or (), strict=False)
    return [AxisSizes(was, now) for was, now in pairs if was and now]


def _places_of(old: tuple[Size, ...], axis: int, target: tuple[int | None, ...]) -> list[int]:
    """Return the places in a Reshape's target that share an axis of its input, unless an open one takes it all.

    >>> _places_of((None, 1, 1, 10), 3, (-1, 10)), _places_of((None, 8), 1, (None, 2, 4))
    ([1], [2, 1])
    >>> _places_of((9, 8), 0, (-1, 8))
    []
    """
    size, after = old[axis], product(old[axis + 1 :])
    assert size
    if not after:
        return [place for place, each in enumerate(target) if each and each > 0 and each % size == 0]
    places: list[int] = []
    covered = 1
    for place in reversed(range(len(target))):
        each = target[place]
        if each is None or each < 0:
            return [*places, place] if places else []
        covered *= each
        if covered > after or (size == 1 and each == 1 and covered == after):
            places.append(place)
        if places and covered >= after * size:
            break
    return places
