"""Whether a change can affect a model's variables, told from the change and the few nodes around it."""

from gstore.core import attr_sets
from gstore.core.delta import BodyDelta, Delta
from gstore.core.rows import MAIN, NodeRow
from gstore.core.values import DType
from gstore.tf.collections import VARIABLES
from gstore.tf.ops import families
from gstore.tf.parts import Part, PartKind
from gstore.tf.state import State
from gstore.tf.variables.saver import restore_op

_DECIDING_OPS = families.VARIABLE | families.ASSIGN | families.RESTORE | families.CALL
_RELAYING_OPS = families.IDENTITY | {"NoOp"}
_UNRELATED_PARTS = {
    PartKind.GRAPH,
    PartKind.LIBRARY,
    PartKind.DEBUG_INFO,
    PartKind.ORDER,
    PartKind.STORAGE_NAMES,
    PartKind.RULES,
    PartKind.META_GRAPH,
    PartKind.SIGNATURE,
    PartKind.ASSETS,
    PartKind.FINGERPRINTED,
}


def may_change_variables(state: State, delta: Delta) -> bool:
    """Return whether `delta`, which led to `state`, can have changed the model's variables.

    In a graph without a saver or objects, this reads nothing. A commit asks twice, so the answer is cached.
    """
    return state.cached(("may change variables", id(delta)), lambda: _may_change_variables(state, delta))


def _may_change_variables(state: State, delta: Delta) -> bool:
    """Compute the answer of `may_change_variables`, without the cache."""
    if any(is_related(Part.of(key)) for key in delta.parts):
        return True
    if not has_saver_or_objects(state):
        return not families.VARIABLE.isdisjoint(_changed_ops(delta.bodies[MAIN]))
    return any(_reaches_the_saver(state, body, changes) for body, changes in delta.bodies.items() if changes)


def has_saver_or_objects(state: State) -> bool:
    """Return whether more than the variables' own nodes say what the model's variables are."""
    return bool(restore_op(state.reader)) or state.meta_graph.has_object_graph


def is_related(part: Part) -> bool:
    """Return whether a change to this part can change the variables."""
    if part.kind is PartKind.COLLECTION:
        return part.name in VARIABLES
    return part.kind not in _UNRELATED_PARTS


def _changed_rows(changes: BodyDelta) -> list[NodeRow]:
    """Return the old and new rows of the nodes that did more than move to another device."""
    rows = []
    for old, new in changes.nodes.values():
        only_moved = old and new and old.differs_only_in_device(new)
        if not only_moved:
            rows += [row for row in (old, new) if row]
    return rows


def _changed_ops(changes: BodyDelta) -> set[str]:
    """Return the old and new ops of the nodes that did more than move to another device, bulk removals included."""
    ops = {row.op for row in _changed_rows(changes)}
    return ops.union(changes.removal.op_counts()) if changes.removal else ops


def _reaches_the_saver(state: State, name: str, changes: BodyDelta) -> bool:
    """Return whether a changed node is, or feeds, a variable, an assignment, a restore or a call."""
    if changes.removal:  # a bulk removal already cost more than finding the variables again will
        return True
    return rows_reach_the_saver(state, name, _changed_rows(changes) + state.body(name).numbered(changes.rewired_ids()))


def rows_reach_the_saver(state: State, name: str, level: list[NodeRow]) -> bool:
    """Search downstream of some nodes for a part of a saver, through only the kinds of node that one is made of."""
    body = state.body(name)
    root = restore_op(state.reader) if name == MAIN else None
    seen: set[str] = set()
    while level:
        if any(row.op in _DECIDING_OPS or row.op in state.library or row.name == root for row in level):
            return True
        relays = {row.name for row in level if _relays(row)} - seen
        seen |= relays
        level = body.numbered({edge.dst for edge, _ in body.consumers(relays)})
    return False


def _relays(row: NodeRow) -> bool:
    """Return whether a node could pass a saver's keys or values along: a string constant, an identity or a NoOp."""
    if row.op == "Const":
        return attr_sets.peek(attr_sets.values_of(row.attrs).get("dtype")).type == DType.STRING
    return row.op in _RELAYING_OPS
