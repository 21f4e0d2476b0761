"""Working out the digests of revisions from their stored rows."""

import struct
from collections import defaultdict
from collections.abc import Callable
from typing import Any

from google.protobuf.message import DecodeError

from gstore.sql import tables as t
from gstore.sql.digest import CLOSED, OPENED, RevisionDigest
from gstore.sql.session import Row, as_columns
from gstore.sql.tables import Table

# What a stored value of the wrong type raises.
WRONG_TYPE_ERRORS = (TypeError, ValueError, AttributeError, DecodeError, struct.error)


class RowDigests:
    """The digests of a graph's revisions, built up from its stored rows.

    `set_digest` gives the hash of an attribute set by its id, and `blob_digest` the text to hash for a part's blob.
    """

    def __init__(self, set_digest: Callable[[int], bytes], blob_digest: Callable[[str], str] = str) -> None:
        self.by_revision: dict[int, RevisionDigest] = defaultdict(RevisionDigest)
        self._hashed_as: dict[str, Callable[[Any], object]] = {"attrs": set_digest, "blob": blob_digest}

    def add(self, body: str, table: Table, rows: list[Row]) -> None:
        """Add all of a body's rows in one table. Each has its `since`, its `until`, and then its content."""
        self.add_opened(body, table, rows)
        self.add_closed(body, table, rows)

    def add_opened(self, body: str, table: Table, rows: list[Row]) -> None:
        """Count each row towards the revision of its `since`."""
        contents: dict[int, list[Row]] = defaultdict(list)
        for row in rows:
            since = row[0]
            content = row[2:]  # a starred name would make a list, which costs more for a million rows
            contents[since].append(content)
        self._add_groups(body, table, OPENED, contents)

    def add_closed(self, body: str, table: Table, rows: list[Row]) -> None:
        """Count the key of each row that is not live towards the revision of its `until`."""
        key_width = len(t.KEYS[table])
        keys: dict[int, list[Row]] = defaultdict(list)
        for row in rows:
            until = row[1]
            if until != 0:
                content = row[2:]
                keys[until].append(content[:key_width])
        self._add_groups(body, table, CLOSED, keys)

    def _add_groups(self, body: str, table: Table, action: str, groups: dict[int, list[Row]]) -> None:
        """Hash each revision's rows or keys in key order, and add them to that revision's digest."""
        for revision, group in groups.items():
            # Not strict, since a closed row has only the columns of its key.
            columns = dict(zip(t.CONTENT[table], as_columns(sorted(group)), strict=False))
            for name in columns.keys() & self._hashed_as.keys():
                columns[name] = list(map(self._hashed_as[name], columns[name]))
            self.by_revision[revision].add(body, table.name, action, columns.values())
