"""Keeping only what some outputs need, with placeholders where the graph is cut."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple

import numpy as np

from gstore.core import inputs
from gstore.core.arrays import Mask
from gstore.core.columns import Columns
from gstore.core.errors import Advice, listed
from gstore.core.inputs import Input
from gstore.core.rows import StandIn
from gstore.core.values import DType
from gstore.edit.context import EditContext
from gstore.edit.delta_builder import DeltaBuilder, NewNode
from gstore.edit.transforms import cuts
from gstore.edit.transforms.cuts import Cut
from gstore.edit.transforms.dropping.drop import Dropping, has_saved_state
from gstore.edit.transforms.endpoints import check_outside_loops
from gstore.edit.transforms.fed_outputs import separating_fed_outputs
from gstore.edit.transforms.functions import drop_dead_functions
from gstore.edit.transforms.needs import Needs, idle_controls_of_calls
from gstore.edit.transforms.report import Report
from gstore.edit.transforms.signatures.after_cut import update_wrappers
from gstore.edit.verbs.call import Call
from gstore.edit.verbs.declare import verb
from gstore.edit.verbs.parameters import TENSORS, Parameter, Script, optional, take_dtype, take_tensors
from gstore.tf.parts import PartKind
from gstore.tf.references import NameOccurrence

TypesByTensor = dict[str, DType | None]


class _Port(NamedTuple):
    """A tensor, whichever way it was written. A port of None stands for the node itself."""

    node: str
    port: int | None


def _take_cuts(call: Call, given: Any) -> TypesByTensor | list[str]:
    """Convert a user's `inputs`: either tensors, or a mapping from tensors to their types."""
    if isinstance(given, Mapping) and given:
        return {call.tensor(tensor): take_dtype(dtype) for tensor, dtype in given.items()}
    return take_tensors(call, given)


def _read_cuts(script: Script, value: Any) -> Any:
    """Read `inputs` from an edit script: either a list of tensors, or an object that gives their types."""
    return value if isinstance(value, dict) else TENSORS.read(script, value)


_CUTS = Parameter(list | dict, "a list", take=_take_cuts, read=_read_cuts, translate=TENSORS.translate)


@verb(outputs=TENSORS, inputs=optional(_CUTS, ()))
def extract(context: EditContext, outputs: list[str], inputs: TypesByTensor | list[str]) -> Report:
    """Keep only what `outputs` need, with a placeholder in place of each tensor in `inputs`."""
    if not outputs and not context.is_function:
        raise context.refusal("name at least one node to keep")
    if inputs and context.is_function:
        raise context.refusal("a function's arguments cannot change, so its body cannot be cut")
    types = inputs if isinstance(inputs, dict) else dict.fromkeys(inputs)
    with trusted_if_object_graph(context), separating_fed_outputs(context):
        report = keep_needed(context, outputs, types)
    if context.is_function:
        _warn_of_results(context, outputs)
    return report


def trusted_if_object_graph(context: EditContext) -> AbstractContextManager[None]:
    """Return the context manager to run `keep_needed` in: a trusted edit, if the model has an object graph.

    `keep_needed` also changes what `tf.saved_model.load` runs, or refuses. So the commit has nothing to warn of.
    """
    return context.trusted_edit() if context.state.meta_graph.has_object_graph else nullcontext()


def keep_needed(
    context: EditContext, outputs: Sequence[str], types: TypesByTensor, *, for_pruning: bool = False
) -> Report:
    """Remove what `outputs` do not need, once the tensors in `types` are fed."""
    wanted = [inputs.parse(tensor, context.is_function) for tensor in outputs]
    context.require(read.src for read in wanted)
    fed = {tensor: context.output(tensor) for tensor in types}
    planned = {
        _port_of(output.input): cuts.plan_cut(context, tensor, output, types[tensor])
        for tensor, output in fed.items()
        if output.row.op != "Placeholder"
    }
    endpoints = [_port_of(read) for read in wanted] + [_port_of(output.input) for output in fed.values()]

    signatures_before = dict(context.state.signatures)
    dropping = Dropping(context) if not context.is_function and has_saved_state(context.state) else None
    removed, added = _cut_down(context, endpoints, planned, for_pruning)
    cuts.list_in_signatures(context, added.values())
    cut_tensors = {node.name: planned[port].input for port, node in added.items()}
    update_wrappers(context, signatures_before, cut_tensors)
    if dropping:
        uncut = [endpoint.node for endpoint in endpoints if endpoint not in planned]
        roots = dropping.release(uncut, [node.name for node in added.values()], for_pruning)
        released, _ = _cut_down(context, [_Port(name, None) for name in roots], {}, for_pruning)
        removed += released
        dropping.finish()
    lost_signatures = sorted(signatures_before.keys() - set(context.state.signatures))
    _warn_of_losses(context, lost_signatures, dropping.lost_methods if dropping else [])
    dead_functions = [] if context.is_function else drop_dead_functions(context)

    placeholders = {}
    for tensor, output in fed.items():
        port = _port_of(output.input)
        placeholders[tensor] = added[port].name if port in added else port.node
    return Report(tuple(removed), tuple(dead_functions), placeholders)


def _warn_of_losses(context: EditContext, signatures: list[str], methods: list[str]) -> None:
    """Warn of the signatures and the model's methods that were dropped, if there are any."""
    losses = []
    if signatures:
        losses.append(f"the signatures {listed(signatures)} lost all their outputs, and were dropped")
    if methods:
        losses.append(f"the model's functions {listed(methods)} needed what was cut off, and were dropped")
    if losses:
        context.warn("signature_dropped", "; ".join(losses))


def _port_of(read: Input) -> _Port:
    """Return the tensor that an input reads."""
    return _Port(read.src, read.output_index)


def _cut_down(
    context: EditContext, endpoints: list[_Port], planned: dict[_Port, Cut], for_pruning: bool
) -> tuple[list[str], dict[_Port, NewNode]]:
    """Keep what the `endpoints` need, up to the planned cuts. Return the removed names, and the new placeholders."""
    columns = context.body.columns()
    edges = columns.edges
    positions = columns.positions([endpoint.node for endpoint in endpoints])
    check_outside_loops(context, columns, positions)

    reads_cut = np.zeros(len(edges), bool)
    waits_for_cut = np.zeros(len(edges), bool)
    for node, port in planned:
        reads_cut |= (edges.src == positions[node]) & (edges.output_index == port)
        waits_for_cut |= (edges.src == positions[node]) & edges.is_control
    followed = ~reads_cut & ~waits_for_cut
    if not context.is_function:
        followed &= ~idle_controls_of_calls(context.state, columns)
    needs = Needs(context.state, context.name, columns, followed, for_pruning)
    kept = needs.of(positions[endpoint.node] for endpoint in endpoints if endpoint not in planned)

    staying = {node for node, _ in planned if kept[positions[node]]}
    added = dict(zip(planned, cuts.placeholders(context, planned.values(), staying), strict=True))
    replaced = {node.name for port, node in added.items() if node.name == port.node}
    has_name = kept.copy()  # the names that remain, for the node itself or for its placeholder
    has_name[[positions[name] for name in replaced]] = True
    removed = columns.name_column.at(np.flatnonzero(~has_name))

    builder = context.new_delta()
    builder.remove_where(columns, ~has_name)
    builder.remove(columns.rows(np.flatnonzero(has_name & ~kept)))
    builder.add(added.values())
    _reconnect(builder, columns, kept, has_name, reads_cut, added)
    referred_to = dict.fromkeys(reference.name for reference in context.body.references(removed))
    builder.rewrite_colocations(referred_to)
    _update_occurrences(context, builder, referred_to.keys() | replaced, added)
    builder.apply()
    return removed, added


def _reconnect(
    builder: DeltaBuilder, columns: Columns, kept: Mask, has_name: Mask, reads_cut: Mask, added: Mapping[_Port, NewNode]
) -> None:
    """Point the inputs of kept nodes at the placeholders, and drop those whose source is gone."""
    edges = columns.edges
    is_of_kept_node = kept[edges.dst]
    builder.disconnect(columns.edge_rows(is_of_kept_node & ~has_name[edges.src] & ~reads_cut))
    for edge in columns.edge_rows(is_of_kept_node & reads_cut):
        placeholder = added[_port_of(edge.input)]
        if placeholder.name != edge.src:
            builder.redirect({edge: Input(placeholder.name, 0)})


def _update_occurrences(
    context: EditContext, builder: DeltaBuilder, gone: Collection[str], added: Mapping[_Port, NewNode]
) -> None:
    """Point signatures at the placeholders of cut tensors, and drop any other occurrence of a name that is gone."""

    def updated(occurrence: NameOccurrence) -> str | None:
        """Return the occurrence's new text, or None to drop it."""
        placeholder = added.get(_Port(occurrence.name, context.port_named_by(occurrence)))
        if placeholder and occurrence.part.kind is PartKind.SIGNATURE:
            return f"{placeholder.name}:0"
        return None if occurrence.name in gone else occurrence.text

    builder.rewrite_occurrences({*gone, *(port.node for port in added)}, updated)


def _warn_of_results(context: EditContext, outputs: Sequence[str]) -> None:
    """Warn if more stayed than was asked for, because a function keeps its results."""
    asked_for = {inputs.parse(tensor, in_function=True).src for tensor in outputs}
    columns = context.body.columns()
    results = columns.rows(np.flatnonzero(columns.stand_ins == StandIn.RESULT))
    names = {row.id: row.name for row in results}
    returning_others = {
        names[edge.dst] for edge in context.body.fanins(names, control=False) if edge.src not in asked_for
    }
    others = sorted(returning_others - asked_for)
    if others:
        advice = Advice(
            "to cut the function short, first give a result another input with set_fanin()",
            "to cut the function short, first give a result another input with `gstore set --input`",
        )
        problem = f"a function keeps its results, so all that {listed(others, 3)} needs has stayed too"
        context.warn("results_kept", problem, *others, advice=advice)
