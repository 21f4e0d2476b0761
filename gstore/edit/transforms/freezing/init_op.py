"""The init op of a frozen graph. It restores the state that stays, and then runs what is left of the old init op."""

from collections import defaultdict
from dataclasses import replace

from gstore.analysis.flat.inlined import InlinedNode, InlinedOutput
from gstore.analysis.flat.pass_through import reached
from gstore.analysis.flat.wiring import Wiring
from gstore.core.errors import Advice
from gstore.edit.context import EditContext
from gstore.edit.transforms.initializers import INITIALIZING_OPS
from gstore.tf.ops import families

INIT_OP_NAME = "init"


def still_needed(initializers: list[InlinedNode], needed: set[InlinedNode]) -> list[InlinedNode]:
    """Return the old init op's effects, except those that set up state which is not `needed`.

    The nodes that those effects depend on are added to `needed`.
    """
    kept: list[InlinedNode] = []
    waiting = initializers
    while ready := [inlined for inlined in waiting if _target(inlined) in needed or _target(inlined) is None]:
        kept += ready
        needed |= reached(ready, InlinedNode.sources)
        waiting = [inlined for inlined in waiting if inlined not in ready]
    return kept


def _target(inlined: InlinedNode) -> InlinedNode | None:
    """Return the variable or table that a node initializes, or None."""
    if inlined.op not in INITIALIZING_OPS - {"MakeIterator"} or not inlined.inputs:
        return None
    target = inlined.inputs[0].node
    return target if target.op in families.VARIABLE | families.TABLE else None


def skip_path_variables(wiring: Wiring, serving: set[InlinedNode]) -> None:
    """Make tables read an asset's path directly.

    TensorFlow 2 puts the path into a variable, only to read it back for the table.
    """
    for (handle, _), uses in wiring.uses().items():
        if handle.op != "VarHandleOp" or handle in serving:
            continue
        writes = [use.consumer for use in uses if use.consumer.op == "AssignVariableOp"]
        reads = [use.consumer for use in uses if use.consumer.op == "ReadVariableOp"]
        is_written_once_then_read = len(writes) == 1 and len(reads) == len(uses) - 1
        if is_written_once_then_read and all(read.controls == writes for read in reads):
            for read in reads:
                read.inputs = writes[0].inputs[1:]
                read.controls = list(writes[0].controls)
                read.is_pass_through = True


def copies_for_init(
    context: EditContext, nodes: list[InlinedNode], old: list[InlinedNode], for_serving: set[InlinedNode]
) -> list[InlinedNode]:
    """Give the `old` init op its own copies of the nodes that read state for serving too, and return the copies.

    The init op's reads must wait for the restore. Those of serving must not, or each request would restore again.
    """
    for_init = reached(old, InlinedNode.sources)
    consumers = defaultdict(list)
    for node in for_init & for_serving:
        for source in node.sources():
            consumers[source].append(node)
    handles = set(filter(_is_handle, for_init))
    reading = reached(handles, consumers.__getitem__) - handles
    copies = {node: replace(node) for node in nodes if node in reading}
    for node in copies:
        if node.op in families.ENTER:
            problem = f"the init op and the signature share the loop of {node.row.name!r}, which reads saved state"
            raise context.refusal(problem, node.row.name, advice=Advice("give the init op a loop of its own"))
    for node in [*copies.values(), *(for_init - for_serving)]:
        node.inputs = [InlinedOutput(copies.get(source, source), port) for source, port in node.inputs]
        node.controls = [copies.get(source, source) for source in node.controls]
    for copy in copies.values():
        copy.row = copy.row._replace(name=f"{INIT_OP_NAME}/{copy.row.name}")
    return list(copies.values())


def _is_handle(node: InlinedNode) -> bool:
    """Return whether a node is a variable or a table."""
    return node.op in families.VARIABLE or node.op in families.TABLE


def new_init_op(
    wiring: Wiring, restoring: list[InlinedNode], old: list[InlinedNode], only_for_old: list[InlinedNode]
) -> InlinedNode:
    """Return a NoOp that runs the restoring nodes and the `old` init op's effects.

    A loader restores first, and then runs the init op. So the old nodes that take a variable or table wait for the new.
    """
    restorers = [inlined for inlined in restoring if inlined.op in INITIALIZING_OPS]
    for inlined in only_for_old:
        if any(_is_handle(source) for source, _ in inlined.inputs):
            inlined.controls += restorers
    node = wiring.new(wiring.root, INIT_OP_NAME, "NoOp", {})
    node.controls = [*restorers, *old]
    return node
