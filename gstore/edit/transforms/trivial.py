"""Which nodes only pass a tensor on or do nothing, and which of those can be bypassed safely."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from gstore.analysis.reach import Closure
from gstore.core.arrays import Mask, pick
from gstore.core.columns import Columns
from gstore.core.rows import NodeRow, StandIn
from gstore.edit.context import EditContext
from gstore.tf.ops import families

_IDENTITIES = {"Identity", "RefIdentity", "IdentityN"}
_OTHER_FORWARDERS = {"StopGradient", "PreventGradient", "AddN"}  # given one input


class BypassChoice(NamedTuple):
    going: list[NodeRow]
    staying: dict[str, str]  # why each of the other trivial nodes stays


def choose_trivial(context: EditContext, protected: Mapping[str, str]) -> BypassChoice:
    """All is decided before anything is rewired. `protected` gives nodes that must stay, with the reasons."""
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

    def spare(nodes: Mask, reason: str) -> None:
        reasons.update(dict.fromkeys(pick(columns.names, np.flatnonzero(nodes & chosen)), reason))
        chosen[nodes] = False

    def behind(which_edges: Mask) -> Mask:
        """The chosen nodes that such an edge leads to, directly or through other chosen nodes."""
        closure = Closure(columns, upstream=False, followed=regular & chosen[edges.src] & chosen[edges.dst])
        closure.add(np.flatnonzero(with_input(which_edges) & chosen).tolist())
        return closure.mask

    spare(is_identity & with_input(from_switch), "it follows a Switch")
    spare(is_identity & (with_input(control) | with_consumer(control)), "it carries a control edge")
    spare(is_identity & with_consumer(into_merge), "it feeds a Merge")
    spare(with_input(crosses_devices), "it is on another device than its input")
    spare(fanin_count * fanout_count > fanin_count + fanout_count, "bypassing it would add edges")
    spare(with_input(regular & is_call[edges.src]), "it borders a function call")
    spare(with_consumer(regular & is_call[edges.dst]), "it borders a function call")
    spare(with_consumer(control & into_result), "the function returns it")
    spare(with_input(_carrying_references(context, columns, regular & chosen[edges.dst])), "it reads a variable")
    spare(behind(from_switch) & with_consumer(control), "it passes a Switch's branch to a control edge")
    spare(behind(control) & with_consumer(into_result), "a function's result cannot wait for controls")
    spare(behind(control & is_pivot[edges.src]) & with_consumer(regular & into_merge), "it passes a branch to a Merge")
    return BypassChoice(columns.rows(np.flatnonzero(chosen)), reasons)


def _carrying_references(context: EditContext, columns: Columns, among: Mask) -> Mask:
    """The edges among some that may carry a reference to a variable, and not its value."""

    def gives_reference(op: str) -> bool:
        definition = context.state.ops.get(op)
        return definition is not None and any(output.is_ref for output in definition.output_arg)

    found = among & columns.ops.where(gives_reference)[columns.edges.src]
    suspects = np.flatnonzero(found)
    sources = columns.rows(columns.edges.src[suspects])
    for at, source, edge in zip(suspects.tolist(), sources, columns.edge_rows(suspects), strict=True):
        dtype = context.ports.dtype(source, edge.input)
        found[at] = dtype is None or dtype.is_ref
    return found
