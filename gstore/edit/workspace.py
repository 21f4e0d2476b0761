"""`Workspace`: the state of one open mutation, through which every change is validated and applied."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from copy import copy
from functools import partial
from typing import TYPE_CHECKING, Protocol

from gstore import analysis, edit
from gstore.core import attr_sets
from gstore.core.attr_sets import COLOCATION_PREFIX
from gstore.core.delta import BodyDelta, Delta
from gstore.core.errors import Fault, NotFoundError
from gstore.core.rows import NodeRow, Reference
from gstore.edit.dirty_nodes import DirtyNodes
from gstore.edit.overlay import Overlay
from gstore.edit.result_edits import ResultEdits
from gstore.sql.read.revision_reader import RevisionReader
from gstore.tf.ops.registry import CustomOps
from gstore.tf.state import State

if TYPE_CHECKING:
    from gstore.edit.conflicts import Base


class Following(Protocol):
    """What makes the constants that hold a size follow resized weights. A shallow copy saves its state."""

    def follow(self) -> bool:
        """Update those constants, and return whether all shapes fit again."""


class Workspace:
    """The graph as an open mutation has it.

    `state` is the head with all that has been applied. `warnings` are issued when the mutation ends.
    """

    def __init__(self, head: RevisionReader, custom_ops: CustomOps, base: Base | None = None) -> None:
        self.overlay = Overlay(head)
        self.head_state = head.state(custom_ops)
        identity = self.head_state.identity._replace(revision=None, token=object())
        self.state = State(self.overlay, custom_ops, identity)
        self.warnings: list[Fault] = []
        self.dirty_nodes = DirtyNodes(self.overlay, self.head_state, self.state)
        self.result_edits = ResultEdits()
        self.state.shape_edits = partial(self.state.cached, "shape edits", self.dirty_nodes.shape_edits)
        self.commits_if_unchanged = False  # if set, a revision is committed even if nothing changes
        self.has_inlined = False
        self.former_keys: dict[str, str] = {}  # of the checkpoint's tensors that had another key at the head
        self.shapes_before: Following | None = None  # while resized weights have yet to be followed
        self.rebased: Workspace | None = None  # for a rebase, the same result as edits of the new base
        self._base = base
        self._next_ids: dict[str, int] = {}
        self._undoable: list[Delta] = []  # what the open atomic blocks have applied
        self._atomic_depth = 0

    def close(self) -> None:
        """End the mutation, and break the cycles that would keep its rows until the next garbage collection."""
        self.overlay.close()
        self.state.shape_edits = dict
        self.state.forget()
        self.head_state.forget()

    def branch(self, head: RevisionReader | None = None) -> Workspace:
        """Return a scratch workspace that starts as this one stands now, or at the revision `head`."""
        other = Workspace(head or self.overlay.head, self.state.custom_ops)
        other.overlay.blobs = self.overlay.blobs
        if head is None:
            other.overlay.apply_unchecked(Delta().then(self.overlay.delta))
        return other

    def apply_unchecked(self, delta: Delta) -> None:
        """Apply a delta without validating it. This is for a branch, which is never committed."""
        self._index_references(delta)
        self.overlay.apply_unchecked(delta)

    def new_id(self, body: str) -> int:
        """Reserve and return an id for a new node of a body."""
        number = self._next_ids.get(body) or self.overlay.body(body).next_id()
        self._next_ids[body] = number + 1
        return number

    def check_base(self, body: str, ids: Iterable[int] = (), names: Iterable[str] = ()) -> None:
        """Raise ConflictError if one of these nodes changed after the view that the edit is based on."""
        if self._base:
            self._base.check(body, ids, names)

    def check_base_values(self, variable: str, keys: Iterable[str]) -> None:
        """Raise ConflictError if a variable's tensors changed after the view that the edit is based on."""
        if self._base:
            self._base.check_values(variable, list(keys))

    def require(self, body: str, names: Iterable[str]) -> list[NodeRow]:
        """Return the nodes with these names, or raise NotFoundError.

        A node that was there at the base, and has gone since, raises ConflictError instead.
        """
        try:
            return self.overlay.body(body).require(names)
        except NotFoundError as error:
            self.check_base(body, names=[name for fault in error.faults for name in fault.nodes])
            analysis.flat.elsewhere.raise_with_location(error, self.state, body, use="m.function({!r})")

    @contextmanager
    def atomic(self) -> Iterator[None]:
        """Undo the block's deltas if it raises, and restore what the commit has to review. Blocks may be nested."""
        applied_before = len(self._undoable)
        warnings = list(self.warnings)
        shapes_before = copy(self.shapes_before)
        result_edits = self.result_edits  # which may gain nodes, since the review compares each with the head's
        self._atomic_depth += 1
        try:
            yield
        except BaseException:
            while len(self._undoable) > applied_before:
                self.overlay.apply_unchecked(self._undoable.pop().inverted())
            self.warnings[:] = warnings
            self.shapes_before = shapes_before
            self.result_edits = result_edits
            raise
        finally:
            self._atomic_depth -= 1
            if not self._atomic_depth:
                self._undoable.clear()

    @contextmanager
    def recording(self) -> Iterator[Delta]:
        """Run an atomic block, and yield a delta that holds all that the block has applied once it ends."""
        recorded = Delta()
        with self.atomic():
            applied_before = len(self._undoable)
            yield recorded
            for delta in self._undoable[applied_before:]:
                recorded.extend(Delta().then(delta))

    def apply(self, delta: Delta, source: State | None = None) -> None:
        """Validate a delta and show it in `state`, or raise and leave no trace.

        `source` is the file or revision that the delta copies from. A fault that the source has too is allowed.
        """
        if self._base:
            for body, changes in delta.bodies.items():
                self._base.check(body, changes.node_ids(), (row.name for row in changes.nodes.opened()))
        self._index_references(delta)
        self._next_ids = {delta.renaming.new(body): number for body, number in self._next_ids.items()}
        with self.atomic():
            self._undoable.append(delta)
            self.dirty_nodes.before_applying(delta)
            self.overlay.apply_unchecked(delta)
            if self.overlay.delta.only_moves_nodes:
                return
            edit.validate.validate(self.state, delta, source)
            self.dirty_nodes.after_applying(delta)
            is_plain_edit = source is None and not self.dirty_nodes.is_trusted
            if is_plain_edit and self.state.meta_graph.has_object_graph:
                self.result_edits.add(delta, self.overlay)

    def _index_references(self, delta: Delta) -> None:
        """Add the references that follow from a change's attributes and parts, so that no edit has to."""
        for changes in delta.bodies.values():
            _index_colocations(changes)
        versions = dict(delta.parts)
        if delta.renaming:  # a part that stays as it is may name another body afterwards
            versions = {key: (digest, digest) for key, digest in self.overlay.parts().items()} | versions
        for key, (old_digest, new_digest) in versions.items():
            before = self.state.references.rows(key, old_digest)
            if delta.renaming:
                before = {row._replace(body=delta.renaming.new(row.body)) for row in before}
            after = self.state.references.rows(key, new_digest)
            for body, reference in before - after:
                delta.bodies[body].references.put(reference, reference, None)
            for body, reference in after - before:
                delta.bodies[body].references.put(reference, None, reference)


def _index_colocations(changes: BodyDelta) -> None:
    """Add to `changes` the references that the changed nodes' colocations gain and lose."""
    for referrer, (old, new) in changes.nodes.items():
        if old and new and old.attrs == new.attrs:
            continue
        if not (old and COLOCATION_PREFIX in old.attrs) and not (new and COLOCATION_PREFIX in new.attrs):
            continue
        before = attr_sets.colocations(old.attrs) if old else set()
        after = attr_sets.colocations(new.attrs) if new else set()
        for name in before - after:
            reference = Reference(name, referrer)
            changes.references.put(reference, reference, None)
        for name in after - before:
            reference = Reference(name, referrer)
            changes.references.put(reference, None, reference)
