"""Reading the snapshot of a large body: its columns at one revision, packed.

A snapshot is a cache of the rows. A reader patches it with the changes since, or reads the rows if there are many.
"""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, NamedTuple

from gstore.sql import tables as t
from gstore.sql.lazy import sa
from gstore.sql.session import Reads
from gstore.sql.statements import Statement, Syntax

if TYPE_CHECKING:
    from gstore.core.packing import Sections

_LEAST_NODES = 20_000
_SHARE_WORTH_PATCHING = 0.05  # of a body's nodes, in rows that have changed
_ROWS_ALWAYS_PATCHED = 1000


class Snapshot(NamedTuple):
    """A body's packed columns, and the revision that they are of."""

    revision: int
    digest: str  # of that revision
    sections: Sections
    is_of_one_revision: bool  # whether every section says the same of its revision


def is_worthwhile(nodes: int) -> bool:
    """Return whether a body with this many nodes is large enough for a snapshot.

    Tests set the environment variable, to have a snapshot of every body or of none.
    """
    return nodes >= int(os.environ.get("GSTORE_TEST_SNAPSHOT_NODES", _LEAST_NODES))


def is_worth_patching(changed_rows: int, nodes: int) -> bool:
    """Return whether so few rows have changed that patching a body's columns is quicker than reading its rows."""
    return changed_rows <= max(nodes * _SHARE_WORTH_PATCHING, _ROWS_ALWAYS_PATCHED)


@Statement
def _sections(syntax: Syntax) -> sa.ClauseElement:
    """Select each section of a body's snapshot, with the snapshot's revision and digest."""
    row = t.snapshots.c
    return sa.select(row.revision, row.digest, row.section, row.data).where(row.body == sa.bindparam("body"))


def read_snapshot(reads: Reads, body: int) -> Snapshot | None:
    """Return a body's snapshot, or None if it has none."""
    rows = reads.rows(_sections, body=body)
    if not rows:
        return None
    revision, digest, *_ = rows[0]
    is_of_one_revision = all((row[0], row[1]) == (revision, digest) for row in rows)
    return Snapshot(revision, digest, {section: data for *_, section, data in rows}, is_of_one_revision)


@Statement
def _revision(syntax: Syntax) -> sa.ClauseElement:
    """Select the revision of a body's snapshot, or NULL if it has none."""
    return sa.select(sa.func.max(t.snapshots.c.revision)).where(t.snapshots.c.body == sa.bindparam("body"))


def snapshot_revision(reads: Reads, body: int) -> int | None:
    """Return the revision of a body's snapshot without reading its data, or None if it has no snapshot."""
    [(revision,)] = reads.rows(_revision, body=body)
    return None if revision is None else int(revision)
