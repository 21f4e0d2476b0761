"""The nodes of a graph whose calls are being inlined. They point at each other, since they have no final names yet."""

from dataclasses import dataclass, field
from typing import NamedTuple

from gstore.core.errors import Advice, Fault, InvalidGraphError
from gstore.core.rows import NodeRow
from gstore.tf.calls import Bindings
from gstore.tf.ops import families

SEE_CHECK = Advice("view.check() lists all that is wrong", "`gstore check` lists all that is wrong")


@dataclass(slots=True, eq=False)
class CallInstance:
    """One instance of a body: a function's body for one call of it, or the outermost body, which has no call."""

    function: str
    call: "InlinedNode | None" = None
    bindings: Bindings = field(default_factory=dict)
    depth: int = 0
    is_under_control_flow: bool = False  # whether this body or a caller's has version 1 branches or loops
    nodes: dict[str, "InlinedNode"] = field(default_factory=dict)  # by their names in the body

    def callers(self) -> list["InlinedNode"]:
        """Return the calls that lead to this instance, outermost first."""
        found = []
        call = self.call
        while call is not None:
            found.append(call)
            call = call.instance.call
        return found[::-1]


class InlinedOutput(NamedTuple):
    """One output of an inlined node."""

    node: "InlinedNode"
    port: int


@dataclass(slots=True, eq=False)
class InlinedNode:
    """A stored node as it appears in one call instance.

    A pass-through node computes nothing: each of its ports gives the input of the same number.
    """

    instance: CallInstance
    row: NodeRow  # as it is stored
    op: str
    attrs: bytes  # with the caller's values filled in
    inputs: list[InlinedOutput] = field(default_factory=list)
    controls: list["InlinedNode"] = field(default_factory=list)
    is_pass_through: bool = False

    def sources(self) -> list["InlinedNode"]:
        """Return the nodes that this node reads or waits for."""
        return [output.node for output in self.inputs] + self.controls

    def is_from_stored_body(self) -> bool:
        """Return whether the node comes from a stored body, unlike the NoOps that inlining adds."""
        return self.instance.nodes.get(self.row.name) is self

    def is_branch_pivot(self) -> bool:
        """Return whether the node's only input is a Switch.

        Such a node cannot be bypassed: only it can tell the nodes that wait for it which branch was taken.
        """
        return len(self.inputs) == 1 and self.inputs[0].node.op in families.SWITCH

    def refusal(self, kind: str, problem: str, advice: Advice = SEE_CHECK) -> InvalidGraphError:
        """Return the error for a fault of this node that keeps the calls from being inlined."""
        name = self.row.name
        message = f"the calls cannot be inlined, since {name!r} {problem}"
        return InvalidGraphError(Fault(kind, message, (name,), self.instance.function, advice=advice))
