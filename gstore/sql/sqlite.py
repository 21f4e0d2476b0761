"""A store in a SQLite file."""

import ctypes
import errno
import json
import os
import sqlite3
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

from sqlalchemy import Dialect, Select, Table, bindparam, func, literal_column, select
from sqlalchemy.dialects import sqlite

from gstore.errors import Error, StoreError
from gstore.model import store_files
from gstore.sql import locks, tables
from gstore.sql.database import CREATION, Column, Database, Options, Parameters, Row, Session, as_list
from gstore.sql.statements import Expression, Statement, Syntax

APPLICATION_ID = int.from_bytes(b"gsto")
_MOST_VARIABLES = 32_000  # SQLite allows 32,766. A long statement frees the GIL for long.
_PRAGMAS = """
    PRAGMA synchronous = FULL;  -- NORMAL can lose acknowledged commits when the power fails
    PRAGMA fullfsync = ON;  -- on macOS, fsync alone does not reach the disk
    PRAGMA secure_delete = OFF;  -- some builds overwrite every freed byte
    PRAGMA cache_size = -65536;
    PRAGMA mmap_size = 2147418112;  -- reads only; it spares a copy, and the system reads ahead
    PRAGMA journal_size_limit = 67108864;  -- a load's log does not stay at its full size
"""
_READING_ACTIONS = {sqlite3.SQLITE_SELECT, sqlite3.SQLITE_READ, sqlite3.SQLITE_FUNCTION, sqlite3.SQLITE_RECURSIVE}

_unsafe_after_fork: set[object] = set()


class _Syntax(Syntax):
    def dialect(self) -> Dialect:
        return sqlite.dialect(paramstyle="named")

    def _among(self, column: Expression, parameter: str) -> Expression:
        return column.in_(select(literal_column("value")).select_from(func.json_each(bindparam(parameter))))

    def within(self, column: Expression, query: Select[Any]) -> Expression:
        return column.in_(query)

    def joined_numbers(self, column: Expression) -> Expression:
        return func.group_concat(column)

    def json_list(self, column: Expression) -> Expression:
        return func.json_group_array(column)


@lru_cache(maxsize=256)
def _insert_sql(table: str, columns: tuple[str, ...], constants: tuple[str, ...], rows: int) -> str:
    """Constants are bound once for all rows. OR FAIL spares a statement journal: we roll back on any error."""
    row = ",".join([f"?{at + 1}" for at in range(len(constants))] + ["?"] * len(columns))
    return f"INSERT OR FAIL INTO {table} ({', '.join(constants + columns)}) VALUES {','.join([f'({row})'] * rows)}"


class SqliteSession(Session):
    syntax = (_Syntax(single=False), _Syntax(single=True))

    def _bind_list(self, values: list[Any]) -> str:
        return json.dumps(values)

    def _insert(self, table: Table, columns: Mapping[str, Column], constants: dict[str, int | str], count: int) -> None:
        width, shared, start = len(columns), list(constants.values()), 0
        if table is tables.names and isinstance(ids := columns["id"], range):
            # One statement for all of them leaves the GIL to the thread that prepares attribute sets meanwhile.
            sql = "INSERT OR FAIL INTO names (body, since, id, name) SELECT :body, :since, key + :first, value"
            self.execute(
                f"{sql} FROM json_each(:all)", {**constants, "first": ids[0], "all": json.dumps(columns["name"])}
            )
            return
        for rows in (size for size in (_MOST_VARIABLES // width, 100, 1) if size == 1 or 4 * size <= count):
            while count - start >= rows:
                values = shared + [0] * (rows * width)
                for at, column in enumerate(columns.values(), len(shared)):
                    values[at::width] = as_list(column[start : start + rows])
                self.execute(_insert_sql(table.name, tuple(columns), tuple(constants), rows), values)
                start += rows

    def new_ids(self, table: Table, count: int) -> Sequence[int]:
        [(last,)] = self.execute("SELECT coalesce(max(seq), 0) FROM sqlite_sequence WHERE name = ?", (table.name,))
        return range(last + 1, last + 1 + count)

    def pages(self, statement: Statement, size: int, /, **parameters: Any) -> Iterator[list[Row]]:
        try:
            cursor = self.connection.execute(*self.bind(statement, parameters))
            while page := cursor.fetchmany(size):
                yield page
        except sqlite3.Error as error:
            raise self.database.explain(error) from error


class SqliteDatabase(Database):
    session_type = SqliteSession
    driver_error = sqlite3.Error
    sqlalchemy_url = "sqlite://"
    snapshot_begin = "BEGIN"

    def _open(self, uri: str) -> sqlite3.Connection:
        timeout = min(self.options.timeout, 2_000_000)  # SQLite counts milliseconds in 32 bits
        connection = sqlite3.connect(
            uri, timeout=timeout, uri=True, isolation_level=None, check_same_thread=False, cached_statements=256
        )
        try:
            connection.executescript(_PRAGMAS)
        except BaseException:
            connection.close()
            raise
        return connection

    def _reset(self, connection: Any) -> bool:
        if connection.in_transaction:
            connection.rollback()
        return True

    def _lock_for(self, graph: str) -> object:
        return None  # SQLite has one writer at a time

    def explain(self, error: Exception) -> Error:
        code = getattr(error, "sqlite_errorname", "")
        if code.startswith(("SQLITE_BUSY", "SQLITE_LOCKED")):
            return locks.busy(self.options.timeout)
        if code == "SQLITE_NOTADB":
            return self.not_a_store("it is not a SQLite file")
        explanations = {
            "SQLITE_FULL": ("full", "has filled its disk; nothing was written, so free some space and try again"),
            "SQLITE_READONLY": ("read_only", "cannot be written; check the permissions of the file and its folder"),
            "SQLITE_CANTOPEN": ("unreachable", "cannot be opened; check the path and its permissions"),
            "SQLITE_IOERR": (
                "io",
                "met a disk error, perhaps a quota or a file size limit; it keeps its last revision",
            ),
            "SQLITE_CORRUPT": ("damaged", "is damaged; restore it from a copy"),
            "SQLITE_TOOBIG": ("limit", "cannot hold a value this large"),
        }
        kind, problem = explanations.get("_".join(code.split("_")[:2]), ("database", "failed"))
        return StoreError.of(kind, f"the store {self.label!r} {problem} ({error})")

    def format_version(self, session: Session) -> str | None:
        [(marker, objects)] = session.execute(
            "SELECT *, (SELECT count(*) FROM sqlite_master) FROM pragma_application_id"
        )
        if marker == APPLICATION_ID:
            return str(session.execute("SELECT max(version_num) FROM alembic_version")[0][0])
        if marker or objects:
            raise self.not_a_store("it is another program's SQLite file")
        return None

    def mark_as_ours(self, session: Session) -> None:
        session.execute(f"PRAGMA application_id = {APPLICATION_ID}")

    def query(self, sql: str, parameters: Parameters, timeout: float | None) -> tuple[list[str], list[Row]]:
        deadline = time.monotonic() + (float("inf") if timeout is None else timeout)
        with self.snapshot() as session, _reading_only(session.connection, deadline):
            try:
                cursor = session.connection.execute(sql, parameters)
                return [column[0] for column in cursor.description or ()], cursor.fetchall()
            except (sqlite3.Error, ValueError, OverflowError) as error:
                if getattr(error, "sqlite_errorname", "") != "SQLITE_INTERRUPT":
                    hint = "; only one SELECT is allowed" if "authoriz" in str(error) else ""
                    raise StoreError.of("bad_query", f"the query failed: {error}{hint}") from None
                if time.monotonic() < deadline:  # the progress handler swallowed a Ctrl-C
                    raise KeyboardInterrupt from None
                raise StoreError.of("limit", f"the query was stopped after {timeout:g} s") from None


@contextmanager
def _reading_only(connection: sqlite3.Connection, deadline: float) -> Iterator[None]:
    """A read-only connection is no guard: it can still ATTACH and VACUUM INTO, which create files."""
    # The first use of a table-valued function looks like a write to the authorizer.
    connection.execute("SELECT 1 FROM json_each('[]'), json_tree('[]')").fetchall()
    connection.set_authorizer(
        lambda action, *_: sqlite3.SQLITE_OK if action in _READING_ACTIONS else sqlite3.SQLITE_DENY
    )
    connection.set_progress_handler(lambda: time.monotonic() > deadline, 10_000)
    try:
        yield
    finally:
        connection.set_authorizer(None)
        connection.set_progress_handler(None, 0)


class FileDatabase(SqliteDatabase):
    def __init__(self, path: Path, options: Options) -> None:
        self.path = path.resolve()
        super().__init__(str(path), self.path, options)
        store_files.register(self.path)
        if self.path.is_dir():
            raise self.not_a_store("it is a folder")
        if self.path.is_file() and self.path.stat().st_size == 1:  # SQLite takes that for an empty database
            raise self.not_a_store("it is not a SQLite file")

    def _check_fork(self) -> None:
        if self.identity in _unsafe_after_fork:
            problem = "this process was forked during a mutation or a long read, and SQLite could lose its commits"
            raise StoreError.of("forked", f"{problem}; start workers outside such blocks, or with the 'spawn' method")

    def _connect(self) -> sqlite3.Connection:
        self._check_fork()
        if not self.path.exists():
            mode = "rwc" if self.options.create and not self.options.readonly else "rw"
        elif os.access(self.path.parent, os.W_OK) and os.access(self.path, os.W_OK):
            mode = "rw"  # even for a reader, which can then tidy up the log when it is the last to leave
        elif Path(f"{self.path}-wal").exists() or os.access(self.path.parent, os.W_OK):
            mode = "ro"
        else:
            mode = "ro&immutable=1"  # the only way into a WAL file whose folder cannot be written
        return self._open(f"{self.path.as_uri()}?mode={mode}")

    def _on_inherited(self, connections: list[Any]) -> None:
        _unsafe_after_fork.add(self.identity)
        for connection in connections:  # even closing one, as Python would on exit, harms the parent's transaction
            ctypes.pythonapi.Py_IncRef(ctypes.py_object(connection))

    @contextmanager
    def _turn(self) -> Iterator[Session]:
        self._check_fork()
        with ExitStack() as stack:
            try:
                stack.enter_context(locks.turn_to_write(self.path, self.options.timeout))
            except OSError as error:
                kind = "full" if error.errno == errno.ENOSPC else "read_only"
                raise StoreError.of(
                    kind, f"the store {self.label!r} cannot be locked for writing: {error.strerror}"
                ) from None
            yield stack.enter_context(self.session())

    @contextmanager
    def _locked(self, graph: str) -> Iterator[Session]:
        with self._turn() as session:
            if graph == CREATION:
                self._choose_journal(session)
            session.execute("BEGIN IMMEDIATE")
            yield session

    def _choose_journal(self, session: Session) -> None:
        """WAL lets readers run beside a writer. The switch ignores the busy timeout, so it is tried again."""
        deadline = time.monotonic() + self.options.timeout
        while True:
            try:
                session.execute("PRAGMA auto_vacuum = INCREMENTAL")
                session.execute("PRAGMA journal_mode = WAL")
                return
            except StoreError as error:
                if error.kind != "busy" or time.monotonic() > deadline:
                    raise
                time.sleep(0.01)

    def release_free_space(self) -> None:
        with suppress(StoreError, sqlite3.Error), self._turn() as session:  # the pages are reused anyway
            session.connection.executescript("PRAGMA incremental_vacuum; PRAGMA wal_checkpoint(PASSIVE)")
