"""The lock that a writer holds on one graph of a SQLite store, while the writers of other graphs go on.

Writers get a graph's lock in turn. One that already holds other graphs is refused if waiting would be a deadlock.

A commit takes over twice as long right after another process's, since the processor's caches are cold. So a writer that
commits in a tight loop, and finds the lock taken, backs off: it lets the holder go on for a moment before it queues.
"""

import os
import struct
import sys
import threading
import time
import zlib
from collections.abc import Callable, Collection
from functools import partial
from io import FileIO
from typing import NamedTuple

from gstore.core.reporting import WAITING, report
from gstore.sql.engines import locks

if sys.platform == "linux":
    import fcntl

# Only Linux has locks on byte ranges that belong to an open file. Those of POSIX belong to a whole process.
HAS_RANGE_LOCKS = sys.platform == "linux"

_KEYS = 2**30
_RANGE = struct.Struct("hhqqi0q")  # struct flock: the type, whence, start, length and process

# The bytes that stand for locks. They may lie past the end of the file, and are neither read nor written.
_GRAPH_BYTES = 0  # one for each key
_QUEUE_BYTES = _KEYS  # one for each key, which the next writer in line holds so that the last cannot cut back in
_DEADLOCK_CHECK_BYTE = 2 * _KEYS  # held during a check, so that only one writer of a deadlock is refused
_BACK_OFF_BYTES = 3 * _KEYS  # one for each key, so that writers back off one after the other
_WAIT_BYTES = 4 * _KEYS  # one for each pair of keys, which says that the first one's holder waits for the second

_TIGHT_LOOP_SECONDS = 0.005  # from getting a lock to asking for it again
_RUN_SECONDS = 0.2  # the longest that a writer lets one holder go on
_LONGEST_BACK_OFF_SECONDS = 1.0  # however many writers back off before it
_SECONDS_BETWEEN_LOOKS = 0.001
_SECONDS_TO_LOOK_AGAIN = 0.0001  # once the lock was seen free
_TIMES_FREE = 4  # in a row, since the lock is also free for an instant between a busy writer's commits


class _Turn(NamedTuple):
    """Which thread got which graph's lock, and when."""

    thread: int
    key: int
    time: float


def key_of(graph: str) -> int:
    """Return the number of a graph's lock. About one pair of names in a billion shares one."""
    return zlib.crc32(graph.encode()) % _KEYS


def _refuse_deadlock(wanted: int, held: Collection[int], awaited_by_holder: Callable[[int], int | None]) -> None:
    """Raise if the holder of the lock `wanted` waits for one of the locks `held`, directly or through other writers."""
    seen = set()
    key: int | None = wanted
    while key is not None and key not in seen:
        if key in held:
            raise locks.deadlock()
        seen.add(key)
        key = awaited_by_holder(key)


class FileGraphLock:
    """One writer's hold on a graph of a store in a file. The system releases it if the writer dies.

    It locks bytes of SQLite's write-ahead log. That file is there for as long as any writer is connected, every writer
    may open it for writing, and SQLite keeps no locks of its own on it. It stays open from one turn to the next.
    """

    def __init__(self) -> None:
        self.log: FileIO | None = None  # while it is open
        self._is_waiting = False
        self._has_locks = False
        self._last_turn: _Turn | None = None

    def open(self, log: str, inode: tuple[int, int] | None) -> None:
        """Open the log. Raise FileNotFoundError unless it has this device and inode."""
        file = locks.tracked(FileIO(log, "r+"))
        status = os.fstat(file.fileno())
        if (status.st_dev, status.st_ino) != inode:
            file.close()
            raise FileNotFoundError(log)
        self.log = file

    def try_to_acquire(self, key: int) -> bool:
        """Take a graph's lock if it is free and nobody waits for it, and return whether that worked.

        Call `release` afterwards, even if this raises.
        """
        assert self.log is not None
        self._has_locks = True
        is_locked = locks.try_to_lock(self.log, partial(_lock_in_turn, key))
        if is_locked:
            self._note_turn(key)
        return is_locked

    def wait(self, key: int, held: Collection[int], timeout: float) -> None:
        """Wait for a graph's lock, or raise after `timeout` seconds. `held` are the keys that this thread has."""
        file = self.log
        assert file is not None
        self._is_waiting = True
        deadline = time.monotonic() + timeout
        if held:
            locks.acquire(file, partial(_lock_byte, _DEADLOCK_CHECK_BYTE), deadline, timeout)
            _refuse_deadlock(key, held, partial(_awaited_by_holder, file))
            for own in held:
                _lock_byte(_WAIT_BYTES + own * _KEYS + key, file, blocks=False)
            _unlock(file, _DEADLOCK_CHECK_BYTE, 1)
        has_time = timeout >= 10 * _LONGEST_BACK_OFF_SECONDS
        backs_off = has_time and not held and self._is_in_tight_loop(key)
        lock = _lock_after_backing_off if backs_off else _lock_in_turn
        locks.wait_to_lock(file, partial(lock, key), deadline, timeout)
        if held:
            _unlock(file, _WAIT_BYTES)
        self._is_waiting = False
        self._note_turn(key)

    def _note_turn(self, key: int) -> None:
        """Note that this thread has got a graph's lock."""
        self._last_turn = _Turn(threading.get_ident(), key, time.monotonic())

    def _is_in_tight_loop(self, key: int) -> bool:
        """Return whether this thread has only just had a short turn with a graph's lock."""
        last = self._last_turn
        if last is None or (last.thread, last.key) != (threading.get_ident(), key):
            return False
        return time.monotonic() - last.time < _TIGHT_LOOP_SECONDS

    def release(self) -> None:
        """Give up the lock, or the wait for it. It may be called twice."""
        if self._has_locks and self.log:
            _unlock(self.log, 0)  # closing is not enough while a waiting thread has a duplicate of the descriptor
        self._has_locks = False
        if self._is_waiting:  # only closing gives up a wait; see wait_to_lock
            self.close()

    def close(self) -> None:
        """Close the log, if it is open. It may be called twice."""
        if self.log:
            self.log.close()
        self.log = None
        self._is_waiting = False


def _lock_in_turn(key: int, file: FileIO, blocks: bool) -> None:
    """Become the next writer in a graph's line, take the graph's lock, and let the following writer move up."""
    _lock_byte(_QUEUE_BYTES + key, file, blocks)
    _lock_byte(_GRAPH_BYTES + key, file, blocks)
    _unlock(file, _QUEUE_BYTES + key, 1)


def _lock_after_backing_off(key: int, file: FileIO, blocks: bool) -> None:
    """Stay out of a graph's line until its lock stays free, or for a moment at most. Then lock it in turn."""
    if blocks:
        latest = time.monotonic() + _LONGEST_BACK_OFF_SECONDS
        _unlock(file, _QUEUE_BYTES + key, 1)  # a failed try may have left it first in line
        _lock_byte(_BACK_OFF_BYTES + key, file, blocks)
        deadline = min(time.monotonic() + _RUN_SECONDS, latest)
        times_free = 0
        while times_free < _TIMES_FREE and time.monotonic() < deadline:
            time.sleep(_SECONDS_TO_LOOK_AGAIN if times_free else _SECONDS_BETWEEN_LOOKS)
            is_free = _locked_byte(file, _GRAPH_BYTES + key, 1) is None
            times_free = times_free + 1 if is_free else 0
        _unlock(file, _BACK_OFF_BYTES + key, 1)
    _lock_in_turn(key, file, blocks)


def _lock_byte(offset: int, file: FileIO, blocks: bool) -> None:
    """Lock one byte exclusively. Unless it `blocks`, raise BlockingIOError if another writer holds that byte."""
    command = fcntl.F_OFD_SETLKW if blocks else fcntl.F_OFD_SETLK
    fcntl.fcntl(file, command, _RANGE.pack(fcntl.F_WRLCK, os.SEEK_SET, offset, 1, 0))


def _unlock(file: FileIO, start: int, length: int = 0) -> None:
    """Unlock a range of bytes, or with no length all from `start` on."""
    fcntl.fcntl(file, fcntl.F_OFD_SETLK, _RANGE.pack(fcntl.F_UNLCK, os.SEEK_SET, start, length, 0))


def _awaited_by_holder(file: FileIO, key: int) -> int | None:
    """Return the key of the lock that the holder of a graph's lock waits for, or None."""
    first = _WAIT_BYTES + key * _KEYS
    locked = _locked_byte(file, first, _KEYS)
    return None if locked is None else locked - first


def _locked_byte(file: FileIO, start: int, length: int) -> int | None:
    """Return the offset of a byte that another writer has locked in a range, or None if all are free."""
    answer = fcntl.fcntl(file, fcntl.F_OFD_GETLK, _RANGE.pack(fcntl.F_WRLCK, os.SEEK_SET, start, length, 0))
    kind, _, offset, _, _ = _RANGE.unpack(answer)
    return None if kind == fcntl.F_UNLCK else int(offset)


class _Claim(NamedTuple):
    """A writer's wish for a graph's lock."""

    key: int
    held: Collection[int]  # the keys that its thread had already


class MemoryGraphLocks:
    """The locks of all graphs of a store in memory. The earliest claim for a graph holds its lock."""

    def __init__(self) -> None:
        self._mutex = threading.RLock()
        self._changed = threading.Condition(self._mutex)
        self._claims: dict[object, _Claim] = {}  # by writer, in order of arrival

    def acquire(self, writer: object, key: int, held: Collection[int], timeout: float) -> None:
        """Wait for a graph's lock, or raise after `timeout` seconds. Call `release` afterwards, even if this raises."""
        with self._mutex:
            _refuse_deadlock(key, held, self._awaited_by_holder)
            self._claims[writer] = _Claim(key, held)
            is_free = self._holder(key) is writer
        if is_free:
            return
        report(WAITING)
        with self._mutex:
            if not self._changed.wait_for(lambda: self._holder(key) is writer, timeout):
                raise locks.busy(timeout)

    def release(self, writer: object) -> None:
        """Give up a writer's lock or its place in line, if it has either."""
        with self._mutex:
            self._claims.pop(writer, None)
            self._changed.notify_all()

    def _holder(self, key: int) -> object:
        """Return the writer that holds a lock which is claimed."""
        return next(writer for writer, claim in self._claims.items() if claim.key == key)

    def _awaited_by_holder(self, key: int) -> int | None:
        """Return the key of the lock that the holder of a graph's lock waits for, or None."""
        for writer, claim in self._claims.items():
            if key in claim.held and self._holder(claim.key) is not writer:
                return claim.key
        return None
