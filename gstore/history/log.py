"""Choosing entries of a graph's log."""

from itertools import islice
from typing import Any, NamedTuple

from gstore.analysis.bounds import optional_bound
from gstore.errors import not_found
from gstore.history.revisions import When, period
from gstore.sql import catalog, changes
from gstore.sql.reads import RevisionReader
from gstore.values import Revision


class Filter(NamedTuple):
    """The arguments of `Graph.log`."""

    node: str | None
    function: str
    author: str | None
    message: str | None
    since: When | None
    until: When | None


def log(head: RevisionReader, wanted: Filter, limit: int | None) -> list[Revision]:
    """The entries that match, newest first."""
    limit = optional_bound(limit, "limit")
    numbers = _numbers(head, wanted)
    most = len(numbers) if limit is None else max(0, min(limit, len(numbers)))
    may_skip_entries = wanted.author or wanted.message
    page_size = len(numbers) if may_skip_entries else most
    entries = catalog.read_log(head.reads, head.graph, numbers, max(page_size, 1))
    matching = (each for each in entries if _holds(each.author, wanted.author) and _holds(each.message, wanted.message))
    return list(islice(matching, most))


def _holds(text: str, part: str | None) -> bool:
    return not part or part.casefold() in text.casefold()


def _numbers(head: RevisionReader, wanted: Filter) -> range | list[int]:
    """The revisions of the wanted period and node, newest first."""
    first = 1
    last = head.revision
    if wanted.since is not None:
        first = catalog.revision_at(head.reads, head.graph, period(wanted.since).first - 1) + 1
    if wanted.until is not None:
        last = min(last, catalog.revision_at(head.reads, head.graph, period(wanted.until).last))
    if wanted.node is None:
        return range(last, first - 1, -1)
    numbers = _revisions_of(head, wanted.function, wanted.node)
    return sorted((number for number in numbers if first <= number <= last), reverse=True)


def _revisions_of(head: RevisionReader, function: str, name: str) -> set[int]:
    """Every revision that changed a node which ever had this name, under whatever name it had then."""
    body = head.body_id(function)
    ids = changes.holders(head.reads, body, name)
    if not ids:
        raise not_found("node", name, head.body(function).similar_names(name))
    versions: list[changes.Version[Any]] = changes.node_versions(head.reads, body, ids)
    versions += changes.input_versions(head.reads, body, ids)
    return {number for version in versions for number in (version.since, version.until)}
