"""Keeping the inputs of a function body right. They name an op's output argument, as in `relu:activations:0`."""

from gstore.core.inputs import ARGUMENT_PREFIX
from gstore.core.reader import BodyReader
from gstore.core.rows import BodyDelta, Delta
from gstore.tf.state import State


def respelled(state: State, step: Delta) -> Delta:
    """What must follow a step that is already laid over the graph."""
    more = Delta()
    for name, changes in step.bodies.items():
        if name and changes:
            _spell_out_short_inputs(state, state.body(name), changes, more.bodies[name])
            _follow_changed_ops(state, state.body(name), changes, more.bodies[name])
    return more


def _spell_out_short_inputs(state: State, body: BodyReader, step: BodyDelta, more: BodyDelta) -> None:
    """Users may write `x` and `x:1`, as at the top level."""
    short = [edge for edge in step.edges.opened() if not edge.is_control and not edge.spelling[1:2].isidentifier()]
    sources = {
        row.name: row for row in body.named({prefix + edge.src for edge in short for prefix in ("", ARGUMENT_PREFIX)})
    }
    for edge in short:
        if source := sources.get(ARGUMENT_PREFIX + edge.src) or sources.get(edge.src):
            more.edges.put(
                edge.key, edge, edge._replace(**state.ports(body.name).reading(source, edge.output_index)._asdict())
            )


def _follow_changed_ops(state: State, body: BodyReader, step: BodyDelta, more: BodyDelta) -> None:
    before = {row.name: row for row in step.nodes.closed()}
    after = {row.name: row for row in step.nodes.opened() if row.name in before and before[row.name].op != row.op}
    for edge, _ in body.fanouts(after, False):
        new = after[edge.src]
        port = state.ports(body.name).port(before[edge.src], edge.input)
        if edge.key not in step.edges and port is not None and state.ops.outputs(new.op, new.attrs):
            more.edges.put(edge.key, edge, edge._replace(**state.ports(body.name).reading(new, port)._asdict()))
