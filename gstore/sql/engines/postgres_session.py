"""PostgreSQL's ways to bind lists, insert many rows and read a large result."""

import itertools
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

import psycopg
from psycopg.pq import PipelineStatus, TransactionStatus
from sqlalchemy import Dialect, Select, Text, any_, bindparam, cast, func, literal_column
from sqlalchemy.dialects import postgresql
from sqlalchemy.dialects.postgresql.psycopg import PGDialect_psycopg

from gstore.core.errors import StoreError
from gstore.sql import tables
from gstore.sql.session import Column, Row, Session, as_list
from gstore.sql.statements import Expression, Statement, Syntax
from gstore.sql.tables import Table

# Advisory locks belong to a database, which may hold a store in each of its schemas. Release 1.0 takes the same ones.
SCHEMA_KEY = "hashtext(current_schema())"
# The key of the lock that every writer shares, and that garbage collection takes exclusively.
ALL_WRITERS = f"{int.from_bytes(b'gsto')}, {SCHEMA_KEY}"

_MOMENT_SECONDS = 0.5
_ROWS_WORTH_A_COPY = 20
_ROWS_PER_BATCH = 50_000

_cursor_numbers = itertools.count()


def milliseconds(seconds: float) -> int:
    """Return a time limit in milliseconds. It is at least 1, since the server takes 0 for no limit."""
    return int(max(seconds * 1000, 1))


class _Syntax(Syntax):
    """PostgreSQL's syntax, in which a list parameter is an array."""

    engine = "postgresql"

    def dialect(self) -> Dialect:
        """Return the dialect of psycopg, with named parameters."""
        return PGDialect_psycopg(paramstyle="pyformat")  # type: ignore[no-untyped-call]

    def _among(self, column: Expression, parameter: str) -> Expression:
        """Compare `column` with any element of an array parameter."""
        item = Text() if column.type.python_type is str else column.type
        return column == any_(cast(bindparam(parameter), postgresql.ARRAY(item)))

    def within(self, column: Expression, query: Select[Any]) -> Expression:
        """Compare `column` with any element of an array that the query fills first."""
        return column == any_(func.array(query.scalar_subquery()))

    def joined_numbers(self, column: Expression) -> Expression:
        """Join the numbers with `string_agg`."""
        return func.string_agg(cast(column, Text), literal_column("','"))

    def json_list(self, column: Expression) -> Expression:
        """Gather the texts with `json_agg`."""
        return func.json_agg(column)


class PostgresSession(Session):
    """A session on a psycopg connection."""

    driver_error = psycopg.Error
    list_syntax = _Syntax(single=False)
    single_syntax = _Syntax(single=True)

    def execute(self, sql: str, parameters: Any = None, *, many: bool = False) -> list[Row]:
        """Run SQL text, and return its rows. Without parameters, a % in the text needs no escaping."""
        return super().execute(sql, parameters or None, many=many)  # with None, a % in the text is only a %

    def execute_together(self, *statements: tuple[str, Any]) -> list[list[Row]]:
        """Run statements in one round trip and one transaction, and return the rows of each."""
        failures: list[psycopg.Error] = []
        try:
            with self.connection.pipeline():
                try:
                    cursors = [self.connection.execute(sql, parameters) for sql, parameters in statements]
                except psycopg.Error as error:  # if it left the block, psycopg would log the next error
                    failures.append(error)
        except psycopg.Error as error:
            failures.append(error)
        if failures:
            self.connection.close()  # psycopg no longer knows which of the statements the server has prepared
            raise self.explain(failures[0]) from failures[0]
        return list(map(self._fetch, cursors))

    def _fetch(self, cursor: Any) -> list[Row]:
        """Return the cursor's rows, or none for a statement that has no result."""
        has_rows = cursor.rownumber is not None  # `description` would make an object for each column
        return super()._fetch(cursor) if has_rows else []

    def _bind_list(self, values: list[Any]) -> list[Any]:
        """Return the list itself, which psycopg binds as an array."""
        return values

    def _insert(self, table: Table, columns: Mapping[str, Column], constants: dict[str, int | str], count: int) -> None:
        """Insert a few rows with INSERT, or many with COPY."""
        names = [*constants, *columns]
        target = f"{table.name} ({', '.join(names)})"
        rows = _rows_of(columns, constants, count)
        if count < _ROWS_WORTH_A_COPY:
            placeholders = f"({', '.join(['%s'] * len(names))})"
            values = [value for row in rows for value in row]
            self.execute(f"INSERT INTO {target} VALUES {', '.join([placeholders] * count)}", values)
        else:
            declared = [table.c[name].type.compile(self.list_syntax.dialect()) for name in names]
            self._copy(target, [_type_name(text) for text in declared], rows)

    def _copy(self, target: str, types: list[str], rows: Iterator[Row]) -> None:
        """Send rows with a binary COPY. `target` names the table and its columns."""
        try:
            with self.connection.cursor().copy(f"COPY {target} FROM STDIN (FORMAT BINARY)") as copy:
                copy.set_types(types)
                for row in rows:
                    copy.write_row(row)
        except psycopg.Error as error:
            raise self.explain(error) from error

    def new_ids(self, table: Table, count: int) -> Sequence[int]:
        """Draw ids from the table's sequence."""
        sql = "SELECT nextval((SELECT pg_get_serial_sequence(%s, 'id')::regclass)) FROM generate_series(1, %s::integer)"
        return [number for (number,) in self.execute(sql, (table.name, count))]

    def pages(self, statement: Statement, size: int, /, **parameters: Any) -> Iterator[list[Row]]:
        """Yield a result in pages, through a server-side cursor."""
        try:
            with self.connection.cursor(f"pages_{next(_cursor_numbers)}", binary=True) as cursor:
                cursor.execute(*self.bind(statement, parameters))
                yield from iter(lambda: cursor.fetchmany(size), [])
        except psycopg.Error as error:
            raise self.explain(error) from error

    def prepare_for_scans(self) -> None:
        """Allow sequential scans in this transaction, which gstore's settings otherwise discourage."""
        self.execute("SET LOCAL enable_seqscan = on")

    def after_copy(self) -> None:
        """Move each table's sequence past the ids that were copied."""
        for table in tables.NUMBERED_TABLES:
            self.execute(f"SELECT setval(pg_get_serial_sequence('{table.name}', 'id'), max(id)) FROM {table.name}")

    def exclude_other_writers(self, patience: float) -> bool:
        """Try for `patience` seconds to take the lock of all writers exclusively, and return whether that worked.

        New writers wait behind a request in the lock's queue. So it queues only for a moment at a time, which outlasts
        short writes, and lets the others go on in between, so that a long mutation does not stall them all.
        """
        deadline = time.monotonic() + patience
        while not self._queue_for_all_writers(min(_MOMENT_SECONDS, deadline - time.monotonic())):
            if time.monotonic() + _MOMENT_SECONDS > deadline:
                return False
            time.sleep(_MOMENT_SECONDS)
        self.execute(f"SET LOCAL lock_timeout = {milliseconds(patience)}")
        return True

    def _queue_for_all_writers(self, seconds: float) -> bool:
        """Wait in the queue for the lock of all writers, and return whether it was granted in time."""
        self.execute("SAVEPOINT queueing")
        self.execute(f"SET LOCAL lock_timeout = {milliseconds(seconds)}")
        try:
            self.execute(f"SELECT pg_advisory_xact_lock({ALL_WRITERS})")
        except StoreError as error:
            if error.kind != "busy":
                raise
            self.execute("ROLLBACK TO queueing")
            return False
        return True


def _type_name(declared: str) -> str:
    """Return a declared column type as psycopg names it: in lower case, and without its collation."""
    name, _, _collation = declared.partition(" ")
    return name.lower()


def _rows_of(columns: Mapping[str, Column], constants: dict[str, int | str], count: int) -> Iterator[Row]:
    """Turn columns into rows, a batch at a time so that few Python objects are alive at once."""

    def batch(start: int) -> Iterator[Row]:
        """Return the rows of the batch that begins at `start`, each with the constants first."""
        varying = [as_list(column[start : start + _ROWS_PER_BATCH]) for column in columns.values()]
        return zip(*map(itertools.repeat, constants.values()), *varying, strict=False)

    return itertools.chain.from_iterable(map(batch, range(0, count, _ROWS_PER_BATCH)))


def roll_back(connection: psycopg.Connection[Row]) -> bool:
    """Roll back any open transaction, and return whether the connection can be used again."""
    libpq = connection.pgconn
    if connection.closed or libpq.pipeline_status != PipelineStatus.OFF:
        return False
    if libpq.transaction_status in (TransactionStatus.INTRANS, TransactionStatus.INERROR):
        with suppress(psycopg.Error):
            libpq.exec_(b"ROLLBACK")  # psycopg's own rollback would forget every prepared statement
    return libpq.transaction_status == TransactionStatus.IDLE
