"""The identity check, by which every read and transaction proves that it sees the store and history that it expects.

Ids and revision numbers mean something only within one history. A file can be replaced, a backup restored, and a
standby can lag or be promoted.
"""

from __future__ import annotations

from typing import Any, NamedTuple

from gstore.core.errors import Advice, Error, NotFoundError, StoreError
from gstore.sql import tables as t
from gstore.sql.lazy import sa
from gstore.sql.statements import Expression, Statement, Syntax, const


class RevisionRef(NamedTuple):
    """A reference to a revision that a reader relies on. Its digest stands for the graph's whole history up to it."""

    graph_id: int
    graph_name: str
    revision: int
    digest: str


class SeenIdentity(NamedTuple):
    """What the identity check found: the store's identity, and the digest of the referenced revision."""

    identity: str | None
    digest: str | None


class SeenHead(NamedTuple):
    """What a writer's identity check found: the fields of `SeenIdentity`, and the head of the referenced graph.

    The head's fields are None if that graph is not live.
    """

    identity: str | None
    digest: str | None
    graph_name: str | None
    head_number: int | None
    head_time: int | None
    head_digest: str | None


@Statement
def identities(syntax: Syntax) -> sa.ClauseElement:
    """Select every row of the store's identity, with where its weights are. A sound store has exactly one."""
    return sa.select(t.store_identity.core)


@Statement
def set_weights(syntax: Syntax) -> sa.ClauseElement:
    """Record that the store keeps its weights at `location`."""
    return sa.update(t.store_identity.core).values(weights=sa.bindparam("location"))


def _identity_columns() -> list[Expression]:
    """Return the subqueries that give the fields of `SeenIdentity`."""
    log = t.revisions.c
    identity = sa.select(t.store_identity.c.identity).scalar_subquery()
    digest = sa.select(log.digest).where(
        log.graph == sa.bindparam("expected_graph"), log.number == sa.bindparam("expected_number")
    )
    return [identity, digest.scalar_subquery()]


@Statement
def identity_and_digest(syntax: Syntax) -> sa.ClauseElement:
    """Select one row with the fields of `SeenIdentity`."""
    return sa.select(*_identity_columns())


@Statement
def identity_and_head(syntax: Syntax) -> sa.ClauseElement:
    """Select one row with the fields of `SeenHead`."""
    graph, head = t.graphs.c, t.revisions.core.alias("head")
    is_this_graph = graph.id == sa.bindparam("expected_graph"), graph.state == const(t.LIVE)
    number = sa.select(graph.head).where(*is_this_graph).scalar_subquery()
    name = sa.select(graph.name).where(*is_this_graph).scalar_subquery()
    is_head = sa.and_(head.c.graph == sa.bindparam("expected_graph"), head.c.number == number)
    one_row = sa.select(const(1).label("one")).subquery()
    query = sa.select(*_identity_columns(), name, head.c.number, head.c.time, head.c.digest)
    return query.select_from(one_row.outerjoin(head, is_head))


def parameters(revision_ref: RevisionRef | None) -> dict[str, Any]:
    """Return the parameters of the identity check, and the digest that it should find.

    Without a reference, they name no revision.
    """
    if revision_ref is None:
        return {"expected_graph": 0, "expected_number": 0, "expected_digest": None}
    return {
        "expected_graph": revision_ref.graph_id,
        "expected_number": revision_ref.revision,
        "expected_digest": revision_ref.digest,
    }


@Statement
def graph_state(syntax: Syntax) -> sa.ClauseElement:
    """Select whether a graph is live, dropped or collected."""
    return sa.select(t.graphs.c.state).where(t.graphs.c.id == sa.bindparam("graph"))


def missing_revision_error(revision_ref: RevisionRef, states: list[int]) -> Error:
    """Return the error for a revision that the check did not find: its graph was dropped, or it was lost.

    `states` is what `graph_state` selects for its graph.
    """
    if any(state != t.LIVE for state in states):
        return dropped(revision_ref.graph_name)
    return lost_revision(revision_ref.graph_name, revision_ref.revision)


def dropped(name: str) -> NotFoundError:
    """Return the error for a graph that was dropped."""
    return NotFoundError.of("dropped", f"the graph {name!r} was dropped")


def renamed(old: str, new: str) -> NotFoundError:
    """Return the error for writing to a graph by a name that it no longer has."""
    advice = Advice(f"look it up again, as store[{new!r}]", "use that name")
    return NotFoundError.of("renamed", f"the graph {old!r} was renamed to {new!r}", advice=advice)


def lost_revision(name: str, revision: int) -> StoreError:
    """Return the error for a revision that was read once, and that the store does not have now."""
    problem = f"the store does not have revision {revision} of {name!r} as it was when it was first read"
    advice = Advice(
        "a standby that lags will have it soon, but after a failover or a restore it is lost,"
        " so look the graph up again"
    )
    return StoreError.of("lost_revision", problem, advice=advice)
