"""Copying the encoded chunks of tensors to another store, in their stored form if it has their bases."""

from __future__ import annotations

from collections.abc import Callable, Iterator

import sqlalchemy as sa

from gstore.core import byte_planes
from gstore.core.blobs import digest_of
from gstore.core.errors import Error
from gstore.sql import tables as t
from gstore.sql.blobs import chunk_writes, parallel, tensor_chunks
from gstore.sql.blobs.chunk_writes import ChunkRow, NewChunk
from gstore.sql.blobs.tensor_chunks import NO_CHUNK
from gstore.sql.read.scans import scan
from gstore.sql.session import Row, Session
from gstore.sql.statements import Statement, Syntax


@Statement
def _digests(syntax: Syntax) -> sa.ClauseElement:
    """Select the digest of the chunk `id`, the id of its base, and the digest of that."""
    chunk, base = t.tensor_chunks.c, t.tensor_chunks.core.alias("base").c
    base_digest = sa.select(base.digest).where(base.id == chunk.base).scalar_subquery()
    return sa.select(chunk.digest, chunk.base, base_digest).where(chunk.id == sa.bindparam("id"))


@Statement
def _differences_from(syntax: Syntax) -> sa.ClauseElement:
    """Select the digests of the chunks that are differences from the chunk `base`, the latest first."""
    chunk = t.tensor_chunks.c
    return sa.select(chunk.digest).where(chunk.base == sa.bindparam("base")).order_by(chunk.id.desc())


def all_rows(source: Session, target: Session) -> Iterator[list[Row]]:
    """Yield pages of the rows that give the target all chunks under the same ids, after writing their objects."""
    objects = chunk_writes.objects_to_write(target)

    def moved(numbered: tuple[int, ChunkRow]) -> tuple[int, ChunkRow]:
        """Return the target's row for one of the source's."""
        chunk_id, row = numbered
        encoded = source.objects.get(row.object) if source.objects else row.data
        return chunk_id, ChunkRow.of(row.digest, row.size, row.base, encoded, objects)

    def size_of(numbered: tuple[int, ChunkRow]) -> int:
        """Return the stored size of a chunk."""
        return numbered[1].stored_size

    rows = ((chunk_id, ChunkRow(*fields)) for chunk_id, *fields in scan(source, t.tensor_chunks))
    copies = parallel.in_parallel(moved, rows, size_of, uses_objects=bool(source.objects or objects))
    for batch in parallel.batches(copies, size_of):
        yield [(chunk_id, *row) for chunk_id, row in batch]


def copy_chunk(source: Session, target: Session, chunk_id: int, mismatch: Callable[[], Error]) -> int:
    """Copy one chunk unless the target has it, and return its id there. Raise `mismatch()` if it fails its digest.

    A base is never sent for its own sake: it may be of a graph or a revision that the receiver is not meant to get.
    """
    described = source.rows(_digests, id=chunk_id)
    if not described:
        raise mismatch()
    [(digest, base, base_digest)] = described
    known = chunk_writes.find(target, [digest, base_digest or digest])
    if digest in known:
        return known[digest].id
    chunk = tensor_chunks.read(source, chunk_id).fetched(source.objects)
    plain = chunk.decoded()
    if digest_of([plain]) != digest:
        raise mismatch()

    their_base = known.get(base_digest)
    objects = chunk_writes.objects_to_write(target)
    if base == NO_CHUNK:
        [copied] = chunk_writes.insert(target, [ChunkRow.of(digest, chunk.size, NO_CHUNK, chunk.data, objects)])
    elif their_base and their_base.id == their_base.base:
        _check_base(chunk, base_digest, mismatch)
        [copied] = chunk_writes.insert(target, [ChunkRow.of(digest, chunk.size, their_base.id, chunk.data, objects)])
    else:
        other_base = their_base.base if their_base else _base_of_another_version(source, target, base)
        [copied] = chunk_writes.store(target, [NewChunk(plain, byte_planes.width_of(chunk.data), other_base, digest)])
    return copied


def _check_base(chunk: tensor_chunks.EncodedChunk, digest: str, mismatch: Callable[[], Error]) -> None:
    """Raise unless the sender's base has the digest by which the receiver's was found."""
    assert chunk.base_data is not None
    if digest_of([byte_planes.decode(chunk.base_data, chunk.size)]) != digest:
        raise mismatch()


def _base_of_another_version(source: Session, target: Session, base: int) -> int:
    """Return the target's base for any chunk that is a difference from `base` in the source, or NO_CHUNK."""
    versions = [digest for (digest,) in source.rows(_differences_from, base=base)]
    known = chunk_writes.find(target, versions)
    return next((known[digest].base for digest in versions if digest in known), NO_CHUNK)
