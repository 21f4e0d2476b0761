"""Attribute sets and blobs, which graphs and revisions share by content.

A writer looks a value up and inserts it if it is absent. Two writers that race both insert it, which is harmless.
"""

from __future__ import annotations

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

from gstore.core import attr_sets as sets
from gstore.core.blobs import CHUNK_BYTES, Blobs
from gstore.core.errors import NotFoundError
from gstore.core.summaries import storable, summarise
from gstore.sql.lazy import sa
from gstore.sql.session import Reads, Row, Session
from gstore.sql.statements import Statement, Syntax
from gstore.sql.tables import attr_sets, attr_values, blob_chunks, blobs

_CHUNK_BYTES_PER_INSERT = 4 * CHUNK_BYTES
_summarise = lru_cache(maxsize=4096)(summarise)


class ValueRow(NamedTuple):
    """A row of `attr_values`, without the id of its set."""

    pos: int
    key: str
    kind: str
    value: str
    blob: str  # empty unless the value is large


def lookup_hash(digest: bytes) -> int:
    """Return eight bytes of a SHA-256 as a number, which keeps the index small. A lookup compares the sets too."""
    return int.from_bytes(digest[:8], "little", signed=True)


def value_rows(data: bytes) -> list[ValueRow]:
    """Return a row of `attr_values` for each attribute of an encoded set."""
    rows = []
    for pos, (key, value) in enumerate(sets.decode(data).values.items()):
        kind, text = _summarise(value)
        blob = value.digest if isinstance(value, sets.Large) else ""
        rows.append(ValueRow(pos, storable(key), kind, text, blob))
    return rows


@Statement
def _sets(syntax: Syntax, by: str) -> sa.ClauseElement:
    """Select the id and data of the attribute sets whose column `by`, "id" or "hash", is in `keys`."""
    return sa.select(attr_sets.c.id, attr_sets.c.data).where(syntax.among(attr_sets.c[by], "keys"))


def read_sets(reads: Reads, ids: list[int]) -> dict[int, bytes]:
    """Return the encoded attribute sets that have these ids, by id."""
    return dict(reads.rows(_sets("id"), keys=ids))


class Sets:
    """Distinct attribute sets that are to be stored, with their hashes."""

    def __init__(self, distinct: list[bytes]) -> None:
        self.distinct = distinct
        self.digests = [hashlib.sha256(data).digest() for data in distinct]
        self._hashes = list(map(lookup_hash, self.digests))
        self._value_rows: dict[bytes, list[ValueRow]] = {}

    def prepare(self) -> None:
        """Compute the sets' value rows ahead of `intern`. It needs no connection, so any thread may."""
        self._value_rows = {data: value_rows(data) for data in self.distinct}

    def intern(self, session: Session, pending: Blobs, known: Mapping[bytes, int] = {}) -> list[int]:
        """Return the id of each set, after inserting the new sets and their large values.

        `known` has ids that need no lookup, and `pending` has the bytes of the large values.
        """
        ids = dict(known)
        unknown = {data: lookup for data, lookup in zip(self.distinct, self._hashes, strict=True) if data not in ids}
        if unknown:
            ids |= {data: set_id for set_id, data in session.rows(_sets("hash"), keys=list(unknown.values()))}
        new = {data: lookup for data, lookup in unknown.items() if data not in ids}
        if new:
            new_ids = session.new_ids(attr_sets, len(new))
            ids.update(zip(new, new_ids, strict=True))
            session.insert(attr_sets, {"id": new_ids, "hash": list(new.values()), "data": list(new)})
            self._insert_values(session, zip(new_ids, new, strict=True), pending)
        return [ids[data] for data in self.distinct]

    def _insert_values(self, session: Session, new: Iterable[tuple[int, bytes]], pending: Blobs) -> None:
        """Insert the value rows of new sets, and the blobs of their large values."""
        rows: list[Row] = []
        large = []
        for set_id, data in new:
            for row in self._value_rows.get(data) or value_rows(data):
                rows.append((set_id, *row))
                if row.blob:
                    large.append(row.blob)
        session.insert_rows(attr_values, rows)
        write_blobs(session, large, pending)


@Statement
def _stored_digests(syntax: Syntax) -> sa.ClauseElement:
    """Select those of `digests` that the store has a blob for."""
    return sa.select(blobs.c.digest).where(syntax.among(blobs.c.digest, "digests"))


def has_blob(reads: Reads, digest: str) -> bool:
    """Return whether the store has a blob with this digest."""
    return bool(reads.rows(_stored_digests, digests=[digest]))


def absent_blobs(reads: Reads, digests: Iterable[str]) -> list[str]:
    """Return the digests that the store has no blob for, each once and in the given order."""
    wanted = dict.fromkeys(digests)
    if wanted:
        for (digest,) in reads.rows(_stored_digests, digests=list(wanted)):
            wanted.pop(digest, None)
    return list(wanted)


def write_blobs(session: Session, digests: Iterable[str], pending: Blobs) -> None:
    """Insert each of these blobs that the store lacks, with its bytes from `pending`."""
    absent = absent_blobs(session, digests)
    if not all(digest in pending for digest in absent):
        raise NotFoundError.of("no_blob", "a value that this change uses went with a dropped graph")
    insert_blobs(session, {digest: pending.stream(digest) for digest in absent})


def insert_blobs(session: Session, contents: Mapping[str, Iterable[bytes]]) -> Sequence[int]:
    """Insert blobs with their chunks, and return their ids."""
    if not contents:
        return []
    ids = session.new_ids(blobs, len(contents))
    sizes = []
    batch: list[Row] = []
    batch_bytes = 0

    for blob_id, chunks in zip(ids, contents.values(), strict=True):
        size = 0
        for pos, chunk in enumerate(chunks):
            batch.append((blob_id, pos, chunk))
            size += len(chunk)
            batch_bytes += len(chunk)
            if batch_bytes >= _CHUNK_BYTES_PER_INSERT:
                session.insert_rows(blob_chunks, batch)
                batch = []
                batch_bytes = 0
        sizes.append(size)
    session.insert_rows(blob_chunks, batch)
    session.insert(blobs, {"id": ids, "digest": list(contents), "size": sizes})
    return ids
