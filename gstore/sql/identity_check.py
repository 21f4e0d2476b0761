"""The guard, by which every read and transaction proves that it has the history that it expects.

Ids and revision numbers mean something only within one history. A file can be replaced, a backup restored, and a
standby can lag or be promoted.
"""

from __future__ import annotations

from typing import Any, NamedTuple

from gstore.core.errors import Advice, Error, NotFoundError, StoreError
from gstore.sql import tables as t
from gstore.sql.lazy import sa
from gstore.sql.session import Reads
from gstore.sql.statements import Statement, Syntax


class RevisionRef(NamedTuple):
    """A revision that a reader relies on. Its digest stands for the graph's whole history up to it."""

    graph_id: int
    graph_name: str
    revision: int
    digest: str


class SeenIdentity(NamedTuple):
    """What the probe found: the store's identity, and the digest of the anchor's revision."""

    identity: str | None
    digest: str | None


@Statement
def identities(syntax: Syntax) -> sa.ClauseElement:
    return sa.select(t.store_identity.c.identity)


@Statement
def probe(syntax: Syntax) -> sa.ClauseElement:
    """One row, with the fields of Seen."""
    log = t.revisions.c
    identity = sa.select(t.store_identity.c.identity).scalar_subquery()
    digest = sa.select(log.digest).where(
        log.graph == sa.bindparam("anchor_graph"), log.number == sa.bindparam("anchor_number")
    )
    return sa.select(identity, digest.scalar_subquery())


def parameters(revision_ref: RevisionRef | None) -> dict[str, Any]:
    """The probe's parameters, and the digest that it should find. With no anchor they name no revision."""
    if revision_ref is None:
        return {"anchor_graph": 0, "anchor_number": 0, "anchor_digest": None}
    return {
        "anchor_graph": revision_ref.graph_id,
        "anchor_number": revision_ref.revision,
        "anchor_digest": revision_ref.digest,
    }


@Statement
def _graph_state(syntax: Syntax) -> sa.ClauseElement:
    return sa.select(t.graphs.c.state).where(t.graphs.c.id == sa.bindparam("graph"))


def why_absent(reads: Reads, revision_ref: RevisionRef) -> Error:
    """The error for an anchor that the probe did not find."""
    states = reads.rows(_graph_state, graph=revision_ref.graph_id)
    if any(state != t.LIVE for (state,) in states):
        return dropped(revision_ref.graph_name)
    return lost_revision(revision_ref.graph_name, revision_ref.revision)


def dropped(name: str) -> NotFoundError:
    return NotFoundError.of("dropped", f"the graph {name!r} was dropped")


def lost_revision(name: str, revision: int) -> StoreError:
    problem = f"the store does not have revision {revision} of {name!r} as it was when it was first read"
    advice = Advice(
        "a standby that lags will have it soon, but after a failover or a restore it is lost,"
        " so look the graph up again"
    )
    return StoreError.of("lost_revision", problem, advice=advice)
