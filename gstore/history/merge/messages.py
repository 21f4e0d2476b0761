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
# The fields of these hold together, so two changes to one collide.
_WHOLE = {"FunctionDef", "GradientDef", "OpDef", "SavedBareConcreteFunction", "SavedConcreteFunction"}


class Unmergeable(Exception):
    """Both sides changed one field."""


def merged_message(sides: Three[Any]) -> Any:
    """Any of the three may be None, or no message at all."""
    if not sides.collides:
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
    return field.message_type is not None and bool(field.message_type.GetOptions().map_entry)


def _value(message: Message, field: FieldDescriptor) -> Any:
    if field.has_presence and not message.HasField(field.name):
        return None
    value = getattr(message, field.name)
    if _is_map(field):
        return dict(value)
    return list(value) if hasattr(value, "extend") else value


def _merged_field(field: FieldDescriptor, values: Three[Any]) -> Any:
    if _is_map(field):
        return _merged_by_key(values)
    if not values.collides or not isinstance(values.ours, list):
        return merged_message(values)
    if key := _KEYS.get(field.message_type.name if field.message_type else ""):
        return list(_merged_by_key(values.map(lambda members: {key(each): each for each in members})).values())
    if field.message_type is None or len(set(values.map(len))) > 1:
        raise Unmergeable
    return [merged_message(Three(*members)) for members in zip(*values, strict=True)]


def _merged_by_key(sides: Three[dict[Hashable, Any]]) -> dict[Hashable, Any]:
    merged = {
        key: merged_message(Three(*(side.get(key) for side in sides))) for key in sides.ours | sides.theirs | sides.base
    }
    return {key: value for key, value in merged.items() if value is not None}


def _set(message: Message, field: FieldDescriptor, value: Any) -> None:
    message.ClearField(field.name)
    if value is not None:
        message.MergeFrom(type(message)(**{field.name: value}))
