"""The hash chain over a graph's revisions. It is part of the storage format, and the same on every engine."""

import json
import struct
from collections.abc import Iterable
from typing import NamedTuple

from gstore.core.system.lazy import hashlib, np
from gstore.sql.session import Column

OPENED = "opened"
CLOSED = "closed"
_ROWS_PER_PIECE = 10_000
_NUMBER_BYTES = 8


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
            size, pieces = _encode(column)
            hasher.update(struct.pack("<q", size))
            for piece in pieces:
                hasher.update(piece)
        self._entries.append(_Entry(body, table, action, rows, hasher.hexdigest()))

    def finish(self, parent: str, *log_fields: object) -> str:
        return seal(parent, *log_fields, sorted(self._entries))


def _encode(column: Column) -> tuple[int, Iterable[bytes]]:
    """The size of a column's bytes, and those bytes a piece at a time."""
    if isinstance(column[0], str):
        data = "\0".join(column).encode()
        return len(data), [data]
    pieces = (column[at : at + _ROWS_PER_PIECE] for at in range(0, len(column), _ROWS_PER_PIECE))
    if isinstance(column[0], bytes):
        return sum(map(len, column)), map(b"".join, pieces)
    return len(column) * _NUMBER_BYTES, map(_encode_numbers, pieces)


def _encode_numbers(numbers: Column) -> bytes:
    if isinstance(numbers, np.ndarray):
        return numbers.astype("<i8").tobytes()
    return struct.pack(f"<{len(numbers)}q", *numbers)


def seal(*values: object) -> str:
    return hashlib.sha256(json.dumps(values).encode()).hexdigest()
