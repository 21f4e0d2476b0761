"""A store on a PostgreSQL server."""

import hashlib
import re
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from itertools import count, repeat
from typing import Any, ClassVar

import psycopg
from psycopg.pq import TransactionStatus
from sqlalchemy import URL, Dialect, Select, Table, Text, any_, bindparam, cast, func, literal_column
from sqlalchemy.dialects import postgresql
from sqlalchemy.dialects.postgresql.psycopg import PGDialect_psycopg

from gstore.errors import Error, StoreError
from gstore.reporting import WAITING, report
from gstore.sql import locks, tables
from gstore.sql.database import Column, Database, Options, Parameters, Row, Session, as_list
from gstore.sql.statements import Expression, Statement, Syntax

# Advisory locks belong to a database, which may hold a store in each of its schemas.
_SCHEMA = "hashtext(current_schema())"
_ALL_WRITERS = f"{int.from_bytes(b'gsto')}, {_SCHEMA}"  # every writer shares this one, and a sweep takes it alone
_SWEEP_PATIENCE_SECONDS = 2.0
_ROWS_WORTH_A_COPY = 20
_ROWS_WORTH_ANALYZING = 2000
_ROWS_PER_BATCH = 50_000
# Our statements have one good plan whatever the values, and a planner that has not seen a new graph picks another.
_SETTINGS = """
    SET plan_cache_mode = force_generic_plan; SET enable_seqscan = off; SET enable_bitmapscan = off; SET jit = off;
    SET max_parallel_workers_per_gather = 0; SET client_encoding = 'UTF8';
    SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off';
"""
_PLACEHOLDER = re.compile(
    r"""'[^']*'|"[^"]*"|--[^\n]*|/\*.*?\*/|\$(?P<tag>\w*)\$.*?\$(?P=tag)\$|::|:(?P<name>[A-Za-z_]\w*)|(?P<mark>\?)""",
    re.DOTALL,
)


class _Syntax(Syntax):
    def dialect(self) -> Dialect:
        return PGDialect_psycopg(paramstyle="pyformat")  # type: ignore[no-untyped-call]

    def _among(self, column: Expression, parameter: str) -> Expression:
        item = Text() if column.type.python_type is str else column.type
        return column == any_(cast(bindparam(parameter), postgresql.ARRAY(item)))

    def within(self, column: Expression, query: Select[Any]) -> Expression:
        return column == any_(func.array(query.scalar_subquery()))

    def joined_numbers(self, column: Expression) -> Expression:
        return func.string_agg(cast(column, Text), literal_column("','"))

    def json_list(self, column: Expression) -> Expression:
        return func.json_agg(column)


class _Session(Session):
    syntax = (_Syntax(single=False), _Syntax(single=True))

    def execute(self, sql: str, parameters: Any = None, *, many: bool = False) -> list[Row]:
        return super().execute(sql, parameters, many=many)

    def _bind_list(self, values: list[Any]) -> list[Any]:
        return values

    def _insert(self, table: Table, columns: Mapping[str, Column], constants: dict[str, int | str], count: int) -> None:
        names = [*constants, *columns]
        target = f"{table.name} ({', '.join(names)})"
        batches = (
            zip(
                *map(repeat, constants.values()),
                *(as_list(c[at : at + _ROWS_PER_BATCH]) for c in columns.values()),
                strict=False,
            )
            for at in range(0, count, _ROWS_PER_BATCH)
        )
        if count < _ROWS_WORTH_A_COPY:
            values = ", ".join([f"({', '.join(['%s'] * len(names))})"] * count)
            self.execute(f"INSERT INTO {target} VALUES {values}", [value for row in next(batches) for value in row])
        else:
            self._copy(target, [table.c[name].type.compile(self.syntax[0].dialect()) for name in names], batches)

    def _copy(self, target: str, types: list[str], batches: Iterator[Iterator[Row]]) -> None:
        try:
            with self.connection.cursor().copy(f"COPY {target} FROM STDIN (FORMAT BINARY)") as copy:
                copy.set_types([name.split()[0].lower() for name in types])
                for batch in batches:
                    for row in batch:
                        copy.write_row(row)
        except psycopg.Error as error:
            raise self.database.explain(error) from error

    def new_ids(self, table: Table, count: int) -> Sequence[int]:
        sql = "SELECT nextval((SELECT pg_get_serial_sequence(%s, 'id')::regclass)) FROM generate_series(1, %s::integer)"
        return [number for (number,) in self.execute(sql, (table.name, count))]

    def pages(self, statement: Statement, size: int, /, **parameters: Any) -> Iterator[list[Row]]:
        try:
            with self.connection.cursor(f"pages_{next(_cursor_numbers)}", binary=True) as cursor:
                cursor.execute(*self.bind(statement, parameters))
                while page := cursor.fetchmany(size):
                    yield page
        except psycopg.Error as error:
            raise self.database.explain(error) from error

    def prepare_for_scans(self) -> None:
        self.execute("SET LOCAL enable_seqscan = on")

    def after_copy(self) -> None:
        for table in tables.NUMBERED_TABLES:
            self.execute(f"SELECT setval(pg_get_serial_sequence('{table.name}', 'id'), max(id)) FROM {table.name}")

    def exclude_other_writers(self) -> bool:
        """Waiting in the lock's queue would stall every new writer behind us, so poll."""
        deadline = time.monotonic() + _SWEEP_PATIENCE_SECONDS
        while not self.execute(f"SELECT pg_try_advisory_xact_lock({_ALL_WRITERS})")[0][0]:
            if time.monotonic() > deadline:
                return False
            time.sleep(0.02)
        return True


_cursor_numbers = count()


def _milliseconds(seconds: float) -> int:
    return int(min(max(seconds * 1000, 1), 2**31 - 1))  # 0 would mean no limit


class PostgresDatabase(Database):
    session_type = _Session
    driver_error = psycopg.Error
    sqlalchemy_url = "postgresql+psycopg://"
    engine_options: ClassVar[dict[str, Any]] = {"use_native_hstore": False}
    snapshot_begin = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY"

    def __init__(self, url: URL, options: Options) -> None:
        self._secrets = [
            str(secret)
            for key, secret in [("password", url.password), *url.query.items()]
            if "password" in key and secret
        ]
        shown = url.difference_update_query([key for key in url.query if "password" in key]).set(
            drivername="postgresql"
        )
        super().__init__(shown.render_as_string(), shown.render_as_string(), options)
        _, self._arguments = PGDialect_psycopg().create_connect_args(url)  # type: ignore[no-untyped-call]

    def _connect(self) -> psycopg.Connection:
        arguments = {"connect_timeout": 10, "application_name": "gstore", **self._arguments}
        connection = psycopg.connect(**arguments, autocommit=True, prepare_threshold=1)
        connection.adapters.register_loader("json", psycopg.types.string.TextLoader)  # as SQLite gives it
        connection.execute(f"{_SETTINGS} SET lock_timeout = {_milliseconds(self.options.timeout)}")
        return connection

    def _reset(self, connection: Any) -> bool:
        if connection.closed:
            self._pool.close_idle()  # the server probably went away for all of them
        elif connection.pgconn.transaction_status in (TransactionStatus.INTRANS, TransactionStatus.INERROR):
            connection.pgconn.exec_(b"ROLLBACK")  # psycopg's own rollback would forget every prepared statement
        return bool(connection.pgconn.transaction_status == TransactionStatus.IDLE)

    def _on_inherited(self, connections: list[Any]) -> None:
        """psycopg leaves a parent's connection alone, and the child makes its own."""

    def rows(self, statement: Statement, /, **parameters: Any) -> list[Row]:
        try:
            return super().rows(statement, **parameters)
        except StoreError as error:
            if error.kind != "connection":
                raise
        return super().rows(statement, **parameters)  # an idle connection may have outlived its server

    def _lock_for(self, graph: str) -> int:
        return int.from_bytes(hashlib.sha256(graph.encode()).digest()[:8], signed=True)

    @contextmanager
    def _locked(self, graph: str) -> Iterator[Session]:
        """Advisory locks are granted in order of arrival. Waiters for a row's lock race anew after each commit."""
        with self.session() as session:
            session.execute("BEGIN ISOLATION LEVEL READ COMMITTED")
            key = f"%s::bigint # {_SCHEMA}"
            both = f"SELECT pg_advisory_xact_lock_shared({_ALL_WRITERS}), pg_try_advisory_xact_lock({key})"
            if not session.execute(both, (self._lock_for(graph),))[0][1]:
                report(WAITING)
                session.execute(f"SELECT pg_advisory_xact_lock({key})", (self._lock_for(graph),))
            yield session

    def _commit(self, session: Session) -> None:
        if session.connection.pgconn.transaction_status == TransactionStatus.INERROR:  # COMMIT would quietly roll back
            raise StoreError.of("database", "a statement of this mutation failed, so nothing was written")
        try:
            session.execute("COMMIT")
        except StoreError as error:
            if error.kind != "connection" or not session.rows_written:
                raise
            problem = f"the connection to {self.label!r} was lost during the commit, and the outcome is unknown"
            raise StoreError.of("unknown_outcome", f"{problem}; read the log before trying again") from error
        if session.rows_written >= _ROWS_WORTH_ANALYZING:
            with suppress(StoreError):  # the commit stands whatever happens here
                session.execute(f"ANALYZE (SKIP_LOCKED) {', '.join(tables.metadata.tables)}")

    def explain(self, error: Exception) -> Error:
        code, detail = getattr(error, "sqlstate", None) or "", str(error).strip().partition("\n")[0]
        for secret in self._secrets:
            detail = detail.replace(secret, "***")
        if code == "55P03":
            return locks.busy(self.options.timeout)
        if code == "40P01":
            return StoreError.of("busy", "two mutations each wait for the other's graph; nothing was written")
        if code.startswith(("08", "57P")) or (not code and isinstance(error, psycopg.OperationalError)):
            return StoreError.of("connection", f"no connection to {self.label!r}, and nothing was written: {detail}")
        kind = {"53100": "full", "25006": "read_only", "42501": "read_only", "54000": "limit"}.get(code, "database")
        return StoreError.of(kind, f"the store {self.label!r} failed, and nothing was written: {detail}")

    def format_version(self, session: Session) -> str | None:
        ours = {*tables.metadata.tables, "alembic_version"}
        sql = "SELECT tablename::text FROM pg_tables WHERE schemaname = current_schema() AND tablename = ANY(%s)"
        present = {name for (name,) in session.execute(sql, (list(ours),))}
        if {"alembic_version", tables.name_references.name} <= present:
            return str(session.execute("SELECT max(version_num) FROM alembic_version")[0][0])
        if present:
            raise self.not_a_store(f"another program has a table {min(present)!r} there")
        return None

    def query(self, sql: str, parameters: Parameters, timeout: float | None) -> tuple[list[str], list[Row]]:
        """On a connection of its own, since a SELECT can change settings and take locks that would outlast it."""
        self._pool.give(self._pool.take())  # a closed store says so
        with self._connect_or_explain() as connection:
            try:
                connection.execute(f"RESET ALL; SET statement_timeout = {_milliseconds(timeout) if timeout else 0}")
                connection.execute("BEGIN READ ONLY")
                if connection.info.parameter_status("is_superuser") == "on":  # its functions can write files
                    schema = connection.execute("SELECT quote_ident(current_schema())").fetchone()
                    connection.execute("SELECT set_config('search_path', %s, true)", schema)
                    connection.execute("SET LOCAL ROLE pg_read_all_data")
                # A cursor takes nothing but a query, and a prepared statement nothing but one.
                text, values = _numbered(sql, parameters)
                psycopg.RawCursor(connection).execute(
                    f"DECLARE result NO SCROLL CURSOR FOR\n{text}", values, prepare=True
                )
                cursor = connection.execute("FETCH ALL FROM result")
                return [column.name for column in cursor.description], cursor.fetchall()
            except psycopg.errors.QueryCanceled:
                raise StoreError.of("limit", f"the query was stopped after {timeout} s") from None
            except (psycopg.Error, KeyError, ValueError) as error:
                problem = (
                    f"no value for parameter {error}" if isinstance(error, KeyError) else str(error).partition("\n")[0]
                )
                raise StoreError.of(
                    "bad_query", f"the query failed, and only one SELECT is allowed: {problem}"
                ) from None
            finally:
                connection.close()


def _numbered(sql: str, parameters: Parameters) -> tuple[str, list[Any]]:
    """Turn SQLite's `:name` and `?` into `$1`, so that one query runs on both engines."""
    values: list[Any] = [] if isinstance(parameters, Mapping) else list(parameters)
    numbers = count(1)

    def number(match: re.Match[str]) -> str:
        if match["name"] and isinstance(parameters, Mapping):
            values.append(parameters[match["name"]])
        elif not (match["mark"] and values and not isinstance(parameters, Mapping)):
            return match[0]
        return f"${next(numbers)}"

    return _PLACEHOLDER.sub(number, sql), values
