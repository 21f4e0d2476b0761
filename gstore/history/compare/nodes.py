"""Describing how the two versions of nodes differ, field by field."""

from functools import lru_cache

from gstore.core import attr_values, constants
from gstore.core.errors import Error
from gstore.core.fields import DEVICE, NAME, OP, FieldKind, NodeField, Value, fields_of, shown
from gstore.core.node_table import Content
from gstore.core.tensor import Tensor, count_changed_values
from gstore.history.compare.canonical_nodes import canonical_nodes_of
from gstore.history.compare.diff import Change
from gstore.history.compare.node_diffs import BodyDiff, ContentChanges, kinds_of
from gstore.history.compare.pairs import ContentPair, NodePairs
from gstore.tf.state import State

Fields = dict[NodeField, Value]


def body_diff(old: State, new: State, pairs: NodePairs) -> BodyDiff:
    """Return the diff of some nodes, with every field that differs as it is stored."""
    # A comparison reads the states, which may change or close. An added or removed node can be described at any time.
    compared = {pair: _content_changes(old, new, pair) for pair in pairs.contents.values if pair.old and pair.new}

    def describe(pair: ContentPair) -> ContentChanges:
        """Return the changes to the content of a node."""
        return compared.get(pair) or _content_changes(old, new, pair)

    return BodyDiff(pairs, kinds_of(pairs, pairs.is_renamed), describe)


def _content_changes(old: State, new: State, pair: ContentPair) -> ContentChanges:
    """Return the changes to all fields but the name and the inputs. The old node's fields come before the new ones."""
    before, after = content_fields(pair.old), content_fields(pair.new)
    found = ContentChanges([], [], [])
    for field in differing_fields(before, after):
        change = field_change(old, new, before, after, field)
        if field in (OP, DEVICE):
            found.op_and_device.append(change)
        elif field in before:
            found.attrs.append(change)
        else:
            found.added_attrs.append(change)
    return found


def content_fields(content: Content | None) -> Fields:
    """Return the fields of a node with this content, without its inputs. An absent node has none."""
    return fields_of(content.row()) if content else {}


def differing_fields(before: Fields, after: Fields) -> list[NodeField]:
    """Return the fields whose values differ, apart from the name, and the device if neither side has one."""
    is_unplaced = not before.get(DEVICE) and not after.get(DEVICE)
    left_out = (NAME, DEVICE) if is_unplaced else (NAME,)
    return [field for field in before | after if before.get(field) != after.get(field) and field not in left_out]


def field_change(old: State, new: State, before: Fields, after: Fields, field: NodeField) -> Change:
    """Return the change to one field of a node as text, with a note where the two texts do not say enough."""
    was, now = before.get(field), after.get(field)
    note = ""
    if field.kind is FieldKind.ATTR and before and after:
        assert not isinstance(was, str) and not isinstance(now, str)
        if was is not None and now is not None:
            note = _tensor_note(attr_values.read(was, old.reader.blob), attr_values.read(now, new.reader.blob))
        elif (now if was is None else was) == canonical_nodes_of(new).defaults(str(after[OP])).get(str(field.key)):
            note = "the default, so no change in meaning"
    return _described(field, was, now, note)


@lru_cache(maxsize=1024)  # the layers of a model repeat their attributes and constants
def _described(field: NodeField, was: Value | None, now: Value | None, note: str = "") -> Change:
    """Return the change between two values of a field. Without a note, one is added if their texts are the same."""
    old_text = None if was is None else shown(field, was)
    new_text = None if now is None else shown(field, now)
    note = note or ("changed" if old_text == new_text else "")
    return Change(str(field), old_text, new_text, note, _small_value(field, was), _small_value(field, now))


def _small_value(field: NodeField, value: Value | None) -> str | None:
    """Return the text of a field's value if it is a small tensor, and otherwise None."""
    return constants.small_value(value) if field.kind is FieldKind.ATTR and isinstance(value, bytes) else None


def _tensor_note(old: object, new: object) -> str:
    """Return a note on how many values differ between two tensors of one shape, or "" if they cannot be counted."""
    if not (isinstance(old, Tensor) and isinstance(new, Tensor) and old.shape == new.shape):
        return ""
    try:
        changed, size = count_changed_values(old.to_proto(), new.to_proto())
    except Error:  # the change is known from the digests, so a diff goes on without values that cannot be had
        return ""
    return f"{changed:,} of {size:,} values differ"
