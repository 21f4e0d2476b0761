"""Keeping staged inputs of a function body right. They name an op's output argument, as in `relu:activations:0`."""

from collections.abc import Collection

from gstore.core.delta import BodyDelta
from gstore.core.inputs import ARGUMENT_PREFIX
from gstore.core.reader import BodyReader
from gstore.core.rows import NodeRow
from gstore.tf.state import State


def respell(state: State, function: str, changes: BodyDelta) -> None:
    """Amend changes that are not applied yet."""
    _spell_out_short_inputs(state, function, changes)
    _follow_changed_ops(state, function, changes)


def _spell_out_short_inputs(state: State, function: str, changes: BodyDelta) -> None:
    """Users may write `x` and `x:1`, as in the main graph. An argument comes before a node of the same name."""
    short = [edge for edge in changes.edges.opened() if not edge.is_control and not edge.input.names_an_output]
    names = {edge.src for edge in short} | {ARGUMENT_PREFIX + edge.src for edge in short}
    sources = _named_afterwards(state.body(function), changes, names)
    ports = state.ports(function)
    for edge in short:
        source = sources.get(ARGUMENT_PREFIX + edge.src) or sources.get(edge.src)
        if source:
            changes.edges.put(edge.key, edge, edge.reading(ports.reading(source, edge.output_index)))


def _named_afterwards(body: BodyReader, changes: BodyDelta, names: Collection[str]) -> dict[str, NodeRow]:
    unchanged = [row for row in body.named(names) if row.id not in changes.nodes]
    return {row.name: row for row in unchanged + changes.nodes.opened()}


def _follow_changed_ops(state: State, function: str, changes: BodyDelta) -> None:
    """A consumer keeps its port, under the name that the new op has for it."""
    before = {row.name: row for row in changes.nodes.closed()}
    after = {row.name: row for row in changes.nodes.opened() if row.name in before and before[row.name].op != row.op}
    ports = state.ports(function)
    for edge, _ in state.body(function).fanouts(after, control=False):
        source = after[edge.src]
        port = ports.port(before[edge.src], edge.input)
        can_be_spelled = state.ops.outputs(source.op, source.attrs) is not None
        if edge.key not in changes.edges and port is not None and can_be_spelled:
            changes.edges.put(edge.key, edge, edge.reading(ports.reading(source, port)))
