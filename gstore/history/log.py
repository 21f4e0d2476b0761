"""Choosing entries of a graph's log."""

from __future__ import annotations

from itertools import islice, takewhile
from typing import TYPE_CHECKING, NamedTuple

from gstore import history, sql
from gstore.analysis.bounds import optional_bound
from gstore.core.errors import not_found
from gstore.core.renaming import NO_RENAMING, Renaming
from gstore.core.values import Revision
from gstore.history.revisions import When, period
from gstore.sql import catalog
from gstore.sql.read.revision_reader import RevisionReader
from gstore.tf.parts import STORAGE_NAMES

if TYPE_CHECKING:
    from gstore.tf.ops.registry import CustomOps


class LogFilter(NamedTuple):
    """The arguments of `Graph.log`."""

    node: str | None
    function: str
    variable: str | None
    author: str | None
    message: str | None
    since: When | None
    until: When | None


def log(head: RevisionReader, ops: CustomOps, wanted: LogFilter, limit: int | None) -> list[Revision]:
    """Return up to `limit` entries of the log that match a filter, newest first."""
    limit = optional_bound(limit, "limit")
    numbers = _candidate_revisions(head, ops, wanted, limit)
    most = len(numbers) if limit is None else max(0, min(limit, len(numbers)))
    may_skip_entries = wanted.author or wanted.message
    page_size = len(numbers) if may_skip_entries else most
    entries = catalog.read_log(head.reads, head.graph, numbers, max(page_size, 1))
    by_author = (entry for entry in entries if _contains(entry.author, wanted.author))
    matching = (entry for entry in by_author if _contains(entry.message, wanted.message))
    return list(islice(matching, most))


def _contains(text: str, part: str | None) -> bool:
    """Return whether `text` contains `part`, ignoring case. An empty or absent `part` always matches."""
    return not part or part.casefold() in text.casefold()


def _candidate_revisions(
    head: RevisionReader, ops: CustomOps, wanted: LogFilter, limit: int | None
) -> range | list[int]:
    """Return the numbers of the revisions that match the filter's period, node and variable, newest first."""
    first = 1
    last = head.revision
    if wanted.since is not None:
        first = catalog.revision_at(head.reads, head.graph, period(wanted.since).first - 1) + 1
    if wanted.until is not None:
        last = min(last, catalog.revision_at(head.reads, head.graph, period(wanted.until).last))
    numbers: range | list[int] = range(last, first - 1, -1)
    if wanted.node is not None:
        may_skip_some = wanted.author or wanted.message or wanted.variable is not None or wanted.until is not None
        enough = None if may_skip_some or limit is None else max(0, min(limit, last))
        of_node = _revisions_of_node(head, wanted.function, wanted.node, enough)
        numbers = sorted((number for number in of_node if number in numbers), reverse=True)
    if wanted.variable is not None:
        newest_first = history.variable_log.revisions_of_variable(head, ops, wanted.variable)
        of_variable = takewhile(lambda number: number >= first, newest_first)
        numbers = [number for number in of_variable if number in numbers]
    return numbers


def latest_function_name(head: RevisionReader, function: str) -> str | None:
    """Return the latest name of a function that had this name in any revision, or None if none had.

    The function may have been removed since.
    """
    if function in head.body_ids:
        return function
    part_versions = sql.read.changes.part_versions(head.reads, head.graph.main)
    blobs = [version.row.blob for version in part_versions if version.row.key == STORAGE_NAMES.key]
    past_storage_names = [Renaming.decode(head.blob(blob)) for blob in blobs]
    for storage_names in [*past_storage_names, NO_RENAMING]:
        name = head.storage_names().new(storage_names.old(function))
        if name in head.body_ids:
            return name
    return None


def _revisions_of_node(head: RevisionReader, function: str, name: str, enough: int | None) -> set[int]:
    """Return the revisions that changed any node that ever had this name, whatever it was called then.

    With `enough`, only that many of the latest are sure to be included.
    """
    body = head.body_id(function)
    ids = sql.read.changes.nodes_ever_named(head.reads, body, name)
    if not ids:
        raise not_found("node", name, head.body(function).similar_names(name))
    numbers: set[int] = set()
    for node in ids:
        numbers.update(sql.read.changes.revisions_of(head.reads, body, node, head.revision, enough))
    return numbers
