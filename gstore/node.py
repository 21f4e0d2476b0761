"""One node of a view."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, Any, NamedTuple

from gstore import limits
from gstore.core import inputs
from gstore.core.reader import BodyReader
from gstore.core.rows import MAIN, Around, Edge, NodeRow
from gstore.errors import not_found
from gstore.tf.state import Identity, State
from gstore.values import DType, Fanin, Fanout, Origin, Shape

if TYPE_CHECKING:
    from gstore import proto
    from gstore.core.attr_sets import ReadBlob
    from gstore.tf.ports import Ports

_shape = lru_cache(maxsize=4096)(Shape)


class Siblings:
    """Nodes that were fetched together. The first question about one's edges answers it for all, in one query."""

    def __init__(
        self, state: State, body: BodyReader, rows: list[NodeRow], known_edges: Callable[[], Around] | None = None
    ) -> None:
        """`known_edges` gives the edges without a query, where the body's columns are at hand."""
        self.state = state
        self.body = body
        self.rows = rows
        self._known_edges = known_edges
        self.is_part_of_all = known_edges is not None  # as when a whole view is visited
        self._fanins: dict[bool, dict[int, list[Edge]]] = {}  # by whether they are control edges
        self._fanouts: dict[bool, dict[str, list[tuple[Edge, str]]]] = {}

    def fanins(self, row: NodeRow, control: bool) -> list[Edge]:
        if control not in self._fanins:
            self._fanins[control] = self._read_fanins(control)
        return self._fanins[control].get(row.id, [])

    def fanouts(self, row: NodeRow, control: bool) -> list[tuple[Edge, str]]:
        """Each edge with its consumer's name."""
        if control not in self._fanouts:
            self._fanouts[control] = self._read_fanouts(control)
        return self._fanouts[control].get(row.name, [])

    @cached_property
    def sources(self) -> dict[str, NodeRow]:
        """The nodes that these read. Only function bodies need them, to work out ports."""
        names = {edge.src for row in self.rows for edge in self.fanins(row, control=False)}
        return {row.name: row for row in self.body.named(names)}

    @cached_property
    def _all_edges(self) -> Around | None:
        """None unless getting both directions and both kinds at once is cheap."""
        if self._known_edges:
            return self._known_edges()
        return self.body.around(self.rows[0]) if len(self.rows) == 1 else None

    def _read_fanins(self, control: bool) -> dict[int, list[Edge]]:
        if self._all_edges:
            edges, _ = self._all_edges
        else:
            edges = self.body.fanins([row.id for row in self.rows], control)
        by_consumer: dict[int, list[Edge]] = {}
        for edge in sorted(edge for edge in edges if edge.is_control == control):
            by_consumer.setdefault(edge.dst, []).append(edge)
        return by_consumer

    def _read_fanouts(self, control: bool) -> dict[str, list[tuple[Edge, str]]]:
        if self._all_edges:
            _, fanouts = self._all_edges
        else:
            fanouts = self.body.fanouts([row.name for row in self.rows], control)
        by_source: dict[str, list[tuple[Edge, str]]] = {}
        for edge, consumer in sorted((edge, consumer) for edge, consumer in fanouts if edge.is_control == control):
            by_source.setdefault(edge.src, []).append((edge, consumer))
        return by_source


class Attrs(Mapping[str, Any]):
    """A node's attributes as Python values. A large one is read only when it is asked for."""

    def __init__(self, data: bytes, read_blob: ReadBlob) -> None:
        from gstore.core import attr_sets

        self._values = attr_sets.values_of(data)
        self._read_blob = read_blob

    def __getitem__(self, key: str) -> Any:
        from gstore.core import attr_values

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
        from gstore.core.summaries import summarise

        return {key: summarise(value).text for key, value in self._values.items()}

    def small_values(self) -> dict[str, str]:
        """The value of each tensor of up to 16 elements and 512 bytes as text, such as `0.3` or `[1, 2]`."""
        from gstore.core import constants

        texts = {key: constants.small_value(value) for key, value in self._values.items()}
        return {key: text for key, text in texts.items() if text is not None}


class Node:
    """A node as it is in one view. Its edges are read on first use, so they need the store open."""

    __slots__ = ("_row", "_siblings")

    def __init__(self, siblings: Siblings, row: NodeRow) -> None:
        self._siblings = siblings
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
        _, body, row = locate(self)
        return Origin(body, row.name)

    @property
    def attrs(self) -> Attrs:
        return Attrs(self._row.attrs, self._siblings.state.reader.blob)

    @property
    def output_types(self) -> tuple[DType | None, ...] | None:
        """One for each port, or None if the op is unknown."""
        outputs = self._siblings.state.ops.outputs(self.op, self._row.attrs)
        return outputs.dtypes() if outputs else None

    @property
    def output_shapes(self) -> tuple[Shape, ...]:
        """One for each port, as far as it can be inferred. An unknown op has as many as are annotated or read."""
        from gstore.shapes.lookup import shapes_of

        siblings = self._siblings
        known = shapes_of(siblings.state).of_node(siblings.body.name, self._row, siblings.is_part_of_all)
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
        edges = self._siblings.fanins(self._row, control=False) + self._siblings.fanins(self._row, control=True)
        return tuple(inputs.spell(*edge.input, self._in_function) for edge in edges)

    @property
    def regular_fanins(self) -> tuple[Fanin, ...]:
        """By input index."""
        edges = self._siblings.fanins(self._row, control=False)
        if not self._in_function:
            return tuple([Fanin(edge.src, edge.output_index) for edge in edges])
        sources, ports = self._siblings.sources, self._ports
        return tuple(
            Fanin(edge.src, ports.port(sources[edge.src], edge.input), edge.spelling.removeprefix(":") or None)
            for edge in edges
        )

    @property
    def controlling_fanins(self) -> tuple[str, ...]:
        return tuple([edge.src for edge in self._siblings.fanins(self._row, control=True)])

    @property
    def regular_fanouts(self) -> tuple[Fanout, ...]:
        """By output port."""
        found = self._siblings.fanouts(self._row, control=False)
        if self._in_function:
            ports = self._ports
            fanouts = [Fanout(ports.port(self._row, edge.input), consumer, edge.pos) for edge, consumer in found]
        else:
            fanouts = [Fanout(edge.output_index, consumer, edge.pos) for edge, consumer in found]
        if len(fanouts) > 1:
            fanouts.sort(key=lambda fanout: fanout.port or 0)
        return tuple(fanouts)

    @property
    def controlled_fanouts(self) -> tuple[str, ...]:
        return tuple([consumer for _, consumer in self._siblings.fanouts(self._row, control=True)])

    def has_fanin(self, tensor: str) -> bool:
        """Whether this node reads "x" or "x:1", or waits for "^x"."""
        body = self._siblings.body
        wanted = inputs.parse(tensor, self._in_function)
        reads = [edge.input for edge in body.between(wanted.src, self._row.id) if edge.is_control == wanted.is_control]
        if wanted.is_control or wanted in reads or not reads:
            return bool(reads)
        [source] = body.require([wanted.src])
        port = self._ports.port(source, wanted)
        return port is not None and any(self._ports.port(source, read) == port for read in reads)

    def has_fanout(self, consumer: str, index: int | None = None) -> bool:
        """Whether "y" reads this node, as its input `index` if given, or whether "^y" waits for it."""
        body = self._siblings.body
        row = body.node(consumer.removeprefix("^"))
        edges = body.between(self.name, row.id) if row else []
        if consumer.startswith("^"):
            return any(edge.is_control for edge in edges)
        return any(not edge.is_control and index in (None, edge.pos) for edge in edges)

    def to_node_def(self) -> proto.NodeDef:
        from gstore import proto
        from gstore.core import attr_sets

        node = proto.NodeDef.FromString(attr_sets.to_wire(self._row.attrs, self._siblings.state.reader.blob))
        node.name = self.name
        node.op = self.op
        node.device = self.device
        node.input.extend(self.inputs)
        return node

    @property
    def _in_function(self) -> bool:
        return self._siblings.body.name != MAIN

    @property
    def _ports(self) -> Ports:
        return self._siblings.state.ports(self._siblings.body.name)

    @property
    def _key(self) -> tuple[Identity, str, NodeRow]:
        return self._siblings.state.identity, self._siblings.body.name, self._row

    def __eq__(self, other: object) -> bool:
        return self._key == other._key if isinstance(other, Node) else NotImplemented

    def __hash__(self) -> int:
        return hash(self._key)

    def __repr__(self) -> str:
        placement = f" on {self.device!r}" if self.device else ""
        return f"<Node {self.name!r}: {self.op!r}{placement}>"


class Located(NamedTuple):
    state: State
    body: str
    row: NodeRow


def locate(node: Node) -> Located:
    """The stored node that a node shows, for the rest of gstore."""
    siblings, row = node._siblings, node._row  # noqa: SLF001  (a Node has no public name for these)
    return Located(siblings.state.stored, *siblings.state.origin(siblings.body.name, row))
