"""Who last set each field of a node."""

from dataclasses import dataclass

from gstore.core.rows import MAIN, NodeRow
from gstore.diffs.fields import EXTRAS, Field, field_of, fields_of, shown
from gstore.sql import catalog, changes
from gstore.sql.reads import RevisionReader
from gstore.values import Revision


@dataclass(frozen=True)
class Blame:
    """A field of a node as one line of text, and the revision that last set it."""

    value: str
    revision: Revision


def blame(reader: RevisionReader, function: str, name: str) -> dict[str, Blame]:
    [row] = reader.body(function).require([name])
    body = reader.body_id(function)
    every_input = changes.input_versions(reader.reads, body, [row.id])
    inputs = [version for version in every_input if _is_current(version.since, version.until, reader.revision)]
    edges = sorted((version.row for version in inputs), key=lambda edge: edge.key)

    set_in = _own_fields_set_in(reader, body, row)
    set_in |= {field_of(version.row): version.since for version in inputs}
    entries = catalog.read_log(reader.reads, reader.graph, sorted(set(set_in.values())))
    log = {entry.number: entry for entry in entries}
    fields = fields_of(row, edges, in_function=function != MAIN)
    fields.pop(EXTRAS, None)
    return {str(field): Blame(shown(field, value), log[set_in[field]]) for field, value in fields.items()}


def _is_current(since: int, until: int, revision: int) -> bool:
    is_closed = 0 < until <= revision
    return since <= revision and not is_closed


def _own_fields_set_in(reader: RevisionReader, body: int, row: NodeRow) -> dict[Field, int]:
    """The revision that set each field but the inputs. It goes back for as long as the value stays the same."""
    versions = changes.node_versions(reader.reads, body, [row.id])
    current, *earlier = sorted((each for each in versions if each.since <= reader.revision), reverse=True)
    fields = fields_of(row)
    set_in = dict.fromkeys(fields, current.since)
    for version in earlier:
        unbroken = [field for field in fields if set_in[field] == version.until]
        if not unbroken:
            break
        its_fields = fields_of(version.row)
        set_in |= {field: version.since for field in unbroken if its_fields.get(field) == fields[field]}
    return set_in
