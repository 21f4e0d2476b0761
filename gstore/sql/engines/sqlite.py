"""What a SQLite store in a file and one in memory have in common."""

from __future__ import annotations

import json
import sqlite3
import time
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache
from typing import Any, TypeVar

from gstore.core.errors import Advice, Error, StoreError
from gstore.core.system.cleanup import call_and_release
from gstore.sql import identity_check, migrate
from gstore.sql.database import RESTORE, Database, OpenOptions
from gstore.sql.engines import graph_locks, locks
from gstore.sql.engines.sqlite_insert import insert_values
from gstore.sql.engines.sqlite_json_insert import as_items, insert_items
from gstore.sql.engines.sqlite_query import run_query
from gstore.sql.identity_check import RevisionRef, SeenHead
from gstore.sql.lazy import sa
from gstore.sql.parameters import Parameters, QueryResult
from gstore.sql.session import Column, Row, Session
from gstore.sql.statements import Expression, Statement, Syntax
from gstore.sql.tables import Table

C = TypeVar("C", bound=sqlite3.Connection)

APPLICATION_ID = int.from_bytes(b"gsto")
_OLDEST_VERSION = (3, 32)  # before it, json_each damages characters beyond U+FFFF, and statements take 999 values
_ROWS_WORTH_JSON = 10_000
_PRAGMAS = """
    PRAGMA synchronous = FULL;  -- NORMAL can lose acknowledged commits when the power fails
    PRAGMA fullfsync = ON;  -- on macOS, fsync alone does not reach the disk
    PRAGMA secure_delete = OFF;  -- some builds overwrite every freed byte
    PRAGMA cache_size = -32768;
    PRAGMA journal_size_limit = 67108864;  -- a load's log does not stay at its full size
"""
_ADVICE = {
    "full": Advice("free some space and try again"),
    "read_only": Advice("check the permissions of the file, its folder, and any -wal and -shm files beside it"),
    "unreachable": Advice("check the path and its permissions"),
    "damaged": RESTORE,
}
# For each of SQLite's error codes: the kind of fault, and what it says of the store.
_EXPLANATIONS = {
    sqlite3.SQLITE_FULL: ("full", "has filled its disk, and nothing was written"),
    sqlite3.SQLITE_READONLY: ("read_only", "cannot be written"),
    sqlite3.SQLITE_CANTOPEN: ("unreachable", "cannot be opened"),
    sqlite3.SQLITE_IOERR: ("io", "met a disk error, perhaps a quota or a file size limit; it keeps its last revision"),
    sqlite3.SQLITE_CORRUPT: ("damaged", "is damaged"),
    sqlite3.SQLITE_TOOBIG: ("limit", "cannot hold a value this large"),
}


class _Syntax(Syntax):
    """SQLite's syntax, in which a list parameter is a JSON array."""

    engine = "sqlite"

    def dialect(self) -> sa.Dialect:
        """Return the dialect of SQLite, with named parameters."""
        from sqlalchemy.dialects import sqlite  # noqa: PLC0415  (slow, and most statements are shipped compiled)

        return sqlite.dialect(paramstyle="named")

    def _among(self, column: Expression, parameter: str) -> Expression:
        """Look `column` up among the items of a JSON parameter."""
        items = sa.func.json_each(sa.bindparam(parameter))
        return column.in_(sa.select(sa.literal_column("value")).select_from(items))

    def within(self, column: Expression, query: sa.Select[Any]) -> Expression:
        """Look `column` up in the query's result, with IN."""
        return column.in_(query)

    def joined_numbers(self, column: Expression) -> Expression:
        """Join the numbers with `group_concat`."""
        return sa.func.group_concat(column)

    def json_list(self, column: Expression) -> Expression:
        """Gather the texts with `json_group_array`."""
        return sa.func.json_group_array(column)


@cache
def _with_identity_check(sql: str) -> str:
    """Wrap a statement so that it gives its rows, in their order, only if the identity check passes.

    The check is in a LIMIT, which is worked out once. A WHERE would be copied into each arm of a union.
    """
    seen = identity_check.identity_and_digest.sql(SqliteSession.single_syntax)
    passes = f"({seen}) IS (:expected_identity, :expected_digest)"
    return f"SELECT * FROM ({sql}) LIMIT CASE WHEN {passes} THEN -1 ELSE 0 END"


class SqliteSession(Session):
    """A session on a sqlite3 connection."""

    driver_error = sqlite3.Error
    list_syntax = _Syntax(single=False)
    single_syntax = _Syntax(single=True)
    lookups_per_list = 3

    def __init__(self, database: SqliteDatabase) -> None:
        super().__init__(database.explain)
        self._database = database
        self.checked_head: RevisionRef | None = None  # what each read checks, between locking a graph and writing

    def rows(self, statement: Statement, /, **parameters: Any) -> list[Row]:
        """Run a statement, and return its rows."""
        if self.checked_head:
            return self._database.checked_rows(self, self.checked_head, statement, parameters)
        rows = self.execute(*self.bind(statement, parameters))
        self.free_pages_after(statement)
        return rows

    def free_pages_after(self, statement: Statement) -> None:
        """Give back the memory of the pages that a statement has read, if it is a streaming one."""

    def _bind_list(self, values: list[Any]) -> str:
        """Return a list as JSON text."""
        return json.dumps(values)

    def _insert(self, table: Table, columns: Mapping[str, Column], constants: dict[str, int | str], count: int) -> None:
        """Insert rows with statements that each take many of them."""
        items = as_items(columns) if count >= _ROWS_WORTH_JSON else None
        if items:
            insert_items(self.execute, table.name, items, constants)
        else:
            insert_values(self.execute, table.name, columns, constants, count)

    def new_ids(self, table: Table, count: int) -> Sequence[int]:
        """Return the ids after the highest that the table ever had. SQLite has one writer, so no other takes them."""
        [(last,)] = self.execute("SELECT coalesce(max(seq), 0) FROM sqlite_sequence WHERE name = ?", (table.name,))
        return range(last + 1, last + 1 + count)

    def pages(self, statement: Statement, size: int, /, **parameters: Any) -> Iterator[list[Row]]:
        """Yield a result in pages, from one open cursor."""
        try:
            cursor = self.connection.execute(*self.bind(statement, parameters))
            yield from iter(lambda: cursor.fetchmany(size), [])
        except sqlite3.Error as error:
            raise self.explain(error) from error


def error_code(error: Exception) -> int:
    """Return an error's primary result code, such as SQLITE_IOERR for SQLITE_IOERR_WRITE."""
    return getattr(error, "sqlite_errorcode", 0) & 0xFF


def roll_back(connection: sqlite3.Connection) -> bool:
    """Roll back any open transaction, and return whether the connection can be used again.

    If it cannot, closing it ends its transaction too.
    """
    try:
        connection.rollback()
    except sqlite3.Error:
        return False
    return True


class SqliteDatabase(Database):
    """An open store on SQLite. Its subclasses keep it in a file or in memory."""

    def __init__(self, label: str, options: OpenOptions) -> None:
        if sqlite3.sqlite_version_info < _OLDEST_VERSION:
            found = ".".join(map(str, sqlite3.sqlite_version_info))
            oldest = ".".join(map(str, _OLDEST_VERSION))
            problem = f"this Python has SQLite {found}, and gstore needs {oldest} or later"
            advice = Advice("use a Python with a newer SQLite, or PostgreSQL")
            raise StoreError.of("unsupported", problem, advice=advice)
        super().__init__(label, options)

    def explain(self, error: Exception) -> Error:
        """Return a sqlite3 error in the user's terms, by its result code."""
        code = error_code(error)
        if code in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED):
            return locks.busy(self.options.timeout)
        if code == sqlite3.SQLITE_NOTADB:
            return self.not_a_store("it is not a SQLite file")
        kind, problem = _EXPLANATIONS.get(code, ("database", "failed"))
        return StoreError.of(kind, f"the store {self.label!r} {problem} ({error})", advice=_ADVICE.get(kind))

    def read(
        self, revision_ref: RevisionRef | None, statement: Statement | None, parameters: Mapping[str, Any]
    ) -> list[Row]:
        """Run one statement with the identity check, on a connection that is borrowed for it."""
        return call_and_release(
            self._new_session(), self._end, self._read_in_session, revision_ref, statement, parameters
        )

    def query(self, sql: str, parameters: Parameters, timeout: float | None) -> QueryResult:
        """Run a user's SELECT in a reading transaction, under an authorizer that allows no write."""
        with self.reading() as session:
            return run_query(session.connection, sql, parameters, timeout)

    def _open(self, uri: str, factory: type[C]) -> C:
        """Open a connection of the class `factory`, with gstore's pragmas."""
        connection = None
        try:
            connection = sqlite3.connect(
                uri,
                timeout=self.options.timeout,
                uri=True,
                isolation_level=None,
                check_same_thread=False,
                cached_statements=256,
                factory=factory,
            )
            connection.executescript(_PRAGMAS)
        except sqlite3.Error as error:
            if connection:
                connection.close()
            raise self.explain(error) from error
        return connection

    def _lock_key(self, graph: str) -> int:
        """Return the number of a graph's write lock."""
        return graph_locks.key_of(graph)

    def _lock_graph(self, session: Session, key: int, writes_later: bool) -> SeenHead:
        """Wait for a graph's lock, and then for the store's unless the session writes later. Run the identity check.

        Until it writes, the session has no transaction of SQLite's, which would keep the log from being reused. Like a
        view, it reads a revision that never changes, and each read checks that no restore has taken that away.
        """
        assert isinstance(session, SqliteSession)
        self._wait_for_graph(session, key, self.options.timeout)
        if not writes_later and not session.locks_store:
            self._lock_store(session)
        seen = _see_head(session)
        graph = session.revision_ref
        if graph and seen.head_number and seen.head_digest and not session.locks_store:
            session.checked_head = RevisionRef(graph.graph_id, graph.graph_name, seen.head_number, seen.head_digest)
        return seen

    def begin_writing(self, session: Session) -> None:
        """Wait for the store's write lock, and begin a transaction. Raise if the graph changed in spite of its lock."""
        assert isinstance(session, SqliteSession)
        super().begin_writing(session)
        if session.locks_store:
            return
        self._lock_store(session)
        if _see_head(session) != session.seen:
            self._check_identity(session, session.checked_head)
            problem = "the graph was changed by a restore, or by a program that ignores its lock; nothing was written"
            raise StoreError.of("busy", problem, advice=Advice("try again"))
        session.checked_head = None

    def outlast_mutations(self, graphs: Iterable[str], patience: float) -> None:
        """Take each graph's lock in turn, and release it at once. Raise if that takes over `patience` seconds."""
        deadline = time.monotonic() + patience
        for graph in graphs:
            with self._session() as session:
                self._wait_for_graph(session, self._lock_key(graph), max(deadline - time.monotonic(), 0))

    def _read_in_session(
        self,
        session: Session,
        revision_ref: RevisionRef | None,
        statement: Statement | None,
        parameters: Mapping[str, Any],
    ) -> list[Row]:
        """Connect a session, and run one statement with the identity check, or the check alone."""
        assert isinstance(session, SqliteSession)
        self._lend(session)
        if statement is None:
            self._check_identity(session, revision_ref)
            return []
        return self.checked_rows(session, revision_ref, statement, parameters)

    def checked_rows(
        self,
        session: SqliteSession,
        revision_ref: RevisionRef | None,
        statement: Statement,
        parameters: Mapping[str, Any],
    ) -> list[Row]:
        """Run a statement outside any transaction, and return its rows. Raise unless the identity check passes.

        The check is part of the statement, since a second statement would add half to the cost of a lookup.
        """
        sql, bound = session.bind(statement, parameters)
        bound |= identity_check.parameters(revision_ref)
        bound["expected_identity"] = self.identity
        rows = session.execute(_with_identity_check(sql), bound)
        if not rows:  # a file never lags, so what it has now it also had during the read
            self._check_identity(session, revision_ref)
        session.free_pages_after(statement)
        return rows

    def _stored_format(self, session: Session) -> str | None:
        """Return the store's format, or None for an empty database. Raise if it lacks gstore's application id."""
        [(application_id, objects)] = session.execute(
            "SELECT *, (SELECT count(*) FROM sqlite_master) FROM pragma_application_id"
        )
        if application_id == APPLICATION_ID:
            [(version,)] = session.execute("SELECT max(version_num) FROM alembic_version")
            return str(version)
        if application_id or objects:
            raise self.not_a_store("it is another program's SQLite file")
        return None

    def _migrate(self, session: Session, found: str | None) -> None:
        """Create the tables or run the migrations, and give the database gstore's application id."""
        if found is None:
            migrate.create_on_sqlite(session)
        else:
            migrate.upgrade(session, found, "sqlite://")
        session.execute(f"PRAGMA application_id = {APPLICATION_ID}")

    @abstractmethod
    def _lend(self, session: Session) -> None:
        """Give a session a connection."""

    @abstractmethod
    def _wait_for_graph(self, session: Session, key: int, timeout: float) -> None:
        """Connect a session, and wait for a graph's write lock."""

    @abstractmethod
    def _lock_store(self, session: Session) -> None:
        """Wait for the store's write lock, which SQLite gives to one writer at a time, and begin a transaction."""


def _see_head(session: Session) -> SeenHead:
    """Run a writer's identity check, and return what it finds."""
    [row] = session.unchecked_rows(identity_check.identity_and_head, identity_check.parameters(session.revision_ref))
    return SeenHead(*row)
