"""Who last set each field of a node. A merge, a fork and a freeze only pass on what someone else had set."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from gstore import history
from gstore.core.fields import EXTRAS, NodeField, field_of, fields_of, shown
from gstore.core.rows import MAIN, Edge, NodeRow
from gstore.core.values import Revision
from gstore.history.attribution import Change, Credits, has_edit
from gstore.history.node_keys import NodeKey
from gstore.sql import catalog
from gstore.sql.derived import blame_cache
from gstore.sql.read import changes
from gstore.sql.read.revision_reader import RevisionReader

if TYPE_CHECKING:
    from gstore.tf.ops.registry import CustomOps
    from gstore.tf.state import StoredNode

FieldChanges = dict[int, dict[NodeField, Change]]  # the change that last set each field, by node id
# A fork's revision 1 and its origin, by the former's digest. Each new reader would list all the functions again.
ForkPoints = dict[str, tuple[RevisionReader, RevisionReader | None]]


@dataclass(frozen=True)
class Blame:
    """Who last set one field of a node. `value` is the field as one line of text, and `revision` is the log entry.

    If that revision only brought in a change from another graph, it has the author and the message of that change, and
    `source` names it as GRAPH@REV.
    """

    value: str
    revision: Revision
    source: str | None = None


def blame(reader: RevisionReader, ops: CustomOps, function: str, name: str) -> dict[str, Blame]:
    """Return who last set each field of a node, by the field's name."""
    [row] = reader.body(function).require([name])
    inputs = dict(changes.inputs_since(reader.reads, reader.body_id(function), [row.id], reader.revision))
    last = _last_changes(reader, ops, function, [row.id], inputs, {})[row.id]
    fields = fields_of(row, sorted(inputs, key=lambda edge: edge.key), in_function=function != MAIN)
    fields.pop(EXTRAS, None)
    entries = {field: last[field].credited() for field in fields}
    return {str(field): Blame(shown(field, fields[field]), entry, entry.source) for field, entry in entries.items()}


def last_changes(
    reader: RevisionReader, ops: CustomOps, function: str, ids: list[int], forks: ForkPoints
) -> FieldChanges:
    """Return the change that last set each field of some nodes. The calls of one job share their `forks`."""
    if not ids:
        return {}
    inputs = changes.inputs_since(reader.reads, reader.body_id(function), ids, reader.revision)
    return _last_changes(reader, ops, function, ids, dict(inputs), forks)


def last_changes_by_body(
    reader: RevisionReader, ops: CustomOps, nodes: Iterable[StoredNode]
) -> dict[str, FieldChanges]:
    """Return what `last_changes` does for nodes of several bodies, by body."""
    ids = defaultdict(set)
    for body, row in nodes:
        ids[body].add(row.id)
    forks: ForkPoints = {}
    return {body: last_changes(reader, ops, body, sorted(ids[body]), forks) for body in ids}


def _last_changes(
    reader: RevisionReader, ops: CustomOps, function: str, ids: list[int], inputs: dict[Edge, int], forks: ForkPoints
) -> FieldChanges:
    """Return what `last_changes` does, given the revision that set each input of the nodes."""
    numbers = blame_cache.last_changed(reader, reader.body_id(function), ids)
    for edge, since in inputs.items():
        numbers[edge.dst][field_of(edge)] = since
    set_in: dict[int, dict[int, list[NodeField]]] = defaultdict(lambda: defaultdict(list))  # by revision and node
    for node, fields in numbers.items():
        for field, number in fields.items():
            set_in[number][node].append(field)

    storage_name = MAIN if function == MAIN else reader.storage_names().old(function)
    found: FieldChanges = {node: {} for node in numbers}
    for entry in catalog.read_log(reader.reads, reader.graph, sorted(set_in, reverse=True)):
        nodes = set_in[entry.number]
        passed_on: FieldChanges = {}
        if entry.number == 1 and reader.graph.origin:
            passed_on = _before_fork(reader, ops, entry, storage_name, list(nodes), forks)
        elif function == MAIN and has_edit(entry, "freeze"):
            passed_on = _before_freeze(reader.at(entry.number), ops, entry, list(nodes))
        recorded = Credits(entry)
        for node, names in nodes.items():
            for field in names:
                earlier = passed_on.get(node, {}).get(field)
                found[node][field] = earlier or recorded.of_field(NodeKey(storage_name, node), field)
    return found


def _before_fork(
    fork: RevisionReader, ops: CustomOps, entry: Revision, body: str, ids: list[int], forks: ForkPoints
) -> FieldChanges:
    """Return who had set the fields of a fork's nodes in its origin, if the store still has that."""
    if entry.digest not in forks:
        ancestor = history.merge.lineage.origin_of(fork)
        forks[entry.digest] = fork.at(1), ancestor.reader if ancestor else None
    first, origin = forks[entry.digest]
    if origin is None:
        return {}
    own_ids = {row.name: row.id for row in first.body(body).numbered(ids)}
    rows = origin.body(body).named(list(own_ids))
    theirs = last_changes(origin, ops, body, [row.id for row in rows], forks)
    graph = origin.graph
    return {
        own_ids[row.name]: {field: Change(entry, change.attribution(graph)) for field, change in theirs[row.id].items()}
        for row in rows
    }


def _before_freeze(frozen: RevisionReader, ops: CustomOps, entry: Revision, ids: list[int]) -> FieldChanges:
    """Return who had set the variables and the functions' nodes that a freeze copied into some nodes."""
    earlier = frozen.at(frozen.revision - 1)
    before = earlier.state(ops)
    rows: list[NodeRow] = frozen.body(MAIN).numbered(ids)
    found: FieldChanges = defaultdict(dict)

    variables = history.frozen_fields.frozen_variables(before, frozen.state(ops), entry, rows)
    setters = history.variable_log.last_changes(earlier, ops, {variable.name for variable in variables.values()})
    for node, variable in variables.items():
        found[node][history.frozen_fields.VALUE] = setters[variable.name]

    others = [row for row in rows if row.id not in variables]
    inlined = list(history.frozen_fields.inlined_fields(before, entry, others))
    in_functions = last_changes_by_body(earlier, ops, (each.origin for each in inlined))
    for node, field, origin in inlined:
        found[node][field] = in_functions[origin.body][origin.row.id][field]
    return found
