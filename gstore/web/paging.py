"""Long lists, a page at a time."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

from flask import abort, request

T = TypeVar("T")
U = TypeVar("U")
PAGE_SIZE = 100
_MOST_DIGITS = 9


@dataclass(frozen=True)
class Page(Generic[T]):
    """One page of a list.

    `key` is the query parameter that holds the page's number, and `first` counts from 1. `total` is None if the list
    was not read to its end.
    """

    rows: Sequence[T]
    key: str
    number: int
    first: int
    has_next: bool
    total: int | None

    def with_rows(self, rows: Iterable[U]) -> "Page[U]":
        """Return the same page with other rows, which were worked out from its own."""
        return Page(list(rows), self.key, self.number, self.first, self.has_next, self.total)


def whole_number(text: str, what: str) -> int:
    """Parse a whole number from the address, or end the request with an error that names `what` it is."""
    if not (text.isascii() and text.isdigit() and len(text) <= _MOST_DIGITS):
        abort(400, f"The {what} in this address must be a whole number.")
    return int(text)


def _asked_page(key: str) -> int:
    """Return the page number in the query parameter `key`, which is 1 by default."""
    return max(whole_number(request.args.get(key, "1"), "page"), 1)


def enough_for_page(key: str = "page", size: int = PAGE_SIZE) -> int:
    """Return how many rows to read, to show the page and to know whether another follows."""
    return _asked_page(key) * size + 1


def paged(rows: Sequence[T], key: str = "page", size: int = PAGE_SIZE, is_whole: bool = True) -> Page[T]:
    """Return the page of `rows` that the request asks for. A page past the end gives the last.

    `is_whole` is false if `rows` may be only the start of the list.
    """
    last_page = max((len(rows) - 1) // size + 1, 1)
    number = min(_asked_page(key), last_page)
    start = (number - 1) * size
    has_next = len(rows) > start + size
    total = len(rows) if is_whole or not has_next else None
    return Page(rows[start : start + size], key, number, start + 1, has_next, total)
