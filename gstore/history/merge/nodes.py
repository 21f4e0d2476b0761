"""Merging the nodes of one body, field by field."""

from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

from gstore.core.delta import BodyDelta
from gstore.core.errors import Conflict
from gstore.core.fields import FieldKind, NodeField, Value, fields_of, row_with, shown_in_full
from gstore.core.inputs import spell
from gstore.core.reader import BodyReader
from gstore.core.rows import MAIN, Edge, NodeRow
from gstore.history.compare.canonical_nodes import CanonicalNodes, stem
from gstore.history.merge.sides import MergeConflict, Pins, Side, Three
from gstore.history.node_keys import NodeKey
from gstore.tf.annotations import OUTPUT_SHAPES

DERIVED_FIELDS = (NodeField(FieldKind.ATTR, OUTPUT_SHAPES),)  # the commit works it out again
WHOLE_NODE = "node"


class NodeSide(NamedTuple):
    """A node on one side of a merge. Its row and inputs have canonical names, and `name` is its real one."""

    name: str
    row: NodeRow
    regular: tuple[Edge, ...]
    controls: tuple[Edge, ...]

    @property
    def content(self) -> object:
        """A key for comparing sides. It leaves out the positions of control inputs, which may differ on each side."""
        return self.name, self.row, self.regular, [edge.src for edge in self.controls]


class MergePolicy(NamedTuple):
    """What decides between the sides when nodes are merged."""

    prefer: Side
    pins: Pins
    # Set for a model with functions, whose exports renumber nodes. A mere renumbering gives way to any other change.
    canonical_nodes: CanonicalNodes | None


def versions(body: BodyReader, ids: Collection[int], real_names: Mapping[str, str]) -> dict[int, NodeSide]:
    """Read the given nodes of one side's body, by id. `real_names` has the real name for each canonical one."""
    inputs = body.inputs_by_node(ids)
    found = {}
    for row in body.numbered(ids):
        regular = tuple(edge for edge in inputs[row.id] if not edge.is_control)
        controls = tuple(edge for edge in inputs[row.id] if edge.is_control)
        found[row.id] = NodeSide(real_names.get(row.name, row.name), row, regular, controls)
    return found


def put(changes: BodyDelta, node: int, old: NodeSide | None, new: NodeSide | None) -> None:
    """Record in `changes` that a node and its inputs go from `old` to `new`."""
    changes.nodes.put(node, old and old.row, new and new.row)
    for edge in (*old.regular, *old.controls) if old else ():
        changes.remove_edge(edge)
    for edge in (*new.regular, *new.controls) if new else ():
        changes.add_edge(edge)


class NodeMerge:
    """The merge of one body's nodes, which collects their `conflicts`.

    `real_names` has, for each side, the real name for each canonical one.
    """

    def __init__(self, function: str, real_names: Three[Mapping[str, str]], policy: MergePolicy) -> None:
        self.conflicts: list[MergeConflict] = []
        self._function = function
        self._real_names = real_names
        self._policy = policy

    def merged(self, key: NodeKey, sides: Three[NodeSide | None]) -> NodeSide | None:
        """Return the merged node, with whatever is pinned taken from the preferred side, or None if it is removed."""
        preferred = sides.of(self._policy.prefer)
        pins = self._policy.pins
        merged = self._merged(key, sides)
        is_pinned = key in pins.inputs or key in pins.names
        is_pinned_whole = key in pins.nodes or key.storage_name in pins.bodies
        is_absent_from_one = merged is None or preferred is None
        if is_pinned_whole or (is_pinned and is_absent_from_one):
            return preferred
        if merged and preferred and key in pins.names:
            merged = merged._replace(name=preferred.name)
        if merged and preferred and key in pins.inputs:
            merged = merged._replace(regular=preferred.regular, controls=preferred.controls)
        return merged

    def _merged(self, key: NodeKey, sides: Three[NodeSide | None]) -> NodeSide | None:
        """Return the merged node regardless of pins, or None if it is removed."""
        contents = sides.map(lambda version: version and version.content)
        if not contents.is_conflict:
            return sides.of(contents.winner(self._policy.prefer))
        base, ours, theirs = sides
        if base and ours and theirs and base.row.stand_in == ours.row.stand_in == theirs.row.stand_in:
            return self._by_field(key, Three(base, ours, theirs))
        kept = ours or theirs
        assert kept  # or the sides would agree
        one_side_removed_it = ours is None or theirs is None
        if base and one_side_removed_it and self._is_only_renumbered(base, kept):
            return None
        texts = (self._described(version, names) for version, names in zip(sides, self._real_names, strict=True))
        self._add_conflict(key, kept.name, WHOLE_NODE, Three(*texts))
        return sides.of(self._policy.prefer)

    def _is_only_renumbered(self, base: NodeSide, later: NodeSide) -> bool:
        """Return whether a model's node differs from the base only by export noise and the numbers in its name."""
        canonical_nodes = self._policy.canonical_nodes
        if canonical_nodes is None or stem(base.name) != stem(later.name):
            return False
        before = base._replace(name="", row=canonical_nodes.canonical_row(base.row))
        after = later._replace(name="", row=canonical_nodes.canonical_row(later.row))
        return before.content == after.content

    def _by_field(self, key: NodeKey, sides: Three[NodeSide]) -> NodeSide:
        """Merge a node that both sides have changed, one field and input at a time."""
        name = self._merged_name(key, sides.map(lambda version: version.name))
        all_fields = sides.map(lambda version: fields_of(version.row))
        fields: dict[NodeField, Value] = {}
        for field in all_fields.ours | all_fields.theirs | all_fields.base:
            values = Three(*(each.get(field) for each in all_fields))
            if values.is_conflict and field not in DERIVED_FIELDS:
                texts = Three(*(None if each is None else shown_in_full(field, each) for each in values))
                self._add_conflict(key, sides.ours.name, str(field), texts)
            if (value := values.merged(self._policy.prefer)) is not None:
                fields[field] = value
        regular = tuple(self._merged_regular_inputs(key, sides))
        return NodeSide(name, row_with(sides.ours.row, fields), regular, _merged_controls(sides))

    def _merged_name(self, key: NodeKey, names: Three[str]) -> str:
        """Return a node's merged name. In a model, a new stem on one side wins over a new number on the other."""
        chosen = [name for name in (names.ours, names.theirs) if stem(name) != stem(names.base)]
        if self._policy.canonical_nodes and len(chosen) == 1:
            return chosen[0]
        if names.is_conflict:
            self._add_conflict(key, names.base, "name", Three[str | None](*names))
        return names.merged(self._policy.prefer)

    def _merged_regular_inputs(self, key: NodeKey, sides: Three[NodeSide]) -> Iterator[Edge]:
        """Yield a node's regular inputs, merged position by position."""
        for pos in range(max(len(version.regular) for version in sides)):
            edges = Three(*(version.regular[pos] if pos < len(version.regular) else None for version in sides))
            if edges.is_conflict:
                texts = (
                    edge and self._input_text(edge, names) for edge, names in zip(edges, self._real_names, strict=True)
                )
                self._add_conflict(key, sides.ours.name, str(NodeField(FieldKind.INPUT, pos)), Three(*texts))
            if edge := edges.merged(self._policy.prefer):
                yield edge

    def _add_conflict(self, key: NodeKey, name: str, field: str, texts: Three[str | None]) -> None:
        """Record a conflict in one field of a node, with the field's text on each side."""
        self.conflicts.append(MergeConflict(Conflict(self._function, name, field, *texts), key))

    def _input_text(self, edge: Edge, real_names: Mapping[str, str]) -> str:
        """Return an input as a file would have it, with its source's real name."""
        read = edge.input._replace(src=real_names.get(edge.src, edge.src))
        return spell(*read, in_function=self._function != MAIN)

    def _described(self, version: NodeSide | None, real_names: Mapping[str, str]) -> str | None:
        """Return one side's node as text for a conflict, or None if it is absent."""
        if version is None:
            return None
        inputs = [self._input_text(edge, real_names) for edge in (*version.regular, *version.controls)]
        return described(version.row, inputs)


def described(row: NodeRow, inputs: list[str]) -> str:
    """Return a node as text for a conflict, such as "Add(x, y)"."""
    return f"{row.op}({', '.join(inputs)})"


def _merged_controls(sides: Three[NodeSide]) -> tuple[Edge, ...]:
    """Merge a node's control inputs as a set, which never conflicts.

    An added input keeps its position, unless that is taken.
    """
    sources = sides.map(lambda version: [edge.src for edge in version.controls])
    if not sources.is_conflict:
        return sides.of(sources.winner("ours")).controls
    base, ours, theirs = sources.map(set)
    kept = [edge for edge in sides.ours.controls if edge.src in theirs or edge.src not in base]
    added = [edge for edge in sides.theirs.controls if edge.src not in base and edge.src not in ours]
    taken = {edge.pos for edge in kept}
    first_free = max((edge.pos for edge in kept + added), default=0) + 1
    placed = []
    for free_pos, edge in enumerate(added, first_free):
        placed.append(edge._replace(pos=free_pos) if edge.pos in taken else edge)
    return tuple(sorted(kept + placed))
