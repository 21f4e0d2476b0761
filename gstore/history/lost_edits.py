"""Warning that an update writes over what was edited in the store since the file before it."""

from collections.abc import Iterator

from gstore.core.delta import BodyDelta, Delta
from gstore.core.errors import Advice, Fault, listed
from gstore.core.fields import fields_of
from gstore.core.reporting import warning
from gstore.core.rows import NodeRow
from gstore.edit.workspace import Workspace
from gstore.history.compare.canonical_nodes import stem
from gstore.history.compare.checkpoint_digests import tensor_digest
from gstore.sql import catalog
from gstore.sql.read.revision_reader import RevisionReader, delta_between
from gstore.tf.parts import Part, PartKind

_FROM_A_FILE = ("load", "create", "update")
_EDITED_PARTS = (PartKind.SIGNATURE, PartKind.COLLECTION, PartKind.TENSOR)
_NAMES_SHOWN = 3
_FORK_AND_REBASE = Advice(
    "to carry edits from one export to the next, make them on a fork(), and rebase() that after each update",
    "to carry edits from one export to the next, make them on a `gstore fork`, and `gstore rebase` that",
)


def lost_edit_warnings(workspace: Workspace) -> Iterator[Fault]:
    """Yield a warning if the update in the workspace undoes edits that were made since the last load or update.

    An edit is undone if the update changes the same field or part again.
    """
    head = workspace.overlay.head
    last_file = head.at(_last_from_a_file(head))
    edits = delta_between(last_file, head)
    names = _lost_in_nodes(head, edits, workspace.overlay.delta)
    lost = [listed(names, _NAMES_SHOWN)] if names else []
    lost += _lost_in_parts(workspace, edits)[:_NAMES_SHOWN]
    if lost:
        problem = f"this update undoes edits that were made since revision {last_file.revision}, to {', '.join(lost)}"
        yield warning("edits_undone", problem, advice=_FORK_AND_REBASE)


def _last_from_a_file(head: RevisionReader) -> int:
    """Return the number of the latest load or update, or 1 if there is none."""
    for entry in catalog.read_log(head.reads, head.graph, range(head.revision, 1, -1)):
        edits = entry.edits
        if edits and edits[0]["do"] in _FROM_A_FILE:
            return entry.number
    return 1


def _lost_in_nodes(head: RevisionReader, edits: Delta, update: Delta) -> list[str]:
    """Return the names of the nodes whose edits the update undoes."""
    names = []
    for body, edited in edits.bodies.items():
        updated = update.bodies.get(update.renaming.new(body), BodyDelta())
        names += [row.name for row in sorted(head.body(body).numbered(_changed_again(edited, updated)))]
        names += _brought_back(edited, updated)
    return list(dict.fromkeys(names))


def _changed_again(edited: BodyDelta, updated: BodyDelta) -> set[int]:
    """Return the ids of the nodes in which the edits and the update change the same field or input."""
    found = {node for node, _, _ in edited.edges.keys() & updated.edges.keys()}
    for node in edited.nodes.keys() & updated.nodes.keys():
        before, edited_row = edited.nodes[node]
        if _differing_fields(before, edited_row) & _differing_fields(*updated.nodes[node]):
            found.add(node)
    return found


def _differing_fields(old: NodeRow | None, new: NodeRow | None) -> set[object]:
    """Return the fields in which two rows differ. An absent row has no fields."""
    before = fields_of(old) if old else {}
    after = fields_of(new) if new else {}
    return {field for field in before | after if before.get(field) != after.get(field)}


def _brought_back(edited: BodyDelta, updated: BodyDelta) -> list[str]:
    """Return the names of the nodes that the edits removed and the update adds again, perhaps renumbered."""
    added = {stem(new.name) for old, new in updated.nodes.values() if new and not old}
    return [old.name for old, new in edited.nodes.values() if old and not new and stem(old.name) in added]


def _lost_in_parts(workspace: Workspace, edits: Delta) -> list[str]:
    """Return a label for each signature, collection and variable whose edit the update undoes."""
    before, after = workspace.head_state, workspace.state
    changed_again = sorted(edits.parts.keys() & workspace.overlay.delta.parts.keys())
    lost = []
    for part in map(Part.of, changed_again):
        if part.kind not in _EDITED_PARTS:
            continue
        if part.kind is not PartKind.TENSOR:
            lost.append(str(part))
        elif tensor_digest(before, part.name) != tensor_digest(after, part.name):
            variable = before.variables.of_key(part.name)
            lost.append(f"variable {variable.name if variable else part.name!r}")
    return list(dict.fromkeys(lost))
