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
    """All threads share the one connection to a database in memory, so they take turns with it."""

    def __init__(self, explain: Callable[[Exception], Error], mutex: threading.RLock) -> None:
        super().__init__(explain)
        self._mutex = mutex
        self.is_writer = False
        self.keeps_connection = False

    def execute(self, sql: str, parameters: Any = (), *, many: bool = False) -> list[Row]:
        with self._mutex:
            return super().execute(sql, parameters, many=many)

    def keep_connection(self) -> None:
        """Shut other threads out until the session ends."""
        if not self.keeps_connection:
            self.keeps_connection = True
            self._mutex.acquire()

    def _before_writing(self, count: int) -> None:
        self.keep_connection()  # or other threads would see half of a revision
        super()._before_writing(count)


class MemoryDatabase(SqliteDatabase):
    def __init__(self, options: OpenOptions, uri: str = ":memory:") -> None:
        super().__init__(":memory:", options)
        self._mutex = threading.RLock()
        self._write_lock = threading.RLock()
        self._token = object()
        self._connection = self._open(uri, sqlite3.Connection)
        self._close_connection = weakref.finalize(self, self._connection.close)
        self._close_connection.atexit = False  # another exit handler may still want the store

    def close(self) -> None:
        super().close()
        with self._mutex:
            self._close_connection()

    def _place(self) -> Hashable:
        return self._token

    def _new_session(self) -> Session:
        return _SharedSession(self.explain, self._mutex)

    def _lend(self, session: Session) -> None:
        if not self._close_connection.alive:
            raise pool.closed()
        session.connection = self._connection

    def _begin_reading(self, session: Session) -> None:
        assert isinstance(session, _SharedSession)
        self._lend(session)
        session.keep_connection()

    def _begin_writing(self, session: Session, graph: str) -> None:
        assert isinstance(session, _SharedSession)
        session.is_writer = True
        if not self._write_lock.acquire(timeout=self.options.timeout):
            raise locks.busy(self.options.timeout)
        self._lend(session)
        session.execute("BEGIN IMMEDIATE")

    def _commit(self, session: Session) -> None:
        session.execute("COMMIT")

    def _end(self, session: Session) -> None:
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
    """Ctrl-C may have come just before the lock was acquired, or just after it was released."""
    with suppress(RuntimeError):
        lock.release()
