"""A node as named fields, which is how diff, blame and revert speak of it."""

from gstore.core import attr_sets, constants
from gstore.core.attr_sets import Stored
from gstore.core.rows import Edge, NodeRow
from gstore.core.summaries import summarise

ATTR = "attr "
Value = str | Stored


def row_fields(row: NodeRow) -> dict[str, Value]:
    attrs = {ATTR + key: value for key, value in attr_sets.values_of(row.attrs).items()}
    return {"name": row.name, "op": row.op, "device": row.device, **attrs}


def input_field(edge: Edge) -> str:
    return f"control {edge.src}" if edge.is_control else f"input {edge.pos}"


def small_value(value: Value | None) -> str | None:
    return None if value is None or isinstance(value, str) else constants.small_value(value)


def shown(value: Value) -> str:
    return value if isinstance(value, str) else summarise(value)[1]
