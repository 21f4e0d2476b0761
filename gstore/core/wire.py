"""Protobuf's wire format, for the jobs where building real messages would cost too much or lose order."""

from collections.abc import Iterator
from functools import cache
from typing import Any, NamedTuple

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.descriptor import Descriptor
from google.protobuf.message import DecodeError, Message

Buffer = bytes | memoryview
_FIXED_SIZES = {1: 8, 5: 4}
_VARINT, _DELIMITED = 0, 2
# What parsing bad bytes raises. The last two come from protobuf in pure Python.
PARSE_ERRORS = (DecodeError, UnicodeDecodeError, RecursionError)


class Field(NamedTuple):
    number: int
    payload: memoryview | None  # None unless the field is length-delimited
    whole: memoryview


def is_message(value: object, name: str) -> bool:
    """Whether `value` is one of TensorFlow's messages, be it of our classes or of its own."""
    return isinstance(value, Message) and value.DESCRIPTOR.name == name


def varint(number: int) -> bytes:
    out = bytearray()
    while number > 0x7F:
        out.append(number & 0x7F | 0x80)
        number >>= 7
    out.append(number)
    return bytes(out)


def header(number: int, size: int) -> bytes:
    """What precedes `size` bytes of payload in a length-delimited field."""
    return varint(number << 3 | _DELIMITED) + varint(size)


def delimited(number: int, payload: Buffer) -> bytes:
    return header(number, len(payload)) + payload


def _read_varint(data: memoryview, at: int) -> tuple[int, int]:
    number = 0
    for count, byte in enumerate(data[at : at + 10]):
        number |= (byte & 0x7F) << 7 * count
        if byte < 0x80:
            return number, at + count + 1
    raise DecodeError("the data ends inside a number")


def fields(message: Buffer, *, cut_off_ok: bool = False) -> Iterator[Field]:
    """The top-level fields of a message, without copying them."""
    data, start = memoryview(message), 0
    while start < len(data):
        tag, at = _read_varint(data, start)
        payload, wire_type = None, tag & 7
        if wire_type == _DELIMITED:
            size, at = _read_varint(data, at)
            end = at + size
            payload = data[at:end]
        elif wire_type == _VARINT:
            _, end = _read_varint(data, at)
        elif wire_type in _FIXED_SIZES:
            end = at + _FIXED_SIZES[wire_type]
        else:
            raise DecodeError(f"there is no wire type {wire_type}")
        if tag < 8 or (end > len(data) and not cut_off_ok):
            raise DecodeError("the data ends inside a field")
        yield Field(tag >> 3, payload, data[start:end])
        start = end


def take(message: Buffer, number: int) -> tuple[list[memoryview], bytes]:
    """Split a message into the payloads of one field and everything else."""
    taken, rest = [], []
    for field in fields(message):
        if field.number == number and field.payload is not None:
            taken.append(field.payload)
        else:
            rest.append(field.whole)
    return taken, b"".join(rest)


def canonical(message: Message) -> bytes:
    """Serialise with every map sorted, so that equal messages give equal bytes under any protobuf runtime."""
    return _sorted_maps(message.SerializeToString(), message.DESCRIPTOR)


def _sorted_maps(data: Buffer, descriptor: Any) -> bytes:
    nested, pieces = _fields_with_maps(descriptor), []
    for number, payload, whole in fields(data):
        if payload is None or number not in nested:
            pieces.append((number, b"", bytes(whole)))
            continue
        inner = _sorted_maps(payload, nested[number])
        key = bytes(next(fields(inner)).whole) if inner and nested[number].GetOptions().map_entry else b""
        pieces.append((number, key, delimited(number, inner)))
    pieces.sort(key=lambda piece: piece[:2])
    return b"".join(piece[2] for piece in pieces)


@cache
def _fields_with_maps(descriptor: Descriptor) -> dict[int, Descriptor]:
    return {f.number: f.message_type for f in descriptor.fields if f.message_type and _holds_map(f.message_type)}


def _holds_map(descriptor: Descriptor) -> bool:
    found = [descriptor]
    for message in found:
        found += {f.message_type for f in message.fields if f.message_type} - set(found)
    return any(message.GetOptions().map_entry for message in found)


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
                field.type, field.type_name = spec.TYPE_MESSAGE, f".shallow.{kind}"
            else:
                field.type = spec.Type.Value(f"TYPE_{kind.upper()}")
    pool = descriptor_pool.DescriptorPool()
    pool.AddSerializedFile(file.SerializeToString())
    return [message_factory.GetMessageClass(pool.FindMessageTypeByName(f"shallow.{name}")) for name in messages]
