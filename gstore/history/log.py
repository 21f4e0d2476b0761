"""Choosing entries of a graph's log."""

from __future__ import annotations

import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import chain, islice, takewhile
from typing import TYPE_CHECKING, NamedTuple

from gstore import history, sql
from gstore.analysis.bounds import optional_bound
from gstore.core.errors import not_found
from gstore.core.renaming import NO_RENAMING, Renaming
from gstore.core.rows import MAIN
from gstore.core.values import Revision
from gstore.history.attribution import Attribution, Change, Credits
from gstore.history.node_keys import NodeKey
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
    """Return up to `limit` entries of the log that match a filter, newest first.

    A revision that brought in others' work gives an entry for each of their changes that matches.
    """
    limit = optional_bound(limit, "limit")
    most = None if limit is None else max(0, min(limit, sys.maxsize))
    numbers = _revisions_in_period(head, wanted)
    if wanted.node is None and wanted.variable is None:
        entries = _entries(head, wanted, numbers, most)
    else:
        entries = (change.credited() for change in _changes_to_subject(head, ops, wanted, numbers, most))
    return list(islice((entry for entry in entries if _matches(entry, wanted)), most))


def _matches(entry: Revision, wanted: LogFilter) -> bool:
    """Return whether an entry has the author and the message that a filter asks for."""
    return _contains(entry.author, wanted.author) and _contains(entry.message, wanted.message)


def _contains(text: str, part: str | None) -> bool:
    """Return whether `text` contains `part`, ignoring case. An empty or absent `part` always matches."""
    return not part or part.casefold() in text.casefold()


def _revisions_in_period(head: RevisionReader, wanted: LogFilter) -> range:
    """Return the numbers of the revisions in the filter's period, newest first."""
    first = 1
    last = head.revision
    if wanted.since is not None:
        first = catalog.revision_at(head.reads, head.graph, period(wanted.since).first - 1) + 1
    if wanted.until is not None:
        last = min(last, catalog.revision_at(head.reads, head.graph, period(wanted.until).last))
    return range(last, first - 1, -1)


def _read(head: RevisionReader, wanted: LogFilter, numbers: range | list[int], most: int | None) -> Iterator[Revision]:
    """Yield some entries of the log, and read no more of them than the limit is likely to need."""
    may_need_all = wanted.author or wanted.message or most is None
    return catalog.read_log(head.reads, head.graph, numbers, max(len(numbers) if may_need_all else most or 0, 1))


def _entries(head: RevisionReader, wanted: LogFilter, numbers: range, most: int | None) -> Iterator[Revision]:
    """Yield each revision that matches itself, and for any other the work that it brought in from other graphs."""
    for entry in _read(head, wanted, numbers, most):
        if _matches(entry, wanted):
            yield entry
            continue
        for change in Credits(entry).changes():
            is_replayed = change.credit and _is_own(head, change.credit)
            if not is_replayed:
                yield change.credited()


def _is_own(head: RevisionReader, credit: Attribution) -> bool:
    """Return whether a credited revision is in this graph's own log."""
    is_of_lineage = credit.lineage == head.graph.root_digest
    return is_of_lineage and catalog.digest_of(head.reads, head.graph, credit.number) == credit.digest


def _changes_to_subject(
    head: RevisionReader, ops: CustomOps, wanted: LogFilter, numbers: range, most: int | None
) -> Iterator[Change]:
    """Return the changes to the filter's node or variable, or those to both, newest first."""
    of_node: Iterator[Change] = iter(())
    if wanted.node is not None:
        may_skip_some = wanted.author or wanted.message or wanted.variable is not None or wanted.until is not None
        enough = None if may_skip_some or most is None else min(most, head.revision)
        ids = _ids_by_revision(head, wanted.function, wanted.node, enough)
        entries = _read(head, wanted, sorted((number for number in ids if number in numbers), reverse=True), most)
        storage_name = MAIN if wanted.function == MAIN else head.storage_names().old(wanted.function)
        of_node = chain.from_iterable(_changes_to_nodes(entry, storage_name, ids[entry.number]) for entry in entries)
    if wanted.variable is None:
        return of_node

    newest_first = chain.from_iterable(history.variable_log.changes_of_variable(head, ops, wanted.variable))
    recent = takewhile(lambda change: change.entry.number > numbers.stop, newest_first)
    of_variable = (change for change in recent if change.entry.number in numbers)
    return of_variable if wanted.node is None else filter(set(of_node).__contains__, of_variable)


def _changes_to_nodes(entry: Revision, storage_name: str, ids: list[int]) -> Iterable[Change]:
    """Return the changes that a revision made or brought to some nodes of a body, each once."""
    recorded = Credits(entry)
    return dict.fromkeys(change for node in ids for change in recorded.of_node(NodeKey(storage_name, node)))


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


def _ids_by_revision(head: RevisionReader, function: str, name: str, enough: int | None) -> dict[int, list[int]]:
    """Return the revisions that changed any node that ever had this name, each with the ids of those that it changed.

    With `enough`, only that many of the latest are sure to be included.
    """
    body = head.body_id(function)
    ids = sql.read.changes.nodes_ever_named(head.reads, body, name)
    if not ids:
        raise not_found("node", name, head.body(function).similar_names(name))
    found = defaultdict(list)
    for node in ids:
        for number in sql.read.changes.revisions_of(head.reads, body, node, head.revision, enough):
            found[number].append(node)
    return found
