"""When two subgraphs are the same pattern, by the rules of TensorFlow's graph analyzer."""

import hashlib
import json
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from typing import NamedTuple

from gstore.analysis.canonical import canonical_order
from gstore.core import attr_sets
from gstore.core.blobs import Blobs
from gstore.core.columns import Columns
from gstore.core.inputs import CONTROL, Input
from gstore.tf.ops.arguments import is_list
from gstore.tf.ops.registry import Ops
from gstore.tf.state import State
from gstore.values import DType

BUDGET = 30_000_000


@dataclass(frozen=True)
class SubgraphSignature:
    """Equal exactly when two subgraphs are equivalent. Then their `nodes` correspond one to one.

    `digest` is the same in every process and on every machine, and `str()` gives TensorFlow's printed form.
    """

    digest: str
    nodes: tuple[str, ...] = field(compare=False)
    _text: str = field(compare=False, repr=False)

    def __str__(self) -> str:
        return self._text


Signature = SubgraphSignature  # its name in release 1.0


class Link(NamedTuple):
    """An edge, seen from its consumer. `output` stands in for the port of an unknown op inside a function."""

    input_port: int
    output_port: int
    output: str
    producer: int


class Patterns:
    """A table reduced to what signatures look at."""

    def __init__(self, table: Columns, state: State, body: str, attrs: bool = False, budget: int = BUDGET) -> None:
        ops, in_function = state.ops, bool(body)
        traits = cache(
            lambda op, data: (*_input_rules(ops, op, data), (op, _attrs_digest(ops, op, data) if attrs else ""))
        )
        described = list(map(traits, table.ops.tolist(), table.attrs.tolist()))
        self.names, self._budget = table.names, budget
        self.all_or_none: list[bool] = [each[1] for each in described]
        self.labels: list[tuple[str, str]] = [each[2] for each in described]
        self.links: list[list[Link]] = [[] for _ in described]
        self._known: dict[tuple[object, ...], tuple[list[int], SubgraphSignature]] = {}
        edges = table.edges
        for at, (dst, pos, src, port) in enumerate(
            zip(*(c.tolist() for c in (edges.dst, edges.pos, edges.src, edges.output_index)), strict=True)
        ):
            input_port, output = CONTROL if port == CONTROL else 0 if described[dst][0] else pos, ""
            if in_function and port != CONTROL:
                flat = state.ports(body).port(table.row(src), Input("", port, edges.spelling[at]))
                port, output = (0, edges.spelling[at][1:]) if flat is None else (flat, "")
            self.links[dst].append(Link(input_port, port, output, src))

    def signature(self, members: Sequence[int]) -> SubgraphSignature:
        """Subgraphs that are alike as they stand, as most repeats are, are put in order only once."""
        local = {node: at for at, node in enumerate(members)}
        labels = tuple(self.labels[node] for node in members)
        links = tuple(
            (at, link[:3], local[link[3]])
            for at, node in enumerate(members)
            for link in self.links[node]
            if link[3] in local
        )
        if (labels, links) not in self._known:
            self._known[labels, links] = _canonical(labels, links, self._budget)
        order, signature = self._known[labels, links]
        return replace(signature, nodes=tuple(self.names[members[at]] for at in order))


def _input_rules(ops: Ops, op: str, attrs: bytes) -> tuple[bool, bool]:
    """Whether a node's inputs commute, and whether a subgraph must hold all of them or none."""
    definition = ops.get(op)
    if definition is None:
        return False, False
    commutes, has_list = definition.is_commutative, any(map(is_list, definition.input_arg))
    if op == "Add":  # on strings it concatenates
        commutes = attr_sets.peek(attr_sets.values_of(attrs).get("T")).type not in (DType.INVALID, DType.STRING)
    commutes = commutes and not (has_list and len(definition.input_arg) > 1)
    return commutes, has_list and not commutes


def _attrs_digest(ops: Ops, op: str, attrs: bytes) -> str:
    """Colocations hold names, so they are left out. A default counts the same whether written or not."""
    defaults = {key: attr_sets.store(key, value, Blobs()) for key, value in ops.defaults(op).items()}
    values = {
        key: value
        for key, value in attr_sets.values_of(attrs).items()
        if key != "_class" and value != defaults.get(key)
    }
    return hashlib.sha256(attr_sets.encode(values)).hexdigest()


_Ports = tuple[int, int, str]


def _canonical(
    labels: Sequence[tuple[str, str]], links: Sequence[tuple[int, _Ports, int]], budget: int
) -> tuple[list[int], SubgraphSignature]:
    pairs: dict[tuple[int, int], list[tuple[bool, _Ports]]] = defaultdict(list)
    for consumer, ports, producer in links:
        pairs[consumer, producer].append((True, ports))
        pairs[producer, consumer].append((False, ports))
    kinds = {pair: tuple(sorted(each)) for pair, each in pairs.items()}
    numbers = {kind: number for number, kind in enumerate(sorted(set(kinds.values())))}
    neighbours: dict[int, dict[int, int]] = {node: {} for node in range(len(labels))}
    for (node, neighbour), kind in kinds.items():
        neighbours[node][neighbour] = numbers[kind]
    colours = {label: number for number, label in enumerate(sorted(set(labels)))}
    order = canonical_order(neighbours, {node: colours[label] for node, label in enumerate(labels)}, budget)

    rank = {node: at for at, node in enumerate(order)}
    incoming: list[list[Link]] = [[] for _ in order]
    for consumer, ports, producer in links:
        incoming[rank[consumer]].append(Link(*ports, rank[producer]))
    form = [(labels[node], sorted(incoming[at])) for at, node in enumerate(order)]
    text = "".join(f"{at}:{label[0]}{''.join(map(_bracket, each))}," for at, (label, each) in enumerate(form))
    return order, SubgraphSignature(hashlib.sha256(json.dumps(form).encode()).hexdigest(), (), text)


def _bracket(link: Link) -> str:
    if link.input_port == CONTROL:
        return f"[iC:oC:{link.producer}]"
    return f"[i{link.input_port}:o{link.output or link.output_port}:{link.producer}]"
