"""TensorFlow's messages with each float held as its bits, for taking a file apart without changing it.

The wire format is the same. With real floats, protobuf in pure Python would give every NaN one sign and payload.
"""

from functools import cache
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

from gstore.proto import descriptors

_Field = descriptor_pb2.FieldDescriptorProto
_AS_BITS = {_Field.TYPE_FLOAT: _Field.TYPE_FIXED32, _Field.TYPE_DOUBLE: _Field.TYPE_FIXED64}


@cache
def _pool() -> Any:
    pool = descriptor_pool.DescriptorPool()
    for file in descriptors.files():
        messages = list(file.message_type)
        while messages:
            message = messages.pop()
            messages += message.nested_type
            for field in message.field:
                field.type = _AS_BITS.get(field.type, field.type)
        pool.AddSerializedFile(file.SerializeToString())
    return pool


@cache
def message_type(name: str) -> Any:
    return message_factory.GetMessageClass(_pool().FindMessageTypeByName(f"tensorflow.{name}"))
