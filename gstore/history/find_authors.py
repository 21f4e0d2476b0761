"""Finding out who made each change that a merge brings in."""

from collections.abc import Iterator

from gstore.core.fields import NodeField
from gstore.core.reader import BodyReader, renaming_between
from gstore.core.rows import NodeRow
from gstore.edit.workspace import Workspace
from gstore.history.attribution import AttributedField, Attribution, Attributions
from gstore.history.blame import entries_by_number, last_changed
from gstore.history.compare.versions import NodeState, versions_in
from gstore.history.merge import lineage
from gstore.sql.read.revision_reader import RevisionReader


def attributions_for(
    workspace: Workspace, branch: Workspace, theirs: RevisionReader
) -> dict[AttributedField, Attribution | None]:
    """Return who made the change to each field that the merge in the workspace changes.

    A field has None if the merge itself gave it its value. `branch` is `theirs` with our ids.
    """
    found: dict[AttributedField, Attribution | None] = {}
    delta = workspace.overlay.delta
    their_names = renaming_between(workspace.overlay, branch.overlay)
    for name, changes in delta.bodies.items():
        ids = changes.node_ids()
        storage_name = workspace.overlay.storage_names().old(name)
        before = _states_by_id(workspace.head_state.body(delta.renaming.old(name)), ids)
        after = _states_by_id(workspace.state.body(name), ids)
        merged_in = _states_by_id(branch.state.body(their_names.new(name)), ids)
        node_names = [version.row.name for version in merged_in.values()]
        their_attributions = _attributions_in(theirs, their_names.new(name), node_names)
        for node, version in after.items():
            for field, value in version.fields.items():
                if node not in before or before[node].fields.get(field) != value:
                    is_theirs = node in merged_in and merged_in[node].fields.get(field) == value
                    attribution = their_attributions.get((merged_in[node].row.name, field)) if is_theirs else None
                    found[AttributedField(storage_name, node, field)] = attribution
    return found


def _states_by_id(body: BodyReader, ids: set[int]) -> dict[int, NodeState]:
    """Read the nodes of a body that have the given ids."""
    return {version.row.id: version for version in versions_in(body, body.numbered(ids))}


def _attributions_in(
    reader: RevisionReader, function: str, names: list[str]
) -> dict[tuple[str, NodeField], Attribution]:
    """Return who last set each field of the named nodes, by node name and field.

    A field that a fork has had since its revision 1 is looked up in the fork's origin.
    """
    rows = reader.body(function).named(names)
    numbers = last_changed(reader, function, rows)
    log = entries_by_number(reader, {number for fields in numbers.values() for number in fields.values()})
    merged = {number: Attributions(entry) for number, entry in log.items()}
    storage_name = reader.storage_names().old(function)
    inherited = dict(_inherited(reader, storage_name, rows))
    found = {}
    for row in rows:
        for field, number in numbers[row.id].items():
            own = Attribution(f"{reader.graph.name}@{number}", log[number].author, log[number].message)
            if number == 1:
                earlier = inherited.get((row.id, field))
            else:
                earlier = merged[number].of(AttributedField(storage_name, row.id, field))
            found[row.name, field] = earlier or own
    return found


def _inherited(
    reader: RevisionReader, storage_name: str, rows: list[NodeRow]
) -> Iterator[tuple[tuple[int, NodeField], Attribution]]:
    """Yield the attributions that a fork's nodes had in its origin, each with the node's id and the field."""
    origin = lineage.origin_of(reader)
    if origin and origin.reader and rows:
        rows_when_forked = reader.at(1).body(storage_name).numbered([row.id for row in rows])
        ids = {row.name: row.id for row in rows_when_forked}
        for (name, field), attribution in _attributions_in(origin.reader, storage_name, list(ids)).items():
            yield (ids[name], field), attribution
