"""The init op of a frozen graph: what is left of the old one, after what restores the state that stays."""

from gstore.analysis.flat.inlined import InlinedNode
from gstore.analysis.flat.pass_through import reached
from gstore.analysis.flat.wiring import Wiring
from gstore.edit.transforms.initializers import INITIALIZING_OPS
from gstore.tf import effects
from gstore.tf.ops import families

INIT_OP_NAME = "init"


def still_needed(initializers: list[InlinedNode], needed: set[InlinedNode]) -> list[InlinedNode]:
    """The effects of the old init op, but for those that set up something which is not `needed`. That set grows."""
    kept: list[InlinedNode] = []
    waiting = initializers
    while ready := [copy for copy in waiting if _target(copy) in needed or _target(copy) is None]:
        kept += ready
        needed |= reached(ready, InlinedNode.sources)
        waiting = [copy for copy in waiting if copy not in ready]
    return kept


def _target(copy: InlinedNode) -> InlinedNode | None:
    if copy.op not in INITIALIZING_OPS - {"MakeIterator"} or not copy.inputs:
        return None
    target = copy.inputs[0].node
    return target if target.op in families.VARIABLE | families.TABLE else None


def skip_path_variables(wiring: Wiring, serving: set[InlinedNode]) -> None:
    """TensorFlow 2 puts an asset's path into a variable, only to read it back for a table. Read the path itself."""
    for (handle, _), uses in wiring.uses().items():
        if handle.op != "VarHandleOp" or handle in serving:
            continue
        writes = [use.consumer for use in uses if use.consumer.op == "AssignVariableOp"]
        reads = [use.consumer for use in uses if use.consumer.op == "ReadVariableOp"]
        if len(writes) == 1 and len(reads) == len(uses) - 1 and all(read.controls == writes for read in reads):
            for read in reads:
                read.inputs = writes[0].inputs[1:]
                read.controls = list(writes[0].controls)
                read.is_pass_through = True


def init_op(
    wiring: Wiring, restoring: list[InlinedNode], old: list[InlinedNode], only_for_old: list[InlinedNode]
) -> InlinedNode:
    """A loader restores first, and then runs the init op. So the old nodes that touch state wait for the new."""
    restorers = [copy for copy in restoring if copy.op in INITIALIZING_OPS]
    for copy in only_for_old:
        if copy in old or copy.op in effects.READ:
            copy.controls += restorers
    node = wiring.new(wiring.root, INIT_OP_NAME, "NoOp", {})
    node.controls = [*restorers, *old]
    return node
