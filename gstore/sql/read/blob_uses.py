"""Which revisions use which blobs, and so which blobs must stay whole."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from gstore.core.blobs import LEAST_ENCODED_BYTES
from gstore.sql import catalog, notes
from gstore.sql import tables as t
from gstore.sql.lazy import sa
from gstore.sql.session import Session
from gstore.sql.statements import Statement, Syntax, const
from gstore.tf.checkpoint import layout

Expired = Mapping[int, Sequence[int]]  # the expired revisions in rising order, by the id of their graph


class BlobUse(NamedTuple):
    """A blob that a graph uses from one revision up to another. `until` is 0 if the head uses it."""

    graph: int
    digest: str
    since: int
    until: int
    holds_weights: bool
    part: str = ""  # the key of the part, unless it is an attribute value

    def is_needed(self, expired: Expired) -> bool:
        """Return whether this use keeps the whole blob in the store."""
        if not self.holds_weights or not self.until:
            return True
        return count_among(expired.get(self.graph, ()), self.since, self.until) < self.until - self.since


def count_among(revisions: Sequence[int], since: int, until: int) -> int:
    """Return how many of some sorted revisions lie from `since` up to `until`."""
    return bisect_left(revisions, until) - bisect_left(revisions, since)


@Statement
def _in_parts(syntax: Syntax) -> sa.ClauseElement:
    """Select the graph, blob, lifetime and key of every version of every part."""
    part = t.parts.c
    return sa.select(t.bodies.c.graph, part.blob, part.since, part.until, part.key).where(t.bodies.c.id == part.body)


@Statement
def _large_values(syntax: Syntax) -> sa.ClauseElement:
    """Select the set and the blob of every large attribute value, and whether it is a tensor of many numbers."""
    value = t.attr_values.c
    size = sa.select(sa.func.max(t.blobs.c.size)).where(t.blobs.c.digest == value.blob).scalar_subquery()
    is_text = sa.func.substr(value.value, const(1), const(len("string"))) == sa.literal_column("'string'")
    is_tensor = (value.kind == sa.literal_column("'tensor'")) & ~is_text
    holds_weights = sa.case((is_tensor & (size > const(LEAST_ENCODED_BYTES)), const(1)), else_=const(0))
    return sa.select(value.attr_set, value.blob, holds_weights).where(value.blob != sa.literal_column("''"))


@Statement
def _lifetimes_of_sets(syntax: Syntax) -> sa.ClauseElement:
    """Select the set, the graph and the lifetime of the node versions that have an attribute set in `sets`."""
    node = t.nodes.c
    graph = sa.select(t.bodies.c.graph).where(t.bodies.c.id == node.body).scalar_subquery()
    return sa.select(node.attrs, graph, node.since, node.until).where(syntax.among(node.attrs, "sets")).distinct()


def blob_uses(session: Session) -> list[BlobUse]:
    """Return every use of a blob in the store. This scans all nodes, if any has a large attribute."""
    uses = [
        BlobUse(graph, digest, since, until, layout.holds_values(key), key)
        for graph, digest, since, until, key in session.rows(_in_parts)
    ]
    values: dict[int, list[tuple[str, int]]] = {}
    for attr_set, digest, holds_weights in session.rows(_large_values):
        values.setdefault(attr_set, []).append((digest, holds_weights))
    lifetimes = session.rows(_lifetimes_of_sets, sets=list(values)) if values else []
    for attr_set, graph, since, until in lifetimes:
        uses += [
            BlobUse(graph, digest, since, until, bool(holds_weights)) for digest, holds_weights in values[attr_set]
        ]
    return uses


def all_expired(session: Session) -> dict[int, list[int]]:
    """Return the expired revisions of each graph that has any."""
    found = {graph.id: notes.expired_revisions(session, graph) for graph in catalog.all_graphs(session)}
    return {graph: revisions for graph, revisions in found.items() if revisions}


def needed_digests(uses: Iterable[BlobUse], expired: Expired) -> set[str]:
    """Return the digests of the blobs that must stay whole."""
    return {use.digest for use in uses if use.is_needed(expired)}
