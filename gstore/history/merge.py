"""The three-way merge: one side's changes since a base, laid over the other side, field by field."""

from dataclasses import dataclass, field
from typing import NamedTuple

from gstore.core.reader import BodyReader, renaming_between
from gstore.core.renaming import NO_RENAMING
from gstore.core.rows import BodyDelta, Delta, Edge, NodeRow
from gstore.diffs.differences import shared_delta
from gstore.diffs.fields import Field, field_of, fields_of, row_with
from gstore.tf.parts import HOMES, Part
from gstore.tf.state import State


class Collision(NamedTuple):
    """Both sides changed one thing, each in its own way."""

    body: str
    node: int
    field: Field | None  # None where one side removed the node


@dataclass
class Merged:
    """`delta` leads from ours to the result. It may be applied only if nothing collides."""

    delta: Delta = field(default_factory=Delta)
    collisions: list[Collision] = field(default_factory=list)
    colliding_parts: list[Part] = field(default_factory=list)


def merge(base: State, ours: State, theirs: State) -> Merged:
    """All three are states of one graph. This reads only what differs between `base` and `theirs`."""
    their_changes = shared_delta(base, theirs)
    assert their_changes is not None
    merged = Merged()
    # If both sides renamed functions, their homes collide below.
    has_their_names = ours.reader.digest(HOMES.key) == theirs.reader.digest(HOMES.key)
    merged.delta.renaming = NO_RENAMING if has_their_names else their_changes.renaming
    our_names = renaming_between(theirs.reader, ours.reader)
    for name, changes in their_changes.bodies.items():
        our_name = our_names.new(name)
        body_merge = _BodyMerge(ours.body(our_name), changes)
        merged.delta.bodies[merged.delta.renaming.new(our_name)] = body_merge.run()
        merged.collisions += body_merge.collisions
    for key, (at_base, their_digest) in their_changes.parts.items():
        our_digest = ours.reader.digest(key)
        if our_digest in (at_base, their_digest):
            merged.delta.parts.put(key, our_digest, their_digest)
        else:
            merged.colliding_parts.append(Part.of(key))
    return merged


class _BodyMerge:
    def __init__(self, ours: BodyReader, theirs: BodyDelta) -> None:
        self.collisions: list[Collision] = []
        self._body = ours.name
        self._theirs = theirs
        self._result = BodyDelta()
        touched = theirs.node_ids()
        self._our_rows = {row.id: row for row in ours.numbered(touched)}
        self._our_edges = {edge.key: edge for edge in ours.inputs(touched)}

    def run(self) -> BodyDelta:
        self._merge_rows()
        self._merge_regular_inputs()
        self._merge_controls()
        self._check_both_ends()
        return self._result

    def _collide(self, node: int, which: Field | None = None) -> None:
        self.collisions.append(Collision(self._body, node, which))

    def _merge_rows(self) -> None:
        for node, (base, theirs) in self._theirs.nodes.items():
            ours = self._our_rows.get(node)
            if ours in (base, theirs):
                self._result.nodes.put(node, ours, theirs)
            elif base and ours and theirs and base.stand_in == theirs.stand_in:
                self._result.nodes.put(node, ours, self._merged_row(base, ours, theirs))
            else:
                self._collide(node)

    def _merged_row(self, base: NodeRow, ours: NodeRow, theirs: NodeRow) -> NodeRow:
        base_fields = fields_of(base)
        their_fields = fields_of(theirs)
        merged = fields_of(ours)
        for each in base_fields | their_fields:
            at_base, their_value = base_fields.get(each), their_fields.get(each)
            if their_value == at_base:
                continue
            if merged.get(each) not in (at_base, their_value):
                self._collide(ours.id, each)
            elif their_value is None:
                merged.pop(each, None)
            else:
                merged[each] = their_value
        return row_with(ours, merged)

    def _merge_regular_inputs(self) -> None:
        for key, (base, theirs) in self._theirs.edges.items():
            either = base or theirs
            if either is None or either.is_control:
                continue
            ours = self._our_edges.get(key)
            if ours in (base, theirs):
                self._result.edges.put(key, ours, theirs)
            else:
                self._collide(either.dst, field_of(either))

    def _merge_controls(self) -> None:
        """Control inputs are a set. One that is added keeps its position, unless that is taken."""
        controls = [edge for edge in self._our_edges.values() if edge.is_control]
        by_ends = {(edge.dst, edge.src): edge for edge in controls}
        taken = {edge.key for edge in controls}
        for removed in _controls(self._theirs.edges.closed()):
            ours = by_ends.pop((removed.dst, removed.src), None)
            if ours:
                self._result.remove_edge(ours)
                taken.remove(ours.key)
            elif removed.key in taken:  # its source was renamed, or replaced
                self._collide(removed.dst, field_of(removed))

        added = [edge for edge in _controls(self._theirs.edges.opened()) if (edge.dst, edge.src) not in by_ends]
        first_free = max((edge.pos for edge in controls + added), default=0) + 1
        for spare, edge in enumerate(added, first_free):
            self._result.add_edge(edge._replace(pos=spare) if edge.key in taken else edge)

    def _check_both_ends(self) -> None:
        """One side may not give an input to a node that the other removes."""
        for edge in self._theirs.edges.opened():
            we_removed_it = edge.dst not in self._our_rows and edge.dst not in self._theirs.nodes
            if we_removed_it:
                self._collide(edge.dst)
        they_removed = self._theirs.removed_ids()
        for key, edge in self._our_edges.items():
            if edge.dst in they_removed and key not in self._result.edges:
                self._collide(edge.dst)


def _controls(edges: list[Edge]) -> list[Edge]:
    return [edge for edge in edges if edge.is_control]
