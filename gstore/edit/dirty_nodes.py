"""Tracking which changed nodes the commit must check, for stale annotations and for loaders that now differ."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property

from gstore import edit
from gstore.core.delta import Delta
from gstore.core.rows import MAIN
from gstore.edit.overlay import Overlay
from gstore.sql.derived import annotation_flags
from gstore.tf.annotations import adds_annotations
from gstore.tf.state import State


class DirtyNodes:
    """Tracks which of a mutation's changed nodes are dirty, and so must be checked, and which are trusted.

    `trusted` has, by body, the ids of the nodes that were changed only inside `trusted_edit` blocks.
    """

    def __init__(self, overlay: Overlay, head: State, state: State) -> None:
        self._overlay = overlay
        self._head = head
        self._state = state
        self.trusted: dict[str, set[int]] = defaultdict(set)
        self.imported: dict[str, set[int]] = defaultdict(set)  # by body, the ids of nodes from another graph
        self.is_trusted = False
        self._always_dirty: dict[str, set[int]] = defaultdict(set)  # dirty even if they equal the head's nodes
        self._has_annotated_additions = False

    @contextmanager
    def trusted_edit(self) -> Iterator[None]:
        """Trust the changes in the block to reach both loaders, and to leave annotations right."""
        was_trusted = self.is_trusted
        self.is_trusted = True
        try:
            yield
        finally:
            self.is_trusted = was_trusted

    def equivalent_nodes(self) -> dict[str, set[int]]:
        """Return, by body, the ids of the changed nodes that only do what the graph did before."""
        return {body: ids - self.imported[body] for body, ids in self.trusted.items()}

    def before_applying(self, delta: Delta) -> None:
        """Update the trusted nodes for a delta that is about to be applied.

        A node stays trusted only while all its changes are trusted.
        """
        for body, changes in delta.bodies.items():
            if self.is_trusted:
                changed_earlier = self._overlay.delta.bodies[body].node_ids()
                self.trusted[body] |= changes.node_ids() - changed_earlier
            elif self.trusted.get(body):
                self.trusted[body] -= changes.node_ids()

    def after_applying(self, delta: Delta) -> None:
        """Flag as dirty the nodes that the mutation added earlier and that this delta alters.

        The head has no version of such a node, so a comparison would not show that annotations went stale.
        """
        self._has_annotated_additions |= any(map(adds_annotations, delta.bodies.values()))
        if self.is_trusted or not self._has_annotated_additions:
            return
        for body, changes in delta.bodies.items():
            so_far = self._overlay.delta.bodies[body].nodes
            for node in edit.shape_edits.altered_ids(self._overlay.body(body), changes):
                if node not in so_far:
                    continue
                in_head, _ = so_far[node]
                if in_head is None:
                    self._always_dirty[body].add(node)

    def keep_dirty(self, edited: Mapping[str, set[int]]) -> None:
        """Keep nodes dirty for the rest of the mutation, because annotations were rewritten for them.

        From then on, putting the nodes back as they were is a change too.
        """
        for body, ids in edited.items():
            self._always_dirty[body] |= ids

    def shape_edits(self) -> dict[str, set[int]]:
        """Return, by body, the ids of the nodes whose shapes may have changed."""
        found = {body: set(ids) for body, ids in self._always_dirty.items()}
        delta = self._overlay.delta
        if edit.shape_edits.may_change_shapes(delta) and self._may_have_annotations():
            for body, ids in edit.shape_edits.shape_edits(self._head, self._state, delta, self.trusted).items():
                found.setdefault(body, set()).update(ids)
        return found

    def _may_have_annotations(self) -> bool:
        """Return whether the graph may hold any shape that an edit could make stale."""
        if self._state.signatures or self._state.library:
            return True
        return self._annotates_main() or self._was_annotated

    def _annotates_main(self) -> bool:
        """Return whether the mutation gives an annotation to a node of the main graph that had none."""
        return adds_annotations(self._overlay.delta.bodies[MAIN])

    @cached_property
    def _was_annotated(self) -> bool:
        """Whether the head may have nodes with shape annotations."""
        return annotation_flags.may_be_annotated(self._overlay.head)
