"""Grappler's model pruner: drop what the kept nodes do not need, then bypass the trivial nodes that can go safely."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from gstore import proto
from gstore.analysis.reach import Closure
from gstore.core import attr_sets, inputs
from gstore.core.columns import Columns, Mask, pick
from gstore.core.inputs import Input
from gstore.core.rows import Delta
from gstore.edit.bypass import bypass
from gstore.edit.extract import Report, extract
from gstore.edit.needs import PIN, is_pinned
from gstore.edit.staging import with_attrs
from gstore.edit.workspace import Workspace
from gstore.tf import references
from gstore.tf.ops import families

_IDENTITIES = {"Identity", "RefIdentity", "IdentityN"}
_GRADIENT_STOPS = {"StopGradient", "PreventGradient"}


def prune(workspace: Workspace, body: str, keep: Sequence[str]) -> Report:
    report = extract(workspace, body, keep, {}, for_pruning=True)
    protected = _protected(workspace, body, keep)
    while _shrink_identities(workspace, body, protected):
        more = extract(workspace, body, keep, {}, for_pruning=True)
        report = Report(report.removed + more.removed, report.removed_functions + more.removed_functions)
    _drop_redundant_controls(workspace, body)

    table = workspace.graph.body(body).columns()
    chosen, reasons = _choose(workspace, body, table, protected)
    bypass(workspace, body, table.rows(np.flatnonzero(chosen)))
    return replace(report, bypassed=tuple(pick(table.names, np.flatnonzero(chosen))), kept=reasons)


def _protected(workspace: Workspace, body: str, keep: Sequence[str]) -> dict[str, str]:
    """The nodes that must keep their names and ports, each with the reason."""
    table, reasons = workspace.graph.body(body).columns(), dict[str, str]()
    for row in table.rows(np.flatnonzero(table.attrs.where(attr_sets.colocations))):
        reasons |= dict.fromkeys(attr_sets.colocations(row.attrs) - {row.name}, "another node is colocated with it")
    reasons |= dict.fromkeys(pick(table.names, np.flatnonzero(table.attrs.where(is_pinned))), f"it is marked {PIN}")
    for mention in workspace.state.references.mentions(body):
        if mention.role is not references.Role.NOTED:
            reasons[mention.name] = f"{mention.part} names it"
    return reasons | {inputs.parse(text, bool(body)).src: "it was asked for" for text in keep}


def _shrink_identities(workspace: Workspace, body: str, protected: dict[str, str]) -> bool:
    """Cut each IdentityN down to the ports that are read. Returns whether any changed."""
    reader, step = workspace.graph.body(body), Delta()
    edges = step.bodies[body].edges
    for row in sorted(reader.search("", ["IdentityN"])):
        fanins, fanouts = sorted(reader.fanins([row.id], False)), [edge for edge, _ in reader.consumers([row.name])]
        used, attrs = sorted({edge.output_index for edge in fanouts}), workspace.ops.attrs(row.op, row.attrs)
        types = attrs["T"].list.type if "T" in attrs else []
        if row.name in protected or len(types) != len(fanins) or not used or not set(used) < set(range(len(fanins))):
            continue  # a control consumer shows as port -1, and waits for every input
        if any(edge.key in edges for edge in fanins + fanouts):
            continue  # a neighbour is being renumbered, so this one waits for the next round
        value = proto.AttrValue(list={"type": [types[port] for port in used]})
        new = with_attrs(row, {"T": attr_sets.store("T", value, workspace.graph.blobs), "_output_shapes": None})
        step.bodies[body].nodes.put(row.id, row, new)
        for edge in fanins:
            edges.put(edge.key, edge, fanins[used[edge.pos]]._replace(pos=edge.pos) if edge.pos < len(used) else None)
        for edge in fanouts:
            edges.put(
                edge.key,
                edge,
                edge._replace(**workspace.state.ports(body).reading(new, used.index(edge.output_index))._asdict()),
            )
    workspace.apply(step, as_spelled=True)
    return bool(step)


def _drop_redundant_controls(workspace: Workspace, body: str) -> None:
    """A node already waits for whatever it reads, unless it is a Merge."""
    table, step = workspace.graph.body(body).columns(), Delta()
    edges = table.edges
    pairs, is_control = edges.dst.astype(np.int64) << 32 | edges.src, edges.is_control
    for edge in table.edge_rows(
        is_control & np.isin(pairs, pairs[~is_control]) & ~table.is_op(families.MERGE)[edges.dst]
    ):
        step.bodies[body].remove_edge(edge)
    if step:
        workspace.apply(step, as_spelled=True)


def _choose(workspace: Workspace, body: str, table: Columns, protected: dict[str, str]) -> tuple[Mask, dict[str, str]]:
    """The trivial nodes that go, and why each of the others stays. All is decided before anything is rewired."""
    edges, size = table.edges, len(table)
    control, regular = edges.is_control, ~edges.is_control

    def into(which: Mask) -> Mask:
        return np.bincount(edges.dst[which], minlength=size) > 0

    def out_of(which: Mask) -> Mask:
        return np.bincount(edges.src[which], minlength=size) > 0

    fanin, fanout = np.bincount(edges.dst, minlength=size), np.bincount(edges.src, minlength=size)
    one_input = np.bincount(edges.dst[regular], minlength=size) == 1
    identity = table.is_op(_IDENTITIES) & one_input
    forwarding = identity | (table.is_op({*_GRADIENT_STOPS, "AddN"}) & one_input)
    idle = table.is_op({"NoOp", "Const"}) & (fanin == 0) & ~out_of(regular) & (table.stand_ins == 0)
    devices, is_call = table.devices.compact().codes, table.is_op(set(workspace.graph.functions()))
    from_switch, is_result = regular & table.is_op(families.SWITCH)[edges.src], table.stand_ins[edges.dst] != 0

    chosen, reasons = forwarding | idle, {}
    for name, at in table.positions(protected).items():
        if chosen[at]:
            chosen[at], reasons[name] = False, protected[name]

    def spare(which: Mask, reason: str) -> None:
        reasons.update(dict.fromkeys(pick(table.names, np.flatnonzero(which & chosen)), reason))
        chosen[which] = False

    spare(identity & into(from_switch), "it follows a Switch")
    spare(identity & (into(control) | out_of(control)), "it carries a control edge")
    into_merge = table.is_op(families.MERGE)[edges.dst]
    spare(identity & out_of(into_merge), "it feeds a Merge")
    spare(into(devices[edges.src] != devices[edges.dst]), "it is on another device than its input")
    spare(fanin * fanout > fanin + fanout, "bypassing it would add edges")
    spare(into(regular & is_call[edges.src]) | out_of(regular & is_call[edges.dst]), "it borders a function call")
    spare(out_of(is_result & control), "the function returns it")
    spare(into(_reads_reference(workspace, body, table, regular & chosen[edges.dst])), "it reads a variable")
    spare(
        _downstream(table, into(from_switch), chosen) & out_of(control), "it passes a Switch's branch to a control edge"
    )
    spare(_downstream(table, into(control), chosen) & out_of(is_result), "a function's result cannot wait for controls")
    in_a_branch = into(control & (table.is_op({"Identity"}) & into(from_switch))[edges.src])
    spare(_downstream(table, in_a_branch, chosen) & out_of(regular & into_merge), "it passes a branch to a Merge")
    return chosen, reasons


def _reads_reference(workspace: Workspace, body: str, table: Columns, candidates: Mask) -> Mask:
    ops, edges = workspace.ops, table.edges
    gives_references = table.ops.where(
        lambda op: (found := ops.get(op)) and any(each.is_ref for each in found.output_arg)
    )
    found = candidates & gives_references[edges.src]
    for at in np.flatnonzero(found).tolist():
        dtype = workspace.state.ports(body).dtype(
            table.row(edges.src.item(at)), Input("", edges.output_index.item(at), edges.spelling[at])
        )
        found[at] = dtype is None or dtype.is_ref
    return found


def _downstream(table: Columns, starts: Mask, chosen: Mask) -> Mask:
    """The chosen nodes among `starts`, and those that they reach through chosen nodes alone."""
    edges = table.edges
    closure = Closure(table, upstream=False, followed=chosen[edges.src] & chosen[edges.dst] & (~edges.is_control))
    closure.add(np.flatnonzero(starts & chosen).tolist())
    return closure.mask
