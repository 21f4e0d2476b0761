"""One borrowed connection, and the statements that run on it."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from operator import itemgetter
from typing import TYPE_CHECKING, Any, ClassVar, Protocol, TypeAlias

from gstore.core.errors import Error
from gstore.sql.statements import Statement, Syntax
from gstore.sql.tables import Table

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from gstore.sql.identity_check import RevisionRef, SeenHead
    from gstore.sql.objects.object_store import ObjectStore

_MANY_ROWS = 1000  # `zip` needs an iterator for each row

Row = tuple[Any, ...]
Column: TypeAlias = "Sequence[Any] | NDArray[Any]"


class Reads(Protocol):
    """Anything that can run a reading statement: a `Database`, or a `Session` inside a transaction."""

    @property
    def objects(self) -> ObjectStore | None:
        """Where the chunks of tensors are, or None if the database has them."""

    def rows(self, statement: Statement, /, **parameters: Any) -> list[Row]:
        """Run a statement, and return its rows. On a `Database`, each statement is its own transaction."""


def as_columns(rows: Sequence[Row]) -> list[Column]:
    """Transpose one or more rows into columns."""
    if len(rows) < _MANY_ROWS:
        return list(zip(*rows, strict=True))
    width = len(rows[0])
    return [list(map(itemgetter(index), rows)) for index in range(width)]


def as_list(column: Column) -> Sequence[Any]:
    """Return a column as a sequence of Python values, converting it if it is a NumPy array or `NodeNames`."""
    return column.tolist() if hasattr(column, "tolist") else column  # `isinstance` would import NumPy


def split_columns(texts: Row) -> list[Column]:
    """Return the columns that `Syntax.joined_numbers` has joined into texts, sorted by the first of them."""
    columns = [list(map(int, text.split(","))) if text else [] for text in texts]
    first = columns[0]
    is_sorted = first == sorted(first)  # no engine promises an order
    return list(columns) if is_sorted else as_columns(sorted(zip(*columns, strict=True)))


class Session(ABC):
    """A borrowed connection that runs statements, and translates the driver's errors.

    A statement may have one parameter that is a list, for `Syntax.among`.
    """

    driver_error: ClassVar[type[Exception]]
    list_syntax: ClassVar[Syntax]
    single_syntax: ClassVar[Syntax]  # for a list of one value
    lookups_per_list: ClassVar[int] = 1  # how many lookups of one value take as long as one of a short list

    def __init__(self, explain: Callable[[Exception], Error]) -> None:
        """Make a session with no connection yet. `explain` puts a driver's error in the user's terms."""
        self.explain = explain
        self.connection: Any = None  # the pool fills this in, and takes it away again
        self.objects: ObjectStore | None = None
        self.has_found_objects = False  # whether its transaction has seen that the object store is in place
        self.rows_written = 0
        self.revision_ref: RevisionRef | None = None  # the revision that its transaction relies on
        self.seen: SeenHead | None = None  # what its transaction found once it had the graph's lock
        self.locks_store = False  # whether it holds, or waits for, a lock that keeps out the writers of all graphs

    def execute(self, sql: str, parameters: Any = (), *, many: bool = False) -> list[Row]:
        """Run SQL text, and return its rows. With `many`, run it once for each set of parameters."""
        try:
            if many:
                self.connection.cursor().executemany(sql, parameters)
                return []
            return self._fetch(self.connection.execute(sql, parameters))
        except self.driver_error as error:
            raise self.explain(error) from error

    def _fetch(self, cursor: Any) -> list[Row]:
        """Return the rows that the cursor's statement gave, if any."""
        rows: list[Row] = cursor.fetchall()
        return rows

    def rows(self, statement: Statement, /, **parameters: Any) -> list[Row]:
        """Run a statement, and return its rows."""
        return self.execute(*self.bind(statement, parameters))

    def unchecked_rows(self, statement: Statement, parameters: Mapping[str, Any]) -> list[Row]:
        """Run a statement of the identity check itself, which `rows` may add to other statements."""
        return self.execute(*self.bind(statement, parameters))

    def bind(self, statement: Statement, parameters: Mapping[str, Any]) -> tuple[str, dict[str, Any]]:
        """Return a statement's text, and its parameters as the driver takes them."""
        syntax = self.single_syntax
        bound = dict(parameters)
        for key, value in parameters.items():
            if type(value) is not list:
                continue
            if len(value) == 1:
                [bound[key]] = value
            else:
                bound[key] = self._bind_list(value)
                syntax = self.list_syntax
        return statement.sql(syntax), bound

    def write(self, statement: Statement, /, **parameters: Any) -> None:
        """Run a statement that changes rows."""
        self._before_writing(1)
        self.execute(*self.bind(statement, parameters))

    def write_each(self, statement: Statement, parameters: list[dict[str, Any]]) -> None:
        """Run a statement that changes rows, once for each of one or more sets of parameters."""
        self._before_writing(len(parameters))
        is_many = len(parameters) > 1  # for one, PostgreSQL's driver would still set up a pipeline
        self.execute(statement.sql(self.single_syntax), parameters if is_many else parameters[0], many=is_many)

    def insert(self, table: Table, columns: Mapping[str, Column], **constants: int | str) -> None:
        """Insert rows that are given as columns of one length. `constants` are the columns that all rows share."""
        first_column = next(iter(columns.values()))
        count = len(first_column)
        if count:
            self._before_writing(count)
            self._insert(table, columns, constants, count)

    def insert_rows(self, table: Table, rows: list[Row]) -> None:
        """Insert rows that have all of the table's columns, in their declared order."""
        if rows:
            self.insert(table, dict(zip(table.columns, as_columns(rows), strict=True)))

    def _before_writing(self, count: int) -> None:
        """Count the rows that are about to be written. An update or a delete counts as one."""
        self.rows_written += count

    @abstractmethod
    def _bind_list(self, values: list[Any]) -> Any:
        """Return a list parameter as the driver takes it."""

    @abstractmethod
    def _insert(self, table: Table, columns: Mapping[str, Column], constants: dict[str, int | str], count: int) -> None:
        """Insert `count` rows, in the way that is quickest on this engine."""

    @abstractmethod
    def new_ids(self, table: Table, count: int) -> Sequence[int]:
        """Return ids for rows that are about to be inserted. No committed row ever had one of them."""

    @abstractmethod
    def pages(self, statement: Statement, size: int, /, **parameters: Any) -> Iterator[list[Row]]:
        """Yield a large result in pages of `size` rows. Call it only inside a transaction."""

    def prepare_for_scans(self) -> None:  # noqa: B027
        """Tell the planner that this transaction works on whole tables."""

    def after_copy(self) -> None:  # noqa: B027
        """Make `new_ids` continue after the rows that a copy inserted with their own ids."""

    def exclude_other_writers(self, patience: float) -> bool:
        """Try for `patience` seconds to be the store's only writer, holding no one up. Return whether that worked."""
        return True
