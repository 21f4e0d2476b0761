"""The connections and sessions of a store in a SQLite file."""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from gstore.core.system.cleanup import always
from gstore.sql.engines import graph_locks, locks, open_log
from gstore.sql.engines.sqlite import SqliteSession, roll_back
from gstore.sql.engines.store_file import Access, Inode, Stamp, StoreFile
from gstore.sql.session import Session
from gstore.sql.statements import Statement, StreamingStatement

MAPPED_BYTES = 2_147_418_112  # reading through a memory map saves a copy, and the system reads ahead


class FileConnection(sqlite3.Connection):
    """A connection with its own hold on the locks. It remembers how it opened the store's file, and in what state."""

    file: StoreFile | None = None
    access = Access.WRITE
    stamp: Stamp | None = None  # of the file, before it was opened
    log_inode: Inode | None = None  # None unless it is in WAL mode
    changes_without_log = 0  # of the file, when it was opened

    def __init__(self, *arguments: Any, **options: Any) -> None:
        self.graph_lock = graph_locks.FileGraphLock()
        self.write_lock = locks.WriteLock()
        super().__init__(*arguments, **options)

    def reset(self) -> bool:
        """Roll back any open transaction, release the locks, and return whether the connection can be used again."""
        is_reusable = roll_back(self)
        self.write_lock.release()
        self.graph_lock.release()
        return is_reusable

    def is_in_place(self) -> bool:
        """Return whether the file is in place, and this connection's log is still the one that other processes find."""
        assert self.file is not None
        log = self.graph_lock.log
        if log and open_log.present_name(log) == self.file.log_name:
            return self.file.is_in_place()
        return self.file.check_log(self.log_inode)

    def is_stale(self) -> bool:
        """Return whether a writer has changed the file under a connection that takes it to be frozen."""
        return self.access is Access.READ_FROZEN and self.file is not None and self.file.stamp() != self.stamp

    def close(self) -> None:
        """Close the connection and its lock files, after detaching its log if the file was moved or replaced."""
        self.write_lock.close()
        self.graph_lock.close()
        if self.file is None or self.access is not Access.WRITE:
            super().close()
            return
        if not self.file.is_in_place():
            self.file.detach_log(self, self.log_inode)
        # The last to close deletes the log; see FileDatabase._connect.
        with locks.locking_file(self.file.log, shared=False):
            super().close()


class FileSession(SqliteSession):
    """A session on a SQLite file."""

    is_upgrade = False

    def free_pages_after(self, statement: Statement) -> None:
        """Renew the memory map after a streaming statement. Until then, each page that it read counts as memory."""
        if isinstance(statement, StreamingStatement) and self.connection.access is not Access.READ_FROZEN:
            self.execute("PRAGMA mmap_size = 0")
            self.execute(f"PRAGMA mmap_size = {MAPPED_BYTES}")


def is_stale(session: Session) -> bool:
    """Return whether the session reads a file as frozen that has been written since it was opened."""
    return session.connection is not None and session.connection.is_stale()


@contextmanager
def without_waiting(session: Session) -> Iterator[None]:
    """Make a session's statements in the block give up at once if the database is busy."""
    [(busy_timeout,)] = session.execute("PRAGMA busy_timeout")
    with always(lambda: session.execute(f"PRAGMA busy_timeout = {busy_timeout}")):
        session.execute("PRAGMA busy_timeout = 0")
        yield
