"""Carrying one side's edits of a function over to the clones that the other side's `add_output` has made of it."""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

from gstore.core.delta import Delta
from gstore.core.inputs import Input
from gstore.core.reader import BodyReader, renaming_between
from gstore.core.rows import NodeRow
from gstore.edit.replacing import replace_inputs
from gstore.edit.result_edits import renamed_nodes
from gstore.edit.workspace import Workspace
from gstore.history.merge.branches import branch_delta
from gstore.history.merge.canonical_names import rename
from gstore.history.merge.copies import copy_conflict, edited_functions
from gstore.history.merge.sides import SIDES, MergeConflict, Side, Three, other_side
from gstore.history.node_keys import body_in, body_name
from gstore.tf import function_names


class _Clone(NamedTuple):
    """A clone that one side has made, of a function that the other side has changed. Both are storage names."""

    name: str
    original: str
    editor: Side


class _Definition(NamedTuple):
    """What a node is, whichever function holds it."""

    row: NodeRow  # with the id 0
    inputs: list[Input]


class CloneEdits:
    """The edits that must reach the other side's new clones. `conflicts` has those that cannot."""

    def __init__(self, workspace: Workspace, sides: Three[Workspace]) -> None:
        self._workspace = workspace
        self._sides = sides
        self._deltas = {side: branch_delta(sides.base, sides.of(side)) for side in SIDES}
        self._clones: list[_Clone] = []
        self.conflicts: list[MergeConflict] = []
        for editor in SIDES:
            cloner = sides.of(other_side(editor))
            for clone in self._new_clones(editor):
                if self._can_carry(clone):
                    self._clones.append(clone)
                elif clone.original in edited_functions(sides.base, sides.of(editor)):
                    copy = f"cloned it as {body_name(cloner.overlay, clone.name)!r}"
                    self.conflicts.append(copy_conflict(sides, editor, clone.original, None, copy))

    def carry(self, merged: Workspace, whole_bodies: set[str]) -> None:
        """Make the edits in the clones that `merged` has, unless the original was taken whole from one side."""
        for clone in self._clones:
            if body_name(merged.overlay, clone.name) in merged.state.library and clone.original not in whole_bodies:
                self._carry(clone, merged)

    def _new_clones(self, editor: Side) -> Iterator[_Clone]:
        """Yield the other side's new clones, each with every function of its family that `editor` has changed."""
        base, cloner = self._sides.base, self._sides.of(other_side(editor))
        editing = self._sides.of(editor)
        editor_names = renaming_between(cloner.overlay, editing.overlay)
        base_names = renaming_between(cloner.overlay, base.overlay)
        names = [name for name in cloner.state.library if function_names.original_of(name) != name]
        new = [name for name in names if editor_names.new(name) not in editing.state.library]
        new = [name for name in new if base_names.new(name) not in base.state.library]
        if not new:
            return
        storage_names = cloner.overlay.storage_names()
        for body, changes in self._deltas[editor].bodies.items():
            is_old = self._deltas[editor].renaming.old(body) in base.state.library
            if changes and is_old and body in editing.state.library:
                family = function_names.original_of(editor_names.old(body))
                for name in new:
                    if function_names.original_of(name) == family:
                        yield _Clone(storage_names.old(name), storage_names.old(editor_names.old(body)), editor)

    def _can_carry(self, clone: _Clone) -> bool:
        """Return whether the edit fits the clone. An edit of an earlier clone may not be meant for this one."""
        cloner = self._sides.of(other_side(clone.editor))
        original = body_name(cloner.overlay, clone.original)
        return function_names.original_of(original) == original and self._carry(clone, cloner.branch())

    def _carry(self, clone: _Clone, target: Workspace) -> bool:
        """Make the original's changes in the clone that `target` has. Return whether they fit."""
        editor, base = self._sides.of(clone.editor), self._sides.base.branch()
        edited = body_in(editor.overlay, clone.original)
        changes = self._deltas[clone.editor].bodies[edited.name]
        body = body_in(target.overlay, clone.name)
        renames = {old: row.name for old, row in renamed_nodes(changes).items()}
        if body.named(set(renames.values()) - renames.keys()):
            return False
        rename(base, clone.original, renames)
        rename(target, clone.name, renames)

        unedited = body_in(base.overlay, clone.original)
        ids = changes.node_ids()
        names = {row.name for each in (unedited, edited) for row in each.numbered(ids)}
        before, after, own = (_definitions(each, names) for each in (unedited, edited, body))
        missing = [name for name in sorted(names) if after.get(name) not in (before.get(name), own.get(name))]
        for name in missing:
            is_stand_in = any(each[name].row.stand_in for each in (before, after) if name in each)
            changes_the_interface = is_stand_in and (name not in before or name not in after)
            if own.get(name) != before.get(name) or changes_the_interface:
                return False
        self._copy_nodes(edited, missing, target, body)
        return not body.consumers([name for name in missing if name not in after])

    def _copy_nodes(self, source: BodyReader, names: list[str], target: Workspace, body: BodyReader) -> None:
        """Make the named nodes of a body of `target` what they are in `source`, which may lack some."""
        our_name = renaming_between(target.overlay, self._workspace.overlay).new(body.name)
        first_free = body.next_id()
        new_ids = (each for each in iter(partial(self._workspace.new_id, our_name), None) if each >= first_free)
        old_rows = {row.name: row for row in body.named(names)}
        delta = Delta()
        changes = delta.bodies[body.name]
        for row in old_rows.values():
            changes.nodes.put(row.id, row, None)
        ids = {}
        for row in sorted(source.named(names)):
            ids[row.id] = old_rows[row.name].id if row.name in old_rows else next(new_ids)
            changes.nodes.put(ids[row.id], None, row._replace(id=ids[row.id]))
        inputs = [edge._replace(dst=ids[edge.dst]) for edge in source.inputs(ids)]
        replace_inputs(changes, body.inputs([row.id for row in old_rows.values()]), inputs)
        target.apply_unchecked(delta)


def _definitions(body: BodyReader, names: set[str]) -> dict[str, _Definition]:
    """Return the definition of each of the named nodes that a body has."""
    rows = body.named(names)
    inputs = body.inputs_by_node([row.id for row in rows])
    return {row.name: _Definition(row._replace(id=0), [edge.input for edge in inputs[row.id]]) for row in rows}
