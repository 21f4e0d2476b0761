"""Inserting blobs: in plain chunks, in encoded chunks, or as segments that other blobs contain.

A writer looks a blob up and inserts it if it is absent. Two writers that race both insert it, which is harmless.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from gstore.core.blobs import CHUNK_BYTES, Blobs
from gstore.core.errors import NotFoundError
from gstore.sql import tables as t
from gstore.sql.blobs import blob_reads
from gstore.sql.blobs.blob_reads import StoredSegment
from gstore.sql.blobs.tensor_chunks import NO_CHUNK
from gstore.sql.lazy import sa
from gstore.sql.session import Reads, Row, Session
from gstore.sql.statements import Statement, Syntax

_CHUNK_BYTES_PER_INSERT = 4 * CHUNK_BYTES


class Location(NamedTuple):
    """Where a segment's bytes are stored: a container blob, and an offset in it."""

    container: int
    start: int = 0


class EncodedBlob(NamedTuple):
    """The plain size of a blob, and the ids of its rows in `tensor_chunks`, in order."""

    size: int
    chunks: Sequence[int]


@Statement
def _states(syntax: Syntax) -> sa.ClauseElement:
    """Select each of `digests` that the store has a blob for, with the highest state among its blobs."""
    blob = t.blobs.c
    found = sa.select(blob.digest, sa.func.max(blob.state)).where(syntax.among(blob.digest, "digests"))
    return found.group_by(blob.digest)


def states(reads: Reads, digests: Iterable[str]) -> dict[str, int]:
    """Return the state of each of these blobs that the store has, by digest."""
    wanted = list(dict.fromkeys(digests))
    return dict(reads.rows(_states, digests=wanted)) if wanted else {}


def absent_blobs(reads: Reads, digests: Iterable[str]) -> list[str]:
    """Return the digests of the blobs that the store lacks or has freed, each once and in the given order."""
    wanted = list(dict.fromkeys(digests))
    stored = states(reads, wanted)
    return [digest for digest in wanted if stored.get(digest, t.FREED) == t.FREED]


def write_blobs(session: Session, digests: Iterable[str], pending: Blobs) -> None:
    """Make sure that the store has each of these blobs whole, by inserting it from `pending` if need be.

    Under the writer's lock no garbage is collected, so a revision never rests on a blob that is freed.
    """
    absent = absent_blobs(session, digests)
    lost = [digest for digest in absent if digest not in pending]
    if lost and states(session, lost):
        raise blob_reads.freed()
    if lost:
        raise NotFoundError.of("no_blob", "a value that this change uses went with a dropped graph")
    insert_plain(session, {digest: pending.stream(digest) for digest in absent})


def insert_plain(session: Session, contents: Mapping[str, Iterable[bytes]], state: int = t.CURRENT) -> Sequence[int]:
    """Insert blobs with their chunks as they are, and return their ids."""
    if not contents:
        return []
    ids = session.new_ids(t.blobs, len(contents))
    sizes = []
    batch: list[Row] = []
    batch_bytes = 0

    for blob_id, chunks in zip(ids, contents.values(), strict=True):
        size = 0
        for pos, chunk in enumerate(chunks):
            batch.append((blob_id, pos, chunk, NO_CHUNK))
            size += len(chunk)
            batch_bytes += len(chunk)
            if batch_bytes >= _CHUNK_BYTES_PER_INSERT:
                session.insert_rows(t.blob_chunks, batch)
                batch = []
                batch_bytes = 0
        sizes.append(size)
    session.insert_rows(t.blob_chunks, batch)
    session.insert(t.blobs, {"id": ids, "digest": list(contents), "size": sizes}, state=state)
    return ids


def insert_encoded(session: Session, contents: Mapping[str, EncodedBlob]) -> Sequence[int]:
    """Insert blobs whose encoded chunks are stored already, and return their ids."""
    ids = _insert_blob_rows(session, {digest: blob.size for digest, blob in contents.items()}, t.CURRENT)
    links = [
        (blob_id, pos, b"", chunk)
        for blob_id, blob in zip(ids, contents.values(), strict=True)
        for pos, chunk in enumerate(blob.chunks)
    ]
    session.insert_rows(t.blob_chunks, links)
    return ids


def insert_segmented(session: Session, contents: Mapping[str, list[StoredSegment]], state: int = t.CURRENT) -> None:
    """Insert blobs whose segments are stored already."""
    sizes = {digest: sum(stored.size for stored in segments) for digest, segments in contents.items()}
    ids = _insert_blob_rows(session, sizes, state)
    rows = [(blob_id, *stored) for blob_id, segments in zip(ids, contents.values(), strict=True) for stored in segments]
    session.insert_rows(t.blob_pieces, rows)


def insert_freed(session: Session, digest: str, size: int) -> None:
    """Insert a blob of which only the size is left."""
    _insert_blob_rows(session, {digest: size}, t.FREED)


def _insert_blob_rows(session: Session, sizes: Mapping[str, int], state: int) -> Sequence[int]:
    """Insert a row of `blobs` for each digest and size, and return their ids."""
    ids = session.new_ids(t.blobs, len(sizes)) if sizes else []
    session.insert(t.blobs, {"id": ids, "digest": list(sizes), "size": list(sizes.values())}, state=state)
    return ids


@Statement
def _locations(syntax: Syntax) -> sa.ClauseElement:
    """Select the state of the container, the digest and the location of each stored segment in `digests`."""
    segment = t.blob_pieces.c
    state = sa.select(t.blobs.c.state).where(t.blobs.c.id == segment.holder).scalar_subquery()
    found = sa.select(state, segment.digest, segment.holder, segment.holder_start)
    return found.where(syntax.among(segment.digest, "digests")).distinct()


def locate(reads: Reads, digests: Iterable[str], least_state: int = t.PLAIN) -> dict[str, Location]:
    """Return the best location of each of these segments that has a container in `least_state` or a higher one."""
    wanted = list(set(digests))
    rows = reads.rows(_locations, digests=wanted) if wanted else []
    usable = [row for row in rows if row[0] is not None and row[0] >= least_state]
    return {digest: Location(container, start) for _, digest, container, start in sorted(usable)}
