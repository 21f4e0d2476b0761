"""The chunks of tensors' values, which are stored once each, encoded by themselves or as a difference from a base.

A base is never a difference itself, so a read decodes at most two rows, however long the history is.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import TYPE_CHECKING, NamedTuple, TypeVar

from gstore import core
from gstore.core.blobs import CHUNK_BYTES, digest_of
from gstore.core.errors import StoreError
from gstore.core.system.threads import map_on_both_cores, overlapping
from gstore.sql import tables as t
from gstore.sql.database import VERIFY
from gstore.sql.lazy import sa
from gstore.sql.session import Reads, Session
from gstore.sql.statements import Expression, Statement, StreamingStatement, Syntax, const

if TYPE_CHECKING:
    from gstore.sql.objects.object_store import ObjectStore

A = TypeVar("A")
T = TypeVar("T")

NO_CHUNK = 0
_BATCH_BYTES = 2 * CHUNK_BYTES  # one chunk for each core
_BYTES_PER_ROW = 50  # which take about as long to encode as a row takes to write
_BYTES_IN_TRANSIT = 8 * CHUNK_BYTES  # to or from an object store
_MOST_REQUESTS = 16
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


class StoredChunk(NamedTuple):
    """A chunk and its base as the database has them: each with its encoded bytes, or with the name of its object."""

    size: int
    data: bytes
    object: str
    base_data: bytes | None = None
    base_object: str | None = None

    def fetched(self, objects: ObjectStore | None) -> EncodedChunk:
        """Return the chunk with the encoded bytes of both."""
        if objects is None:
            return EncodedChunk(self.size, self.data, self.base_data)
        base_data = objects.get(self.base_object) if self.base_object else self.base_data
        return EncodedChunk(self.size, objects.get(self.object), base_data)


class _Base(NamedTuple):
    """A chunk that others are differences from, with the number and the total stored size of those."""

    digest: str
    chunk: StoredChunk
    stored_size: int
    differences: int
    difference_bytes: int

    def pays_for(self, difference: bytes) -> bool:
        """Return whether to store another difference from this base, rather than to start a new one.

        Differences grow as training goes on. The cost of a version is least if a new base starts once a difference
        would take more than the versions on this base have taken on average.
        """
        mean_bytes = (self.stored_size + self.difference_bytes) / (1 + self.differences)
        return len(difference) < min(mean_bytes, _LARGEST_DIFFERENCE * self.stored_size)


def stored_columns(chunk: sa.FromClause) -> list[Expression]:
    """Return the fields of `StoredChunk` for a row of `tensor_chunks`. A base that is lost is empty."""
    base = t.tensor_chunks.core.alias("base")
    is_base = base.c.id == chunk.c.base, base.c.base == const(NO_CHUNK)
    base_data, base_object = (
        sa.select(each).where(*is_base).scalar_subquery() for each in (base.c.data, base.c.object)
    )
    no_bytes = sa.func.substr(chunk.c.data, const(1), const(0))
    if_any = sa.case((chunk.c.base != const(NO_CHUNK), sa.func.coalesce(base_data, no_bytes)))
    return [chunk.c.size, chunk.c.data, chunk.c.object, if_any, base_object]


def base_id(chunk: sa.FromClause) -> Expression:
    """Return the id of the base for the next version of a row of `tensor_chunks`: its own base, or else itself."""
    return sa.case((chunk.c.base == const(NO_CHUNK), chunk.c.id), else_=chunk.c.base)


@StreamingStatement
def _stored(syntax: Syntax) -> sa.ClauseElement:
    """Select the fields of `StoredChunk` for the chunk `id`."""
    return sa.select(*stored_columns(t.tensor_chunks.core)).where(t.tensor_chunks.c.id == sa.bindparam("id"))


def read(reads: Reads, chunk_id: int) -> StoredChunk:
    """Return a stored chunk. Raise StoreError if there is none with this id."""
    rows = reads.rows(_stored, id=chunk_id)
    if not rows:
        raise StoreError.of("damaged", "the store lacks part of a tensor", advice=VERIFY)
    return StoredChunk(*rows[0])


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
    totals = sa.func.count(), sa.func.coalesce(sa.func.sum(other.stored_size), const(0))
    of_differences = [sa.select(total).where(other.base == base.id).scalar_subquery() for total in totals]
    found = sa.select(base.id, base.digest, base.size, base.data, base.object, base.stored_size, *of_differences)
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


def in_parallel(
    work: Callable[[A], T], items: Iterable[A], size_of: Callable[[A], int], uses_objects: bool
) -> Iterator[T]:
    """Yield `work(item)` for each item, using both cores, and with several requests at a time if it `uses_objects`.

    `size_of` gives the bytes of an item.
    """
    if uses_objects:
        yield from overlapping(work, items, lambda item: max(size_of(item) / _BYTES_IN_TRANSIT, 1 / _MOST_REQUESTS))
        return
    for batch in batches(items, size_of):
        yield from map_on_both_cores(work, batch, sum(map(size_of, batch)) // _BYTES_PER_ROW)


class ChunkRow(NamedTuple):
    """A row of `tensor_chunks`, without its id."""

    digest: str
    size: int
    base: int
    stored_size: int
    object: str
    data: bytes

    @classmethod
    def of(cls, digest: str, size: int, base: int, encoded: bytes, objects: ObjectStore | None) -> ChunkRow:
        """Return the row for some encoded bytes, after writing them to the object store if there is one."""
        if objects:
            return cls(digest, size, base, len(encoded), objects.put(encoded), b"")
        return cls(digest, size, base, len(encoded), "", encoded)


def insert(session: Session, rows: list[ChunkRow]) -> list[int]:
    """Insert encoded chunks, and return their ids."""
    ids = list(session.new_ids(t.tensor_chunks, len(rows)))
    session.insert_rows(t.tensor_chunks, [(chunk_id, *row) for chunk_id, row in zip(ids, rows, strict=True)])
    return ids


def objects_to_write(session: Session) -> ObjectStore | None:
    """Return the store's object store, if it has one. Each transaction first makes sure that it is there."""
    if session.objects and not session.has_found_objects:
        session.objects.require_present()
        session.has_found_objects = True
    return session.objects


class _AbsentChunk(NamedTuple):
    """A chunk that the store lacks, with the base that it may be a difference from."""

    digest: str
    new: NewChunk
    base: _Base | None


def store(session: Session, chunks: Iterable[NewChunk]) -> list[int]:
    """Return the id of each chunk, after encoding and inserting those that the store lacks."""
    digests: list[str] = []
    ids: dict[str, int] = {}

    def absent_chunks() -> Iterator[_AbsentChunk]:
        """Yield each chunk that the store lacks once. Note all digests, and the ids of the chunks that it has."""
        for batch in batches(chunks, _plain_size):
            its_digests = list(in_parallel(_digest, batch, _plain_size, uses_objects=False))
            digests.extend(its_digests)
            unseen = {digest: chunk for digest, chunk in zip(its_digests, batch, strict=True) if digest not in ids}
            found = find(session, list(unseen))
            ids.update({digest: found[digest].id if digest in found else NO_CHUNK for digest in unseen})
            absent = {digest: chunk for digest, chunk in unseen.items() if digest not in found}
            bases = _read_bases(session, {chunk.base for chunk in absent.values()})
            for digest, chunk in absent.items():
                objects_to_write(session)
                yield _AbsentChunk(digest, chunk, bases.get(chunk.base))

    encode = partial(_encoded_row, session.objects)
    rows = in_parallel(encode, absent_chunks(), lambda each: _plain_size(each.new), bool(session.objects))
    for batch in batches(rows, lambda row: row.size):
        ids.update(zip((row.digest for row in batch), insert(session, batch), strict=True))
    return [ids[digest] for digest in digests]


def _plain_size(chunk: NewChunk) -> int:
    """Return the size of a chunk's plain bytes."""
    return len(chunk.plain)


def _digest(chunk: NewChunk) -> str:
    """Return the digest of a chunk's plain bytes."""
    return chunk.digest or digest_of([chunk.plain])


def _read_bases(reads: Reads, ids: set[int]) -> dict[int, _Base]:
    """Return those of some chunks that can serve as bases, by id."""
    wanted = list(ids - {NO_CHUNK})
    return {
        base: _Base(digest, StoredChunk(size, data, name), stored_size, count, int(total))
        for base, digest, size, data, name, stored_size, count, total in (
            reads.rows(_bases, ids=wanted) if wanted else []
        )
    }


def _encoded_row(objects: ObjectStore | None, absent: _AbsentChunk) -> ChunkRow:
    """Return the row for a chunk, which is a difference from its base if that pays."""
    plain, width, base, _ = absent.new
    difference = _difference(plain, width, absent.base, objects) if absent.base else None
    if difference:
        return ChunkRow.of(absent.digest, len(plain), base, difference, objects)
    return ChunkRow.of(absent.digest, len(plain), NO_CHUNK, core.byte_planes.encode(plain, width), objects)


def _difference(plain: bytes, width: int, base: _Base, objects: ObjectStore | None) -> bytes | None:
    """Return a chunk encoded as a difference from a base, or None if the base is of no use for it."""
    if base.chunk.size != len(plain):
        return None
    try:
        base_plain = base.chunk.fetched(objects).decoded()
    except StoreError as error:
        if error.kind != "damaged":
            raise
        return None
    if digest_of([base_plain]) != base.digest:  # `verify` reports it, and the new version need not rest on it
        return None
    difference = core.byte_planes.encode(plain, width, base_plain)
    return difference if base.pays_for(difference) else None
