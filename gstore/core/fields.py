"""A node as a set of named fields, which are the units that diff, blame and merge work with."""

from collections.abc import Iterable
from enum import Enum
from typing import NamedTuple

from gstore.core import attr_sets, constants
from gstore.core.attr_sets import Stored
from gstore.core.inputs import spell
from gstore.core.rows import Edge, NodeRow
from gstore.core.summaries import summarise

DIGITS_SHOWN = 8  # of a digest


class FieldKind(Enum):
    """The kinds of field that a node has. Each value is the word that users see."""

    NAME = "name"
    OP = "op"
    DEVICE = "device"
    INPUT = "input"
    CONTROL = "control"
    ATTR = "attr"
    EXTRAS = "debug info and full type"

    __hash__ = object.__hash__  # an Enum's own runs Python code, and fields are keys of many dicts


class NodeField(NamedTuple):
    """One field of a node. `str()` gives it as users read it, such as "input 0" or "attr T"."""

    kind: FieldKind
    key: str | int | None = None  # an input's position, a control input's name, or an attribute's key

    def __str__(self) -> str:
        return self.kind.value if self.key is None else f"{self.kind.value} {self.key}"


Value = str | Stored
NAME = NodeField(FieldKind.NAME)
OP = NodeField(FieldKind.OP)
DEVICE = NodeField(FieldKind.DEVICE)
EXTRAS = NodeField(FieldKind.EXTRAS)


def fields_of(row: NodeRow, inputs: Iterable[Edge] = (), in_function: bool = False) -> dict[NodeField, Value]:
    """Return a node's fields and their values, in the order of a NodeDef.

    Control inputs keep their order, since an export shows it.
    """
    fields: dict[NodeField, Value] = {NAME: row.name, OP: row.op, DEVICE: row.device}
    for edge in inputs:
        fields[field_of(edge)] = spell(*edge.input, in_function)
    values, extras = attr_sets.decode(row.attrs)
    for key, value in values.items():
        fields[NodeField(FieldKind.ATTR, key)] = value
    if extras:
        fields[EXTRAS] = extras
    return fields


def row_with(row: NodeRow, fields: dict[NodeField, Value]) -> NodeRow:
    """Return the row with its name, op, device and attributes taken from `fields`. Inputs are ignored."""
    attrs = {}
    for field, value in fields.items():
        if field.kind is FieldKind.ATTR and not isinstance(value, str):
            attrs[str(field.key)] = value
    extras = fields.get(EXTRAS, b"")
    assert isinstance(extras, bytes)
    name, op, device = (str(fields[field]) for field in (NAME, OP, DEVICE))
    return row._replace(name=name, op=op, device=device, attrs=attr_sets.encode(attrs, extras))


def field_of(edge: Edge) -> NodeField:
    """Return the field that an edge fills: a regular input by its position, or a control input by its source."""
    return NodeField(FieldKind.CONTROL, edge.src) if edge.is_control else NodeField(FieldKind.INPUT, edge.pos)


def shown(field: NodeField, value: Value) -> str:
    """Return a field's value as one line of text."""
    if isinstance(value, str):
        return value
    if field == EXTRAS:
        return "(present)"
    return summarise(value).text


def shown_in_full(field: NodeField, value: Value) -> str:
    """Return a field's value as one line of text that tells two tensors of one shape apart.

    A small tensor is followed by its values, and a large value by the start of its digest.
    """
    text = shown(field, value)
    if isinstance(value, attr_sets.Large):
        return f"{text} #{value.digest[:DIGITS_SHOWN]}"
    small = constants.small_value(value) if field.kind is FieldKind.ATTR and isinstance(value, bytes) else None
    return text if small is None else f"{text} {small}"
