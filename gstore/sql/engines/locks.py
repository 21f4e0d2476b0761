"""The queue in which the writers of a SQLite file wait. SQLite's own busy timeout polls, and can starve a writer.

Windows has no flock. BEGIN IMMEDIATE alone keeps writers apart there.
"""

import os
import sys
import threading
import time
import weakref
from collections.abc import Iterator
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

# File objects, not descriptors: one that Ctrl-C makes us lose is closed, and one that is closed twice is harmless.
_open_files: "weakref.WeakSet[FileIO]" = weakref.WeakSet()


def busy(timeout: float) -> StoreError:
    problem = f"another writer still holds the lock after {timeout:g} s, and nothing was written"
    advice = Advice("try again, or raise timeout=", "try again, or raise --timeout")
    return StoreError.of("busy", problem, advice=advice)


class Turn:
    """One writer's turn. Whoever is next holds a second lock, so that the last writer cannot cut back in."""

    def __init__(self) -> None:
        self._files: list[FileIO] = []

    def take(self, database: Path, timeout: float) -> None:
        """Call `release` afterwards, whether or not this succeeds."""
        if not _HAS_FLOCK:
            return
        deadline = time.monotonic() + timeout
        for suffix in ("-queue", "-lock"):
            file = _tracked(FileIO(f"{database}{suffix}", opener=_creating))
            self._files.append(file)
            has_lock = _try_to_lock(file) or (timeout > 0 and _wait_to_lock(file, deadline))
            if not has_lock:
                raise busy(timeout)
        queue, _ = self._files
        _unlock(queue)

    def release(self) -> None:
        for file in self._files:
            _unlock(file)


@contextmanager
def holding(path: Path, *, shared: bool) -> Iterator[None]:
    """Lock a file for a moment, if it is there."""
    files: list[FileIO] = []

    def release() -> None:
        for file in files:
            _unlock(file)

    with always(release):
        if _HAS_FLOCK:
            with suppress(OSError):
                files.append(_tracked(FileIO(path)))
                fcntl.flock(files[0], fcntl.LOCK_SH if shared else fcntl.LOCK_EX)
        yield


def _creating(path: str, flags: int) -> int:
    return os.open(path, flags | os.O_CREAT, 0o666)


def _tracked(file: FileIO) -> FileIO:
    _open_files.add(file)
    return file


def _try_to_lock(file: FileIO) -> bool:
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _wait_to_lock(file: FileIO, deadline: float) -> bool:
    """flock has no timeout, so a thread waits, on a twin of the descriptor.

    The lock belongs to both. If we have given up and closed ours, it goes when the thread closes the twin.
    """
    twin = _tracked(FileIO(os.dup(file.fileno())))
    waiting = threading.Lock()
    waiting.acquire()

    def wait() -> None:
        with twin:
            fcntl.flock(twin, fcntl.LOCK_EX)
        waiting.release()

    has_thread = start_thread(wait)
    report(WAITING)
    if has_thread:
        return waiting.acquire(timeout=max(deadline - time.monotonic(), 0))
    twin.close()
    while not _try_to_lock(file):
        if time.monotonic() > deadline:
            return False
        time.sleep(_POLL_SECONDS)
    return True


def _unlock(file: FileIO) -> None:
    if not file.closed:
        fcntl.flock(file, fcntl.LOCK_UN)
        file.close()


def _forget_in_child() -> None:
    """A child's copy of a descriptor would keep the lock held after its parent died."""
    for file in list(_open_files):
        file.close()


on_fork(after_in_child=_forget_in_child)
