"""Telling which findings of a state are new. Nodes are compared by id, so that a rename makes nothing new."""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import NamedTuple

from gstore.core.errors import Fault
from gstore.tf.state import State

Find = Callable[[State], Iterable[Fault]]

# A finding of these kinds is about its nodes together. Any other lists nodes that each have the problem.
_ABOUT_AN_EDGE = frozenset({"missing_fanin", "bad_output_index", "type_mismatch", "stale_reference", "mixed_frames"})
_ABOUT_A_KEY = frozenset({"missing_variable"})  # it stays the same finding, whichever nodes use the key


class _Identity(NamedTuple):
    """What a finding says of one node, or of the ends of one edge."""

    kind: str
    storage_name: str  # of its function
    subject: str
    nodes: tuple[int | str, ...]  # a name stands for a node that is not there


def new_findings(find: Find, before: State, after: State) -> list[Fault]:
    """Return the findings of `after` that `before` lacks. `before` is searched only if `after` has any.

    A warning that several nodes share is returned with only the nodes that it is new for.
    """
    found = list(find(after))
    if not found:
        return []
    known = Counter(identity for fault in find(before) for identity in _identities(before, fault))
    added = []
    for fault in found:
        identities = _identities(after, fault)
        is_new = [known[identity] <= 0 for identity in identities]
        known.subtract(identities)
        if not any(is_new) or _only_lengthens_a_cycle(fault, is_new, before, identities):
            continue
        is_shared_warning = fault.severity == "warning" and len(identities) > 1
        if is_shared_warning:
            fault = replace(fault, nodes=tuple(name for name, new in zip(fault.nodes, is_new, strict=True) if new))
        added.append(fault)
    return added


def _identities(state: State, fault: Fault) -> list[_Identity]:
    """Return a finding's identity for each of its nodes, or its one identity if it is about an edge or no node."""
    ids = {row.name: row.id for row in state.body(fault.function).named(fault.nodes)}
    nodes = () if fault.kind in _ABOUT_A_KEY else tuple(ids.get(name, name) for name in fault.nodes)
    storage_name = state.reader.storage_names().old(fault.function)
    groups = [nodes] if fault.kind in _ABOUT_AN_EDGE or not nodes else [(node,) for node in nodes]
    return [_Identity(fault.kind, storage_name, fault.subject, group) for group in groups]


def _only_lengthens_a_cycle(fault: Fault, is_new: list[bool], before: State, identities: list[_Identity]) -> bool:
    """Return whether a cycle was there before, and all its new members are nodes that the change has added."""
    if fault.kind != "cycle" or all(is_new):
        return False
    newcomers = [identity.nodes[0] for identity, new in zip(identities, is_new, strict=True) if new]
    body = before.reader.storage_names().new(identities[0].storage_name)
    return not before.body(body).numbered([node for node in newcomers if isinstance(node, int)])
