"""A job that has read some of a graph's functions one by one will probably read them all."""

from collections.abc import Callable, Hashable, Mapping
from typing import Generic, TypeVar

K = TypeVar("K", bound=Hashable)
V = TypeVar("V")

_ALWAYS_ONE_BY_ONE = 8
_SHARE_ONE_BY_ONE = 0.02  # which costs about a tenth of reading all


class ReadAhead(Generic[K, V]):
    """After enough questions it reads all the answers, once, and gives each out once."""

    def __init__(self) -> None:
        self._questions = 0
        self._answers: dict[K, V] | None = None

    def take(self, key: K, population: int, read_all: Callable[[], Mapping[K, V]]) -> V | None:
        """None if the caller must read this one by itself."""
        self._questions += 1
        if self._answers is None and self._questions > max(_ALWAYS_ONE_BY_ONE, population * _SHARE_ONE_BY_ONE):
            self._answers = dict(read_all())
        return self._answers.pop(key, None) if self._answers else None
