"""Reading ahead: a job that has read some of a graph's functions one by one will probably read them all."""

from collections.abc import Callable, Hashable, Mapping
from typing import Generic, TypeVar

K = TypeVar("K", bound=Hashable)
V = TypeVar("V")

_ALWAYS_ONE_BY_ONE = 8
_SHARE_ONE_BY_ONE = 0.02  # which costs about a tenth of reading all


class ReadAhead(Generic[K, V]):
    """A buffer that reads all values at once after enough were requested one by one, and hands each out once."""

    def __init__(self) -> None:
        self._requests = 0
        self._values: dict[K, V] | None = None

    def take(self, key: K, key_count: int, read_all: Callable[[], Mapping[K, V]]) -> V | None:
        """Count a request, and return the key's value if it was read ahead. Return None if the caller must read it."""
        self._requests += 1
        if self._values is None and self._requests > max(_ALWAYS_ONE_BY_ONE, key_count * _SHARE_ONE_BY_ONE):
            self._values = dict(read_all())
        return self._values.pop(key, None) if self._values else None
