"""Leading the edges of an inlined graph past its pass-through nodes."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from graphlib import CycleError, TopologicalSorter
from typing import NamedTuple

from gstore.analysis.flat import size
from gstore.analysis.flat.inlined import InlinedNode, InlinedOutput
from gstore.core import limits
from gstore.core.traversal import reachable
from gstore.tf import effects
from gstore.tf.effects import Effects
from gstore.tf.ops import families

Waits = dict[InlinedNode, None]  # control dependencies, as a set that keeps its order


class ResolvedOutput(NamedTuple):
    """The real output behind a port, and the control dependencies on the way to it."""

    output: InlinedOutput
    waits: Waits


class PassThroughs:
    """The real outputs and control dependencies that the pass-through nodes of an inlined graph stand for.

    TensorFlow makes a function's results wait for every read in it. Unless `keeps_every_wait` is set, such a dependency
    is kept only where the order matters: behind a side effect, a branch or a loop, or behind a read in a graph that
    also writes. `effects` lists the nodes that have side effects.
    """

    def __init__(self, nodes: list[InlinedNode], op_effects: Effects, keeps_every_wait: bool = False) -> None:
        real = [node for node in nodes if not node.is_pass_through]
        self.effects = [node for node in real if not node.row.stand_in and op_effects.of(node.op, node.attrs)]
        order_starts = real if keeps_every_wait else _where_order_starts(real, self.effects, op_effects)
        self._ordered = _downstream(nodes, order_starts)  # the nodes that are worth waiting for
        self._waits: dict[InlinedNode, Waits] = {}
        self._ports: dict[InlinedNode, list[ResolvedOutput]] = {}
        self._edge_count = 0
        for node in _sources_first([node for node in nodes if node.is_pass_through]):
            self._resolve_ports(node)

    def resolve(self, output: InlinedOutput) -> ResolvedOutput:
        """Follow an output through pass-through nodes to the real output. Raise if the port does not exist."""
        node, port = output
        if not node.is_pass_through:
            return ResolvedOutput(output, {})
        if port >= len(self._ports[node]):
            raise node.refusal("bad_output_index", f"has no output {port}")
        return self._ports[node][port]

    def bypass(self, node: InlinedNode) -> None:
        """Rewire a node so that it reads and waits for no pass-through node. Its other control edges stay."""
        if not node.controls and not any(source.is_pass_through for source, _ in node.inputs):
            return
        resolved = [self.resolve(output) for output in node.inputs]
        node.inputs = [each.output for each in resolved]
        own = dict.fromkeys(control for control in node.controls if not control.is_pass_through)
        through_controls = [self._waits[control] for control in node.controls if control.is_pass_through]
        inherited = self._union([*through_controls, *(each.waits for each in resolved)])
        read = {output.node for output in node.inputs}
        node.controls = [*own, *(each for each in inherited if each not in own and each not in read)]

    def _resolve_ports(self, node: InlinedNode) -> None:
        """Record what a pass-through node's ports give and what waiting for it means. Call it in topological order."""
        own = self._union(map(self._waits_implied_by, node.controls))
        resolved = [self.resolve(output) for output in node.inputs]
        if own:
            resolved = [ResolvedOutput(each.output, self._union([each.waits, own])) for each in resolved]
        self._ports[node] = resolved
        self._waits[node] = self._union([own, *(self._waits_implied_by(output.node) for output in node.inputs)])

    def _waits_implied_by(self, awaited: InlinedNode) -> Waits:
        """Return the real nodes to wait for in place of `awaited`, leaving out those whose order does not matter."""
        if awaited.is_pass_through:
            return self._waits[awaited]
        return {awaited: None} if awaited in self._ordered else {}

    def _union(self, sets: Iterable[Waits]) -> Waits:
        """Join sets of control dependencies, and raise once the total of all such sets passes the limit."""
        joined: Waits = {}
        for waits in sets:
            joined |= waits
        self._edge_count += len(joined)
        if self._edge_count > limits.EXPANDED_CONTROL_EDGES:
            raise size.too_large(f"the calls hand on more than {limits.EXPANDED_CONTROL_EDGES:,} control edges")
        return joined


def _where_order_starts(
    real: list[InlinedNode], with_effect: list[InlinedNode], op_effects: Effects
) -> list[InlinedNode]:
    """Return the nodes after which order matters: side effects, control flow, and reads if anything writes."""
    starts = with_effect + [node for node in real if node.op in families.CONTROL_FLOW]
    has_writer = any(op_effects.touches_state(node.op, node.attrs) for node in with_effect)
    if has_writer:
        may_read = effects.READ | families.FUNCTIONAL | families.VARIABLE - {"VarHandleOp"}
        starts += [node for node in real if node.op in may_read]
    return starts


def _downstream(nodes: list[InlinedNode], starts: list[InlinedNode]) -> set[InlinedNode]:
    """Return `starts` and all of `nodes` that depend on them."""
    if not starts:
        return set()
    consumers = defaultdict(list)
    for node in nodes:
        for source in node.sources():
            consumers[source].append(node)
    return reached(starts, consumers.__getitem__)


def reached(starts: Iterable[InlinedNode], neighbours: Callable[[InlinedNode], list[InlinedNode]]) -> set[InlinedNode]:
    """Return the set of `starts` and all nodes that `neighbours` leads to from them."""
    return set(reachable(starts, neighbours))


def _sources_first(pass_throughs: list[InlinedNode]) -> list[InlinedNode]:
    """Sort pass-through nodes topologically. Raise if they form a cycle."""
    sources = {node: [source for source in node.sources() if source.is_pass_through] for node in pass_throughs}
    try:
        return list(TopologicalSorter(sources).static_order())
    except CycleError as error:
        raise error.args[1][0].refusal("cycle", "is on a cycle") from None
