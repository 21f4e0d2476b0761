"""A store in one schema of a PostgreSQL database.

Behind a pooler, each transaction may run in another session, on another server. So every lock and setting belongs to a
transaction, and a single read carries its settings and its identity check with it. A direct connection keeps the
settings.
"""

import hashlib
import time
from collections.abc import Callable, Hashable, Mapping
from contextlib import suppress
from multiprocessing.reduction import ForkingPickler
from typing import Any, TypeVar
from weakref import WeakSet

import psycopg
from psycopg.pq import TransactionStatus
from psycopg.sql import Identifier
from psycopg.types.string import TextLoader

from gstore.core import limits
from gstore.core.errors import Advice, Error, NotFoundError, StoreError
from gstore.core.reporting import WAITING, report
from gstore.core.system.cleanup import always, call_and_release
from gstore.sql import identity_check, migrate, tables
from gstore.sql.database import UPGRADE, Database, OpenOptions, Reopen
from gstore.sql.engines import locks, pool, postgres_sql
from gstore.sql.engines.postgres_query import run_query
from gstore.sql.engines.postgres_session import PostgresSession, milliseconds, roll_back
from gstore.sql.engines.postgres_url import parse_url, url_without_secrets
from gstore.sql.identity_check import RevisionRef, SeenHead, SeenIdentity
from gstore.sql.parameters import Parameters, QueryResult, bad_query
from gstore.sql.session import Row, Session
from gstore.sql.statements import Statement

T = TypeVar("T")

_OLDEST_VERSION = 12  # the first with plan_cache_mode
_READING_ROLE_VERSION = 14  # the first with pg_read_all_data
_ROWS_WORTH_ANALYZING = 2000
_VERSION_TABLE = "alembic_version"

_KINDS = {"53100": "full", "25006": "read_only", "42501": "read_only", "54000": "limit"}  # by SQLSTATE
_READ_THE_LOG = Advice("read the log before trying again")


class PostgresDatabase(Database):
    """An open store on a PostgreSQL server, where each graph has a write lock of its own."""

    def __init__(self, url: str, options: OpenOptions) -> None:
        self._server = parse_url(url)
        super().__init__(self._server.label, options)
        self._pool = pool.Pool(self._connect, roll_back)
        self._direct: WeakSet[psycopg.Connection[Row]] = WeakSet()
        self._with_settings: WeakSet[psycopg.Connection[Row]] = WeakSet()
        self._database_name = ""
        self._schema = ""
        self._quoted_schema = ""
        self._encoding = ""
        self.url_without_secrets = url_without_secrets(self._server)
        self.reopen_in_worker: Reopen | None = None  # like `reopen`, but with the password

    def open(self) -> None:
        """Find the store's schema, and then read its format and identity."""
        with self._session() as session:
            self._find_schema(session)
        super().open()

    def close(self) -> None:
        """Close the pool of connections, and clear the cache."""
        self._pool.close()
        super().close()

    def explain(self, error: Exception) -> Error:
        """Return a psycopg error in the user's terms, by its SQLSTATE."""
        code = getattr(error, "sqlstate", None) or ""
        detail = self._first_line(error)
        if code == "55P03":  # lock_not_available
            return locks.busy(self.options.timeout)
        if code == "40P01":  # deadlock_detected
            return locks.deadlock()
        if code in ("57014", "40001"):  # query_canceled, and a standby's conflict with its recovery
            return StoreError.of("cancelled", f"the server cancelled a statement, and nothing was written: {detail}")
        if _is_connection_error(error):
            return StoreError.of("connection", f"no connection to {self.label!r}, and nothing was written: {detail}")
        if code == "42P01" and self.format:  # a table that was there is gone
            return self.replaced()
        kind = _KINDS.get(code, "database")
        return StoreError.of(kind, f"the store {self.label!r} failed, and nothing was written: {detail}")

    def read(
        self, revision_ref: RevisionRef | None, statement: Statement | None, parameters: Mapping[str, Any]
    ) -> list[Row]:
        """Run one statement with the identity check inside it, so that both see one state of the store."""
        while True:
            if statement:
                rows = self._read_alone(
                    lambda session: self._bind_checked(session, revision_ref, statement, parameters)
                )
                if rows:
                    return [row[1:] for row in rows if row[0]]  # the first column tells a real row from one of NULLs
            [seen] = self._read_alone(lambda session: self._bind_identity_check(session, revision_ref))
            self._require_expected(SeenIdentity(*seen), revision_ref, None)  # passes if a standby has just caught up
            if statement is None:
                return []

    def _bind_checked(
        self, session: Session, revision_ref: RevisionRef | None, statement: Statement, parameters: Mapping[str, Any]
    ) -> tuple[str, Any]:
        """Return the text and parameters of a statement that is wrapped in the identity check."""
        sql, bound = session.bind(statement, parameters)
        bound |= identity_check.parameters(revision_ref)
        bound["expected_identity"] = self.identity
        return postgres_sql.with_identity_check(sql), bound

    def _read_alone(self, bind: Callable[[Session], tuple[str, Any]]) -> list[Row]:
        """Run one statement outside any transaction, under our settings."""

        def run(session: PostgresSession) -> list[Row]:
            """Run the statement, and send the settings with it unless the connection has kept them."""
            connection = session.connection
            if connection in self._with_settings:
                return session.execute(*bind(session))
            is_direct = connection in self._direct
            _, rows = session.execute_together(self._bind_settings(is_local=not is_direct), bind(session))
            if is_direct:
                self._with_settings.add(connection)
            return rows

        return call_and_release(self._new_session(), self._end, self._connect_and_run, run)

    def query(self, sql: str, parameters: Parameters, timeout: float | None) -> QueryResult:
        """Run a user's SELECT in a read-only transaction, on a connection of its own.

        The connection is closed in mid-transaction, since a SELECT can take locks that would outlast the transaction.
        """
        if self._pool.is_closed:
            raise pool.closed()
        session = self._new_session()
        with always(lambda: session.connection and session.connection.close()):
            session.connection = self._connect()
            session.connection.prepare_threshold = None
            self._begin_query(session, timeout)
            started = time.monotonic()
            try:
                return run_query(session.connection, sql, parameters)
            except psycopg.Error as error:
                explained = self.explain(error)
                is_out_of_time = timeout and time.monotonic() - started >= timeout - 0.001
                if explained.kind == "cancelled" and is_out_of_time:
                    raise limits.exceeded(f"the query was stopped after {timeout:g} s") from None
                if explained.kind in ("cancelled", "connection"):
                    raise explained from None
                problem = f"the query failed, and only one SELECT is allowed: {self._first_line(error)}"
                raise bad_query(problem) from None

    def _begin_query(self, session: Session, timeout: float | None) -> None:
        """Begin the read-only transaction of a user's query, with its time limit and without a superuser's rights.

        The query gets the server's own planner settings, and finds our views before any others.
        """
        session.execute("BEGIN READ ONLY")
        search_path = "concat_ws(', ', %s::text, nullif(current_setting('search_path'), ''))"
        session.execute(f"SELECT set_config('search_path', {search_path}, true)", [self._quoted_schema])
        self._check_identity(session, None)
        [(is_superuser,)] = session.execute("SELECT current_setting('is_superuser') = 'on'")
        if is_superuser:  # its functions can write files
            if _major_version(session.connection) < _READING_ROLE_VERSION:
                problem = f"before PostgreSQL {_READING_ROLE_VERSION}, a superuser's query cannot be kept from writing"
                raise StoreError.of("unsupported", problem, advice=Advice("connect as another role"))
            session.execute("SET LOCAL ROLE pg_read_all_data")
        if timeout:
            session.execute(f"SET LOCAL statement_timeout = {milliseconds(timeout)}")

    def _first_line(self, error: Exception) -> str:
        """Return the first line of an error's message, without any password."""
        first_line, _, _ = str(error).strip().partition("\n")
        return self._server.without_secrets(first_line)

    def _connect(self) -> psycopg.Connection[Row]:
        """Open a connection, and note whether it is direct or through a pooler. Raise if the server is too old."""
        try:
            connection = psycopg.connect(**self._server.arguments, autocommit=True, prepare_threshold=None)
            if _major_version(connection) < _OLDEST_VERSION:
                problem = f"{self.label!r} runs PostgreSQL {_major_version(connection)}"
                connection.close()
                raise StoreError.of("unsupported", f"{problem}, and gstore needs {_OLDEST_VERSION} or later")
            connection.adapters.register_loader("json", TextLoader)  # as SQLite gives it
            [(server_process,)] = connection.execute("SELECT pg_backend_pid()")
        except psycopg.Error as error:
            raise self.explain(error) from None  # the driver's own message may quote a password
        # A pooler makes up a process id for its clients. Only without one do settings and prepared statements last.
        if server_process == connection.info.backend_pid:
            self._direct.add(connection)
            connection.prepare_threshold = 1
        return connection

    def _connect_and_run(self, session: Session, first_action: Callable[[PostgresSession], T]) -> T:
        """Connect a session, and return the result of its first action, which must be safe to repeat.

        The action is repeated on a new connection if the server has closed an idle one, and then probably all of them.
        """
        assert isinstance(session, PostgresSession)
        while True:
            was_idle = self._pool.lend(session)
            try:
                return first_action(session)
            except StoreError as error:
                if error.kind != "connection" or not was_idle:
                    raise
            self._pool.take_back(session, discard=True)
            self._pool.close_idle()

    def _find_schema(self, session: Session) -> None:
        """Choose the store's schema from the search path, and read the database's name and encoding."""
        [row] = self._connect_and_run(session, lambda started: started.execute(postgres_sql.SCHEMAS))
        self._database_name, schemas, search_path, with_stores = row
        self._encoding = session.connection.info.parameter_status("server_encoding")
        if not schemas:
            problem = (
                f"the search_path of {self.label!r} is {search_path!r}, and names no schema that this role can use"
            )
            raise NotFoundError.of("no_store", problem, advice=Advice("create the schema first"))
        self._schema = schemas[0]
        if search_path.startswith('"$user"'):  # a role's own schema, once made, must not hide the store that it used
            self._schema = next((schema for schema in schemas if schema in with_stores), self._schema)
        self._quoted_schema = Identifier(self._schema).as_string(session.connection)

    def _location_key(self) -> Hashable:
        """Return a key that leaves out the host, since a primary and its standbys are one store."""
        return self._database_name, self._schema, self.identity

    def _copy_key(self, session: Session) -> str:
        """Return the ids of the cluster, the database and a table. A standby has the same, and a restored dump not."""
        [ids] = session.execute(
            "SELECT system_identifier, oid, 'store_identity'::regclass::oid"
            " FROM pg_control_system(), pg_database WHERE datname = current_database()"
        )
        return " ".join(map(str, ids))

    def _lock_key(self, graph: str) -> int:
        """Return the number of a graph's advisory lock, which is a hash of its name."""
        return int.from_bytes(hashlib.sha256(graph.encode()).digest()[:8], signed=True)

    def _new_session(self) -> Session:
        """Return a PostgreSQL session that has no connection yet."""
        return PostgresSession(self.explain)

    def _end(self, session: Session) -> None:
        """Hand the connection back to the pool, whose rollback also releases the locks."""
        self._pool.take_back(session)

    def _bind_settings(self, is_local: bool = True) -> tuple[str, Any]:
        """Return the statement that applies our settings: to the transaction if `is_local`, or to the connection."""
        search_path = f"{self._quoted_schema}, pg_temp"
        lock_timeout = str(milliseconds(self.options.timeout))
        return postgres_sql.SETTINGS, {"search_path": search_path, "lock_timeout": lock_timeout, "is_local": is_local}

    def _begin_reading(self, session: Session) -> None:
        """Begin a read-only transaction that sees one state of the store."""
        self._begin(session, "REPEATABLE READ READ ONLY")

    def _begin(self, session: Session, isolation: str, *statements: tuple[str, Any]) -> list[list[Row]]:
        """Begin a transaction under our settings, and return the rows of its first statements."""

        def run(started: PostgresSession) -> list[list[Row]]:
            """Send BEGIN, any settings and the statements in one round trip, and return the statements' rows."""
            opening: list[tuple[str, Any]] = [(f"BEGIN ISOLATION LEVEL {isolation}", None)]
            if started.connection not in self._with_settings:
                opening.append(self._bind_settings())
            return started.execute_together(*opening, *statements)[len(opening) :]

        return self._connect_and_run(session, run)

    def _begin_upgrade(self, session: Session) -> None:
        """Begin a transaction, and wait for the lock of migrations."""
        self._lock_and_read(session, self._lock_key(UPGRADE), [])

    def _lock_graph(self, session: Session, key: int, writes_later: bool) -> SeenHead:
        """Begin a transaction, lock the graph and run the identity check, in one round trip if the lock is free."""
        check = session.bind(identity_check.identity_and_head, identity_check.parameters(session.revision_ref))
        [[seen]] = self._lock_and_read(session, key, [check])
        return SeenHead(*seen)

    def _bind_identity_check(self, session: Session, revision_ref: RevisionRef | None) -> tuple[str, Any]:
        """Return the text and parameters of the identity check, to run by itself."""
        return session.bind(identity_check.identity_and_digest, identity_check.parameters(revision_ref))

    def _lock_and_read(self, session: Session, key: int, reads: list[tuple[str, Any]]) -> list[list[Row]]:
        """Begin a transaction, lock a graph, and return the rows that `reads` give under that lock.

        The lock is advisory, as those are granted in order of arrival. Waiters for a row's lock race anew after each
        commit.
        """
        lock_rows, *answers = self._begin(session, "READ COMMITTED", (postgres_sql.TRY_TO_LOCK, [key]), *reads)
        [(*_, has_lock)] = lock_rows
        if has_lock:
            return answers
        report(WAITING)
        session.execute(postgres_sql.WAIT_FOR_LOCK, [key])
        return [session.execute(*read) for read in reads]

    def _commit(self, session: Session) -> None:
        """Commit, and refresh the planner's statistics after a large write. Raise if the commit may not last."""
        connection = session.connection
        if connection.pgconn.transaction_status == TransactionStatus.INERROR:  # COMMIT would quietly roll back
            raise StoreError.of("database", "a statement of this mutation failed, so nothing was written")
        warnings = self._send_commit(session)
        if warnings:  # as when the wait for a synchronous standby is cancelled
            problem = f"{self.label!r} made the commit, but a failover may lose it ({warnings[0]})"
            raise StoreError.of("unknown_outcome", problem, advice=_READ_THE_LOG)
        if session.rows_written >= _ROWS_WORTH_ANALYZING:
            names = ", ".join(f"{self._quoted_schema}.{table}" for table in tables.ALL_TABLES)
            with suppress(StoreError):  # the commit stands whatever happens here
                session.execute(f"ANALYZE (SKIP_LOCKED) {names}")

    def _send_commit(self, session: Session) -> list[str]:
        """Send COMMIT, and return the server's warnings. Raise if a lost connection leaves the outcome unknown."""
        warnings: list[str] = []

        def note(notice: psycopg.errors.Diagnostic) -> None:
            """Keep the message of a notice that is a warning."""
            if notice.severity_nonlocalized == "WARNING":
                warnings.append(notice.message_primary or "")

        session.connection.add_notice_handler(note)
        try:
            session.execute("COMMIT")
        except StoreError as error:
            if error.kind != "connection" or not session.rows_written:
                raise
            problem = f"the connection to {self.label!r} was lost during the commit, and the outcome is unknown"
            raise StoreError.of("unknown_outcome", problem, advice=_READ_THE_LOG) from error
        finally:
            session.connection.remove_notice_handler(note)
        return warnings

    def _stored_format(self, session: Session) -> str | None:
        """Return the format of the store in the schema, or None. Raise if another program uses our table names."""
        sql = "SELECT tablename::text FROM pg_tables WHERE schemaname = %s AND tablename = ANY(%s)"
        wanted = [*map(str, tables.ALL_TABLES), _VERSION_TABLE]
        present = {name for (name,) in session.execute(sql, (self._schema, wanted))}
        if {_VERSION_TABLE, tables.name_references.name} <= present:
            [(version,)] = session.execute(f"SELECT max(version_num) FROM {_VERSION_TABLE}")
            return str(version)
        if {table.name for table in tables.BODY_TABLES} <= present and tables.store_identity.name not in present:
            return migrate.FIRST  # whose version release 1.0 wrote into a table of another schema
        if present:
            problem = f"another program has a table {min(present)!r} in the schema {self._schema!r}"
            raise self.not_a_store(problem, Advice("give gstore a schema of its own, first in the search_path"))
        return None

    def _migrate(self, session: Session, found: str | None) -> None:
        """Run the migrations. Refuse to create a store in a database whose encoding is not UTF-8."""
        if found is None and self._encoding != "UTF8":
            problem = f"{self.label!r} has the encoding {self._encoding}, which cannot hold every name"
            advice = Advice("use a database that was created with ENCODING 'UTF8'")
            raise StoreError.of("unsupported", problem, advice=advice)
        migrate.upgrade(session, found, "postgresql+psycopg://", use_native_hstore=False)


def _reduce_for_worker(database: PostgresDatabase) -> tuple[Any, ...]:
    """Pickle a store with its password. Only multiprocessing does so, since any other pickle may end up in a file."""
    assert database.reopen_in_worker is not None
    function, arguments = database.reopen_in_worker
    return function, (*arguments, database.identity)


ForkingPickler.register(PostgresDatabase, _reduce_for_worker)


def _major_version(connection: psycopg.Connection[Row]) -> int:
    """Return the server's major version, such as 16."""
    return connection.info.server_version // 10_000


def _is_connection_error(error: Exception) -> bool:
    """Return whether an error means that the connection failed, or that the server ended it."""
    code = getattr(error, "sqlstate", None)
    if code is None:
        return isinstance(error, psycopg.OperationalError)
    return bool(code.startswith(("08", "57P", "25P03", "25P04")))  # the last two end a transaction that took too long
