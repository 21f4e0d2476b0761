"""Taking renames out of a merge.

Inputs, colocations and signatures hold names, so a rename changes all of them, and would collide with whatever the
other side does to those. Each node that either side renamed therefore gets one neutral name on all three sides. What is
left to merge is then what was really changed, and the merged names are put back last.
"""

import uuid
from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

from gstore.core.delta import Delta
from gstore.edit.delta_builder import DeltaBuilder
from gstore.edit.overlay import Overlay
from gstore.edit.workspace import Workspace
from gstore.history.merge.branches import between
from gstore.history.merge.sides import NodeKey, Three

Names = dict[str, dict[str, str]]  # by a body's home


class CanonicalNames(NamedTuple):
    branches: Three[Workspace]
    names: dict[NodeKey, str]  # of the renamed nodes
    real_names: Three[Names]  # by the neutral ones


def body_name(overlay: Overlay, storage_name: str) -> str:
    return overlay.storage_names().new(storage_name)


def touched(delta: Delta, end: Workspace) -> set[NodeKey]:
    storage_names = end.overlay.storage_names()
    return {
        NodeKey(storage_names.old(body), node) for body, changes in delta.bodies.items() for node in changes.node_ids()
    }


def by_storage_name(keys: set[NodeKey] | Mapping[NodeKey, object]) -> dict[str, list[int]]:
    ids = defaultdict(list)
    for storage_name, node in sorted(keys):
        ids[storage_name].append(node)
    return ids


def neutral(sides: Three[Workspace]) -> CanonicalNames:
    scope = uuid.uuid4().hex
    renamed = _renamed(sides.base, sides.ours) | _renamed(sides.base, sides.theirs)
    names = {key: f"{scope}/{key.id}" for key in renamed}
    branches = sides.map(Workspace.branch)
    return CanonicalNames(branches, names, branches.map(lambda branch: _neutralise(branch, names)))


def _renamed(start: Workspace, end: Workspace) -> set[NodeKey]:
    found = set()
    for body, changes in between(start, end).bodies.items():
        storage_name = end.overlay.storage_names().old(body)
        found |= {
            NodeKey(storage_name, old.id) for old, new in changes.nodes.values() if old and new and old.name != new.name
        }
    return found


def _neutralise(branch: Workspace, names: dict[NodeKey, str]) -> Names:
    real_names: Names = defaultdict(dict)
    for storage_name, ids in by_storage_name(names).items():
        rows = branch.overlay.body(body_name(branch.overlay, storage_name)).numbered(ids)
        real_names[storage_name] = {names[NodeKey(storage_name, row.id)]: row.name for row in rows}
        rename(branch, storage_name, {real: neutral for neutral, real in real_names[storage_name].items()})
    return real_names


def rename(branch: Workspace, storage_name: str, new_names: Mapping[str, str]) -> None:
    """What holds one of these names follows, even if no node has it any more."""
    body = branch.overlay.body(body_name(branch.overlay, storage_name))
    delta = Delta()
    for row in body.named(new_names):
        delta.bodies[body.name].nodes.put(row.id, row, row._replace(name=new_names[row.name]))
    DeltaBuilder(branch, body.name, delta).follow(new_names)
    branch.apply_unchecked(delta)
