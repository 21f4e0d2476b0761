"""Findings that a mutation has only copied, by inlining or cloning a function that had them already."""

from typing import NamedTuple

from gstore import analysis
from gstore.core.errors import Fault
from gstore.core.rows import MAIN
from gstore.edit.workspace import Workspace
from gstore.tf.state import State


class _CopyKey(NamedTuple):
    """What a finding has in common with its copy, whose nodes have other names and ids."""

    kind: str
    subject: str
    op: str


def without_copied_findings(findings: list[Fault], workspace: Workspace) -> list[Fault]:
    """Return a mutation's new findings, less those of added nodes that a function had before on a node of that op."""
    before, after = workspace.head_state, workspace.state
    if not findings or not (workspace.has_inlined or set(after.library) - set(before.library)):
        return findings
    old = (fault for fault in analysis.checks.graph.check(before, MAIN, read_values=False) if fault.function)
    known = {_copy_key(before, fault) for fault in old} - {None}
    return [
        fault for fault in findings if not (_is_of_added_node(workspace, fault) and _copy_key(after, fault) in known)
    ]


def _copy_key(state: State, fault: Fault) -> _CopyKey | None:
    """Return the key that a finding shares with its copies, or None if it is about no node."""
    rows = state.body(fault.function).named(fault.nodes[:1])
    return _CopyKey(fault.kind, fault.subject, rows[0].op) if rows else None


def _is_of_added_node(workspace: Workspace, fault: Fault) -> bool:
    """Return whether a finding's first node was added by the mutation, or has another op than the node it replaces."""
    changes = workspace.overlay.delta.bodies[fault.function].nodes
    rows = workspace.state.body(fault.function).named(fault.nodes[:1])
    pairs = [changes[row.id] for row in rows if row.id in changes]
    return any(old is None or (new and new.op != old.op) for old, new in pairs)
