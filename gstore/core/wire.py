"""Protobuf's wire format, for the jobs where building real messages would cost too much or lose order."""

from collections.abc import Iterator
from functools import cache, lru_cache
from operator import attrgetter
from typing import Any, NamedTuple

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.descriptor import Descriptor
from google.protobuf.message import DecodeError, Message

from gstore.core.traversal import reachable

Buffer = bytes | memoryview

# A field starts with a tag, whose low three bits are its wire type. The rest is its number.
_TYPE_BITS = 3
_TYPE_MASK = 0b111
_VARINT = 0
_DELIMITED = 2
_FIXED_SIZES = {1: 8, 5: 4}  # in bytes, by wire type

# Each byte of a varint holds seven bits of the number, lowest first. Its top bit says that more bytes follow.
_DIGIT_BITS = 7
_DIGIT_MASK = 0x7F
_MORE = 0x80
_LONGEST_VARINT = 10
LONGEST_HEADER = 2 * _LONGEST_VARINT

# What parsing bad bytes raises. The last two come from protobuf in pure Python.
PARSE_ERRORS = (DecodeError, UnicodeDecodeError, RecursionError)


class WireField(NamedTuple):
    """One field of a serialised message. `whole` is all its bytes, including the tag."""

    number: int
    payload: memoryview | None  # None unless the field is length-delimited
    whole: memoryview


class WireExtent(NamedTuple):
    """A field's number, and the offsets at which its payload starts and ends.

    Only a length-delimited field has a payload.
    """

    number: int
    payload: int
    end: int
    is_delimited: bool


class Varint(NamedTuple):
    """A number that was read from a varint, and where the varint ends."""

    value: int
    end: int  # the offset after its last byte


class TakenFields(NamedTuple):
    """A message split in two: the payloads of one field, and the bytes of all other fields."""

    payloads: list[memoryview]
    rest: bytes


class _SortableField(NamedTuple):
    """A field's bytes, with the keys that put it in canonical order."""

    number: int
    map_key: bytes  # empty unless the field is an entry of a map
    data: bytes


def is_message(value: object, name: str) -> bool:
    """Return whether `value` is the TensorFlow message called `name`, of gstore's class or of TensorFlow's own."""
    return isinstance(value, Message) and value.DESCRIPTOR.name == name


def varint(number: int) -> bytes:
    """Encode a non-negative number as a varint."""
    data = bytearray()
    while number > _DIGIT_MASK:
        data.append(number & _DIGIT_MASK | _MORE)
        number >>= _DIGIT_BITS
    data.append(number)
    return bytes(data)


def read_varint(data: Buffer, start: int = 0) -> Varint:
    """Read the number at an offset. Raises DecodeError if it is cut off or too long.

    >>> read_varint(varint(300) + b"more")
    Varint(value=300, end=2)
    """
    return Varint(*_read_varint(data, start))


def _read_varint(data: Buffer, start: int) -> tuple[int, int]:
    """Return what `read_varint` does as a plain tuple, which is far quicker to make. Most numbers take one byte."""
    if start < len(data) and data[start] < _MORE:
        return data[start], start + 1
    value = 0
    for index, byte in enumerate(data[start : start + _LONGEST_VARINT]):
        value |= (byte & _DIGIT_MASK) << (_DIGIT_BITS * index)
        if byte < _MORE:
            return value, start + index + 1
    raise DecodeError("the data ends inside a number")


@lru_cache(maxsize=1024)
def header(number: int, size: int) -> bytes:
    """Return the tag and the length that precede `size` bytes of payload in a length-delimited field."""
    return varint(number << _TYPE_BITS | _DELIMITED) + varint(size)


def delimited(number: int, payload: Buffer) -> bytes:
    """Encode a length-delimited field."""
    return header(number, len(payload)) + payload


def extent(data: Buffer, start: int = 0) -> WireExtent:
    """Return the extent of the field at an offset. Only the field's first LONGEST_HEADER bytes are needed."""
    tag, at = _read_varint(data, start)
    number = tag >> _TYPE_BITS
    wire_type = tag & _TYPE_MASK
    if number == 0:
        raise DecodeError("there is no field 0")
    if wire_type == _DELIMITED:
        size, at = _read_varint(data, at)
        return WireExtent(number, at, at + size, is_delimited=True)
    if wire_type == _VARINT:
        _, end = _read_varint(data, at)
    elif wire_type in _FIXED_SIZES:
        end = at + _FIXED_SIZES[wire_type]
    else:
        raise DecodeError(f"there is no wire type {wire_type}")
    return WireExtent(number, end, end, is_delimited=False)


def fields(message: Buffer, *, cut_off_ok: bool = False) -> Iterator[WireField]:
    """Yield the top-level fields of a message, without copying them. Raises DecodeError for malformed bytes."""
    data = memoryview(message)
    start = 0
    while start < len(data):
        number, payload, end, is_delimited = extent(data, start)
        if end > len(data) and not cut_off_ok:
            raise DecodeError("the data ends inside a field")
        yield WireField(number, data[payload:end] if is_delimited else None, data[start:end])
        start = end


def take(message: Buffer, number: int) -> TakenFields:
    """Split a message into the payloads of one field and everything else."""
    payloads = []
    rest = []
    for field in fields(message):
        if field.number == number and field.payload is not None:
            payloads.append(field.payload)
        else:
            rest.append(field.whole)
    return TakenFields(payloads, b"".join(rest))


def canonical(message: Message) -> bytes:
    """Serialise with every map sorted, so that equal messages give equal bytes under any protobuf runtime."""
    return _sorted_maps(message.SerializeToString(), message.DESCRIPTOR)


def _sorted_maps(data: Buffer, descriptor: Any) -> bytes:
    """Return a serialised message with its fields sorted by number and its map entries by key, at every depth."""
    nested = _fields_with_maps(descriptor)
    sortable = []
    for number, payload, whole in fields(data):
        if payload is None or number not in nested:
            sortable.append(_SortableField(number, b"", bytes(whole)))
            continue
        if len(payload) <= _RECURRING_BYTES:
            inner = _sorted_small_maps(bytes(payload), nested[number])
        else:
            inner = _sorted_maps(payload, nested[number])
        map_key = b""
        if inner and _is_map_entry(nested[number]):
            map_key = bytes(next(fields(inner)).whole)
        sortable.append(_SortableField(number, map_key, delimited(number, inner)))
    sortable.sort(key=attrgetter("number", "map_key"))  # stable, so a repeated field keeps its order
    return b"".join(field.data for field in sortable)


_RECURRING_BYTES = 256  # attributes and specs this small come again and again
_sorted_small_maps = lru_cache(maxsize=4096)(_sorted_maps)


@cache
def _fields_with_maps(descriptor: Descriptor) -> dict[int, Descriptor]:
    """Return the message type of each field that has a map somewhere inside it, by the field's number."""
    messages = {field.number: field.message_type for field in descriptor.fields if field.message_type}
    return {number: message for number, message in messages.items() if _holds_map(message)}


def _holds_map(descriptor: Descriptor) -> bool:
    """Return whether a message type is a map entry, or contains one at any depth."""
    return any(map(_is_map_entry, reachable([descriptor], _field_types)))


@cache
def _is_map_entry(descriptor: Descriptor) -> bool:
    """Return whether a message type is the entry of a map."""
    return bool(descriptor.GetOptions().map_entry)


def _field_types(descriptor: Descriptor) -> list[Descriptor]:
    """Return the types of a message's fields that are themselves messages."""
    return [field.message_type for field in descriptor.fields if field.message_type]


def shallow_types(**messages: dict[int, str]) -> list[Any]:
    """Make message classes that parse a few fields and keep the rest as untouched bytes.

    A field is written "TYPE name" or "repeated TYPE name"; TYPE is a scalar or one of these messages.
    """
    spec = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name="shallow.proto", package="shallow", syntax="proto3")
    for name, declarations in messages.items():
        message = file.message_type.add(name=name)
        for number, declaration in declarations.items():
            *repeated, kind, field_name = declaration.split()
            field = message.field.add(name=field_name, number=number)
            field.label = spec.LABEL_REPEATED if repeated else spec.LABEL_OPTIONAL
            if kind in messages:
                field.type = spec.TYPE_MESSAGE
                field.type_name = f".shallow.{kind}"
            else:
                field.type = spec.Type.Value(f"TYPE_{kind.upper()}")
    pool = descriptor_pool.DescriptorPool()
    pool.AddSerializedFile(file.SerializeToString())
    return [message_factory.GetMessageClass(pool.FindMessageTypeByName(f"shallow.{name}")) for name in messages]
