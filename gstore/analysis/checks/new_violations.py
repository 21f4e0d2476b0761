"""The violations of rules that a change adds. Only the nodes around the change are read."""

from collections.abc import Collection, Iterator, Mapping
from functools import cache
from typing import NamedTuple

from gstore import proto
from gstore.analysis.checks.rules import Rules
from gstore.analysis.checks.violations import op_checker, op_violation, pattern_violation, violation
from gstore.analysis.patterns import syntax, tree
from gstore.analysis.patterns.search import bodies_under, consumers_through_identities, matches, matches_at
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
    """A graph before and after a delta.

    `copies` has, by body, the ids of the nodes that an edit such as `inline` has only moved or copied.
    """

    before: State
    after: State
    delta: Delta
    copies: Mapping[str, Collection[int]]


def new_violations(change: StateChange, rules: Rules) -> list[Fault]:
    """Return the violations of the rules that the graph has after the change and did not have before."""
    found = list(_denied_ops(change, rules))
    for text in rules.deny:
        found += _denied_matches(change, text)
    for key in rules.keep_signatures:
        found += _signature_changes(change, key)
    return found


def _denied_ops(change: StateChange, rules: Rules) -> Iterator[Fault]:
    """Yield a violation for each node that the change gives a forbidden op, unless it copies such a node."""
    broken_rule = op_checker(change.after, rules)

    @cache
    def was_there(op: str) -> bool:
        """Return whether any body had a node of this op before the change."""
        return any(change.before.body(body).op_counts([op]).get(op) for body in bodies_under(change.before, MAIN))

    for body, changes in change.delta.bodies.items():
        for old, new in changes.nodes.values():
            if new is None or new.stand_in:
                continue
            has_new_op = old is None or old.op != new.op
            reason = broken_rule(new.op) if has_new_op else None
            if not reason:
                continue
            is_a_copy = new.id in change.copies.get(body, ()) and was_there(new.op)
            if not is_a_copy:
                yield op_violation(body, new, reason)


def _denied_matches(change: StateChange, text: str) -> Iterator[Fault]:
    """Yield a violation for each new match of a denied pattern, unless the change only copies a match."""
    before, after, delta, copies = change
    pattern = syntax.parse(text)

    @cache
    def was_there() -> bool:
        """Return whether the pattern matched anywhere before the change."""
        return any(matches(before, body, pattern) for body in bodies_under(before, MAIN))

    for body, changes in delta.bodies.items():
        found = matches_at(after, body, pattern, _affected_roots(after, body, changes, pattern))
        old_body = delta.renaming.old(body)
        old_roots = before.body(old_body).numbered([each.root.id for each in found])
        matched_before = {each.root.id for each in matches_at(before, old_body, pattern, old_roots)}
        for each in found:
            is_a_copy = all(row.id in copies.get(body, ()) for row in each.nodes) and was_there()
            if each.root.id not in matched_before and not is_a_copy:
                yield pattern_violation(text, each)


def _affected_roots(state: State, body: str, changes: BodyDelta, pattern: Pattern) -> list[NodeRow]:
    """Return the changed nodes, and the nodes near enough downstream for a match there to include them."""
    reader = state.body(body)
    only_device_changed = set()
    for node, (old, new) in changes.nodes.items():
        if old and new and old._replace(device=new.device) == new:
            only_device_changed.add(node)
    changed = changes.nodes.keys() - only_device_changed
    level = reader.numbered(changed | changes.rewired_ids())
    found = {row.id: row for row in level}
    for _ in range(tree.depth(pattern)):
        level = [row for row in consumers_through_identities(reader, level) if row.id not in found]
        found |= {row.id: row for row in level}
    return list(found.values())


def _signature_changes(change: StateChange, key: str) -> Iterator[Fault]:
    """Yield a violation for each way in which the change alters a signature that the rules keep."""
    is_written = Part(PartKind.SIGNATURE, key).key in change.delta.parts
    if not is_written or key not in change.before.signatures:
        return
    label = f"signature {key!r}"
    if key not in change.after.signatures:
        yield violation(f"{label} would be gone, and the rules keep it", MAIN, subject=label)
        return
    old, new = change.before.signatures[key], change.after.signatures[key]
    for side, before, after in (("input", old.inputs, new.inputs), ("output", old.outputs, new.outputs)):
        for name in sorted({*before, *after}):
            if problem := _tensor_problem(before.get(name), after.get(name), may_narrow=side == "output"):
                subject = f"{side} {name!r} of {label}"
                yield violation(f"{subject} {problem}, and the rules keep that signature", MAIN, subject=subject)


def _tensor_problem(old: proto.TensorInfo | None, new: proto.TensorInfo | None, may_narrow: bool) -> str | None:
    """Say how an input or output of a signature would change, or return None if clients could not tell.

    With `may_narrow`, which is for outputs, the shape may come to be known better.
    """
    if old is None or new is None:
        return "would be new" if old is None else "would be gone"
    was, now = signatures.dense_infos(old), signatures.dense_infos(new)
    is_same_kind = old.WhichOneof("encoding") == new.WhichOneof("encoding") and len(was) == len(now)
    if is_same_kind and all(_is_compatible(one, other, may_narrow) for one, other in zip(was, now, strict=True)):
        return None
    return f"would change from {_type_and_shape(old)} to {_type_and_shape(new)}"


def _is_compatible(old: proto.TensorInfo, new: proto.TensorInfo, may_narrow: bool) -> bool:
    """Return whether a dense tensor keeps its type and shape. With `may_narrow`, the shape may get more exact."""
    was, now = shape_from_proto(old.tensor_shape), shape_from_proto(new.tensor_shape)
    return old.dtype == new.dtype and (was == now or (may_narrow and fits(now, was)))


def _type_and_shape(info: proto.TensorInfo) -> str:
    """Return a signature tensor's type and shape as text."""
    return f"{DType(info.dtype)}{shape_from_proto(info.tensor_shape)}"
