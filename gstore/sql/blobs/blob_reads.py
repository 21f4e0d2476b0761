"""Reading a blob, or a span of one, whether it is stored in chunks or as pieces."""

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
    id: int
    digest: str
    size: int
    is_in_pieces: bool


def _is_first_with_digest() -> sa.ColumnElement[bool]:
    # Two writers may both have stored the blob. Adding 0 keeps a planner from finding the minimum by walking the ids.
    first = (
        sa.select(sa.func.min(t.blobs.c.id + const(0)))
        .where(t.blobs.c.digest == sa.bindparam("digest"))
        .correlate(None)
    )
    return t.blobs.c.id == first.scalar_subquery()


@Statement
def _blob(syntax: Syntax, with_data: bool) -> sa.ClauseElement:
    """A blob with the data or the position of its first chunk, which is NULL if it has no chunks."""
    chunk = t.blob_chunks.c
    first = sa.select(chunk.data if with_data else chunk.pos).where(chunk.blob == t.blobs.c.id, chunk.pos == const(0))
    return sa.select(t.blobs.c.id, t.blobs.c.size, first.scalar_subquery()).where(_is_first_with_digest())


@StreamingStatement
def _chunk(syntax: Syntax, is_whole: bool) -> sa.ClauseElement:
    chunk = t.blob_chunks.c
    some = sa.func.substr(
        chunk.data, sa.cast(sa.bindparam("first"), sa.Integer), sa.cast(sa.bindparam("size"), sa.Integer)
    )
    data = chunk.data if is_whole else some
    return sa.select(data).where(chunk.blob == sa.bindparam("blob"), chunk.pos == sa.bindparam("pos"))


@Statement
def _pieces_between(syntax: Syntax) -> sa.ClauseElement:
    piece = t.blob_pieces.c
    of_blob = piece.blob == sa.bindparam("blob")
    first = sa.select(sa.func.max(piece.start)).where(of_blob, piece.start <= sa.bindparam("start")).correlate(None)
    wanted = sa.select(piece.start, piece.size, piece.digest, piece.holder, piece.holder_start)
    is_between = (piece.start >= first.scalar_subquery()) & (piece.start < sa.bindparam("stop"))
    return wanted.where(of_blob, is_between).order_by(piece.start)


def find(reads: Reads, digest: str) -> StoredBlob:
    return _find(reads, digest, with_data=False)[0]


def _find(reads: Reads, digest: str, with_data: bool) -> tuple[StoredBlob, object]:
    rows = reads.rows(_blob(with_data), digest=digest)
    if not rows:
        raise _incomplete(digest)
    [(number, size, first)] = rows
    return StoredBlob(number, digest, size, is_in_pieces=size > 0 and first is None), first


def chunks(reads: Reads, digest: str) -> Iterator[bytes]:
    """A whole blob. One that fits a chunk takes one statement."""
    blob, first = _find(reads, digest, with_data=True)
    start = 0
    if isinstance(first, bytes):
        yield first
        start = len(first)
    yield from _span(reads, blob, start, blob.size)


@Statement
def _small_blobs(syntax: Syntax) -> sa.ClauseElement:
    blob, chunk = t.blobs.c, t.blob_chunks.c
    first = sa.select(chunk.data).where(chunk.blob == blob.id, chunk.pos == const(0)).scalar_subquery()
    is_small = blob.size <= const(_SMALL_BYTES)
    return sa.select(blob.digest, blob.size, first).where(syntax.among(blob.digest, "digests"), is_small)


def small_blobs(reads: Reads, digests: list[str]) -> dict[str, bytes]:
    """Those of some blobs that are small, and whole in one chunk."""
    rows = reads.rows(_small_blobs, digests=digests) if digests else []
    return {digest: data for digest, size, data in rows if isinstance(data, bytes) and len(data) == size}


def span(reads: Reads, digest: str, start: int, stop: int) -> Iterator[bytes]:
    return _span(reads, find(reads, digest), start, stop)


def pieces(reads: Reads, digest: str) -> list[Segment]:
    blob = find(reads, digest)
    if not blob.is_in_pieces:
        return []
    found = [each.piece for each in _held_pieces(reads, blob, 0, blob.size)]
    if sum(piece.size for piece in found) != blob.size:
        raise _incomplete(digest)
    return found


class HeldPiece(NamedTuple):
    """A row of `blob_pieces`, without the id of its blob."""

    start: int
    size: int
    digest: str
    holder: int
    holder_start: int

    @property
    def piece(self) -> Segment:
        return Segment(self.start, self.size, self.digest)


def _held_pieces(reads: Reads, blob: StoredBlob, start: int, stop: int) -> list[HeldPiece]:
    return list(starmap(HeldPiece, reads.rows(_pieces_between, blob=blob.id, start=start, stop=stop)))


def _span(reads: Reads, blob: StoredBlob, start: int, stop: int) -> Iterator[bytes]:
    if not blob.is_in_pieces:
        yield from _from_chunks(reads, blob.id, start, stop, blob.digest)
        return
    at = start
    for held in _held_pieces(reads, blob, start, stop):
        if not held.start <= at < held.piece.stop:
            break
        until = min(stop, held.piece.stop)
        yield from piece_span(reads, held, at, until)
        at = until
    if at < stop:
        raise _incomplete(blob.digest)


def piece_span(reads: Reads, held: HeldPiece, start: int, stop: int) -> Iterator[bytes]:
    """Some bytes of one piece. The offsets count in the blob that it is a piece of."""
    shift = held.holder_start - held.start
    return _from_chunks(reads, held.holder, start + shift, stop + shift, held.digest)


def _from_chunks(reads: Reads, holder: int, start: int, stop: int, digest: str) -> Iterator[bytes]:
    """Every chunk but a blob's last is full, so an offset says which one to read."""
    while start < stop:
        pos, skipped = divmod(start, CHUNK_BYTES)
        size = min(stop - start, CHUNK_BYTES - skipped)
        rows = reads.rows(_chunk(size == CHUNK_BYTES), blob=holder, pos=pos, first=skipped + 1, size=size)
        chunk = rows[0][0] if rows else None
        if not isinstance(chunk, bytes) or len(chunk) != size:
            raise _incomplete(digest)
        yield chunk
        start += size


def _incomplete(digest: str) -> StoreError:
    return StoreError.of("damaged", f"the store lacks part of blob {digest}", advice=VERIFY)
