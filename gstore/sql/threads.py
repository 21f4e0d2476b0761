"""Using a second core. The engines, hashlib and NumPy all do their share without the GIL."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from typing import TypeVar

T = TypeVar("T")
_ROWS_WORTH_A_THREAD = 20_000


@contextmanager
def alongside(work: Callable[[], T], rows: int) -> Iterator[Callable[[], T]]:
    """Have `work` done by the end of the block: on another thread, if it concerns many rows. Gives its result."""
    if rows < _ROWS_WORTH_A_THREAD:
        yield (result := cache(work))
        result()
        return
    with ThreadPoolExecutor(1) as helper:
        yield (future := helper.submit(work)).result
        future.result()
