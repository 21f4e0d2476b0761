"""Finding an op's definition, and with it a node's inputs, outputs and default attributes."""

import gzip
import json
from collections.abc import Mapping, Sequence
from functools import cache, lru_cache
from pathlib import Path
from typing import NamedTuple

from gstore import proto
from gstore.core import attr_sets
from gstore.core.reader import GraphReader
from gstore.tf.library import Library
from gstore.tf.meta_graph import MetaGraph
from gstore.tf.ops.arguments import Arguments, Attrs

CustomOps = Mapping[str, bytes]  # serialised OpDefs, which unlike messages can be pickled


def _data(name: str) -> bytes:
    """Return the decompressed bytes of a data file in this package."""
    return gzip.decompress(Path(__file__).with_name(name).read_bytes())


@cache
def builtin_ops() -> dict[str, proto.OpDef]:
    """Return the definitions of TensorFlow's own ops, by name."""
    return {op.name: op for op in proto.OpList.FromString(_data("ops.pb.gz")).op}


@cache
def _cpu_kernels_by_op() -> dict[str, list[proto.KernelDef]]:
    """Read TensorFlow's CPU kernels, and group them by op."""
    kernels: dict[str, list[proto.KernelDef]] = {}
    for kernel in proto.KernelList.FromString(_data("cpu_kernels.pb.gz")).kernel:
        kernels.setdefault(kernel.op, []).append(kernel)
    return kernels


def cpu_kernels(op: str) -> Sequence[proto.KernelDef]:
    """Return TensorFlow's CPU kernels for an op."""
    return _cpu_kernels_by_op().get(op, ())


class RankLimits(NamedTuple):
    """The least and the greatest rank that an input may have. `most` is None if there is no upper limit."""

    least: int
    most: int | None


@cache
def input_ranks() -> dict[str, dict[str, RankLimits]]:
    """Return the limits that TensorFlow's import puts on the ranks of inputs, by op and by the input's name."""
    table = json.loads(Path(__file__).with_name("input_ranks.json").read_bytes())
    return {op: {name: RankLimits(*limits) for name, limits in inputs.items()} for op, inputs in table.items()}


@lru_cache(maxsize=1024)
def _parse_op(data: bytes) -> proto.OpDef:
    """Parse a serialised OpDef. The message is cached and shared."""
    return proto.OpDef.FromString(data)


@lru_cache(maxsize=4096)
def _builtin_outputs(op: str, attrs: bytes) -> Arguments | None:
    """Return the outputs of one of TensorFlow's own ops, which are the same in every graph. No value may be large."""
    definition = builtin_ops()[op]
    given = {key: attr_sets.peek(value) for key, value in attr_sets.values_of(attrs).items()}
    return Arguments.of(definition.output_arg, _defaults(definition) | given)


def _defaults(definition: proto.OpDef) -> dict[str, proto.AttrValue]:
    """Return the default value of each of an op's attributes that has one."""
    return {attr.name: attr.default_value for attr in definition.attr if attr.HasField("default_value")}


class Ops:
    """The ops that one graph can use: the user's, TensorFlow's, its own functions, and its meta graph's op list."""

    def __init__(self, reader: GraphReader, custom: CustomOps) -> None:
        self._custom = custom
        self._read_blob = reader.blob
        self._library = Library(reader)
        self._meta_graph = MetaGraph(reader)
        self._fixed_outputs: dict[tuple[str, bytes], Arguments | None] = {}

    def get(self, op: str) -> proto.OpDef | None:
        """Return an op's definition, or None if it is unknown.

        The sources are tried in the order that the class lists.
        """
        if op in self._custom:
            return _parse_op(self._custom[op])
        if op in builtin_ops():
            return builtin_ops()[op]
        return self._library.signature(op) or self._meta_graph.listed_ops.get(op)

    def is_given(self, op: str) -> bool:
        """Return whether the user gave the op's definition."""
        return op in self._custom

    def is_stock(self, op: str) -> bool:
        """Return whether TensorFlow can run the op without loading a library of custom kernels."""
        return op in builtin_ops() or op in self._library

    def may_have_effect(self, op: str) -> bool:
        """Return whether the op is stateful or unknown, so that it may matter even if nothing reads its outputs."""
        definition = self.get(op)
        return definition is None or definition.is_stateful

    def defaults(self, op: str) -> dict[str, proto.AttrValue]:
        """Return the default value of each of an op's attributes that has one."""
        definition = self.get(op)
        return _defaults(definition) if definition else {}

    def declared_kind(self, op: str, key: str) -> str | None:
        """Return the kind that an op declares for an attribute, such as "list(int)", or None if it declares none."""
        definition = self.get(op)
        if definition is None:
            return None
        return next((attr.type for attr in definition.attr if attr.name == key), None)

    def attrs(self, op: str, attrs: bytes) -> Attrs:
        """Return a node's attributes with the defaults filled in. Large tensors come without their values."""
        given = attr_sets.values_of(attrs).items()
        return self.defaults(op) | {key: attr_sets.without_weights(value, self._read_blob) for key, value in given}

    def attr(self, op: str, attrs: bytes, key: str) -> proto.AttrValue | None:
        """Return a node's attribute `key`, or its default, or None. The op's definition is read only for a default."""
        given = attr_sets.values_of(attrs).get(key)
        return self.defaults(op).get(key) if given is None else attr_sets.without_weights(given, self._read_blob)

    def inputs(self, op: str, attrs: bytes) -> Arguments | None:
        """Return the layout of a node's inputs, or None if its op or the length of an input list is unknown."""
        definition = self.get(op)
        return Arguments.of(definition.input_arg, self.attrs(op, attrs)) if definition else None

    def outputs(self, op: str, attrs: bytes) -> Arguments | None:
        """Return the layout of a node's outputs, or None if its op or the length of an output list is unknown."""
        if (op, attrs) in self._fixed_outputs:
            return self._fixed_outputs[op, attrs]
        if op in builtin_ops() and op not in self._custom and not attr_sets.has_large(attrs):
            self._fixed_outputs[op, attrs] = _builtin_outputs(op, attrs)
            return self._fixed_outputs[op, attrs]
        definition = self.get(op)
        outputs = Arguments.of(definition.output_arg, self.attrs(op, attrs)) if definition else None
        if op in builtin_ops() or op in self._custom:  # any other op is the graph's own, and an edit can change it
            self._fixed_outputs[op, attrs] = outputs
        return outputs
