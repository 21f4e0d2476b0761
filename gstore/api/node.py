"""One node of a view."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from functools import lru_cache
from typing import Any

import gstore
from gstore import analysis, core, tf
from gstore.api.node_batch import NodeBatch
from gstore.core import inputs, limits
from gstore.core.errors import not_found
from gstore.core.rows import MAIN, NodeRow
from gstore.core.values import DType, Fanin, Fanout, Origin, Shape
from gstore.tf.node_refs import NodeBase, NodeRef
from gstore.tf.state import Identity

_shape = lru_cache(maxsize=4096)(Shape)


class Attrs(Mapping[str, Any]):
    """A node's attributes as Python values. A large one is read only when it is asked for."""

    def __init__(self, data: bytes, read_blob: Callable[[str], bytes]) -> None:
        self._values = core.attr_sets.values_of(data)
        self._read_blob = read_blob

    def __getitem__(self, key: str) -> Any:
        if key not in self._values:
            raise not_found("attribute", key, self._values)
        return core.attr_values.read(self._values[key], self._read_blob)

    def __contains__(self, key: object) -> bool:
        return key in self._values

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    def __repr__(self) -> str:
        return repr(dict(self))

    def summary(self) -> dict[str, str]:
        """Each value as one line of text. A tensor shows only its type and shape."""
        return {key: core.summaries.summarise(value).text for key, value in self._values.items()}

    def small_values(self) -> dict[str, str]:
        """The value of each tensor of up to 16 elements and 512 bytes as text, such as `0.3` or `[1, 2]`."""
        texts = {key: core.constants.small_value(value) for key, value in self._values.items()}
        return {key: text for key, text in texts.items() if text is not None}


class Node(NodeBase):
    """A node as it is in one view. Its edges are read on first use, so they need the store open."""

    __slots__ = ("_batch", "_row")

    def __init__(self, batch: NodeBatch, row: NodeRow) -> None:
        self._batch = batch
        self._row = row

    @property
    def name(self) -> str:
        return self._row.name

    @property
    def op(self) -> str:
        return self._row.op

    @property
    def device(self) -> str:
        return self._row.device

    @property
    def stand_in(self) -> bool:
        """True for a function's arguments and results, and for what `repair=True` put in place of a missing node."""
        return bool(self._row.stand_in)

    @property
    def origin(self) -> Origin:
        """Where the node is stored, and so where to edit it. Only in a flat view can that be under another name."""
        _, body, row = self._ref()
        return Origin(body, row.name)

    @property
    def attrs(self) -> Attrs:
        return Attrs(self._row.attrs, self._batch.state.reader.blob)

    @property
    def output_types(self) -> tuple[DType | None, ...] | None:
        """One for each port, or None if the op is unknown."""
        outputs = self._batch.state.ops.outputs(self.op, self._row.attrs)
        return outputs.dtypes() if outputs else None

    @property
    def output_shapes(self) -> tuple[Shape, ...]:
        """One for each port, as far as it can be inferred. An unknown op has as many as are annotated or read."""
        batch = self._batch
        known = analysis.shapes.lookup.shapes_of(batch.state).of_node(batch.body.name, self._row, batch.is_part_of_all)
        shapes = tuple([_shape(fact.dims) for fact in known])
        if shapes:
            return shapes
        types = self.output_types
        count = (
            len(types) if types is not None else 1 + max((each.port or 0 for each in self.regular_fanouts), default=0)
        )
        return (Shape(None),) * min(count, limits.OUTPUTS)

    @property
    def inputs(self) -> tuple[str, ...]:
        """The inputs as a NodeDef spells them."""
        edges = self._batch.fanins(self._row, control=False) + self._batch.fanins(self._row, control=True)
        return tuple(inputs.spell(*edge.input, self._in_function) for edge in edges)

    @property
    def regular_fanins(self) -> tuple[Fanin, ...]:
        """By input index."""
        return self._batch.regular_fanins(self._row)

    @property
    def controlling_fanins(self) -> tuple[str, ...]:
        return tuple([edge.src for edge in self._batch.fanins(self._row, control=True)])

    @property
    def regular_fanouts(self) -> tuple[Fanout, ...]:
        """By output port."""
        return self._batch.regular_fanouts(self._row)

    @property
    def controlled_fanouts(self) -> tuple[str, ...]:
        return tuple([consumer for _, consumer in self._batch.fanouts(self._row, control=True)])

    def has_fanin(self, tensor: str) -> bool:
        """Whether this node reads "x" or "x:1", or waits for "^x"."""
        body = self._batch.body
        wanted = inputs.parse(tensor, self._in_function)
        reads = [edge.input for edge in body.between(wanted.src, self._row.id) if edge.is_control == wanted.is_control]
        if wanted.is_control or wanted in reads or not reads:
            return bool(reads)
        [source] = body.require([wanted.src])
        port = self._ports.port(source, wanted)
        return port is not None and any(self._ports.port(source, read) == port for read in reads)

    def has_fanout(self, consumer: str, index: int | None = None) -> bool:
        """Whether "y" reads this node, as its input `index` if given, or whether "^y" waits for it."""
        body = self._batch.body
        row = body.node(consumer.removeprefix("^"))
        edges = body.between(self.name, row.id) if row else []
        if consumer.startswith("^"):
            return any(edge.is_control for edge in edges)
        return any(not edge.is_control and index in (None, edge.pos) for edge in edges)

    def to_node_def(self) -> gstore.proto.NodeDef:
        node = gstore.proto.NodeDef.FromString(core.attr_sets.to_wire(self._row.attrs, self._batch.state.reader.blob))
        node.name = self.name
        node.op = self.op
        node.device = self.device
        node.input.extend(self.inputs)
        return node

    def _ref(self) -> NodeRef:
        state = self._batch.state
        return NodeRef(state.stored, *state.origin(self._batch.body.name, self._row))

    @property
    def _in_function(self) -> bool:
        return self._batch.body.name != MAIN

    @property
    def _ports(self) -> tf.ports.Ports:
        return self._batch.state.ports(self._batch.body.name)

    @property
    def _key(self) -> tuple[Identity, str, NodeRow]:
        return self._batch.state.identity, self._batch.body.name, self._row

    def __eq__(self, other: object) -> bool:
        return self._key == other._key if isinstance(other, Node) else NotImplemented

    def __hash__(self) -> int:
        return hash(self._key)

    def __repr__(self) -> str:
        placement = f" on {self.device!r}" if self.device else ""
        return f"<Node {self.name!r}: {self.op!r}{placement}>"
