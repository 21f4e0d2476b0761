"""What the rest of the layer asks of an engine."""

import os
import threading
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from operator import itemgetter
from typing import Any, ClassVar, Protocol

import numpy as np
from numpy.typing import NDArray
from sqlalchemy import Table

from gstore.errors import Error, StoreError
from gstore.sql.cache import TableCache
from gstore.sql.pool import Pool
from gstore.sql.statements import Statement, Syntax

Row = tuple[Any, ...]
Column = Sequence[Any] | NDArray[Any]
Parameters = Mapping[str, Any] | Sequence[Any]

CREATION = "@creation"  # what a migration locks in place of a graph; no graph can have this name

_held: set[tuple[int, int, object]] = set()  # process, thread, lock


@dataclass(frozen=True)
class Options:
    timeout: float
    readonly: bool
    create: bool
    cache_bytes: int


class Reads(Protocol):
    """A Database, where each statement stands alone, or a Session inside a transaction."""

    def rows(self, statement: Statement, /, **parameters: Any) -> list[Row]: ...


def as_columns(rows: list[Row]) -> list[Column]:
    return [list(map(itemgetter(at), rows)) for at in range(len(rows[0]))]


def as_list(column: Column) -> Sequence[Any]:
    return column.tolist() if isinstance(column, np.ndarray) else column


class Session(ABC):
    """One borrowed connection. A statement may have one parameter that is a list, for `Syntax.among`."""

    syntax: ClassVar[tuple[Syntax, Syntax]]  # for lists of any length, and for lists of one

    def __init__(self, database: "Database", connection: Any) -> None:
        self.database, self.connection = database, connection
        self.rows_written = 0

    def execute(self, sql: str, parameters: Any = (), *, many: bool = False) -> list[Row]:
        """Every statement passes through here."""
        try:
            cursor = self.connection.cursor()
            if many:
                cursor.executemany(sql, parameters)
                return []
            cursor.execute(sql, parameters)
            return cursor.fetchall() if cursor.description else []
        except self.database.driver_error as error:
            raise self.database.explain(error) from error

    def rows(self, statement: Statement, /, **parameters: Any) -> list[Row]:
        return self.execute(*self.bind(statement, parameters))

    def bind(self, statement: Statement, parameters: dict[str, Any]) -> tuple[str, dict[str, Any]]:
        single = True
        for key, value in parameters.items():
            if type(value) is list:
                single = len(value) == 1
                parameters[key] = value[0] if single else self._bind_list(value)
        return statement.sql(self.syntax[single]), parameters

    def write(self, statement: Statement, /, **parameters: Any) -> None:
        self._writing(1)
        self.rows(statement, **parameters)

    def write_each(self, statement: Statement, parameters: list[dict[str, Any]]) -> None:
        self._writing(len(parameters))
        self.execute(statement.sql(self.syntax[True]), parameters, many=True)

    def insert(self, table: Table, columns: Mapping[str, Column], **constants: int | str) -> None:
        if count := len(next(iter(columns.values()))):
            self._writing(count)
            self._insert(table, columns, constants, count)

    def insert_rows(self, table: Table, rows: list[Row]) -> None:
        if rows:
            self.insert(table, dict(zip(table.c.keys(), as_columns(rows), strict=True)))

    def _writing(self, count: int) -> None:
        self.rows_written += count

    @abstractmethod
    def _bind_list(self, values: list[Any]) -> Any: ...

    @abstractmethod
    def _insert(
        self, table: Table, columns: Mapping[str, Column], constants: dict[str, int | str], count: int
    ) -> None: ...

    @abstractmethod
    def new_ids(self, table: Table, count: int) -> Sequence[int]:
        """Ids for rows that are about to be inserted. No committed row ever had one of them."""

    @abstractmethod
    def pages(self, statement: Statement, size: int, /, **parameters: Any) -> Iterator[list[Row]]:
        """A result too large to hold. Only inside a transaction."""

    def prepare_for_scans(self) -> None:  # noqa: B027
        """This transaction works on whole tables."""

    def after_copy(self) -> None:  # noqa: B027
        """Rows were inserted with ids that `new_ids` did not give."""

    def exclude_other_writers(self) -> bool:
        """Try to be the only writer in the whole store, without holding anyone up."""
        return True


class Database(ABC):
    session_type: ClassVar[type[Session]]
    driver_error: ClassVar[type[Exception]]
    sqlalchemy_url: ClassVar[str]
    engine_options: ClassVar[dict[str, Any]] = {}
    snapshot_begin: ClassVar[str]

    def __init__(self, label: str, identity: object, options: Options) -> None:
        """`label` is safe to show. `identity` is equal for two objects that reach the same store."""
        self.label, self.identity, self.options = label, identity, options
        self.cache = TableCache(options.cache_bytes)
        self._pool = Pool(self._connect_or_explain, self._on_inherited)
        self.reopen: tuple[Any, ...] | None = None  # a function and its arguments

    def __reduce__(self) -> tuple[Any, ...]:
        """Another process makes its own connections."""
        if self.reopen is None:
            raise StoreError.of("in_memory", "a store in memory cannot be sent to another process; use a file")
        return self.reopen

    def close(self) -> None:
        self._pool.close()
        self.cache.clear()

    def rows(self, statement: Statement, /, **parameters: Any) -> list[Row]:
        session = self._borrow()
        try:
            return session.rows(statement, **parameters)
        finally:
            self._give_back(session)

    @contextmanager
    def session(self) -> Iterator[Session]:
        session = self._borrow()
        try:
            yield session
        finally:
            self._give_back(session)

    @contextmanager
    def snapshot(self) -> Iterator[Session]:
        """Read many statements from one state of the store. No writer waits for this."""
        with self.session() as session:
            session.execute(self.snapshot_begin)
            yield session

    @contextmanager
    def transaction(self, graph: str) -> Iterator[Session]:
        """Wait for the lock that covers the named graph, and commit durably if the block ends well."""
        if self.options.readonly:
            raise StoreError.of("read_only", f"the store {self.label!r} is open for reading only")
        holder = (os.getpid(), threading.get_ident(), (self.identity, self._lock_for(graph)))
        if holder in _held:
            problem = "this thread is inside a mutation that holds the lock, and would wait for itself"
            raise StoreError.of("nested_mutation", f"{problem}; finish that mutation first")
        try:
            _held.add(holder)
            with self._locked(graph) as session:
                yield session
                if os.getpid() != holder[0]:
                    raise StoreError.of("forked", "a mutation can be committed only by the process that began it")
                self._commit(session)
        finally:
            _held.discard(holder)

    def _borrow(self) -> Session:
        return self.session_type(self, self._pool.take())

    def _give_back(self, session: Session) -> None:
        """Rolls back whatever was not committed."""
        reusable = False
        try:
            reusable = self._pool.owns(session.connection) and self._reset(session.connection)
        except self.driver_error:
            pass  # closing the connection ends its transaction too
        finally:
            self._pool.give(session.connection, reusable)

    def _connect_or_explain(self) -> Any:
        try:
            return self._connect()
        except self.driver_error as error:
            raise self.explain(error) from None  # the driver's own message may quote a password

    def not_a_store(self, why: str) -> StoreError:
        return StoreError.of("not_a_store", f"{self.label!r} is not a gstore database ({why}), and was left untouched")

    def _commit(self, session: Session) -> None:
        session.execute("COMMIT")

    def release_free_space(self) -> None:  # noqa: B027
        """Called after many rows were deleted."""

    @abstractmethod
    def _connect(self) -> Any: ...

    @abstractmethod
    def _reset(self, connection: Any) -> bool:
        """End any open transaction, and say whether the connection can be used again."""

    @abstractmethod
    def _on_inherited(self, connections: list[Any]) -> None: ...

    @abstractmethod
    def _lock_for(self, graph: str) -> object: ...

    @abstractmethod
    def _locked(self, graph: str) -> AbstractContextManager[Session]:
        """A session in a write transaction."""

    @abstractmethod
    def explain(self, error: Exception) -> Error:
        """A driver's error in the user's terms."""

    @abstractmethod
    def format_version(self, session: Session) -> str | None:
        """None if the database is empty. Raises if it is someone else's."""

    def mark_as_ours(self, session: Session) -> None:  # noqa: B027
        """Called in the transaction that creates the tables."""

    @abstractmethod
    def query(self, sql: str, parameters: Parameters, timeout: float | None) -> tuple[list[str], list[Row]]:
        """Run a user's SELECT in such a way that it cannot write. Returns the columns' names and the rows."""
