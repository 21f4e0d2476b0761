"""The log, and who last set each part of a node."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

from gstore.analysis.bounds import optional_bound
from gstore.core.inputs import spell
from gstore.errors import not_found
from gstore.history.fields import input_field, row_fields, shown
from gstore.history.revisions import When, period
from gstore.sql import catalog, changes
from gstore.sql.reads import RevisionReader
from gstore.values import Revision


@dataclass(frozen=True)
class Blame:
    """A part of a node as one line of text, and the revision that last set it."""

    value: str
    revision: Revision


def log(
    head: RevisionReader,
    node: str | None,
    function: str,
    author: str | None,
    message: str | None,
    since: When | None,
    until: When | None,
    limit: int | None,
) -> list[Revision]:
    limit = optional_bound(limit, "limit")
    reads, graph = head.reads, head.graph
    first = 1 if since is None else catalog.revision_at(reads, graph, period(since)[0] - 1) + 1
    last = head.revision if until is None else min(head.revision, catalog.revision_at(reads, graph, period(until)[1]))
    numbers: range | list[int] = range(last, first - 1, -1)
    if node is not None:
        numbers = sorted((n for n in _revisions_of(head, function, node) if first <= n <= last), reverse=True)

    def matches(entry: Revision) -> bool:
        return (author or "").casefold() in entry.author.casefold() and (
            message or ""
        ).casefold() in entry.message.casefold()

    page = len(numbers) if author or message or limit is None else min(limit, len(numbers))
    return list(
        islice(
            filter(matches, catalog.read_log(reads, graph, numbers, max(page, 1))),
            None if limit is None else max(limit, 0),
        )
    )


def _revisions_of(head: RevisionReader, function: str, name: str) -> set[int]:
    """Every revision that changed a node which ever had this name, under whatever name it had then."""
    body = head.body_id(function)
    if not (ids := changes.holders(head.reads, body, name)):
        raise not_found("node", name, head.require_body(function).similar_names(name))
    versions = [*changes.node_versions(head.reads, body, ids), *changes.input_versions(head.reads, body, ids)]
    return {number for version in versions for number in version[:2]}


def blame(reader: RevisionReader, function: str, name: str) -> dict[str, Blame]:
    found = list(_last_set(reader, function, name))
    entries = {
        e.number: e for e in catalog.read_log(reader.reads, reader.graph, sorted({number for *_, number in found}))
    }
    return {field: Blame(value, entries[number]) for field, value, number in found}


def _last_set(reader: RevisionReader, function: str, name: str) -> Iterator[tuple[str, str, int]]:
    [row] = reader.require_body(function).require([name])
    body, at = reader.body_id(function), reader.revision
    versions = sorted((v for v in changes.node_versions(reader.reads, body, [row.id]) if v.since <= at), reverse=True)
    fields = row_fields(row)
    since = dict.fromkeys(fields, versions[0].since)
    for version in versions[1:]:  # a field goes further back for as long as the version before had the same value
        if version.until not in since.values():
            break
        older = row_fields(version.row)
        since |= {
            f: version.since for f, value in fields.items() if since[f] == version.until and older.get(f) == value
        }
    described = [(field, shown(value), since[field]) for field, value in fields.items()]

    edges = [v for v in changes.input_versions(reader.reads, body, [row.id]) if v.since <= at and not 0 < v.until <= at]
    yield from described[:3]
    for opened, _, edge in sorted(edges, key=lambda v: v.row.key):
        yield input_field(edge), spell(*edge.input, bool(function)), opened
    yield from described[3:]
