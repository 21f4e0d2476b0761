"""Attribute sets, which graphs and revisions share by content.

A writer looks a value up and inserts it if it is absent. Two writers that race both insert it, which is harmless.
"""

from __future__ import annotations

import hashlib
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import NamedTuple

from gstore.core import attr_sets as sets
from gstore.core.summaries import storable, summarise
from gstore.sql.lazy import sa
from gstore.sql.session import Reads, Session, split_columns
from gstore.sql.statements import Statement, Syntax
from gstore.sql.tables import attr_sets, attr_values

_summarise = lru_cache(maxsize=4096)(summarise)


class ValueRow(NamedTuple):
    """A row of `attr_values`, without the id of its set."""

    pos: int
    key: str
    kind: str
    value: str
    blob: str  # empty unless the value is large


def digest_of(data: bytes) -> bytes:
    """Return the SHA-256 of an encoded set, which stands for it in a revision's digest."""
    return hashlib.sha256(data).digest()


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


@Statement
def _hashes_and_ids(syntax: Syntax) -> sa.ClauseElement:
    """Select the hashes and the ids of the attribute sets whose hash is in `keys`, as two texts."""
    columns = map(syntax.joined_numbers, (attr_sets.c.hash, attr_sets.c.id))
    return sa.select(*columns).where(syntax.among(attr_sets.c.hash, "keys"))


def read_sets(reads: Reads, ids: list[int]) -> dict[int, bytes]:
    """Return the encoded attribute sets that have these ids, by id."""
    return dict(reads.rows(_sets("id"), keys=ids))


class Sets:
    """Distinct attribute sets that are to be stored, with their hashes."""

    def __init__(self, distinct: list[bytes]) -> None:
        self.distinct = distinct
        self.digests = list(map(digest_of, distinct))
        self._hashes = list(map(lookup_hash, self.digests))
        self._value_rows: dict[bytes, list[ValueRow]] = {}

    def prepare(self) -> None:
        """Compute the sets' value rows ahead of `intern`. It needs no connection, so any thread may."""
        self._value_rows = {data: value_rows(data) for data in self.distinct}

    def stored_ids(self, session: Session) -> list[int]:
        """Return the id of each set, all of which are stored. Their bytes are compared only if two share a hash."""
        [texts] = session.rows(_hashes_and_ids, keys=self._hashes)
        hashes, ids = split_columns(texts)
        ids_by_hash = dict(zip(hashes, ids, strict=True))
        has_one_row_each = len(ids) == len(ids_by_hash) == len(self.distinct)
        return [ids_by_hash[each] for each in self._hashes] if has_one_row_each else self.intern(session)

    def intern(self, session: Session, known: Mapping[bytes, int] = {}) -> list[int]:
        """Return the id of each set, after inserting the new ones. `known` has ids that need no lookup."""
        ids = dict(known)
        unknown = {data: lookup for data, lookup in zip(self.distinct, self._hashes, strict=True) if data not in ids}
        if unknown:
            ids |= {data: set_id for set_id, data in session.rows(_sets("hash"), keys=list(unknown.values()))}
        new = {data: lookup for data, lookup in unknown.items() if data not in ids}
        if new:
            new_ids = session.new_ids(attr_sets, len(new))
            ids.update(zip(new, new_ids, strict=True))
            session.insert(attr_sets, {"id": new_ids, "hash": list(new.values()), "data": list(new)})
            self._insert_values(session, zip(new_ids, new, strict=True))
        return [ids[data] for data in self.distinct]

    def _insert_values(self, session: Session, new: Iterable[tuple[int, bytes]]) -> None:
        """Insert the value rows of new sets, which are given with their ids."""
        rows = [(set_id, *row) for set_id, data in new for row in self._value_rows.get(data) or value_rows(data)]
        session.insert_rows(attr_values, rows)
