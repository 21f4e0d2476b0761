"""What a splice takes from its source, whatever form that came in."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gstore import proto
from gstore.analysis.checks.servable import initializers_of, unfed_at_load, unfilled_tables
from gstore.analysis.flat.flatten import saver_only
from gstore.analysis.flat.naming import unused_name
from gstore.core import inputs
from gstore.core.attr_sets import value_bytes
from gstore.core.columns import Columns
from gstore.core.errors import Advice, listed
from gstore.core.rows import MAIN, StandIn
from gstore.core.values import DType
from gstore.edit.context import EditContext
from gstore.edit.transforms.functions import function_def
from gstore.formats.messages import GRAPH_NODES
from gstore.formats.node_writer import nodes_to_wire
from gstore.tf import assets, saved_model, signatures
from gstore.tf.absent_weights import refuse_absent_weights
from gstore.tf.library import CONTROL_RESULT_PREFIX, RESULT_PREFIX
from gstore.tf.ops import families
from gstore.tf.parts import Part, PartKind
from gstore.tf.state import State
from gstore.tf.variables.values import stored_key

FREEZE_IT = Advice("freeze it first, with freeze()", "freeze it first, with `gstore freeze`")
_FIRST_WITH_SCALAR_PLACEHOLDERS = 22  # a GraphDef's version. In earlier ones an empty shape means an unknown one.


class ImportedVariable(NamedTuple):
    """A variable of the source, with its value."""

    name: str
    value: NDArray[Any]
    trainable: bool


@dataclass
class ImportedGraph:
    """The nodes that a splice copies, with the functions that they run. All names are the source's own."""

    graph: proto.GraphDef
    initializers: list[str] = field(default_factory=list)  # the nodes that fill its tables
    assets: dict[str, str] = field(default_factory=dict)  # for each tensor that a loader feeds a path, the file's name
    files: dict[str, bytes] = field(default_factory=dict)  # the assets' contents, by name
    keys: dict[str, str] = field(default_factory=dict)  # the tensors of its default signature
    variables: dict[str, ImportedVariable] = field(default_factory=dict)  # by the names of their handles


def import_graph(context: EditContext, source: State, body: str) -> ImportedGraph:
    """Take all of a body but its saver. `context` is only there to refuse what could not work in another graph."""
    refuse_absent_weights(source)
    columns = source.body(body).columns()
    if body == MAIN:
        columns = columns.take(np.flatnonzero(~saver_only(source, columns)))
    functions = sorted(source.library.reached_from(source.library.named_by_nodes(columns)))
    imported = ImportedGraph(
        _as_graph(context, source, body, columns), variables=_variables(context, source, body, columns)
    )
    imported.graph.library.function.extend(function_def(source, name) for name in functions)
    if source.meta_graph.producer < _FIRST_WITH_SCALAR_PLACEHOLDERS:
        _open_empty_shapes(imported.graph)
    imported.graph.versions.producer = max(source.meta_graph.producer, _FIRST_WITH_SCALAR_PLACEHOLDERS)
    if body == MAIN:
        _take_initializers(context, source, imported)
        _take_assets(context, source, imported)
        imported.keys = _keys(source)
    return imported


def _variables(context: EditContext, source: State, body: str, columns: Columns) -> dict[str, ImportedVariable]:
    """Return the saved variables among a body's nodes, by handle. Refuse any whose values could not come along."""
    names = [row.name for row in columns.rows(np.flatnonzero(columns.is_op(families.VARIABLE)))]
    if names and saved_model.sets_own_variables(source.stored):
        raise context.refusal(f"the source writes the variables {listed(names, 3)}, which a splice does not carry over")
    if names and (body != MAIN or not source.checkpoint.is_present):
        raise context.refusal(f"the source has no checkpoint with values for the variables {listed(names, 3)}")
    found = {}
    for variable in source.variables.values() if names else ():
        handles = columns.positions([claim.node for claim in variable.claims if claim.node])
        if handles and any(claim.offsets for claim in variable.claims):
            raise context.refusal(f"the source's variable {variable.name!r} is partitioned", advice=FREEZE_IT)
        for handle in handles:
            value = source.checkpoint.read(stored_key(source.checkpoint, variable))
            found[handle] = ImportedVariable(variable.name, value, bool(variable.trainable))
    return found


def _as_graph(context: EditContext, source: State, body: str, columns: Columns) -> proto.GraphDef:
    """Return a body's nodes as a main graph. A function's arguments become placeholders, and its results nodes."""
    stored = nodes_to_wire(columns, GRAPH_NODES, source.reader.blob, in_function=body != MAIN)
    chunks = [value_bytes(chunk, source.reader.blob) for chunk in stored]
    graph = proto.GraphDef.FromString(b"".join(chunks))
    if body == MAIN and not columns.stand_ins.any():
        return graph
    rows = {row.name: row for row in columns.rows(np.arange(len(columns)))}
    nodes = {node.name: node for node in graph.node}
    taken = set(nodes)
    for row in rows.values():
        if row.stand_in == StandIn.MISSING:
            raise context.refusal(f"the source reads {row.name!r}, and has no such node")
        if row.stand_in:
            name = unused_name(_own_name(row.name), taken)
            taken.add(name)
            nodes[row.name] = graph.node.add(name=name)
            _make_real_node(context, nodes[row.name], row.op, source.ops.attrs(row.op, row.attrs).get("T"))

    by_id = {row.id: nodes[row.name] for row in rows.values()}
    for node in by_id.values():
        node.ClearField("input")
    for edge in columns.edge_rows(np.arange(len(columns.edges))):
        port = inputs.CONTROL if edge.is_control else source.ports(body).port(rows[edge.src], edge.input)
        if port is None:
            raise context.refusal(f"the outputs of the source's op {rows[edge.src].op!r} are not known")
        by_id[edge.dst].input.append(inputs.spell(nodes[edge.src].name, port))
    effects = [f"^{nodes[name].name}" for name in rows if name.startswith(CONTROL_RESULT_PREFIX)]
    for row in rows.values():
        if row.op == "_Retval":
            nodes[row.name].input.extend(effects)
    return graph


def _own_name(stand_in: str) -> str:
    """Return the name of a function's argument or result, without the prefix of its stand-in."""
    return stand_in.removeprefix(inputs.ARGUMENT_PREFIX).removeprefix(CONTROL_RESULT_PREFIX).removeprefix(RESULT_PREFIX)


def _make_real_node(context: EditContext, node: proto.NodeDef, op: str, dtype: proto.AttrValue | None) -> None:
    """Make `node` the Placeholder, Identity or NoOp that replaces an argument, a result or a control result."""
    if op == "NoOp":
        node.op = op
    elif dtype is None:
        raise context.refusal(f"the type of the source's {node.name!r} depends on the function's caller")
    elif dtype.type == DType.RESOURCE:
        raise context.refusal(f"the source's {node.name!r} is a variable or a table of its caller", advice=FREEZE_IT)
    elif op == "_Arg":
        node.op = "Placeholder"
        node.attr["dtype"].CopyFrom(dtype)
        node.attr["shape"].shape.unknown_rank = True
    else:
        node.op = "Identity"
        node.attr["T"].CopyFrom(dtype)


def _open_empty_shapes(graph: proto.GraphDef) -> None:
    """Mark the empty shapes of placeholders as unknown, which is what they mean in an old GraphDef."""
    for node in graph.node:
        if node.op == "Placeholder" and "shape" in node.attr and not node.attr["shape"].shape.dim:
            node.attr["shape"].shape.unknown_rank = True


def _take_initializers(context: EditContext, source: State, imported: ImportedGraph) -> None:
    """Record the nodes that fill the source's tables. Refuse tables that could not be filled in the host."""
    columns = source.body(MAIN).columns()
    mutable = [row.name for row in columns.rows(np.flatnonzero(columns.is_op(families.MUTABLE_TABLE)))]
    if mutable and saved_model.has_checkpoint(source.stored):
        problem = f"the contents of the source's tables {listed(mutable, 3)} are in its checkpoint"
        raise context.refusal(problem, advice=FREEZE_IT)
    if not columns.is_op(families.TABLE).any():
        return
    imported.initializers = initializers_of(source)
    unfed = unfed_at_load(source)
    if unfed:
        problem = f"filling the source's tables needs the placeholders {listed(unfed, 3)}, which no loader feeds"
        raise context.refusal(problem, advice=Advice("splice the SavedModel that has its assets"))
    unfilled = unfilled_tables(source, imported.initializers)
    if source.stored is not source:  # a flat view, which leaves initializers out
        unfilled += mutable
    if unfilled:
        advice = Advice("splice the whole model that they are in, with its initializers")
        raise context.refusal(f"nothing in the source fills the tables {listed(unfilled, 3)}", advice=advice)


def _take_assets(context: EditContext, source: State, imported: ImportedGraph) -> None:
    """Record the assets that the imported nodes read, with their contents. Refuse one that is absent or a folder."""
    present = {node.name for node in imported.graph.node}
    lacking = assets.missing(source.stored)
    for asset in assets.listed(source.stored):
        if inputs.parse(asset.tensor_info.name).src not in present:
            continue
        content = source.stored.reader.part(Part(PartKind.FILE, assets.path_of(asset)).key)
        if content is None:
            is_folder = source.meta_graph.is_saved_model and asset not in lacking
            cause = "is a folder, which a splice does not copy" if is_folder else "is absent"
            raise context.refusal(f"the source's asset {assets.path_of(asset)!r} {cause}")
        imported.assets[asset.tensor_info.name] = asset.filename
        imported.files[asset.filename] = content


def _keys(source: State) -> dict[str, str]:
    """Return the dense tensors of the source's default or only signature, by key."""
    served = source.signatures.served
    if signatures.DEFAULT not in served and len(served) != 1:
        return {}
    signature = source.signatures[signatures.DEFAULT if signatures.DEFAULT in served else served[0]]
    infos = dict(signature.outputs) | dict(signature.inputs)
    return {key: infos[key].name for key in sorted(infos) if infos[key].name}
