"""Keeping the inputs of a function body right. They name an op's output argument, as in `relu:activations:0`."""

from gstore.core.inputs import ARGUMENT_PREFIX, Input
from gstore.core.reader import BodyReader
from gstore.core.rows import BodyDelta, Delta, NodeRow, StandIn
from gstore.errors import Fault, MutationError
from gstore.tf.ops.registry import Ops


def spelled(ops: Ops, body: str, source: NodeRow, port: int) -> Input:
    """How a body reads one port of a node."""
    if not body:
        return Input(source.name, port)
    if source.stand_in in (StandIn.ARGUMENT, StandIn.MISSING):
        return Input(source.name, port, f":{port}" if port else "")
    outputs = ops.outputs(source.op, source.attrs)
    place = outputs.locate(port) if outputs and not source.stand_in else None
    if place is None:
        unknown = f"the outputs of op {source.op!r} are not known; write '{source.name}:OUTPUT:INDEX'"
        problem = f"{source.name!r} has no output {port}" if outputs else unknown
        raise MutationError(Fault("ill_formed", problem, (source.name,), body))
    return Input(source.name, place[1], f":{place[0]}:{place[1]}")


def respelled(ops: Ops, step: Delta) -> Delta:
    """What must follow a step that is already laid over the graph."""
    more = Delta()
    for name, changes in step.bodies.items():
        if name and changes:
            _spell_out_short_inputs(ops, ops.graph.body(name), changes, more.bodies[name])
            _follow_changed_ops(ops, ops.graph.body(name), changes, more.bodies[name])
    return more


def _spell_out_short_inputs(ops: Ops, body: BodyReader, step: BodyDelta, more: BodyDelta) -> None:
    """Users may write `x` and `x:1`, as at the top level."""
    short = [edge for edge in step.edges.opened() if not edge.is_control and not edge.spelling[1:2].isidentifier()]
    sources = {
        row.name: row for row in body.named({prefix + edge.src for edge in short for prefix in ("", ARGUMENT_PREFIX)})
    }
    for edge in short:
        if source := sources.get(ARGUMENT_PREFIX + edge.src) or sources.get(edge.src):
            more.edges.put(edge.key, edge, edge._replace(**spelled(ops, body.name, source, edge.port)._asdict()))


def _follow_changed_ops(ops: Ops, body: BodyReader, step: BodyDelta, more: BodyDelta) -> None:
    before = {row.name: row for row in step.nodes.closed()}
    after = {row.name: row for row in step.nodes.opened() if row.name in before and before[row.name].op != row.op}
    for edge, _ in body.fanouts(after, False):
        new = after[edge.src]
        port = ops.flat_port(before[edge.src], edge.input)
        if edge.key not in step.edges and port is not None and ops.outputs(new.op, new.attrs):
            more.edges.put(edge.key, edge, edge._replace(**spelled(ops, body.name, new, port)._asdict()))
