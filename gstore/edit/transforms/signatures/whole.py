"""Renaming and removing whole signatures."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from gstore import proto
from gstore.analysis.reach import reached_mask
from gstore.core.arrays import pick
from gstore.core.rows import MAIN
from gstore.edit.context import EditContext
from gstore.edit.transforms.functions import drop_dead_functions
from gstore.edit.transforms.needs import is_pinned
from gstore.edit.transforms.rewriting.unused import needed_by_parts
from gstore.edit.transforms.signatures.keys import KEY
from gstore.edit.transforms.signatures.opened import check_signature_key, require_served
from gstore.edit.verbs.declare import verb
from gstore.tf import signatures, warmup, wrappers

_SIGNATURE_KEY = replace(KEY, translate=lambda names, key: names.signature(key))


@verb(old=_SIGNATURE_KEY, new=KEY)
def rename_signature(context: EditContext, old: str, new: str) -> None:
    """Give a signature another key, for both loaders."""
    state = context.state
    require_served(context, old)
    if old == new:
        return
    objects = wrappers.editable_objects(state)
    links = wrappers.signature_map(objects).children
    check_signature_key(context, new)
    if new in state.signatures or any(link.local_name == new for link in links):
        raise context.refusal(f"there is already a signature {new!r}")

    builder = context.new_delta()
    builder.write(state.signatures.with_signature(new, state.signatures[old]))
    builder.write(state.signatures.without_signature(old))
    builder.write(warmup.with_signature_renamed(state, old, new))
    for link in links:
        if link.local_name == old:
            link.local_name = new
            wrappers.rename_endpoint(objects, old, new)
            builder.write(state.meta_graph.with_object_graph(objects))
    builder.apply()


@verb(key=_SIGNATURE_KEY)
def remove_signature(context: EditContext, key: str) -> None:
    """Remove a signature, with the nodes, objects and functions that only it used."""
    context = context.within(MAIN)
    state = context.state
    require_served(context, key)
    definition = state.signatures[key]
    infos = [*definition.inputs.values(), *definition.outputs.values()]
    with context.trusted_edit():
        builder = context.new_delta()
        builder.write(state.signatures.without_signature(key))
        builder.apply()
        drop_objects(context, [key])
        # With no signature left, the main graph itself is the model.
        if state.signatures.served or state.meta_graph.has_object_graph:
            _remove_unneeded_upstream(context, {read.src for info in infos for read in signatures.tensors_of(info)})
            drop_dead_functions(context)


def drop_objects(context: EditContext, keys: Collection[str]) -> None:
    """Take these signatures, and their endpoints, out of the object graph.

    Objects are known by position, here and in the checkpoint, so a dropped object is replaced by an empty one.
    """
    objects = wrappers.editable_objects(context.state)
    links = wrappers.signature_map(objects).children
    unlinked = {link.node_id for link in links if link.local_name in keys}
    if not unlinked:
        return
    for at in reversed(range(len(links))):
        if links[at].local_name in keys:
            del links[at]
    for key in keys:
        wrappers.unlink_endpoint(objects, key)

    still_linked = {link.node_id for saved in objects.nodes for link in (*saved.children, *saved.dependencies)}
    functions = set()
    for number in unlinked.intersection(range(len(objects.nodes))) - still_linked:
        functions.update(wrappers.functions_of(objects.nodes[number]))
        objects.nodes[number].CopyFrom(proto.SavedObject(user_object=wrappers.EMPTY_OBJECT))
    offered = {name for saved in objects.nodes for name in wrappers.functions_of(saved)}
    for name in functions.intersection(objects.concrete_functions) - offered:
        del objects.concrete_functions[name]

    builder = context.new_delta()
    builder.write(context.state.meta_graph.with_object_graph(objects))
    builder.apply()


def _remove_unneeded_upstream(context: EditContext, names: Collection[str]) -> None:
    """Remove the named nodes and their ancestors, except those that any other node or part needs."""
    columns = context.body.columns()
    is_candidate = reached_mask(columns, columns.positions(names).values(), upstream=True)
    roots = np.flatnonzero(~is_candidate | columns.attrs.where(is_pinned)).tolist()
    roots += columns.positions(needed_by_parts(context)).values()
    is_needed = reached_mask(columns, roots, upstream=True)

    removed = pick(columns.names, np.flatnonzero(~is_needed))
    builder = context.new_delta()
    builder.remove_where(columns, ~is_needed)
    builder.drop_optional_references(removed, and_lists=True)
    builder.apply()
