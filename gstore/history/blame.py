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
    """Return who last set each field of a node, by the field's name."""
    [row] = reader.body(function).require([name])
    inputs = dict(changes.inputs_since(reader.reads, reader.body_id(function), [row.id], reader.revision))
    numbers = _last_changed(reader, function, [row], inputs)[row.id]
    log = entries_by_number(reader, set(numbers.values()))
    fields = fields_of(row, sorted(inputs, key=lambda edge: edge.key), in_function=function != MAIN)
    fields.pop(EXTRAS, None)
    attributions = {number: Attributions(entry) for number, entry in log.items()}
    storage_name = MAIN if function == MAIN else reader.storage_names().old(function)
    found = {}
    for field, value in fields.items():
        entry = log[numbers[field]]
        attribution = attributions[entry.number].of(AttributedField(storage_name, row.id, field))
        found[str(field)] = _blame(shown(field, value), entry, attribution)
    return found


def _blame(value: str, entry: Revision, attribution: Attribution | None) -> Blame:
    """Return the blame for one field, with the original author and message if a merge brought it in."""
    if attribution is None:
        return Blame(value, entry)
    return Blame(value, replace(entry, author=attribution.author, message=attribution.message), attribution.source)


def entries_by_number(reader: RevisionReader, numbers: set[int]) -> dict[int, Revision]:
    """Read the log entries of the given revisions."""
    return {entry.number: entry for entry in catalog.read_log(reader.reads, reader.graph, sorted(numbers))}


def last_changed(reader: RevisionReader, function: str, rows: list[NodeRow]) -> dict[int, LastChanged]:
    """Return, for each of the nodes by id, the revision that last set each of its fields."""
    inputs = changes.inputs_since(reader.reads, reader.body_id(function), [row.id for row in rows], reader.revision)
    return _last_changed(reader, function, rows, dict(inputs))


def _last_changed(
    reader: RevisionReader, function: str, rows: list[NodeRow], inputs: dict[Edge, int]
) -> dict[int, LastChanged]:
    """Return what `last_changed` does, given the revision that set each input of the nodes."""
    found = blame_cache.last_changed(reader, reader.body_id(function), [row.id for row in rows])
    for edge, since in inputs.items():
        found[edge.dst][field_of(edge)] = since
    return found
