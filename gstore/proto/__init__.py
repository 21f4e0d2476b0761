"""TensorFlow's protobuf messages, in a private descriptor pool so that any TensorFlow can share the process.

These classes are not TensorFlow's own. Cross over with bytes, through `SerializeToString` and `FromString`.
"""

import gzip
from pathlib import Path

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

__all__ = ["AttrValue", "GraphDef", "MetaGraphDef", "NodeDef", "SavedModel"]

_pool = descriptor_pool.DescriptorPool()
_files = gzip.decompress(Path(__file__).with_name("messages.pb.gz").read_bytes())
for _file in descriptor_pb2.FileDescriptorSet.FromString(_files).file:
    _pool.AddSerializedFile(_file.SerializeToString())


def __getattr__(name):
    try:
        descriptor = _pool.FindMessageTypeByName(f"tensorflow.{name}")
    except KeyError:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}") from None
    return globals().setdefault(name, message_factory.GetMessageClass(descriptor))
