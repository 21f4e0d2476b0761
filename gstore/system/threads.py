"""Using a second core. The engines, hashlib and NumPy all do their share without the GIL."""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from functools import cache
from typing import TypeVar

T = TypeVar("T")
_ROWS_WORTH_A_THREAD = 20_000


def start_thread(work: Callable[[], object]) -> bool:
    """Run `work` on a new thread. Returns False if there is none to be had, as when the interpreter shuts down.

    An executor will not do: all of them refuse work once the main thread has ended.
    """
    try:
        threading.Thread(target=work, name="gstore", daemon=True).start()
    except RuntimeError:
        return False
    return True


@contextmanager
def alongside(work: Callable[[], T], rows: int) -> Iterator[Callable[[], T]]:
    """Have `work` done by the end of the block: on another thread, if it concerns many rows. Gives its result."""
    future: Future[T] = Future()

    def run() -> None:
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)

    has_thread = rows >= _ROWS_WORTH_A_THREAD and start_thread(run)
    result: Callable[[], T] = future.result if has_thread else cache(work)
    try:
        yield result
    finally:
        if has_thread:
            future.exception()  # waits, so that the work never outlives the block
    result()
