"""Collecting garbage: the shared rows that nothing uses, and the tensors that only expired revisions use."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

import sqlalchemy as sa

from gstore.core.errors import Advice, StoreError
from gstore.sql import catalog
from gstore.sql import tables as t
from gstore.sql.blobs.blob_reads import NO_CONTAINER
from gstore.sql.blobs.tensor_chunks import NO_CHUNK
from gstore.sql.catalog import GraphRecord
from gstore.sql.database import Database
from gstore.sql.read import blob_uses
from gstore.sql.session import Session
from gstore.sql.statements import Statement, Syntax, const
from gstore.sql.tables import Table

COLLECTION_LOCK = "@sweep"  # what garbage collection locks in place of a graph

_blob, _piece, _link, _chunk = t.blobs.c, t.blob_pieces.c, t.blob_chunks.c, t.tensor_chunks.c
_twin = t.blobs.core.alias("twin").c

_UNREFERENCED_DIGESTS = sa.except_(sa.select(_blob.digest), sa.select(t.parts.c.blob), sa.select(t.attr_values.c.blob))
_IS_BETTER_TWIN = _twin.digest == _blob.digest, sa.tuple_(_twin.state, _twin.id) > sa.tuple_(_blob.state, _blob.id)
# The blobs that nothing names, and those that a reader passes over for another with the same digest.
_UNREAD_BLOBS = sa.select(_blob.id).where(_blob.digest.in_(_UNREFERENCED_DIGESTS) | sa.exists().where(*_IS_BETTER_TWIN))
_LINKED_CHUNKS = sa.select(_link.encoded)
_BASES_IN_USE = sa.select(_chunk.base).where(_chunk.id.in_(_LINKED_CHUNKS))
_ENCODED_BLOBS = sa.select(_link.blob).where(_link.encoded != const(NO_CHUNK))

# The shared rows that nothing uses, by the first column of their keys. Deleting in this order leaves none behind.
_UNUSED: dict[Table, sa.SelectBase] = {
    t.attr_sets: sa.except_(sa.select(t.attr_sets.c.id), sa.select(t.nodes.c.attrs)),
    t.attr_values: sa.except_(sa.select(t.attr_values.c.attr_set), sa.select(t.attr_sets.c.id)),
    t.blob_pieces: _UNREAD_BLOBS,
    t.blobs: sa.except_(_UNREAD_BLOBS, sa.select(_piece.holder)),
    t.blob_chunks: sa.except_(sa.select(_link.blob), sa.select(_blob.id).where(_blob.state != const(t.FREED))),
    t.tensor_chunks: sa.except_(sa.select(_chunk.id), _LINKED_CHUNKS, _BASES_IN_USE),
}
_BLOB_TABLES = (t.blob_pieces, t.blobs, t.blob_chunks, t.tensor_chunks)


@Statement
def _delete_unused(syntax: Syntax, table: Table) -> sa.ClauseElement:
    """Delete the rows of a shared table that nothing uses."""
    return sa.delete(table.core).where(table.c[table.primary_key[0]].in_(_UNUSED[table]))


@Statement
def _mark_freed(syntax: Syntax, is_segmented: bool) -> sa.ClauseElement:
    """Mark the blobs in `digests` as freed that have encoded segments, or else encoded chunks that hold no segment.

    A blob with a segment from before the encoding waits until it is stored anew.
    """
    if is_segmented:
        plain_blobs = sa.select(_twin.id).where(_twin.state == const(t.PLAIN))
        encoded, plain = (
            sa.select(_piece.blob).where(_piece.holder.in_(each)) for each in (_ENCODED_BLOBS, plain_blobs)
        )
        freeable = sa.except_(encoded, plain)
    else:
        freeable = sa.except_(_ENCODED_BLOBS, sa.select(_piece.holder))
    change = sa.update(t.blobs.core).where(syntax.among(_blob.digest, "digests"), _blob.id.in_(freeable))
    return change.values(state=const(t.FREED))


@Statement
def _release_containers(syntax: Syntax) -> sa.ClauseElement:
    """Take the containers from the encoded segments of all freed blobs."""
    freed = sa.select(_blob.id).where(_blob.state == const(t.FREED))
    change = sa.update(t.blob_pieces.core).where(_piece.blob.in_(freed), _piece.holder.in_(_ENCODED_BLOBS))
    return change.values(holder=const(NO_CONTAINER))


@Statement
def _uncollected_graphs(syntax: Syntax) -> sa.ClauseElement:
    """Select the dropped graphs whose garbage has not been collected yet."""
    graph = t.graphs.c
    return sa.select(graph.id, graph.name, graph.main, graph.origin).where(graph.state == const(t.DROPPED))


def collect(database: Database, patience: float) -> None:
    """Delete all that nothing needs, in one transaction. Raise StoreError if writers keep that from happening.

    A mutation that was open during a drop may have taken values from the dropped graph, without their bytes. So this
    first waits for the open mutations to end, for up to `patience` seconds.
    """
    database.refuse_own_mutations()
    dropped = set(database.rows(_uncollected_graphs))
    database.outlast_mutations((graph.name for graph in catalog.all_graphs(database)), patience)
    with without_other_writers(database, patience) as session:
        uncollected = session.rows(_uncollected_graphs)
        has_later_drop = not dropped.issuperset(uncollected)
        if not has_later_drop:
            _sweep(session)
            for row in uncollected:
                catalog.write_state(session, GraphRecord(*row), t.COLLECTED, {})
    if has_later_drop:
        collect(database, patience)


@contextmanager
def without_other_writers(database: Database, patience: float) -> Iterator[Session]:
    """Give a transaction during which nobody else writes. Raise StoreError if that takes over `patience` seconds."""
    with database.transaction(COLLECTION_LOCK) as session:
        if not session.exclude_other_writers(patience):
            problem = f"other writers were at work for all of {patience:g} s, so nothing was freed"
            raise StoreError.of("busy", problem, advice=Advice("try again"))
        yield session


def _sweep(session: Session) -> None:
    """Delete the unused shared rows, and then the tensors of the blobs that only expired revisions use."""
    session.prepare_for_scans()
    for table in _UNUSED:
        session.write(_delete_unused(table))
    expired = blob_uses.all_expired(session)
    uses = blob_uses.blob_uses(session) if expired else []
    unneeded = list({use.digest for use in uses} - blob_uses.needed_digests(uses, expired))
    if unneeded:
        session.write(_mark_freed(True), digests=unneeded)
        session.write(_release_containers)
        session.write(_mark_freed(False), digests=unneeded)
        for table in _BLOB_TABLES:
            session.write(_delete_unused(table))
