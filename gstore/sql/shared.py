"""Attribute sets and blobs, which graphs and revisions share by content.

A writer looks a value up and inserts it if it is absent. Two writers that race both insert it, which is harmless.
"""

import hashlib
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import Self

from sqlalchemy import ClauseElement, bindparam, func, select

from gstore.core import attr_sets as sets
from gstore.core.blobs import CHUNK_BYTES, Blobs
from gstore.core.summaries import storable, summarise
from gstore.errors import StoreError
from gstore.sql.session import Reads, Row, Session
from gstore.sql.statements import Statement, Syntax, const
from gstore.sql.tables import attr_sets, attr_values, blob_chunks, blobs

_CHUNK_BYTES_PER_INSERT = 4 * CHUNK_BYTES
_summarise = lru_cache(maxsize=4096)(summarise)


def lookup_hash(digest: bytes) -> int:
    """Eight bytes of a SHA-256 keep the index small. A lookup compares the bytes themselves."""
    return int.from_bytes(digest[:8], "little", signed=True)


def value_rows(data: bytes) -> list[Row]:
    """The rows of `attr_values` for one set, without its id."""
    return [
        (pos, storable(key), *_summarise(value), value.digest if isinstance(value, sets.Large) else "")
        for pos, (key, value) in enumerate(sets.decode(data).values.items())
    ]


@Statement
def _sets(syntax: Syntax, by: str) -> ClauseElement:
    return select(attr_sets.c.id, attr_sets.c.data).where(syntax.among(attr_sets.c[by], "keys"))


def read_sets(reads: Reads, ids: list[int]) -> dict[int, bytes]:
    return dict(reads.rows(_sets("id"), keys=ids))


class Sets:
    """Distinct attribute sets on their way into the store."""

    def __init__(self, distinct: list[bytes]) -> None:
        self._distinct = distinct
        self.digests = [hashlib.sha256(data).digest() for data in distinct]
        self._hashes = list(map(lookup_hash, self.digests))
        self._value_rows: dict[bytes, list[Row]] = {}

    def prepared(self) -> Self:
        """Do ahead of time what `intern` would do for new sets. It needs no connection, so any thread may."""
        self._value_rows = {data: value_rows(data) for data in self._distinct}
        return self

    def intern(self, session: Session, pending: Blobs) -> list[int]:
        """The id of each set. New ones are inserted, with their large values."""
        hashes = self._hashes
        ids = {data: number for number, data in session.rows(_sets("hash"), keys=hashes)}
        if new := [at for at, data in enumerate(self._distinct) if data not in ids]:
            new_ids, new_sets = session.new_ids(attr_sets, len(new)), [self._distinct[at] for at in new]
            ids.update(zip(new_sets, new_ids, strict=True))
            session.insert(attr_sets, {"id": new_ids, "hash": [hashes[at] for at in new], "data": new_sets})
            rows = [(ids[data], *row) for data in new_sets for row in self._value_rows.get(data) or value_rows(data)]
            session.insert_rows(attr_values, rows)
            write_blobs(session, [row[-1] for row in rows if row[-1]], pending)
        return [ids[data] for data in self._distinct]


@Statement
def _blobs(syntax: Syntax) -> ClauseElement:
    return select(blobs.c.digest).where(syntax.among(blobs.c.digest, "digests"))


def has_blob(reads: Reads, digest: str) -> bool:
    return bool(reads.rows(_blobs, digests=[digest]))


def write_blobs(session: Session, digests: Iterable[str], pending: Blobs) -> None:
    """Make sure that the store has these blobs."""
    if not (wanted := dict.fromkeys(digests)):
        return
    for (digest,) in session.rows(_blobs, digests=list(wanted)):
        wanted.pop(digest, None)
    ids, sizes = session.new_ids(blobs, len(wanted)), []
    batch: list[Row] = []
    batch_bytes = 0

    for number, digest in zip(ids, wanted, strict=True):
        sizes.append(0)
        for pos, chunk in enumerate(pending.stream(digest)):
            batch.append((number, pos, chunk))
            sizes[-1] += len(chunk)
            batch_bytes += len(chunk)
            if batch_bytes >= _CHUNK_BYTES_PER_INSERT:
                session.insert_rows(blob_chunks, batch)
                batch, batch_bytes = [], 0
    session.insert_rows(blob_chunks, batch)
    session.insert(blobs, {"id": ids, "digest": list(wanted), "size": sizes})


@Statement
def _chunk(syntax: Syntax) -> ClauseElement:
    first = select(func.min(blobs.c.id + const(0))).where(blobs.c.digest == bindparam("digest")).correlate(None)
    data = select(blob_chunks.c.data).where(blob_chunks.c.blob == blobs.c.id, blob_chunks.c.pos == bindparam("pos"))
    return select(blobs.c.size, data.scalar_subquery()).where(blobs.c.id == first.scalar_subquery())


def read_chunks(reads: Reads, digest: str) -> Iterator[bytes]:
    pos = done = 0
    while True:
        [(size, chunk)] = reads.rows(_chunk, digest=digest, pos=pos) or [(1, None)]
        if chunk is None and size:
            raise StoreError.of("damaged", f"the store lacks part of blob {digest}; run `gstore verify`")
        yield chunk or b""
        pos, done = pos + 1, done + len(chunk or b"")
        if done >= size:
            return
