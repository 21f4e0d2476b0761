"""Turning the values that users give for attributes into stored ones."""

from collections.abc import Hashable, Mapping
from typing import Any, NamedTuple

from gstore import proto
from gstore.core import attr_sets, attr_values, elements, limits, tensor_values, wire
from gstore.core.attr_sets import Large, Stored
from gstore.core.blobs import Blobs
from gstore.core.errors import MutationError
from gstore.core.rows import NodeRow
from gstore.core.values import DType
from gstore.edit.constants import constant, is_constant_value, with_constant_type
from gstore.edit.context import EditContext
from gstore.edit.edit_log import EditLog
from gstore.edit.workspace import Workspace

_CONVERSION_ERRORS = (ValueError, TypeError, OverflowError, RecursionError)
_PLAIN_TYPES = frozenset({DType, bool, int, str, bytes})  # two equal values of one of these types are stored alike


class _Narrowed(NamedTuple):
    """An array that a Const stored in its own narrower type, such as float32 values in bfloat16."""

    given: proto.AttrValue
    stored: Stored


class Attributes:
    """Converts the attribute values that one mutation is given into their stored form."""

    def __init__(self, workspace: Workspace, log: EditLog) -> None:
        self._overlay = workspace.overlay
        self._log = log
        self._narrowed: dict[tuple[str, int], _Narrowed] = {}  # by body and id
        self._sets: dict[Hashable, bytes] = {}  # by the op and the plain values that each was made from

    def of_new_node(self, context: EditContext, node: int, name: str, op: str, attrs: Mapping[str, Any]) -> bytes:
        """Return the attribute set of a new node, or raise MutationError if a value does not fit.

        Most new nodes have the same few sets, so a set of plain values is converted only once.
        """
        types = tuple(map(type, attrs.values()))
        given = (op, types, *attrs.items()) if _PLAIN_TYPES.issuperset(types) else None
        encoded = self._sets.get(given)
        if encoded is not None:
            return encoded
        row = NodeRow(node, name, op, "", b"")
        try:
            attrs = with_constant_type(op, attrs)
        except (ValueError, TypeError) as error:
            raise cannot_set(context, name, "value", error) from None
        encoded = attr_sets.encode({key: self.stored(context, row, key, value) for key, value in attrs.items()})
        if given and op not in context.state.library:  # an edit can change what a function declares
            self._sets[given] = encoded
        return encoded

    def stored(self, context: EditContext, row: NodeRow, key: str, value: Any) -> Stored:
        """Return the stored form of a value for a node's attribute, or raise MutationError if it does not fit.

        If the node holds that value already, it keeps the form that it has.
        """
        limits.checked_text(key, "attribute key", most=None)
        current = attr_sets.values_of(row.attrs).get(key)
        if is_constant_value(row.op, key, value) and not _is_held_as_other_kind(current, value):
            try:
                value = self._constant(context, row, value)
            except (ValueError, TypeError) as error:
                raise cannot_set(context, row.name, key, error) from None

        conversions, problems = self._conversions(context, row.op, key, value)
        if current is not None and current in conversions:
            self._note_stored_blob(context, row, key, current)
            return current
        is_typo = problems and isinstance(value, str)  # text that is not the type or shape that it should name
        if is_typo or not conversions:
            raise cannot_set(context, row.name, key, problems[0])
        return conversions[0]

    def _conversions(self, context: EditContext, op: str, key: str, value: Any) -> tuple[list[Stored], list[Exception]]:
        """Convert a value to the kind that the op declares, and then to its own kind.

        Returns the conversions that succeeded, and the errors of those that failed.
        """
        declared_kind = None if wire.is_message(value, "AttrValue") else context.state.ops.declared_kind(op, key)
        kinds = [None] if declared_kind is None else [declared_kind, None]
        conversions = []
        problems: list[Exception] = []
        for kind in kinds:
            try:
                converted = attr_values.from_python(value, kind)
                conversions.append(attr_sets.store(key, converted, self._overlay.blobs))
            except _CONVERSION_ERRORS as error:
                problems.append(error)
        return conversions, problems

    def value_for_new_type(self, context: EditContext, row: NodeRow) -> proto.AttrValue | None:
        """Return the original of a Const's narrowed array if the Const now has the original's type, or else None.

        This keeps the full precision when a user sets `value` first and `dtype` afterwards.
        """
        narrowed = self._narrowed.get((context.name, row.id))
        if narrowed is None or narrowed.stored != attr_sets.values_of(row.attrs).get("value"):
            return None
        return narrowed.given if narrowed.given.tensor.dtype == _constant_type(row) else None

    def _constant(self, context: EditContext, row: NodeRow, value: Any) -> proto.AttrValue:
        """Convert a value to a tensor of the Const's type. Remember a narrowed array for `value_for_new_type`."""
        declared = _constant_type(row)
        try:
            typed = constant(value, declared)
        except tensor_values.WrongKindError:
            return constant(value, None)  # its dtype may be set next, and the commit warns if it is not
        is_narrow_type = declared in elements.READ_AS and typed.tensor.dtype == declared
        if is_narrow_type and tensor_values.is_tensor(value):
            stored = attr_sets.store("value", typed, Blobs())
            self._narrowed[context.name, row.id] = _Narrowed(constant(value, None), stored)
        return typed

    def _note_stored_blob(self, context: EditContext, row: NodeRow, key: str, value: Stored) -> None:
        """Let the log name a large value by its digest, if the head's node has that value already."""
        if not isinstance(value, Large):
            return
        for committed in self._overlay.head.body(context.name).numbered([row.id]):
            if attr_sets.values_of(committed.attrs).get(key) == value:
                self._log.stored_blobs.add(value.digest)


def cannot_set(context: EditContext, node: str, key: str, cause: Exception) -> MutationError:
    """Return the error to raise for an attribute value that cannot be converted."""
    return context.refusal(f"attribute {key!r} of {node!r} cannot be set: {cause}", node)


def _constant_type(row: NodeRow) -> DType:
    """Return the type in a Const's `dtype` attribute."""
    stored = attr_sets.values_of(row.attrs).get("dtype")
    return DType(attr_sets.peek(stored).type).base


def _is_held_as_other_kind(current: Stored | None, value: Any) -> bool:
    """Return whether a malformed Const, whose value is not a tensor, is being given that same value again."""
    if current is None or attr_sets.peek(current).HasField("tensor"):
        return False
    try:
        return current == attr_sets.store("value", attr_values.from_python(value), Blobs())
    except _CONVERSION_ERRORS:
        return False
