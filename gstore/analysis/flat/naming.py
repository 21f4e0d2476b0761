"""Naming inlined nodes, and turning them into rows and columns under those names."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from types import MappingProxyType

import numpy as np

from gstore import proto
from gstore.analysis.flat import size
from gstore.analysis.flat.inlined import CallInstance, InlinedNode
from gstore.core import attr_sets, limits
from gstore.core.arrays import ABSENT, DictionaryColumn, ints
from gstore.core.attr_sets import with_attrs
from gstore.core.columns import Columns, Edges
from gstore.core.inputs import ARGUMENT_PREFIX, CONTROL
from gstore.core.rows import NodeRow, StandIn


class Paths:
    """A cache of call paths, such as "outer/inner/", which raises once their total length passes the limit."""

    def __init__(self) -> None:
        self._paths: dict[CallInstance, str] = {}
        self._characters = 0

    def name(self, node: InlinedNode) -> str:
        """Return a node's own name with its call path in front."""
        return self._counted(self.of(node.instance) + own_name(node))

    def of(self, instance: CallInstance) -> str:
        """Return the call path of a call instance, which is empty for the outermost body."""
        if instance not in self._paths:
            self._paths[instance] = self._counted("".join(f"{call.row.name}/" for call in instance.callers()))
        return self._paths[instance]

    def _counted(self, text: str) -> str:
        """Count the length of `text` against the limit, and return it."""
        self._characters += len(text)
        if self._characters > limits.EXPANDED_NAME_CHARACTERS:
            raise size.too_large(f"the call paths take more than {limits.EXPANDED_NAME_CHARACTERS:,} characters")
        return text


def own_name(node: InlinedNode) -> str:
    """Return a node's name in its body, without the prefix of an argument if its function was inlined."""
    is_inlined_argument = node.instance.call is not None and node.row.stand_in == StandIn.ARGUMENT
    return node.row.name.removeprefix(ARGUMENT_PREFIX) if is_inlined_argument else node.row.name


def short_names(
    nodes: list[InlinedNode], given: Mapping[InlinedNode, str] = MappingProxyType({})
) -> dict[InlinedNode, str]:
    """Name the nodes, adding the call path only where a node from a function shares its name with another.

    The nodes in `given` get the names that it has for them.
    """
    counts = Counter(map(own_name, nodes))
    keeping = [node for node in nodes if node.instance.call is None or counts[own_name(node)] == 1]
    return _assign_names(nodes, given, keeping)


def full_names(nodes: list[InlinedNode]) -> dict[InlinedNode, str]:
    """Name the nodes, adding the call path to every node that comes from a function."""
    return _assign_names(nodes, {}, [node for node in nodes if node.instance.call is None])


def _assign_names(
    nodes: list[InlinedNode], given: Mapping[InlinedNode, str], keeping: list[InlinedNode]
) -> dict[InlinedNode, str]:
    """Give each node a unique name: the one in `given`, its own if it is in `keeping`, or else one with its call path.

    A node in `keeping` whose own name is already taken gets its call path too.
    """
    names = dict(given)
    taken = set(names.values())
    for node in keeping:
        name = own_name(node)
        if node not in names and name not in taken:
            names[node] = name
            taken.add(name)
    paths = Paths()
    for node in nodes:
        if node not in names:
            names[node] = unused_name(paths.name(node), taken)
            taken.add(names[node])
    return names


def unused_name(wanted: str, taken: set[str]) -> str:
    """Return `wanted`, or if that is taken, the first of `wanted_1`, `wanted_2` and so on that is not."""
    name = wanted
    number = 0
    while name in taken:
        number += 1
        name = f"{wanted}_{number}"
    return name


def to_columns(nodes: list[InlinedNode], names: Mapping[InlinedNode, str]) -> Columns:
    """Return inlined nodes as the columns of a main graph, in which a node's id is its position."""
    rows = [to_row(number, node, names) for number, node in enumerate(nodes)]
    positions = {row.name: row.id for row in rows}
    fields: list[int] = []  # four for each edge
    for number, node in enumerate(nodes):
        for pos, (source, port) in enumerate(node.inputs):
            fields += number, pos, positions.get(names[source], ABSENT), port
        for pos, source in enumerate(node.controls):
            fields += number, pos, positions.get(names[source], ABSENT), CONTROL
    dst, slots, src, ports = ints(fields).reshape(-1, 4).T
    edges = Edges(dst, slots, src, ports, DictionaryColumn([""], np.zeros(len(dst), np.int32)))
    return replace(Columns.of(rows, ()), edges=edges.take(src != ABSENT))


def to_row(number: int, node: InlinedNode, names: Mapping[InlinedNode, str]) -> NodeRow:
    """Return an inlined node's row with the id `number`. Colocations are renamed, or dropped if `names` lacks them."""
    stand_in = node.row.stand_in if node.op == node.row.op else StandIn.NO
    row = NodeRow(number, names[node], node.op, node.row.device, node.attrs, stand_in)
    colocations = attr_sets.colocations(row.attrs)
    if not colocations:
        return row
    targets = [node.instance.nodes.get(name) for name in sorted(colocations)]
    return colocated_with(row, [names[target] for target in targets if target and target in names])


def colocated_with(row: NodeRow, names: list[str]) -> NodeRow:
    """Return the row with its colocations replaced by these node names."""
    value = proto.AttrValue()
    value.list.s.extend(attr_sets.COLOCATION_PREFIX + name.encode() for name in names)
    return with_attrs(row, {"_class": value.SerializeToString() if names else None})
