"""Which nodes a mutation may have given another shape. Most edits change none, and that is told from close by."""

from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

from gstore.analysis.shapes import shape_info
from gstore.analysis.shapes.functional import Misfit
from gstore.analysis.shapes.inference import Inference
from gstore.analysis.shapes.kinds import Facts, Kind
from gstore.analysis.shapes.lookup import upstream
from gstore.analysis.shapes.passes import Pass
from gstore.analysis.shapes.shape_info import MOST_VALUES, ShapeInfo
from gstore.core import attr_sets
from gstore.core.delta import BodyDelta, Delta
from gstore.core.reader import BodyReader
from gstore.core.rows import MAIN, NodeRow
from gstore.tf.annotations import has_annotation
from gstore.tf.calls import Callee
from gstore.tf.state import State

_LEAST_BUDGET = 2000  # for `upstream`; some dozens of steps
_MAKES_SIZES = frozenset({"Cast", "Range", "LinSpace", "_Retval"})


class LocalShapes(NamedTuple):
    """What is known of one node from close by, whatever its own annotation says."""

    kind: Kind
    inputs: Facts
    outputs: Facts
    misfits: Collection[Misfit]


def shape_edits(before: State, after: State, delta: Delta, trusted: Mapping[str, set[int]]) -> dict[str, set[int]]:
    """By body, the ids of the nodes that may have another shape. What is downstream of them is not listed."""
    found = {}
    for body, changes in list(delta.bodies.items()):
        if changes and (body == MAIN or body in after.library):
            found[body] = _in_body(before, after, body, delta, trusted.get(body, set()))
    return {body: ids for body, ids in found.items() if ids}


def _in_body(before: State, after: State, body: str, delta: Delta, trusted: set[int]) -> set[int]:
    changes = delta.bodies[body]
    old_name = delta.renaming.old(body)
    changed = reworked(after.body(body), changes) - trusted
    added = [row for row in _added(changes, trusted) if has_annotation(row.attrs)]
    budget = max(after.body(body).next_id(), _LEAST_BUDGET)
    was = seen_from_close_by(before, old_name, before.body(old_name).numbered(changed), budget)
    now = seen_from_close_by(after, body, after.body(body).numbered(changed) + added, budget)

    edited = {node for node in changed if not _is_unchanged(was.get(node), now.get(node))}
    edited |= {row.id for row in added if row.id in now and _contradicts_its_annotation(now[row.id])}
    constants = after.body(body).numbered([node for node in changed - edited if _is_small_float(now[node])])
    return edited | {row.id for row in constants if _may_become_a_size(after, body, row)}


def may_change_shapes(delta: Delta) -> bool:
    """False for a change to devices, control edges or parts alone."""
    return any(_touches_data(changes) for changes in delta.bodies.values())


def _touches_data(changes: BodyDelta) -> bool:
    rewires = any(not is_control for _, is_control, _ in changes.edges)
    return rewires or any(added_or_altered(changes))


def added_or_altered(changes: BodyDelta) -> Iterator[NodeRow]:
    """The nodes that are new, or no longer run as they did."""
    for old, new in changes.nodes.values():
        if new is not None and (old is None or not old.runs_like(new)):
            yield new


def _added(changes: BodyDelta, trusted: set[int]) -> list[NodeRow]:
    return [new for old, new in changes.nodes.values() if new and not old and new.id not in trusted]


def reworked(body: BodyReader, changes: BodyDelta) -> set[int]:
    """The nodes that were there before, and now compute something else or read other tensors."""
    pairs = [(old, new) for old, new in changes.nodes.values() if old and new]
    found = {new.id for old, new in pairs if old.op != new.op or _public_attrs(old) != _public_attrs(new)}
    renamed = {old.name: new.name for old, new in pairs}
    for (node, is_control, _), (old_edge, new_edge) in changes.edges.items():
        followed = old_edge and old_edge._replace(src=renamed.get(old_edge.src, old_edge.src))
        if not is_control and followed != new_edge:
            found.add(node)

    holders = {row.name: row.id for row in changes.nodes.closed()}
    taken_over = [row.name for row in changes.nodes.opened() if holders.get(row.name, row.id) != row.id]
    found |= {edge.dst for edge, _ in body.fanouts(taken_over, control=False)}
    added_or_removed = {node for node, (old, new) in changes.nodes.items() if old is None or new is None}
    return found - added_or_removed


def _public_attrs(row: NodeRow) -> dict[str, attr_sets.Stored]:
    return {key: value for key, value in attr_sets.values_of(row.attrs).items() if not key.startswith("_")}


def seen_from_close_by(state: State, body: str, rows: list[NodeRow], budget: int) -> dict[int, LocalShapes]:
    """By id. The search upstream ends at annotations that tell all, and what lies beyond the budget is unknown."""
    if not rows:
        return {}
    ids = {row.id for row in rows}
    doubted: set[int] = set()
    inference = Inference(state, {body: doubted})
    doubted.update(row.id for row in rows if inference.kind(row.op, row.attrs).has_rule)
    done = _near(inference, rows, budget) if body == MAIN else inference.of_function(Callee(body, {}))
    if done is None:
        return {}
    return {
        number: LocalShapes(
            done.plan.kinds[node], done.inputs(node), done.facts[node] or (), done.misfits.get(node, ())
        )
        for node, number in enumerate(done.plan.columns.ids.tolist())
        if number in ids
    }


def _near(inference: Inference, rows: list[NodeRow], budget: int) -> Pass:
    def tells_all(row: NodeRow) -> bool:
        return inference.kind(row.op, row.attrs).is_all_in_annotation()

    part = upstream(inference.state.body(MAIN), rows, tells_all, budget)
    ends = {node: inference.kind(part.columns.ops[node], part.columns.attrs[node]) for node in part.ends}
    return inference.of_columns(MAIN, part.columns, {node: kind.refined(kind.unknown) for node, kind in ends.items()})


def _is_unchanged(old: LocalShapes | None, new: LocalShapes | None) -> bool:
    if old is None or new is None:
        return False
    no_longer_fits = new.misfits and not old.misfits
    if old.outputs != new.outputs or no_longer_fits:
        return False
    is_only_rewired = old.kind.op == new.kind.op and old.kind.attr_set == new.kind.attr_set
    if is_only_rewired and old.inputs == new.inputs:
        return True
    # Otherwise it takes a rule to vouch for the shapes, and for all that the annotation says of them.
    is_told = all(fact.dims is not None for fact in new.outputs) or not old.kind.annotation
    return new.kind.has_rule and is_told and new.kind.refined(new.outputs) == new.outputs


def _contradicts_its_annotation(node: LocalShapes) -> bool:
    noted = zip(node.outputs, node.kind.annotation or (), strict=False)
    return not all(shape_info.fit(fact.dims, dims) for fact, dims in noted)


def _is_small_float(node: LocalShapes) -> bool:
    """The values of such a constant are not followed, though TensorFlow may have worked a size out of them."""
    value: ShapeInfo = node.outputs[0] if node.kind.op == "Const" and node.outputs else ShapeInfo()
    return value.values is None and value.elements is not None and value.elements <= MOST_VALUES


def _may_become_a_size(state: State, body: str, constant: NodeRow) -> bool:
    reader = state.body(body)
    seen = {constant.id}
    level = [constant.name]
    while level and len(seen) < _LEAST_BUDGET:
        consumers = reader.numbered({edge.dst for edge, _ in reader.fanouts(level, control=False)} - seen)
        seen.update(row.id for row in consumers)
        kinds = {row.name: Kind(state, row.op, row.attrs) for row in consumers}
        if any(kind.op in _MAKES_SIZES or kind.runs_functions for kind in kinds.values()):
            return True
        level = [name for name, kind in kinds.items() if not kind.is_all_in_annotation()]
    return bool(level)


def added_misfits(state: State, delta: Delta, trusted: Mapping[str, set[int]]) -> list[Misfit]:
    """The added nodes whose inputs are seen from close by not to fit."""
    found: list[Misfit] = []
    for body, changes in list(delta.bodies.items()):
        added = _added(changes, trusted.get(body, set()))
        if len(added) <= _LEAST_BUDGET and (body == MAIN or body in state.library):
            for node in seen_from_close_by(state, body, added, _LEAST_BUDGET + 10 * len(added)).values():
                found += node.misfits
    return found
