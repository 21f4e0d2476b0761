"""Reading the chunks of tensors, which are stored once each, encoded by themselves or as a difference from a base.

A base is never a difference itself, so a read decodes at most two rows, however long the history is.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

from gstore import core
from gstore.core.blobs import CHUNK_BYTES
from gstore.core.errors import StoreError
from gstore.sql import tables as t
from gstore.sql.database import VERIFY
from gstore.sql.lazy import sa
from gstore.sql.session import Reads
from gstore.sql.statements import Expression, StreamingStatement, Syntax, const

if TYPE_CHECKING:
    from gstore.sql.objects.object_store import ObjectStore

NO_CHUNK = 0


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
