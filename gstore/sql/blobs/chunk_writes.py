"""Storing the chunks of tensors that the store lacks, each as a difference from a base if that pays."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from gstore import core
from gstore.core.blobs import digest_of
from gstore.core.errors import StoreError
from gstore.sql import tables as t
from gstore.sql.blobs.parallel import batches, in_parallel
from gstore.sql.blobs.tensor_chunks import NO_CHUNK, StoredChunk
from gstore.sql.lazy import sa
from gstore.sql.session import Reads, Session
from gstore.sql.statements import Expression, Statement, StreamingStatement, Syntax, const

if TYPE_CHECKING:
    from gstore.sql.objects.object_store import ObjectStore

_LARGEST_DIFFERENCE = 0.9  # of its base's stored size; a larger one is not worth a second decoding


class NewChunk(NamedTuple):
    """A chunk of values to store."""

    plain: bytes
    width: int  # of an element, in bytes
    base: int = NO_CHUNK  # the id of the chunk that it may be stored as a difference from
    digest: str | None = None  # if it is known already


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


def _base_id(chunk: sa.FromClause) -> Expression:
    """Return the id of the base for the next version of a row of `tensor_chunks`: its own base, or else itself."""
    return sa.case((chunk.c.base == const(NO_CHUNK), chunk.c.id), else_=chunk.c.base)


@Statement
def _with_digests(syntax: Syntax) -> sa.ClauseElement:
    """Select the digest and id of each chunk whose digest is in `digests`, and the id of the base that it offers."""
    chunk = t.tensor_chunks.c
    found = sa.select(chunk.digest, chunk.id, _base_id(t.tensor_chunks.core))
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
    offered = sa.select(_base_id(t.tensor_chunks.core)).where(t.tensor_chunks.c.id == link.encoded).scalar_subquery()
    is_encoded = link.encoded != const(NO_CHUNK)
    return sa.select(link.blob, link.pos, offered).where(syntax.among(link.blob, "blobs"), is_encoded)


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
            if absent:
                objects_to_write(session)  # raises before anything is written to the wrong place
            for digest, chunk in absent.items():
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
    rows = reads.rows(_bases, ids=wanted) if wanted else []
    return {
        base: _Base(digest, StoredChunk(size, data, name), stored_size, count, int(total))
        for base, digest, size, data, name, stored_size, count, total in rows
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
