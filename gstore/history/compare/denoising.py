"""The fields in which the two versions of nodes differ once the noise of an export is left out."""

from collections.abc import Callable, Container, Hashable, Iterator
from typing import NamedTuple

import numpy as np

from gstore.core.arrays import Mask
from gstore.core.fields import DEVICE, EXTRAS, OP, FieldKind, NodeField
from gstore.core.inputs import CONTROL
from gstore.core.node_table import Content, Inputs
from gstore.core.rows import MAIN
from gstore.history.compare.canonical_nodes import canonical_nodes_of, output_name, stem
from gstore.history.compare.named_nodes import is_used_by_name
from gstore.history.compare.node_diffs import BodyDiff, ContentChanges, kinds_of
from gstore.history.compare.nodes import Fields, content_fields, differing_fields, field_change
from gstore.history.compare.pairs import ContentPair, InputChanges, NewName, NodePairs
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


def significant_renames(pairs: NodePairs, find_ends: Callable[[], tuple[Container[str], Container[str]]]) -> Mask:
    """Return a mask of the renames that concern clients who use names. A new number does in an input or an output.

    `find_ends` gives the inputs and outputs of the old and the new graph. It is called only if a node has a new number.
    """
    counts = pairs.is_renamed.copy()
    old_names, new_names = pairs.old.names, pairs.new.names
    renumbered = [node for node in np.flatnonzero(counts).tolist() if stem(old_names[node]) == stem(new_names[node])]
    if renumbered:
        old_ends, new_ends = find_ends()
        counts[renumbered] = [old_names[node] in old_ends or new_names[node] in new_ends for node in renumbered]
    return counts


def significant_body_diff(
    sides: BodyCorrespondence, pairs: NodePairs, rename_counts: Mask, keeps_all: bool = False
) -> BodyDiff:
    """Return the changes to the nodes' fields, inputs and functions that are not noise.

    Unless `keeps_all` is set, the nodes that differ only by noise are left out.
    """
    described = {pair: _content_changes(sides, pair) for pair in pairs.contents.values}
    inputs = _rewired(sides, pairs)
    if not keeps_all:
        is_listed = rename_counts | pairs.contents.where(lambda pair: any(described[pair]))
        is_listed[inputs.node] = True
        pairs, rename_counts = pairs.take(is_listed), rename_counts[is_listed]
        inputs = inputs._replace(node=(is_listed.cumsum() - 1)[inputs.node])
    return BodyDiff(pairs, kinds_of(pairs, rename_counts), described.__getitem__, inputs)


def _content_changes(sides: BodyCorrespondence, pair: ContentPair) -> ContentChanges:
    """Return the changes to a node's op, device, attributes and functions that are not noise, in field order."""
    before, after = content_fields(pair.old), content_fields(pair.new)
    if pair.old and pair.new:
        own = differing_fields(_canonical_fields(sides.old, pair.old), _canonical_fields(sides.new, pair.new))
    else:  # there are no values to compare, so they need not be made canonical
        state, only_side = (sides.old, before) if before else (sides.new, after)
        own = [field for field in differing_fields(before, after) if _is_kept(state, only_side, field)]
    fields = dict.fromkeys([*own, *_with_other_functions(sides, pair)])
    changes = {field: field_change(sides.old, sides.new, before, after, field) for field in fields}
    op_and_device = [changes.pop(field) for field in (OP, DEVICE) if field in changes]
    return ContentChanges(op_and_device, list(changes.values()), [])


def _is_kept(state: State, fields: Fields, field: NodeField) -> bool:
    """Return whether a node's canonical form has one of its fields."""
    value = fields[field]
    if isinstance(value, str):
        return True
    return field != EXTRAS and canonical_nodes_of(state).keeps(str(fields[OP]), str(field.key), value)


def _canonical_fields(state: State, content: Content) -> Fields:
    """Return the fields of a node in canonical form, without its inputs."""
    canonical = canonical_nodes_of(state).of(content.op, content.attrs)
    return content_fields(content._replace(op=canonical.op, attrs=canonical.attrs))


def _rewired(sides: BodyCorrespondence, pairs: NodePairs) -> InputChanges:
    """Return the changes to the inputs that only one version of a node has, once renames are allowed for."""
    if not pairs.has_inputs:
        return pairs.changed_inputs
    old, new = pairs.old.inputs, pairs.new.inputs
    old_may_stay, new_may_stay = pairs.is_on_both_sides[old.node], pairs.is_on_both_sides[new.node]
    before, after = _input_keys(old.take(old_may_stay), sides.new_name), _input_keys(new.take(new_may_stay), str)
    kept = set(before).intersection(after)
    is_lost, is_gained = np.ones(len(old), bool), np.ones(len(new), bool)
    is_lost[old_may_stay] = [key not in kept for key in before]
    is_gained[new_may_stay] = [key not in kept for key in after]
    changes = pairs.input_changes(is_lost, is_gained)
    is_control = np.array([isinstance(key, str) for key in changes.field_keys], bool)
    return changes.take(np.lexsort((is_control, changes.node)))


def _input_keys(inputs: Inputs, new_name: NewName) -> list[Hashable]:
    """Return keys that are equal for equivalent inputs of a node. The position of a control input does not count."""
    columns = inputs.node.tolist(), inputs.pos.tolist(), map(new_name, inputs.src), inputs.output_index.tolist()
    return [
        (node, source) if index == CONTROL else (node, source, pos, index, output_name(suffix))
        for node, pos, source, index, suffix in zip(*columns, inputs.suffix, strict=True)
    ]


def _with_other_functions(sides: BodyCorrespondence, pair: ContentPair) -> Iterator[NodeField]:
    """Yield the fields in which a node names another function than before."""
    if pair.old is None or pair.new is None:
        return
    before = canonical_nodes_of(sides.old).of(pair.old.op, pair.old.attrs).functions
    after = canonical_nodes_of(sides.new).of(pair.new.op, pair.new.attrs).functions
    for slot, function in after.items():
        if slot in before and not sides.is_same_function(before[slot], function):
            yield NodeField(FieldKind.ATTR, slot[0]) if slot else OP
