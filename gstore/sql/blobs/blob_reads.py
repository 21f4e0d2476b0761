"""Reading a blob, or a span of one, whether it is stored in chunks or as segments."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import starmap
from typing import NamedTuple

from gstore.core.blobs import CHUNK_BYTES, Segment
from gstore.core.errors import StoreError
from gstore.sql import tables as t
from gstore.sql.database import VERIFY
from gstore.sql.lazy import sa
from gstore.sql.session import Reads
from gstore.sql.statements import Statement, StreamingStatement, Syntax, const

_SMALL_BYTES = 2**14


class StoredBlob(NamedTuple):
    """A row of `blobs`, and whether that blob is stored as segments rather than in chunks of its own."""

    id: int
    digest: str
    size: int
    is_segmented: bool


def _is_first_with_digest() -> sa.ColumnElement[bool]:
    """Return the condition that a blob has the lowest id among those whose digest is the parameter `digest`."""
    # Two writers may both have stored the blob. Adding 0 keeps a planner from finding the minimum by walking the ids.
    blob = t.blobs.c
    first = sa.select(sa.func.min(blob.id + const(0))).where(blob.digest == sa.bindparam("digest")).correlate(None)
    return blob.id == first.scalar_subquery()


@Statement
def _blob(syntax: Syntax, with_data: bool) -> sa.ClauseElement:
    """Select a blob's id and size, and the data or position of its first chunk, which is NULL if it has no chunks."""
    chunk = t.blob_chunks.c
    first = sa.select(chunk.data if with_data else chunk.pos).where(chunk.blob == t.blobs.c.id, chunk.pos == const(0))
    return sa.select(t.blobs.c.id, t.blobs.c.size, first.scalar_subquery()).where(_is_first_with_digest())


@StreamingStatement
def _chunk(syntax: Syntax, is_whole: bool) -> sa.ClauseElement:
    """Select the data of one chunk: all of it, or `size` bytes from `first`, which counts from 1."""
    chunk = t.blob_chunks.c
    first = sa.cast(sa.bindparam("first"), sa.Integer)
    size = sa.cast(sa.bindparam("size"), sa.Integer)
    data = chunk.data if is_whole else sa.func.substr(chunk.data, first, size)
    return sa.select(data).where(chunk.blob == sa.bindparam("blob"), chunk.pos == sa.bindparam("pos"))


@Statement
def _segments_between(syntax: Syntax) -> sa.ClauseElement:
    """Select the segments of a blob that overlap the bytes from `start` to `stop`, in order."""
    segment = t.blob_pieces.c
    of_blob = segment.blob == sa.bindparam("blob")
    first = sa.select(sa.func.max(segment.start)).where(of_blob, segment.start <= sa.bindparam("start")).correlate(None)
    wanted = sa.select(segment.start, segment.size, segment.digest, segment.holder, segment.holder_start)
    is_between = (segment.start >= first.scalar_subquery()) & (segment.start < sa.bindparam("stop"))
    return wanted.where(of_blob, is_between).order_by(segment.start)


def find(reads: Reads, digest: str) -> StoredBlob:
    """Return the blob with this digest. Raise if the store lacks it."""
    blob, _ = _find(reads, digest, with_data=False)
    return blob


def _find(reads: Reads, digest: str, with_data: bool) -> tuple[StoredBlob, object]:
    """Return the blob with this digest, and the data or position of its first chunk. Raise if the store lacks it."""
    rows = reads.rows(_blob(with_data), digest=digest)
    if not rows:
        raise _incomplete(digest)
    [(blob_id, size, first_chunk)] = rows
    return StoredBlob(blob_id, digest, size, is_segmented=size > 0 and first_chunk is None), first_chunk


def chunks(reads: Reads, digest: str) -> Iterator[bytes]:
    """Yield all the bytes of a blob, in chunks. A blob that fits one chunk takes one statement."""
    blob, first = _find(reads, digest, with_data=True)
    start = 0
    if isinstance(first, bytes):
        yield first
        start = len(first)
    yield from _span(reads, blob, start, blob.size)


@Statement
def _small_blobs(syntax: Syntax) -> sa.ClauseElement:
    """Select the digest, size and first chunk of each small blob among `digests`."""
    blob, chunk = t.blobs.c, t.blob_chunks.c
    first = sa.select(chunk.data).where(chunk.blob == blob.id, chunk.pos == const(0)).scalar_subquery()
    is_small = blob.size <= const(_SMALL_BYTES)
    return sa.select(blob.digest, blob.size, first).where(syntax.among(blob.digest, "digests"), is_small)


def small_blobs(reads: Reads, digests: list[str]) -> dict[str, bytes]:
    """Return the bytes of each of these blobs that is small and whole in one chunk, by digest."""
    rows = reads.rows(_small_blobs, digests=digests) if digests else []
    return {digest: data for digest, size, data in rows if isinstance(data, bytes) and len(data) == size}


def span(reads: Reads, digest: str, start: int, stop: int) -> Iterator[bytes]:
    """Yield the bytes of the blob with this digest from `start` to `stop`, in chunks."""
    return _span(reads, find(reads, digest), start, stop)


def segments(reads: Reads, digest: str) -> list[Segment]:
    """Return a blob's segments in order, or an empty list if it is stored in chunks."""
    blob = find(reads, digest)
    if not blob.is_segmented:
        return []
    found = [stored.segment for stored in _stored_segments(reads, blob, 0, blob.size)]
    if sum(segment.size for segment in found) != blob.size:
        raise _incomplete(digest)
    return found


class StoredSegment(NamedTuple):
    """A segment, and where its bytes are stored: a row of `blob_pieces`, without the id of its blob."""

    start: int
    size: int
    digest: str
    container: int  # the id of the blob whose chunks hold the segment's bytes
    container_start: int

    @property
    def segment(self) -> Segment:
        """The segment alone, without its container."""
        return Segment(self.start, self.size, self.digest)


def _stored_segments(reads: Reads, blob: StoredBlob, start: int, stop: int) -> list[StoredSegment]:
    """Return the segments of a blob that overlap the bytes from `start` to `stop`, in order."""
    return list(starmap(StoredSegment, reads.rows(_segments_between, blob=blob.id, start=start, stop=stop)))


def _span(reads: Reads, blob: StoredBlob, start: int, stop: int) -> Iterator[bytes]:
    """Yield a blob's bytes from `start` to `stop`, from its own chunks or from its segments' containers."""
    if not blob.is_segmented:
        yield from _from_chunks(reads, blob.id, start, stop, blob.digest)
        return
    offset = start
    for stored in _stored_segments(reads, blob, start, stop):
        if not stored.start <= offset < stored.segment.stop:
            break
        until = min(stop, stored.segment.stop)
        yield from segment_span(reads, stored, offset, until)
        offset = until
    if offset < stop:
        raise _incomplete(blob.digest)


def segment_span(reads: Reads, stored: StoredSegment, start: int, stop: int) -> Iterator[bytes]:
    """Yield a segment's bytes from `start` to `stop`. The offsets count from the start of the segmented blob."""
    shift = stored.container_start - stored.start
    return _from_chunks(reads, stored.container, start + shift, stop + shift, stored.digest)


def _from_chunks(reads: Reads, blob_id: int, start: int, stop: int, digest: str) -> Iterator[bytes]:
    """Yield the bytes from `start` to `stop` in a blob's own chunks. `digest` names the blob in an error.

    Every chunk but a blob's last is full, so an offset says which chunk to read.
    """
    while start < stop:
        pos, skipped = divmod(start, CHUNK_BYTES)
        size = min(stop - start, CHUNK_BYTES - skipped)
        rows = reads.rows(_chunk(size == CHUNK_BYTES), blob=blob_id, pos=pos, first=skipped + 1, size=size)
        chunk = rows[0][0] if rows else None
        if not isinstance(chunk, bytes) or len(chunk) != size:
            raise _incomplete(digest)
        yield chunk
        start += size


def _incomplete(digest: str) -> StoreError:
    """Return the error for a blob whose rows are missing or damaged."""
    return StoreError.of("damaged", f"the store lacks part of blob {digest}", advice=VERIFY)
