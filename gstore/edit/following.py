"""Making colocations, signatures, collections and savers follow nodes that are renamed or removed."""

from collections.abc import Callable, Collection, Mapping

from gstore.core import attr_sets, parts
from gstore.core.attr_sets import COLOCATION_PREFIX
from gstore.core.rows import NO_NODE, Delta, NodeRow, Reference
from gstore.edit.staging import with_attrs
from gstore.edit.workspace import Workspace
from gstore.tf.references import Mention, Role

Follow = Callable[[str, Mention], str | None]  # from a part's key and a mention to its new text


def follow_in_parts(workspace: Workspace, step: Delta, body: str, keys: Collection[str], follow: Follow) -> None:
    holders = [Reference("", part=key) for key in keys]
    for key, data in workspace.state.references.rewritten(body, holders, lambda m: follow(m.part.key, m)).items():
        workspace.put_part(step, key, data)


def follow(
    workspace: Workspace, step: Delta, body: str, names: Mapping[str, str | None], in_parts: Follow | None = None
) -> None:
    """Point every reference at the new names, or drop it where that is None. `in_parts` may decide otherwise."""

    def by_name(key: str, mention: Mention) -> str | None:
        name = names.get(mention.name, mention.name)
        return None if name is None else name + mention.suffix

    reader, changes = workspace.graph.body(body), step.bodies[body].nodes
    found = reader.references(names)
    for row in reader.numbered({each.holder for each in found} - {NO_NODE}):
        if current := changes[row.id][1] if row.id in changes else row:
            changes.put(row.id, row, _colocated(workspace, current, names))
    follow_in_parts(workspace, step, body, {each.part for each in found if each.part}, in_parts or by_name)


def follow_removal(workspace: Workspace, step: Delta, body: str, names: Collection[str], lists_too: bool) -> None:
    """Drop the references that can go, and leave the others for the validator to refuse.

    With `lists_too`, colocations and the entries of collections can go. Otherwise only notes such as debug info.
    """
    gone = dict.fromkeys(names)

    def drop(key: str, mention: Mention) -> str | None:
        can_go = mention.role is Role.NOTED or (lists_too and key.startswith(parts.COLLECTION))
        return None if can_go and mention.name in gone else mention.text

    if lists_too:
        follow(workspace, step, body, gone, drop)
    else:
        keys = {each.part for each in workspace.graph.body(body).references(gone) if each.part}
        follow_in_parts(workspace, step, body, keys, drop)


def _colocated(workspace: Workspace, row: NodeRow, names: Mapping[str, str | None]) -> NodeRow:
    value = attr_sets.peek(attr_sets.values_of(row.attrs).get("_class"))
    entries = []
    for entry in value.list.s:
        name = attr_sets.colocated_name(entry)
        if name is None or name not in names:
            entries.append(entry)
        elif (new := names[name]) is not None:
            entries.append(COLOCATION_PREFIX + new.encode())
    value.list.s[:] = entries
    return with_attrs(row, {"_class": attr_sets.store("_class", value, workspace.graph.blobs) if entries else None})
