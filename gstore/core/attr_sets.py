"""The stored form of everything in a NodeDef besides its name, op, inputs and device.

An attribute set is the NodeDef's own wire bytes with the attributes in key order, so that equal sets have equal
bytes and an export can copy them. A large value is moved to a blob, and is listed first under field 1 instead.
"""

from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache
from typing import NamedTuple

from gstore import proto
from gstore.core import limits, wire
from gstore.core.blobs import Blobs
from gstore.core.rows import NodeRow
from gstore.proto import exact

LARGE_BYTES = 512
_MOST_LAZY_STUB_BYTES = 4096  # see Blobs.stubs
_ALWAYS_INLINE = ("_class", "frame_name")  # validation and frames read these, and should not need blobs
_LARGE_TAG = b"\x0a"  # what field 1 starts with
COLOCATION_PREFIX = b"loc:@"

_Entry, _Set = wire.shallow_types(
    Entry={1: "string key", 2: "bytes value", 3: "string digest", 4: "int64 size"},
    Set={1: "repeated Entry large", 5: "repeated Entry inline"},
)
_ENTRY_VALUE = 2
_INLINE = 5


class Large(NamedTuple):
    """An AttrValue that is stored in a blob. For a tensor, `stub` is the AttrValue with only its type and shape."""

    digest: str
    size: int
    stub: bytes


Stored = bytes | Large
ReadBlob = Callable[[str], bytes]


class AttrSet(NamedTuple):
    """A decoded attribute set: each attribute's stored value by key, and the NodeDef's remaining bytes."""

    values: Mapping[str, Stored]
    extras: bytes = b""  # debug info, full type and unknown fields


def decode(data: bytes) -> AttrSet:
    """Split an attribute set into its values, in key order, and its extras."""
    message = _Set.FromString(data)
    values: dict[str, Stored] = {entry.key: entry.value for entry in message.inline}
    message.ClearField("inline")
    if has_large(data):
        values |= {entry.key: Large(entry.digest, entry.size, entry.value) for entry in message.large}
        values = dict(sorted(values.items()))
        message.ClearField("large")
    return AttrSet(values, message.SerializeToString())


@lru_cache(maxsize=4096)
def values_of(data: bytes) -> Mapping[str, Stored]:
    """Return an attribute set's values by key. The mapping is cached and shared, so it must not be changed."""
    return decode(data).values


def encode(values: Mapping[str, Stored], extras: bytes = b"") -> bytes:
    """Return the attribute set that holds these values and extras."""
    message = _Set()
    for key in sorted(values):
        value = values[key]
        if isinstance(value, Large):
            message.large.add(key=key, value=value.stub, digest=value.digest, size=value.size)
        else:
            message.inline.add(key=key, value=value)
    data: bytes = message.SerializeToString()
    return data + extras


def has_large(data: bytes) -> bool:
    """Return whether an attribute set has a value that is stored in a blob."""
    return data.startswith(_LARGE_TAG)


def large_values(data: bytes) -> list[Large]:
    """Return the values of an attribute set that are stored in blobs."""
    if not has_large(data):
        return []
    return [value for value in decode(data).values.values() if isinstance(value, Large)]


def total_size(sets: Iterable[bytes], key: str) -> int:
    """Return the total size in bytes of one attribute's values across many attribute sets.

    The sets are joined and parsed as one message, which is far faster than parsing each.
    """
    message = _Set.FromString(b"".join(sets))
    inline = sum(len(entry.value) for entry in message.inline if entry.key == key)
    return inline + sum(int(entry.size) for entry in message.large if entry.key == key)


def store(key: str, value: proto.AttrValue, blobs: Blobs) -> Stored:
    """Return the stored form of one attribute value. The bytes of a large value are added to `blobs`."""
    if _names_functions(value):
        _check_depth(key, value)
        data = wire.canonical(value)
    else:
        data = value.SerializeToString()
    digest = blobs.stubs.get(data) if len(data) <= _MOST_LAZY_STUB_BYTES else None
    if len(data) <= LARGE_BYTES or key in _ALWAYS_INLINE:
        return blobs.read(digest) if digest else data
    stub = proto.AttrValue()
    if value.HasField("tensor"):
        stub.tensor.dtype = value.tensor.dtype
        stub.tensor.tensor_shape.SetInParent()
        stub.tensor.tensor_shape.MergeFromString(value.tensor.tensor_shape.SerializeToString())
    digest = digest or blobs.add(data)
    return Large(digest, blobs.size(digest), stub.SerializeToString())


def _names_functions(value: proto.AttrValue) -> bool:
    """Return whether a value refers to functions. Only such values nest, and hold maps that need sorting."""
    kind = value.WhichOneof("value")
    return kind == "func" or (kind == "list" and bool(value.list.func))


def _check_depth(key: str, value: proto.AttrValue) -> None:
    """Raise if a value nests function references deeper than the limit."""
    level = [value]
    for _ in range(limits.ATTRIBUTE_DEPTH):
        calls = [call for outer in level for call in named_functions(outer)]
        level = [inner for call in calls for inner in call.attr.values()]
    if any(map(_names_functions, level)):
        raise limits.exceeded(f"attribute {key!r} nests functions more than {limits.ATTRIBUTE_DEPTH} deep")


def from_wire(rest: bytes, blobs: Blobs) -> bytes:
    """Return the attribute set for the bytes of a NodeDef that has no name, op, inputs or device."""
    if _is_canonical(rest):
        return rest
    node = exact.message_type("NodeDef").FromString(rest)
    attrs = node.attr
    values = {key: store(key, attrs[key], blobs) for key in attrs}
    node.ClearField("attr")
    return encode(values, node.SerializeToString())


def _is_canonical(rest: bytes) -> bool:
    """Return whether a NodeDef's bytes are certainly in the stored form already, as those of most nodes are."""
    if len(rest) > LARGE_BYTES:
        return False
    message = _Set.FromString(rest)
    previous_key = ""
    for entry in message.inline:
        key = entry.key
        has_foreign_fields = entry.digest or entry.size
        if key <= previous_key or has_foreign_fields or not is_canonical_value(entry.value):
            return False
        previous_key = key
    message.DiscardUnknownFields()
    return bool(message.SerializeToString() == rest)


@lru_cache(maxsize=1024)
def is_canonical_value(data: bytes) -> bool:
    """Return whether an AttrValue's bytes need no rewriting: it names no function, and reserialises the same."""
    value = exact.message_type("AttrValue").FromString(data)
    return not _names_functions(value) and value.SerializeToString() == data


def to_wire(data: bytes, read_blob: ReadBlob) -> bytes:
    """Return an attribute set as NodeDef bytes, with its large values read in. This is the inverse of `from_wire`."""
    if not has_large(data):
        return data
    return b"".join(value_bytes(chunk, read_blob) for chunk in wire_chunks(data))


def wire_chunks(data: bytes) -> list[Stored]:
    """Return the chunks that `to_wire` joins, with each large value still unread."""
    values, extras = decode(data)
    chunks: list[Stored] = []
    for key, value in values.items():
        size = size_of(value)
        opening = _Entry(key=key).SerializeToString()
        if size:
            opening += wire.header(_ENTRY_VALUE, size)
        chunks += [wire.header(_INLINE, len(opening) + size) + opening, value]
    return [*chunks, extras]


def size_of(value: Stored) -> int:
    """Return the size in bytes of a stored value's AttrValue."""
    return value.size if isinstance(value, Large) else len(value)


def value_bytes(value: Stored, read_blob: ReadBlob) -> bytes:
    """Return a stored value as a serialised AttrValue, reading its blob if it has one."""
    return read_blob(value.digest) if isinstance(value, Large) else value


def read(value: Stored, read_blob: ReadBlob) -> proto.AttrValue:
    """Return a stored value as a whole AttrValue, reading its blob if it has one."""
    return proto.AttrValue.FromString(value_bytes(value, read_blob))


def const_tensor(row: NodeRow, read_blob: ReadBlob) -> proto.TensorProto:
    """Return a Const's tensor, with its values. It is empty if the node has none."""
    return read(values_of(row.attrs).get("value", b""), read_blob).tensor


def peek(value: Stored | None) -> proto.AttrValue:
    """Return as much of a value as is known without reading a blob. An absent value gives an empty message."""
    if isinstance(value, Large):
        return proto.AttrValue.FromString(value.stub)
    return proto.AttrValue.FromString(value or b"")


def peek_at(data: bytes, key: str) -> proto.AttrValue:
    """Return one value of an attribute set, as `peek` does."""
    return peek(values_of(data).get(key))


def without_weights(value: Stored, read_blob: ReadBlob) -> proto.AttrValue:
    """Return the whole value, except that a large tensor has only its type and shape."""
    if isinstance(value, Large) and not value.stub:
        return proto.AttrValue.FromString(read_blob(value.digest))
    return peek(value)


def colocations(data: bytes) -> set[str]:
    """Return the names of the nodes that an attribute set's `_class` asks its node to be placed with."""
    if COLOCATION_PREFIX not in data:
        return set()
    entries = peek(values_of(data).get("_class")).list.s
    return {name for name in map(colocated_name, entries) if name is not None}


def colocated_name(entry: bytes) -> str | None:
    """Return the name of the node in an entry of `_class`, or None if the entry names no node."""
    if not entry.startswith(COLOCATION_PREFIX):
        return None
    name = entry.removeprefix(COLOCATION_PREFIX).decode(errors="surrogateescape")
    return None if limits.text_problem(name) else name


def with_attrs(row: NodeRow, changes: Mapping[str, Stored | None]) -> NodeRow:
    """Return the row with the given attributes set. A value of None removes its attribute."""
    values, extras = decode(row.attrs)
    merged = {key: value for key, value in {**values, **changes}.items() if value is not None}
    return row._replace(attrs=encode(merged, extras))


def named_functions(value: proto.AttrValue) -> list[proto.NameAttrList]:
    """Return the function references that an attribute holds directly: its own, or those in its list."""
    return [value.func] if value.HasField("func") else list(value.list.func)
