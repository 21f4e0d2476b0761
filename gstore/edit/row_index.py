"""An index of the rows that a mutation has added or changed."""

from collections.abc import Callable, Collection, Hashable, Iterable
from typing import Any, Generic, TypeVar

from gstore.core.delta import Changes

R = TypeVar("R")


class RowIndex(Generic[R]):
    """An index of the new rows in a Changes, by one of their fields.

    Entries are only ever added, so a lookup skips those that have gone stale. Most values belong to one row, and are
    kept without a container of their own.
    """

    def __init__(self, changes: Changes[Any, R], field: Callable[[R], Hashable]) -> None:
        self._changes = changes
        self._field = field
        self._first: dict[Hashable, Any] = {}  # by value, the key of the first row that had it
        self._others: dict[Hashable, dict[Any, None]] = {}
        self._pending: list[Any] = []  # keys to index at the next lookup, which may never come

    def add_lazily(self, later: Changes[Any, R]) -> None:
        """Queue the keys of further changes, to be indexed at the next lookup."""
        self._pending += later

    def _catch_up(self) -> None:
        """Index the queued keys."""
        changes, field, first = self._changes, self._field, self._first
        for key in self._pending:
            if key in changes and (row := changes[key][1]) is not None:
                value = field(row)
                if first.setdefault(value, key) != key:
                    self._others.setdefault(value, {})[key] = None
        self._pending.clear()

    def size(self, values: Iterable[Hashable]) -> int:
        """Return about how many entries `rows` would have to look at for these values."""
        self._catch_up()
        return sum(len(self._others.get(value, ())) for value in values)

    def rows(self, values: Collection[Hashable]) -> list[R]:
        """Return the new rows whose field has one of these values."""
        if not self._changes or not values:
            return []
        self._catch_up()
        changes, first = self._changes, self._first
        wanted = {value: first[value] for value in values if value in first}
        if not wanted:
            return []
        keys = list(wanted.values())
        for value in wanted.keys() & self._others.keys():
            keys += self._others[value]
        rows = [changes[key][1] for key in dict.fromkeys(keys) if key in changes]
        return [row for row in rows if row is not None and self._field(row) in wanted]
