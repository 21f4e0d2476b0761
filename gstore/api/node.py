"""`Node` and `Attrs`: one node of a view, and its attributes."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from functools import lru_cache
from typing import Any

import gstore
from gstore import analysis, api, core, tf
from gstore.api.node_batch import NodeBatch
from gstore.core import inputs, limits
from gstore.core.errors import not_found
from gstore.core.rows import MAIN, NodeRow
from gstore.core.values import DType, Fanin, Fanout, Origin, Shape
from gstore.tf.node_refs import NodeBase, NodeRef
from gstore.tf.state import Identity, ValueRead

_shape = lru_cache(maxsize=4096)(Shape)


class Attrs(Mapping[str, Any]):
    """A node's attributes, as a read-only mapping of names to Python values.

    It holds only what the node itself sets, without its op's defaults. A large value is read from the store only when
    it is asked for.

    A number or a boolean reads as Python's own, a string as `bytes` and a list as a `list`. The other kinds read as
    `DType`, `Shape`, `Tensor` and `FunctionRef`. A value that none of these holds exactly reads as an AttrValue, so
    writing back what was read never changes anything.
    """

    def __init__(
        self, data: bytes, read_blob: Callable[[str], bytes], on_tensor_read: Callable[[], None] | None = None
    ) -> None:
        self._values = core.attr_sets.values_of(data)
        self._read_blob = read_blob
        self._on_tensor_read = on_tensor_read

    def __getitem__(self, key: str) -> Any:
        if key not in self._values:
            raise not_found("attribute", key, self._values)
        value = core.attr_values.read(self._values[key], self._read_blob)
        on_read = self._on_tensor_read
        if on_read is None or not isinstance(value, gstore.Tensor):
            return value

        def read() -> gstore.proto.TensorProto:
            """Report the read, and return the tensor with its values."""
            on_read()
            return value.to_proto()

        return gstore.Tensor(core.attr_sets.peek(self._values[key]).tensor, read)

    def __contains__(self, key: object) -> bool:
        return key in self._values

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    def __repr__(self) -> str:
        return repr(dict(self))

    def summary(self) -> dict[str, str]:
        """Return each attribute's value as one line of text. A tensor shows only its type and shape."""
        return {key: core.summaries.summarise(value).text for key, value in self._values.items()}

    def small_values(self) -> dict[str, str]:
        """Return the values of the small tensors as text, such as `0.3` or `[1, 2]`, by attribute name.

        A tensor is small if it has up to 16 elements and 512 bytes.
        """
        texts = {key: core.constants.small_value(value) for key, value in self._values.items()}
        return {key: text for key, text in texts.items() if text is not None}


class Node(NodeBase):
    """A node as it is in one view. Get one from `view[name]` or `View.find`.

    Its edges are read on first use, so the store must still be open then.
    """

    __slots__ = ("_batch", "_row")

    def __init__(self, batch: NodeBatch, row: NodeRow) -> None:
        self._batch = batch
        self._row = row

    @property
    def name(self) -> str:
        """The node's name, which is unique within its graph or function body."""
        return self._row.name

    @property
    def op(self) -> str:
        """The name of the node's op, such as "MatMul"."""
        return self._row.op

    @property
    def device(self) -> str:
        """The device that the node is placed on, or "" if it has none."""
        return self._row.device

    @property
    def stand_in(self) -> bool:
        """Whether the node is a stand-in, which exports leave out.

        Stand-ins are a function's arguments and results, and the nodes that `repair=True` put in place of missing ones.
        """
        return bool(self._row.stand_in)

    @property
    def origin(self) -> Origin:
        """The function and the name under which the node is stored, and so where to edit it.

        Only in a flat view can these differ from the view's body and the node's `name`.
        """
        _, body, row = self._ref()
        return Origin(body, row.name)

    @property
    def attrs(self) -> Attrs:
        """The node's attributes, as a mapping of names to Python values."""
        state = self._batch.state
        return Attrs(self._row.attrs, state.reader.blob, state.stored.note_read and self._note_read)

    def _note_read(self) -> None:
        """Tell an open mutation that the node's tensor is being read."""
        state, body, row = self._ref()
        if state.stored.note_read:
            state.stored.note_read(ValueRead(row.name, body))

    @property
    def output_types(self) -> tuple[DType | None, ...] | None:
        """The type of each output port, or None if the op is unknown. A type that cannot be told is None."""
        outputs = self._batch.state.ops.outputs(self.op, self._row.attrs)
        return outputs.dtypes() if outputs else None

    @property
    def output_shapes(self) -> tuple[Shape, ...]:
        """The shape of each output port, as far as it can be inferred.

        A node of an unknown op has as many shapes as it has annotated or consumed ports.
        """
        batch = self._batch
        lookup = analysis.shapes.lookup.shapes_of(batch.state)
        infos = lookup.of_node(batch.body.name, self._row, batch.is_full_scan)
        shapes = tuple([_shape(info.dims) for info in infos])
        if shapes:
            return shapes
        types = self.output_types
        if types is not None:
            count = len(types)
        else:
            last_port_read = max((fanout.port or 0 for fanout in self.regular_fanouts), default=0)
            count = last_port_read + 1
        return (Shape(None),) * min(count, limits.OUTPUTS)

    @property
    def inputs(self) -> tuple[str, ...]:
        """The node's inputs as a NodeDef writes them, such as "x", "x:1" and "^y". Control inputs come last."""
        edges = self._batch.fanins(self._row, control=False) + self._batch.fanins(self._row, control=True)
        return tuple(inputs.spell(*edge.input, self._in_function) for edge in edges)

    @property
    def input_names(self) -> tuple[str, ...]:
        """The op's name for each regular input, such as "filter", or "values[1]" in a list. An unknown one is ""."""
        arguments = self._batch.state.ops.inputs(self.op, self._row.attrs)
        indexes = range(len(self.regular_fanins))
        return tuple(arguments.label(index) if arguments else "" for index in indexes)

    @property
    def regular_fanins(self) -> tuple[Fanin, ...]:
        """The node's regular inputs, in order of input index."""
        return self._batch.regular_fanins(self._row)

    @property
    def controlling_fanins(self) -> tuple[str, ...]:
        """The names of the nodes that this node waits for through control inputs."""
        return tuple([edge.src for edge in self._batch.fanins(self._row, control=True)])

    @property
    def regular_fanouts(self) -> tuple[Fanout, ...]:
        """The regular inputs of other nodes that read this node, in order of output port."""
        return self._batch.regular_fanouts(self._row)

    @property
    def controlled_fanouts(self) -> tuple[str, ...]:
        """The names of the nodes that wait for this node through control inputs."""
        return tuple([consumer for _, consumer in self._batch.fanouts(self._row, control=True)])

    @property
    def weights(self) -> tuple[gstore.Variable | Node, ...]:
        """The variables and constants that the node reads, directly or through reads, casts, reshapes and transposes.

        Each is a `Variable` or the Node of a Const, in the order of the inputs. Small constants, such as an axis, are
        listed too, and a weight that was quantized to int8 gives its values and its scales. A handle that belongs to no
        known variable is given as its Node.

        In a function they are what any of its callers passes. What a call returns is followed only in a flat view.
        """
        batch = self._batch
        weights: list[gstore.Variable | Node] = []
        for source in analysis.weight_sources.weights_read_by(batch.state, batch.body.name, self._row):
            if isinstance(source, analysis.weight_sources.Output):
                weights.append(Node(NodeBatch(source.state, source.state.body(source.body), [source.row]), source.row))
            else:
                weights.append(api.variable.Variable(batch.state.stored, source))
        return tuple(weights)

    def has_fanin(self, tensor: str) -> bool:
        """Return whether this node has an input, given as "x" or "x:1", or as "^x" for a control input."""
        body = self._batch.body
        wanted = inputs.parse(tensor, self._in_function)
        edges = body.between(wanted.src, self._row.id)
        reads = [edge.input for edge in edges if edge.is_control == wanted.is_control]
        if not reads:
            return False
        if wanted.is_control or wanted in reads:
            return True
        # One port can be written in several ways, such as "x" and "x:0".
        [source] = body.require([wanted.src])
        port = self._ports.port(source, wanted)
        return port is not None and any(self._ports.port(source, read) == port for read in reads)

    def has_fanout(self, consumer: str, index: int | None = None) -> bool:
        """Return whether the node `consumer` reads this node, as its input number `index` if that is given.

        Write "^y" to ask whether the node "y" has a control input from this node.
        """
        body = self._batch.body
        row = body.node(consumer.removeprefix("^"))
        edges = body.between(self.name, row.id) if row else []
        if consumer.startswith("^"):
            return any(edge.is_control for edge in edges)
        return any(not edge.is_control and index in (None, edge.pos) for edge in edges)

    def to_node_def(self) -> gstore.proto.NodeDef:
        """Return the node as a new NodeDef, with its inputs and all its attributes."""
        read_blob = self._batch.state.reader.blob
        serialized = core.attr_sets.to_wire(self._row.attrs, read_blob)
        node = gstore.proto.NodeDef.FromString(serialized)
        node.name = self.name
        node.op = self.op
        node.device = self.device
        node.input.extend(self.inputs)
        if self.op == "Const":
            self._note_read()
        return node

    def _ref(self) -> NodeRef:
        """Return the stored state, body and row behind this node, which may belong to a flat view."""
        state = self._batch.state
        body, row = state.origin(self._batch.body.name, self._row)
        return NodeRef(state.stored, body, row)

    @property
    def _in_function(self) -> bool:
        """Whether the node is in a function's body."""
        return self._batch.body.name != MAIN

    @property
    def _ports(self) -> tf.ports.Ports:
        """The lookup of output ports for the node's body."""
        return self._batch.state.ports(self._batch.body.name)

    @property
    def _key(self) -> tuple[Identity, str, NodeRow]:
        """The key that identifies this node and its view, for equality and hashing."""
        return self._batch.state.identity, self._batch.body.name, self._row

    def __eq__(self, other: object) -> bool:
        return self._key == other._key if isinstance(other, Node) else NotImplemented

    def __hash__(self) -> int:
        return hash(self._key)

    def __repr__(self) -> str:
        placement = f" on {self.device!r}" if self.device else ""
        return f"<Node {self.name!r}: {self.op!r}{placement}>"
