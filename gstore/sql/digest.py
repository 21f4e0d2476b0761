"""The hash chain over a graph's revisions. It is part of the storage format, and the same on every engine."""

import json
import struct
from collections.abc import Iterable
from typing import NamedTuple

from gstore.sql.session import Column
from gstore.system.lazy import hashlib, np

OPENED = "opened"
CLOSED = "closed"


class _Entry(NamedTuple):
    body: str
    table: str
    action: str  # OPENED or CLOSED
    rows: int
    digest: str


class RevisionDigest:
    """Covers the rows that a revision opened and the keys that it closed.

    Whole columns are hashed, in key order, which is ten times quicker than rows. An attribute set enters by the
    hash of its bytes, because its id differs from store to store.
    """

    def __init__(self) -> None:
        self._entries: list[_Entry] = []

    def add(self, body: str, table: str, action: str, columns: Iterable[Column]) -> None:
        hasher = hashlib.sha256()
        rows = 0
        for column in columns:
            rows = len(column)
            data = _encode(column)
            hasher.update(struct.pack("<q", len(data)))
            hasher.update(data)
        self._entries.append(_Entry(body, table, action, rows, hasher.hexdigest()))

    def finish(self, parent: str, *log_fields: object) -> str:
        return seal(parent, *log_fields, sorted(self._entries))


def _encode(column: Column) -> bytes:
    if isinstance(column, range):
        column = np.arange(column.start, column.stop)
    if isinstance(column, np.ndarray):
        return column.astype("<i8").tobytes()
    if isinstance(column[0], str):
        return "\0".join(column).encode()
    if isinstance(column[0], bytes):
        return b"".join(column)
    return struct.pack(f"<{len(column)}q", *column)


def seal(*values: object) -> str:
    return hashlib.sha256(json.dumps(values).encode()).hexdigest()
