"""The three-way merge: what one side has changed since a base, laid over the other side.

A merge, a cherry-pick and a revert are all this, with different choices of base and theirs.
"""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from gstore.core.delta import Delta
from gstore.core.errors import Advice, Fault, MutationError
from gstore.core.reporting import warning
from gstore.edit.annotating import annotate
from gstore.edit.review.commit_warnings import inlined_warnings, is_inlined
from gstore.edit.workspace import Workspace
from gstore.history.compare.canonical_nodes import meanings_of
from gstore.history.merge import nodes, resolving
from gstore.history.merge.branches import between
from gstore.history.merge.canonical_names import body_name, by_storage_name, neutral, rename, touched
from gstore.history.merge.functions import FunctionMerge, goes_with_the_interface, is_of_the_interface, relist
from gstore.history.merge.new_faults import new_faults
from gstore.history.merge.nodes import MergePolicy, NodeMerge
from gstore.history.merge.parts import differing_parts, merged_parts, part_collision, signatures_parted
from gstore.history.merge.sides import MergeConflict, NodeKey, Pins, Side, Three
from gstore.history.merge.variables import merged_variables
from gstore.tf.checkpoint import layout


class MergeResult(NamedTuple):
    conflicts: list[MergeConflict]  # each was settled for the preferred side
    unsettled: list[Fault]  # if there are any, the workspace is as it was
    whole_interface: bool  # whether the signatures and the functions under them all come from the preferred side


def three_way(
    workspace: Workspace, base: Workspace, theirs: Workspace, prefer: Side, check: bool = True
) -> MergeResult:
    """Merge into the workspace, of which `base` and `theirs` are branches.

    The result is validated. With `check`, a finding that neither side has is a collision too.
    """
    merge = _Merge(Three(base, workspace.branch(), theirs), prefer)
    pins = merge.pins
    breakages: list[MergeConflict] = []
    while True:
        merged, conflicts = merge.attempt()
        faults = _apply(workspace, merged, merge.sides, check)
        if not faults:
            workspace.warnings += merge.warnings()
            return MergeResult(list(dict.fromkeys(conflicts + breakages)), [], merge.whole_interface)
        # Settling one collision may break something else, which is no news.
        told_of = pins.all_nodes | {conflict.node for conflict in conflicts}
        pinned_before = len(pins)
        for fault in faults:
            if told_of.isdisjoint(resolving.nodes_of(fault, merged, merge.sides)):
                breakages.append(resolving.collision_of(fault, merged, merge.sides))
            resolving.pin(pins, fault, merged, merge.sides, prefer)
        if len(pins) == pinned_before:
            return MergeResult(list(dict.fromkeys(conflicts + breakages)), faults, merge.whole_interface)


def _apply(workspace: Workspace, merged: Workspace, sides: Three[Workspace], check: bool) -> list[Fault]:
    """Make the workspace equal to `merged`, or leave it and say why not."""
    our_changes = between(sides.base, sides.ours)
    try:
        with workspace.atomic():
            workspace.apply(between(sides.ours, merged), source=sides.theirs.state)
            if not our_changes:  # then the result is just theirs
                return []
            annotate(workspace)
            if check and (faults := new_faults(workspace, sides)):
                raise MutationError(*faults)
    except MutationError as error:
        return list(error.faults)
    if check and _is_inlined_on_one_side(sides):
        for changes in (our_changes, between(sides.base, sides.theirs)):
            workspace.warnings += inlined_warnings(workspace.state, changes, trusted={})
    return []


def _is_inlined_on_one_side(sides: Three[Workspace]) -> bool:
    return len({is_inlined(side.state) for side in sides}) > 1


class _Merge:
    """`pins` starts with what the collisions of functions and signatures have pinned."""

    def __init__(self, sides: Three[Workspace], prefer: Side) -> None:
        self.sides = sides
        self._prefer = prefer
        self._neutral = neutral(sides)
        branches = self._neutral.branches
        self._parts, colliding = merged_parts(branches, prefer)
        states = sides.map(lambda side: side.state)
        parted = list(signatures_parted(states))
        interface_collides = bool(parted) or any(is_of_the_interface(part, sides) for part in colliding)
        self._functions = FunctionMerge(sides, prefer, interface_collides)
        variables = merged_variables(sides, prefer, self._functions.whole_interface)
        self._parts |= variables.parts
        self._collisions = [part_collision(states, part) for part in colliding] + parted
        self._collisions += self._functions.conflicts + variables.conflicts
        self._their_nodes = touched(between(branches.base, branches.theirs), branches.theirs)
        self.pins = Pins(bodies=set(self._functions.whole_bodies))
        if self._functions.whole_interface:
            self.pins.parts = {part.key for part in differing_parts(branches) if goes_with_the_interface(part, sides)}

    @property
    def whole_interface(self) -> bool:
        return self._functions.whole_interface

    def warnings(self) -> Iterator[Fault]:
        """Weights are merged even where the nodes that they were trained with are passed over."""
        base = self.sides.base
        other_side: Side = "theirs" if self._prefer == "ours" else "ours"
        other = self.sides.of(other_side)
        if not self.whole_interface:
            return
        changes = between(base, other)
        loses_nodes = any(key.storage_name in self._functions.whole_bodies for key in touched(changes, other))
        if loses_nodes and any(map(layout.is_of_checkpoint, changes.parts)):
            problem = (
                f"the model's functions come whole from {self._prefer}, while new weights come from {other_side} too;"
                " if those were trained with other layers, nobody has trained this model"
            )
            advice = Advice("to avoid that, revert this and use rebase()", "to avoid that, revert this and rebase")
            yield warning("mixed_model", problem, advice=advice)

    def attempt(self) -> tuple[Workspace, list[MergeConflict]]:
        """The merged graph as a branch, which is not validated."""
        branches = self._neutral.branches
        pins = self.pins
        keys = self._their_nodes | self._neutral.names.keys() | pins.all_nodes
        if pins.bodies:
            keys |= {
                key
                for key in touched(between(branches.base, branches.ours), branches.ours)
                if key.storage_name in pins.bodies
            }
        delta = Delta(renaming=self._functions.renaming)
        conflicts = list(self._collisions)
        final_names = {
            storage_name: self._merge_body(delta, conflicts, storage_name, ids)
            for storage_name, ids in by_storage_name(keys).items()
        }
        pinned_parts = {key: branches.of(self._prefer).overlay.digest(key) for key in pins.parts}
        for key, digest in (self._parts | self._functions.parts(pins.bodies) | pinned_parts).items():
            delta.parts.put(key, branches.ours.overlay.digest(key), digest)

        merged = branches.ours.branch()
        merged.apply_unchecked(delta)
        for storage_name, names in final_names.items():
            rename(merged, storage_name, names)
        relist(merged)
        return merged, conflicts

    def _merge_body(
        self, delta: Delta, conflicts: list[MergeConflict], storage_name: str, ids: list[int]
    ) -> dict[str, str]:
        """Returns the final name for each neutral one, even that of a removed node, which may still be read."""
        real_names = Three[Mapping[str, str]](*(names[storage_name] for names in self._neutral.real_names))
        bodies = self._neutral.branches.map(lambda branch: branch.overlay.body(body_name(branch.overlay, storage_name)))
        versions = Three(*map(nodes.versions, bodies, [ids] * 3, real_names))
        base = self.sides.base.state
        merge = NodeMerge(
            bodies.ours.name,
            real_names,
            MergePolicy(self._prefer, self.pins, meanings_of(base) if base.library else None),
        )
        final_names = {**real_names.base, **real_names.ours, **real_names.theirs}
        changes = delta.bodies[delta.renaming.new(bodies.ours.name)]
        for node in ids:
            merged = merge.merged(NodeKey(storage_name, node), Three(*(side.get(node) for side in versions)))
            nodes.put(changes, node, versions.ours.get(node), merged)
            if merged and merged.row.name in final_names:
                final_names[merged.row.name] = merged.name
        conflicts += merge.conflicts
        return final_names
