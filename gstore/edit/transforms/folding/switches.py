"""Keeping only the live branch of a version 1 condition that is constant."""

from collections.abc import Collection

import numpy as np

from gstore import proto
from gstore.analysis.cycles import is_back_edge
from gstore.core.arrays import Mask, pick
from gstore.core.columns import Columns
from gstore.core.errors import listed
from gstore.core.inputs import CONTROL, Input
from gstore.core.rows import Edge, NodeRow
from gstore.core.values import DType
from gstore.edit.context import EditContext
from gstore.edit.delta_builder import NewNode
from gstore.edit.transforms.folding.conditions import constant_conditions
from gstore.edit.transforms.folding.progress import FoldProgress
from gstore.edit.transforms.folding.values import KnownValue, KnownValues, controls_for
from gstore.edit.transforms.rewriting.control_dependencies import ControlDependencies
from gstore.edit.transforms.rewriting.node_factory import NodeFactory
from gstore.tf.ops import families
from gstore.tf.parts import PartKind
from gstore.tf.references import Role

_SWITCHES = frozenset({"Switch", "RefSwitch"})
_TRIGGER = "ControlTrigger"


def cut_dead_branches(context: EditContext, values: KnownValues, progress: FoldProgress) -> None:
    """Turn each Switch on a constant into an Identity, and remove what can then never run."""
    columns = values.columns
    switches = {node: known for node, known in constant_conditions(values, _SWITCHES, 1) if known.array.ndim == 0}
    if not switches or context.is_function:
        return
    live_port = np.full(len(columns), -1)  # -1 for any node but a Switch on a constant
    live_port[list(switches)] = [int(bool(known.array)) for known in switches.values()]
    edges = columns.edges
    from_switch = ~edges.is_control & (live_port[edges.src] >= 0)
    is_dead_output = from_switch & (live_port[edges.src] != edges.output_index)
    is_dead = _dead_nodes(columns, is_dead_output)
    is_dead_edge = is_dead_output | is_dead[edges.src]
    merges = np.unique(edges.dst[is_dead_edge & ~is_dead[edges.dst]]).tolist()  # and perhaps ControlTriggers
    if reason := _reason_to_keep(context, columns, is_dead, switches, merges, is_dead_edge):
        progress.kept |= dict.fromkeys((columns.names[node] for node in switches), reason)
        return

    dependencies = ControlDependencies(context)
    live = {node: known for node, known in switches.items() if not is_dead[node]}
    identities = [
        _switch_as_identity(context, columns, node, controls_for(dependencies, known)) for node, known in live.items()
    ]
    dependencies.add_all()
    builder = context.new_delta()
    is_live_output = from_switch & ~is_dead_edge & ~is_dead[edges.dst]
    switch_names = {columns.names[node] for node in live}

    def renumbered(read: Input) -> Input:
        """Return the input, moved to port 0 if it reads a Switch that has become an Identity."""
        is_of_switch = not read.is_control and read.src in switch_names
        return Input(read.src, 0) if is_of_switch else read

    new_nodes = identities + [each for node in merges for each in _trimmed_merge(context, columns, node, is_dead_edge)]
    replaced = {node.in_place_of.id for node in new_nodes if node.in_place_of}
    live_outputs = columns.edge_rows(is_live_output)
    builder.redirect({edge: Input(edge.src, 0) for edge in live_outputs if edge.dst not in replaced})
    builder.remove_where(columns, is_dead)
    builder.add(node._replace(inputs=list(map(renumbered, node.inputs))) for node in new_nodes)
    dead_names = pick(columns.names, np.flatnonzero(is_dead))
    builder.drop_optional_references(dead_names, and_lists=True)
    builder.apply()
    progress.folded += [node.name for node in new_nodes if node.in_place_of]
    progress.removed += dead_names
    progress.maybe_unused |= set(pick(columns.names, edges.src[is_dead[edges.dst] | (live_port[edges.dst] >= 0)]))


def _dead_nodes(columns: Columns, is_dead_output: Mask) -> Mask:
    """Mark the nodes that can never run, given the edges from the Switches' dead outputs.

    A node is dead if any input is. A Merge is dead if all its data is, where a loop's back edge does not count.
    A ControlTrigger is never dead.
    """
    edges = columns.edges
    is_merge = columns.is_op(families.MERGE)
    is_forward_data = ~edges.is_control & ~is_back_edge(columns, edges.src, edges.dst)
    data_counts = np.bincount(edges.dst[is_forward_data], minlength=len(columns))
    lives = np.where(is_merge, data_counts, 1)  # how many more dead inputs it takes to make each node dead
    lives[columns.is_op({_TRIGGER})] = len(edges) + 1
    pending = np.flatnonzero(is_dead_output).astype(np.int32)  # the dead edges that are still to be followed
    seen = is_dead_output.copy()
    while len(pending):
        was_dead = lives <= 0
        consumers = edges.dst[pending]
        counts = is_forward_data[pending] | ~is_merge[consumers]
        np.subtract.at(lives, consumers[counts], 1)
        reached = np.unique(consumers)
        newly_dead = reached[(lives[reached] <= 0) & ~was_dead[reached]]
        pending = columns.edges_out_of(newly_dead)
        pending = pending[~seen[pending]]
        seen[pending] = True
    is_dead: Mask = lives <= 0
    return is_dead


def _reason_to_keep(
    context: EditContext,
    columns: Columns,
    is_dead: Mask,
    switches: Collection[int],
    merges: list[int],
    is_dead_edge: Mask,
) -> str | None:
    """Return the reason why the dead branches cannot be removed, or None if they can."""
    occurrences = context.state.references.occurrences(context.name)
    fetched = {
        each.name for each in occurrences if each.part.kind is not PartKind.COLLECTION and each.role is not Role.NOTED
    }
    needed = [name for name, node in columns.positions(fetched).items() if is_dead[node] or node in switches]
    if needed:
        return f"the model names {listed(needed, 3)}, which would go or lose a port"
    for node in merges:
        if columns.ops[node] == _TRIGGER:  # through the dead branch, it waits for live nodes and stays in its loop
            return f"the ControlTrigger {columns.names[node]!r} waits for a dead branch"
        if _is_index_read(columns, node) and len(_live_data(columns, node, is_dead_edge)) > 1:
            return f"the index that the Merge {columns.names[node]!r} gives would change"
    return None


def _is_index_read(columns: Columns, merge: int) -> bool:
    """Return whether any node reads a Merge's second output, the index of the input that it took."""
    fanouts = columns.edges_out_of(np.array([merge]))
    return bool(np.any(columns.edges.output_index[fanouts] == 1))


def _live_inputs(columns: Columns, node: int, is_dead_edge: Mask) -> list[Edge]:
    """Return a node's input edges that are not dead."""
    into = columns.edges_into(np.array([node]))
    return columns.edge_rows(into[~is_dead_edge[into]])


def _live_data(columns: Columns, node: int, is_dead_edge: Mask) -> list[Edge]:
    """Return a node's regular input edges that are not dead."""
    return [edge for edge in _live_inputs(columns, node, is_dead_edge) if not edge.is_control]


def _kept_attrs(context: EditContext, row: NodeRow) -> dict[str, proto.AttrValue]:
    """Return the attributes that a Switch or a Merge keeps when it is replaced."""
    attrs = context.state.ops.attrs(row.op, row.attrs)
    return {key: attrs[key] for key in ("T", "_class") if key in attrs}


def _switch_as_identity(context: EditContext, columns: Columns, switch: int, waits: list[Input]) -> NewNode:
    """Return the Identity that replaces a Switch, and that also waits for `waits`."""
    row = columns.row(switch)
    data, _, *controls = (edge.input for edge in columns.inputs_of(switch))
    op = "RefIdentity" if row.op == "RefSwitch" else "Identity"
    reads = [data, *dict.fromkeys([*controls, *waits])]
    return NewNode(row.name, op, reads, _kept_attrs(context, row), row.device, in_place_of=row)


def _trimmed_merge(context: EditContext, columns: Columns, merge: int, is_dead_edge: Mask) -> list[NewNode]:
    """Return the nodes that replace a Merge, which loses its dead inputs.

    With one input left it passes that on, and if need be also the index that the input had.
    """
    row = columns.row(merge)
    reads = [edge.input for edge in _live_inputs(columns, merge, is_dead_edge)]
    data = _live_data(columns, merge, is_dead_edge)
    attrs = _kept_attrs(context, row)
    node = NewNode(row.name, row.op, reads, attrs | {"N": proto.AttrValue(i=len(data))}, row.device, in_place_of=row)
    if len(data) > 1:
        return [node]
    if not _is_index_read(columns, merge):
        return [node._replace(op="RefIdentity" if row.op == "RefMerge" else "Identity", attrs=attrs)]
    index = KnownValue(np.array(data[0].pos, np.int32), DType.INT32, (), source_bytes=0)
    name = NodeFactory(context, ()).free_name(row.name, "index")
    constant = NewNode(name, "Const", [Input(data[0].src, CONTROL)], index.as_attrs(), row.device)
    types = proto.AttrValue(list={"type": [attrs["T"].type, DType.INT32]})
    return [constant, node._replace(op="IdentityN", inputs=[*reads, Input(name, 0)], attrs=attrs | {"T": types})]
