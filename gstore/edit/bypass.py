"""Forwarding the fanins of some nodes to their fanouts, and removing them."""

from collections.abc import Iterable
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter

from gstore.core.inputs import Input
from gstore.core.rows import Delta, Edge, NodeRow
from gstore.edit.following import follow_removal
from gstore.edit.rewrites import refusal
from gstore.edit.staging import add_controls, remove_nodes
from gstore.edit.workspace import Workspace
from gstore.tf.ops import families
from gstore.tf.ops.arguments import accepts

_PASS_THEIR_FIRST_INPUT = {"Print"}


@dataclass
class _Through:
    """What takes the place of a doomed node, in terms of nodes that stay."""

    data: list[Input]  # for each regular input
    controls: dict[str, bool]  # that a regular consumer gains; True where the edge was a regular one
    everything: dict[str, bool]  # that a control consumer gains


def bypass(workspace: Workspace, body: str, rows: list[NodeRow]) -> None:
    _Bypass(workspace, body, rows).run()


class _Bypass:
    def __init__(self, workspace: Workspace, body: str, rows: list[NodeRow]) -> None:
        self.workspace, self.body, self.reader = workspace, body, workspace.graph.body(body)
        self.doomed = {row.name: row for row in rows}
        self.through: dict[str, _Through] = {}
        self.sources: dict[str, NodeRow] = {}

    def run(self) -> None:
        step = Delta()
        self._resolve()
        consumers = {edge.dst for edge, name in self.reader.consumers(self.doomed) if name not in self.doomed}
        inputs = self._inputs_of(self.reader.numbered(consumers))
        for row, edges in inputs.items():
            self._forward(step, row, edges)
        remove_nodes(self.reader, step.bodies[self.body], self.doomed.values())
        follow_removal(self.workspace, step, self.body, self.doomed, lists_too=False)
        self.workspace.apply(step, as_spelled=True)

    def _inputs_of(self, rows: list[NodeRow]) -> dict[NodeRow, list[Edge]]:
        by_id: dict[int, list[Edge]] = {row.id: [] for row in rows}
        for edge in self.reader.inputs(by_id):
            by_id[edge.dst].append(edge)
        return {row: by_id[row.id] for row in sorted(rows)}

    def _resolve(self) -> None:
        """Work through the doomed nodes producers first, so that chains collapse."""
        inputs = {row.name: edges for row, edges in self._inputs_of(list(self.doomed.values())).items()}
        self.sources = {row.name: row for row in self.reader.named({e.src for edges in inputs.values() for e in edges})}
        for name, row in self.doomed.items():
            if row.op in families.CONTROL_FLOW:
                raise refusal(self.body, f"bypassing the {row.op} {name!r} would break its loop or branch", name)
        try:
            order = list(
                TopologicalSorter(
                    {n: [e.src for e in edges if e.src in inputs] for n, edges in inputs.items()}
                ).static_order()
            )
        except CycleError as error:
            raise refusal(
                self.body, "these nodes form a cycle, so there is nothing to forward", *error.args[1][1:]
            ) from None
        for name in order:
            through = self.through[name] = _Through([], {}, {})
            for edge in inputs[name]:
                inner = self.through.get(edge.src)
                waited = inner.everything if inner else {edge.src: not edge.is_control}
                through.everything |= waited
                if edge.is_control:
                    through.controls |= waited
                else:
                    through.data.append(self._data(edge) if inner else edge.input)
                    through.controls |= inner.controls if inner else {}

    def _data(self, edge: Edge) -> Input:
        """What a reader of a doomed node's output reads instead."""
        ports, row, data = self.workspace.state.ports(self.body), self.doomed[edge.src], self.through[edge.src].data
        port = ports.port(row, edge.input) or edge.output_index
        if port >= len(data) or (len(data) > 1 and row.op not in {"IdentityN", *_PASS_THEIR_FIRST_INPUT}):
            problem = f"the {row.op} {row.name!r} has {len(data)} regular inputs, so none stands for its output {port}"
            raise refusal(self.body, f"{problem}; use rewire() and then remove()", row.name)
        gives, gets = (
            ports.dtype(row, edge.input),
            ports.dtype(self.sources[data[port].src], data[port]),
        )
        if not accepts(gives and gives.base, gets):
            raise refusal(self.body, f"{row.name!r} turns {gets} into {gives}, so its consumers need it", row.name)
        return data[port]

    def _has_pivot(self, names: Iterable[str]) -> bool:
        """A pivot is the Identity behind a Switch. Its control edges hold other nodes in its branch."""
        identities = [self.sources[name].id for name in names if self.sources[name].op == "Identity"]
        read = self.reader.named({edge.src for edge in self.reader.fanins(identities, False)})
        return any(row.op in families.SWITCH for row in read)

    def _forward(self, step: Delta, consumer: NodeRow, edges: list[Edge]) -> None:
        changes, read, gained = step.bodies[self.body], set(), dict[str, tuple[bool, str]]()
        for edge in edges:
            through = self.through.get(edge.src)
            if not edge.is_control:
                new = edge._replace(**self._data(edge)._asdict()) if through else edge
                changes.edges.put(edge.key, edge, new)
                read.add(new.src)
                if through and consumer.op in families.MERGE and self._has_pivot(through.controls):
                    problem = f"the control inputs of {edge.src!r} decide when it feeds the Merge {consumer.name!r}"
                    raise refusal(self.body, f"{problem}, and on the Merge itself they would not", edge.src)
            if through:
                waited = through.everything if edge.is_control else through.controls
                gained |= {name: (was_regular, edge.src) for name, was_regular in waited.items()}

        for name, (was_regular, doomed) in gained.items():
            if was_regular and self.sources[name].op in families.SWITCH:
                problem = f"{doomed!r} tells {consumer.name!r} which branch of the Switch {name!r} was taken"
                raise refusal(
                    self.body, f"{problem}, and a control edge from the Switch itself would not", doomed, name
                )
        controls = {edge.src: edge for edge in edges if edge.is_control}
        for name, edge in controls.items():
            if name in self.doomed or name in read:
                changes.remove_edge(edge)
        add_controls(
            self.reader, changes, consumer.id, (name for name in gained if name not in read and name not in controls)
        )
