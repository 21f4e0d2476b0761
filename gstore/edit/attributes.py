"""Turning the values that users give for attributes into stored ones."""

from typing import Any, NamedTuple

from gstore import proto
from gstore.core import attr_sets, attr_values, elements, limits, tensor_values, wire
from gstore.core.attr_sets import Large, Stored
from gstore.core.blobs import Blobs
from gstore.core.errors import MutationError
from gstore.core.rows import NodeRow
from gstore.core.values import DType
from gstore.edit.constants import constant, is_constant_value
from gstore.edit.context import EditContext
from gstore.edit.edit_log import EditLog
from gstore.edit.workspace import Workspace

_UNFIT = (ValueError, TypeError, OverflowError, RecursionError)


class _Narrowed(NamedTuple):
    """An array that a Const stored in its own type, such as float32 in bfloat16."""

    given: proto.AttrValue
    stored: Stored


class Attributes:
    """Converts the values of one mutation."""

    def __init__(self, workspace: Workspace, log: EditLog) -> None:
        self._overlay = workspace.overlay
        self._log = log
        self._narrowed: dict[tuple[str, int], _Narrowed] = {}  # by body and id

    def stored(self, context: EditContext, row: NodeRow, key: str, value: Any) -> Stored:
        """The stored form of a value. If the node holds that value already, it keeps the form that it has."""
        limits.checked_text(key, "attribute key", most=None)
        current = attr_sets.values_of(row.attrs).get(key)
        if is_constant_value(row.op, key, value) and not _is_held_as_other_kind(current, value):
            try:
                value = self._constant(context, row, value)
            except (ValueError, TypeError) as error:
                raise cannot_set(context, row.name, key, error) from None

        readings, problems = self._readings(context, row.op, key, value)
        if current is not None and current in readings:
            self._note_stored_blob(context, row, key, current)
            return current
        is_typo = problems and isinstance(value, str)  # text that is not the type or shape that it should name
        if is_typo or not readings:
            raise cannot_set(context, row.name, key, problems[0])
        return readings[0]

    def _readings(self, context: EditContext, op: str, key: str, value: Any) -> tuple[list[Stored], list[Exception]]:
        """Read a value as the kind that the op declares, and then as its own. Gives what fitted, and what did not."""
        declared_kind = None if wire.is_message(value, "AttrValue") else context.state.ops.declared_kind(op, key)
        kinds = [None] if declared_kind is None else [declared_kind, None]
        readings = []
        problems: list[Exception] = []
        for kind in kinds:
            try:
                readings.append(attr_sets.store(key, attr_values.from_python(value, kind), self._overlay.blobs))
            except _UNFIT as error:
                problems.append(error)
        return readings, problems

    def value_for_new_type(self, context: EditContext, row: NodeRow) -> proto.AttrValue | None:
        """The array that a Const was given in this mutation, if it was narrowed and the Const now has its type."""
        narrowed = self._narrowed.get((context.name, row.id))
        if narrowed is None or narrowed.stored != attr_sets.values_of(row.attrs).get("value"):
            return None
        return narrowed.given if narrowed.given.tensor.dtype == _constant_type(row) else None

    def _constant(self, context: EditContext, row: NodeRow, value: Any) -> proto.AttrValue:
        """A value as a tensor of the Const's type. An array that this narrows is noted for `value_for_new_type`."""
        declared = _constant_type(row)
        try:
            typed = constant(value, declared)
        except tensor_values.WrongKindError:
            return constant(value, None)  # its dtype may be set next, and the commit warns if it is not
        if declared in elements.READ_AS and typed.tensor.dtype == declared and tensor_values.is_tensor(value):
            stored = attr_sets.store("value", typed, Blobs())
            self._narrowed[context.name, row.id] = _Narrowed(constant(value, None), stored)
        return typed

    def _note_stored_blob(self, context: EditContext, row: NodeRow, key: str, value: Stored) -> None:
        """The log can name a large value by its digest if the head has it."""
        if not isinstance(value, Large):
            return
        for committed in self._overlay.head.body(context.name).numbered([row.id]):
            if attr_sets.values_of(committed.attrs).get(key) == value:
                self._log.stored_blobs.add(value.digest)


def cannot_set(context: EditContext, node: str, key: str, cause: Exception) -> MutationError:
    return context.refusal(f"attribute {key!r} of {node!r} cannot be set: {cause}", node)


def _constant_type(row: NodeRow) -> DType:
    return DType(attr_sets.peek(attr_sets.values_of(row.attrs).get("dtype")).type).base


def _is_held_as_other_kind(current: Stored | None, value: Any) -> bool:
    """Whether a malformed Const, whose value is no tensor, is being given that value again."""
    if current is None or attr_sets.peek(current).HasField("tensor"):
        return False
    try:
        return current == attr_sets.store("value", attr_values.from_python(value), Blobs())
    except _UNFIT:
        return False
