"""Merging protobuf messages that are lists of separate things, such as a library's functions."""

from collections.abc import Callable, Hashable
from typing import Any

from google.protobuf.descriptor import FieldDescriptor
from google.protobuf.message import Message

from gstore.history.merge.sides import Three

# The members of these lists are known by a name. Those of any other list are known by their position.
_KEYS: dict[str, Callable[[Any], Hashable]] = {
    "FunctionDef": lambda function: function.signature.name,
    "GradientDef": lambda gradient: gradient.function_name,
    "OpDef": lambda op: op.name,
    "ObjectReference": lambda child: child.local_name,
}
# The fields of these messages depend on each other, so two changes to one message conflict.
_WHOLE = {"FunctionDef", "GradientDef", "OpDef", "SavedBareConcreteFunction", "SavedConcreteFunction"}


class Unmergeable(Exception):
    """Both sides changed one field."""


def merged_message(sides: Three[Any]) -> Any:
    """Merge three messages field by field, or raise Unmergeable. Any of them may also be None or a plain value."""
    if not sides.is_conflict:
        return sides.merged("ours")
    if not all(isinstance(each, Message) for each in sides) or sides.ours.DESCRIPTOR.name in _WHOLE:
        raise Unmergeable
    result = type(sides.ours)()
    result.CopyFrom(sides.ours)
    for field in sides.ours.DESCRIPTOR.fields:
        values = Three(*(_value(message, field) for message in sides))
        if values.theirs not in (values.base, values.ours):
            _set(result, field, _merged_field(field, values))
    return result


def _is_map(field: FieldDescriptor) -> bool:
    """Return whether a field is a protobuf map."""
    return field.message_type is not None and bool(field.message_type.GetOptions().map_entry)


def _value(message: Message, field: FieldDescriptor) -> Any:
    """Return a field's value, with a map as a dict, a repeated field as a list, and an unset field as None."""
    if field.has_presence and not message.HasField(field.name):
        return None
    value = getattr(message, field.name)
    if _is_map(field):
        return dict(value)
    return list(value) if hasattr(value, "extend") else value


def _merged_field(field: FieldDescriptor, values: Three[Any]) -> Any:
    """Merge one field's values: a map by key, and a list by its members' names or else by position."""
    if _is_map(field):
        return _merged_by_key(values)
    if not values.is_conflict or not isinstance(values.ours, list):
        return merged_message(values)
    if key := _KEYS.get(field.message_type.name if field.message_type else ""):
        by_name = values.map(lambda members: {key(each): each for each in members})
        return list(_merged_by_key(by_name).values())
    if field.message_type is None or len(set(values.map(len))) > 1:
        raise Unmergeable
    return [merged_message(Three(*members)) for members in zip(*values, strict=True)]


def _merged_by_key(sides: Three[dict[Hashable, Any]]) -> dict[Hashable, Any]:
    """Merge three dicts key by key, leaving out the keys that were removed."""
    merged = {}
    for key in sides.ours | sides.theirs | sides.base:
        value = merged_message(Three(*(side.get(key) for side in sides)))
        if value is not None:
            merged[key] = value
    return merged


def _set(message: Message, field: FieldDescriptor, value: Any) -> None:
    """Replace a field's value, or clear the field if the value is None."""
    message.ClearField(field.name)
    if value is not None:
        message.MergeFrom(type(message)(**{field.name: value}))
