"""Subgraph signatures, which tell when two subgraphs are equivalent by the rules of TensorFlow's graph analyzer."""

import hashlib
import json
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any, NamedTuple

from gstore.analysis.bounds import SIGNATURE_BUDGET
from gstore.analysis.canonical import Links, OverBudget, canonical_order
from gstore.core import attr_sets, limits
from gstore.core.blobs import Blobs
from gstore.core.columns import Columns
from gstore.core.errors import Advice
from gstore.core.inputs import CONTROL, Input
from gstore.core.rows import MAIN
from gstore.core.values import DType
from gstore.tf.ops.arguments import is_list
from gstore.tf.ops.registry import Ops
from gstore.tf.state import State

_RAISE_THE_BUDGET = Advice("raise budget=")


@dataclass(frozen=True)
class SubgraphSignature:
    """A subgraph's canonical form. Two are equal exactly when the subgraphs are equivalent.

    The `nodes` of equal signatures correspond one to one. `digest` is the same in every process and on every machine,
    and `str()` gives TensorFlow's printed form.

    In the printed form, `[i0:o0:1]` says that input 0 reads output 0 of node 1, and `C` is the control port.
    """

    digest: str
    nodes: tuple[str, ...] = field(compare=False)
    _text: str = field(compare=False, repr=False)

    def __str__(self) -> str:
        return self._text


class Label(NamedTuple):
    """The part of a node that counts in a signature."""

    op: str
    attrs_digest: str  # empty unless attributes count


class EdgePorts(NamedTuple):
    """The part of an edge that counts in a signature. All the regular inputs of a commutative op count as port 0."""

    input_port: int
    output_port: int
    output_name: str = ""  # in place of the output port, for an unknown op inside a function


_CONTROL_PORTS = EdgePorts(CONTROL, CONTROL)


class SubgraphLink(NamedTuple):
    """An edge, seen from its consumer."""

    ports: EdgePorts
    producer: int


class _NodeProperties(NamedTuple):
    """A node's label, and how its op treats its inputs."""

    label: Label
    commutes: bool
    all_or_none: bool  # a repeat must hold all of the node's regular producers, or none


class _Subgraph(NamedTuple):
    """A set of nodes, renumbered from 0, and the edges among them."""

    labels: tuple[Label, ...]
    edges: tuple[tuple[int, EdgePorts, int], ...]  # consumer, ports and producer; plain tuples are quicker to make


class _Canonical(NamedTuple):
    """The canonical order of a subgraph's nodes, and the signature that follows from it."""

    order: list[int]
    signature: SubgraphSignature  # without nodes


class LabelledBody:
    """A body reduced to the labels and links that count in signatures. Each list has an entry for each node."""

    def __init__(
        self, columns: Columns, state: State, body: str, attrs: bool = False, budget: int = SIGNATURE_BUDGET
    ) -> None:
        @cache
        def properties_of(op: str, node_attrs: bytes) -> _NodeProperties:
            """Return the properties of a node with this op and these attributes."""
            return _node_properties(state.ops, op, node_attrs, attrs_count=attrs)

        properties = list(map(properties_of, columns.ops.tolist(), columns.attrs.tolist()))
        self.names = columns.names
        self.labels = [each.label for each in properties]
        self.all_or_none = [each.all_or_none for each in properties]
        self.links = _links_by_consumer(columns, state, body, commutes=[each.commutes for each in properties])
        self._budget = budget
        # Most repeats are equal even before they are put in canonical order, so that work is done once.
        self._known: dict[_Subgraph, _Canonical] = {}

    def signature(self, members: Sequence[int], advice: Advice = _RAISE_THE_BUDGET) -> SubgraphSignature:
        """Return the signature of these nodes. `advice` says what to do if ordering them exceeds the budget."""
        subgraph = self._subgraph(members)
        canonical = self._known.get(subgraph)
        if canonical is None:
            try:
                canonical = _canonical_form(subgraph, self._budget)
            except OverBudget:
                name = self.names[members[0]]
                problem = f"the subgraph that holds {name!r} is too regular to order in {self._budget:,} steps"
                raise limits.exceeded(problem, name, advice=advice) from None
            self._known[subgraph] = canonical
        names = [self.names[members[number]] for number in canonical.order]
        return replace(canonical.signature, nodes=tuple(names))

    def _subgraph(self, members: Sequence[int]) -> _Subgraph:
        """Return the subgraph of these nodes, numbered in the order given."""
        numbers = {node: number for number, node in enumerate(members)}
        edges = []
        for node, number in numbers.items():
            for ports, producer in self.links[node]:
                if producer in numbers:
                    edges.append((number, ports, numbers[producer]))
        labels = [self.labels[node] for node in members]
        return _Subgraph(tuple(labels), tuple(edges))


def _node_properties(ops: Ops, op: str, attrs: bytes, attrs_count: bool) -> _NodeProperties:
    """Work out a node's label, and whether its inputs commute or must be kept together."""
    label = Label(op, _attrs_digest(ops, op, attrs) if attrs_count else "")
    definition = ops.get(op)
    if definition is None:
        return _NodeProperties(label, commutes=False, all_or_none=False)
    commutes = definition.is_commutative
    if op == "Add":  # on strings it concatenates
        dtype = attr_sets.peek_at(attrs, "T").type
        commutes = dtype not in (DType.INVALID, DType.STRING)
    takes_a_list = any(map(is_list, definition.input_arg))
    if takes_a_list and len(definition.input_arg) > 1:
        commutes = False
    return _NodeProperties(label, commutes, all_or_none=takes_a_list and not commutes)


def _attrs_digest(ops: Ops, op: str, attrs: bytes) -> str:
    """Return a digest of a node's attributes, without colocations, which hold names, and without defaults."""
    defaults = {key: attr_sets.store(key, value, Blobs()) for key, value in ops.defaults(op).items()}
    given = attr_sets.values_of(attrs)
    counted = {key: value for key, value in given.items() if key != "_class" and value != defaults.get(key)}
    return hashlib.sha256(attr_sets.encode(counted)).hexdigest()


def _links_by_consumer(columns: Columns, state: State, body: str, commutes: list[bool]) -> list[list[SubgraphLink]]:
    """Return the links to each node's inputs."""
    edges = columns.edges
    body_ports = state.ports(body)
    shared_ports = cache(EdgePorts)  # a million edges have only a few dozen distinct values

    def ports_in_function(edge: int, input_port: int) -> EdgePorts:
        """Return the ports of an edge in a function body, where an input gives the output's name."""
        source = columns.row(edges.src.item(edge))
        read = Input(source.name, edges.output_index.item(edge), edges.suffix[edge])
        output_port = body_ports.port(source, read)
        if output_port is None:
            return EdgePorts(input_port, 0, output_name=read.suffix[1:])  # without its colon
        return EdgePorts(input_port, output_port)

    links: list[list[SubgraphLink]] = [[] for _ in columns.names]
    rows = zip(edges.dst.tolist(), edges.pos.tolist(), edges.src.tolist(), edges.output_index.tolist(), strict=True)
    for edge, (consumer, position, producer, output_index) in enumerate(rows):
        input_port = 0 if commutes[consumer] else position
        if output_index == CONTROL:
            ports = _CONTROL_PORTS
        elif body == MAIN:
            ports = shared_ports(input_port, output_index)
        else:
            ports = ports_in_function(edge, input_port)
        links[consumer].append(SubgraphLink(ports, producer))
    return links


def _canonical_form(subgraph: _Subgraph, budget: int) -> _Canonical:
    """Put a subgraph in canonical order, and compute its digest and printed form."""
    label_ranks = _ranks(subgraph.labels)
    colours = {node: label_ranks[label] for node, label in enumerate(subgraph.labels)}
    order = canonical_order(_neighbours(subgraph), colours, budget)

    places = {node: place for place, node in enumerate(order)}
    inputs: list[list[SubgraphLink]] = [[] for _ in order]
    for consumer, ports, producer in subgraph.edges:
        inputs[places[consumer]].append(SubgraphLink(ports, places[producer]))

    form = []  # users keep digests, so its layout cannot change
    texts = []
    for place, node in enumerate(order):
        label = subgraph.labels[node]
        links = sorted(inputs[place])
        form.append((label, [(*link.ports, link.producer) for link in links]))
        texts.append(f"{place}:{label.op}{''.join(map(_link_text, links))},")
    digest = hashlib.sha256(json.dumps(form).encode()).hexdigest()
    return _Canonical(order, SubgraphSignature(digest, (), "".join(texts)))


def _neighbours(subgraph: _Subgraph) -> Links:
    """Return, for each node and neighbour, one number that stands for all edges between them in both directions."""
    # Each edge comes with a flag that is true if the pair's first node is the consumer.
    between: dict[tuple[int, int], list[tuple[bool, EdgePorts]]] = defaultdict(list)
    for consumer, ports, producer in subgraph.edges:
        between[consumer, producer].append((True, ports))
        between[producer, consumer].append((False, ports))
    bundles = {pair: tuple(sorted(edges)) for pair, edges in between.items()}
    bundle_ranks = _ranks(bundles.values())
    neighbours: Links = {node: {} for node in range(len(subgraph.labels))}
    for (node, neighbour), bundle in bundles.items():
        neighbours[node][neighbour] = bundle_ranks[bundle]
    return neighbours


def _ranks(values: Iterable[Any]) -> dict[Any, int]:
    """Number the distinct values in sorted order."""
    return {value: rank for rank, value in enumerate(sorted(set(values)))}


def _link_text(link: SubgraphLink) -> str:
    """Return a link as TensorFlow prints it in a signature, such as `[i0:o1:2]`."""
    ports = link.ports
    if ports == _CONTROL_PORTS:
        return f"[iC:oC:{link.producer}]"
    return f"[i{ports.input_port}:o{ports.output_name or ports.output_port}:{link.producer}]"
