"""One node of a view."""

from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from typing import Any

from gstore import proto
from gstore.core import attr_sets, attr_values, constants, inputs
from gstore.core.attr_sets import ReadBlob
from gstore.core.inputs import CONTROL, Input
from gstore.core.reader import BodyReader
from gstore.core.rows import Around, Edge, NodeRow
from gstore.core.summaries import summarise
from gstore.errors import not_found
from gstore.tf.ops.registry import Ops
from gstore.values import DType, Fanin, Fanout


class Siblings:
    """Nodes that were fetched together. The first question about one's edges answers it for all, in one query."""

    def __init__(
        self, ops: Ops, body: BodyReader, owner: object, rows: list[NodeRow], edges: Callable[[], Around] | None = None
    ) -> None:
        """`edges` gives them without a query, where the body's table is at hand."""
        self.ops, self.body, self.owner, self.rows, self._edges = ops, body, owner, rows, edges
        self._fanins: dict[bool, dict[int, list[Edge]]] = {}
        self._fanouts: dict[bool, dict[str, list[tuple[Edge, str]]]] = {}

    def fanins(self, row: NodeRow, control: bool) -> list[Edge]:
        if control not in self._fanins:
            edges = self._around[0] if self._around else self.body.fanins([each.id for each in self.rows], control)
            grouped: dict[int, list[Edge]] = {}
            for edge in sorted(edge for edge in edges if (edge.port == CONTROL) == control):
                grouped.setdefault(edge.dst, []).append(edge)
            self._fanins[control] = grouped
        return self._fanins[control].get(row.id, [])

    def fanouts(self, row: NodeRow, control: bool) -> list[tuple[Edge, str]]:
        if control not in self._fanouts:
            found = self._around[1] if self._around else self.body.fanouts([each.name for each in self.rows], control)
            grouped: dict[str, list[tuple[Edge, str]]] = {}
            for fanout in sorted(each for each in found if (each[0].port == CONTROL) == control):
                grouped.setdefault(fanout[0].src, []).append(fanout)
            self._fanouts[control] = grouped
        return self._fanouts[control].get(row.name, [])

    @cached_property
    def _around(self) -> Around | None:
        if self._edges:
            return self._edges()
        return self.body.around(self.rows[0]) if len(self.rows) == 1 else None

    @cached_property
    def sources(self) -> dict[str, NodeRow]:
        """Only function bodies need these, to work out ports."""
        return {row.name: row for row in self.body.named({e.src for row in self.rows for e in self.fanins(row, False)})}


class Attrs(Mapping[str, Any]):
    """A node's attributes as Python values. A large one is read only when it is asked for."""

    def __init__(self, data: bytes, read_blob: ReadBlob) -> None:
        self._values, self._read_blob = attr_sets.values_of(data), read_blob

    def __getitem__(self, key: str) -> Any:
        if key not in self._values:
            raise not_found("attribute", key, self._values)
        return attr_values.read(self._values[key], self._read_blob)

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
        return {key: summarise(value)[1] for key, value in self._values.items()}

    def small_values(self) -> dict[str, str]:
        """The value of each tensor of up to 16 elements and 512 bytes as text, such as `0.3` or `[1, 2]`."""
        texts = {key: constants.small_value(value) for key, value in self._values.items()}
        return {key: text for key, text in texts.items() if text is not None}


class Node:
    """A node as it is in one view. Its edges are read on first use, so they need the store open."""

    __slots__ = ("_row", "_siblings")

    def __init__(self, siblings: Siblings, row: NodeRow) -> None:
        self._siblings, self._row = siblings, row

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
    def attrs(self) -> Attrs:
        return Attrs(self._row.attrs, self._siblings.ops.graph.blob)

    @property
    def output_types(self) -> tuple[DType | None, ...] | None:
        """One for each port, or None if the op is unknown."""
        outputs = self._siblings.ops.outputs(self.op, self._row.attrs)
        return outputs.dtypes() if outputs else None

    @property
    def inputs(self) -> tuple[str, ...]:
        """The inputs as a NodeDef spells them."""
        edges = self._siblings.fanins(self._row, False) + self._siblings.fanins(self._row, True)
        return tuple(inputs.spell(*edge.input, self._in_function) for edge in edges)

    @property
    def regular_fanins(self) -> tuple[Fanin, ...]:
        """By input index."""
        siblings = self._siblings
        edges = siblings.fanins(self._row, False)
        if not self._in_function:
            return tuple([Fanin(edge.src, edge.port) for edge in edges])
        return tuple(Fanin(e.src, self._port(siblings.sources[e.src], e.input), e.spelling[1:] or None) for e in edges)

    @property
    def controlling_fanins(self) -> tuple[str, ...]:
        return tuple([edge.src for edge in self._siblings.fanins(self._row, True)])

    @property
    def regular_fanouts(self) -> tuple[Fanout, ...]:
        """By output port."""
        found = self._siblings.fanouts(self._row, False)
        if self._in_function:
            fanouts = [Fanout(self._port(self._row, edge.input), consumer, edge.pos) for edge, consumer in found]
        else:
            fanouts = [Fanout(edge.port, consumer, edge.pos) for edge, consumer in found]
        return tuple(sorted(fanouts, key=lambda fanout: fanout.port or 0) if len(fanouts) > 1 else fanouts)

    @property
    def controlled_fanouts(self) -> tuple[str, ...]:
        return tuple([consumer for _, consumer in self._siblings.fanouts(self._row, True)])

    def has_fanin(self, tensor: str) -> bool:
        """Whether this node reads "x" or "x:1", or waits for "^x"."""
        body, wanted = self._siblings.body, inputs.parse(tensor, self._in_function)
        edges = body.between(wanted.src, self._row.id)
        if not (self._in_function and edges) or wanted.port == CONTROL:
            return any(edge.port == wanted.port for edge in edges)
        [source] = body.require([wanted.src])
        port = self._port(source, wanted)
        same = (
            e.input == wanted or (port is not None and self._port(source, e.input) == port)
            for e in edges
            if not e.is_control
        )
        return any(same)

    def has_fanout(self, consumer: str, index: int | None = None) -> bool:
        """Whether "y" reads this node, as its input `index` if given, or whether "^y" waits for it."""
        body, control = self._siblings.body, consumer.startswith("^")
        row = body.node(consumer.removeprefix("^"))
        edges = body.between(self.name, row.id) if row else []
        return any(edge.is_control == control and (control or index in (None, edge.pos)) for edge in edges)

    def to_node_def(self) -> proto.NodeDef:
        node = proto.NodeDef.FromString(attr_sets.to_wire(self._row.attrs, self._siblings.ops.graph.blob))
        node.name, node.op, node.device = self.name, self.op, self.device
        node.input.extend(self.inputs)
        return node

    @property
    def _in_function(self) -> bool:
        return bool(self._siblings.body.name)

    def _port(self, source: NodeRow, read: Input) -> int | None:
        return self._siblings.ops.flat_port(source, read) if self._in_function else read.port

    def _key(self) -> tuple[object, NodeRow]:
        return self._siblings.owner, self._row

    def __eq__(self, other: object) -> bool:
        return self._key() == other._key() if isinstance(other, Node) else NotImplemented

    def __hash__(self) -> int:
        return hash(self._key())

    def __repr__(self) -> str:
        return f"<Node {self.name!r}: {self.op!r}{f' on {self.device!r}' if self.device else ''}>"
