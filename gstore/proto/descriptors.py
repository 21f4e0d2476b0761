"""The definitions of TensorFlow's messages."""

import gzip
from pathlib import Path

from google.protobuf import descriptor_pb2


def files() -> list[descriptor_pb2.FileDescriptorProto]:
    """Fresh copies, each after those that it imports."""
    data = gzip.decompress(Path(__file__).with_name("messages.pb.gz").read_bytes())
    return list(descriptor_pb2.FileDescriptorSet.FromString(data).file)
