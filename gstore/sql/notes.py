"""Notes: what is recorded of a revision after its digest is fixed. They are added, and never changed or taken away.

A graph's row holds the sum of the hashes of its notes, so that `verify` finds one that was altered or deleted.
"""

from __future__ import annotations

from collections.abc import Iterable
from datetime import UTC, datetime
from itertools import starmap
from typing import NamedTuple

from gstore.core.errors import Advice, NotFoundError
from gstore.sql import catalog, digest
from gstore.sql import tables as t
from gstore.sql.catalog import GraphRecord
from gstore.sql.lazy import sa
from gstore.sql.session import Reads, Session
from gstore.sql.statements import Statement, Syntax

# The topics of notes.
METADATA = "metadata"  # a key and its value, whose type is the note's `kind`
EXPIRY = "expiry"  # the revision has lost the values of its tensors. The value says what was kept.
RENAME = "rename"  # the graph was renamed from the key to the value, while the revision was its head

_HASH_RANGE = 2**256


class Note(NamedTuple):
    """A row of `notes`, without its graph. Notes sort by topic, revision, key and then time."""

    topic: str
    revision: int
    key: str
    time: int
    author: str
    kind: str
    value: str


def now() -> int:
    """Return the present time as a note stores it."""
    return catalog.microseconds(datetime.now(UTC))


def _query() -> sa.Select[tuple[object, ...]]:
    """Return a query for the fields of `Note`, in the graph `graph`."""
    return sa.select(*(t.notes.c[field] for field in Note._fields)).where(t.notes.c.graph == sa.bindparam("graph"))


@Statement
def _notes(syntax: Syntax, of_some_revisions: bool) -> sa.ClauseElement:
    """Select a graph's notes on a topic: all of them, or those of the revisions in `revisions`."""
    query = _query().where(t.notes.c.topic == sa.bindparam("topic"))
    return query.where(syntax.among(t.notes.c.revision, "revisions")) if of_some_revisions else query


@Statement
def _all_notes(syntax: Syntax) -> sa.ClauseElement:
    """Select all notes of a graph."""
    return _query()


def read(reads: Reads, graph: GraphRecord, topic: str, revisions: list[int] | None = None) -> list[Note]:
    """Return a graph's notes on a topic, sorted. With `revisions`, return only those of these revisions."""
    if revisions is None:
        rows = reads.rows(_notes(False), graph=graph.id, topic=topic)
    else:
        rows = reads.rows(_notes(True), graph=graph.id, topic=topic, revisions=revisions) if revisions else []
    return sorted(starmap(Note, rows))


def read_all(reads: Reads, graph: GraphRecord) -> list[Note]:
    """Return a graph's notes on every topic, in no fixed order."""
    return list(starmap(Note, reads.rows(_all_notes, graph=graph.id)))


def expired_revisions(reads: Reads, graph: GraphRecord) -> list[int]:
    """Return the numbers of a graph's expired revisions, in rising order."""
    return list(dict.fromkeys(note.revision for note in read(reads, graph, EXPIRY)))


def refuse_expired(reads: Reads, graph: GraphRecord, revision: int) -> None:
    """Raise NotFoundError if a revision has expired."""
    for note in read(reads, graph, EXPIRY, [revision]):
        when = f"{catalog.as_datetime(note.time):%Y-%m-%d}"
        problem = f"{graph.name}@{revision} has lost the values of its tensors: {note.author} expired it on {when}"
        raise NotFoundError.of("expired", problem, advice=Advice("use a later revision, or a backup from before then"))


def former_names(reads: Reads, graph: GraphRecord) -> list[str]:
    """Return the names that a graph had before, the latest first."""
    renamings = sorted(read(reads, graph, RENAME), key=lambda note: note.time, reverse=True)
    return [note.key for note in renamings]


@Statement
def _checksum(syntax: Syntax) -> sa.ClauseElement:
    """Select the checksum of a graph's notes, as its row has it."""
    return sa.select(t.graphs.c.notes_seal).where(t.graphs.c.id == sa.bindparam("graph"))


@Statement
def _set_checksum(syntax: Syntax) -> sa.ClauseElement:
    """Update the checksum of a graph's notes."""
    change = sa.update(t.graphs.core).where(t.graphs.c.id == sa.bindparam("graph"))
    return change.values(notes_seal=sa.bindparam("checksum"))


@Statement
def _delete(syntax: Syntax) -> sa.ClauseElement:
    """Delete all notes of a graph."""
    return sa.delete(t.notes.core).where(t.notes.c.graph == sa.bindparam("graph"))


def _checksum_with(checksum: str, notes: Iterable[Note]) -> str:
    """Return a checksum with more notes added to it. That of no notes is empty."""
    try:
        total = int(checksum or "0", 16)
    except (TypeError, ValueError):  # it was altered, and stays wrong
        return checksum
    total += sum(int(digest.hash_values(*note), 16) for note in notes)
    return f"{total % _HASH_RANGE:064x}" if total else ""


def match_checksum(reads: Reads, graph: GraphRecord, notes: list[Note]) -> bool:
    """Return whether these are all of a graph's notes, as gstore wrote them."""
    return reads.rows(_checksum, graph=graph.id) == [(_checksum_with("", notes),)]


def add(session: Session, graph: GraphRecord, notes: list[Note]) -> None:
    """Add notes to a graph whose write lock the session holds."""
    if notes:
        session.insert_rows(t.notes, [(graph.id, *note) for note in notes])
        [(checksum,)] = session.rows(_checksum, graph=graph.id)
        session.write(_set_checksum, graph=graph.id, checksum=_checksum_with(checksum, notes))


def delete_all(session: Session, graph: GraphRecord) -> None:
    """Delete the notes of a graph that is being dropped."""
    session.write(_delete, graph=graph.id)
    session.write(_set_checksum, graph=graph.id, checksum="")
