"""The hash chain over a graph's revisions. It is part of the storage format, and the same on every engine."""

import hashlib
import json
import struct
from collections.abc import Iterable

import numpy as np

from gstore.sql.session import Column

OPENED, CLOSED = "opened", "closed"


class RevisionDigest:
    """Covers the rows that a revision opened and the keys that it closed.

    Whole columns are hashed, in key order, which is ten times quicker than rows. An attribute set enters by the
    hash of its bytes, because its id differs from store to store.
    """

    def __init__(self) -> None:
        self._entries: list[tuple[str, str, str, int, str]] = []

    def add(self, body: str, table: str, action: str, columns: Iterable[Column]) -> None:
        hasher, count = hashlib.sha256(), 0
        for column in columns:
            data, count = _encode(column), len(column)
            hasher.update(struct.pack("<q", len(data)))
            hasher.update(data)
        self._entries.append((body, table, action, count, hasher.hexdigest()))

    def finish(self, parent: str, *log_fields: object) -> str:
        return seal(parent, *log_fields, sorted(self._entries))


def _encode(column: Column) -> bytes:
    if isinstance(column, range):
        column = np.arange(column.start, column.stop)
    if isinstance(column, np.ndarray):
        return column.astype("<i8").tobytes()
    if isinstance(column[0], str):
        return "\0".join(column).encode()
    return b"".join(column) if isinstance(column[0], bytes) else struct.pack(f"<{len(column)}q", *column)


def seal(*values: object) -> str:
    return hashlib.sha256(json.dumps(values).encode()).hexdigest()
