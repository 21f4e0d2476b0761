"""Reading a blob, or a span of one, whether it is stored in chunks or as segments, and plain or encoded."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from itertools import starmap
from operator import attrgetter
from typing import TYPE_CHECKING, NamedTuple

from gstore.core.blobs import CHUNK_BYTES, Segment
from gstore.core.errors import NotFoundError, StoreError
from gstore.sql import tables as t
from gstore.sql.blobs import parallel, tensor_chunks
from gstore.sql.blobs.tensor_chunks import StoredChunk
from gstore.sql.database import VERIFY
from gstore.sql.lazy import sa
from gstore.sql.session import Reads
from gstore.sql.statements import Expression, Statement, StreamingStatement, Syntax, const

if TYPE_CHECKING:
    from gstore.sql.objects.object_store import ObjectStore

NO_CONTAINER = 0  # of a segment that was freed
_SMALL_BYTES = 2**14
_SIZE = attrgetter("size")

# Called before the values of a tensor are read. It raises if they may not be.
Guard = Callable[[], object]


class StoredBlob(NamedTuple):
    """A row of `blobs`, and whether that blob is stored as segments rather than in chunks of its own."""

    id: int
    digest: str
    size: int
    state: int
    is_segmented: bool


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


class _Range(NamedTuple):
    """Some bytes of one chunk of a blob."""

    blob: int
    pos: int
    skipped: int
    size: int


class _Fetched(NamedTuple):
    """A range as it came from the store: its plain bytes, or the encoded chunk that it is part of."""

    wanted: _Range
    stored: bytes | StoredChunk

    @property
    def size(self) -> int:
        """The plain size of the whole chunk if it is encoded, and otherwise that of the range."""
        return self.wanted.size if isinstance(self.stored, bytes) else self.stored.size

    def plain(self, objects: ObjectStore | None) -> bytes:
        """Return the bytes of the range."""
        if isinstance(self.stored, bytes):
            return self.stored
        chunk = self.stored.fetched(objects).decoded()
        return chunk[self.wanted.skipped : self.wanted.skipped + self.wanted.size]


def _is_best_with_digest() -> Expression:
    """Return the condition that a blob is the one to read among those whose digest is the parameter `digest`.

    Two writers may both have stored it, and a freed or plain one may have been stored anew.
    """
    blob = t.blobs.core.alias("twin").c
    twins = sa.select(blob.id).where(blob.digest == sa.bindparam("digest"))
    best = twins.order_by(blob.state.desc(), blob.id.desc()).limit(const(1)).offset(const(0))
    return t.blobs.c.id == best.scalar_subquery()


@Statement
def _blob(syntax: Syntax, with_data: bool) -> sa.ClauseElement:
    """Select a blob's id, size and state, and the data or position of its first chunk, or NULL if it has no chunks."""
    blob, chunk = t.blobs.c, t.blob_chunks.c
    first = sa.select(chunk.data if with_data else chunk.pos).where(chunk.blob == blob.id, chunk.pos == const(0))
    return sa.select(blob.id, blob.size, blob.state, first.scalar_subquery()).where(_is_best_with_digest())


@StreamingStatement
def _chunk(syntax: Syntax, is_whole: bool) -> sa.ClauseElement:
    """Select the plain data of one chunk, all of it or `size` bytes from `first`, and the fields of `StoredChunk`."""
    chunk, encoded = t.blob_chunks.c, t.tensor_chunks.core
    first = sa.cast(sa.bindparam("first"), sa.Integer)  # which counts from 1
    size = sa.cast(sa.bindparam("size"), sa.Integer)
    data = chunk.data if is_whole else sa.func.substr(chunk.data, first, size)
    query = sa.select(data, *tensor_chunks.stored_columns(encoded))
    query = query.select_from(t.blob_chunks.core.outerjoin(encoded, encoded.c.id == chunk.encoded))
    return query.where(chunk.blob == sa.bindparam("blob"), chunk.pos == sa.bindparam("pos"))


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
    [(blob_id, size, state, first_chunk)] = rows
    return StoredBlob(blob_id, digest, size, state, is_segmented=size > 0 and first_chunk is None), first_chunk


def chunks(reads: Reads, digest: str, guard: Guard | None = None) -> Iterator[bytes]:
    """Yield all the bytes of a blob, in chunks. A blob that fits one plain chunk takes one statement."""
    blob, first = _find(reads, digest, with_data=True)
    start = 0
    if first and isinstance(first, bytes):
        yield first
        start = len(first)
    yield from _following_moves(reads, blob, start, blob.size, guard)


@Statement
def _small_blobs(syntax: Syntax) -> sa.ClauseElement:
    """Select the digest, size and first chunk of each small blob among `digests`."""
    blob, chunk = t.blobs.c, t.blob_chunks.c
    first = sa.select(chunk.data).where(chunk.blob == blob.id, chunk.pos == const(0)).scalar_subquery()
    is_small = blob.size <= const(_SMALL_BYTES)
    return sa.select(blob.digest, blob.size, first).where(syntax.among(blob.digest, "digests"), is_small)


def small_blobs(reads: Reads, digests: list[str]) -> dict[str, bytes]:
    """Return the bytes of each of these blobs that is small and whole in one plain chunk, by digest."""
    rows = reads.rows(_small_blobs, digests=digests) if digests else []
    return {digest: data for digest, size, data in rows if isinstance(data, bytes) and len(data) == size}


def span(reads: Reads, digest: str, start: int, stop: int, guard: Guard | None = None) -> Iterator[bytes]:
    """Yield the bytes of the blob with this digest from `start` to `stop`, in chunks."""
    return _following_moves(reads, find(reads, digest), start, stop, guard)


def _following_moves(reads: Reads, blob: StoredBlob, start: int, stop: int, guard: Guard | None) -> Iterator[bytes]:
    """Yield a blob's bytes from `start` to `stop`, and go on in its new rows if garbage collection stores it anew."""
    while start < stop:
        try:
            for chunk in stored_span(reads, blob, start, stop, guard):
                yield chunk
                start += len(chunk)
        except StoreError as error:
            if error.kind != "damaged" or (moved := find(reads, blob.digest)) == blob:
                raise
            blob = moved


def stored_span(reads: Reads, blob: StoredBlob, start: int, stop: int, guard: Guard | None = None) -> Iterator[bytes]:
    """Yield the bytes from `start` to `stop` of one row of `blobs`, from its chunks or its segments' containers."""
    if not blob.is_segmented:
        return _read(reads, _ranges(blob.id, start, stop), blob.digest, guard)
    return _read(reads, _ranges_in_containers(reads, blob, start, stop, guard), blob.digest, guard)


def segment_bytes(reads: Reads, stored: StoredSegment) -> Iterator[bytes]:
    """Yield all the bytes of a segment, in chunks."""
    ranges = _ranges(stored.container, stored.container_start, stored.container_start + stored.size)
    return _read(reads, ranges, stored.digest, guard=None)


def stored_segments(reads: Reads, blob: StoredBlob) -> list[StoredSegment]:
    """Return a blob's segments in order, or an empty list if it has none."""
    if not blob.is_segmented:
        return []
    found = _segments_overlapping(reads, blob, 0, blob.size)
    was_freed_whole = blob.state == t.FREED and not found
    if sum(stored.size for stored in found) != blob.size and not was_freed_whole:
        raise _incomplete(blob.digest)
    return found


def segments(reads: Reads, digest: str) -> list[Segment]:
    """Return the segments of the blob with this digest in order, or an empty list if it has none."""
    try:
        found = stored_segments(reads, find(reads, digest))
    except StoreError:  # garbage collection may have stored it anew between the two statements
        found = stored_segments(reads, find(reads, digest))
    return [stored.segment for stored in found]


def _segments_overlapping(reads: Reads, blob: StoredBlob, start: int, stop: int) -> list[StoredSegment]:
    """Return the segments of a blob that overlap the bytes from `start` to `stop`, in order."""
    return list(starmap(StoredSegment, reads.rows(_segments_between, blob=blob.id, start=start, stop=stop)))


def _ranges(blob_id: int, start: int, stop: int) -> Iterator[_Range]:
    """Yield the ranges that make up some bytes of a blob's own chunks. Every chunk but its last is full."""
    while start < stop:
        pos, skipped = divmod(start, CHUNK_BYTES)
        size = min(stop - start, CHUNK_BYTES - skipped)
        yield _Range(blob_id, pos, skipped, size)
        start += size


def _ranges_in_containers(
    reads: Reads, blob: StoredBlob, start: int, stop: int, guard: Guard | None
) -> Iterator[_Range]:
    """Yield the ranges that make up some bytes of a segmented blob."""
    for stored in _segments_overlapping(reads, blob, start, stop):
        if not stored.start <= start < stored.segment.stop or stored.container == NO_CONTAINER:
            break
        until = min(stop, stored.segment.stop)
        shift = stored.container_start - stored.start
        yield from _ranges(stored.container, start + shift, until + shift)
        start = until
    if start < stop and blob.state == t.FREED:
        if guard:
            guard()  # whose error names the revision
        raise freed()
    if start < stop:
        raise _incomplete(blob.digest)


def _read(reads: Reads, ranges: Iterable[_Range], digest: str, guard: Guard | None) -> Iterator[bytes]:
    """Yield the bytes of each range, decoding several at a time. `digest` names the blob in an error."""

    def fetched(guard: Guard | None) -> Iterator[_Fetched]:
        """Yield each range as it is stored, and call the guard before the first that is encoded."""
        for wanted in ranges:
            each = _fetch(reads, wanted, digest)
            if guard and isinstance(each.stored, StoredChunk):
                guard()
                guard = None
            yield each

    objects = reads.objects
    return parallel.in_parallel(lambda each: each.plain(objects), fetched(guard), _SIZE, bool(objects))


def _fetch(reads: Reads, wanted: _Range, digest: str) -> _Fetched:
    """Return a range as it is stored. Raise if its chunk is missing or too short."""
    blob_id, pos, skipped, size = wanted
    rows = reads.rows(_chunk(size == CHUNK_BYTES), blob=blob_id, pos=pos, first=skipped + 1, size=size)
    for data, plain_size, *encoded in rows:
        if isinstance(plain_size, int) and skipped + size <= plain_size:
            return _Fetched(wanted, StoredChunk(plain_size, *encoded))
        if isinstance(data, bytes) and len(data) == size:
            return _Fetched(wanted, data)
    raise _incomplete(digest)


def freed() -> NotFoundError:
    """Return the error for a tensor whose values the store no longer has."""
    return NotFoundError.of("expired", "this needs the values of a tensor that went when its revision expired")


def _incomplete(digest: str) -> StoreError:
    """Return the error for a blob whose rows are missing or damaged."""
    return StoreError.of("damaged", f"the store lacks part of blob {digest}", advice=VERIFY)
