"""AttrValue messages as Python values, and back."""

import numbers
from typing import Any

import numpy as np
from google.protobuf.message import Message

from gstore import proto
from gstore.errors import did_you_mean
from gstore.model import attr_sets, tensor, wire
from gstore.model.attr_sets import Large, ReadBlob, Stored
from gstore.model.tensor import Tensor
from gstore.values import DType, FunctionRef, Shape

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


def read(value: Stored, read_blob: ReadBlob) -> Any:
    """A stored value in Python terms. One that no Python value would write back exactly stays an AttrValue."""
    if isinstance(value, Large) and value.stub:
        digest = value.digest
        return Tensor(attr_sets.peek(value).tensor, lambda: proto.AttrValue.FromString(read_blob(digest)).tensor)
    message = attr_sets.without_weights(value, read_blob)
    plain = to_python(message)
    return plain if wire.canonical(from_python(plain)) == wire.canonical(message) else message


def to_python(value: proto.AttrValue) -> Any:
    field = value.WhichOneof("value")
    if field == "list":
        return [_item_to_python(name, item) for name in FIELDS.values() for item in getattr(value.list, name)]
    return _item_to_python(field, getattr(value, field)) if field and field != "placeholder" else value


def _item_to_python(field: str, item: Any) -> Any:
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


def is_message(value: object, name: str) -> bool:
    """Whether `value` is one of TensorFlow's messages, be it of our classes or of its own."""
    return isinstance(value, Message) and value.DESCRIPTOR.name == name


def from_python(value: Any, declared: str | None = None) -> proto.AttrValue:
    """Make an AttrValue, of the kind that an op declares ("float", "list(type)") or else of the value's own.

    Raises ValueError or TypeError for a value that does not fit.
    """
    if is_message(value, "AttrValue"):
        return proto.AttrValue.FromString(value.SerializeToString())
    if not (declared.startswith("list(") if declared else isinstance(value, list | tuple)):
        kind = declared or _kind_of(value)
        return proto.AttrValue(**{FIELDS[kind]: _item_from_python(kind, value)})
    if not isinstance(value, list | tuple | np.ndarray):
        raise TypeError(f"{value!r:.60} is not a list")
    kinds = [declared[5:-1] if declared else _kind_of(item) for item in value]
    items: dict[str, list[Any]] = {}
    for kind, item in zip(["float"] * len(kinds) if {*kinds} == {"int", "float"} else kinds, value, strict=True):
        items.setdefault(FIELDS[kind], []).append(_item_from_python(kind, item))
    return proto.AttrValue(list=proto.AttrValue.ListValue(**items))


_KINDS: list[tuple[Any, str]] = [
    (DType | np.dtype | type, "type"),
    (bool | np.bool_, "bool"),
    (numbers.Integral, "int"),
    (numbers.Real, "float"),
    (str | bytes, "string"),
    (Shape, "shape"),
    (Tensor | np.ndarray, "tensor"),
    (FunctionRef, "func"),
]


def _kind_of(value: object) -> str:
    for types, kind in _KINDS:
        if isinstance(value, types):
            return kind
    raise TypeError(f"an attribute cannot hold {value!r:.60}")


def _item_from_python(kind: str, value: Any) -> Any:
    match kind:
        case "type":
            return int(to_dtype(value))
        case "shape":
            return tensor.shape_to_proto(to_shape(value))
        case "tensor":
            return value.to_proto() if isinstance(value, Tensor) else tensor.from_array(to_array(value))
        case "func" if isinstance(value, str | FunctionRef):
            call = FunctionRef(value) if isinstance(value, str) else value
            return proto.NameAttrList(name=call.name, attr={key: from_python(v) for key, v in call.attrs.items()})
        case "bool" if _kind_of(value) == "int" and value in (0, 1):
            return bool(value)
        case "float" if _kind_of(value) in ("int", "float"):
            return float(value)
    if _kind_of(value) != kind:
        raise TypeError(f"{value!r:.60} is not of kind {kind}")
    return value.encode() if isinstance(value, str) else value.item() if isinstance(value, np.generic) else value


def to_dtype(value: Any) -> DType:
    """Accept a DType, its number, a name such as "float32" or "DT_FLOAT", or a NumPy or TensorFlow type."""
    value = getattr(value, "as_datatype_enum", value)
    if isinstance(value, str):
        name = value.upper().removeprefix("DT_")
        base = _TYPE_ALIASES.get(name.removesuffix("_REF"), name.removesuffix("_REF"))
        if base not in DType.__members__:
            raise ValueError(f"{value!r} is not a type{did_you_mean(value, map(str, DType))}")
        return DType[base].ref if name.endswith("_REF") else DType[base]
    if isinstance(value, np.dtype | type):
        return tensor.dtype_from_numpy(value)
    if isinstance(value, int) and not isinstance(value, bool):
        return DType(value)
    raise TypeError(f"{value!r:.60} is not a type")


def to_shape(value: Any) -> Shape:
    if value is None or isinstance(value, Shape):
        return value or Shape(None)
    if isinstance(value, list | tuple | np.ndarray) and all(
        d is None or (_kind_of(d) == "int" and -1 <= d < 2**63) for d in value
    ):
        return Shape(None if d is None else int(d) for d in value)
    raise TypeError(f"{value!r:.60} is not a shape, which is a list of sizes with None for an unknown one")


def to_array(value: Any, dtype: DType | None = None) -> np.ndarray[Any, Any]:
    """Plain numbers become `dtype`, or else float32 and int32 as in TensorFlow. NumPy values keep their type."""
    array = np.asarray(value)
    if isinstance(value, np.ndarray | np.generic) or array.dtype.kind not in "iuf":
        return array
    wanted = tensor.numpy_type(dtype) if dtype else None
    narrow = array.astype(wanted if wanted is not None else np.float32 if array.dtype.kind == "f" else np.int32)
    return narrow if narrow.dtype.kind in "fc" or np.array_equal(narrow, array) else array
