"""AttrValue messages as Python values, and back."""

import numbers
from functools import cache
from typing import Any

from gstore import proto
from gstore.core import attr_sets, elements, tensor, tensor_values, wire
from gstore.core.attr_sets import Large, ReadBlob, Stored
from gstore.core.errors import did_you_mean
from gstore.core.system.lazy import np
from gstore.core.tensor import Tensor
from gstore.core.values import DType, FunctionRef

# An op definition's name for each kind of value, and the AttrValue field that holds it.
FIELDS = {
    "string": "s",
    "int": "i",
    "float": "f",
    "bool": "b",
    "type": "type",
    "shape": "shape",
    "tensor": "tensor",
    "func": "func",
}
_TYPE_ALIASES = {"FLOAT16": "HALF", "FLOAT32": "FLOAT", "FLOAT64": "DOUBLE"}
_TYPE_NUMBERS = range(-(2**31), 2**31)  # what a protobuf enum holds


def read(value: Stored, read_blob: ReadBlob) -> Any:
    """Return a stored attribute as a Python value, or as an AttrValue if no Python value would write back exactly."""
    if isinstance(value, Large) and value.stub:
        digest = value.digest
        return Tensor(attr_sets.peek(value).tensor, lambda: proto.AttrValue.FromString(read_blob(digest)).tensor)
    message = attr_sets.without_weights(value, read_blob)
    plain = to_python(message)
    written = from_python(plain)
    is_exact = written.SerializeToString() == value or wire.canonical(written) == wire.canonical(message)
    return plain if is_exact else message


def to_python(value: proto.AttrValue) -> Any:
    """Convert an AttrValue to a Python value. An empty value or a placeholder stays an AttrValue."""
    field = value.WhichOneof("value")
    if field == "list":
        return [_item_to_python(name, item) for name in FIELDS.values() for item in getattr(value.list, name)]
    if field is None or field == "placeholder":
        return value
    return _item_to_python(field, getattr(value, field))


def _item_to_python(field: str, item: Any) -> Any:
    """Convert one scalar or list item, which the AttrValue holds in `field`, to a Python value."""
    match field:
        case "type":
            return DType(item)
        case "shape":
            return tensor.shape_from_proto(item)
        case "tensor":
            return Tensor(item, lambda: proto.TensorProto.FromString(item.SerializeToString()))
        case "func":
            return FunctionRef(item.name, {key: to_python(item.attr[key]) for key in sorted(item.attr)})
    return item


def from_python(value: Any, declared: str | None = None) -> proto.AttrValue:
    """Make an AttrValue, of the kind that an op declares ("float", "list(type)") or else of the value's own.

    Raises ValueError or TypeError for a value that does not fit.
    """
    if wire.is_message(value, "AttrValue"):
        return proto.AttrValue.FromString(value.SerializeToString())
    is_list = declared.startswith("list(") if declared else isinstance(value, list | tuple)
    if not is_list:
        kind = declared or _kind_of(value)
        return proto.AttrValue(**{FIELDS[kind]: _item_from_python(kind, value)})
    if not isinstance(value, list | tuple | np.ndarray):
        raise TypeError(f"{value!r:.60} is not a list")
    if declared:
        item_kind = declared.removeprefix("list(").removesuffix(")")
        kinds = [item_kind] * len(value)
    else:
        kinds = _kinds_of_list(value)
    items: dict[str, list[Any]] = {}
    for kind, item in zip(kinds, value, strict=True):
        items.setdefault(FIELDS[kind], []).append(_item_from_python(kind, item))
    return proto.AttrValue(list=proto.AttrValue.ListValue(**items))


def _kinds_of_list(items: Any) -> list[str]:
    """Return the kind of each item of a list. Ints among floats count as floats.

    Raises TypeError if a ListValue could not keep the items in their order.
    """
    kinds = [_kind_of(item) for item in items]
    if set(kinds) == {"int", "float"}:
        return ["float"] * len(kinds)
    if kinds != sorted(kinds, key=list(FIELDS).index):  # a ListValue keeps each kind apart
        raise TypeError(f"{items!r:.60} mixes {' and '.join(dict.fromkeys(kinds))}, whose order a list cannot keep")
    return kinds


@cache
def _kinds_by_type() -> list[tuple[Any, str]]:
    """Return Python's and NumPy's types with the attribute kind that suits each, in the order to try them."""
    return [
        (DType | np.dtype | type, "type"),
        (bool | np.bool_, "bool"),
        (numbers.Integral, "int"),
        (numbers.Real, "float"),
        (str | bytes, "string"),
        (FunctionRef, "func"),
    ]


def _kind_of(value: object) -> str:
    """Return the attribute kind, such as "int" or "shape", that suits a Python value. Raises TypeError if none does."""
    for types, kind in _kinds_by_type():
        if isinstance(value, types):
            return kind
    if hasattr(value, "as_datatype_enum"):
        return "type"
    if tensor.is_shape(value):
        return "shape"
    if tensor_values.is_tensor(value):
        return "tensor"
    raise TypeError(f"an attribute cannot hold {value!r:.60}")


def _item_from_python(kind: str, value: Any) -> Any:
    """Convert one scalar or list item to what an AttrValue holds for `kind`. Raises if it is of another kind."""
    match kind:
        case "type":
            return int(to_dtype(value))
        case "shape" if wire.is_message(value, "TensorShapeProto"):  # whose dimensions may have names
            return proto.TensorShapeProto.FromString(value.SerializeToString())
        case "shape":
            return tensor.shape_to_proto(tensor.to_shape(value))
        case "tensor":
            return tensor_values.to_proto(value)
        case "func" if isinstance(value, str | FunctionRef):
            call = FunctionRef(value) if isinstance(value, str) else value
            attrs = {key: from_python(inner) for key, inner in call.attrs.items()}
            return proto.NameAttrList(name=call.name, attr=attrs)
        case "string" if isinstance(value, str | bytes):
            return tensor_values.to_bytes(value)
    plain = value.item() if isinstance(value, np.generic) else value
    if kind == "bool" and _kind_of(plain) == "int" and plain in (0, 1):
        return bool(plain)
    if kind == "float" and _kind_of(plain) in ("int", "float"):
        return elements.to_float32(plain)
    if _kind_of(plain) != kind:
        raise TypeError(f"{value!r:.60} is not of kind {kind}")
    return plain


def to_dtype(value: Any) -> DType:
    """Convert a DType, its number, a name such as "float32" or "DT_FLOAT", or a NumPy or TensorFlow type to a DType."""
    value = getattr(value, "as_datatype_enum", value)
    if isinstance(value, str):
        name = value.upper().removeprefix("DT_")
        base = name.removesuffix("_REF")
        base = _TYPE_ALIASES.get(base, base)
        if base not in DType.__members__:
            raise ValueError(f"{value!r} is not a type{did_you_mean(value, map(str, DType))}")
        return DType[base].ref if name.endswith("_REF") else DType[base]
    if isinstance(value, np.dtype | type):
        return elements.dtype_from_numpy(value)
    if isinstance(value, int) and not isinstance(value, bool):
        if int(value) not in _TYPE_NUMBERS:
            raise ValueError("a type's number must fit in 32 bits")
        return DType(value)
    raise TypeError(f"{value!r:.60} is not a type")
