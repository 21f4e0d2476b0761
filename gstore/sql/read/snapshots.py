"""The snapshot of a large body: its columns at one revision, packed.

It is a cache of the rows. A reader patches it with what has changed since, or reads the rows if that is much.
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
    revision: int
    digest: str  # of that revision
    sections: Sections


def is_worthwhile(nodes: int) -> bool:
    """Tests set the variable, to have a snapshot of every body or of none."""
    return nodes >= int(os.environ.get("GSTORE_TEST_SNAPSHOT_NODES", _LEAST_NODES))


def is_worth_patching(changed_rows: int, nodes: int) -> bool:
    return changed_rows <= max(nodes * _SHARE_WORTH_PATCHING, _ROWS_ALWAYS_PATCHED)


@Statement
def _sections(syntax: Syntax) -> sa.ClauseElement:
    row = t.snapshots.c
    return sa.select(row.revision, row.digest, row.section, row.data).where(row.body == sa.bindparam("body"))


def read_snapshot(reads: Reads, body: int) -> Snapshot | None:
    rows = reads.rows(_sections, body=body)
    if not rows:
        return None
    revision, digest, *_ = rows[0]
    return Snapshot(revision, digest, {section: data for *_, section, data in rows})


@Statement
def _revision(syntax: Syntax) -> sa.ClauseElement:
    return sa.select(sa.func.max(t.snapshots.c.revision)).where(t.snapshots.c.body == sa.bindparam("body"))


def snapshot_revision(reads: Reads, body: int) -> int | None:
    [(revision,)] = reads.rows(_revision, body=body)
    return None if revision is None else int(revision)
