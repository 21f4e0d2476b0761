"""An attribute value as one short line. Stores keep these for `v_attrs`, so the wording is part of the format."""

import struct
from functools import lru_cache
from typing import Any, NamedTuple

from gstore import proto
from gstore.core import attr_sets, wire
from gstore.core.attr_sets import Large, Stored
from gstore.core.attr_values import FIELDS
from gstore.core.values import DType

_LARGEST_FLOAT32 = 3.4028235e38
_KINDS = {field: kind for kind, field in FIELDS.items()}
# Most distinct values are constants, and most constants share their type and shape.
_, _Value = wire.shallow_types(Tensor={1: "int32 dtype", 2: "bytes shape"}, Value={8: "Tensor tensor"})


class ValueSummary(NamedTuple):
    """An attribute value's kind, such as "int" or "list", and its text."""

    kind: str
    text: str


def summarise(value: Stored) -> ValueSummary:
    """Return the kind and the one-line text of a stored value. A tensor shows only its type and shape."""
    data = value.stub if isinstance(value, Large) else value
    tensor = _Value.FromString(data).tensor
    if tensor.dtype:
        return ValueSummary("tensor", _tensor(tensor.dtype, tensor.shape))
    message = attr_sets.peek(value)
    field = message.WhichOneof("value")
    if field is None and isinstance(value, Large):
        return ValueSummary("large", f"({value.size} bytes)")
    if field is None:
        return ValueSummary("none", "")
    if field == "list":
        items = (_item(name, item) for name in FIELDS.values() for item in getattr(message.list, name))
        return ValueSummary("list", f"[{', '.join(items)}]")
    return ValueSummary(_KINDS.get(field, field), _item(field, getattr(message, field)))


@lru_cache(maxsize=1024)
def _tensor(dtype: int, shape: bytes) -> str:
    """Return the text for a tensor of this type and serialised shape, such as "float[2,3]"."""
    return _item("type", dtype) + _item("shape", proto.TensorShapeProto.FromString(shape))


def _item(field: str, item: Any) -> str:
    """Return the text for one scalar or list item, which the AttrValue holds in `field`."""
    match field:
        case "s":
            return storable(item.decode(errors="backslashreplace"))
        case "f":
            return _shortest_float32(item)
        case "b":
            return "true" if item else "false"
        case "type":
            return str(DType(item))
        case "shape":
            sizes = ["?" if dim.size == -1 else str(dim.size) for dim in item.dim]
            return "[*]" if item.unknown_rank else f"[{','.join(sizes)}]"
        case "tensor":
            return _tensor(item.dtype, item.tensor_shape.SerializeToString())
        case "func":
            return storable(item.name)
    return storable(str(item))


def storable(text: str) -> str:
    """Return the text with its NULs escaped, since PostgreSQL's text cannot hold them."""
    return text.replace("\0", "\\x00")


def _shortest_float32(number: float) -> str:
    """Return short decimal text that reads back as the same float32."""
    for digits in range(6, 9):
        rounded = float(f"{number:.{digits}g}")
        if abs(rounded) <= _LARGEST_FLOAT32 and struct.pack("<f", rounded) == struct.pack("<f", number):
            return repr(rounded)
    return repr(float(f"{number:.9g}"))
