"""Finding out who made each change that a merge or a cherry-pick brings in."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from gstore.core.delta import Delta
from gstore.core.fields import NodeField
from gstore.core.reader import renaming_between
from gstore.core.rows import NodeRow
from gstore.edit.workspace import Workspace
from gstore.history import blame
from gstore.history.attribution import Credit, NewCredits
from gstore.history.compare.matching import Matching, changed_variables
from gstore.history.compare.versions import NodeState, versions_in
from gstore.history.merge import lineage
from gstore.history.new_work import NewWork
from gstore.history.node_keys import NodeKey
from gstore.sql.read.revision_reader import RevisionReader
from gstore.tf.state import State


class ChangedNode(NamedTuple):
    """A node that differs between two states of one graph."""

    node: NodeKey
    row: NodeRow  # the new one, or the old one if the node was removed
    new: NodeState | None
    fields: list[NodeField]  # those that have a new value


def merge_credits(
    workspace: Workspace, branch: Workspace, theirs: RevisionReader, ours: RevisionReader
) -> list[dict[str, Any]]:
    """Return the "credits" of the merge in the workspace, which has brought in what `theirs` has and `ours` lacks.

    `branch` is `theirs` with the workspace's ids.
    """
    ops = workspace.state.custom_ops
    work = NewWork(theirs, lineage.ancestors(ours))
    found = NewCredits(work.revisions())
    their_names = renaming_between(workspace.overlay, branch.overlay)
    forks: blame.ForkPoints = {}
    for body, changed in changed_nodes(workspace.head_state, workspace.state, workspace.overlay.delta):
        function = their_names.new(body)
        merged_in = versions_in(branch.state.body(function), {each.node.id for each in changed})
        their_rows = theirs.body(function).named([version.row.name for version in merged_in.values()])
        setters = blame.last_changes(theirs, ops, function, [row.id for row in their_rows], forks)
        setters_by_name = {row.name: setters[row.id] for row in their_rows}
        on_nodes = work.on_nodes(function)
        for node, row, new, fields in changed:
            version = merged_in.get(node.id)
            name = version.row.name if version else row.name
            found.nodes[node] = list(on_nodes.get(name, ()))
            by_field: dict[NodeField, Credit] = dict.fromkeys(fields)
            for field in fields:
                is_theirs = new and version and version.fields.get(field) == new.fields[field]
                if is_theirs and (setter := setters_by_name.get(name, {}).get(field)):
                    by_field[field] = setter.attribution(theirs.graph)
            found.fields[node] = by_field

    names = _their_variable_names(workspace, branch)
    on_variables = work.on_variables(ops, names.values()) if names else {}
    found.variables = {key: list(on_variables[name]) for key, name in names.items()}
    return found.as_json()


def _their_variable_names(workspace: Workspace, branch: Workspace) -> dict[str, str]:
    """Return the name that the other side has for each variable that the merge changes, by its checkpoint key."""
    changed = changed_variables(workspace.head_state, workspace.state, workspace.overlay.delta)
    if not changed:
        return {}
    theirs = {old.name: new.name for old, new in Matching(workspace.state, branch.state).variables if old and new}
    variables = [new or old for old, new in changed]
    return {each.key: theirs.get(each.name, each.name) for each in variables if each and each.key}


def changed_nodes(before: State, after: State, delta: Delta) -> Iterator[tuple[str, list[ChangedNode]]]:
    """Yield the new name of each body that a delta between two states changes, with its changed nodes."""
    for body, changes in list(delta.bodies.items()):
        ids = changes.node_ids()
        if not ids:
            continue
        storage_name = after.reader.storage_names().old(body)
        old_body = before.body(delta.renaming.old(body))
        new = versions_in(after.body(body), ids)
        old = versions_in(old_body, set(new))
        removed = old_body.numbered(ids - new.keys())
        changed = [ChangedNode(NodeKey(storage_name, row.id), row, None, []) for row in removed]
        for node, version in new.items():
            earlier = old[node].fields if node in old else {}
            fields = [field for field, value in version.fields.items() if earlier.get(field) != value]
            changed.append(ChangedNode(NodeKey(storage_name, node), version.row, version, fields))
        yield body, changed
