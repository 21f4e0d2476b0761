"""The hash chain over a graph's revisions. It is part of the storage format, and the same on every engine."""

import json
import struct
from collections.abc import Iterable
from typing import NamedTuple

from gstore.core.system.lazy import hashlib
from gstore.sql.session import Column

OPENED = "opened"
CLOSED = "closed"
_ROWS_PER_BATCH = 10_000
_NUMBER_BYTES = 8


class _TableDigest(NamedTuple):
    """The hash of the rows that a revision opened, or closed, in one table of one body."""

    body: str
    table: str
    action: str  # OPENED or CLOSED
    rows: int
    digest: str


class RevisionDigest:
    """The digest of one revision, built up from the rows that it opened and the keys that it closed.

    Whole columns are hashed, in key order, which is ten times quicker than rows. An attribute set enters by the hash of
    its bytes, because its id differs from store to store.
    """

    def __init__(self) -> None:
        self._table_digests: list[_TableDigest] = []

    def add(self, body: str, table: str, action: str, columns: Iterable[Column]) -> None:
        """Hash all the rows that the revision opened, or all that it closed, in one table of a body."""
        hasher = hashlib.sha256()
        rows = 0
        for column in columns:
            rows = len(column)
            size, batches = _encode(column)
            hasher.update(struct.pack("<q", size))
            for batch in batches:
                hasher.update(batch)
        self._table_digests.append(_TableDigest(body, table, action, rows, hasher.hexdigest()))

    def finish(self, parent: str, *log_fields: object) -> str:
        """Return the revision's digest, which also covers its parent's digest and its log entry."""
        return hash_values(parent, *log_fields, sorted(self._table_digests))


def _encode(column: Column) -> tuple[int, Iterable[bytes]]:
    """Return the size of a column's encoding, and the encoded bytes in batches."""
    if isinstance(column[0], str):
        data = "\0".join(column).encode()
        return len(data), [data]
    batches = (column[start : start + _ROWS_PER_BATCH] for start in range(0, len(column), _ROWS_PER_BATCH))
    if isinstance(column[0], bytes):
        return sum(map(len, column)), map(b"".join, batches)
    return len(column) * _NUMBER_BYTES, map(_encode_numbers, batches)


def _encode_numbers(numbers: Column) -> bytes:
    """Encode numbers as little-endian 64-bit integers."""
    if hasattr(numbers, "astype"):  # `isinstance` would import NumPy
        return numbers.astype("<i8").tobytes()
    return struct.pack(f"<{len(numbers)}q", *numbers)


def hash_values(*values: object) -> str:
    """Return the SHA-256 of the values as a JSON list, in hexadecimal."""
    return hashlib.sha256(json.dumps(values).encode()).hexdigest()
