"""A store that lives in this process's memory."""

import sqlite3
import threading
import weakref
from collections.abc import Hashable
from contextlib import suppress
from typing import Any

from gstore.sql.database import OpenOptions
from gstore.sql.engines import locks, pool
from gstore.sql.engines.graph_locks import MemoryGraphLocks
from gstore.sql.engines.sqlite import SqliteDatabase, SqliteSession, roll_back
from gstore.sql.session import Row, Session


class _SharedSession(SqliteSession):
    """A session on a database in memory. All threads share its one connection, so a mutex keeps them apart."""

    def __init__(self, database: SqliteDatabase, mutex: threading.RLock) -> None:
        super().__init__(database)
        self._mutex = mutex
        self.keeps_connection = False
        self.locks_graph = False  # whether it holds a graph's lock, or waits for it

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
        self._writer: Session | None = None  # the session whose transaction is open on the connection
        self._graph_locks = MemoryGraphLocks()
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
        return _SharedSession(self, self._mutex)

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

    def _wait_for_graph(self, session: Session, key: int, timeout: float) -> None:
        """Wait for a graph's write lock, and give the session the connection."""
        assert isinstance(session, _SharedSession)
        session.locks_graph = True
        self._graph_locks.acquire(session, key, self._outer_locks(session), timeout)
        self._lend(session)

    def _begin_upgrade(self, session: Session) -> None:
        """Wait for the store's write lock, and begin a transaction."""
        self._lock_store(session)

    def _lock_store(self, session: Session) -> None:
        """Wait for the store's write lock, and begin a transaction."""
        session.locks_store = True
        if not self._write_lock.acquire(timeout=self.options.timeout):
            raise locks.busy(self.options.timeout)
        self._lend(session)
        self._writer = session
        session.execute("BEGIN IMMEDIATE")

    def _commit(self, session: Session) -> None:
        """Commit the session's transaction, if it has begun to write."""
        if session.locks_store:
            session.execute("COMMIT")

    def _end(self, session: Session) -> None:
        """Roll back a writer's open transaction, and release the session's locks."""
        assert isinstance(session, _SharedSession)
        if self._writer is session:
            with self._mutex:
                roll_back(self._connection)
            self._writer = None
        if session.keeps_connection:
            _release(self._mutex)
        if session.locks_store:
            _release(self._write_lock)
        if session.locks_graph:
            self._graph_locks.release(session)
            session.connection = None


def _release(lock: threading.RLock) -> None:
    """Release a lock if this thread holds it. Ctrl-C may have come just before acquiring, or just after releasing."""
    with suppress(RuntimeError):
        lock.release()
