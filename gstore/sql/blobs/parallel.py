"""Working on several chunks at once: on both cores, and with several requests to an object store under way."""

from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

from gstore.core.blobs import CHUNK_BYTES
from gstore.core.system.threads import map_on_both_cores, overlapping

A = TypeVar("A")
T = TypeVar("T")

_BATCH_BYTES = 2 * CHUNK_BYTES  # one chunk for each core
_BYTES_PER_ROW = 50  # which take about as long to encode as a row takes to write
_BYTES_IN_TRANSIT = 8 * CHUNK_BYTES  # to or from an object store
_MOST_REQUESTS = 16


def batches(items: Iterable[T], size_of: Callable[[T], int]) -> Iterator[list[T]]:
    """Group chunks into batches that give both cores work, and that are small enough to keep memory flat."""
    batch: list[T] = []
    size = 0
    for item in items:
        batch.append(item)
        size += size_of(item)
        if size >= _BATCH_BYTES:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def in_parallel(
    work: Callable[[A], T], items: Iterable[A], size_of: Callable[[A], int], uses_objects: bool
) -> Iterator[T]:
    """Yield `work(item)` for each item, using both cores, and with several requests at a time if it `uses_objects`.

    `size_of` gives the bytes of an item.
    """
    if uses_objects:
        yield from overlapping(work, items, lambda item: max(size_of(item) / _BYTES_IN_TRANSIT, 1 / _MOST_REQUESTS))
        return
    for batch in batches(items, size_of):
        yield from map_on_both_cores(work, batch, sum(map(size_of, batch)) // _BYTES_PER_ROW)
