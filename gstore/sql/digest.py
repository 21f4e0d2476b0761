"""The hash chain over a graph's revisions. It is part of the storage format, and the same on every engine."""

import json
import sys
from array import array
from collections.abc import Iterable
from typing import NamedTuple

from gstore.core.system.lazy import hashlib, np
from gstore.sql.session import Column

OPENED = "opened"
CLOSED = "closed"
_NUMBERS_WORTH_NUMPY = 100_000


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
        for column in columns:
            data = _encode(column)
            hasher.update(len(data).to_bytes(8, "little"))
            hasher.update(data)
        self._table_digests.append(_TableDigest(body, table, action, len(column), hasher.hexdigest()))

    def finish(self, parent: str, *log_fields: object) -> str:
        """Return the revision's digest, which also covers its parent's digest and its log entry."""
        return hash_values(parent, *log_fields, sorted(self._table_digests))


def _encode(column: Column) -> bytes | memoryview:
    """Encode a column: numbers as little-endian 64-bit integers, texts with NULs between them, bytes as they are."""
    if isinstance(column, range) and len(column) > _NUMBERS_WORTH_NUMPY:
        column = np.arange(column.start, column.stop, column.step)
    first = column[0]
    if isinstance(first, int):
        numbers = array("q", column)
        if sys.byteorder == "big":
            numbers.byteswap()
        return numbers.tobytes()
    if isinstance(first, bytes):
        return b"".join(column)
    if hasattr(column, "spans"):  # node names in one buffer, which also has a NUL after the last
        return memoryview(column.spans().data)[:-1]
    if isinstance(first, str):
        return "\0".join(column).encode()
    values = np.asarray(column)
    holds_bytes = values.dtype.kind == "V"
    return (values if holds_bytes else values.astype("<i8")).view(np.uint8).data


def hash_values(*values: object) -> str:
    """Return the SHA-256 of the values as a JSON list, in hexadecimal."""
    return hashlib.sha256(json.dumps(values).encode()).hexdigest()
