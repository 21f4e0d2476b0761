"""Making the new nodes of a rewrite. Each is checked as it is built, and all are added in one delta."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from gstore.core import attr_sets
from gstore.core.inputs import CONTROL, Input, spell
from gstore.core.rows import NodeRow
from gstore.edit.context import EditContext
from gstore.edit.delta_builder import NewNode
from gstore.edit.node_builder import Argument, NodeBuilder
from gstore.tf.ops.arguments import is_list


class NodeFactory:
    """Builds new nodes, and holds them until `add_all`.

    The nodes that `sources` names are read at once. Reading any other node takes a query.
    """

    def __init__(self, context: EditContext, sources: Collection[str]) -> None:
        self._context = context
        self._rows = {row.name: row for row in context.body.named(sources)}
        self._nodes: list[NewNode] = []

    def build(
        self, scope: str, op: str, reads: Sequence[Input], attrs: Mapping[str, Any], waits: Collection[str] = ()
    ) -> Input:
        """Make a node that is named for its op within `scope`, and return its first output."""
        name = self.free_name(scope, op)
        tensors = [spell(*read) for read in reads]
        built = NodeBuilder(self._context, name, op, self._row).build(self._grouped(op, tensors), attrs)
        blobs = self._context.new_delta().blobs
        stored = {key: attr_sets.store(key, value, blobs) for key, value in built.attrs.items()}
        self._rows[name] = NodeRow(0, name, op, "", attr_sets.encode(stored))
        self._nodes.append(NewNode(name, op, [*reads, *(Input(each, CONTROL) for each in waits)], built.attrs))
        return self.output(name, 0) if self._has_outputs(name) else Input(name, 0)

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

    def _has_outputs(self, name: str) -> bool:
        """Return whether a new node's op is known to have outputs."""
        outputs = self._context.state.ops.outputs(self._rows[name].op, self._rows[name].attrs)
        return bool(outputs and outputs.count)

    def _row(self, name: str) -> NodeRow | None:
        """Return the new or existing node of this name, or None."""
        return self._rows.get(name) or self._context.body.node(name)

    def free_name(self, scope: str, op: str) -> str:
        """Return `scope/op`, with a number added if that name is taken."""
        name = f"{scope}/{op}"
        number = 0
        while self._row(name):
            number += 1
            name = f"{scope}/{op}_{number}"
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
