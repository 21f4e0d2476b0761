"""Which of a mutation's changes the commit has to look into, for stale annotations and for loaders that now differ."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property

from gstore.core.delta import Delta
from gstore.core.rows import MAIN
from gstore.edit.overlay import Overlay
from gstore.edit.shape_edits import may_change_shapes, reworked, shape_edits
from gstore.sql.derived import annotation_flags
from gstore.tf.annotations import adds_annotations
from gstore.tf.state import State


class DirtyNodes:
    """`trusted` has, by body, the ids of the nodes that were changed only inside `trusted_edit` blocks."""

    def __init__(self, overlay: Overlay, head: State, state: State) -> None:
        self._overlay = overlay
        self._head = head
        self._state = state
        self.trusted: dict[str, set[int]] = defaultdict(set)
        self.imported: dict[str, set[int]] = defaultdict(set)  # by body, the ids of nodes from another graph
        self._is_trusted = False
        self._lasting: dict[str, set[int]] = defaultdict(set)  # in doubt even if they are as the head has them
        self._has_annotated_additions = False

    @contextmanager
    def trusted_edit(self) -> Iterator[None]:
        """For changes that are known to reach both loaders, and to leave annotations true."""
        was_trusted = self._is_trusted
        self._is_trusted = True
        try:
            yield
        finally:
            self._is_trusted = was_trusted

    def copies(self) -> dict[str, set[int]]:
        """By body, the ids of the nodes that only do what the graph did before."""
        return {body: ids - self.imported[body] for body, ids in self.trusted.items()}

    def before_applying(self, delta: Delta) -> None:
        """A node stays vouched for only while all its changes are."""
        for body, changes in delta.bodies.items():
            if self._is_trusted:
                self.trusted[body] |= changes.node_ids() - self._overlay.delta.bodies[body].node_ids()
            elif self.trusted.get(body):
                self.trusted[body] -= changes.node_ids()

    def after_applying(self, delta: Delta) -> None:
        """A node that the mutation has added, and now changes, has no state in the head to be compared with."""
        self._has_annotated_additions |= any(map(adds_annotations, delta.bodies.values()))
        if self._is_trusted or not self._has_annotated_additions:
            return
        for body, changes in delta.bodies.items():
            so_far = self._overlay.delta.bodies[body].nodes
            for node in reworked(self._overlay.body(body), changes):
                if node not in so_far:
                    continue
                in_head, _ = so_far[node]
                if in_head is None:
                    self._lasting[body].add(node)

    def keep(self, edited: Mapping[str, set[int]]) -> None:
        """Once annotations were rewritten for these nodes, putting the nodes back as they were is a change too."""
        for body, ids in edited.items():
            self._lasting[body] |= ids

    def shape_edits(self) -> dict[str, set[int]]:
        """By body, the ids of the nodes whose shapes may have changed."""
        found = {body: set(ids) for body, ids in self._lasting.items()}
        delta = self._overlay.delta
        if may_change_shapes(delta) and self._notes_shapes():
            for body, ids in shape_edits(self._head, self._state, delta, self.trusted).items():
                found.setdefault(body, set()).update(ids)
        return found

    def _notes_shapes(self) -> bool:
        """Whether the graph has anything that an edit could make stale."""
        return bool(self._state.signatures or self._state.library) or self._annotates_main() or self._was_annotated

    def _annotates_main(self) -> bool:
        """Whether a node of the main graph has an annotation that had none."""
        return adds_annotations(self._overlay.delta.bodies[MAIN])

    @cached_property
    def _was_annotated(self) -> bool:
        return annotation_flags.may_be_annotated(self._overlay.head)
