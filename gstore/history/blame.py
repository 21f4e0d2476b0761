"""Who last set each field of a node."""

from collections import defaultdict
from dataclasses import dataclass, replace
from typing import Any

from gstore.core.rows import MAIN, NodeRow
from gstore.diffs.fields import EXTRAS, Field, field_of, fields_of, shown
from gstore.history.credits import Credit, Credits, NodeField
from gstore.sql import catalog, changes
from gstore.sql.reads import RevisionReader
from gstore.values import Revision


@dataclass(frozen=True)
class Blame:
    """A field of a node as one line of text, and the revision that last set it.

    If that is a merge, it has the author and the message of the merged change, and `source` names that as GRAPH@REV.
    """

    value: str
    revision: Revision
    source: str | None = None


def blame(reader: RevisionReader, function: str, name: str) -> dict[str, Blame]:
    body = reader.body(function)
    [row] = body.require([name])
    numbers = set_in(reader, function, [row])[row.id]
    log = entries(reader, set(numbers.values()))
    fields = fields_of(row, body.inputs([row.id]), in_function=function != MAIN)
    fields.pop(EXTRAS, None)
    found = {}
    for field, value in fields.items():
        entry = log[numbers[field]]
        credit = Credits(entry).of(NodeField(reader.homes().old(function), row.id, field))
        found[str(field)] = _blame(shown(field, value), entry, credit)
    return found


def _blame(value: str, entry: Revision, credit: Credit | None) -> Blame:
    if credit is None:
        return Blame(value, entry)
    return Blame(value, replace(entry, author=credit.author, message=credit.message), credit.source)


def entries(reader: RevisionReader, numbers: set[int]) -> dict[int, Revision]:
    return {entry.number: entry for entry in catalog.read_log(reader.reads, reader.graph, sorted(numbers))}


def set_in(reader: RevisionReader, function: str, rows: list[NodeRow]) -> dict[int, dict[Field, int]]:
    """For each of some nodes, by id, the revision that last set each field."""
    body = reader.body_id(function)
    ids = [row.id for row in rows]
    versions: dict[int, list[changes.Version[Any]]] = defaultdict(list)
    for version in changes.node_versions(reader.reads, body, ids):
        if version.since <= reader.revision:
            versions[version.row.id].append(version)
    found = {row.id: _own_fields_set_in(row, versions[row.id]) for row in rows}
    for since, until, edge in changes.input_versions(reader.reads, body, ids):
        is_closed = 0 < until <= reader.revision
        if since <= reader.revision and not is_closed:
            found[edge.dst][field_of(edge)] = since
    return found


def _own_fields_set_in(row: NodeRow, versions: list[changes.Version[NodeRow]]) -> dict[Field, int]:
    """All but the inputs. Each goes back for as long as its value stays the same."""
    current, *earlier = sorted(versions, reverse=True)
    fields = fields_of(row)
    numbers = dict.fromkeys(fields, current.since)
    for version in earlier:
        unbroken = [field for field in fields if numbers[field] == version.until]
        if not unbroken:
            break
        its_fields = fields_of(version.row)
        numbers |= {field: version.since for field in unbroken if its_fields.get(field) == fields[field]}
    return numbers
