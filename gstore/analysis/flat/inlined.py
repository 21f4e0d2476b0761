"""A graph whose calls are being expanded. Its nodes point at each other, since their names are not settled yet."""

from dataclasses import dataclass, field
from typing import NamedTuple

from gstore.core.errors import Advice, Fault, InvalidGraphError
from gstore.core.rows import NodeRow
from gstore.tf.calls import Bindings
from gstore.tf.ops import families

SEE_CHECK = Advice("view.check() lists all that is wrong", "`gstore check` lists all that is wrong")


@dataclass(slots=True, eq=False)
class CallInstance:
    """One copy of a body: that of the body which is flattened, or of a function for one call of it."""

    function: str
    call: "InlinedNode | None" = None
    bindings: Bindings = field(default_factory=dict)
    depth: int = 0
    is_under_control_flow: bool = False  # whether it or a caller has version 1 branches or loops
    nodes: dict[str, "InlinedNode"] = field(default_factory=dict)  # by their names in the body

    def callers(self) -> list["InlinedNode"]:
        """The calls that lead here, outermost first."""
        found = []
        call = self.call
        while call is not None:
            found.append(call)
            call = call.instance.call
        return found[::-1]


class InlinedOutput(NamedTuple):
    node: "InlinedNode"
    port: int


@dataclass(slots=True, eq=False)
class InlinedNode:
    """One copy of a stored node. Plumbing computes nothing: each of its ports gives the input of that number."""

    instance: CallInstance
    row: NodeRow  # as it is stored
    op: str
    attrs: bytes  # with the caller's values filled in
    inputs: list[InlinedOutput] = field(default_factory=list)
    controls: list["InlinedNode"] = field(default_factory=list)
    is_pass_through: bool = False

    def sources(self) -> list["InlinedNode"]:
        """All that it reads or waits for."""
        return [output.node for output in self.inputs] + self.controls

    def is_of_its_body(self) -> bool:
        """False for a node that was made up, such as the gate of a call."""
        return self.instance.nodes.get(self.row.name) is self

    def marks_a_branch(self) -> bool:
        """Only a node behind a Switch can tell those that wait for it which branch was taken."""
        return len(self.inputs) == 1 and self.inputs[0].node.op in families.SWITCH

    def refusal(self, kind: str, problem: str, advice: Advice = SEE_CHECK) -> InvalidGraphError:
        """The error for a fault of this node that keeps calls from being expanded."""
        name = self.row.name
        message = f"the calls cannot be inlined, since {name!r} {problem}"
        return InvalidGraphError(Fault(kind, message, (name,), self.instance.function, advice=advice))
