"""Making the constants that hold a size follow resized weights, or refusing the commit where that cannot be proved."""

from collections import defaultdict
from collections.abc import Iterator

from gstore.analysis.baked_sizes.constants import small_values
from gstore.analysis.baked_sizes.resized import HeldSize, ResizedBody
from gstore.analysis.baked_sizes.scales import BakedScale, Scales
from gstore.analysis.shapes.functional import ShapeMismatch
from gstore.analysis.shapes.kinds import ShapeInfos
from gstore.analysis.shapes.passes import Pass
from gstore.core import attr_sets, tensor
from gstore.core.errors import Advice, Fault, listed
from gstore.core.rows import MAIN, NodeRow
from gstore.edit.advice import FREEZE_FIRST
from gstore.edit.delta_builder import DeltaBuilder
from gstore.edit.inferring import Inferred, common_outputs, infer_all
from gstore.edit.workspace import Workspace

_CHANGE_THEM = Advice("give those constants new values in the same commit")


class ShapesBefore:
    """The shapes of a mutation's nodes before it resized any weight.

    They are kept until the model's shapes fit together again, since a kernel and its bias are resized one by one.
    """

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        inferred = self._infer()
        self._outputs = {body: _outputs_by_id(passes) for body, passes in _passes(inferred).items()}
        self._mismatches = _mismatches(inferred)
        self._followed: frozenset[tuple[str, int]] = frozenset()  # the constants that got new values, by body and id
        self._faults: list[Fault] = []  # those of the last attempt, which the next replaces

    def _infer(self) -> Inferred:
        """Infer every body as it is now."""
        return infer_all(self._workspace.state, self._workspace.state.shape_edits())

    def follow(self) -> bool:
        """Update the constants that hold a changed size, and note those that may. Return whether all shapes fit."""
        while True:  # a Reshape that is put right shows the shapes behind it
            inferred = self._infer()
            resized = self._resized_bodies(inferred)
            held = {name: self._held_sizes(body) for name, body in resized.items()}
            if not self._update(held):
                break
        mismatches = _mismatches(inferred) - self._mismatches
        scales = [scale for body in resized.values() for scale in Scales(self._workspace.state, body).baked()]
        faults = [
            *_unsure_faults(held),
            *map(_scale_fault, dict.fromkeys(scales)),
            *_uncalled_faults(inferred, mismatches),
        ]
        warnings = self._workspace.warnings
        warnings[:] = [fault for fault in warnings if fault not in self._faults] + faults
        self._faults = faults
        return not mismatches

    def _resized_bodies(self, inferred: Inferred) -> dict[str, ResizedBody]:
        """Return the bodies whose shapes may have changed, by name."""
        found = {}
        for body, passes in _passes(inferred).items():
            if body in self._outputs and any(each.dirty for each in passes):
                plan, old = passes[0].plan, self._outputs[body]
                before = {node: old[each] for node, each in enumerate(plan.columns.ids.tolist()) if each in old}
                after = {node: common_outputs(passes, node) for node in before}
                found[body] = ResizedBody(plan, before, after)
        return found

    def _held_sizes(self, body: ResizedBody) -> dict[NodeRow, dict[int, int | None]]:
        """Return the new elements of each constant of a body that holds a changed size. An unsure one is None."""
        plan = body.plan
        by_constant: dict[int, list[HeldSize]] = defaultdict(list)
        for size in body.held_sizes():
            by_constant[size.constant].append(size)

        found = {}
        edges = plan.columns.edges.take(~plan.columns.edges.is_control)
        for constant, sizes in by_constant.items():
            row = plan.columns.row(constant)
            was_edited = body.has_other_values(constant) and (plan.body, row.id) not in self._followed
            if was_edited:
                continue
            elements = {size.element: size.new for size in sizes}
            has_one_meaning = len(set(sizes)) == len(elements) and len(sizes) >= (edges.src == constant).sum()
            found[row] = elements if has_one_meaning else dict.fromkeys(elements)
        return found

    def _update(self, held: dict[str, dict[NodeRow, dict[int, int | None]]]) -> bool:
        """Give constants the elements that are sure. Return whether any changed."""
        builder = DeltaBuilder(self._workspace, MAIN)
        changed: dict[str, set[int]] = defaultdict(set)
        for body, constants in held.items():
            for row, elements in constants.items():
                values = small_values(row)
                if None in elements.values() or all(values[index] == new for index, new in elements.items()):
                    continue
                values[list(elements)] = list(elements.values())
                shape = tensor.to_array(attr_sets.peek_at(row.attrs, "value").tensor).shape
                builder.within(body).set_attrs([row], {"value": tensor.as_attr(values.reshape(shape))})
                changed[body].add(row.id)
        if changed:
            with self._workspace.dirty_nodes.trusted_edit():
                builder.apply()
            self._workspace.dirty_nodes.keep_dirty(changed)
            self._followed |= {(body, node) for body, ids in changed.items() for node in ids}
        return bool(changed)


def _passes(inferred: Inferred) -> dict[str, list[Pass]]:
    """Return the passes through each body that has any."""
    return {MAIN: [inferred.main]} | {body: passes for body, passes in inferred.functions.items() if passes}


def _outputs_by_id(passes: list[Pass]) -> dict[int, ShapeInfos]:
    """Return what holds for each node's outputs in all passes through a body, by the node's id."""
    return {each: common_outputs(passes, node) for node, each in enumerate(passes[0].plan.columns.ids.tolist())}


def _mismatches(inferred: Inferred) -> set[ShapeMismatch]:
    """Return the nodes of all bodies whose inputs do not fit."""
    passes = [each for of_body in _passes(inferred).values() for each in of_body]
    return {_plain(mismatch) for each in passes for of_node in each.mismatches.values() for mismatch in of_node}


def _plain(mismatch: ShapeMismatch) -> ShapeMismatch:
    """Return a mismatch without the way in which its function was reached."""
    return mismatch._replace(is_in_branch=False)


def _unsure_faults(held: dict[str, dict[NodeRow, dict[int, int | None]]]) -> Iterator[Fault]:
    """Yield a fault for each body that has constants which may hold an old size."""
    for body, constants in held.items():
        names = sorted(row.name for row, elements in constants.items() if None in elements.values())
        if names:
            problem = (
                f"the constants {listed(names, 20)} seem to hold an old size, and the shapes do not tell the new one"
            )
            yield Fault("baked_size", problem, tuple(names), body, advice=_CHANGE_THEM)


def _scale_fault(scale: BakedScale) -> Fault:
    """Return the fault for a factor that was worked out from an old size."""
    body, name, formula, old, new = scale
    problem = (
        f"the constant {name!r} seems to be a scale that was worked out from a size, as {formula.text.format(old)},"
        f" and that size is now {new}"
    )
    advice = Advice(f"for the new size, set its value to {formula.at(new):.8g} in the same commit")
    return Fault("baked_size", problem, (name,), body, advice=advice)


def _uncalled_faults(inferred: Inferred, mismatches: set[ShapeMismatch]) -> Iterator[Fault]:
    """Yield a fault if only the model's methods no longer fit, which keeps `tf.saved_model.load` from loading it."""
    is_found_by_check = any(
        _plain(mismatch) in mismatches and not mismatch.is_in_branch
        for of_node in inferred.main.mismatches.values()
        for mismatch in of_node
    )
    if mismatches and not is_found_by_check:
        body, node, op, problem, _ = min(mismatches)
        yield Fault("shape_mismatch", f"{op} {node!r} no longer fits: {problem}", (node,), body, advice=FREEZE_FIRST)
