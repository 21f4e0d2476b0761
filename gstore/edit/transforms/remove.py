"""Removing nodes with their control edges, colocations and collection entries."""

from collections.abc import Collection

from gstore.analysis import reach
from gstore.core.errors import Advice, listed
from gstore.core.rows import NodeRow
from gstore.edit.context import EditContext
from gstore.edit.transforms.control_results import hand_over, is_control_result
from gstore.edit.verbs.declare import verb
from gstore.edit.verbs.parameters import NODES
from gstore.tf.ops import families


@verb(nodes=NODES)
def remove(context: EditContext, nodes: list[NodeRow]) -> None:
    doomed = {row.name for row in nodes}
    waits = [edge for edge, consumer in context.body.fanouts(doomed, control=True) if consumer not in doomed]
    waiting = context.body.numbered({edge.dst for edge in waits})
    _check_still_anchored(context, waiting, doomed)

    builder = context.new_delta()
    builder.remove(nodes)
    builder.disconnect(waits)
    results = [row for row in waiting if is_control_result(row)]
    hand_over(context, builder, results, doomed)
    builder.drop_notes(doomed, and_lists=True)
    builder.apply()


def _check_still_anchored(context: EditContext, waiting: list[NodeRow], doomed: Collection[str]) -> None:
    """Refuse to take the last input of a node in a loop or a branch. A constant is held there by a control edge."""
    body = context.body
    anchored = {edge.dst for edge in body.inputs([row.id for row in waiting]) if edge.src not in doomed}
    loose = [row.name for row in waiting if row.id not in anchored]
    loose_and_read = sorted({edge.src for edge, _ in body.fanouts(loose, control=False)})
    if not loose_and_read:
        return
    upstream = body.named(reach.walk(body, loose_and_read, upstream=True, control=True))
    if any(row.op in families.SWITCH or row.op in families.ENTER for row in upstream):
        problem = f"{listed(loose_and_read)} would lose the control edge that keeps it in its loop or branch"
        advice = Advice("first give it another with add_control()", "first give it another with `set --add-control`")
        raise context.refusal(problem, *loose_and_read, advice=advice)
