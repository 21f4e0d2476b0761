#!/usr/bin/env python3
"""Refresh gstore's copy of TensorFlow's message types, op definitions and CPU kernels.

Run it with tensorflow-cpu installed, then commit what it changes under gstore/proto and gstore/tf/ops.
"""

import gzip
import keyword
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import tensorflow as tf
from google.protobuf import descriptor_pb2
from google.protobuf.descriptor import Descriptor, FieldDescriptor, FileDescriptor
from google.protobuf.message import Message
from tensorflow.core.framework import kernel_def_pb2, op_def_pb2, variable_pb2
from tensorflow.core.protobuf import control_flow_pb2, queue_runner_pb2, saved_model_pb2, tensor_bundle_pb2
from tensorflow.python.client import pywrap_tf_session
from tensorflow.python.framework import kernels

PACKAGE = Path(__file__).resolve().parent.parent / "gstore"
ROOTS = [saved_model_pb2, variable_pb2, control_flow_pb2, queue_runner_pb2, kernel_def_pb2, tensor_bundle_pb2]
CREDIT = f"Extracted from TensorFlow {tf.__version__}. Copyright The TensorFlow Authors, Apache License 2.0."
STUB_HEADER = f"""# Written by scripts/extract_tensorflow_data.py.
# {CREDIT}
from typing import Any

from google.protobuf.internal.containers import MessageMap, ScalarMap
from google.protobuf.internal.containers import RepeatedCompositeFieldContainer as _Messages
from google.protobuf.internal.containers import RepeatedScalarFieldContainer as _Scalars
from google.protobuf.message import Message

__all__ = ["AttrValue", "GraphDef", "MetaGraphDef", "NodeDef", "SavedModel"]

class _Message(Message):
    def __init__(self, **fields: Any) -> None: ...
"""
SCALARS = {
    FieldDescriptor.TYPE_BOOL: "bool",
    FieldDescriptor.TYPE_BYTES: "bytes",
    FieldDescriptor.TYPE_STRING: "str",
    FieldDescriptor.TYPE_FLOAT: "float",
    FieldDescriptor.TYPE_DOUBLE: "float",
}


def with_imports(file: FileDescriptor, found: dict[str, FileDescriptor]) -> None:
    """Collect a file after everything it imports, which is the order a descriptor pool needs."""
    for dependency in file.dependencies:
        with_imports(dependency, found)
    found.setdefault(file.name, file)


def annotation(field: FieldDescriptor) -> str:
    message = field.message_type
    if message and message.GetOptions().map_entry:
        key, value = message.fields
        return f"{'MessageMap' if value.message_type else 'ScalarMap'}[{annotation(key)}, {annotation(value)}]"
    if not message:
        item = SCALARS.get(field.type, "int")
    elif message.file.package == "tensorflow":
        item = message.full_name.removeprefix("tensorflow.")
    else:
        item = "Any"
    return f"{'_Messages' if message else '_Scalars'}[{item}]" if field.is_repeated else item


def stub(message: Descriptor, indent: str = "") -> Iterator[str]:
    yield f"{indent}class {message.name}(_Message):" + ("" if message.fields else " ...")
    for nested in message.nested_types:
        if not nested.GetOptions().map_entry:
            yield from stub(nested, indent + "    ")
    for field in message.fields:
        if not keyword.iskeyword(field.name):
            yield f"{indent}    {field.name}: {annotation(field)}"


def write(path: str, message: Message) -> None:
    (PACKAGE / path).write_bytes(gzip.compress(message.SerializeToString(deterministic=True), mtime=0))


def extract_messages() -> None:
    files: dict[str, FileDescriptor] = {}
    for module in ROOTS:
        with_imports(module.DESCRIPTOR, files)
    descriptors = descriptor_pb2.FileDescriptorSet()
    for file in files.values():
        file.CopyToProto(descriptors.file.add())
    write("proto/messages.pb.gz", descriptors)
    ours = [m for file in files.values() if file.package == "tensorflow" for m in file.message_types_by_name.values()]
    classes = ("\n".join(stub(message)) + "\n" for message in ours)
    (PACKAGE / "proto/__init__.pyi").write_text("\n".join([STUB_HEADER, *classes]))


def extract_ops() -> None:
    ops = op_def_pb2.OpList.FromString(pywrap_tf_session.TF_GetBuffer(pywrap_tf_session.TF_GetAllOpList()))
    ops.op.sort(key=lambda op: op.name)
    for op in ops.op:
        op.ClearField("summary")
        for described in (op, *op.input_arg, *op.output_arg, *op.attr):
            described.ClearField("description")
    write("tf/ops/ops.pb.gz", ops)

    on_cpu = [k for k in kernels.get_all_registered_kernels().kernel if k.device_type in ("CPU", "DEFAULT")]
    single_types = {(op.name, attr.name) for op in ops.op for attr in op.attr if attr.type == "type"}
    in_order = sorted(merged(on_cpu, single_types), key=lambda kernel: kernel.SerializeToString())
    write("tf/ops/cpu_kernels.pb.gz", kernel_def_pb2.KernelList(kernel=in_order))


def merged(
    registered: list[kernel_def_pb2.KernelDef], single_types: set[tuple[str, str]]
) -> Iterator[kernel_def_pb2.KernelDef]:
    """Yield the kernels' ops and constraints, with those merged that differ only in their first attribute's type.

    `single_types` has the op and the name of each attribute that holds one type. Lists of types cannot be merged.
    """
    first_types: dict[bytes, set[int]] = defaultdict(set)  # by the rest of the kernel
    for each in registered:
        kernel = kernel_def_pb2.KernelDef(op=each.op, constraint=each.constraint)
        types = []
        if kernel.constraint and (kernel.op, kernel.constraint[0].name) in single_types:
            types = list(kernel.constraint[0].allowed_values.list.type)
            kernel.constraint[0].allowed_values.list.ClearField("type")
        first_types[kernel.SerializeToString()].update(types)
    for rest, allowed in first_types.items():
        kernel = kernel_def_pb2.KernelDef.FromString(rest)
        if allowed:
            kernel.constraint[0].allowed_values.list.type.extend(sorted(allowed))
        yield kernel


if __name__ == "__main__":
    extract_messages()
    extract_ops()
    for folder in ("proto", "tf/ops"):
        (PACKAGE / folder / "SOURCE.txt").write_text(CREDIT + "\n")
