"""Waiting for file locks, and the queue for a SQLite file's write lock. SQLite's own timeout can starve a writer.

Windows has no flock. BEGIN IMMEDIATE alone keeps writers apart there.
"""

import os
import sys
import threading
import time
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from io import FileIO
from pathlib import Path

from gstore.core.errors import Advice, StoreError
from gstore.core.reporting import WAITING, report
from gstore.core.system.cleanup import always, on_fork
from gstore.core.system.threads import start_thread

if sys.platform != "win32":
    import fcntl

_HAS_FLOCK = sys.platform != "win32"
_POLL_SECONDS = 0.002

# A function that locks a file. Its flag says whether to block, or else to raise BlockingIOError if the lock is taken.
Lock = Callable[[FileIO, bool], None]

# File objects, not descriptors: one that Ctrl-C makes us lose is closed, and one that is closed twice is harmless.
_open_files: "weakref.WeakSet[FileIO]" = weakref.WeakSet()


def busy(timeout: float) -> StoreError:
    """Return the error for a write lock that was not free in time."""
    problem = f"another writer still holds the lock after {timeout:g} s, and nothing was written"
    advice = Advice("try again, or raise timeout=", "try again, or raise --timeout")
    return StoreError.of("busy", problem, advice=advice)


def deadlock() -> StoreError:
    """Return the error for a wait that could never end."""
    return StoreError.of("busy", "two mutations each wait for the other's graph; nothing was written")


class WriteLock:
    """One writer's hold on the write lock of a SQLite file. Its lock files stay open from one turn to the next.

    The next writer in line holds a second lock while it waits, so that the last writer cannot cut back in.
    """

    def __init__(self) -> None:
        self._files: list[FileIO] = []
        self._is_waiting = False
        self._is_held = False

    def acquire(self, database: Path, timeout: float) -> None:
        """Wait for the write lock, or raise after `timeout` seconds. Call `release` afterwards, even if this raises."""
        if not _HAS_FLOCK:
            return
        self._is_waiting = True
        if not self._files:
            for suffix in ("-queue", "-lock"):
                self._files.append(tracked(FileIO(f"{database}{suffix}", opener=_open_or_create)))
        queue_file, lock_file = self._files
        deadline = time.monotonic() + timeout
        acquire(queue_file, _lock_whole, deadline, timeout)
        acquire(lock_file, _lock_whole, deadline, timeout)
        fcntl.flock(queue_file, fcntl.LOCK_UN)
        self._is_held = True
        self._is_waiting = False

    def release(self) -> None:
        """Give up the lock, or the wait for it. It may be called twice."""
        if self._is_waiting:  # only closing gives up a wait; see wait_to_lock
            self.close()
        elif self._is_held:
            _, lock_file = self._files
            fcntl.flock(lock_file, fcntl.LOCK_UN)
            self._is_held = False

    def close(self) -> None:
        """Unlock and close the lock files. It may be called twice."""
        self._is_held = False
        for file in self._files:
            _unlock(file)
        self._files = []
        self._is_waiting = False


@contextmanager
def locking_file(path: Path, *, shared: bool) -> Iterator[None]:
    """Hold a shared or exclusive lock on a file during a short block, if the file is there."""
    files: list[FileIO] = []

    def release() -> None:
        """Unlock and close the file, if it was opened."""
        for file in files:
            _unlock(file)

    with always(release):
        if _HAS_FLOCK:
            with suppress(OSError):
                files.append(tracked(FileIO(path)))
                fcntl.flock(files[0], fcntl.LOCK_SH if shared else fcntl.LOCK_EX)
        yield


def _open_or_create(path: str, flags: int) -> int:
    """Open a file, creating it if need be, and return its descriptor."""
    return os.open(path, flags | os.O_CREAT, 0o666)


def tracked(file: FileIO) -> FileIO:
    """Register a file for a forked child to close, and return it."""
    _open_files.add(file)
    return file


def _lock_whole(file: FileIO, blocks: bool) -> None:
    """Lock a whole file exclusively."""
    fcntl.flock(file, fcntl.LOCK_EX if blocks else fcntl.LOCK_EX | fcntl.LOCK_NB)


def acquire(file: FileIO, lock: Lock, deadline: float, timeout: float) -> None:
    """Lock a file, and wait until the deadline if need be. Raise if it is not free by then."""
    if not try_to_lock(file, lock):
        wait_to_lock(file, lock, deadline, timeout)


def try_to_lock(file: FileIO, lock: Lock) -> bool:
    """Lock a file without waiting, and return whether that worked."""
    try:
        lock(file, False)
    except BlockingIOError:
        return False
    return True


def wait_to_lock(file: FileIO, lock: Lock, deadline: float, timeout: float) -> None:
    """Wait until the deadline to lock a file, or raise the error for a wait of `timeout` seconds.

    The system's locks have no timeout, so a thread waits, on a duplicate of the descriptor. The lock belongs to both
    descriptors. If we have given up and closed ours, it is released when the thread closes the duplicate.
    """
    if time.monotonic() >= deadline:
        raise busy(timeout)
    duplicate = tracked(FileIO(os.dup(file.fileno())))
    waiting = threading.Lock()
    waiting.acquire()

    def wait() -> None:
        """Block until the file is locked, and then wake the caller."""
        with duplicate:
            lock(duplicate, True)
        waiting.release()

    has_thread = start_thread(wait)
    report(WAITING)
    if has_thread:
        if not waiting.acquire(timeout=max(deadline - time.monotonic(), 0)):
            raise busy(timeout)
        return
    duplicate.close()
    while not try_to_lock(file, lock):
        if time.monotonic() > deadline:
            raise busy(timeout)
        time.sleep(_POLL_SECONDS)


def _unlock(file: FileIO) -> None:
    """Unlock and close a file, unless it is closed already."""
    if not file.closed:
        fcntl.flock(file, fcntl.LOCK_UN)
        file.close()


def _forget_in_child() -> None:
    """Close the lock files in a forked child, whose descriptors would keep a lock held after its parent died."""
    for file in list(_open_files):
        file.close()


on_fork(after_in_child=_forget_in_child)
