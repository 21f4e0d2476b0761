"""Merging the nodes of one body, field by field."""

from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

from gstore.core.delta import BodyDelta
from gstore.core.errors import Conflict
from gstore.core.fields import FieldKind, NodeField, Value, fields_of, row_with, shown_in_full
from gstore.core.inputs import spell
from gstore.core.reader import BodyReader
from gstore.core.rows import MAIN, Edge, NodeRow
from gstore.history.compare.canonical_nodes import Meanings, stem
from gstore.history.merge.sides import MergeConflict, NodeKey, Pins, Side, Three
from gstore.tf.annotations import OUTPUT_SHAPES

_DERIVED = (NodeField(FieldKind.ATTR, OUTPUT_SHAPES),)  # the commit works it out again
_WHOLE = "node"


class NodeSide(NamedTuple):
    """A node on one side. Its row and inputs have neutral names, and `name` is its real one."""

    name: str
    row: NodeRow
    regular: tuple[Edge, ...]
    controls: tuple[Edge, ...]

    @property
    def content(self) -> object:
        """Control inputs may have other positions on each side."""
        return self.name, self.row, self.regular, [edge.src for edge in self.controls]


class MergePolicy(NamedTuple):
    prefer: Side
    pins: Pins
    # Set for a model, whose exports renumber what they do not change. Such a change gives way to any other.
    meanings: Meanings | None


def versions(body: BodyReader, ids: Collection[int], real_names: Mapping[str, str]) -> dict[int, NodeSide]:
    inputs = body.inputs_by_node(ids)
    found = {}
    for row in body.numbered(ids):
        regular = tuple(edge for edge in inputs[row.id] if not edge.is_control)
        controls = tuple(edge for edge in inputs[row.id] if edge.is_control)
        found[row.id] = NodeSide(real_names.get(row.name, row.name), row, regular, controls)
    return found


def put(changes: BodyDelta, node: int, old: NodeSide | None, new: NodeSide | None) -> None:
    changes.nodes.put(node, old and old.row, new and new.row)
    for edge in (*old.regular, *old.controls) if old else ():
        changes.remove_edge(edge)
    for edge in (*new.regular, *new.controls) if new else ():
        changes.add_edge(edge)


class NodeMerge:
    """`real_names` has, for each side, those of the nodes that have a neutral one."""

    def __init__(self, function: str, real_names: Three[Mapping[str, str]], rules: MergePolicy) -> None:
        self.conflicts: list[MergeConflict] = []
        self._function = function
        self._real_names = real_names
        self._rules = rules

    def merged(self, key: NodeKey, sides: Three[NodeSide | None]) -> NodeSide | None:
        preferred = sides.of(self._rules.prefer)
        pins = self._rules.pins
        merged = self._merged(key, sides)
        is_pinned = key in pins.inputs or key in pins.names
        if key in pins.nodes or key.storage_name in pins.bodies or (is_pinned and not (merged and preferred)):
            return preferred
        if merged and preferred and key in pins.names:
            merged = merged._replace(name=preferred.name)
        if merged and preferred and key in pins.inputs:
            merged = merged._replace(regular=preferred.regular, controls=preferred.controls)
        return merged

    def _merged(self, key: NodeKey, sides: Three[NodeSide | None]) -> NodeSide | None:
        contents = sides.map(lambda version: version and version.content)
        if not contents.collides:
            return sides.of(contents.winner(self._rules.prefer))
        base, ours, theirs = sides
        if base and ours and theirs and base.row.stand_in == ours.row.stand_in == theirs.row.stand_in:
            return self._by_field(key, Three(base, ours, theirs))
        kept = ours or theirs
        assert kept  # or the sides would agree
        if base and not (ours and theirs) and self._is_only_renumbered(base, kept):
            return None
        described = (self._described(version, names) for version, names in zip(sides, self._real_names, strict=True))
        self._collide(key, kept.name, _WHOLE, Three(*described))
        return sides.of(self._rules.prefer)

    def _is_only_renumbered(self, base: NodeSide, later: NodeSide) -> bool:
        meanings = self._rules.meanings
        if meanings is None or stem(base.name) != stem(later.name):
            return False
        plain = (each._replace(name="", row=meanings.plain_row(each.row)) for each in (base, later))
        one, other = (each.content for each in plain)
        return one == other

    def _by_field(self, key: NodeKey, sides: Three[NodeSide]) -> NodeSide:
        name = self._merged_name(key, sides.map(lambda version: version.name))
        all_fields = sides.map(lambda version: fields_of(version.row))
        fields: dict[NodeField, Value] = {}
        for field in all_fields.ours | all_fields.theirs | all_fields.base:
            values = Three(*(each.get(field) for each in all_fields))
            if values.collides and field not in _DERIVED:
                texts = Three(*(None if each is None else shown_in_full(field, each) for each in values))
                self._collide(key, sides.ours.name, str(field), texts)
            if (value := values.merged(self._rules.prefer)) is not None:
                fields[field] = value
        regular = tuple(self._merged_regular_inputs(key, sides))
        return NodeSide(name, row_with(sides.ours.row, fields), regular, _merged_controls(sides))

    def _merged_name(self, key: NodeKey, names: Three[str]) -> str:
        chosen = [name for name in (names.ours, names.theirs) if stem(name) != stem(names.base)]
        if self._rules.meanings and len(chosen) == 1:
            return chosen[0]
        if names.collides:
            self._collide(key, names.base, "name", Three[str | None](*names))
        return names.merged(self._rules.prefer)

    def _merged_regular_inputs(self, key: NodeKey, sides: Three[NodeSide]) -> Iterator[Edge]:
        for pos in range(max(len(version.regular) for version in sides)):
            edges = Three(*(version.regular[pos] if pos < len(version.regular) else None for version in sides))
            if edges.collides:
                texts = (
                    edge and self._spelled(edge, names) for edge, names in zip(edges, self._real_names, strict=True)
                )
                self._collide(key, sides.ours.name, str(NodeField(FieldKind.INPUT, pos)), Three(*texts))
            if edge := edges.merged(self._rules.prefer):
                yield edge

    def _collide(self, key: NodeKey, name: str, field: str, texts: Three[str | None]) -> None:
        self.conflicts.append(MergeConflict(Conflict(self._function, name, field, *texts), key))

    def _spelled(self, edge: Edge, real_names: Mapping[str, str]) -> str:
        read = edge.input._replace(src=real_names.get(edge.src, edge.src))
        return spell(*read, in_function=self._function != MAIN)

    def _described(self, version: NodeSide | None, real_names: Mapping[str, str]) -> str | None:
        if version is None:
            return None
        return described(
            version.row, [self._spelled(edge, real_names) for edge in (*version.regular, *version.controls)]
        )


def described(row: NodeRow, inputs: list[str]) -> str:
    return f"{row.op}({', '.join(inputs)})"


def _merged_controls(sides: Three[NodeSide]) -> tuple[Edge, ...]:
    """They are a set, so they never collide. One that is added keeps its position, unless that is taken."""
    sources = sides.map(lambda version: [edge.src for edge in version.controls])
    if not sources.collides:
        return sides.of(sources.winner("ours")).controls
    base, ours, theirs = sources.map(set)
    kept = [edge for edge in sides.ours.controls if edge.src in theirs or edge.src not in base]
    added = [edge for edge in sides.theirs.controls if edge.src not in base and edge.src not in ours]
    taken = {edge.pos for edge in kept}
    first_free = max((edge.pos for edge in kept + added), default=0) + 1
    placed = [edge._replace(pos=spare) if edge.pos in taken else edge for spare, edge in enumerate(added, first_free)]
    return tuple(sorted(kept + placed))
