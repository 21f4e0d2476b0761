"""The fields in which two versions of a node differ once the noise of an export is left out."""

from collections.abc import Callable, Hashable, Iterator
from typing import NamedTuple

from gstore.core.fields import OP, FieldKind, NodeField, Value, field_of, fields_of
from gstore.core.rows import Edge
from gstore.history.compare.canonical_nodes import meanings_of, output_name, stem
from gstore.history.compare.diff import Change, NodeDiff
from gstore.history.compare.nodes import differing_fields, field_change, kind_of
from gstore.history.compare.versions import NewName, NodeState, Pair
from gstore.tf.state import State


class Counterparts(NamedTuple):
    """What is what in two bodies."""

    old: State
    new: State
    new_name: NewName
    is_same_function: Callable[[str, str], bool]


def real_diff(pair: Pair, changes: tuple[Change, ...], names_matter: bool) -> NodeDiff | None:
    """None if there is only noise. Names matter in a graph without signatures, whose clients fetch by them."""
    kind = kind_of(pair)
    name = pair.latest.row.name
    if kind == "renamed" and (not names_matter or stem(name) == stem(pair.old_name or "")):
        kind = "changed"
    if kind == "changed" and not changes:
        return None
    return NodeDiff(kind, name, pair.old_name, pair.latest.body, changes)


def real_changes(sides: Counterparts, pair: Pair) -> tuple[Change, ...]:
    own = differing_fields(_plain_fields(sides.old, pair.old), _plain_fields(sides.new, pair.new))
    fields = dict.fromkeys([*own, *_rewired(sides, pair), *_with_other_functions(sides, pair)])
    as_in_a_node = sorted(fields, key=lambda field: list(FieldKind).index(field.kind))
    return tuple(field_change(sides.old, sides.new, pair, field) for field in as_in_a_node)


def _plain_fields(state: State, version: NodeState | None) -> dict[NodeField, Value]:
    return fields_of(meanings_of(state).plain_row(version.row)) if version else {}


def _rewired(sides: Counterparts, pair: Pair) -> Iterator[NodeField]:
    before = [(_reading(edge, sides.new_name(edge.src)), edge) for edge in (pair.old.inputs if pair.old else ())]
    after = [(_reading(edge, edge.src), edge) for edge in (pair.new.inputs if pair.new else ())]
    kept = dict(before).keys() & dict(after).keys()
    return (field_of(edge) for reading, edge in (*before, *after) if reading not in kept)


def _reading(edge: Edge, source: str | None) -> Hashable:
    """Control inputs have no order."""
    return (source,) if edge.is_control else (source, edge.pos, edge.output_index, output_name(edge.suffix))


def _with_other_functions(sides: Counterparts, pair: Pair) -> Iterator[NodeField]:
    if pair.old is None or pair.new is None:
        return
    before = meanings_of(sides.old).of(pair.old.row.op, pair.old.row.attrs).functions
    after = meanings_of(sides.new).of(pair.new.row.op, pair.new.row.attrs).functions
    for place, function in after.items():
        if place in before and not sides.is_same_function(before[place], function):
            yield NodeField(FieldKind.ATTR, place[0]) if place else OP
