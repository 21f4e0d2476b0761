"""Splicing into the main graph, which is all that the loaders run of a model without an object graph."""

from collections.abc import Collection
from pathlib import PurePosixPath

from gstore import proto
from gstore.analysis.checks.interface import complete_signature
from gstore.analysis.checks.servable import initializers_of
from gstore.analysis.checks.serving import unfed_placeholders
from gstore.analysis.flat.naming import unused_name
from gstore.core import inputs
from gstore.core.errors import Advice, listed
from gstore.core.inputs import Input
from gstore.core.rows import MAIN
from gstore.edit.context import EditContext
from gstore.edit.delta_builder import DeltaBuilder, NewNode
from gstore.edit.transforms.add_signature import run_at_load
from gstore.edit.transforms.signatures.opened import OpenSignature, open_signature
from gstore.edit.transforms.splicing.connections import Connections, Endpoint, refusing_cycles, remove_placeholders
from gstore.edit.transforms.splicing.imported_graph import ImportedGraph
from gstore.edit.transforms.splicing.new_variables import new_variables, save_and_restore
from gstore.tf import assets, saved_model, signatures
from gstore.tf.parts import Part, PartKind


def splice_into_main(context: EditContext, imported: ImportedGraph, connections: Connections) -> None:
    """Add the imported nodes and assets to the main graph, connect them, and update every signature."""
    earlier = initializers_of(context.state)
    variables = new_variables(context, imported, list(connections.graph.node), connections.prefix)
    _add_nodes(context, connections.graph)
    if variables:
        save_and_restore(context, {variable.handle.name: variable for variable in variables}, connections.prefix)
    _add_assets(context, imported, connections.prefix)
    _add_initializers(context, earlier, [f"{connections.prefix}/{name}" for name in imported.initializers])
    with refusing_cycles(context):
        _connect(context, connections)
    served = context.state.signatures.served
    others = [
        key
        for key in served
        if key != connections.signature and _keys_of(context.state.signatures[key], connections.host_replacements)
    ]
    for key in served:
        _update_signature(open_signature(context, key), connections)
    remove_placeholders(context, connections.no_longer_fed | connections.imported_replacements.keys())
    if others:
        problem = f"the splice also changes the signatures {listed(others)}, which have the same inputs"
        context.warn("signature_changed", problem)


def _add_nodes(context: EditContext, graph: proto.GraphDef) -> None:
    """Add the imported nodes to the main graph. Refuse a name that is taken."""
    taken = [row.name for row in context.body.named([node.name for node in graph.node])]
    if taken:
        problem = f"the graph has {listed(taken, 3)} already"
        raise context.refusal(problem, *taken, advice=Advice("choose another prefix"))
    builder = context.new_delta()
    builder.add(
        NewNode(node.name, node.op, list(map(inputs.normalised, node.input)), node.attr, node.device)
        for node in graph.node
    )
    builder.apply()


def _add_assets(context: EditContext, imported: ImportedGraph, prefix: str) -> None:
    """Store the imported asset files, and list them in the model. Refuse a host that is no SavedModel."""
    if not imported.assets:
        return
    if not context.state.meta_graph.is_saved_model:
        advice = Advice("make it one first, with add_signature", "make it one first, with `gstore signature GRAPH add`")
        raise context.refusal("the source has assets, which only a SavedModel can hold", advice=advice)
    builder = context.new_delta()
    names = {name: _add_file(context, builder, name, imported.files) for name in imported.files}
    added = [
        proto.AssetFileDef(filename=names[name], tensor_info={"name": f"{prefix}/{tensor}"})
        for tensor, name in imported.assets.items()
    ]
    builder.write(assets.with_list([*assets.listed(context.state), *added]))
    builder.apply()


def _add_file(context: EditContext, builder: DeltaBuilder, name: str, files: dict[str, bytes]) -> str:
    """Store an asset, under its own name unless the model has another file there. Return the name."""
    if PurePosixPath(name).is_absolute() or ".." in PurePosixPath(name).parts:
        raise context.refusal(f"the source's asset {name!r} lies outside its folder")
    content = files[name]
    if context.state.reader.part(_key_of(name)) not in (None, content):
        taken = {path.removeprefix("assets/") for path in context.state.reader.keys_under(PartKind.FILE.value)}
        name = unused_name(name, taken | files.keys())
    builder.write({_key_of(name): content})
    return name


def _key_of(asset: str) -> str:
    """Return the key of the part that holds an asset's file."""
    return Part(PartKind.FILE, assets.path_of(proto.AssetFileDef(filename=asset))).key


def _add_initializers(context: EditContext, earlier: list[str], names: list[str]) -> None:
    """Have the init op fill the new tables too. A graph that has none gets one with its first signature."""
    state = context.state
    if names and (state.meta_graph.is_saved_model or saved_model.init_op(state)):
        run_at_load(context, earlier + names)
    elif names:
        problem = f"whoever loads the graph as a GraphDef must first run {listed(names)}, to fill the source's tables"
        context.warn("needs_init", problem, *names)


def _connect(context: EditContext, connections: Connections) -> None:
    """Make the placeholders' consumers read their replacements."""
    replaced = connections.host_replacements | connections.imported_replacements
    builder = context.new_delta()
    waits = context.body.fanouts(replaced, control=True)
    builder.redirect({edge: replaced[edge.src].read for edge, _ in context.body.fanouts(replaced, control=False)})
    builder.disconnect(edge for edge, _ in waits)
    wanted: dict[int, set[str]] = {}
    for edge, _ in waits:
        wanted.setdefault(edge.dst, set()).add(replaced[edge.src].row.name)
    for edge in context.body.fanins(wanted, control=True):
        if edge.src not in replaced:
            wanted[edge.dst].discard(edge.src)
    builder.add_controls({node: sorted(names) for node, names in wanted.items()})
    builder.apply()


def _keys_of(signature: proto.SignatureDef, nodes: Collection[str]) -> list[str]:
    """Return the keys of the signature's inputs that feed any of these nodes."""
    tensors = {key: signatures.tensors_of(info) for key, info in signature.inputs.items()}
    return [key for key in tensors if any(read.src in nodes for read in tensors[key])]


def _update_signature(opened: OpenSignature, connections: Connections) -> None:
    """Give a signature the inputs and outputs that it has after the splice, and store it if it changed."""
    context = opened.context
    definition = opened.definition
    for info in definition.outputs.values():
        replacement = connections.host_replacements.get(inputs.parse(info.name).src)
        if replacement:
            info.CopyFrom(_info(replacement))
    for key in _keys_of(definition, connections.no_longer_fed):
        if not definition.inputs[key].name:
            problem = f"input {key!r} of signature {opened.key!r} is sparse or ragged, so no part can be replaced"
            raise context.refusal(problem)
        opened.remove_input(key)
    if opened.key == connections.signature:
        for key, endpoint in connections.outputs.items():
            opened.add_output(key, _info(endpoint))
    for row in unfed_placeholders(context.state, definition):
        if connections.source.body(MAIN).node(row.name):
            opened.add_input(
                connections.input_key(row.name, definition.inputs), proto.TensorInfo(name=row.name), Input(row.name, 0)
            )
    if definition != context.state.signatures[opened.key]:
        complete_signature(context.state, definition)
        opened.write()


def _info(endpoint: Endpoint) -> proto.TensorInfo:
    """Return a signature entry that has only the endpoint's name."""
    return proto.TensorInfo(name=f"{endpoint.row.name}:{endpoint.port}")
