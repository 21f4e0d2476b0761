"""Using a second core. The engines, hashlib and NumPy all do their share without the GIL."""

import _thread
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, TypeVar

from gstore.core.system.cleanup import always

if TYPE_CHECKING:
    from concurrent.futures import Future

A = TypeVar("A")
T = TypeVar("T")
_ROWS_WORTH_A_THREAD = 20_000
_SWITCH_SECONDS = 0.0001


def start_thread(work: Callable[[], object]) -> bool:
    """Run `work` on a new thread. Returns False if there is none to be had, as when the interpreter shuts down.

    An executor will not do: all of them refuse work once the main thread has ended. Nor will a `threading.Thread`,
    whose `start` hands it the GIL, so that the caller could not first enter SQLite.
    """
    try:
        _thread.start_new_thread(work, ())
    except RuntimeError:
        return False
    return True


@contextmanager
def in_background(work: Callable[[], T], rows: int) -> Iterator[Callable[[], T]]:
    """Run `work` by the end of the block: on another thread if `rows` is large, and otherwise after the block's body.

    The `with` statement gives a function that returns the result once the block has ended.
    """
    future = _started(work) if rows >= _ROWS_WORTH_A_THREAD else None
    if future is None:
        results: list[T] = []
        yield lambda: results[0]
        results.append(work())
        return
    try:
        with _switching_quickly():
            yield future.result
    finally:
        future.exception()  # waits, so that the work never outlives the block
    future.result()


@contextmanager
def _switching_quickly() -> Iterator[None]:
    """Make a thread that runs Python hand over the GIL soon after another asks for it, until the block ends.

    By default that takes 5 ms. A thread that returns from SQLite or NumPy every few milliseconds would mostly wait.
    Only a caller that finds the interval long shortens it, and that caller restores it, so no race can leave it short.
    """
    interval = sys.getswitchinterval()
    if interval <= _SWITCH_SECONDS:
        yield
        return
    with always(partial(sys.setswitchinterval, interval)):
        sys.setswitchinterval(_SWITCH_SECONDS)
        yield


def _started(work: Callable[[], T]) -> "Future[T] | None":
    """Start `work` on a new thread and return its future, or None if no thread can be started."""
    from concurrent.futures import Future  # noqa: PLC0415  (it imports logging, which is slow)

    future: Future[T] = Future()

    def run() -> None:
        """Do the work, and put its result or its exception in the future."""
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)

    return future if start_thread(run) else None


def on_both_cores(work: Callable[[A], T], items: Sequence[A], rows: int) -> Iterator[T]:
    """Yield `work(item)` for each item in order, computing two at a time if `rows` is large."""
    for first, second in zip(items[::2], items[1::2], strict=False):
        with in_background(partial(work, second), rows) as second_result:
            first_result = work(first)
        yield first_result
        yield second_result()
    if len(items) % 2:
        yield work(items[-1])


def map_on_both_cores(work: Callable[[A], T], items: Sequence[A], rows: int) -> list[T]:
    """Return `work(item)` for each item. If `rows` is large, two threads each take the next item when they are free."""
    results: dict[int, T] = {}
    pending = enumerate(items)

    def work_off() -> None:
        """Work on items until none is left."""
        for position, item in pending:
            results[position] = work(item)

    with in_background(work_off, rows if len(items) > 1 else 0):
        work_off()
    return [results[position] for position in range(len(items))]


def overlapping(work: Callable[[A], T], items: Iterable[A], share: Callable[[A], float]) -> Iterator[T]:
    """Yield `work(item)` for each item in order, with several under way, each on a thread. It suits work that waits.

    An item starts once the shares of those under way add up to less than 1. Only the calling thread takes items.
    """
    running: deque[tuple[Future[T], float]] = deque()
    try:
        for item in items:
            future = _started(partial(work, item))
            if future is None:
                while running:
                    yield running.popleft()[0].result()
                yield work(item)
                continue
            running.append((future, share(item)))
            while sum(taken for _, taken in running) >= 1:
                yield running.popleft()[0].result()
        while running:
            yield running.popleft()[0].result()
    finally:
        for future, _ in running:
            future.exception()  # waits, so that no work outlives the caller's transaction
