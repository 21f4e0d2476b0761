"""A store that lives in this process's memory."""

import sqlite3
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from gstore.sql import locks
from gstore.sql.database import Options, Row, Session
from gstore.sql.sqlite import SqliteDatabase, SqliteSession


class _SharedSession(SqliteSession):
    """All threads share the one connection to a database in memory, so they take turns with it."""

    database: "MemoryDatabase"
    holds_connection = False

    def execute(self, sql: str, parameters: Any = (), *, many: bool = False) -> list[Row]:
        with self.database.mutex:
            return super().execute(sql, parameters, many=many)

    def _writing(self, count: int) -> None:
        """From the first written row to the commit, other threads would see half of a revision."""
        if not self.holds_connection:
            self.holds_connection = self.database.mutex.acquire()
        super()._writing(count)


class MemoryDatabase(SqliteDatabase):
    def __init__(self, options: Options) -> None:
        super().__init__(":memory:", object(), options)
        self.mutex, self._writer = threading.RLock(), threading.Lock()
        self._connection: sqlite3.Connection | None = self._connect()

    def close(self) -> None:
        super().close()
        with self.mutex:
            if self._connection:
                self._connection.close()
            self._connection = None

    def __del__(self) -> None:
        self.close()

    def _connect(self) -> sqlite3.Connection:
        return self._open(":memory:")

    def _borrow(self) -> _SharedSession:
        return _SharedSession(self, self._connection or self._pool.take())  # the closed pool says so

    def _give_back(self, session: Session) -> None:
        pass

    def _on_inherited(self, connections: list[Any]) -> None:
        pass

    @contextmanager
    def snapshot(self) -> Iterator[Session]:
        with self.mutex:
            yield self._borrow()

    @contextmanager
    def _locked(self, graph: str) -> Iterator[Session]:
        session = self._borrow()
        if not self._writer.acquire(timeout=min(self.options.timeout, threading.TIMEOUT_MAX)):
            raise locks.busy(self.options.timeout)
        try:
            session.execute("BEGIN IMMEDIATE")
            yield session
        finally:
            with self.mutex, suppress(sqlite3.Error):
                self._reset(session.connection)
            if session.holds_connection:
                self.mutex.release()
            self._writer.release()
