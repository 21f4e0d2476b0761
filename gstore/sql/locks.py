"""The queue in which the writers of a SQLite file wait. SQLite's own busy timeout polls, and can starve a writer."""

import os
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from gstore.errors import StoreError
from gstore.reporting import WAITING, report

if sys.platform != "win32":
    import fcntl

_descriptors: set[int] = set()
_descriptors_lock = threading.RLock()


def busy(timeout: float) -> StoreError:
    advice = "nothing was written; try again, or raise timeout= or --timeout"
    return StoreError.of("busy", f"another writer still holds the lock after {timeout:g} s; {advice}")


@contextmanager
def turn_to_write(database: Path, timeout: float) -> Iterator[None]:
    """Hold the write lock. Whoever is next holds a second lock, so that the last writer cannot cut back in."""
    if sys.platform == "win32":  # BEGIN IMMEDIATE alone keeps writers apart there
        yield
        return
    deadline = time.monotonic() + timeout
    place = _acquire(f"{database}-queue", deadline, timeout)
    try:
        lock = _acquire(f"{database}-lock", deadline, timeout)
    finally:
        _release(place)
    try:
        yield
    finally:
        _release(lock)


if sys.platform != "win32":

    def _acquire(path: str, deadline: float, timeout: float) -> int:
        with _descriptors_lock:
            descriptor = os.open(path, os.O_RDONLY | os.O_CREAT, 0o666)
            _descriptors.add(descriptor)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            if not _wait_for(descriptor, deadline):
                raise busy(timeout) from None
        except BaseException:
            _release(descriptor)
            raise
        return descriptor

    def _wait_for(descriptor: int, deadline: float) -> bool:
        """flock has no timeout, so a thread does the waiting. If we give up, it lets the lock go when it comes."""
        acquired, decided, wanted = threading.Event(), threading.Event(), False

        def wait() -> None:
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            acquired.set()
            decided.wait()
            if not wanted:
                _release(descriptor)

        try:
            threading.Thread(target=wait, name="gstore-lock", daemon=True).start()
            report(WAITING)
            wanted = acquired.wait(min(max(deadline - time.monotonic(), 0), threading.TIMEOUT_MAX))
        finally:
            decided.set()
        return wanted

    def _release(descriptor: int) -> None:
        with _descriptors_lock:
            if descriptor in _descriptors:
                _descriptors.remove(descriptor)
                os.close(descriptor)

    def _forget_in_child() -> None:
        """A child's copy of a descriptor would keep the lock held after its parent let go, or died."""
        for descriptor in list(_descriptors):
            _release(descriptor)
        _descriptors_lock.release()

    os.register_at_fork(
        before=_descriptors_lock.acquire, after_in_parent=_descriptors_lock.release, after_in_child=_forget_in_child
    )
