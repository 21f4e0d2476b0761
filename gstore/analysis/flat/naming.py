"""Names for the nodes of an expanded graph, and its columns under those names."""

from collections import Counter
from collections.abc import Mapping
from types import MappingProxyType

from gstore import proto
from gstore.analysis.flat import size
from gstore.analysis.flat.inlined import CallInstance, InlinedNode
from gstore.core import attr_sets, limits
from gstore.core.attr_sets import with_attrs
from gstore.core.columns import Columns
from gstore.core.inputs import ARGUMENT_PREFIX, CONTROL
from gstore.core.rows import Edge, NodeRow, StandIn


class Paths:
    """The call path of each run, such as "outer/inner/", within the limit on their total length."""

    def __init__(self) -> None:
        self._paths: dict[CallInstance, str] = {}
        self._characters = 0

    def name(self, copy: InlinedNode) -> str:
        """A copy's own name with its call path in front."""
        return self._counted(self.of(copy.instance) + own_name(copy))

    def of(self, run: CallInstance) -> str:
        if run not in self._paths:
            self._paths[run] = self._counted("".join(f"{call.row.name}/" for call in run.callers()))
        return self._paths[run]

    def _counted(self, text: str) -> str:
        self._characters += len(text)
        if self._characters > limits.EXPANDED_NAME_CHARACTERS:
            raise size.too_large(f"the call paths take more than {limits.EXPANDED_NAME_CHARACTERS:,} characters")
        return text


def own_name(copy: InlinedNode) -> str:
    is_inlined_argument = copy.row.stand_in == StandIn.ARGUMENT and copy.instance.call is not None
    return copy.row.name.removeprefix(ARGUMENT_PREFIX) if is_inlined_argument else copy.row.name


def short_names(
    copies: list[InlinedNode], given: Mapping[InlinedNode, str] = MappingProxyType({})
) -> dict[InlinedNode, str]:
    """A copy keeps its own name if no other has it, or if no call led to it. The others get their call path."""
    counts = Counter(map(own_name, copies))
    return _names(copies, given, [copy for copy in copies if copy.instance.call is None or counts[own_name(copy)] == 1])


def full_names(copies: list[InlinedNode]) -> dict[InlinedNode, str]:
    """Each copy that a call led to gets its call path."""
    return _names(copies, {}, [copy for copy in copies if copy.instance.call is None])


def _names(
    copies: list[InlinedNode], given: Mapping[InlinedNode, str], keeping: list[InlinedNode]
) -> dict[InlinedNode, str]:
    """Those that are `keeping` their own names have them, unless one is given to another."""
    names = dict(given)
    taken = set(names.values())
    for copy in keeping:
        if copy not in names and own_name(copy) not in taken:
            names[copy] = own_name(copy)
            taken.add(names[copy])
    paths = Paths()
    for copy in copies:
        if copy not in names:
            names[copy] = unused(paths.name(copy), taken)
            taken.add(names[copy])
    return names


def unused(wanted: str, taken: set[str]) -> str:
    """The name itself, or else with the first number after it that makes it new."""
    name = wanted
    number = 0
    while name in taken:
        number += 1
        name = f"{wanted}_{number}"
    return name


def to_columns(copies: list[InlinedNode], names: Mapping[InlinedNode, str]) -> Columns:
    """The copies as a main graph, in which a node's id is its position."""
    rows = []
    edges = []
    for number, copy in enumerate(copies):
        rows.append(to_row(number, copy, names))
        edges += [Edge(number, pos, names[source], port) for pos, (source, port) in enumerate(copy.inputs)]
        edges += [Edge(number, pos, names[source], CONTROL) for pos, source in enumerate(copy.controls)]
    return Columns.of(rows, edges)


def to_row(number: int, copy: InlinedNode, names: Mapping[InlinedNode, str]) -> NodeRow:
    stand_in = copy.row.stand_in if copy.op == copy.row.op else StandIn.NO
    row = NodeRow(number, names[copy], copy.op, copy.row.device, copy.attrs, stand_in)
    targets = [copy.instance.nodes.get(name) for name in sorted(attr_sets.colocations(row.attrs))]
    if not targets:
        return row
    return colocated_with(row, [names[target] for target in targets if target and target in names])


def colocated_with(row: NodeRow, names: list[str]) -> NodeRow:
    """A row whose colocations are just these."""
    value = proto.AttrValue()
    value.list.s.extend(attr_sets.COLOCATION_PREFIX + name.encode() for name in names)
    return with_attrs(row, {"_class": value.SerializeToString() if names else None})
