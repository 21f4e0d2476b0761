"""Finding an op's definition, and with it a node's inputs, outputs and default attributes."""

import gzip
from collections.abc import Mapping
from functools import cache, cached_property
from pathlib import Path

from gstore import proto
from gstore.core import attr_sets, parts
from gstore.core.inputs import Input
from gstore.core.reader import GraphReader
from gstore.core.rows import NodeRow, StandIn
from gstore.tf.ops.arguments import Arguments, Attrs
from gstore.values import DType

CustomOps = Mapping[str, bytes]  # serialised OpDefs, which unlike messages can be pickled


def _data(name: str) -> bytes:
    return gzip.decompress(Path(__file__).with_name(name).read_bytes())


@cache
def builtin_ops() -> dict[str, proto.OpDef]:
    return {op.name: op for op in proto.OpList.FromString(_data("ops.pb.gz")).op}


@cache
def cpu_kernels() -> dict[str, list[proto.KernelDef]]:
    kernels: dict[str, list[proto.KernelDef]] = {}
    for kernel in proto.KernelList.FromString(_data("cpu_kernels.pb.gz")).kernel:
        kernels.setdefault(kernel.op, []).append(kernel)
    return kernels


class Ops:
    """The ops that one graph can use: the user's, TensorFlow's, its own functions, and its meta graph's op list."""

    def __init__(self, graph: GraphReader, custom: CustomOps) -> None:
        self.graph, self.custom = graph, custom
        self._found: dict[str, proto.OpDef | None] = {}
        self._outputs: dict[tuple[str, bytes], Arguments | None] = {}

    def __reduce__(self) -> tuple[object, ...]:
        return Ops, (self.graph, self.custom)

    def get(self, op: str) -> proto.OpDef | None:
        if op not in self._found:
            self._found[op] = self._find(op)
        return self._found[op]

    def _find(self, op: str) -> proto.OpDef | None:
        if op in self.custom:
            return proto.OpDef.FromString(self.custom[op])
        if op in builtin_ops():
            return builtin_ops()[op]
        header = self.graph.part(parts.FUNCTION + op)
        return self._listed.get(op) if header is None else proto.FunctionDef.FromString(header).signature

    @cached_property
    def _listed(self) -> dict[str, proto.OpDef]:
        meta_graph = proto.MetaGraphDef.FromString(self.graph.part(parts.META_GRAPH) or b"")
        return {op.name: op for op in meta_graph.meta_info_def.stripped_op_list.op}

    def producer(self) -> int:
        return proto.GraphDef.FromString(self.graph.part(parts.GRAPH) or b"").versions.producer

    def defaults(self, op: str) -> dict[str, proto.AttrValue]:
        definition = self.get(op)
        return {a.name: a.default_value for a in definition.attr if a.HasField("default_value")} if definition else {}

    def declared_kind(self, op: str, key: str) -> str | None:
        definition = self.get(op)
        return next((attr.type for attr in definition.attr if attr.name == key), None) if definition else None

    def attrs(self, op: str, attrs: bytes) -> Attrs:
        """A node's attributes with the defaults filled in. Large tensors come without their values."""
        given = attr_sets.values_of(attrs).items()
        return self.defaults(op) | {key: attr_sets.without_weights(value, self.graph.blob) for key, value in given}

    def outputs(self, op: str, attrs: bytes) -> Arguments | None:
        """None if the op is unknown, or an attribute that sets the number of outputs is."""
        if (op, attrs) not in self._outputs:
            definition = self.get(op)
            self._outputs[op, attrs] = (
                Arguments.of(definition.output_arg, self.attrs(op, attrs)) if definition else None
            )
        return self._outputs[op, attrs]

    def dtype(self, body: str, source: NodeRow, read: Input) -> DType | None:
        """The type of the tensor that an input reads, if it can be known."""
        outputs = self.outputs(source.op, source.attrs)
        port = self.flat_port(source, read) if body else read.port
        return outputs.dtype(port) if outputs and port is not None else None

    def flat_port(self, source: NodeRow, read: Input) -> int | None:
        """The port behind an input as a function body spells it, such as `unique:idx:0`."""
        output = read.spelling[1:].partition(":")[0]
        if source.stand_in == StandIn.ARGUMENT or not output or output.isdigit():
            return read.port
        outputs = self.outputs(source.op, source.attrs)
        return outputs.port(output, read.port) if outputs else None
