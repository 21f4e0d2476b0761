"""A store that lives in this process's memory."""

import sqlite3
import threading
import weakref
from collections.abc import Callable, Hashable
from contextlib import suppress
from typing import Any

from gstore.core.errors import Error
from gstore.sql.database import OpenOptions
from gstore.sql.engines import locks, pool
from gstore.sql.engines.sqlite import SqliteDatabase, SqliteSession, roll_back
from gstore.sql.session import Row, Session


class _SharedSession(SqliteSession):
    """A session on a database in memory. All threads share its one connection, so a mutex keeps them apart."""

    def __init__(self, explain: Callable[[Exception], Error], mutex: threading.RLock) -> None:
        super().__init__(explain)
        self._mutex = mutex
        self.is_writer = False
        self.keeps_connection = False

    def execute(self, sql: str, parameters: Any = (), *, many: bool = False) -> list[Row]:
        """Run SQL text while holding the mutex, and return its rows."""
        with self._mutex:
            return super().execute(sql, parameters, many=many)

    def keep_connection(self) -> None:
        """Shut other threads out until the session ends."""
        if not self.keeps_connection:
            self.keeps_connection = True
            self._mutex.acquire()

    def _before_writing(self, count: int) -> None:
        """Shut other threads out before the first write, and count the rows."""
        self.keep_connection()  # or other threads would see half of a revision
        super()._before_writing(count)


class MemoryDatabase(SqliteDatabase):
    """An open store in memory, which is gone once it is closed."""

    def __init__(self, options: OpenOptions, uri: str = ":memory:") -> None:
        super().__init__(":memory:", options)
        self._mutex = threading.RLock()
        self._write_lock = threading.RLock()
        self._unique_key = object()
        self._connection = self._open(uri, sqlite3.Connection)
        self._close_connection = weakref.finalize(self, self._connection.close)
        self._close_connection.atexit = False  # another exit handler may still want the store

    def close(self) -> None:
        """Close the one connection, which discards the store."""
        super().close()
        with self._mutex:
            self._close_connection()

    def _location_key(self) -> Hashable:
        """Return a key that no other store has."""
        return self._unique_key

    def _new_session(self) -> Session:
        """Return a session that shares this store's mutex."""
        return _SharedSession(self.explain, self._mutex)

    def _lend(self, session: Session) -> None:
        """Give a session the one connection, or raise if the store is closed."""
        if not self._close_connection.alive:
            raise pool.closed()
        session.connection = self._connection

    def _begin_reading(self, session: Session) -> None:
        """Keep the connection for this session, so that no write comes between its statements."""
        assert isinstance(session, _SharedSession)
        self._lend(session)
        session.keep_connection()

    def _begin_writing(self, session: Session, graph: str) -> None:
        """Wait for the store's write lock, and begin a transaction."""
        assert isinstance(session, _SharedSession)
        session.is_writer = True
        if not self._write_lock.acquire(timeout=self.options.timeout):
            raise locks.busy(self.options.timeout)
        self._lend(session)
        session.execute("BEGIN IMMEDIATE")

    def _commit(self, session: Session) -> None:
        """Commit the session's transaction."""
        session.execute("COMMIT")

    def _end(self, session: Session) -> None:
        """Roll back a writer's open transaction, and release the session's locks."""
        assert isinstance(session, _SharedSession)
        if session.is_writer and session.connection:
            with self._mutex:
                roll_back(session.connection)
            session.connection = None
        if session.keeps_connection:
            _release(self._mutex)
        if session.is_writer:
            _release(self._write_lock)


def _release(lock: threading.RLock) -> None:
    """Release a lock if this thread holds it. Ctrl-C may have come just before acquiring, or just after releasing."""
    with suppress(RuntimeError):
        lock.release()
