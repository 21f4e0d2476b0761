"""Control edges that keep a new node in its version 1 loop or branch.

A node is in a loop or branch only through its inputs, so a node that loses them needs a control edge.
"""

from collections.abc import Iterable
from functools import cached_property

from gstore.core.inputs import Input
from gstore.edit.context import EditContext
from gstore.edit.transforms.rewriting.node_factory import NodeFactory
from gstore.tf.ops import families


class ControlDependencies:
    """Finds the nodes to wait for in place of reading tensors. Call `add_all` before adding the control edges."""

    def __init__(self, context: EditContext) -> None:
        self._context = context
        self._factory = NodeFactory(context, ())
        self._pivots: dict[Input, str] = {}

    @cached_property
    def _has_control_flow(self) -> bool:
        """Whether the body has a version 1 loop or branch."""
        return any(self._context.body.op_counts(families.SWITCH | families.ENTER).values())

    def nodes_for(self, reads: Iterable[Input]) -> list[str]:
        """Return the nodes to wait for, so as to run only where and when these tensors exist."""
        return list(map(self.node_for, self.tensors_to_wait_for(reads)))

    def tensors_to_wait_for(self, reads: Iterable[Input]) -> list[Input]:
        """Return the given tensors if the body has a version 1 loop or branch, and otherwise none."""
        reads = list(reads)
        return reads if reads and self._has_control_flow else []

    def node_for(self, read: Input) -> str:
        """Return the node to wait for in place of reading a tensor.

        A control edge from a Switch does not tell its branches apart, so a Switch gets a new Identity that reads it.
        """
        [source] = self._context.require([read.src])
        if source.op not in families.SWITCH:
            return source.name
        if read not in self._pivots:
            self._pivots[read] = self._factory.build(source.name, "Identity", [read], {}).src
        return self._pivots[read]

    def add_all(self) -> None:
        """Add the new Identity nodes to the body."""
        self._factory.add_all()
