"""Reviewing a whole mutation for sizes that are baked into constants."""

from gstore.analysis.baked_sizes.constants import baked_size_faults
from gstore.analysis.baked_sizes.flow import SizeChange
from gstore.core import attr_sets
from gstore.core.errors import Fault
from gstore.core.rows import MAIN
from gstore.core.tensor import shape_from_proto
from gstore.edit.workspace import Workspace
from gstore.tf.ops import families


def with_baked_sizes(workspace: Workspace, faults: list[Fault]) -> list[Fault]:
    """Return the faults that edits have noted, with those of the kind `baked_size` brought up to date.

    A shape that was set as a plain attribute adds its own. One whose constants all got new values is left out.
    """
    noted = {fault.function for fault in faults if fault.kind == "baked_size"}
    added = [
        fault
        for change in _size_changes(workspace)
        for fault in baked_size_faults(workspace.state, change)
        if fault.function not in noted
    ]
    return [fault for fault in faults + added if fault.kind != "baked_size" or not _is_mended(workspace, fault)]


def _size_changes(workspace: Workspace) -> list[SizeChange]:
    """Return the changes that the mutation has made to the shapes of the main graph's placeholders."""
    changes = []
    for old, new in workspace.overlay.delta.bodies[MAIN].nodes.values():
        if old and new and old.op in families.PLACEHOLDER and new.op in families.PLACEHOLDER:
            values = [attr_sets.peek(attr_sets.values_of(row.attrs).get("shape")) for row in (old, new)]
            was, now = (shape_from_proto(value.shape).dims if value.HasField("shape") else None for value in values)
            changes.append(SizeChange(new.name, was, now))
    return changes


def _is_mended(workspace: Workspace, fault: Fault) -> bool:
    """Return whether the mutation has given each of a fault's constants another value."""
    changes = workspace.overlay.delta.bodies.get(fault.function)
    pairs = [(old, new) for old, new in changes.nodes.values() if old and new] if changes else []
    revalued = {
        old.name
        for old, new in pairs
        if attr_sets.values_of(old.attrs).get("value") != attr_sets.values_of(new.attrs).get("value")
    }
    return revalued.issuperset(fault.nodes)
