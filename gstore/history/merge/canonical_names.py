"""Taking renames out of a merge.

Inputs, colocations and signatures hold names, so a rename changes all of them, and would conflict with whatever the
other side does to those. Each node that either side renamed therefore gets one canonical name on all three sides. What
is left to merge is then what was really changed, and the merged names are put back last.
"""

import uuid
from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

from gstore.core.delta import Delta
from gstore.edit.delta_builder import DeltaBuilder
from gstore.edit.workspace import Workspace
from gstore.history.merge.branches import branch_delta
from gstore.history.merge.sides import Three
from gstore.history.node_keys import NodeKey, body_in, by_storage_name

Names = dict[str, dict[str, str]]  # by a body's storage name, the real name for each canonical one


class CanonicalNames(NamedTuple):
    """Branches of the three sides in which the renamed nodes have canonical names, and the names that those replace."""

    branches: Three[Workspace]
    names: dict[NodeKey, str]  # the canonical name of each renamed node
    real_names: Three[Names]


def with_canonical_names(sides: Three[Workspace]) -> CanonicalNames:
    """Branch the three sides, and give each node that a side has renamed the same unique name in all of them."""
    scope = uuid.uuid4().hex
    renamed = _renamed(sides.base, sides.ours) | _renamed(sides.base, sides.theirs)
    names = {key: f"{scope}/{key.id}" for key in renamed}
    branches = sides.map(Workspace.branch)
    return CanonicalNames(branches, names, branches.map(lambda branch: _give_canonical_names(branch, names)))


def _renamed(start: Workspace, end: Workspace) -> set[NodeKey]:
    """Return the nodes that have another name in `end` than in `start`."""
    found = set()
    for body, changes in branch_delta(start, end).bodies.items():
        storage_name = end.overlay.storage_names().old(body)
        for old, new in changes.nodes.values():
            if old and new and old.name != new.name:
                found.add(NodeKey(storage_name, old.id))
    return found


def _give_canonical_names(branch: Workspace, names: dict[NodeKey, str]) -> Names:
    """Rename a branch's nodes to their canonical names, and return the real names that they had."""
    real_names: Names = defaultdict(dict)
    for storage_name, ids in by_storage_name(names).items():
        rows = body_in(branch.overlay, storage_name).numbered(ids)
        real_names[storage_name] = {names[NodeKey(storage_name, row.id)]: row.name for row in rows}
        rename(branch, storage_name, {real: canonical for canonical, real in real_names[storage_name].items()})
    return real_names


def rename(branch: Workspace, storage_name: str, new_names: Mapping[str, str]) -> None:
    """Rename nodes of one body without validation.

    What refers to an old name follows, even if no node has that name.
    """
    body = body_in(branch.overlay, storage_name)
    delta = Delta()
    for row in body.named(new_names):
        delta.bodies[body.name].nodes.put(row.id, row, row._replace(name=new_names[row.name]))
    DeltaBuilder(branch, body.name, delta).update_references(new_names)
    branch.apply_unchecked(delta)
