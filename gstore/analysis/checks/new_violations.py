"""The violations of rules that a change adds. Only the nodes around the change are read."""

from collections.abc import Collection, Iterator, Mapping
from functools import cache
from typing import NamedTuple

from gstore import proto
from gstore.analysis.checks.clients import Leeway, is_compatible, type_and_shape
from gstore.analysis.checks.nans import new_nans
from gstore.analysis.checks.rules import Rules
from gstore.analysis.checks.violations import op_checker, op_violation, pattern_violation, violation
from gstore.analysis.patterns import syntax, tree
from gstore.analysis.patterns.search import bodies_under, consumers_through_identities, matches, matches_at
from gstore.analysis.patterns.tree import Pattern
from gstore.core.delta import BodyDelta, Delta
from gstore.core.errors import Fault
from gstore.core.rows import MAIN, NodeRow
from gstore.tf.parts import Part, PartKind
from gstore.tf.state import State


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
        if Part(PartKind.SIGNATURE, key).key in change.delta.parts:
            found += kept_signature_changes(change.before, change.after, key)
    if rules.deny_nans:
        for fault in new_nans(change.before, change.after, change.delta):
            problem = f"{fault.message}, which deny_nans forbids"
            found.append(violation(problem, fault.function, *fault.nodes, subject=fault.subject))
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


def kept_signature_changes(before: State, after: State, key: str) -> Iterator[Fault]:
    """Yield a violation for each way in which a signature that the rules keep differs between two states."""
    if key not in before.signatures:
        return
    label = f"signature {key!r}"
    if key not in after.signatures:
        yield violation(f"{label} would be gone, and the rules keep it", MAIN, subject=label)
        return
    old, new = before.signatures[key], after.signatures[key]
    for side, was, now in (("input", old.inputs, new.inputs), ("output", old.outputs, new.outputs)):
        for name in sorted({*was, *now}):
            if problem := _tensor_problem(was.get(name), now.get(name), "narrower" if side == "output" else "none"):
                subject = f"{side} {name!r} of {label}"
                yield violation(f"{subject} {problem}, and the rules keep that signature", MAIN, subject=subject)


def _tensor_problem(old: proto.TensorInfo | None, new: proto.TensorInfo | None, leeway: Leeway) -> str | None:
    """Say how an input or output of a signature would change, or return None if it stays within the leeway."""
    if old is None or new is None:
        return "would be new" if old is None else "would be gone"
    if is_compatible(old, new, leeway):
        return None
    return f"would change from {type_and_shape(old)} to {type_and_shape(new)}"
