"""Making the new nodes of a rewrite. Each is checked as it is built, and all are added in one delta."""

from collections.abc import Collection, Hashable, Mapping, Sequence
from typing import Any, NamedTuple

from gstore import proto
from gstore.core import attr_sets
from gstore.core.inputs import CONTROL, Input, spell
from gstore.core.rows import NodeRow
from gstore.edit.context import EditContext
from gstore.edit.delta_builder import NewNode
from gstore.edit.node_builder import Argument, NodeBuilder
from gstore.tf.ops.arguments import is_list


class _CheckedAttrs(NamedTuple):
    """The attributes of a node that has passed the check. Holding `given` keeps its id from being used again."""

    given: Mapping[str, Any]
    complete: Mapping[str, proto.AttrValue]
    encoded: bytes


def usual_name(scope: str, op: str) -> str:
    """Return the name that a new node gets unless it is taken."""
    return f"{scope}/{op}"


class NodeFactory:
    """Builds new nodes, and holds them until `add_all`.

    The `expected` names, of sources and of new nodes, are looked up at once. Any other name takes a query.
    """

    def __init__(self, context: EditContext, expected: Collection[str]) -> None:
        self._context = context
        self._rows: dict[str, NodeRow | None] = dict.fromkeys(expected)  # None for a name that is free
        self._rows |= {row.name: row for row in context.body.named(expected)}
        self._checked: dict[Hashable, _CheckedAttrs] = {}
        self._nodes: list[NewNode] = []

    def build(
        self, scope: str, op: str, reads: Sequence[Input], attrs: Mapping[str, Any], waits: Collection[str] = ()
    ) -> Input:
        """Make a node that is named for its op within `scope`, and return its first output."""
        name = self.free_name(scope, op)
        checked = self._checked_attrs(name, op, reads, attrs)
        row = self._rows[name] = NodeRow(0, name, op, "", checked.encoded)
        self._nodes.append(NewNode(name, op, [*reads, *(Input(each, CONTROL) for each in waits)], checked.complete))
        outputs = self._context.state.ops.outputs(op, row.attrs)
        return self._context.ports.reading(row, 0) if outputs and outputs.count else Input(name, 0)

    def _checked_attrs(self, name: str, op: str, reads: Sequence[Input], attrs: Mapping[str, Any]) -> _CheckedAttrs:
        """Check a new node against its op, unless one with the same `attrs` object and like sources has passed."""
        key = op, id(attrs), *map(self._kind_of_tensor, reads)
        if key not in self._checked:
            tensors = [spell(*read) for read in reads]
            built = NodeBuilder(self._context, name, op, self._row).build(self._grouped(op, tensors), attrs)
            blobs = self._context.new_delta().blobs
            stored = {key: attr_sets.store(key, value, blobs) for key, value in built.attrs.items()}
            self._checked[key] = _CheckedAttrs(attrs, built.attrs, attr_sets.encode(stored))
        return self._checked[key]

    def _kind_of_tensor(self, read: Input) -> Hashable:
        """Return a key for all that decides whether a tensor exists, and which type it has."""
        row = self._row(read.src)
        return row and (row.op, row.attrs, row.stand_in, read.output_index, read.suffix)

    def output(self, name: str, port: int) -> Input:
        """Return the input that reads an output of a new or existing node."""
        row = self._row(name)
        assert row
        return self._context.ports.reading(row, port)

    def add_all(self) -> None:
        """Add the new nodes to the body."""
        if not self._nodes:
            return
        builder = self._context.new_delta()
        builder.add(self._nodes)
        builder.apply()

    def _row(self, name: str) -> NodeRow | None:
        """Return the new or existing node of this name, or None."""
        return self._rows[name] if name in self._rows else self._context.body.node(name)

    def free_name(self, scope: str, op: str) -> str:
        """Return `scope/op`, with a number added if that name is taken."""
        name = usual_name(scope, op)
        number = 0
        while self._row(name):
            number += 1
            name = f"{usual_name(scope, op)}_{number}"
        return name

    def _grouped(self, op: str, tensors: list[str]) -> Sequence[Argument]:
        """Group a pattern's flat list of tensors into the op's arguments.

        The tensors beyond one for each argument are shared evenly among the op's list arguments.
        """
        definition = self._context.state.ops.get(op)
        declared = list(definition.input_arg) if definition else []
        lists = sum(map(is_list, declared))
        length, rest = divmod(len(tensors) - len(declared) + lists, lists or 1)
        if not lists or length < 0 or rest:
            return tensors
        remaining = iter(tensors)
        arguments: list[Argument] = []
        for argument in declared:
            if is_list(argument):
                arguments.append([next(remaining) for _ in range(length)])
            else:
                arguments.append(next(remaining))
        return arguments
