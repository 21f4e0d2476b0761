"""Giving the staged inputs of a function body the right suffix, as in `relu:activations:0`."""

from collections.abc import Collection

from gstore.core.delta import BodyDelta
from gstore.core.inputs import ARGUMENT_PREFIX
from gstore.core.reader import BodyReader
from gstore.core.rows import NodeRow
from gstore.tf.state import State


def update_suffixes(state: State, function: str, changes: BodyDelta) -> None:
    """Correct the input suffixes in a function's changes, which must not have been applied yet."""
    _expand_short_inputs(state, function, changes)
    _follow_changed_ops(state, function, changes)


def _expand_short_inputs(state: State, function: str, changes: BodyDelta) -> None:
    """Give a full suffix to the inputs that a user wrote as `x` or `x:1`, as in the main graph.

    If an argument and a node share the name, the input means the argument.
    """
    short = [edge for edge in changes.edges.opened() if not edge.is_control and not edge.input.names_an_output]
    names = {edge.src for edge in short} | {ARGUMENT_PREFIX + edge.src for edge in short}
    sources = _named_afterwards(state.body(function), changes, names)
    ports = state.ports(function)
    for edge in short:
        source = sources.get(ARGUMENT_PREFIX + edge.src) or sources.get(edge.src)
        if source:
            full_input = ports.reading(source, edge.output_index)
            changes.edges.put(edge.key, edge, edge.reading(full_input))


def _named_afterwards(body: BodyReader, changes: BodyDelta, names: Collection[str]) -> dict[str, NodeRow]:
    """Return, by name, the nodes that will have these names after the changes, and all changed nodes."""
    unchanged = [row for row in body.named(names) if row.id not in changes.nodes]
    return {row.name: row for row in unchanged + changes.nodes.opened()}


def _follow_changed_ops(state: State, function: str, changes: BodyDelta) -> None:
    """Make the consumers of a node whose op changes read the same port, by the new op's name for it."""
    before = {row.name: row for row in changes.nodes.closed()}
    after = {row.name: row for row in changes.nodes.opened() if row.name in before and before[row.name].op != row.op}
    ports = state.ports(function)
    for edge, _ in state.body(function).fanouts(after, control=False):
        source = after[edge.src]
        port = ports.port(before[edge.src], edge.input)
        has_known_outputs = state.ops.outputs(source.op, source.attrs) is not None
        if edge.key not in changes.edges and port is not None and has_known_outputs:
            same_port = ports.reading(source, port)
            changes.edges.put(edge.key, edge, edge.reading(same_port))
