"""A function's control results: the nodes that must run even though no result reads them."""

from collections.abc import Collection

from gstore.core.inputs import CONTROL, Input
from gstore.core.rows import NodeRow, StandIn
from gstore.edit.context import EditContext
from gstore.edit.delta_builder import DeltaBuilder, NewNode
from gstore.tf.library import CONTROL_RESULT_PREFIX
from gstore.tf.ops import families


def is_control_result(row: NodeRow) -> bool:
    """Return whether the row is the stand-in for one of a function's control results."""
    return row.stand_in == StandIn.RESULT and row.name.startswith(CONTROL_RESULT_PREFIX)


def move_control_results(
    context: EditContext, builder: DeltaBuilder, results: Collection[NodeRow], removed: Collection[str]
) -> None:
    """Remove the control results of removed nodes, and give one to each node that ran for them and must still run.

    TensorFlow may list only the last of a chain of stateful ops, so the others would otherwise stop running.
    """
    if not results:
        return
    header = context.state.library.header(context.name)
    outputs = header.signature.control_output
    for result in results:
        name = result.name.removeprefix(CONTROL_RESULT_PREFIX)
        if name in outputs:
            outputs.remove(name)
    builder.remove(results)

    taken = {*outputs, *(result.name.removeprefix(CONTROL_RESULT_PREFIX) for result in results)}
    for row in _without_control_result(context, _still_to_run(context, results, removed)):
        name = row.name
        while name in taken:
            name += "_"
        taken.add(name)
        outputs.append(name)
        waits = [Input(row.name, CONTROL)]
        builder.add([NewNode(CONTROL_RESULT_PREFIX + name, "NoOp", waits, stand_in=StandIn.RESULT)])
    builder.write(context.state.library.with_header(header))


def _still_to_run(context: EditContext, results: Collection[NodeRow], removed: Collection[str]) -> set[str]:
    """Return the nodes that ran for these control results and must still run.

    The walk goes upstream. It stops at the nodes that a removed node waits for, and at those that may have an effect.
    """
    still_to_run = set()
    seen: set[str] = set()
    frontier = list(results)
    while frontier:
        edges = context.body.inputs([row.id for row in frontier])
        removed_ids = {row.id for row in frontier if row.name in removed}
        waited_for = {edge.src for edge in edges if edge.is_control and edge.dst in removed_ids}
        still_to_run |= waited_for.difference(removed)

        unseen = {edge.src for edge in edges} - seen - still_to_run
        seen |= unseen
        frontier = []
        for row in context.body.named(unseen):
            # What lies beyond a control-flow op may be in a branch that is not taken.
            ends_the_walk = context.state.ops.may_have_effect(row.op) or row.op in families.CONTROL_FLOW
            if ends_the_walk and row.name not in removed:
                still_to_run.add(row.name)
            else:
                frontier.append(row)
    return still_to_run


def _without_control_result(context: EditContext, names: set[str]) -> list[NodeRow]:
    """Return the named nodes that have no control result yet, without the stand-ins."""
    waiting = context.body.fanouts(names, control=True)
    listed = {edge.src for edge, consumer in waiting if consumer.startswith(CONTROL_RESULT_PREFIX)}
    return sorted(row for row in context.body.named(names - listed) if not row.stand_in)
