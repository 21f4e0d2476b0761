"""Describing how two versions of a node differ, field by field."""

from functools import lru_cache

from gstore.core import attr_sets, attr_values, constants
from gstore.core.errors import Error
from gstore.core.fields import DEVICE, NAME, FieldKind, NodeField, Value, shown
from gstore.core.tensor import Tensor, count_changed_values
from gstore.history.compare.canonical_nodes import canonical_nodes_of
from gstore.history.compare.diff import Change, Kind, NodeDiff
from gstore.history.compare.versions import NodePair
from gstore.tf.state import State


def node_diff(old: State, new: State, pair: NodePair) -> NodeDiff:
    """Return the diff of a node, with every field that differs as it is stored."""
    before = pair.old.fields if pair.old else {}
    after = pair.new.fields if pair.new else {}
    changes = [field_change(old, new, pair, field) for field in differing_fields(before, after)]
    old_order = [field for field in before if field in after]
    new_order = [field for field in after if field in before]
    if old_order != new_order:  # only control inputs can change places
        changes.append(Change("order of control inputs", None, None, "changed"))
    return NodeDiff(kind_of(pair), pair.latest.row.name, pair.old_name, pair.latest.body, tuple(changes))


def differing_fields(before: dict[NodeField, Value], after: dict[NodeField, Value]) -> list[NodeField]:
    """Return the fields whose values differ, apart from the name, and the device if neither side has one."""
    is_unplaced = not before.get(DEVICE) and not after.get(DEVICE)
    left_out = (NAME, DEVICE) if is_unplaced else (NAME,)
    return [field for field in before | after if before.get(field) != after.get(field) and field not in left_out]


def kind_of(pair: NodePair) -> Kind:
    """Return whether a node that differs was added, removed, renamed or otherwise changed."""
    if pair.new is None:
        return "removed"
    if pair.old is None:
        return "added"
    return "changed" if pair.old.row.name == pair.new.row.name else "renamed"


def field_change(old: State, new: State, pair: NodePair, field: NodeField) -> Change:
    """Return the change to one field of a node as text, with a note where the two texts do not say enough."""
    was = pair.old.fields.get(field) if pair.old else None
    now = pair.new.fields.get(field) if pair.new else None
    old_text = None if was is None else shown(field, was)
    new_text = None if now is None else shown(field, now)
    note = "changed" if old_text == new_text else ""
    if field.kind is not FieldKind.ATTR:
        return Change(str(field), old_text, new_text, note)

    assert not isinstance(was, str) and not isinstance(now, str)
    if was is not None and now is not None:
        old_value = attr_values.read(was, old.reader.blob)
        new_value = attr_values.read(now, new.reader.blob)
        note = _tensor_note(old_value, new_value) or note
    elif pair.old and pair.new:
        added_or_removed = now if was is None else was
        defaults = canonical_nodes_of(new).defaults(pair.new.row.op)
        if added_or_removed == defaults.get(str(field.key)):
            note = "the default, so no change in meaning"
    return Change(str(field), old_text, new_text, note, _small_value(was), _small_value(now))


@lru_cache(maxsize=1024)  # the layers of a model repeat their constants
def _small_value(value: attr_sets.Stored | None) -> str | None:
    """Return the text of an attribute's value if it is a small tensor, and otherwise None."""
    return None if value is None else constants.small_value(value)


def _tensor_note(old: object, new: object) -> str:
    """Return a note on how many values differ between two tensors of one shape, or "" if they cannot be counted."""
    if not (isinstance(old, Tensor) and isinstance(new, Tensor) and old.shape == new.shape):
        return ""
    try:
        changed, size = count_changed_values(old.to_proto(), new.to_proto())
    except Error:  # a type that NumPy lacks, or too large to expand
        return ""
    return f"{changed:,} of {size:,} values differ"
