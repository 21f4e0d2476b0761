"""Finding the revision that last set each field of a node's own row, with a cache for nodes that are edited often.

The search goes back through the node's versions. A cache entry holds the answer for one recent version, where later
searches stop.
"""

from __future__ import annotations

import json
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, islice
from typing import NamedTuple

from gstore.core.delta import Delta
from gstore.core.errors import Fault
from gstore.core.fields import NodeField, fields_of
from gstore.core.rows import NodeRow
from gstore.sql import tables as t
from gstore.sql.derived.head import GraphHead, altered_cache, stored_rows
from gstore.sql.lazy import sa
from gstore.sql.read import changes
from gstore.sql.read.revision_reader import RevisionReader
from gstore.sql.session import Reads
from gstore.sql.statements import Statement, Syntax, const

TABLE = t.blame_marks

LastChanged = dict[NodeField, int]  # for each field of a node, the revision that last set it

_REVISIONS_BETWEEN_RENEWALS = 100
_EDITS_WORTH_AN_ENTRY = 10  # among those revisions
_MOST_NEW_ENTRIES = 20  # which bounds what one commit has to do


class _CacheEntry(NamedTuple):
    """The last-changed revision of each field of one version of a node."""

    since: int  # the revision that opened the node's version
    revisions: str  # a JSON list, in the order of that version's fields


def last_changed(reader: RevisionReader, body: int, ids: list[int]) -> dict[int, LastChanged]:
    """Return the revision that last set each field of some nodes, by node id."""
    versions = changes.nodes_since(reader.reads, body, ids, reader.revision)
    return {row.id: _search_back(reader.reads, body, row, since, use_cache=True) for row, since in versions}


def build(head: GraphHead) -> None:
    """Write entries for the nodes that were edited most in the last hundred revisions, if there are that many."""
    if head.reader.revision >= _REVISIONS_BETWEEN_RENEWALS:
        _renew(head)


def update(head: GraphHead, parent: RevisionReader, delta: Delta) -> None:
    """Renew the entries of the most edited nodes, at every hundredth revision."""
    if head.reader.revision // _REVISIONS_BETWEEN_RENEWALS > parent.revision // _REVISIONS_BETWEEN_RENEWALS:
        _renew(head)


def verify(head: GraphHead) -> Iterator[Fault]:
    """Yield a fault if an entry differs from what a search without the cache finds."""
    for body, node, since, revisions in stored_rows(head.session, TABLE, head.reader.body_ids.values()):
        if _new_entry(head.session, body, node, since, use_cache=False) != (since, revisions):
            yield altered_cache(TABLE, "what `blame` has noted")
            return


@Statement
def _entry(syntax: Syntax) -> sa.ClauseElement:
    """Select the cache entry of one node."""
    entry = TABLE.c
    is_of_node = [entry.body == sa.bindparam("body"), entry.node == sa.bindparam("node")]
    return sa.select(entry.since, entry.ages).where(*is_of_node)


def _read_entry(reads: Reads, body: int, node: int) -> _CacheEntry | None:
    """Return a node's cache entry, or None."""
    rows = reads.rows(_entry, body=body, node=node)
    return _CacheEntry(*rows[0]) if rows else None


def _search_back(reads: Reads, body: int, row: NodeRow, since: int, *, use_cache: bool) -> LastChanged:
    """Follow each field of a node's version back through earlier versions, for as long as its value stays the same."""
    earlier = changes.versions_before(reads, body, row.id, since)
    recent = list(islice(earlier, _EDITS_WORTH_AN_ENTRY))
    may_have_entry = use_cache and len(recent) == _EDITS_WORTH_AN_ENTRY
    entry = _read_entry(reads, body, row.id) if may_have_entry else None

    unchanged = fields_of(row)
    found: LastChanged = {}
    for version in chain(recent, earlier):
        if version.until != since or not unchanged:
            break
        earlier_fields = fields_of(version.row)
        if not unchanged.items() <= earlier_fields.items():
            found |= {field: since for field, value in unchanged.items() if earlier_fields.get(field) != value}
            unchanged = {field: value for field, value in unchanged.items() if field not in found}
        since = version.since
        if entry and entry.since == since:
            with suppress(ValueError, TypeError):  # a damaged entry is passed over, and `verify` reports it
                cached = dict(zip(earlier_fields, json.loads(entry.revisions), strict=True))
                return found | {field: cached[field] for field in unchanged}
    return found | dict.fromkeys(unchanged, since)


def _new_entry(reads: Reads, body: int, node: int, revision: int, *, use_cache: bool) -> _CacheEntry | None:
    """Return the entry for a node as it is in a revision, or None if that revision lacks the node."""
    for row, since in changes.nodes_since(reads, body, [node], revision):
        found = _search_back(reads, body, row, since, use_cache=use_cache)
        return _CacheEntry(since, json.dumps([found[field] for field in fields_of(row)]))
    return None


@Statement
def _often_edited(syntax: Syntax) -> sa.ClauseElement:
    """Select the body and id of the nodes that were edited most often after the revision `after`."""
    node = t.nodes.c
    closed = sa.select(node.body, node.id).where(syntax.among(node.body, "bodies"), node.until > sa.bindparam("after"))
    often = closed.group_by(node.body, node.id).having(sa.func.count() >= const(_EDITS_WORTH_AN_ENTRY))
    return often.order_by(sa.func.count().desc()).limit(const(_MOST_NEW_ENTRIES)).offset(const(0))


@Statement
def _delete_entry(syntax: Syntax) -> sa.ClauseElement:
    """Delete the cache entry of one node."""
    return sa.delete(TABLE.core).where(TABLE.c.body == sa.bindparam("body"), TABLE.c.node == sa.bindparam("node"))


def _renew(head: GraphHead) -> None:
    """Write entries for the nodes that were edited most in the last hundred revisions."""
    session, revision = head.session, head.reader.revision
    bodies = list(head.reader.body_ids.values())
    for body, node in session.rows(_often_edited, bodies=bodies, after=revision - _REVISIONS_BETWEEN_RENEWALS):
        entry = _new_entry(session, body, node, revision, use_cache=True)
        if entry:
            session.write(_delete_entry, body=body, node=node)
            session.insert_rows(TABLE, [(body, node, *entry)])
