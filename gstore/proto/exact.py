"""TensorFlow's messages with each float held as its bits, for taking a file apart without changing it.

The wire format is the same. With real floats, protobuf in pure Python would give every NaN one sign and payload.
"""

from functools import cache
from typing import Any

from google.protobuf import descriptor_pb2, message_factory

from gstore.proto import descriptors

_Field = descriptor_pb2.FieldDescriptorProto
_AS_BITS = {_Field.TYPE_FLOAT: _Field.TYPE_FIXED32, _Field.TYPE_DOUBLE: _Field.TYPE_FIXED64}


@cache
def _pool() -> Any:
    """Return the descriptor pool in which every float and double field is a fixed-width integer."""
    files = descriptors.files()
    for file in files:
        for message in file.message_type:
            _hold_floats_as_bits(message)
    return descriptors.pool_of(files)


def _hold_floats_as_bits(message: descriptor_pb2.DescriptorProto) -> None:
    """Retype the float and double fields of a message and its nested messages as integers of the same width."""
    for field in message.field:
        field.type = _AS_BITS.get(field.type, field.type)
    for nested in message.nested_type:
        _hold_floats_as_bits(nested)


@cache
def message_type(name: str) -> Any:
    """Return the class of the TensorFlow message called `name`, with its floats held as bits."""
    return message_factory.GetMessageClass(_pool().FindMessageTypeByName(f"tensorflow.{name}"))
