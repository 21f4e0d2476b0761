"""Storing anew, encoded, the tensors that an older release stored plain. Only encoded ones can be freed by expiry.

Each revision takes a transaction of its own, so the work can be stopped at any moment. The plain rows stay until the
next garbage collection.
"""

from __future__ import annotations

import tempfile
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

import sqlalchemy as sa

from gstore.core.blobs import LEAST_ENCODED_BYTES, Blobs
from gstore.core.errors import Error, StoreError
from gstore.core.reporting import report
from gstore.core.rows import MAIN
from gstore.sql import catalog
from gstore.sql import tables as t
from gstore.sql.blobs import blob_reads, segments
from gstore.sql.catalog import GraphRecord
from gstore.sql.database import Database
from gstore.sql.read.blob_uses import BlobUse, blob_uses
from gstore.sql.read.revision_reader import RevisionReader, delta_between
from gstore.sql.statements import Statement, Syntax, const
from gstore.sql.write import new_blobs
from gstore.sql.write.garbage import COLLECTION_LOCK


@Statement
def _plain_digests(syntax: Syntax) -> sa.ClauseElement:
    """Select the digests of the blobs of some size that are plain, or have a segment of some size in a plain blob."""
    blob, piece = t.blobs.c, t.blob_pieces.c
    is_large_and_plain = (blob.state == const(t.PLAIN)) & (blob.size >= const(LEAST_ENCODED_BYTES))
    containers = sa.select(blob.id).where(is_large_and_plain).correlate(None)
    with_plain_segment = sa.select(piece.blob).where(piece.holder.in_(containers))
    return sa.select(blob.digest).where(is_large_and_plain | blob.id.in_(with_plain_segment))


def encode_all(database: Database) -> None:
    """Encode the plain tensors of every revision, oldest first, so that later ones can be stored as differences."""
    with database.reading() as session:
        session.prepare_for_scans()
        plain = {digest for (digest,) in session.rows(_plain_digests)}
        uses = [use for use in blob_uses(session) if use.holds_weights and use.digest in plain] if plain else []
        graphs = {graph.id: graph for graph in catalog.all_graphs(session)}
    first_uses = {use.digest: use for use in sorted(uses, key=_place, reverse=True)}
    by_revision = defaultdict(list)
    for use in sorted(first_uses.values(), key=_place):
        by_revision[_place(use)].append(use)
    for done, ((graph, revision), its_uses) in enumerate(by_revision.items()):
        report("Encoding older tensors", done, len(by_revision))
        try:
            _encode_revision(database, graphs[graph], revision, its_uses)
        except Error as error:
            if error.kind not in ("dropped", "expired", "damaged"):  # `verify` reports damage, which stays as it is
                raise


def _place(use: BlobUse) -> tuple[int, int]:
    """Return the graph and the revision in which a use begins."""
    return use.graph, use.since


def _encode_revision(database: Database, graph: GraphRecord, revision: int, uses: list[BlobUse]) -> None:
    """Store anew those of the blobs that a revision has brought in which hold tensors."""
    reader = RevisionReader(database, graph, graph.first_revision_ref).at(revision)
    before = reader.at(revision - 1) if revision > 1 else None
    parts = {use.part: use.digest for use in uses if use.part}
    values = _values_brought_in(reader, before) if len(parts) < len(uses) else []
    with tempfile.TemporaryDirectory(prefix="gstore-") as folder:
        pending = _copied_to_files(database, (use.digest for use in uses), Path(folder))
        spans = new_blobs.tensor_spans(new_blobs.NewBlobs(parts, values, reader, before), pending, set(pending))
        if spans:
            with database.transaction(COLLECTION_LOCK, reader.revision_ref) as session:
                segments.write_segmented(session, spans, pending, least_state=t.CURRENT)


def _values_brought_in(reader: RevisionReader, before: RevisionReader | None) -> list[new_blobs.NewValue]:
    """Return the large attribute values that a revision gave to nodes."""
    if before:
        return new_blobs.values_set_by(delta_between(before, reader))
    bodies = (reader.body(name).columns() for name in (MAIN, *reader.functions()))
    return new_blobs.values_in(data for columns in bodies for data in columns.attrs.in_use())


def _copied_to_files(database: Database, digests: Iterable[str], folder: Path) -> Blobs:
    """Copy blobs to files in a folder, and return them by the digests of what was read. So a damaged one is absent."""
    pending = Blobs()
    for number, digest in enumerate(digests):
        path = folder / str(number)
        try:
            with path.open("wb") as file:
                file.writelines(blob_reads.chunks(database, digest))
        except OSError as error:
            problem = f"encoding older tensors needs room in {str(folder.parent)!r}: {error.strerror}"
            raise StoreError.of("full", problem) from None
        pending.add(path)
    return pending
