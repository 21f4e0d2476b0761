"""The definitions of TensorFlow's messages."""

import gzip
from pathlib import Path
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool


def files() -> list[descriptor_pb2.FileDescriptorProto]:
    """Read fresh copies of the .proto files, each after those that it imports."""
    data = gzip.decompress(Path(__file__).with_name("messages.pb.gz").read_bytes())
    return list(descriptor_pb2.FileDescriptorSet.FromString(data).file)


def pool_of(definitions: list[descriptor_pb2.FileDescriptorProto]) -> Any:
    """Return a new descriptor pool that holds just these files."""
    pool = descriptor_pool.DescriptorPool()
    for file in definitions:
        pool.AddSerializedFile(file.SerializeToString())
    return pool
