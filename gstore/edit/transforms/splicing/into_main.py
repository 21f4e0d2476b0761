"""Splicing into the main graph, which is all that the loaders run of a model without an object graph."""

from collections.abc import Collection
from pathlib import PurePosixPath

from gstore import proto
from gstore.analysis.checks.servable import completed, initializers_of
from gstore.analysis.checks.serving import unfed_placeholders
from gstore.analysis.flat.naming import unused
from gstore.core import inputs
from gstore.core.errors import Advice, listed
from gstore.core.inputs import Input
from gstore.core.rows import MAIN
from gstore.edit.context import Site
from gstore.edit.delta_builder import NewNode, Step
from gstore.edit.transforms.add_signature import run_at_load
from gstore.edit.transforms.signatures.keys import write_keys
from gstore.edit.transforms.signatures.opened import OpenSignature, open_signature
from gstore.edit.transforms.splicing.connections import End, Joints, refusing_cycles, remove_placeholders
from gstore.edit.transforms.splicing.imported_graph import Graft
from gstore.tf import assets, saved_model, signatures
from gstore.tf.parts import Part, PartKind


def splice_into_main(site: Site, graft: Graft, joints: Joints) -> None:
    earlier = initializers_of(site.state)
    _add_nodes(site, joints.graph)
    _add_assets(site, graft, joints.prefix)
    _add_initializers(site, earlier, [f"{joints.prefix}/{name}" for name in graft.initializers])
    with refusing_cycles(site):
        _connect(site, joints)
    served = site.state.signatures.served
    others = [key for key in served if key != joints.signature and _keys_of(site.state.signatures[key], joints.own)]
    for key in served:
        _update_signature(open_signature(site, key), joints)
    remove_placeholders(site, joints.no_longer_fed | joints.grafted.keys())
    if others:
        problem = f"the splice also changes the signatures {listed(others)}, which have the same inputs"
        site.warn("signature_changed", problem)


def _add_nodes(site: Site, graph: proto.GraphDef) -> None:
    taken = [row.name for row in site.body.named([node.name for node in graph.node])]
    if taken:
        raise site.refusal(f"the graph has {listed(taken, 3)} already", *taken, advice=Advice("choose another prefix"))
    step = site.step()
    step.add(NewNode(n.name, n.op, list(map(inputs.normalised, n.input)), n.attr, n.device) for n in graph.node)
    step.apply()


def _add_assets(site: Site, graft: Graft, prefix: str) -> None:
    if not graft.assets:
        return
    if not site.state.meta_graph.is_saved_model:
        advice = Advice("make it one first, with add_signature", "make it one first, with `gstore signature GRAPH add`")
        raise site.refusal("the source has assets, which only a SavedModel can hold", advice=advice)
    step = site.step()
    names = {name: _add_file(site, step, name, graft.files) for name in graft.files}
    added = [
        proto.AssetFileDef(filename=names[name], tensor_info={"name": f"{prefix}/{tensor}"})
        for tensor, name in graft.assets.items()
    ]
    step.write(assets.with_list([*assets.listed(site.state), *added]))
    step.apply()


def _add_file(site: Site, step: Step, name: str, files: dict[str, bytes]) -> str:
    """Store an asset, under its own name unless the model has another file there. Returns the name."""
    if PurePosixPath(name).is_absolute() or ".." in PurePosixPath(name).parts:
        raise site.refusal(f"the source's asset {name!r} lies outside its folder")
    content = files[name]
    if site.state.reader.part(_key_of(name)) not in (None, content):
        taken = {path.removeprefix("assets/") for path in site.state.reader.keys_under(PartKind.FILE.value)}
        name = unused(name, taken | files.keys())
    step.write({_key_of(name): content})
    return name


def _key_of(asset: str) -> str:
    return Part(PartKind.FILE, assets.path_of(proto.AssetFileDef(filename=asset))).key


def _add_initializers(site: Site, earlier: list[str], names: list[str]) -> None:
    """Have the init op fill the new tables too. A graph that has none gets one with its first signature."""
    state = site.state
    if names and (state.meta_graph.is_saved_model or saved_model.init_op(state)):
        run_at_load(site, earlier + names)
    elif names:
        problem = f"whoever loads the graph as a GraphDef must first run {listed(names)}, to fill the source's tables"
        site.warn("needs_init", problem, *names)


def _connect(site: Site, joints: Joints) -> None:
    """Make the placeholders' consumers read their replacements."""
    replaced = joints.own | joints.grafted
    step = site.step()
    waits = site.body.fanouts(replaced, control=True)
    step.redirect({edge: replaced[edge.src].read for edge, _ in site.body.fanouts(replaced, control=False)})
    step.disconnect(edge for edge, _ in waits)
    wanted: dict[int, set[str]] = {}
    for edge, _ in waits:
        wanted.setdefault(edge.dst, set()).add(replaced[edge.src].row.name)
    for edge in site.body.fanins(wanted, control=True):
        if edge.src not in replaced:
            wanted[edge.dst].discard(edge.src)
    step.add_controls({node: sorted(names) for node, names in wanted.items()})
    step.apply()


def _keys_of(signature: proto.SignatureDef, nodes: Collection[str]) -> list[str]:
    """The inputs that are among these nodes."""
    tensors = {key: signatures.tensors_of(info) for key, info in signature.inputs.items()}
    return [key for key in tensors if any(read.src in nodes for read in tensors[key])]


def _update_signature(opened: OpenSignature, joints: Joints) -> None:
    site = opened.site
    definition = opened.definition
    for info in definition.outputs.values():
        replacement = joints.own.get(inputs.parse(info.name).src)
        if replacement:
            info.CopyFrom(_info(replacement))
    for key in _keys_of(definition, joints.no_longer_fed):
        if not definition.inputs[key].name:
            problem = f"input {key!r} of signature {opened.key!r} is sparse or ragged, so no part can be replaced"
            raise site.refusal(problem)
        opened.remove_input(key)
    if opened.key == joints.signature:
        for key, end in joints.outputs.items():
            opened.add_output(key, _info(end))
    for row in unfed_placeholders(site.state, definition):
        if joints.source.body(MAIN).node(row.name):
            opened.add_input(joints.input_key(row.name), proto.TensorInfo(name=row.name), Input(row.name, 0))
    if definition != site.state.signatures[opened.key]:
        completed(site.state, definition)
        write_keys(opened)


def _info(end: End) -> proto.TensorInfo:
    return proto.TensorInfo(name=f"{end.row.name}:{end.port}")
