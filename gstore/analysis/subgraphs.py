"""When two subgraphs are the same pattern, by the rules of TensorFlow's graph analyzer."""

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
    """

    digest: str
    nodes: tuple[str, ...] = field(compare=False)
    _text: str = field(compare=False, repr=False)

    def __str__(self) -> str:
        return self._text


class Label(NamedTuple):
    """What a signature sees of a node."""

    op: str
    attrs_digest: str  # empty unless attributes count


class EdgePorts(NamedTuple):
    """What a signature sees of an edge. All the regular inputs of a commutative op count as port 0."""

    input_port: int
    output_port: int
    spelled_output: str = ""  # in place of the output port, for an unknown op inside a function


_CONTROL_ENDS = EdgePorts(CONTROL, CONTROL)


class SubgraphLink(NamedTuple):
    """An edge, seen from its consumer."""

    ends: EdgePorts
    producer: int


class _Traits(NamedTuple):
    label: Label
    commutes: bool
    all_or_none: bool  # a repeat must hold all of the node's regular producers, or none


class _Subgraph(NamedTuple):
    """Some nodes, numbered from 0, and the edges among them."""

    labels: tuple[Label, ...]
    edges: tuple[tuple[int, EdgePorts, int], ...]  # consumer, ends and producer; plain tuples are quicker to make


class _Canonical(NamedTuple):
    order: list[int]
    signature: SubgraphSignature  # without nodes


class Patterns:
    """A body reduced to what signatures look at. Each list has an entry for each node."""

    def __init__(
        self, columns: Columns, state: State, body: str, attrs: bool = False, budget: int = SIGNATURE_BUDGET
    ) -> None:
        @cache
        def traits_of(op: str, node_attrs: bytes) -> _Traits:
            return _traits(state.ops, op, node_attrs, attrs_count=attrs)

        traits = list(map(traits_of, columns.ops.tolist(), columns.attrs.tolist()))
        self.names = columns.names
        self.labels = [each.label for each in traits]
        self.all_or_none = [each.all_or_none for each in traits]
        self.links = _links(columns, state, body, commutes=[each.commutes for each in traits])
        self._budget = budget
        self._known: dict[_Subgraph, _Canonical] = {}  # most repeats are alike as they stand, and are ordered once

    def signature(self, members: Sequence[int], advice: Advice = _RAISE_THE_BUDGET) -> SubgraphSignature:
        """The signature of these nodes. `advice` is what to do if they cannot be ordered within the budget."""
        subgraph = self._subgraph(members)
        canonical = self._known.get(subgraph)
        if canonical is None:
            try:
                canonical = _canonical(subgraph, self._budget)
            except OverBudget:
                name = self.names[members[0]]
                problem = f"the subgraph that holds {name!r} is too regular to order in {self._budget:,} steps"
                raise limits.exceeded(problem, name, advice=advice) from None
            self._known[subgraph] = canonical
        names = [self.names[members[number]] for number in canonical.order]
        return replace(canonical.signature, nodes=tuple(names))

    def _subgraph(self, members: Sequence[int]) -> _Subgraph:
        numbers = {node: number for number, node in enumerate(members)}
        edges = []
        for node, number in numbers.items():
            for ends, producer in self.links[node]:
                if producer in numbers:
                    edges.append((number, ends, numbers[producer]))
        labels = [self.labels[node] for node in members]
        return _Subgraph(tuple(labels), tuple(edges))


def _traits(ops: Ops, op: str, attrs: bytes, attrs_count: bool) -> _Traits:
    label = Label(op, _attrs_digest(ops, op, attrs) if attrs_count else "")
    definition = ops.get(op)
    if definition is None:
        return _Traits(label, commutes=False, all_or_none=False)
    commutes = definition.is_commutative
    if op == "Add":  # on strings it concatenates
        dtype = attr_sets.peek(attr_sets.values_of(attrs).get("T")).type
        commutes = dtype not in (DType.INVALID, DType.STRING)
    takes_a_list = any(map(is_list, definition.input_arg))
    if takes_a_list and len(definition.input_arg) > 1:
        commutes = False
    return _Traits(label, commutes, all_or_none=takes_a_list and not commutes)


def _attrs_digest(ops: Ops, op: str, attrs: bytes) -> str:
    """A digest of a node's attributes, without colocations, which hold names, and without those at their default."""
    defaults = {key: attr_sets.store(key, value, Blobs()) for key, value in ops.defaults(op).items()}
    given = attr_sets.values_of(attrs)
    counted = {key: value for key, value in given.items() if key != "_class" and value != defaults.get(key)}
    return hashlib.sha256(attr_sets.encode(counted)).hexdigest()


def _links(columns: Columns, state: State, body: str, commutes: list[bool]) -> list[list[SubgraphLink]]:
    """The inputs of each node."""
    edges = columns.edges
    ports = state.ports(body)
    shared_ends = cache(EdgePorts)  # a million edges have a few dozen between them

    def ends_in_function(edge: int, input_port: int) -> EdgePorts:
        source = columns.row(edges.src.item(edge))
        read = Input(source.name, edges.output_index.item(edge), edges.suffix[edge])
        output_port = ports.port(source, read)
        if output_port is None:
            return EdgePorts(input_port, 0, spelled_output=read.suffix[1:])  # without its colon
        return EdgePorts(input_port, output_port)

    links: list[list[SubgraphLink]] = [[] for _ in columns.names]
    rows = zip(edges.dst.tolist(), edges.pos.tolist(), edges.src.tolist(), edges.output_index.tolist(), strict=True)
    for edge, (consumer, position, producer, output_index) in enumerate(rows):
        input_port = 0 if commutes[consumer] else position
        if output_index == CONTROL:
            ends = _CONTROL_ENDS
        elif body == MAIN:
            ends = shared_ends(input_port, output_index)
        else:
            ends = ends_in_function(edge, input_port)
        links[consumer].append(SubgraphLink(ends, producer))
    return links


def _canonical(subgraph: _Subgraph, budget: int) -> _Canonical:
    label_ranks = _ranks(subgraph.labels)
    colours = {node: label_ranks[label] for node, label in enumerate(subgraph.labels)}
    order = canonical_order(_neighbours(subgraph), colours, budget)

    places = {node: place for place, node in enumerate(order)}
    inputs: list[list[SubgraphLink]] = [[] for _ in order]
    for consumer, ends, producer in subgraph.edges:
        inputs[places[consumer]].append(SubgraphLink(ends, places[producer]))

    form = []  # users keep digests, so its layout cannot change
    texts = []
    for place, node in enumerate(order):
        label = subgraph.labels[node]
        links = sorted(inputs[place])
        form.append((label, [(*link.ends, link.producer) for link in links]))
        texts.append(f"{place}:{label.op}{''.join(map(_printed, links))},")
    digest = hashlib.sha256(json.dumps(form).encode()).hexdigest()
    return _Canonical(order, SubgraphSignature(digest, (), "".join(texts)))


def _neighbours(subgraph: _Subgraph) -> Links:
    """For each node and neighbour, one number that stands for all the edges between them, in both directions."""
    between: dict[tuple[int, int], list[tuple[bool, EdgePorts]]] = defaultdict(
        list
    )  # True where the first node consumes
    for consumer, ends, producer in subgraph.edges:
        between[consumer, producer].append((True, ends))
        between[producer, consumer].append((False, ends))
    bundles = {pair: tuple(sorted(edges)) for pair, edges in between.items()}
    bundle_ranks = _ranks(bundles.values())
    neighbours: Links = {node: {} for node in range(len(subgraph.labels))}
    for (node, neighbour), bundle in bundles.items():
        neighbours[node][neighbour] = bundle_ranks[bundle]
    return neighbours


def _ranks(values: Iterable[Any]) -> dict[Any, int]:
    """Number the distinct values in sorted order."""
    return {value: rank for rank, value in enumerate(sorted(set(values)))}


def _printed(link: SubgraphLink) -> str:
    ends = link.ends
    if ends == _CONTROL_ENDS:
        return f"[iC:oC:{link.producer}]"
    return f"[i{ends.input_port}:o{ends.spelled_output or ends.output_port}:{link.producer}]"
