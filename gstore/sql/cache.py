"""An in-memory cache of the bodies that were read whole. A key holds its revision's digest, so no entry goes stale."""

from __future__ import annotations

import threading
from collections import OrderedDict
from typing import TYPE_CHECKING, NamedTuple

from gstore.core.system.cleanup import on_fork

if TYPE_CHECKING:
    from gstore.core.columns import Columns

_MOST_ENTRIES = 1024

_lock = threading.RLock()
on_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


class CacheKey(NamedTuple):
    """A body at one revision, with that revision's digest."""

    body: int
    revision: int
    digest: str


class ColumnsCache:
    """A cache of bodies' columns, bounded in bytes and entries, that evicts the least recently used."""

    def __init__(self, most_bytes: int) -> None:
        self._most_bytes = most_bytes
        self._entries: OrderedDict[CacheKey, Columns] = OrderedDict()
        self._bytes = 0

    def get(self, key: CacheKey) -> Columns | None:
        """Return the cached columns for a key, or None, and mark them as recently used."""
        with _lock:
            if key in self._entries:
                self._entries.move_to_end(key)
            return self._entries.get(key)

    def nearest(self, wanted: CacheKey) -> CacheKey | None:
        """Return the key of the same body whose revision is closest in number, or None.

        That revision may belong to a history that was lost.
        """
        with _lock:
            same_body = [key for key in self._entries if key.body == wanted.body]
        return min(same_body, key=lambda key: abs(key.revision - wanted.revision), default=None)

    def put(self, key: CacheKey, columns: Columns) -> None:
        """Cache a body's columns unless they exceed the whole cache, and evict old entries to make room."""
        if columns.nbytes > self._most_bytes:
            return
        with _lock:
            if key in self._entries:
                return
            self._entries[key] = columns
            self._bytes += columns.nbytes
            while self._entries and (self._bytes > self._most_bytes or len(self._entries) > _MOST_ENTRIES):
                _, oldest = self._entries.popitem(last=False)
                self._bytes -= oldest.nbytes

    def clear(self) -> None:
        """Remove all entries."""
        with _lock:
            self._entries.clear()
            self._bytes = 0
