"""Who last set each field of a node."""

from dataclasses import dataclass, replace

from gstore.core.fields import EXTRAS, field_of, fields_of, shown
from gstore.core.rows import MAIN, Edge, NodeRow
from gstore.core.values import Revision
from gstore.history.attribution import AttributedField, Attribution, Attributions
from gstore.sql import catalog
from gstore.sql.derived import blame_cache
from gstore.sql.derived.blame_cache import LastChanged
from gstore.sql.read import changes
from gstore.sql.read.revision_reader import RevisionReader


@dataclass(frozen=True)
class Blame:
    """A field of a node as one line of text, and the revision that last set it.

    If that is a merge, it has the author and the message of the merged change, and `source` names that as GRAPH@REV.
    """

    value: str
    revision: Revision
    source: str | None = None


def blame(reader: RevisionReader, function: str, name: str) -> dict[str, Blame]:
    [row] = reader.body(function).require([name])
    inputs = dict(changes.inputs_since(reader.reads, reader.body_id(function), [row.id], reader.revision))
    numbers = _set_in(reader, function, [row], inputs)[row.id]
    log = entries(reader, set(numbers.values()))
    fields = fields_of(row, sorted(inputs, key=lambda edge: edge.key), in_function=function != MAIN)
    fields.pop(EXTRAS, None)
    credits = {number: Attributions(entry) for number, entry in log.items()}
    storage_name = MAIN if function == MAIN else reader.storage_names().old(function)
    found = {}
    for field, value in fields.items():
        entry = log[numbers[field]]
        credit = credits[entry.number].of(AttributedField(storage_name, row.id, field))
        found[str(field)] = _blame(shown(field, value), entry, credit)
    return found


def _blame(value: str, entry: Revision, credit: Attribution | None) -> Blame:
    if credit is None:
        return Blame(value, entry)
    return Blame(value, replace(entry, author=credit.author, message=credit.message), credit.source)


def entries(reader: RevisionReader, numbers: set[int]) -> dict[int, Revision]:
    return {entry.number: entry for entry in catalog.read_log(reader.reads, reader.graph, sorted(numbers))}


def set_in(reader: RevisionReader, function: str, rows: list[NodeRow]) -> dict[int, LastChanged]:
    """For each of some nodes, by id, the revision that last set each field."""
    inputs = changes.inputs_since(reader.reads, reader.body_id(function), [row.id for row in rows], reader.revision)
    return _set_in(reader, function, rows, dict(inputs))


def _set_in(
    reader: RevisionReader, function: str, rows: list[NodeRow], inputs: dict[Edge, int]
) -> dict[int, LastChanged]:
    found = blame_cache.last_changed(reader, reader.body_id(function), [row.id for row in rows])
    for edge, since in inputs.items():
        found[edge.dst][field_of(edge)] = since
    return found
