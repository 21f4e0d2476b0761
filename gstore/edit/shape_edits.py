"""Finding the nodes whose shapes a mutation may have changed.

Most edits change no shape, and inference over the nearby nodes is enough to show that.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from functools import cache, partial
from typing import NamedTuple

from gstore.analysis.shapes import shape_info
from gstore.analysis.shapes.functional import ShapeMismatch
from gstore.analysis.shapes.inference import Inference
from gstore.analysis.shapes.kinds import Kind, ShapeInfos, kind_in
from gstore.analysis.shapes.lookup import upstream
from gstore.analysis.shapes.passes import Pass
from gstore.analysis.shapes.shape_info import MOST_VALUES, ShapeInfo
from gstore.core.delta import BodyDelta, Delta
from gstore.core.reader import BodyReader
from gstore.core.rows import MAIN, NodeRow
from gstore.core.traversal import reachable
from gstore.edit.result_edits import same_operation
from gstore.tf.annotations import has_annotation
from gstore.tf.calls import Callee
from gstore.tf.state import State

_LEAST_BUDGET = 2000  # the smallest budget for `upstream`, which lasts for some dozens of steps
_MOST_FOLLOWED = 2000  # how many nodes are followed downstream for each changed constant, and how many levels in all
_MAKES_SIZES = frozenset({"Cast", "Range", "LinSpace", "_Retval"})


class LocalShapes(NamedTuple):
    """One node's shapes as inferred from the nodes near it. Its annotation is set aside if its op has a shape rule."""

    kind: Kind
    inputs: ShapeInfos
    outputs: ShapeInfos
    mismatches: Collection[ShapeMismatch]


_ShapesById = dict[int, LocalShapes]


def shape_edits(before: State, after: State, delta: Delta, trusted: Mapping[str, set[int]]) -> dict[str, set[int]]:
    """Return, by body, the ids of the nodes that may have another shape. Nodes downstream are not listed."""
    bodies = [body for body, changes in delta.bodies.items() if changes and (body == MAIN or body in after.library)]
    changed, added, old_rows, new_rows = {}, {}, {}, {}
    for body in bodies:
        changes, trusted_ids = delta.bodies[body], trusted.get(body, set())
        old_name = delta.renaming.old(body)
        changed[body] = altered_ids(after.body(body), changes) - trusted_ids
        added[body] = [row for row in _untrusted_additions(changes, trusted_ids) if has_annotation(row.attrs)]
        old_rows[old_name] = before.body(old_name).numbered(changed[body])
        new_rows[body] = after.body(body).numbered(changed[body]) + added[body]
    budget = max(after.body(MAIN).next_id(), _LEAST_BUDGET)
    old_shapes, new_shapes = _infer_locally(before, old_rows, budget), _infer_locally(after, new_rows, budget)
    found = {}
    for body in bodies:
        shapes = old_shapes[delta.renaming.old(body)], new_shapes[body]
        found[body] = _shape_edits_in(after, body, changed[body], added[body], *shapes)
    return {body: ids for body, ids in found.items() if ids}


def _shape_edits_in(
    after: State, body: str, changed: set[int], added: list[NodeRow], old_shapes: _ShapesById, new_shapes: _ShapesById
) -> set[int]:
    """Return the ids of those of a body's changed and added nodes that may have another shape."""
    edited = {node for node in changed if not _is_unchanged(old_shapes.get(node), new_shapes.get(node))}
    edited |= {row.id for row in added if row.id in new_shapes and _contradicts_its_annotation(new_shapes[row.id])}
    constants = after.body(body).numbered([node for node in changed - edited if _is_small_float(new_shapes[node])])
    return edited | _may_become_sizes(after, body, constants)


def may_change_shapes(delta: Delta) -> bool:
    """Return whether a delta may change a shape. One that changes only devices, control edges or parts cannot."""
    return any(_touches_data(changes) for changes in delta.bodies.values())


def _touches_data(changes: BodyDelta) -> bool:
    """Return whether the changes touch a regular input, add a node, or change how a node runs."""
    rewires = any(not is_control for _, is_control, _ in changes.edges)
    return rewires or any(added_or_altered(changes))


def added_or_altered(changes: BodyDelta) -> Iterator[NodeRow]:
    """Yield the nodes that are new, or no longer run as they did."""
    for old, new in changes.nodes.values():
        if new is not None and (old is None or not old.runs_like(new)):
            yield new


def _untrusted_additions(changes: BodyDelta, trusted: set[int]) -> list[NodeRow]:
    """Return the nodes that the changes add, apart from the trusted ones."""
    return [new for old, new in changes.nodes.values() if new and not old and new.id not in trusted]


def altered_ids(body: BodyReader, changes: BodyDelta) -> set[int]:
    """Return the ids of the nodes that were there before, and now compute something else or read other tensors."""
    pairs = [(old, new) for old, new in changes.nodes.values() if old and new]
    found = {new.id for old, new in pairs if not same_operation(old, new)}
    renamed = {old.name: new.name for old, new in pairs}
    for (node, is_control, _), (old_edge, new_edge) in changes.edges.items():
        followed = old_edge and old_edge._replace(src=renamed.get(old_edge.src, old_edge.src))
        if not is_control and followed != new_edge:
            found.add(node)

    # The consumers of a name that has passed to another node read another tensor too.
    old_ids = {row.name: row.id for row in changes.nodes.closed()}
    taken_over = [row.name for row in changes.nodes.opened() if old_ids.get(row.name, row.id) != row.id]
    found |= {edge.dst for edge, _ in body.fanouts(taken_over, control=False)}
    added_or_removed = {node for node, (old, new) in changes.nodes.items() if old is None or new is None}
    return found - added_or_removed


def _infer_locally(state: State, rows: Mapping[str, list[NodeRow]], budget: int) -> dict[str, _ShapesById]:
    """Infer the shapes of some nodes from the nodes upstream, and return them by body and id.

    The functions share one inference, so that a function under many changed callers is not inferred for each.
    """
    dirty: dict[str, set[int]] = {body: set() for body in rows}
    of_main = Inference(state, {body: ids for body, ids in dirty.items() if body == MAIN})
    of_functions = Inference(state, dirty)
    inferences = {body: of_main if body == MAIN else of_functions for body in rows}
    for body, inference in inferences.items():
        dirty[body].update(row.id for row in rows[body] if inference.kind(row.op, row.attrs).has_rule)
    return {body: _infer_in(inference, body, rows[body], budget) for body, inference in inferences.items()}


def _infer_in(inference: Inference, body: str, rows: list[NodeRow], budget: int) -> _ShapesById:
    """Infer the shapes of some nodes of one body.

    In the main graph the search stops at fully annotated nodes, and what lies beyond the budget is unknown. A
    function's body is inferred whole.
    """
    if not rows:
        return {}
    ids = {row.id for row in rows}
    inferred = _infer_upstream(inference, rows, budget) if body == MAIN else inference.of_function(Callee(body, {}))
    if inferred is None:
        return {}
    found = {}
    for position, node_id in enumerate(inferred.plan.columns.ids.tolist()):
        if node_id in ids:
            found[node_id] = LocalShapes(
                kind=inferred.plan.kinds[position],
                inputs=inferred.inputs(position),
                outputs=inferred.outputs[position] or (),
                mismatches=inferred.mismatches.get(position, ()),
            )
    return found


def _infer_upstream(inference: Inference, rows: list[NodeRow], budget: int) -> Pass:
    """Run inference on the part of the main graph that is upstream of `rows` and within the budget."""

    def is_fully_annotated(row: NodeRow) -> bool:
        """Return whether a node's annotation says all that matters to the shapes downstream."""
        return inference.kind(row.op, row.attrs).annotation_suffices()

    region = upstream(inference.state.body(MAIN), rows, is_fully_annotated, budget)
    ends = {node: inference.kind(region.columns.ops[node], region.columns.attrs[node]) for node in region.ends}
    annotated_outputs = {node: kind.refined(kind.unknown) for node, kind in ends.items()}
    return inference.of_columns(MAIN, region.columns, annotated_outputs)


def _is_unchanged(old: LocalShapes | None, new: LocalShapes | None) -> bool:
    """Return whether an altered node is sure to have kept its output shapes."""
    if old is None or new is None:
        return False
    no_longer_fits = new.mismatches and not old.mismatches
    if old.outputs != new.outputs or no_longer_fits:
        return False
    is_only_rewired = old.kind.op == new.kind.op and old.kind.attr_set == new.kind.attr_set
    if is_only_rewired and old.inputs == new.inputs:
        return True
    # Otherwise a shape rule must confirm the shapes, and all that the annotation says of them.
    has_known_ranks = all(info.dims is not None for info in new.outputs)
    can_confirm = new.kind.has_rule and (has_known_ranks or not old.kind.annotation)
    return can_confirm and new.kind.refined(new.outputs) == new.outputs


def _contradicts_its_annotation(node: LocalShapes) -> bool:
    """Return whether a node's inferred shapes contradict its annotated ones."""
    pairs = zip(node.outputs, node.kind.annotation or (), strict=False)
    return not all(shape_info.compatible(info.dims, dims) for info, dims in pairs)


def _is_small_float(node: LocalShapes) -> bool:
    """Return whether a node is a small constant whose values inference does not follow, such as a float.

    TensorFlow may still have worked a size out of those values.
    """
    value: ShapeInfo = node.outputs[0] if node.kind.op == "Const" and node.outputs else ShapeInfo()
    return value.values is None and value.elements is not None and value.elements <= MOST_VALUES


def _may_become_sizes(state: State, body: str, constants: list[NodeRow]) -> set[int]:
    """Return the ids of the constants whose values may reach an op that can turn them into a size.

    One search goes downstream from all of them. Where it runs out of budget, such an op may follow.
    """
    reader = state.body(body)
    kind_of = cache(partial(kind_in, state))
    seen = {row.id for row in constants}
    sources: dict[str, list[str]] = defaultdict(list)  # by consumer, for the edges that were followed
    size_makers = []
    level = [row.name for row in constants]
    for _ in range(_MOST_FOLLOWED):
        if not level or len(seen) >= _MOST_FOLLOWED * len(constants):
            break
        fanouts = reader.fanouts(level, control=False)
        for edge, consumer in fanouts:
            sources[consumer].append(edge.src)
        consumers = reader.numbered({edge.dst for edge, _ in fanouts} - seen)
        seen.update(row.id for row in consumers)
        level = []
        for row in consumers:
            kind = kind_of(row.op, row.attrs)
            if kind.op in _MAKES_SIZES or kind.runs_functions:
                size_makers.append(row.name)
            elif not kind.annotation_suffices():
                level.append(row.name)
    leading_there = set(reachable([*size_makers, *level], sources.__getitem__))
    return {row.id for row in constants if row.name in leading_there}
