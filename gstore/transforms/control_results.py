"""A function's control results: the nodes that must run even though no result reads them."""

from collections.abc import Collection

from gstore.core.inputs import CONTROL, Input
from gstore.core.rows import NodeRow, StandIn
from gstore.edit.site import Site
from gstore.edit.step import NewNode, Step
from gstore.tf.library import CONTROL_RESULT_PREFIX


def is_control_result(row: NodeRow) -> bool:
    return row.stand_in == StandIn.RESULT and row.name.startswith(CONTROL_RESULT_PREFIX)


def hand_over(site: Site, step: Step, results: Collection[NodeRow], candidates: Collection[str]) -> None:
    """Remove the control results of nodes that go, and give one to each of `candidates` that must still run.

    TensorFlow may list only the last of a chain of stateful ops, so the others would otherwise stop running.
    """
    if not results:
        return
    header = site.state.library.header(site.name)
    outputs = header.signature.control_output
    for result in results:
        name = result.name.removeprefix(CONTROL_RESULT_PREFIX)
        if name in outputs:
            outputs.remove(name)
    step.remove(results)

    taken = {*outputs, *(result.name.removeprefix(CONTROL_RESULT_PREFIX) for result in results)}
    for heir in _without_control_result(site, candidates):
        name = heir.name
        while name in taken:
            name += "_"
        taken.add(name)
        outputs.append(name)
        waits = [Input(heir.name, CONTROL)]
        step.add([NewNode(CONTROL_RESULT_PREFIX + name, "NoOp", waits, stand_in=StandIn.RESULT)])
    step.write(site.state.library.with_header(header))


def _without_control_result(site: Site, names: Collection[str]) -> list[NodeRow]:
    waiting = site.body.fanouts(names, control=True)
    listed = {edge.src for edge, consumer in waiting if consumer.startswith(CONTROL_RESULT_PREFIX)}
    return sorted(row for row in site.body.named(set(names) - listed) if not row.stand_in)
