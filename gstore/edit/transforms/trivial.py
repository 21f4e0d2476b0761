"""Which nodes only pass a tensor on or do nothing, and which of those can be bypassed safely."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from gstore.analysis.reach import reached_mask
from gstore.core.arrays import Mask, pick
from gstore.core.columns import Columns
from gstore.core.rows import NodeRow, StandIn
from gstore.edit.context import EditContext
from gstore.tf.ops import families

_IDENTITIES = {"Identity", "RefIdentity", "IdentityN"}
_OTHER_FORWARDERS = {"StopGradient", "PreventGradient", "AddN"}  # when they have one input


class BypassChoice(NamedTuple):
    """The trivial nodes to bypass, and those that must stay."""

    going: list[NodeRow]
    staying: dict[str, str]  # why each of the other trivial nodes stays


def choose_trivial(context: EditContext, protected: Mapping[str, str]) -> BypassChoice:
    """Decide which trivial nodes can be bypassed safely, all before anything is rewired.

    `protected` gives nodes that must stay, with the reasons.
    """
    columns = context.body.columns()
    edges = columns.edges
    with_input, with_consumer = columns.with_input, columns.with_consumer

    control = edges.is_control
    regular = ~control
    from_switch = regular & columns.is_op(families.SWITCH)[edges.src]
    into_merge = columns.is_op(families.MERGE)[edges.dst]
    into_result = columns.stand_ins[edges.dst] != StandIn.NO
    devices = columns.devices.compact().codes
    crosses_devices = devices[edges.src] != devices[edges.dst]

    fanin_count = np.bincount(edges.dst, minlength=len(columns))
    fanout_count = np.bincount(edges.src, minlength=len(columns))
    has_one_input = np.bincount(edges.dst[regular], minlength=len(columns)) == 1
    is_identity = columns.is_op(_IDENTITIES) & has_one_input
    is_forwarder = is_identity | (columns.is_op(_OTHER_FORWARDERS) & has_one_input)
    is_idle = columns.is_op({"NoOp", "Const"}) & (fanin_count == 0) & ~with_consumer(regular)
    is_call = columns.is_op(set(context.state.library))
    is_pivot = columns.is_op({"Identity"}) & with_input(from_switch)

    chosen = is_forwarder | (is_idle & (columns.stand_ins == StandIn.NO))
    reasons = {}
    for name, at in columns.positions(protected).items():
        if chosen[at]:
            chosen[at] = False
            reasons[name] = protected[name]

    def keep(nodes: Mask, reason: str) -> None:
        """Take these nodes out of the chosen ones, and record the reason."""
        reasons.update(dict.fromkeys(pick(columns.names, np.flatnonzero(nodes & chosen)), reason))
        chosen[nodes] = False

    def downstream_of(which_edges: Mask) -> Mask:
        """Mark the chosen nodes that the given edges lead to, directly or through other chosen nodes."""
        starts = np.flatnonzero(with_input(which_edges) & chosen).tolist()
        between_chosen = regular & chosen[edges.src] & chosen[edges.dst]
        return reached_mask(columns, starts, upstream=False, followed=between_chosen)

    keep(is_identity & with_input(from_switch), "it follows a Switch")
    keep(is_identity & (with_input(control) | with_consumer(control)), "it carries a control edge")
    keep(is_identity & with_consumer(into_merge), "it feeds a Merge")
    keep(with_input(crosses_devices), "it is on another device than its input")
    keep(fanin_count * fanout_count > fanin_count + fanout_count, "bypassing it would add edges")
    keep(with_input(regular & is_call[edges.src]), "it borders a function call")
    keep(with_consumer(regular & is_call[edges.dst]), "it borders a function call")
    keep(with_consumer(control & into_result), "the function returns it")
    references = _carrying_references(context, columns, regular & chosen[edges.dst])
    keep(with_input(references), "it reads a variable")
    keep(downstream_of(from_switch) & with_consumer(control), "it passes a Switch's branch to a control edge")
    keep(downstream_of(control) & with_consumer(into_result), "a function's result cannot wait for controls")
    from_pivot = control & is_pivot[edges.src]
    keep(downstream_of(from_pivot) & with_consumer(regular & into_merge), "it passes a branch to a Merge")
    return BypassChoice(columns.rows(np.flatnonzero(chosen)), reasons)


def _carrying_references(context: EditContext, columns: Columns, among: Mask) -> Mask:
    """Mark the edges in `among` that may carry a reference to a variable, and not its value."""

    def gives_reference(op: str) -> bool:
        """Return whether the op has an output of a reference type."""
        definition = context.state.ops.get(op)
        return definition is not None and any(output.is_ref for output in definition.output_arg)

    found = among & columns.ops.where(gives_reference)[columns.edges.src]
    suspects = np.flatnonzero(found)
    sources = columns.rows(columns.edges.src[suspects])
    for at, source, edge in zip(suspects.tolist(), sources, columns.edge_rows(suspects), strict=True):
        dtype = context.ports.dtype(source, edge.input)
        found[at] = dtype is None or dtype.is_ref
    return found
