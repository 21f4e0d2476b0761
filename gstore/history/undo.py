"""Revert and restore. Both make a new revision, and neither rewrites history."""

from dataclasses import replace

from gstore.core import attr_sets, parts
from gstore.core.reader import BodyReader
from gstore.core.rows import MAIN, BodyDelta, Delta, Edge, NodeRow
from gstore.edit.conflicts import conflict
from gstore.edit.staging import with_attrs
from gstore.edit.validate import dangling_references
from gstore.edit.workspace import Workspace
from gstore.errors import ConflictError, Fault, MutationError
from gstore.history.fields import ATTR, row_fields
from gstore.sql import changes
from gstore.tf.parts import Part


def restore(workspace: Workspace, revision: int) -> None:
    head = workspace.graph.base
    workspace.apply(changes.between(head.reads, head.body_ids, head.revision, revision), whole_state=True)


def revert(workspace: Workspace, revision: int) -> None:
    """Undo one revision, field by field. Later work on other fields of the same nodes stays."""
    if revision == 1:
        raise MutationError.of(
            "ill_formed", "revision 1 made the graph, and there is nothing before it; drop the graph instead"
        )
    head, step, faults = workspace.graph.base, Delta(), list[Fault]()
    undo = changes.between(head.reads, head.body_ids, revision, revision - 1)
    for body, wanted in undo.bodies.items():
        if blocked := _merge(head.body(body), wanted, step.bodies[body]):
            touched = changes.last_touched(head.reads, head.body_id(body), revision, head.revision)
            rows = [row for reader in (head.at(revision), head) for row in reader.body(body).numbered(blocked)]
            latest = {name: touched[number] for number, name in {row.id: row.name for row in rows}.items()}
            faults += conflict(
                head, body, latest, f"so revision {revision} cannot be undone", "revert that first"
            ).faults
    for key, (made, earlier) in undo.parts.items():
        if head.digest(key) not in (made, earlier):
            faults.append(Fault("conflict", f"{Part.of(key)} changed again after revision {revision}"))
        step.parts.put(key, head.digest(key), earlier)
    if not faults:
        try:
            workspace.apply(step, whole_state=True)
            faults = _loose_ends(workspace, step, revision)
        except MutationError as error:
            faults = list(error.faults)
        prefix = f"later work depends on revision {revision}"
        faults = [replace(f, kind="conflict", message=f"{prefix}: {f.message.partition('; ')[0]}") for f in faults]
    if faults:
        raise ConflictError(*faults)


def _loose_ends(workspace: Workspace, step: Delta, revision: int) -> list[Fault]:
    """References that dangle now and did not before the revision, and nodes left in a function that is gone."""
    graph, faults = workspace.graph, list[Fault]()
    for body, changed in step.bodies.items():
        lost, reader = changed.lost_names(), graph.body(body)
        stale_before = set(graph.base.at(revision - 1).body(body).references(lost))
        faults += (
            replace(f, function=body) for f in dangling_references(reader, set(reader.references(lost)) - stale_before)
        )
        if body != MAIN and not graph.digest(parts.FUNCTION + body) and reader.count():
            faults.append(Fault("conflict", f"the function {body!r} would have nodes and no definition"))
    return faults


def _merge(body: BodyReader, wanted: BodyDelta, step: BodyDelta) -> set[int]:
    """Stage `wanted` on top of later work. Returns the nodes where the two collide."""
    ids, blocked = wanted.node_ids(), set()
    rows, edges = {row.id: row for row in body.numbered(ids)}, {edge.key: edge for edge in body.inputs(ids)}
    for number, (made, earlier) in wanted.nodes.items():
        now = rows.get(number)
        if now in (made, earlier):
            step.nodes.put(number, now, earlier)
        elif made and earlier and now and (merged := _merge_fields(made, earlier, now)):
            step.nodes.put(number, now, merged)
        else:
            blocked.add(number)
    going = {number for number, (_, earlier) in wanted.nodes.items() if earlier is None}
    present = (rows.keys() | wanted.nodes.keys()) - going

    for key, (made_edge, earlier_edge) in wanted.edges.items():
        if (earlier_edge and key[0] not in present) or (not key[1] and edges.get(key) not in (made_edge, earlier_edge)):
            blocked.add(key[0])
        elif not key[1]:
            step.edges.put(key, edges.get(key), earlier_edge)
    blocked |= _merge_controls(wanted, step, [edge for edge in edges.values() if edge.is_control])
    return blocked | {key[0] for key in edges if key[0] in going and key not in step.edges}


def _merge_controls(wanted: BodyDelta, step: BodyDelta, current: list[Edge]) -> set[int]:
    """Control inputs are a set. One that comes back gets its old position, unless that has been taken since."""
    by_source, blocked = {(edge.dst, edge.src): edge for edge in current}, set()
    taken = {edge.key for edge in current}
    for edge in (edge for edge in wanted.edges.closed() if edge.is_control):
        if found := by_source.pop((edge.dst, edge.src), None):
            step.remove_edge(found)
            taken.remove(found.key)
        elif edge.key in taken:  # its source was renamed, or replaced
            blocked.add(edge.dst)
    returning = [edge for edge in wanted.edges.opened() if edge.is_control and (edge.dst, edge.src) not in by_source]
    free = max((edge.pos for edge in current + returning), default=0) + 1
    for offset, edge in enumerate(returning):
        edge = edge._replace(pos=free + offset) if edge.key in taken else edge
        step.edges.put(edge.key, None, edge)
    return blocked


def _merge_fields(made: NodeRow, earlier: NodeRow, now: NodeRow) -> NodeRow | None:
    if (
        made.stand_in != earlier.stand_in
        or attr_sets.decode(made.attrs).extras != attr_sets.decode(earlier.attrs).extras
    ):
        return None
    was_set, before, current = row_fields(made), row_fields(earlier), row_fields(now)
    undone = {field for field in was_set | before if was_set.get(field) != before.get(field)}
    if any(current.get(field) not in (was_set.get(field), before.get(field)) for field in undone):
        return None
    keys = [field.removeprefix(ATTR) for field in undone if field.startswith(ATTR)]
    plain = {field: getattr(earlier, field) for field in undone if not field.startswith(ATTR)}
    return with_attrs(now._replace(**plain), {key: attr_sets.values_of(earlier.attrs).get(key) for key in keys})
