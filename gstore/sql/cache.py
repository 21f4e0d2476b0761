"""Whole-body tables in memory. A committed revision never changes, so an entry is never stale."""

import os
import threading
from collections import OrderedDict

from gstore.model.table import Table

_lock = threading.Lock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)

_MOST_ENTRIES = 1024


class TableCache:
    """Keyed by a body's id, which no other body ever gets, and a revision. The least recently used go first."""

    def __init__(self, most_bytes: int) -> None:
        self._most_bytes = most_bytes
        self._tables: OrderedDict[tuple[int, int], Table] = OrderedDict()

    def get(self, body: int, revision: int) -> Table | None:
        with _lock:
            if (body, revision) in self._tables:
                self._tables.move_to_end((body, revision))
            return self._tables.get((body, revision))

    def nearest(self, body: int, revision: int) -> tuple[int, Table] | None:
        with _lock:
            found = [(number, table) for (owner, number), table in self._tables.items() if owner == body]
        return min(found, key=lambda entry: abs(entry[0] - revision), default=None)

    def put(self, body: int, revision: int, table: Table) -> None:
        if table.nbytes > self._most_bytes:
            return
        with _lock:
            self._tables[body, revision] = table
            size = sum(each.nbytes for each in self._tables.values())
            while size > self._most_bytes or len(self._tables) > _MOST_ENTRIES:
                size -= self._tables.popitem(last=False)[1].nbytes

    def clear(self) -> None:
        with _lock:
            self._tables.clear()
