"""Walking a graph of any kind of item, without recursion."""

from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import TypeVar

T = TypeVar("T", bound=Hashable)


def reachable(starts: Iterable[T], neighbours: Callable[[T], Iterable[T]]) -> Iterator[T]:
    """Yield the starts and every item that `neighbours` leads to from them, each once, depth first.

    >>> sorted(reachable(["a"], {"a": ["b"], "b": ["a", "c"], "c": [], "d": ["a"]}.__getitem__))
    ['a', 'b', 'c']
    """
    seen: set[T] = set()
    pending = list(starts)
    while pending:
        item = pending.pop()
        if item not in seen:
            seen.add(item)
            yield item
            pending += neighbours(item)
