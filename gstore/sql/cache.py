"""Whole-body tables in memory. An entry is known by its revision's digest, so it is never stale."""

import threading
from collections import OrderedDict
from typing import NamedTuple

from gstore.core.columns import Columns
from gstore.system.cleanup import on_fork

_MOST_ENTRIES = 1024

_lock = threading.RLock()
on_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


class CacheKey(NamedTuple):
    body: int
    revision: int
    digest: str


class TableCache:
    """The least recently used tables go first."""

    def __init__(self, most_bytes: int) -> None:
        self._most_bytes = most_bytes
        self._tables: OrderedDict[CacheKey, Columns] = OrderedDict()

    def get(self, key: CacheKey) -> Columns | None:
        with _lock:
            if key in self._tables:
                self._tables.move_to_end(key)
            return self._tables.get(key)

    def nearest(self, wanted: CacheKey) -> CacheKey | None:
        """The cached revision of the same body that is closest in number. It may be of a history that was lost."""
        with _lock:
            same_body = [key for key in self._tables if key.body == wanted.body]
        return min(same_body, key=lambda key: abs(key.revision - wanted.revision), default=None)

    def put(self, key: CacheKey, table: Columns) -> None:
        if table.nbytes > self._most_bytes:
            return
        with _lock:
            self._tables[key] = table
            size = sum(each.nbytes for each in self._tables.values())
            while size > self._most_bytes or len(self._tables) > _MOST_ENTRIES:
                _, oldest = self._tables.popitem(last=False)
                size -= oldest.nbytes

    def clear(self) -> None:
        with _lock:
            self._tables.clear()
