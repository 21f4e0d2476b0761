"""Removing nodes with their control edges, colocations and collection entries."""

from collections.abc import Collection

from gstore.analysis import reach
from gstore.core.errors import Advice, listed
from gstore.core.rows import NodeRow
from gstore.edit.context import EditContext
from gstore.edit.transforms.control_results import is_control_result, move_control_results
from gstore.edit.verbs.declare import verb
from gstore.edit.verbs.parameters import NODES
from gstore.tf.ops import families


@verb(nodes=NODES)
def remove(context: EditContext, nodes: list[NodeRow]) -> None:
    """Remove the nodes, with the control edges, colocations and collection entries that refer to them."""
    removed = {row.name for row in nodes}
    waits = [edge for edge, consumer in context.body.fanouts(removed, control=True) if consumer not in removed]
    waiting = context.body.numbered({edge.dst for edge in waits})
    _check_stays_in_control_flow(context, waiting, removed)

    builder = context.new_delta()
    builder.remove(nodes)
    builder.disconnect(waits)
    results = [row for row in waiting if is_control_result(row)]
    move_control_results(context, builder, results, removed)
    builder.drop_optional_references(removed, and_lists=True)
    builder.apply()


def _check_stays_in_control_flow(context: EditContext, waiting: list[NodeRow], removed: Collection[str]) -> None:
    """Refuse to take the last input of a node in a loop or a branch. A control edge holds a constant there."""
    body = context.body
    with_other_input = {edge.dst for edge in body.inputs([row.id for row in waiting]) if edge.src not in removed}
    without_input = [row.name for row in waiting if row.id not in with_other_input]
    stranded = sorted({edge.src for edge, _ in body.fanouts(without_input, control=False)})
    if not stranded:
        return
    upstream = body.named(reach.walk(body, stranded, upstream=True, control=True))
    if any(row.op in families.SWITCH or row.op in families.ENTER for row in upstream):
        problem = f"{listed(stranded)} would lose the control edge that keeps it in its loop or branch"
        advice = Advice("first give it another with add_control()", "first give it another with `set --add-control`")
        raise context.refusal(problem, *stranded, advice=advice)
