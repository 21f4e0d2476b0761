"""A node as named fields, which is how diff, blame and merge speak of it."""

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
    NAME = "name"
    OP = "op"
    DEVICE = "device"
    INPUT = "input"
    CONTROL = "control"
    ATTR = "attr"
    EXTRAS = "debug info and full type"


class NodeField(NamedTuple):
    """`str()` gives it as users read it, such as "input 0" or "attr T"."""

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
    """In the order of a NodeDef. That of the control inputs shows in an export."""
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
    """The inverse of `fields_of`, for a node without its inputs."""
    attrs = {}
    for field, value in fields.items():
        if field.kind is FieldKind.ATTR and not isinstance(value, str):
            attrs[str(field.key)] = value
    extras = fields.get(EXTRAS, b"")
    assert isinstance(extras, bytes)
    name, op, device = (str(fields[field]) for field in (NAME, OP, DEVICE))
    return row._replace(name=name, op=op, device=device, attrs=attr_sets.encode(attrs, extras))


def field_of(edge: Edge) -> NodeField:
    return NodeField(FieldKind.CONTROL, edge.src) if edge.is_control else NodeField(FieldKind.INPUT, edge.pos)


def shown(field: NodeField, value: Value) -> str:
    """A value as one line of text."""
    if isinstance(value, str):
        return value
    if field == EXTRAS:
        return "(present)"
    return summarise(value).text


def shown_in_full(field: NodeField, value: Value) -> str:
    """As `shown`, with what tells two tensors of one shape apart: a small one's values, and a large one's digest."""
    text = shown(field, value)
    if isinstance(value, attr_sets.Large):
        return f"{text} #{value.digest[:DIGITS_SHOWN]}"
    small = constants.small_value(value) if field.kind is FieldKind.ATTR and isinstance(value, bytes) else None
    return text if small is None else f"{text} {small}"
