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


class Filter(NamedTuple):
    """The arguments of `Graph.log`."""

    node: str | None
    function: str
    variable: str | None
    author: str | None
    message: str | None
    since: When | None
    until: When | None


def log(head: RevisionReader, ops: CustomOps, wanted: Filter, limit: int | None) -> list[Revision]:
    """The entries that match, newest first."""
    limit = optional_bound(limit, "limit")
    numbers = _numbers(head, ops, wanted, limit)
    most = len(numbers) if limit is None else max(0, min(limit, len(numbers)))
    may_skip_entries = wanted.author or wanted.message
    page_size = len(numbers) if may_skip_entries else most
    entries = catalog.read_log(head.reads, head.graph, numbers, max(page_size, 1))
    matching = (each for each in entries if _holds(each.author, wanted.author) and _holds(each.message, wanted.message))
    return list(islice(matching, most))


def _holds(text: str, part: str | None) -> bool:
    return not part or part.casefold() in text.casefold()


def _numbers(head: RevisionReader, ops: CustomOps, wanted: Filter, limit: int | None) -> range | list[int]:
    """The revisions of the wanted period, node and variable, newest first."""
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
        of_node = _revisions_of(head, wanted.function, wanted.node, enough)
        numbers = sorted((number for number in of_node if number in numbers), reverse=True)
    if wanted.variable is not None:
        of_variable = takewhile(
            lambda number: number >= first, history.variable_log.revisions_of_variable(head, ops, wanted.variable)
        )
        numbers = [number for number in of_variable if number in numbers]
    return numbers


def latest_name(head: RevisionReader, function: str) -> str | None:
    """What a function that had this name in any revision is called now. It may have been removed."""
    if function in head.body_ids:
        return function
    versions = [
        each
        for each in sql.read.changes.part_versions(head.reads, head.graph.main)
        if each.row.key == STORAGE_NAMES.key
    ]
    for storage_names in [*(Renaming.decode(head.blob(version.row.blob)) for version in versions), NO_RENAMING]:
        name = head.storage_names().new(storage_names.old(function))
        if name in head.body_ids:
            return name
    return None


def _revisions_of(head: RevisionReader, function: str, name: str, wanted: int | None) -> set[int]:
    """The revisions that changed a node which ever had this name, under whatever name it had then.

    With `wanted`, only that many of the last are sure to be there.
    """
    body = head.body_id(function)
    ids = sql.read.changes.holders(head.reads, body, name)
    if not ids:
        raise not_found("node", name, head.body(function).similar_names(name))
    return {
        number
        for node in ids
        for number in sql.read.changes.revisions_of(head.reads, body, node, head.revision, wanted)
    }
