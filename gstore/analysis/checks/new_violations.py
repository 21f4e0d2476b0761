"""The breaches that a change adds. Only what is around the change is read."""

from collections.abc import Collection, Iterator, Mapping
from functools import cache
from typing import NamedTuple

from gstore import proto
from gstore.analysis.checks.rules import Rules
from gstore.analysis.checks.violations import breach, op_judge, op_violation, pattern_violation
from gstore.analysis.patterns import syntax, tree
from gstore.analysis.patterns.search import bodies_under, matches, matches_at, readers
from gstore.analysis.patterns.tree import Pattern
from gstore.core.delta import BodyDelta, Delta
from gstore.core.errors import Fault
from gstore.core.rows import MAIN, NodeRow
from gstore.core.tensor import shape_from_proto
from gstore.core.values import DType
from gstore.tf import signatures
from gstore.tf.parts import Part, PartKind
from gstore.tf.state import State
from gstore.tf.variables.values import fits


class StateChange(NamedTuple):
    """`copies` has, by body, the ids of the nodes that an edit such as `inline` has only moved or copied."""

    before: State
    after: State
    delta: Delta
    copies: Mapping[str, Collection[int]]


def new_violations(change: StateChange, rules: Rules) -> list[Fault]:
    found = list(_denied_ops(change, rules))
    found += (fault for text in rules.deny for fault in _denied_matches(change, text))
    found += (fault for key in rules.keep_signatures for fault in _signature_changes(change, key))
    return found


def _denied_ops(change: StateChange, rules: Rules) -> Iterator[Fault]:
    broken_rule = op_judge(change.after, rules)

    @cache
    def was_there(op: str) -> bool:
        return any(change.before.body(body).op_counts([op]).get(op) for body in bodies_under(change.before, MAIN))

    for body, changes in change.delta.bodies.items():
        for old, new in changes.nodes.values():
            has_new_op = new and not new.stand_in and (old is None or old.op != new.op)
            if new and has_new_op and (why := broken_rule(new.op)):
                is_a_copy = new.id in change.copies.get(body, ()) and was_there(new.op)
                if not is_a_copy:
                    yield op_violation(body, new, why)


def _denied_matches(change: StateChange, text: str) -> Iterator[Fault]:
    before, after, delta, copies = change
    pattern = syntax.parse(text)
    was_there = cache(lambda: any(matches(before, body, pattern) for body in bodies_under(before, MAIN)))
    for body, changes in delta.bodies.items():
        found = matches_at(after, body, pattern, _below(after, body, changes, pattern))
        old_body = delta.renaming.old(body)
        old_roots = before.body(old_body).numbered([each.root.id for each in found])
        known = {each.root.id for each in matches_at(before, old_body, pattern, old_roots)}
        for each in found:
            is_a_copy = all(row.id in copies.get(body, ()) for row in each.nodes) and was_there()
            if each.root.id not in known and not is_a_copy:
                yield pattern_violation(text, each)


def _below(state: State, body: str, changes: BodyDelta, pattern: Pattern) -> list[NodeRow]:
    """The changed nodes, and those near enough downstream for a match there to see them."""
    reader = state.body(body)
    moved = {
        node for node, (old, new) in changes.nodes.items() if old and new and old._replace(device=new.device) == new
    }
    level = reader.numbered((changes.nodes.keys() - moved) | changes.rewired_ids())
    found = {row.id: row for row in level}
    for _ in range(tree.depth(pattern)):
        level = [row for row in readers(reader, level) if row.id not in found]
        found |= {row.id: row for row in level}
    return list(found.values())


def _signature_changes(change: StateChange, key: str) -> Iterator[Fault]:
    if Part(PartKind.SIGNATURE, key).key not in change.delta.parts or key not in change.before.signatures:
        return
    label = f"signature {key!r}"
    if key not in change.after.signatures:
        yield breach(f"{label} would be gone, and the rules keep it", MAIN, subject=label)
        return
    old, new = change.before.signatures[key], change.after.signatures[key]
    for side, before, after in (("input", old.inputs, new.inputs), ("output", old.outputs, new.outputs)):
        for name in sorted({*before, *after}):
            if problem := _key_problem(before.get(name), after.get(name), may_narrow=side == "output"):
                subject = f"{side} {name!r} of {label}"
                yield breach(f"{subject} {problem}, and the rules keep that signature", MAIN, subject=subject)


def _key_problem(old: proto.TensorInfo | None, new: proto.TensorInfo | None, may_narrow: bool) -> str | None:
    """An output's shape may come to be known better, which no client can tell."""
    if old is None or new is None:
        return "would be new" if old is None else "would be gone"
    was, now = signatures.dense_infos(old), signatures.dense_infos(new)
    is_same_kind = old.WhichOneof("encoding") == new.WhichOneof("encoding") and len(was) == len(now)
    if is_same_kind and all(_stays(one, other, may_narrow) for one, other in zip(was, now, strict=True)):
        return None
    return f"would change from {_type_and_shape(old)} to {_type_and_shape(new)}"


def _stays(old: proto.TensorInfo, new: proto.TensorInfo, may_narrow: bool) -> bool:
    was, now = shape_from_proto(old.tensor_shape), shape_from_proto(new.tensor_shape)
    return old.dtype == new.dtype and (was == now or (may_narrow and fits(now, was)))


def _type_and_shape(info: proto.TensorInfo) -> str:
    return f"{DType(info.dtype)}{shape_from_proto(info.tensor_shape)}"
