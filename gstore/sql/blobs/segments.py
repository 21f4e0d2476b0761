"""Storing the blobs of a checkpoint as segments, so that the store holds each tensor once.

A new segment gets a container blob of its own.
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


class _Location(NamedTuple):
    """Where a segment's bytes are stored: a container blob, and an offset in it."""

    container: int  # the id of the blob whose chunks hold the bytes
    start: int


@Statement
def _locations(syntax: Syntax) -> sa.ClauseElement:
    """Select the digest, container and offset of each stored segment whose digest is in `digests`."""
    segment = blob_pieces.c
    query = sa.select(segment.digest, segment.holder, segment.holder_start)
    return query.where(syntax.among(segment.digest, "digests")).distinct()


def write_checkpoint(session: Session, changes: Mapping[str, str], pending: Blobs, graph: GraphReader) -> None:
    """Store the new shards and tensors of a checkpoint as segments.

    `changes` has the digest of each part that is new in `graph`, by key.
    """
    changed = [digest for key, digest in changes.items() if layout.is_of_checkpoint(key) and digest in pending]
    absent = interning.absent_blobs(session, changed)
    if not absent:
        return
    new_values = segment_boundaries.of_new_values(graph)
    has_new_files = any(digest not in new_values for digest in absent)
    shards = segment_boundaries.of_shards(graph) if has_new_files else {}
    boundaries = new_values | shards
    segmented = {digest: pending.split(digest, boundaries[digest]) for digest in absent if digest in boundaries}
    write_segmented(session, segmented)


def write_segmented(session: Session, segmented: Mapping[str, Mapping[Segment, Iterable[bytes]]]) -> None:
    """Store blobs that are given by digest, each as its segments with their bytes.

    The bytes of a segment that the store already has are never read.
    """
    contents = {segment: chunks for segments in segmented.values() for segment, chunks in segments.items()}
    locations = _locate_or_insert(session, contents)
    ids = session.new_ids(blobs, len(segmented))
    sizes = [sum(segment.size for segment in segments) for segments in segmented.values()]
    session.insert(blobs, {"id": ids, "digest": list(segmented), "size": sizes})
    for blob_id, segments in zip(ids, segmented.values(), strict=True):
        session.insert_rows(blob_pieces, [(blob_id, *segment, *locations[segment.digest]) for segment in segments])


def _locate_or_insert(session: Session, contents: Mapping[Segment, Iterable[bytes]]) -> dict[str, _Location]:
    """Return the location of each segment by digest, after inserting a container for each that the store lacks."""
    found = session.rows(_locations, digests=list({segment.digest for segment in contents}))
    locations = {digest: _Location(container, start) for digest, container, start in found}
    absent = {segment.digest: chunks for segment, chunks in contents.items() if segment.digest not in locations}
    containers = interning.insert_blobs(session, absent)
    return locations | {digest: _Location(container, 0) for digest, container in zip(absent, containers, strict=True)}
