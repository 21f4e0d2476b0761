"""Storing the blobs of a checkpoint as pieces, so that the store holds each tensor once.

A new piece gets a blob of its own to hold it.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from gstore.core.blobs import Blobs, Segment
from gstore.core.reader import GraphReader
from gstore.sql.blobs import interning
from gstore.sql.lazy import sa
from gstore.sql.session import Session
from gstore.sql.statements import Statement, Syntax
from gstore.sql.tables import blob_pieces, blobs
from gstore.tf.checkpoint import layout, segment_boundaries


class _Place(NamedTuple):
    holder: int
    start: int


@Statement
def _place_of(syntax: Syntax) -> sa.ClauseElement:
    piece = blob_pieces.c
    return (
        sa.select(piece.digest, piece.holder, piece.holder_start)
        .where(syntax.among(piece.digest, "digests"))
        .distinct()
    )


def write_checkpoint(session: Session, changes: Mapping[str, str], pending: Blobs, graph: GraphReader) -> None:
    """Store the shards and tensors among `changes`, which are the digests of the parts that `graph` has anew."""
    changed = [digest for key, digest in changes.items() if layout.is_of_checkpoint(key) and digest in pending]
    absent = interning.absent_blobs(session, changed)
    if not absent:
        return
    new_values = segment_boundaries.of_new_values(graph)
    has_new_files = any(digest not in new_values for digest in absent)
    all_cuts = new_values | (segment_boundaries.of_shards(graph) if has_new_files else {})
    cut = {digest: pending.cut(digest, all_cuts[digest]) for digest in absent if digest in all_cuts}
    write_pieces(session, cut)


def write_pieces(session: Session, cut: Mapping[str, Mapping[Segment, Iterable[bytes]]]) -> None:
    """Store blobs, which are given by digest as their pieces. The bytes of one that the store has are never read."""
    contents = {piece: chunks for pieces in cut.values() for piece, chunks in pieces.items()}
    places = _place(session, contents)
    ids = session.new_ids(blobs, len(cut))
    sizes = [sum(piece.size for piece in pieces) for pieces in cut.values()]
    session.insert(blobs, {"id": ids, "digest": list(cut), "size": sizes})
    for number, pieces in zip(ids, cut.values(), strict=True):
        session.insert_rows(blob_pieces, [(number, *piece, *places[piece.digest]) for piece in pieces])


def _place(session: Session, pieces: Mapping[Segment, Iterable[bytes]]) -> dict[str, _Place]:
    """Find where the store holds each piece, by digest, and write those that it lacks."""
    found = session.rows(_place_of, digests=list({piece.digest for piece in pieces}))
    places = {digest: _Place(holder, start) for digest, holder, start in found}
    lacking = {piece.digest: chunks for piece, chunks in pieces.items() if piece.digest not in places}
    holders = interning.insert_blobs(session, lacking)
    return places | {digest: _Place(holder, 0) for digest, holder in zip(lacking, holders, strict=True)}
