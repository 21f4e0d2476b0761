"""The fields in which two versions of a node differ once the noise of an export is left out."""

from collections.abc import Callable, Hashable, Iterator
from typing import NamedTuple

from gstore.core.fields import OP, FieldKind, NodeField, Value, field_of, fields_of
from gstore.core.rows import MAIN, Edge
from gstore.history.compare.canonical_nodes import canonical_nodes_of, output_name, stem
from gstore.history.compare.diff import Change, NodeDiff
from gstore.history.compare.named_nodes import inputs_and_outputs, is_used_by_name
from gstore.history.compare.nodes import differing_fields, field_change, kind_of
from gstore.history.compare.versions import NewName, NodePair, NodeState
from gstore.tf.state import State


class BodyCorrespondence(NamedTuple):
    """Two states, with lookups that say which nodes and functions of a body correspond."""

    old: State
    new: State
    new_name: NewName
    is_same_function: Callable[[str, str], bool]


def names_matter(old: State, new: State, body: str) -> bool:
    """Return whether clients feed and fetch the nodes of a body by their names."""
    return body == MAIN and is_used_by_name(old) and is_used_by_name(new)


def is_significant_rename(old: State, new: State, pair: NodePair) -> bool:
    """Return whether a node's new name concerns clients that use names: a new number does in an input or an output."""
    if pair.old is None or pair.new is None or pair.old.row.name == pair.new.row.name:
        return False
    before, after = pair.old.row.name, pair.new.row.name
    return stem(before) != stem(after) or before in inputs_and_outputs(old) or after in inputs_and_outputs(new)


def significant_node_diff(pair: NodePair, changes: tuple[Change, ...], rename_counts: bool) -> NodeDiff | None:
    """Return the diff of a node with the given changes, or None if it differs only by noise."""
    kind = kind_of(pair)
    name = pair.latest.row.name
    if kind == "renamed" and not rename_counts:
        kind = "changed"
    if kind == "changed" and not changes:
        return None
    return NodeDiff(kind, name, pair.old_name, pair.latest.body, changes)


def significant_changes(sides: BodyCorrespondence, pair: NodePair) -> tuple[Change, ...]:
    """Return the changes to a node's fields, inputs and functions that are not noise, in field order."""
    own = differing_fields(_canonical_fields(sides.old, pair.old), _canonical_fields(sides.new, pair.new))
    fields = dict.fromkeys([*own, *_rewired(sides, pair), *_with_other_functions(sides, pair)])
    as_in_a_node = sorted(fields, key=lambda field: list(FieldKind).index(field.kind))
    return tuple(field_change(sides.old, sides.new, pair, field) for field in as_in_a_node)


def _canonical_fields(state: State, version: NodeState | None) -> dict[NodeField, Value]:
    """Return the fields of a node's canonical row, without its inputs. An absent node has none."""
    return fields_of(canonical_nodes_of(state).canonical_row(version.row)) if version else {}


def _rewired(sides: BodyCorrespondence, pair: NodePair) -> Iterator[NodeField]:
    """Yield the input fields that only one version of a node has, once renames are allowed for."""
    old_inputs = pair.old.inputs if pair.old else []
    new_inputs = pair.new.inputs if pair.new else []
    before = [(_input_key(edge, sides.new_name(edge.src)), edge) for edge in old_inputs]
    after = [(_input_key(edge, edge.src), edge) for edge in new_inputs]
    kept = dict(before).keys() & dict(after).keys()
    return (field_of(edge) for key, edge in (*before, *after) if key not in kept)


def _input_key(edge: Edge, source: str | None) -> Hashable:
    """Return a key that is equal for equivalent inputs. The position of a control input does not count."""
    return (source,) if edge.is_control else (source, edge.pos, edge.output_index, output_name(edge.suffix))


def _with_other_functions(sides: BodyCorrespondence, pair: NodePair) -> Iterator[NodeField]:
    """Yield the fields in which a node names another function than before."""
    if pair.old is None or pair.new is None:
        return
    before = canonical_nodes_of(sides.old).of(pair.old.row.op, pair.old.row.attrs).functions
    after = canonical_nodes_of(sides.new).of(pair.new.row.op, pair.new.row.attrs).functions
    for slot, function in after.items():
        if slot in before and not sides.is_same_function(before[slot], function):
            yield NodeField(FieldKind.ATTR, slot[0]) if slot else OP
