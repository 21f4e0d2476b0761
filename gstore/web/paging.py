"""Long lists, a page at a time."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

from flask import abort, request

T = TypeVar("T")
PAGE_SIZE = 100
_MOST_DIGITS = 9


@dataclass(frozen=True)
class Page(Generic[T]):
    """`key` is the part of the query that has its number. `total` is None if the list was not read to its end."""

    rows: Sequence[T]
    key: str
    number: int
    first: int
    has_next: bool
    total: int | None


def whole_number(text: str, what: str) -> int:
    if not (text.isascii() and text.isdigit() and len(text) <= _MOST_DIGITS):
        abort(400, f"The {what} in this address must be a whole number.")
    return int(text)


def _number(key: str) -> int:
    return max(whole_number(request.args.get(key, "1"), "page"), 1)


def enough_for_page() -> int:
    """How much of a list to read, to show the page and to know whether another follows."""
    return _number("page") * PAGE_SIZE + 1


def paged(rows: Sequence[T], key: str = "page", size: int = PAGE_SIZE, is_whole: bool = True) -> Page[T]:
    """A page past the end gives the last."""
    number = min(_number(key), max((len(rows) - 1) // size + 1, 1))
    start = (number - 1) * size
    has_next = len(rows) > start + size
    total = len(rows) if is_whole or not has_next else None
    return Page(rows[start : start + size], key, number, start + 1, has_next, total)
