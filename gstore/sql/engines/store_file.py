"""The file of a SQLite store, which may be moved, replaced or made read-only while it is open.

SQLite finds its log, NAME-wal, by name alone. It would go on committing to the log of a file that is gone, apply that
log to whichever file takes the name, and let a reader create a log that the file's owner cannot write.
"""

import os
import sqlite3
from contextlib import closing, suppress
from enum import Enum
from pathlib import Path
from typing import NamedTuple

from gstore.sql.engines.sqlite import error_code

_RESCUE_PATIENCE_MILLISECONDS = 1000

Inode = tuple[int, int]  # a device, and a file's number on it


class Stamp(NamedTuple):
    """Differs once a file has been written or replaced."""

    inode: Inode
    size: int
    modified: int


def stamp_of(path: str) -> Stamp | None:
    try:
        status = os.stat(path)  # noqa: PTH116  (this runs before every read, and pathlib doubles its cost)
    except OSError:
        return None
    return Stamp((status.st_dev, status.st_ino), status.st_size, status.st_mtime_ns)


class Access(Enum):
    """The ways to open the file, as the query of a SQLite URI."""

    WRITE = "mode=rw"  # also for a reader, which can then tidy up the log when it is the last to leave
    READ_WITH_LOG = "mode=ro&readonly_shm=1"  # through the log of a writer that is at work
    READ_FROZEN = "mode=ro&immutable=1"  # creates no log and takes no lock, so it holds only while nobody writes


class Fate(Enum):
    IN_PLACE = "in place"
    MOVED = "moved, deleted, or replaced by another file"
    OVERWRITTEN = "filled with other contents"
    LOST_LOG = "in place, but its log was deleted"


class StoreFile:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.log = Path(f"{path}-wal")
        self._log_index = Path(f"{path}-shm")
        self._name = str(path)
        self._log_name = str(self.log)
        self._fate = Fate.IN_PLACE
        self._stamp = self.stamp()
        self._identity = self._read_identity()
        self._log_as_left: Stamp | None = None

    def stamp(self) -> Stamp | None:
        return stamp_of(self._name)

    def log_inode(self) -> Inode | None:
        stamp = stamp_of(self._log_name)
        return stamp.inode if stamp else None

    def note_log(self) -> None:
        """Remember the log as this process leaves it, to tell later whether anyone else has written there."""
        self._log_as_left = stamp_of(self._log_name)

    def access(self, *, readonly: bool) -> Access:
        """The best way in that leaves nothing behind which could stop the file's owner from writing."""
        is_writable = os.access(self.path, os.W_OK) and os.access(self.path.parent, os.W_OK)
        if is_writable and (self._is_ours() or not readonly):
            return Access.WRITE
        log = stamp_of(self._log_name)
        has_log = log is not None and (log.size > 0 or self._log_index.exists())
        if has_log or Path(f"{self.path}-journal").exists():
            return Access.READ_WITH_LOG
        return Access.READ_FROZEN

    def is_in_place(self) -> bool:
        """Whether the path still leads to the store that was opened. Once it has not, it never does again."""
        if self._fate is not Fate.IN_PLACE:
            return False
        stamp = stamp_of(self._name)
        if stamp is not None and stamp == self._stamp:  # as it is before nearly every read
            return True
        if stamp is None or self._stamp is None or stamp.inode != self._stamp.inode:
            self._fate = Fate.MOVED
        else:
            self._look_inside(stamp)
        return self._fate is Fate.IN_PLACE

    def check_log(self, log_inode: Inode | None) -> bool:
        """Whether the log that a connection writes to is still the one that every other process finds."""
        if self.is_in_place() and log_inode not in (None, self.log_inode()):
            self._fate = Fate.LOST_LOG
        return self._fate is Fate.IN_PLACE

    def part_with_log(self, connection: sqlite3.Connection, log_inode: Inode | None) -> None:
        """Before a connection to a file that is gone closes: save the log's commits, and keep them from a successor."""
        log = stamp_of(self._log_name)
        is_ours = log is not None and log.inode == log_inode
        successor_may_use_it = is_ours and log != self._log_as_left and self.path.exists()
        if self._fate not in (Fate.MOVED, Fate.OVERWRITTEN) or successor_may_use_it:
            return
        with suppress(OSError, sqlite3.Error):
            if self._fate is Fate.MOVED:
                if not _empty_log_into_file(connection):
                    return
            elif is_ours:
                os.truncate(self.log, 0)  # or closing would copy it over the new contents
            if is_ours:
                self.log.unlink()
                self._log_index.unlink()

    def _is_ours(self) -> bool:
        """Whether a log that we create belongs to the file's owner. SQLite sees to that for root."""
        if not hasattr(os, "geteuid"):
            return True
        with suppress(OSError):
            return os.geteuid() in (0, self.path.stat().st_uid)
        return False

    def _look_inside(self, stamp: Stamp) -> None:
        """The file was written: by a checkpoint, or by something like `cp`."""
        identity = self._read_identity()
        if identity is None:
            return
        if self._identity and identity != self._identity:
            self._fate = Fate.OVERWRITTEN
        self._identity = identity
        self._stamp = stamp

    def _read_identity(self) -> str | None:
        """The identity in the file itself, whatever its log holds. None if there is no telling just now."""
        uri = f"{self.path.as_uri()}?{Access.READ_FROZEN.value}"
        try:
            with closing(sqlite3.connect(uri, uri=True)) as connection:
                [(identity,)] = connection.execute("SELECT max(identity) FROM store_identity")
        except sqlite3.Error as error:
            has_none = error_code(error) in (sqlite3.SQLITE_ERROR, sqlite3.SQLITE_NOTADB)
            return "" if has_none else None  # half way through a checkpoint, the file looks damaged
        return str(identity)


def create(path: Path) -> None:
    """Make an empty file, unless there is one. The caller holds the write lock."""
    if path.exists():
        return
    for suffix in ("-wal", "-shm"):  # of an earlier store of this name, which some process may still have open
        Path(f"{path}{suffix}").unlink(missing_ok=True)
    sqlite3.connect(f"{path.as_uri()}?mode=rwc", uri=True).close()


def _empty_log_into_file(connection: sqlite3.Connection) -> bool:
    """This works through the descriptors that the connection holds, wherever the file is by now."""
    connection.rollback()
    connection.execute(f"PRAGMA busy_timeout = {_RESCUE_PATIENCE_MILLISECONDS}")
    [(is_blocked, *_)] = connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    return not is_blocked
