"""The three-way merge: what one side has changed since a base, laid over the other side.

A merge, a cherry-pick and a revert are all this, with different choices of base and theirs.
"""

from collections.abc import Mapping
from typing import NamedTuple

from gstore.core.delta import Delta
from gstore.core.errors import Fault, MutationError
from gstore.edit.annotating import annotate
from gstore.edit.workspace import Workspace
from gstore.history.compare.canonical_nodes import canonical_nodes_of
from gstore.history.merge import nodes, resolving
from gstore.history.merge.branches import branch_delta
from gstore.history.merge.canonical_names import rename, with_canonical_names
from gstore.history.merge.clones import CloneEdits
from gstore.history.merge.copies import inlining_conflicts
from gstore.history.merge.folds import folding_conflicts
from gstore.history.merge.functions import (
    FunctionMerge,
    goes_with_the_interface,
    is_of_the_interface,
    update_library_listing,
)
from gstore.history.merge.mixed_models import would_mix
from gstore.history.merge.new_faults import new_faults
from gstore.history.merge.nodes import MergePolicy, NodeMerge
from gstore.history.merge.parts import differing_parts, diverged_signatures, merged_parts, part_conflict
from gstore.history.merge.side_files import update_side_files
from gstore.history.merge.sides import MergeConflict, Pins, Side, Three
from gstore.history.merge.variables import merged_variables
from gstore.history.node_keys import NodeKey, body_in, by_storage_name, nodes_changed_by


class MergeResult(NamedTuple):
    """The conflicts of a three-way merge, and the faults that kept it from being applied."""

    conflicts: list[MergeConflict]  # each was resolved for the preferred side
    unresolved: list[Fault]  # faults that no pin mends. If there are any, the workspace is unchanged
    takes_whole: bool  # whether the whole model, or its whole interface, comes from the preferred side


def three_way(
    workspace: Workspace, base: Workspace, theirs: Workspace, prefer: Side, check: bool = True
) -> MergeResult:
    """Merge the changes from `base` to `theirs` into the workspace, of which both are branches.

    Conflicts are resolved for `prefer`. The result is validated, and with `check` a finding that neither side has is a
    conflict too. While the result has faults, more is pinned to the preferred side and the merge is tried again.
    Conflicts that cannot be resolved one by one make the result the preferred side's model.
    """
    merge = _Merge(workspace, Three(base, workspace.branch(), theirs), prefer)
    if merge.takes_whole_model:
        _, conflicts = merge.attempt()
        workspace.apply(branch_delta(merge.sides.ours, merge.sides.of(prefer)), source=theirs.state)
        return MergeResult(conflicts, [], takes_whole=True)
    pins = merge.pins
    fault_conflicts: list[MergeConflict] = []
    while True:
        merged, conflicts = merge.attempt()
        faults = _apply(workspace, merged, merge.sides, check)
        if not faults:
            return MergeResult(list(dict.fromkeys(conflicts + fault_conflicts)), [], merge.whole_interface)
        # Resolving one conflict may break something else at the same nodes, which is not reported again.
        reported = pins.all_nodes | {conflict.node for conflict in conflicts}
        pinned_before = len(pins)
        for fault in faults:
            if reported.isdisjoint(resolving.nodes_of(fault, merged, merge.sides)):
                fault_conflicts.append(resolving.conflict_of(fault, merged, merge.sides))
            resolving.pin(pins, fault, merged, merge.sides, prefer)
        if len(pins) == pinned_before:
            return MergeResult(list(dict.fromkeys(conflicts + fault_conflicts)), faults, merge.whole_interface)


def _apply(workspace: Workspace, merged: Workspace, sides: Three[Workspace], check: bool) -> list[Fault]:
    """Make the workspace equal to `merged`, or leave it unchanged and return the faults that prevent it."""
    our_changes = branch_delta(sides.base, sides.ours)
    try:
        with workspace.atomic():
            workspace.apply(branch_delta(sides.ours, merged), source=sides.theirs.state)
            if not our_changes:  # then the result is just theirs
                return []
            annotate(workspace)
            if check and (faults := new_faults(workspace, sides)):
                raise MutationError(*faults)
    except MutationError as error:
        return list(error.faults)
    update_side_files(workspace, sides)
    return []


class _Merge:
    """One three-way merge, which can be attempted again with more pins.

    Parts, functions and variables are merged once, at the start. `pins` begins with what their conflicts have pinned.
    """

    def __init__(self, workspace: Workspace, sides: Three[Workspace], prefer: Side) -> None:
        self.sides = sides
        self._prefer = prefer
        self._canonical = with_canonical_names(sides)
        branches = self._canonical.branches
        self._parts, conflicting = merged_parts(branches, prefer)
        states = sides.map(lambda side: side.state)
        diverged = list(diverged_signatures(states))
        interface_conflicts = bool(diverged) or any(is_of_the_interface(part, sides) for part in conflicting)
        self._functions = FunctionMerge(sides, prefer, interface_conflicts)
        variables = merged_variables(sides, prefer, self._functions.whole_interface)
        self._parts |= variables.parts
        self._clone_edits = CloneEdits(workspace, sides)
        missed_edits = [*self._clone_edits.conflicts, *inlining_conflicts(sides), *folding_conflicts(sides)]
        self.takes_whole_model = bool(missed_edits) or would_mix(sides, prefer, self._functions, variables)
        self._conflicts = missed_edits + [part_conflict(states, part) for part in conflicting] + diverged
        self._conflicts += self._functions.conflicts + variables.conflicts
        self._their_nodes = nodes_changed_by(branch_delta(branches.base, branches.theirs), branches.theirs.overlay)
        self.pins = Pins(bodies=set(self._functions.whole_bodies))
        if self._functions.whole_interface:
            self.pins.parts = {part.key for part in differing_parts(branches) if goes_with_the_interface(part, sides)}

    @property
    def whole_interface(self) -> bool:
        """Whether the signatures and the functions under them all come from the preferred side."""
        return self._functions.whole_interface

    def attempt(self) -> tuple[Workspace, list[MergeConflict]]:
        """Merge under the present pins. Return the result as a branch that is not yet validated, and the conflicts."""
        branches = self._canonical.branches
        pins = self.pins
        keys = self._their_nodes | self._canonical.names.keys() | pins.all_nodes
        if pins.bodies:
            our_nodes = nodes_changed_by(branch_delta(branches.base, branches.ours), branches.ours.overlay)
            keys |= {key for key in our_nodes if key.storage_name in pins.bodies}
        delta = Delta(renaming=self._functions.renaming)
        conflicts = list(self._conflicts)
        final_names = {
            storage_name: self._merge_body(delta, conflicts, storage_name, ids)
            for storage_name, ids in by_storage_name(keys).items()
        }
        pinned_parts = {key: branches.of(self._prefer).overlay.digest(key) for key in pins.parts}
        parts = self._parts | self._functions.parts(pins.bodies) | pinned_parts
        for key, digest in parts.items():
            delta.parts.put(key, branches.ours.overlay.digest(key), digest)

        merged = branches.ours.branch()
        merged.apply_unchecked(delta)
        for storage_name, names in final_names.items():
            rename(merged, storage_name, names)
        self._clone_edits.carry(merged, pins.bodies)
        update_library_listing(merged)
        return merged, conflicts

    def _merge_body(
        self, delta: Delta, conflicts: list[MergeConflict], storage_name: str, ids: list[int]
    ) -> dict[str, str]:
        """Merge the given nodes of one body into `delta`, and add their conflicts to `conflicts`.

        Return the final name for each canonical one, even for a removed node, which may still be read.
        """
        real_names: Three[Mapping[str, str]] = self._canonical.real_names.map(lambda names: names[storage_name])
        bodies = self._canonical.branches.map(lambda branch: body_in(branch.overlay, storage_name))
        versions = Three(*(nodes.versions(body, ids, names) for body, names in zip(bodies, real_names, strict=True)))
        base = self.sides.base.state
        policy = MergePolicy(self._prefer, self.pins, canonical_nodes_of(base) if base.library else None)
        merge = NodeMerge(bodies.ours.name, real_names, policy)
        final_names = {**real_names.base, **real_names.ours, **real_names.theirs}
        changes = delta.bodies[delta.renaming.new(bodies.ours.name)]
        for node in ids:
            merged = merge.merged(NodeKey(storage_name, node), Three(*(side.get(node) for side in versions)))
            nodes.put(changes, node, versions.ours.get(node), merged)
            if merged and merged.row.name in final_names:
                final_names[merged.row.name] = merged.name
        conflicts += merge.conflicts
        return final_names
