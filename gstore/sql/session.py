"""One borrowed connection, and the statements that run on it."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from operator import itemgetter
from typing import TYPE_CHECKING, Any, ClassVar, Protocol, TypeAlias

from gstore.core.errors import Error
from gstore.core.system.lazy import np
from gstore.sql.statements import Statement, Syntax
from gstore.sql.tables import Table

if TYPE_CHECKING:
    from numpy.typing import NDArray

Row = tuple[Any, ...]
Column: TypeAlias = "Sequence[Any] | NDArray[Any]"


class Reads(Protocol):
    """A Database, where each statement stands alone, or a Session inside a transaction."""

    def rows(self, statement: Statement, /, **parameters: Any) -> list[Row]: ...


def as_columns(rows: Sequence[Row]) -> list[Column]:
    """Transpose one or more rows."""
    width = len(rows[0])
    return [list(map(itemgetter(at), rows)) for at in range(width)]


def as_list(column: Column) -> Sequence[Any]:
    return column.tolist() if isinstance(column, np.ndarray) else column


class Session(ABC):
    """A statement may have one parameter that is a list, for `Syntax.among`."""

    driver_error: ClassVar[type[Exception]]
    list_syntax: ClassVar[Syntax]
    single_syntax: ClassVar[Syntax]  # for a list of one value

    def __init__(self, explain: Callable[[Exception], Error]) -> None:
        """`explain` puts a driver's error in the user's terms."""
        self.explain = explain
        self.connection: Any = None  # the pool fills this in, and takes it away again
        self.rows_written = 0

    def execute(self, sql: str, parameters: Any = (), *, many: bool = False) -> list[Row]:
        try:
            cursor = self.connection.cursor()
            if many:
                cursor.executemany(sql, parameters)
                return []
            cursor.execute(sql, parameters)
            return self._fetch(cursor)
        except self.driver_error as error:
            raise self.explain(error) from error

    def _fetch(self, cursor: Any) -> list[Row]:
        """Those that a statement gave, if any."""
        rows: list[Row] = cursor.fetchall()
        return rows

    def rows(self, statement: Statement, /, **parameters: Any) -> list[Row]:
        return self.execute(*self.bind(statement, parameters))

    def bind(self, statement: Statement, parameters: Mapping[str, Any]) -> tuple[str, dict[str, Any]]:
        """A statement's text, and its parameters as the driver takes them."""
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
        self._before_writing(1)
        self.rows(statement, **parameters)

    def write_each(self, statement: Statement, parameters: list[dict[str, Any]]) -> None:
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
        if rows:
            self.insert(table, dict(zip(table.columns, as_columns(rows), strict=True)))

    def _before_writing(self, count: int) -> None:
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
        """Read a result that is too large to hold, a page at a time. Only inside a transaction."""

    def prepare_for_scans(self) -> None:  # noqa: B027
        """Tell the planner that this transaction works on whole tables."""

    def after_copy(self) -> None:  # noqa: B027
        """Take note of rows that were inserted with ids that `new_ids` did not give."""

    def exclude_other_writers(self) -> bool:
        """Try to be the only writer in the whole store, without holding anyone up."""
        return True
