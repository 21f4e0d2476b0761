"""The connections and sessions of a store in a SQLite file."""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from gstore.core.system.cleanup import always
from gstore.sql.engines import graph_locks, locks
from gstore.sql.engines.sqlite import SqliteDatabase, SqliteSession
from gstore.sql.engines.store_file import Access, Inode, Stamp, StoreFile
from gstore.sql.session import Row, Session
from gstore.sql.statements import Statement, StreamingStatement

MAPPED_BYTES = 2_147_418_112  # reading through a memory map saves a copy, and the system reads ahead


class FileConnection(sqlite3.Connection):
    """A connection that remembers how it opened the store's file, and the state that the file was in."""

    file: StoreFile | None = None
    access = Access.WRITE
    stamp: Stamp | None = None  # of the file, before it was opened
    log_inode: Inode | None = None  # None unless it is in WAL mode
    changes_without_log = 0  # of the file, when it was opened

    def is_stale(self) -> bool:
        """Return whether a writer has changed the file under a connection that takes it to be frozen."""
        return self.access is Access.READ_FROZEN and self.file is not None and self.file.stamp() != self.stamp

    def close(self) -> None:
        """Close the connection, after detaching its log if the file was moved or replaced."""
        if self.file is None or self.access is not Access.WRITE:
            super().close()
            return
        if not self.file.is_in_place():
            self.file.detach_log(self, self.log_inode)
        # The last to close deletes the log; see FileDatabase._connect.
        with locks.locking_file(self.file.log, shared=False):
            super().close()


class FileSession(SqliteSession):
    """A session on a SQLite file, which can hold a graph's lock and the file's write lock."""

    def __init__(self, database: SqliteDatabase) -> None:
        super().__init__(database)
        self.graph_lock = graph_locks.FileGraphLock()
        self.write_lock = locks.WriteLock()
        self.is_upgrade = False

    def rows(self, statement: Statement, /, **parameters: Any) -> list[Row]:
        """Run a statement and return its rows, and free the mapped pages if it streams."""
        rows = super().rows(statement, **parameters)
        unmap_after(statement, self)
        return rows


def unmap_after(statement: Statement | None, session: Session) -> None:
    """Renew the connection's memory map after a streaming statement.

    Each page that was read through the map counts as the process's memory, until the map is made anew.
    """
    if isinstance(statement, StreamingStatement) and session.connection.access is not Access.READ_FROZEN:
        session.execute("PRAGMA mmap_size = 0")
        session.execute(f"PRAGMA mmap_size = {MAPPED_BYTES}")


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
