"""Keeping only what some outputs need, with placeholders where the graph is cut."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np

from gstore import proto
from gstore.analysis.frames import frames
from gstore.analysis.reach import Closure
from gstore.core import attr_sets, inputs, parts, wire
from gstore.core.columns import Columns, Mask, pick
from gstore.core.inputs import CONTROL
from gstore.core.rows import MAIN, Delta, NodeRow
from gstore.edit.following import follow
from gstore.edit.library import drop_dead_functions
from gstore.edit.needs import Needs
from gstore.edit.rewrites import refusal, tensor
from gstore.edit.workspace import Workspace
from gstore.errors import FrameError, listed
from gstore.reporting import warning
from gstore.tf.ops import families
from gstore.tf.references import Mention
from gstore.values import DType

_Tensor = tuple[str, int]


@dataclass(frozen=True)
class Report:
    """What `extract` or `prune` did. `kept` says why each trivial node that `prune` left had to stay."""

    removed: tuple[str, ...] = field(repr=False)
    removed_functions: tuple[str, ...] = field(repr=False)
    placeholders: dict[str, str] = field(default_factory=dict)  # for each tensor that was cut, its new node
    bypassed: tuple[str, ...] = field(default=(), repr=False)
    kept: dict[str, str] = field(default_factory=dict, repr=False)

    def __repr__(self) -> str:
        return (
            f"<Report: {len(self.removed):,} removed, {len(self.bypassed):,} bypassed, {len(self.kept):,} trivial kept>"
        )


def extract(
    workspace: Workspace, body: str, outputs: Sequence[str], cuts: Mapping[str, DType | None], for_pruning: bool = False
) -> Report:
    if not outputs and body == MAIN and not (for_pruning and workspace.graph.keys_under(parts.SIGNATURE)):
        raise refusal(body, "name at least one node to keep")
    if cuts and body != MAIN:
        raise refusal(body, "a function's arguments cannot change, so its body cannot be cut")
    return _Extraction(workspace, body).run(outputs, cuts, for_pruning)


class _Extraction:
    def __init__(self, workspace: Workspace, body: str) -> None:
        self.workspace, self.body, self.step = workspace, body, Delta()
        self.table: Columns = workspace.graph.body(body).columns()
        self.changes = self.step.bodies[body]
        self.placeholders: dict[_Tensor, NodeRow] = {}

    def run(self, outputs: Sequence[str], cuts: Mapping[str, DType | None], for_pruning: bool) -> Report:
        workspace, table, edges = self.workspace, self.table, self.table.edges
        wanted = [inputs.parse(text, bool(self.body)) for text in outputs]
        workspace.require(self.body, [read.src for read in wanted])
        fed = [self._plan_cut(text, dtype) for text, dtype in cuts.items()]
        positions = table.positions([read.src for read in wanted] + [name for name, _ in fed])
        self._check_outside_loops(positions)

        is_cut, waits_for_cut = np.zeros(len(edges), bool), np.zeros(len(edges), bool)
        for name, port in self.placeholders:
            is_cut |= (edges.src == positions[name]) & (edges.output_index == port)
            waits_for_cut |= (edges.src == positions[name]) & (edges.is_control)
        needs = Needs(workspace.state, self.body, table, ~is_cut & ~waits_for_cut, for_pruning)
        needs.keep(
            positions[name]
            for name, port in [*(read[:2] for read in wanted), *fed]
            if (name, port) not in self.placeholders
        )

        kept = needs.kept
        for row in table.rows(np.flatnonzero(~kept)):
            self.changes.nodes.put(row.id, row, None)
        present = self._add_placeholders(positions, kept)
        for edge in table.edge_rows(~kept[edges.dst] | (~present[edges.src] & ~is_cut)):
            self.changes.remove_edge(edge)
        for edge in table.edge_rows(is_cut & kept[edges.dst]):
            if (name := self.placeholders[edge.src, edge.output_index].name) != edge.src:
                self.changes.edges.put(edge.key, edge, edge._replace(src=name, output_index=0, spelling=""))
        removed = pick(table.names, np.flatnonzero(~present))
        self._follow(removed, kept, positions)
        workspace.apply(self.step, as_spelled=True)
        self._feed_signatures()
        named = {
            text: self.placeholders[cut].name if cut in self.placeholders else cut[0]
            for text, cut in zip(cuts, fed, strict=True)
        }
        return Report(tuple(removed), tuple(drop_dead_functions(workspace) if self.body == MAIN else ()), named)

    def _plan_cut(self, text: str, dtype: DType | None) -> _Tensor:
        row, read, _ = tensor(self.workspace, MAIN, text)
        if row.op != "Placeholder":
            known = self.workspace.state.ports(MAIN).dtype(row, read)
            if known and dtype and known.base != dtype.base:
                raise refusal(MAIN, f"{text!r} is {known}, so its consumers cannot be fed a {dtype}", row.name)
            dtype = dtype or known
            if dtype is None:
                raise refusal(
                    MAIN, f"the type of {text!r} is not known; give it, as in inputs={{{text!r}: 'float'}}", row.name
                )
            attrs = self.workspace.ops.attrs(row.op, row.attrs)
            shapes = attrs["_output_shapes"].list.shape if "_output_shapes" in attrs else []
            shapes = shapes or (
                attrs["output_shapes"].list.shape if row.op == "IteratorGetNext" and "output_shapes" in attrs else []
            )
            shape = (
                shapes[read.output_index]
                if read.output_index < len(shapes)
                else proto.TensorShapeProto(unknown_rank=True)
            )
            values = {"dtype": proto.AttrValue(type=dtype.base), "shape": proto.AttrValue(shape=shape)}
            stored = {key: attr_sets.store(key, value, self.workspace.graph.blobs) for key, value in values.items()}
            self.placeholders[row.name, read.output_index] = NodeRow(
                row.id, row.name, "Placeholder", "", attr_sets.encode(stored)
            )
        return row.name, read.output_index

    def _check_outside_loops(self, positions: Mapping[str, int]) -> None:
        """TensorFlow imports a graph that is cut inside a loop, and fails only when it runs."""
        if not self.table.is_op(families.ENTER).any():
            return
        with suppress(FrameError):  # then there is no telling, and no harm left to do
            found = frames(self.table)
            for name in positions:
                frame = found.get(name)
                frame = frame.parent if frame and self.table.ops[positions[name]] in families.EXIT else frame
                if frame and frame.name:
                    problem = f"{name!r} is inside the loop {frame.name!r}; cut before its Enters or after its Exits"
                    raise refusal(self.body, problem, name)

    def _add_placeholders(self, positions: Mapping[str, int], kept: Mask) -> Mask:
        """The placeholder for port 0 of a node that goes takes that node's place. Returns the names that remain."""
        present, reader, taken = kept.copy(), self.workspace.graph.body(MAIN), set()
        for (name, port), row in self.placeholders.items():
            old = self.table.row(positions[name])
            if port == 0 and not kept[positions[name]] and not old.stand_in:
                present[positions[name]] = True
                self.changes.nodes.put(row.id, old, row)
                continue
            takes_over = port == 0 and not kept[positions[name]]
            present[positions[name]] |= takes_over
            fresh = name if takes_over else f"{name}_{port}"
            while not takes_over and (fresh in taken or reader.node(fresh)):
                fresh += "_"
            taken.add(fresh)
            row = self.placeholders[name, port] = row._replace(id=self.workspace.new_id(MAIN), name=fresh)
            self.changes.nodes.put(row.id, None, row)
        return present

    def _follow(self, removed: list[str], kept: Mask, positions: Mapping[str, int]) -> None:
        gone = {*removed, *(name for name, _ in self.placeholders if not kept[positions[name]])}

        def redirect(key: str, mention: Mention) -> str | None:
            cut = (mention.name, int(mention.suffix[1:]) if mention.suffix[1:].isdigit() else CONTROL)
            if cut in self.placeholders and key.startswith(parts.SIGNATURE):
                return f"{self.placeholders[cut].name}:0"
            return None if mention.name in gone else mention.text

        names: dict[str, str | None] = {name: name for name, _ in self.placeholders} | dict.fromkeys(removed)
        follow(self.workspace, self.step, self.body, names, redirect)
        lost = [
            key.removeprefix(parts.SIGNATURE)
            for key, (_, new) in self.step.parts.items()
            if key.startswith(parts.SIGNATURE) and not new
        ]
        if lost:
            self.workspace.warnings.append(
                warning("signature_dropped", f"the signatures {listed(lost)} lost all their outputs, and were dropped")
            )

    def _feed_signatures(self) -> None:
        """A signature whose outputs now depend on a new placeholder must list it as an input."""
        graph, step = self.workspace.graph, Delta()
        for key in graph.keys_under(parts.SIGNATURE) if self.placeholders else ():
            table, fragment = (
                graph.body(MAIN).columns(),
                proto.MetaGraphDef.FromString(graph.part(parts.SIGNATURE + key) or b""),
            )
            signature, upstream = fragment.signature_def[key], Closure(table, upstream=True)
            upstream.add(table.positions([inputs.parse(info.name).src for info in signature.outputs.values()]).values())
            listed_inputs = {info.name for info in signature.inputs.values()}
            for name, at in table.positions([row.name for row in self.placeholders.values()]).items():
                if upstream.mask[at] and f"{name}:0" not in listed_inputs and name not in signature.inputs:
                    attrs = self.workspace.ops.attrs("Placeholder", table.attrs[at])
                    info = proto.TensorInfo(
                        name=f"{name}:0", dtype=attrs["dtype"].type, tensor_shape=attrs["shape"].shape
                    )
                    signature.inputs[name].CopyFrom(info)
                    problem = f"the signature {key!r} now takes {sorted(signature.inputs)}, which its clients must send"
                    self.workspace.warnings.append(warning("signature_changed", problem, name))
            self.workspace.put_part(step, parts.SIGNATURE + key, wire.canonical(fragment))
        self.workspace.apply(step)
