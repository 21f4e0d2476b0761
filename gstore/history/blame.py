"""Who last set each field of a node."""

from dataclasses import dataclass, replace

from gstore.core.fields import EXTRAS, Field, field_of, fields_of, shown
from gstore.core.rows import MAIN, NodeRow
from gstore.history.credits import Credit, Credits, NodeField
from gstore.sql import catalog, changes, field_ages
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
    credits = {number: Credits(entry) for number, entry in log.items()}
    found = {}
    for field, value in fields.items():
        entry = log[numbers[field]]
        credit = credits[entry.number].of(NodeField(reader.homes().old(function), row.id, field))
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
    found = field_ages.of_nodes(reader, body, ids)
    for edge, since in changes.inputs_since(reader.reads, body, ids, reader.revision):
        found[edge.dst][field_of(edge)] = since
    return found
