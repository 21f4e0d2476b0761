"""The file of a SQLite store, which may be moved, replaced or made read-only while it is open.

SQLite finds its log, NAME-wal, by name alone. It would go on committing to the log of a file that is gone, apply that
log to whichever file takes the name, and let a reader create a log that the file's owner cannot write.
"""

import os
import sqlite3
import time
from contextlib import closing, suppress
from enum import Enum
from pathlib import Path
from typing import NamedTuple

from gstore.core.errors import Advice, StoreError
from gstore.core.reporting import warn, warning
from gstore.sql.engines import wal_tokens
from gstore.sql.engines.sqlite import error_code
from gstore.sql.engines.wal_tokens import FileHeader

_CHECKPOINT_WAIT_MILLISECONDS = 1000

Inode = tuple[int, int]  # a device, and a file's number on it


class Stamp(NamedTuple):
    """A file's inode, size and modification time, which differ once it has been written or replaced."""

    inode: Inode
    size: int
    modified: int


def stamp_of(path: str) -> Stamp | None:
    """Return a file's stamp, or None if the file cannot be reached."""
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


class FileStatus(Enum):
    """What has become of a store's file since it was opened."""

    IN_PLACE = "in place"
    MOVED = "moved, deleted, or replaced by another file"
    OVERWRITTEN = "filled with other contents"
    LOST_LOG = "in place, but its log was deleted"


class StoreFile:
    """A watch on a store's file and its log, which notices when either is moved, replaced or deleted."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.log = Path(f"{path}-wal")
        self._log_index = Path(f"{path}-shm")
        self._name = str(path)
        self._folder_name = str(path.parent)
        self.log_name = str(self.log)
        self._status = FileStatus.IN_PLACE
        self._stamp = self.stamp()
        self._header = self._read_header()
        self._left_log_at = 0  # in nanoseconds, like the times of files
        self.changes_without_log = 0  # how often the file changed with no log to tell SQLite's caches about it

    def refuse_foreign_log(self) -> None:
        """Raise if the log beside the file was written for another file, before SQLite can apply it."""
        if self._header is None or not self._has_foreign_log(self._header):
            return
        problem = f"the log {self.log_name!r} was written for another file than {self._name!r}, so nothing was opened"
        advice = Advice(
            "if the store was replaced on purpose, stop the programs that use it and delete its -wal and -shm files;"
            " to keep the old store's last commits, move those two beside its file and rename them to match"
        )
        raise StoreError.of("foreign_log", problem, advice=advice)

    @property
    def last_seen(self) -> Stamp | None:
        """The file's stamp at the last call of `is_in_place`. Each checkpoint changes it."""
        return self._stamp

    def stamp(self) -> Stamp | None:
        """Return the file's present stamp, or None if it is gone."""
        return stamp_of(self._name)

    def log_inode(self) -> Inode | None:
        """Return the inode of the log, or None if there is no log."""
        stamp = stamp_of(self.log_name)
        return stamp.inode if stamp else None

    def remember_log(self) -> None:
        """Remember when this process leaves the log, to tell later whether anyone else has written there."""
        self._left_log_at = time.time_ns()

    def is_writable(self) -> bool:
        """Return whether this process may write the file, and make files beside it."""
        return os.access(self._name, os.W_OK) and os.access(self._folder_name, os.W_OK)

    def access(self, *, readonly: bool) -> Access:
        """Return the best way to open the file that leaves nothing behind which could stop its owner from writing."""
        if self.is_writable() and (not readonly or self._creates_log_as_owner()):
            return Access.WRITE
        log = stamp_of(self.log_name)
        has_log = log is not None and (log.size > 0 or self._log_index.exists())
        if has_log or Path(f"{self.path}-journal").exists():
            return Access.READ_WITH_LOG
        return Access.READ_FROZEN

    def is_in_place(self) -> bool:
        """Return whether the path still leads to the store that was opened. Once it has not, it never does again."""
        if self._status is not FileStatus.IN_PLACE:
            return False
        stamp = stamp_of(self._name)
        if stamp is not None and stamp == self._stamp:  # as it is before nearly every read
            return True
        if stamp is None or self._stamp is None or stamp.inode != self._stamp.inode:
            self._status = FileStatus.MOVED
        else:
            self._inspect_written_file(stamp)
        return self._status is FileStatus.IN_PLACE

    def check_log(self, log_inode: Inode | None) -> bool:
        """Return whether the file is in place, and a connection's log is still the one that other processes find."""
        if self.is_in_place() and log_inode not in (None, self.log_inode()):
            self._status = FileStatus.LOST_LOG
        return self._status is FileStatus.IN_PLACE

    def detach_log(self, connection: sqlite3.Connection, log_inode: Inode | None) -> None:
        """Save the log's commits into a file that was moved, and keep them from the file that takes its name.

        Call it before closing a connection to a file that is no longer in place.
        """
        log = stamp_of(self.log_name)
        is_ours = log is not None and log.inode == log_inode
        was_written_since = log is not None and log.modified > self._left_log_at
        successor_may_use_it = is_ours and was_written_since and self.path.exists()
        if self._status not in (FileStatus.MOVED, FileStatus.OVERWRITTEN) or successor_may_use_it:
            return
        with suppress(OSError, sqlite3.Error):
            if self._status is FileStatus.MOVED:
                if not _empty_log_into_file(connection):
                    return
            elif is_ours:
                os.truncate(self.log, 0)  # or closing would copy it over the new contents
            if is_ours:
                self.log.unlink()
                self._log_index.unlink()

    def _creates_log_as_owner(self) -> bool:
        """Return whether a log that this process creates belongs to the file's owner. SQLite sees to that for root."""
        if not hasattr(os, "geteuid"):
            return True
        with suppress(OSError):
            return os.geteuid() in (0, self.path.stat().st_uid)
        return False

    def _inspect_written_file(self, stamp: Stamp) -> None:
        """Find out whether the file was written by a checkpoint, or overwritten by something like `cp`."""
        earlier = self._header  # taken first, since another thread may meanwhile remember a later one than we read
        header = self._read_header(earlier)
        if header is None:
            return
        if earlier is not None and header != earlier:
            is_another_store = earlier.identity not in ("", header.identity)
            if is_another_store or self._has_foreign_log(header):
                self._status = FileStatus.OVERWRITTEN
        if not _has_content(self.log_name):
            self.changes_without_log += 1
        self._header = header
        self._stamp = stamp

    def _has_foreign_log(self, header: FileHeader) -> bool:
        """Return whether the log does not belong to the file. A checkpoint meanwhile voids the comparison."""
        return wal_tokens.is_foreign(self.log, header) and self._read_header() == header

    def _read_header(self, earlier: FileHeader | None = None) -> FileHeader | None:
        """Read the file itself, whatever its log holds. Return None if there is no telling just now.

        A file whose token follows that of an `earlier` header has its identity, which is slow to read.
        """
        uri = f"{self.path.as_uri()}?{Access.READ_FROZEN.value}"
        try:
            with closing(sqlite3.connect(uri, uri=True)) as connection:
                [(token,)] = connection.execute("PRAGMA user_version")
                [(schema_version,)] = connection.execute("PRAGMA schema_version")
                if earlier and earlier.identity and token == wal_tokens.next_token(earlier.token, earlier.identity):
                    return FileHeader(earlier.identity, token, schema_version)
                return FileHeader(_identity_in(connection), token, schema_version)
        except sqlite3.Error as error:
            if error_code(error) == sqlite3.SQLITE_NOTADB:
                return FileHeader("", 0, 0)
            return None  # half way through a checkpoint, the file looks damaged


def _identity_in(connection: sqlite3.Connection) -> str:
    """Return the identity of the store in a database, or "" if it has no table for one."""
    try:
        [(identity,)] = connection.execute("SELECT max(identity) FROM store_identity")
    except sqlite3.Error as error:
        if error_code(error) != sqlite3.SQLITE_ERROR:
            raise
        return ""
    return str(identity)


def _has_content(path: str) -> bool:
    """Return whether a file exists and is not empty."""
    stamp = stamp_of(path)
    return stamp is not None and stamp.size > 0


def create(path: Path, mode: int) -> None:
    """Make an empty file, unless there is one. The caller holds the write lock."""
    if not path.exists():
        _set_aside_old_log(path)
        path.touch(mode, exist_ok=False)


def _set_aside_old_log(path: Path) -> None:
    """Clear the log of an earlier store of this name. Keep it if it may hold commits of a store that was moved."""
    log = Path(f"{path}-wal")
    if _has_content(str(log)):
        kept = log.rename(f"{path}.{time.time_ns()}-wal")
        problem = f"the log of an earlier store at {str(path)!r} was renamed to {kept.name!r}"
        advice = Advice("if that store was moved, put the log beside it as NAME-wal before it is opened; or delete it")
        warn(warning("log_set_aside", problem, advice=advice))
    log.unlink(missing_ok=True)
    Path(f"{path}-shm").unlink(missing_ok=True)


def _empty_log_into_file(connection: sqlite3.Connection) -> bool:
    """Move all of the log's commits into the file, and return whether that worked.

    This goes through the descriptors that the connection holds, wherever the file is by now.
    """
    connection.rollback()
    connection.execute(f"PRAGMA busy_timeout = {_CHECKPOINT_WAIT_MILLISECONDS}")
    [(is_blocked, *_)] = connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    return not is_blocked
