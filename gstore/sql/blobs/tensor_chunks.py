"""The chunks of tensors' values, which are stored once each, encoded by themselves or as a difference from a base.

A base is never a difference itself, so a read decodes at most two rows, however long the history is.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple, TypeVar

from gstore import core
from gstore.core.blobs import CHUNK_BYTES, digest_of
from gstore.core.errors import StoreError
from gstore.core.system.threads import map_on_both_cores
from gstore.sql import tables as t
from gstore.sql.database import VERIFY
from gstore.sql.lazy import sa
from gstore.sql.session import Reads, Session
from gstore.sql.statements import Expression, Statement, StreamingStatement, Syntax, const

A = TypeVar("A")
T = TypeVar("T")

NO_CHUNK = 0
_BATCH_BYTES = 2 * CHUNK_BYTES  # one chunk for each core
_BYTES_PER_ROW = 50  # which take about as long to encode as a row takes to write
_LARGEST_DIFFERENCE = 0.9  # of its base's stored size; a larger one is not worth a second decoding


class NewChunk(NamedTuple):
    """A chunk of values to store."""

    plain: bytes
    width: int  # of an element, in bytes
    base: int = NO_CHUNK  # the id of the chunk that it may be stored as a difference from
    digest: str | None = None  # if it is known already


class EncodedChunk(NamedTuple):
    """A stored chunk, with all that it takes to decode it."""

    size: int
    data: bytes
    base_data: bytes | None

    def decoded(self) -> bytes:
        """Return the plain bytes. Raise StoreError if the chunk or its base is damaged."""
        codec = core.byte_planes
        try:
            if not 0 < self.size <= CHUNK_BYTES:
                raise ValueError("no chunk has that size")
            base = None if self.base_data is None else codec.decode(self.base_data, self.size)
            return codec.decode(self.data, self.size, base)
        except codec.DECODING_ERRORS:
            raise StoreError.of("damaged", "a stored tensor cannot be decoded", advice=VERIFY) from None


class _Base(NamedTuple):
    """A chunk that others are differences from, with the number and the total stored size of those."""

    digest: str
    chunk: EncodedChunk
    differences: int
    difference_bytes: int

    def pays_for(self, difference: bytes) -> bool:
        """Return whether to store another difference from this base, rather than to start a new one.

        Differences grow as training goes on. The cost of a version is least if a new base starts once a difference
        would take more than the versions on this base have taken on average.
        """
        own_bytes = len(self.chunk.data)
        mean_bytes = (own_bytes + self.difference_bytes) / (1 + self.differences)
        return len(difference) < min(mean_bytes, _LARGEST_DIFFERENCE * own_bytes)


def encoded_columns(chunk: sa.FromClause) -> list[Expression]:
    """Return the fields of `EncodedChunk` for a row of `tensor_chunks`. A base that is lost is empty."""
    base = t.tensor_chunks.core.alias("base")
    base_data = sa.select(base.c.data).where(base.c.id == chunk.c.base, base.c.base == const(NO_CHUNK))
    no_bytes = sa.func.substr(chunk.c.data, const(1), const(0))
    if_any = sa.case((chunk.c.base != const(NO_CHUNK), sa.func.coalesce(base_data.scalar_subquery(), no_bytes)))
    return [chunk.c.size, chunk.c.data, if_any]


def base_id(chunk: sa.FromClause) -> Expression:
    """Return the id of the base for the next version of a row of `tensor_chunks`: its own base, or else itself."""
    return sa.case((chunk.c.base == const(NO_CHUNK), chunk.c.id), else_=chunk.c.base)


@StreamingStatement
def _encoded(syntax: Syntax) -> sa.ClauseElement:
    """Select the fields of `EncodedChunk` for the chunk `id`."""
    return sa.select(*encoded_columns(t.tensor_chunks.core)).where(t.tensor_chunks.c.id == sa.bindparam("id"))


def read(reads: Reads, chunk_id: int) -> EncodedChunk:
    """Return a stored chunk. Raise StoreError if there is none with this id."""
    rows = reads.rows(_encoded, id=chunk_id)
    if not rows:
        raise StoreError.of("damaged", "the store lacks part of a tensor", advice=VERIFY)
    return EncodedChunk(*rows[0])


@Statement
def _with_digests(syntax: Syntax) -> sa.ClauseElement:
    """Select the digest and id of each chunk whose digest is in `digests`, and the id of the base that it offers."""
    chunk = t.tensor_chunks.c
    found = sa.select(chunk.digest, chunk.id, base_id(t.tensor_chunks.core))
    return found.where(syntax.among(chunk.digest, "digests"))


class FoundChunk(NamedTuple):
    """The id of a stored chunk, and that of the base for a later version of it. They are equal for a base."""

    id: int
    base: int


def find(reads: Reads, digests: list[str]) -> dict[str, FoundChunk]:
    """Return the chunks with these digests that the store has, by digest."""
    rows = reads.rows(_with_digests, digests=digests) if digests else []
    return {digest: FoundChunk(chunk_id, base) for digest, chunk_id, base in rows}


@Statement
def _bases_of_blobs(syntax: Syntax) -> sa.ClauseElement:
    """Select the blob, the position and the offered base of each encoded chunk of the blobs in `blobs`."""
    link = t.blob_chunks.c
    offered = sa.select(base_id(t.tensor_chunks.core)).where(t.tensor_chunks.c.id == link.encoded).scalar_subquery()
    return sa.select(link.blob, link.pos, offered).where(syntax.among(link.blob, "blobs"), link.encoded != const(0))


def bases_of_blobs(reads: Reads, blobs: list[int]) -> dict[tuple[int, int], int]:
    """Return the base for the next version of each encoded chunk of some blobs, by blob id and position."""
    rows = reads.rows(_bases_of_blobs, blobs=blobs) if blobs else []
    return {(blob, pos): base or NO_CHUNK for blob, pos, base in rows}


@StreamingStatement
def _bases(syntax: Syntax) -> sa.ClauseElement:
    """Select the row of each base in `ids`, and the number and the stored size of the differences from it."""
    base, other = t.tensor_chunks.c, t.tensor_chunks.core.alias("difference").c
    totals = sa.func.count(), sa.func.coalesce(sa.func.sum(sa.func.length(other.data)), const(0))
    of_differences = [sa.select(total).where(other.base == base.id).scalar_subquery() for total in totals]
    found = sa.select(base.id, base.digest, base.size, base.data, *of_differences)
    return found.where(syntax.among(base.id, "ids"), base.base == const(NO_CHUNK))


def batches(items: Iterable[T], size_of: Callable[[T], int]) -> Iterator[list[T]]:
    """Group chunks into batches that give both cores work, and that are small enough to keep memory flat."""
    batch: list[T] = []
    size = 0
    for item in items:
        batch.append(item)
        size += size_of(item)
        if size >= _BATCH_BYTES:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def in_parallel(work: Callable[[A], T], batch: list[A], size: int) -> list[T]:
    """Return `work(item)` for each item of a batch, using both cores if its `size` in bytes is worth that."""
    return map_on_both_cores(work, batch, size // _BYTES_PER_ROW)


def store(session: Session, chunks: Iterable[NewChunk]) -> list[int]:
    """Return the id of each chunk, after encoding and inserting those that the store lacks."""
    ids = []
    for batch in batches(chunks, lambda chunk: len(chunk.plain)):
        size = sum(len(chunk.plain) for chunk in batch)
        digests = in_parallel(lambda chunk: chunk.digest or digest_of([chunk.plain]), batch, size)
        by_digest = {digest: found.id for digest, found in find(session, digests).items()}
        absent = {digest: chunk for digest, chunk in zip(digests, batch, strict=True) if digest not in by_digest}
        if absent:
            by_digest |= zip(absent, _encode_and_insert(session, absent), strict=True)
        ids += [by_digest[digest] for digest in digests]
    return ids


class ChunkRow(NamedTuple):
    """A row of `tensor_chunks`, without its id."""

    digest: str
    size: int
    base: int
    data: bytes


def insert(session: Session, rows: list[ChunkRow]) -> list[int]:
    """Insert encoded chunks, and return their ids."""
    ids = list(session.new_ids(t.tensor_chunks, len(rows)))
    session.insert_rows(t.tensor_chunks, [(chunk_id, *row) for chunk_id, row in zip(ids, rows, strict=True)])
    return ids


def _encode_and_insert(session: Session, chunks: dict[str, NewChunk]) -> list[int]:
    """Insert chunks that are given by digest, each as a difference if that pays, and return their ids."""
    wanted = list({chunk.base for chunk in chunks.values()} - {NO_CHUNK})
    found = session.rows(_bases, ids=wanted) if wanted else []
    bases = {
        base: _Base(digest, EncodedChunk(size, data, None), count, int(total))
        for base, digest, size, data, count, total in found
    }

    def encoded(digest: str) -> ChunkRow:
        """Return the row for the chunk with this digest."""
        plain, width, base, _ = chunks[digest]
        difference = _difference(plain, width, bases[base]) if base in bases else None
        if difference:
            return ChunkRow(digest, len(plain), base, difference)
        return ChunkRow(digest, len(plain), NO_CHUNK, core.byte_planes.encode(plain, width))

    size = sum(len(chunk.plain) for chunk in chunks.values())
    return insert(session, in_parallel(encoded, list(chunks), size))


def _difference(plain: bytes, width: int, base: _Base) -> bytes | None:
    """Return a chunk encoded as a difference from a base, or None if the base is of no use for it."""
    if base.chunk.size != len(plain):
        return None
    try:
        base_plain = base.chunk.decoded()
    except StoreError:
        return None
    if digest_of([base_plain]) != base.digest:  # `verify` reports it, and the new version need not rest on it
        return None
    difference = core.byte_planes.encode(plain, width, base_plain)
    return difference if base.pays_for(difference) else None
