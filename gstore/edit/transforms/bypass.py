"""Forwarding the fanins of some nodes to their fanouts, and removing them."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from graphlib import CycleError, TopologicalSorter

from gstore.core.errors import Advice, listed
from gstore.core.inputs import Input
from gstore.core.rows import Edge, NodeRow
from gstore.edit.context import EditContext
from gstore.edit.transforms.control_results import is_control_result, move_control_results
from gstore.edit.verbs.declare import verb
from gstore.edit.verbs.parameters import NODES
from gstore.tf.ops import families
from gstore.tf.ops.arguments import accepts

_PASSING_ON_SEVERAL_INPUTS = {"IdentityN", "Print"}  # port k of these is input k
_MOST_LOOKUPS = 12  # lookups of one edge, beyond which it is quicker to read all of a node's inputs
_REWIRE_FIRST = Advice(
    "use rewire() and then remove()",
    "give its consumers another input with `gstore set --input`, and then remove it",
)

Waits = dict[str, bool]  # maps each node to wait for to whether it was read through a regular edge


@dataclass
class _Substitute:
    """What takes the place of a bypassed node, in terms of nodes that stay."""

    data: list[Input] = field(default_factory=list)  # the tensor behind each regular input
    regular_waits: Waits = field(default_factory=dict)  # what a regular consumer must wait for
    control_waits: Waits = field(default_factory=dict)  # what a control consumer must wait for


@verb(nodes=NODES)
def bypass(context: EditContext, nodes: list[NodeRow]) -> None:
    """Remove the nodes, and give their consumers the nodes' own inputs instead."""
    bypass_nodes(context, nodes)


def bypass_nodes(context: EditContext, nodes: list[NodeRow]) -> None:
    """Bypass nodes as a part of another verb, with no entry of its own in the log."""
    _Bypass(context, nodes).run()


class _Bypass:
    """One bypass of a set of nodes. Call `run` once."""

    def __init__(self, context: EditContext, nodes: list[NodeRow]) -> None:
        self._context = context
        self._builder = context.new_delta()
        self._bypassed = {row.name: row for row in nodes}
        self._inputs = {row.name: edges for row, edges in self._inputs_of(nodes).items()}
        source_names = {edge.src for edges in self._inputs.values() for edge in edges}
        self._sources = {row.name: row for row in context.body.named(source_names)}
        self._substitutes: dict[str, _Substitute] = {}

    def run(self) -> None:
        """Work out each bypassed node's substitute, give it to the node's consumers, and remove the nodes."""
        for name in self._producers_first():  # so that chains collapse
            self._substitutes[name] = self._substitute_for(name)

        body = self._context.body
        consumers = {edge.dst for edge, name in body.consumers(self._bypassed) if name not in self._bypassed}
        obsolete_results = []
        for consumer, edges in self._inputs_to_forward(body.numbered(consumers)).items():
            if is_control_result(consumer) and not self._leaves_one_node_to_wait_for(edges):
                obsolete_results.append(consumer)
            else:
                self._forward(consumer, edges)
        move_control_results(self._context, self._builder, obsolete_results, self._bypassed)

        self._builder.remove(self._bypassed.values())
        self._builder.drop_optional_references(self._bypassed)
        self._builder.apply()

    def _inputs_of(self, rows: list[NodeRow]) -> dict[NodeRow, list[Edge]]:
        """Return the input edges of each node, with the nodes in sorted order."""
        by_id = self._context.body.inputs_by_node([row.id for row in rows])
        return {row: by_id[row.id] for row in sorted(rows)}

    def _inputs_to_forward(self, consumers: list[NodeRow]) -> dict[NodeRow, list[Edge]]:
        """Return the input edges of each consumer.

        A small bypass reads only the edges that it can affect, since a consumer may have very many.
        """
        names = self._bypassed.keys() | self._sources.keys()
        if len(consumers) * len(names) > _MOST_LOOKUPS:
            return self._inputs_of(consumers)
        return {row: self._inputs_near(row, names) for row in sorted(consumers)}

    def _inputs_near(self, consumer: NodeRow, names: set[str]) -> list[Edge]:
        """Return the consumer's inputs from `names`, and from any node that it both reads and waits for."""
        body = self._context.body
        has_few_controls = body.next_control_position(consumer.id) <= _MOST_LOOKUPS
        names = names | {edge.src for edge in body.fanins([consumer.id], control=has_few_controls)}
        if len(names) > _MOST_LOOKUPS or consumer.op in families.MERGE:
            return body.inputs([consumer.id])
        edges = [edge for name in names for edge in body.between(name, consumer.id)]
        return sorted(edges, key=lambda edge: edge.key)

    def _producers_first(self) -> list[str]:
        """Return the bypassed nodes' names in topological order. Refuse control-flow ops and cycles."""
        for name, row in self._bypassed.items():
            if row.op in families.CONTROL_FLOW:
                raise self._context.refusal(f"bypassing the {row.op} {name!r} would break its loop or branch", name)
        sorter: TopologicalSorter[str] = TopologicalSorter()
        for name, edges in self._inputs.items():
            sorter.add(name, *(edge.src for edge in edges if edge.src in self._bypassed))
        try:
            return list(sorter.static_order())
        except CycleError as error:
            _, cycle = error.args
            problem = "these nodes form a cycle, so there is nothing to forward"
            raise self._context.refusal(problem, *cycle[1:]) from None

    def _substitute_for(self, name: str) -> _Substitute:
        """Work out a node's substitute. The bypassed nodes among its inputs must have theirs already."""
        substitute = _Substitute()
        for edge in self._inputs[name]:
            inner = self._substitutes.get(edge.src)
            waits = inner.control_waits if inner else {edge.src: not edge.is_control}
            substitute.control_waits |= waits
            if edge.is_control:
                substitute.regular_waits |= waits
            elif inner:
                substitute.data.append(self._read_instead(edge))
                substitute.regular_waits |= inner.regular_waits
            else:
                substitute.data.append(edge.input)
        return substitute

    def _read_instead(self, edge: Edge) -> Input:
        """Return the tensor that an edge from a bypassed node reads instead.

        Refuse if no input stands for that output, or if the type would change.
        """
        ports = self._context.ports
        row = self._bypassed[edge.src]
        data = self._substitutes[edge.src].data
        port = ports.port(row, edge.input) or edge.output_index
        is_ambiguous = len(data) > 1 and row.op not in _PASSING_ON_SEVERAL_INPUTS
        if port >= len(data) or is_ambiguous:
            problem = f"the {row.op} {row.name!r} has {len(data)} regular inputs, so none stands for its output {port}"
            raise self._context.refusal(problem, row.name, advice=_REWIRE_FIRST)
        read = data[port]
        gives = ports.dtype(row, edge.input)
        gets = ports.dtype(self._sources[read.src], read)
        if gives and not accepts(gives.base, gets):
            raise self._context.refusal(f"{row.name!r} turns {gets} into {gives}, so its consumers need it", row.name)
        return read

    def _leaves_one_node_to_wait_for(self, result_inputs: list[Edge]) -> bool:
        """Return whether a control result can wait for exactly one real node in place of the bypassed node."""
        [edge] = result_inputs
        waits = self._substitutes[edge.src].control_waits
        return len(waits) == 1 and not any(self._sources[name].stand_in for name in waits)

    def _forward(self, consumer: NodeRow, edges: list[Edge]) -> None:
        """Give a consumer, whose inputs are `edges`, the substitutes of the bypassed nodes among them."""
        reads: dict[Edge, Input] = {}
        gained: Waits = {}
        for edge in edges:
            substitute = self._substitutes.get(edge.src)
            if not edge.is_control:
                reads[edge] = self._read_instead(edge) if substitute else edge.input
            if substitute:
                waits = substitute.control_waits if edge.is_control else substitute.regular_waits
                self._check_branches(consumer, edge, waits)
                gained |= waits

        implied = {read.src for read in reads.values()}  # a node waits for what it reads anyway
        controls = {edge.src: edge for edge in edges if edge.is_control}
        if consumer.op in families.MERGE and len(implied) > 1:
            self._note_lost_waits(consumer, sorted(implied & {*controls, *gained}), edges)
        self._builder.redirect(reads)
        self._builder.disconnect(edge for name, edge in controls.items() if name in self._bypassed or name in implied)
        new_controls = [name for name in gained if name not in implied and name not in controls]
        self._builder.add_controls({consumer.id: new_controls})

    def _note_lost_waits(self, merge: NodeRow, names: list[str], edges: list[Edge]) -> None:
        """Refuse a checked commit if a Merge loses its control edges from nodes that it also reads.

        That matters because a Merge runs as soon as it has one input. TensorFlow's pruner drops these edges too.
        """
        if names:
            going = listed(sorted({edge.src for edge in edges if edge.src in self._bypassed}))
            problem = f"without {going}, the Merge {merge.name!r} does not wait for {listed(names)} in every run"
            advice = Advice(f"keep {going}, or first remove the control input if that order does not matter")
            self._context.refuse_if_checked("lost_wait", problem, merge.name, *names, advice=advice)

    def _check_branches(self, consumer: NodeRow, edge: Edge, waits: Waits) -> None:
        """Refuse control edges that would not tell the branches of a condition apart as the bypassed node did."""
        if not edge.is_control and consumer.op in families.MERGE and self._has_pivot(waits):
            problem = f"the control inputs of {edge.src!r} decide when it feeds the Merge {consumer.name!r}"
            raise self._context.refusal(f"{problem}, and on the Merge itself they would not", edge.src)
        for name, was_read in waits.items():
            if was_read and self._sources[name].op in families.SWITCH:
                problem = f"{edge.src!r} tells {consumer.name!r} which branch of the Switch {name!r} was taken"
                raise self._context.refusal(
                    f"{problem}, and a control edge from the Switch itself would not", edge.src, name
                )

    def _has_pivot(self, names: Iterable[str]) -> bool:
        """Return whether any of the nodes is a pivot: an Identity that reads a Switch.

        A pivot's control edges hold other nodes in its branch.
        """
        body = self._context.body
        identities = [self._sources[name].id for name in names if self._sources[name].op == "Identity"]
        their_sources = body.named({edge.src for edge in body.fanins(identities, control=False)})
        return any(row.op in families.SWITCH for row in their_sources)
