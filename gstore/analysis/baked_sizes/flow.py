"""Following a change of a placeholder's fixed sizes through a model, by inferring its shapes with and without it."""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from typing import NamedTuple

import numpy as np

from gstore import proto
from gstore.analysis.baked_sizes.reshapes import OpeningPass, changed_axes, constant_target
from gstore.analysis.flat.state import FlatState, flattened
from gstore.analysis.reach import reached_mask
from gstore.analysis.shapes.inference import Inference
from gstore.analysis.shapes.passes import Pass
from gstore.analysis.shapes.plan import plan
from gstore.analysis.shapes.shape_info import Dims, ShapeInfo, Size, from_proto
from gstore.core.errors import InvalidGraphError
from gstore.core.rows import MAIN
from gstore.tf import signatures, specs
from gstore.tf.state import State

_SUMS = frozenset({"Sum", "Mean", "EuclideanNorm", "L2Loss", "MatMul", "BatchMatMulV2", "Einsum"})


class SizeChange(NamedTuple):
    """A placeholder of the main graph, with the shape that the model was made for and the one that it is to take."""

    placeholder: str
    old: Dims
    new: Dims

    def lost_sizes(self) -> dict[int, int]:
        """Return the fixed sizes of the old shape that the new one does not keep, by axis."""
        new_sizes = dict(enumerate(self.new or ()))
        return {axis: size for axis, size in enumerate(self.old or ()) if size and new_sizes.get(axis) != size}

    def lost_sizes_text(self) -> str:
        """Describe the lost sizes for a message."""
        lost = self.lost_sizes().items()
        sizes = [f"the size {size} of axis {axis}" if axis else f"the first size {size}" for axis, size in lost]
        return f"{' or '.join(sizes)} of {self.placeholder!r}"


def size_flows(state: State, change: SizeChange) -> Iterator["SizeFlow"]:
    """Yield the flow of a change through each signature that may have been traced with one of the lost sizes."""
    if not change.lost_sizes():
        return
    for key in _signatures_taking(state, change.placeholder):
        with suppress(InvalidGraphError):
            flat = flattened(state, MAIN, key)
            if flat.body(MAIN).node(change.placeholder) and not _was_traced_open(flat, change):
                yield SizeFlow(flat, change)


def _signatures_taking(state: State, placeholder: str) -> list[str | None]:
    """Return the keys of the signatures that feed the placeholder.

    A graph without signatures gives `[None]`, which stands for the whole graph.
    """
    if not state.signatures.served:
        return [None]
    infos = [(key, info) for key in state.signatures.served for info in state.signatures[key].inputs.values()]
    return [key for key, info in infos if any(read.src == placeholder for read in signatures.tensors_of(info))]


def _was_traced_open(flat: FlatState, change: SizeChange) -> bool:
    """Return whether all that reads the placeholder is in functions that were saved with the lost sizes open.

    The specs of the functions that Python can call tell so, since `set_shape` changes only those of signatures.
    """
    objects = flat.stored.meta_graph.object_graph
    offered = {name for saved in objects.nodes for name in saved.function.concrete_functions}
    known = offered & set(objects.concrete_functions)
    with_open_sizes = [name for name in known if _leaves_open(objects.concrete_functions[name], change)]
    body = flat.body(MAIN)
    readers = body.numbered({edge.dst for edge, _ in body.fanouts([change.placeholder], control=False)})
    functions = {flat.origin(MAIN, row)[0] for row in readers}
    return bool(functions) and functions <= flat.stored.library.reached_from(with_open_sizes)


def _leaves_open(function: proto.SavedConcreteFunction, change: SizeChange) -> bool:
    """Return whether a function's inputs of the placeholder's rank have each lost size open, and none has it fixed."""
    shapes = [from_proto(spec.shape) for spec in specs.tensor_specs(function.canonicalized_input_signature) or ()]
    alike = [dims for dims in shapes if dims and len(dims) == len(change.old or ())]
    for axis, size in change.lost_sizes().items():
        declared = {dims[axis] for dims in alike}
        if None not in declared or size in declared:
            return False
    return True


def _known_product(sizes: Sequence[Size]) -> int:
    """Multiply the sizes that are known."""
    return math.prod(size for size in sizes if size is not None)


class SizeFlow:
    """The shapes in a flat view's main graph, before and after a change. Nodes are given by their positions."""

    def __init__(self, state: FlatState, change: SizeChange) -> None:
        self.state = state
        self.columns = state.body(MAIN).columns()
        self._change = change
        self._start = self.columns.positions([change.placeholder])[change.placeholder]
        is_downstream = reached_mask(self.columns, [self._start], upstream=False)
        self._downstream = set(self.columns.ids[is_downstream].tolist())  # their annotations hold for one shape only
        self._inference = Inference(state, {MAIN: self._downstream})
        self.plan = plan(MAIN, self.columns, self._inference.kind)
        self._before = Pass(state, self.plan, self._downstream)
        self._infer(self._before, change.old)

    def _infer(self, current: Pass, dims: Dims) -> None:
        """Run a pass in which the placeholder has this shape."""
        current.outputs[self._start] = (ShapeInfo(dims),)
        current.changed.add(self._start)
        self._inference.run(current)

    @cached_property
    def _after(self) -> Pass:
        """The pass with the placeholder's new shape."""
        current = Pass(self.state, self.plan, self._downstream)
        self._infer(current, self._change.new)
        return current

    def opened_targets(self) -> dict[int, tuple[int, ...]]:
        """Return a target that takes the new shape too, for each Reshape that only passes a changed size on."""
        current = OpeningPass(self.state, self.plan, self._downstream, self._before)
        self._infer(current, self._change.new)
        return current.opened

    def reshape_holds_a_size(self, reshape: int) -> bool | None:
        """Return whether a Reshape's constant target depends on a changed size, or None if the shapes do not tell."""
        if constant_target(self.plan, reshape) is None:
            return None
        old = self._before.inputs(reshape)[0].dims
        data, wanted = self._after.inputs(reshape)
        target = wanted.known_values
        changed = changed_axes(old, data.dims)
        if target is None:
            return None
        if -1 not in target and data.elements is not None:
            return data.elements != math.prod(target)
        if old is None or changed is None:
            return None
        if not changed:
            open_axes = {axis for axis, size in enumerate(old) if size is None}
            was_batch_open = (self._change.old or (0,))[0] is None
            may_hide_a_change = open_axes - ({0} if was_batch_open else set())
            return None if may_hide_a_change else False
        return -1 not in target or _fixes_a_changed_axis(old, changed, target)

    def ends_at_a_lost_size(self, strided_slice: int, ends: Sequence[int]) -> bool:
        """Return whether a StridedSlice ends just where an axis of its input ended before the change."""
        old = self._before.inputs(strided_slice)[0].dims or ()
        changed = changed_axes(old, self._after.inputs(strided_slice)[0].dims) or []
        return any(old[axis] != 1 and old[axis] in ends for axis in changed)

    def reduced_counts(self, node: int) -> set[int]:
        """Return the old number of terms of each sum over a changed axis that lies upstream of a node."""
        return {count for count, is_downstream in self._behind_sums.items() if is_downstream[node]}

    @cached_property
    def _behind_sums(self) -> dict[int, Sequence[bool]]:
        """The nodes downstream of sums over a changed axis, as a mask for each old number of terms."""
        sums: dict[int, list[int]] = {}
        for node in np.flatnonzero(self.columns.is_op(_SUMS)).tolist():
            operands = zip(self._before.inputs(node), self._after.inputs(node), strict=True)
            old, new = next(iter(operands), (ShapeInfo(), ShapeInfo()))
            changed = changed_axes(old.dims, new.dims)
            results = self._before.outputs[node]
            if old.dims and changed and results and results == self._after.outputs[node]:
                changed_terms = _known_product([old.dims[axis] for axis in changed])
                all_terms = _known_product(old.dims) // (_known_product(results[0].dims or ()) or 1)
                for count in {changed_terms, all_terms}:
                    sums.setdefault(count, []).append(node)
        return {count: reached_mask(self.columns, nodes, upstream=False).tolist() for count, nodes in sums.items()}


def _fixes_a_changed_axis(old: tuple[Size, ...], changed: list[int], target: tuple[int, ...]) -> bool:
    """Return whether the fixed sizes of a Reshape's target take in a changed axis, instead of leaving it to the -1."""
    free = target.index(-1)
    leading, trailing = math.prod(target[:free]), math.prod(target[free + 1 :])
    first, last = changed[0], changed[-1]
    if not leading or not trailing or 0 in old:
        return False
    if first == 0 and free > 0:
        return True
    if _known_product(old[:first]) % leading and None not in old[:first]:
        return True
    if first > 0 and target[1:] == old[1:]:
        return True
    fits_after_the_change = _known_product(old[last + 1 :]) % trailing == 0
    return not fits_after_the_change and trailing % _known_product(old[last:]) == 0
