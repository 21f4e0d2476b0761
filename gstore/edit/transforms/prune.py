"""Grappler's model pruner: drop what the kept nodes do not need, then bypass the trivial nodes that can go safely."""

from collections.abc import Collection, Sequence

import numpy as np

from gstore import proto
from gstore.analysis.reach import reached_mask
from gstore.core import attr_sets, inputs
from gstore.core.arrays import pick
from gstore.core.rows import Edge, EdgeKey, NodeRow, StandIn
from gstore.edit.context import EditContext
from gstore.edit.delta_builder import DeltaBuilder
from gstore.edit.transforms.bypass import bypass_nodes
from gstore.edit.transforms.extract import keep_needed, trusted_if_object_graph
from gstore.edit.transforms.needs import PIN, is_pinned
from gstore.edit.transforms.report import Report
from gstore.edit.transforms.trivial import choose_trivial
from gstore.edit.verbs.declare import verb
from gstore.edit.verbs.parameters import FLAG, TENSORS
from gstore.tf.ops import families
from gstore.tf.references import Role

_IDLE = {"Identity", "IdentityN", "NoOp", "Const"}


@verb(keep=TENSORS, idle_controls=FLAG)
def prune(context: EditContext, keep: list[str], idle_controls: bool) -> Report:
    """Remove what `keep` and the signatures do not need, and bypass the trivial nodes that can go safely."""
    if not keep and not context.is_function and not context.state.signatures.served:
        raise context.refusal("name at least one node to keep")
    with trusted_if_object_graph(context):
        if idle_controls:
            _drop_idle_controls(context)
        return _prune(context, keep)


def _drop_idle_controls(context: EditContext) -> None:
    """Drop the control edges from nodes that do nothing, and have no stateful op, loop or branch upstream."""
    columns = context.body.columns()
    edges = columns.edges
    runs_functions = columns.is_op(families.CALL | families.FUNCTIONAL | set(context.state.library))
    has_state = columns.ops.where(context.state.ops.may_have_effect) & (columns.stand_ins == StandIn.NO)
    matters = has_state | runs_functions | columns.is_op(families.CONTROL_FLOW)
    is_downstream = reached_mask(columns, np.flatnonzero(matters).tolist(), upstream=False)
    is_idle = columns.is_op(_IDLE) & ~is_downstream
    into_node = columns.stand_ins[edges.dst] == StandIn.NO
    builder = context.new_delta()
    builder.disconnect(columns.edge_rows(edges.is_control & is_idle[edges.src] & into_node))
    builder.apply()


def _prune(context: EditContext, keep: list[str]) -> Report:
    """Remove unneeded nodes and shrink IdentityNs until neither changes anything, and then bypass trivial nodes."""
    rounds = [keep_needed(context, keep, {}, for_pruning=True)]
    protected = _protected(context, keep)
    while _shrink_identities(context, protected):
        rounds.append(keep_needed(context, keep, {}, for_pruning=True))
    _drop_redundant_controls(context)

    choice = choose_trivial(context, protected)
    bypass_nodes(context, choice.going)
    return Report(
        removed=tuple(name for report in rounds for name in report.removed),
        removed_functions=tuple(name for report in rounds for name in report.removed_functions),
        bypassed=tuple(row.name for row in choice.going),
        kept=choice.staying,
    )


def _protected(context: EditContext, keep: Sequence[str]) -> dict[str, str]:
    """Return the nodes that must keep their names and ports, each with the reason."""
    columns = context.body.columns()
    reasons = {}
    for row in columns.rows(np.flatnonzero(columns.attrs.where(attr_sets.colocations))):
        for name in attr_sets.colocations(row.attrs) - {row.name}:
            reasons[name] = "another node is colocated with it"
    for name in pick(columns.names, np.flatnonzero(columns.attrs.where(is_pinned))):
        reasons[name] = f"it is marked {PIN}"
    for occurrence in context.state.references.occurrences(context.name):
        if occurrence.role is not Role.NOTED:
            reasons[occurrence.name] = f"{occurrence.part} names it"
    for tensor in keep:
        reasons[inputs.parse(tensor, context.is_function).src] = "it was asked for"
    return reasons


def _shrink_identities(context: EditContext, protected: Collection[str]) -> bool:
    """Cut each IdentityN down to the ports that are read. Return whether any changed."""
    builder = context.new_delta()
    renumbered: set[EdgeKey] = set()
    for row in sorted(context.body.search("", ["IdentityN"])):
        if row.name in protected:
            continue
        fanins = sorted(context.body.fanins([row.id], control=False))
        fanouts = [edge for edge, _ in context.body.consumers([row.name])]
        keys = {edge.key for edge in fanins + fanouts}
        is_neighbour_busy = not renumbered.isdisjoint(keys)  # then this node waits for the next round
        if not is_neighbour_busy and _shrink_identity(context, builder, row, fanins, fanouts):
            renumbered |= keys
    builder.apply()
    return bool(renumbered)


def _shrink_identity(
    context: EditContext, builder: DeltaBuilder, row: NodeRow, fanins: list[Edge], fanouts: list[Edge]
) -> bool:
    """Drop an IdentityN's unread ports and renumber the rest. Return whether there were any to drop."""
    if any(edge.is_control for edge in fanouts):  # such a consumer waits for every input
        return False
    types = context.state.ops.attrs(row.op, row.attrs).get("T", proto.AttrValue()).list.type
    used = sorted({edge.output_index for edge in fanouts})
    has_unused_port = bool(used) and set(used) < set(range(len(fanins)))
    if len(types) != len(fanins) or not has_unused_port:
        return False
    used_types = proto.AttrValue(list={"type": [types[port] for port in used]})
    builder.set_attrs([row], {"T": used_types, "_output_shapes": None})
    builder.redirect({fanins[new_port]: fanins[old_port].input for new_port, old_port in enumerate(used)})
    builder.disconnect(fanins[len(used) :])
    builder.redirect({edge: context.ports.reading(row, used.index(edge.output_index)) for edge in fanouts})
    return True


def _drop_redundant_controls(context: EditContext) -> None:
    """Drop control inputs from a node that is also read. Only a Merge does not wait for all that it reads."""
    columns = context.body.columns()
    edges = columns.edges
    pair_numbers = edges.dst.astype(np.int64) * len(columns) + edges.src  # one number for each (dst, src)
    is_also_read = np.isin(pair_numbers, pair_numbers[~edges.is_control])
    is_into_merge = columns.is_op(families.MERGE)[edges.dst]
    builder = context.new_delta()
    builder.disconnect(columns.edge_rows(edges.is_control & is_also_read & ~is_into_merge))
    builder.apply()
