"""Finding out who made each change that a merge brings in."""

from collections.abc import Iterator

from gstore.core.fields import NodeField
from gstore.core.reader import renaming_between
from gstore.core.rows import NodeRow
from gstore.edit.workspace import Workspace
from gstore.history.attribution import AttributedField, Attribution, Attributions
from gstore.history.blame import entries, set_in
from gstore.history.compare.versions import versions_in
from gstore.history.merge import lineage
from gstore.sql.read.revision_reader import RevisionReader


def credits_for(
    workspace: Workspace, branch: Workspace, theirs: RevisionReader
) -> dict[AttributedField, Attribution | None]:
    """For each field that the workspace changes. `branch` is `theirs` with our ids."""
    found: dict[AttributedField, Attribution | None] = {}
    delta = workspace.overlay.delta
    their_names = renaming_between(workspace.overlay, branch.overlay)
    for name, changes in delta.bodies.items():
        ids = changes.node_ids()
        storage_name = workspace.overlay.storage_names().old(name)
        bodies = (
            workspace.head_state.body(delta.renaming.old(name)),
            workspace.state.body(name),
            branch.state.body(their_names.new(name)),
        )
        before, after, merged_in = (
            {each.row.id: each for each in versions_in(body, body.numbered(ids))} for body in bodies
        )
        their_credits = _credits(theirs, their_names.new(name), [each.row.name for each in merged_in.values()])
        for node, version in after.items():
            for field, value in version.fields.items():
                if node not in before or before[node].fields.get(field) != value:
                    is_theirs = node in merged_in and merged_in[node].fields.get(field) == value
                    credit = their_credits.get((merged_in[node].row.name, field)) if is_theirs else None
                    found[AttributedField(storage_name, node, field)] = credit
    return found


def _credits(reader: RevisionReader, function: str, names: list[str]) -> dict[tuple[str, NodeField], Attribution]:
    """By node and field. What a fork was born with is looked up in its origin."""
    rows = reader.body(function).named(names)
    numbers = set_in(reader, function, rows)
    log = entries(reader, {number for fields in numbers.values() for number in fields.values()})
    merged = {number: Attributions(entry) for number, entry in log.items()}
    storage_name = reader.storage_names().old(function)
    inherited = dict(_inherited(reader, storage_name, rows))
    found = {}
    for row in rows:
        for field, number in numbers[row.id].items():
            own = Attribution(f"{reader.graph.name}@{number}", log[number].author, log[number].message)
            earlier = (
                inherited.get((row.id, field))
                if number == 1
                else merged[number].of(AttributedField(storage_name, row.id, field))
            )
            found[row.name, field] = earlier or own
    return found


def _inherited(
    reader: RevisionReader, storage_name: str, rows: list[NodeRow]
) -> Iterator[tuple[tuple[int, NodeField], Attribution]]:
    origin = lineage.origin_of(reader)
    if origin and origin.reader and rows:
        ids = {row.name: row.id for row in reader.at(1).body(storage_name).numbered([row.id for row in rows])}
        for (name, field), credit in _credits(origin.reader, storage_name, list(ids)).items():
            yield (ids[name], field), credit
