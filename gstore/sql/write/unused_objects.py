"""Deleting the objects that no chunk has used for a grace period.

The period starts when a collection finds an object unused. Its age does not count: yesterday's backup needs a year-old
object whose graph was dropped today.
"""

from __future__ import annotations

from datetime import timedelta

import sqlalchemy as sa

from gstore.core.errors import Advice
from gstore.core.reporting import report, size_text, warn, warning
from gstore.sql import notes
from gstore.sql import tables as t
from gstore.sql.blobs import parallel
from gstore.sql.database import Database
from gstore.sql.objects.object_store import ObjectStore
from gstore.sql.read.scans import scan
from gstore.sql.session import Reads
from gstore.sql.statements import Statement, Syntax
from gstore.sql.write import garbage


@Statement
def _used_among(syntax: Syntax) -> sa.ClauseElement:
    """Select those of the objects in `names` that a chunk uses."""
    name = t.tensor_chunks.c.object
    return sa.select(name).where(syntax.among(name, "names"), name != sa.literal_column("''"))


@Statement
def _forget(syntax: Syntax) -> sa.ClauseElement:
    """Delete the records of the objects in `names`."""
    return sa.delete(t.unused_objects.core).where(syntax.among(t.unused_objects.c.name, "names"))


def collect(database: Database, objects: ObjectStore, grace: timedelta, is_only_copy: bool) -> int:
    """Note the objects that are unused, delete those that have been so for `grace`, and return their size.

    Unless `is_only_copy`, an object stays if another copy of the database wrote it, since that one may use it.
    """
    report("Listing objects")
    sizes = {name: listing[name] for listing in objects.listings() for name in _unused(database, list(listing))}
    unused_since = _note_unused(database, list(sizes))
    cutoff = notes.now() - grace // timedelta(microseconds=1)
    due = [name for name, since in unused_since.items() if since <= cutoff]
    deleted = [name for name in due if is_only_copy or objects.is_own(name)]
    deletions = parallel.in_parallel(objects.delete, deleted, size_of=lambda name: 0, uses_objects=True)
    for done, _ in enumerate(deletions):
        report("Deleting objects", done, len(deleted))

    freed = sum(map(sizes.__getitem__, deleted))
    if len(deleted) < len(due):
        _warn_of_other_copies(sum(map(sizes.__getitem__, due)) - freed)
    return freed


def _unused(reads: Reads, names: list[str]) -> list[str]:
    """Return those of some objects that no chunk uses."""
    used = {name for (name,) in reads.rows(_used_among, names=names)} if names else set()
    return [name for name in names if name not in used]


def _note_unused(database: Database, candidates: list[str]) -> dict[str, int]:
    """Record which of some listed objects are unused, and return since when each is known to be.

    This keeps all writers out. So an object that was listed before is either committed, or never will be.
    """
    with garbage.without_other_writers(database, database.options.timeout) as session:
        known: dict[str, int] = dict(scan(session, t.unused_objects))
        now = notes.now()
        unused_since = {name: known.get(name, now) for name in _unused(session, candidates)}
        session.insert_rows(t.unused_objects, [row for row in unused_since.items() if row[0] not in known])
        if gone := list(known.keys() - unused_since.keys()):
            session.write(_forget, names=gone)
    return unused_since


def _warn_of_other_copies(size: int) -> None:
    """Warn that unused objects stay, since another copy of the database wrote them."""
    problem = (
        f"{size_text(size)} of unused weights stay, since they were written before this database was restored or moved,"
        " or by a copy of it"
    )
    advice = Advice(
        "if no other copy is in use, pass only_copy=True", "if no other copy is in use, run `gstore gc --only-copy`"
    )
    warn(warning("other_copy", problem, advice=advice))
