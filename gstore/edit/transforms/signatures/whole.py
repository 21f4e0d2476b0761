"""Renaming and removing whole signatures."""

from collections.abc import Collection

import numpy as np

from gstore import proto
from gstore.analysis.reach import Closure
from gstore.core.arrays import pick
from gstore.core.rows import MAIN
from gstore.edit.context import Site
from gstore.edit.transforms.functions import drop_dead_functions
from gstore.edit.transforms.needs import is_pinned
from gstore.edit.transforms.signatures.keys import KEY
from gstore.edit.transforms.signatures.opened import check_signature_key, require_served
from gstore.edit.verbs.declare import verb
from gstore.tf import signatures, wrappers
from gstore.tf.references import Role


@verb(old=KEY, new=KEY)
def rename_signature(site: Site, old: str, new: str) -> None:
    state = site.state
    require_served(site, old)
    if old == new:
        return
    objects = wrappers.editable_objects(state)
    links = wrappers.signature_map(objects).children
    check_signature_key(site, new)
    if new in state.signatures or any(link.local_name == new for link in links):
        raise site.refusal(f"there is already a signature {new!r}")

    step = site.step()
    step.write(state.signatures.with_signature(new, state.signatures[old]))
    step.write(state.signatures.without_signature(old))
    for link in links:
        if link.local_name == old:
            link.local_name = new
            step.write(state.meta_graph.with_object_graph(objects))
    step.apply()


@verb(key=KEY)
def remove_signature(site: Site, key: str) -> None:
    site = site.within(MAIN)
    state = site.state
    require_served(site, key)
    definition = state.signatures[key]
    infos = [*definition.inputs.values(), *definition.outputs.values()]
    with site.vouching():
        step = site.step()
        step.write(state.signatures.without_signature(key))
        step.apply()
        drop_objects(site, [key])
        # With no signature left, the main graph itself is the model.
        if state.signatures.served or state.meta_graph.has_object_graph:
            _sweep(site, {read.src for info in infos for read in signatures.tensors_of(info)})
            drop_dead_functions(site)


def drop_objects(site: Site, keys: Collection[str]) -> None:
    """Objects are known by position, here and in the checkpoint, so one that goes is left as an empty one."""
    objects = wrappers.editable_objects(site.state)
    links = wrappers.signature_map(objects).children
    unlinked = {link.node_id for link in links if link.local_name in keys}
    if not unlinked:
        return
    for at in reversed(range(len(links))):
        if links[at].local_name in keys:
            del links[at]

    held = {link.node_id for saved in objects.nodes for link in (*saved.children, *saved.dependencies)}
    functions = set()
    for number in unlinked.intersection(range(len(objects.nodes))) - held:
        functions.update(wrappers.functions_of(objects.nodes[number]))
        objects.nodes[number].CopyFrom(proto.SavedObject(user_object=wrappers.EMPTY_OBJECT))
    offered = {name for saved in objects.nodes for name in wrappers.functions_of(saved)}
    for name in functions.intersection(objects.concrete_functions) - offered:
        del objects.concrete_functions[name]

    step = site.step()
    step.write(site.state.meta_graph.with_object_graph(objects))
    step.apply()


def _sweep(site: Site, names: Collection[str]) -> None:
    """Remove these nodes and their ancestors, but for those that any other node or part needs."""
    columns = site.body.columns()
    used = Closure(columns, upstream=True)
    used.add(columns.positions(names).values())

    needed = Closure(columns, upstream=True)
    needed.add(np.flatnonzero(~used.mask | columns.attrs.where(is_pinned)).tolist())
    named = {mention.name for mention in site.state.references.mentions(MAIN) if mention.role is not Role.NOTED}
    needed.add(columns.positions(named).values())

    removed = pick(columns.names, np.flatnonzero(~needed.mask))
    step = site.step()
    step.remove_where(columns, ~needed.mask)
    step.drop_notes(removed, and_lists=True)
    step.apply()
