"""The revision that last set each field of a node's own row, which is found by going back through its versions.

A node that is edited often gets a mark: the answer for one recent version, where later searches stop. Marks are
derived, and no digest covers them.
"""

from __future__ import annotations

import json
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, islice, starmap
from typing import NamedTuple

from gstore.core.fields import Field, fields_of
from gstore.core.rows import NodeRow
from gstore.errors import Advice, Fault
from gstore.sql import catalog, changes, migrate
from gstore.sql import tables as t
from gstore.sql.catalog import GraphRecord
from gstore.sql.lazy import sa, selects
from gstore.sql.reads import RevisionReader
from gstore.sql.session import Reads, Session
from gstore.sql.statements import Statement, Syntax, const

Ages = dict[Field, int]

_REVISIONS_BETWEEN_MARKS = 100
_EDITS_WORTH_A_MARK = 10  # among those revisions
_MOST_NEW_MARKS = 20  # which bounds what one commit has to do
_DELETE_THEM = Advice("delete the rows of the table `blame_marks`, which is only a cache")


class _Mark(NamedTuple):
    since: int  # of the version
    ages: str  # a JSON list, in the order of that version's fields


@Statement
def _mark(syntax: Syntax) -> sa.ClauseElement:
    mark = t.blame_marks.c
    return sa.select(mark.since, mark.ages).where(mark.body == selects.BODY, mark.node == sa.bindparam("node"))


def _read_mark(reads: Reads, body: int, node: int) -> _Mark | None:
    return next(starmap(_Mark, reads.rows(_mark, body=body, node=node)), None)


def of_nodes(reader: RevisionReader, body: int, ids: list[int]) -> dict[int, Ages]:
    """By id, for nodes that the reader's revision has."""
    has_marks = reader.database.format == migrate.CURRENT
    versions = changes.nodes_since(reader.reads, body, ids, reader.revision)
    return {row.id: _ages(reader.reads, body, row, since, use_mark=has_marks) for row, since in versions}


def _ages(reads: Reads, body: int, row: NodeRow, since: int, *, use_mark: bool) -> Ages:
    """Each field goes back for as long as its value stays the same."""
    earlier = changes.versions_before(reads, body, row.id, since)
    recent = list(islice(earlier, _EDITS_WORTH_A_MARK))
    may_have_mark = use_mark and len(recent) == _EDITS_WORTH_A_MARK
    mark = _read_mark(reads, body, row.id) if may_have_mark else None

    unbroken = fields_of(row)
    ages: Ages = {}
    for version in chain(recent, earlier):
        if version.until != since or not unbroken:
            break
        its_fields = fields_of(version.row)
        if not unbroken.items() <= its_fields.items():
            ages |= {field: since for field, value in unbroken.items() if its_fields.get(field) != value}
            unbroken = {field: value for field, value in unbroken.items() if field not in ages}
        since = version.since
        if mark and mark.since == since:
            with suppress(ValueError, TypeError):  # a damaged mark is passed over, and `verify` reports it
                marked = dict(zip(its_fields, json.loads(mark.ages), strict=True))
                return ages | {field: marked[field] for field in unbroken}
    return ages | dict.fromkeys(unbroken, since)


def _mark_for(reads: Reads, body: int, node: int, revision: int, *, use_mark: bool) -> _Mark | None:
    """None if the node is not in that revision."""
    for row, since in changes.nodes_since(reads, body, [node], revision):
        ages = _ages(reads, body, row, since, use_mark=use_mark)
        return _Mark(since, json.dumps([ages[field] for field in fields_of(row)]))
    return None


@Statement
def _often_edited(syntax: Syntax) -> sa.ClauseElement:
    node = t.nodes.c
    closed = sa.select(node.body, node.id).where(syntax.among(node.body, "bodies"), node.until > sa.bindparam("after"))
    often = closed.group_by(node.body, node.id).having(sa.func.count() >= const(_EDITS_WORTH_A_MARK))
    return often.order_by(sa.func.count().desc()).limit(const(_MOST_NEW_MARKS)).offset(const(0))


@Statement
def _delete(syntax: Syntax) -> sa.ClauseElement:
    return sa.delete(t.blame_marks.core).where(
        t.blame_marks.c.body == selects.BODY, t.blame_marks.c.node == sa.bindparam("node")
    )


def renew_marks(session: Session, graph: GraphRecord, head: int) -> None:
    """Call it for each new revision. Now and then it marks the nodes that were edited most of late."""
    if head % _REVISIONS_BETWEEN_MARKS:
        return
    bodies = list(catalog.body_ids(session, graph).values())
    for body, node in session.rows(_often_edited, bodies=bodies, after=head - _REVISIONS_BETWEEN_MARKS):
        mark = _mark_for(session, body, node, head, use_mark=True)
        if mark:
            session.write(_delete, body=body, node=node)
            session.insert_rows(t.blame_marks, [(body, node, *mark)])


@Statement
def _all(syntax: Syntax) -> sa.ClauseElement:
    return sa.select(t.blame_marks.core)


def mark_faults(session: Session) -> Iterator[Fault]:
    marks = session.rows(_all)
    if any(_mark_for(session, body, node, since, use_mark=False) != (since, ages) for body, node, since, ages in marks):
        yield Fault("altered", "what `blame` has noted was changed outside gstore", advice=_DELETE_THEM)
