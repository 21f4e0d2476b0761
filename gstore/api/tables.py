"""Results that are tables: they convert to pandas, and a notebook shows their first rows."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sized
from datetime import datetime
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any, NamedTuple

import gstore
from gstore import api, core
from gstore.core.errors import FormatError
from gstore.core.values import Revision

if TYPE_CHECKING:
    import pandas

TEXT = "string"
_TIME = "datetime64[us, UTC]"


class Column(NamedTuple):
    """One column of a table, in which None is a missing value. Without a `dtype` for pandas, the values decide."""

    name: str
    values: list[Any]
    dtype: str | None = None
    is_shown: bool = True  # in a notebook

    @classmethod
    def from_attribute(cls, name: str, records: Iterable[object], dtype: str, is_shown: bool = True) -> Column:
        """Return the column that holds each record's attribute `name`."""
        return cls(name, [getattr(record, name) for record in records], dtype, is_shown)


class Table(Sized, ABC):
    """A result with one row for each of its items."""

    @abstractmethod
    def _table_columns(self, most_rows: int | None) -> list[Column]:
        """Return the columns of the first rows, or of all rows for None."""

    def to_pandas(self) -> pandas.DataFrame:
        """Return the table as a pandas `DataFrame`. It needs the `pandas` extra.

        Whole numbers and booleans that can be missing have pandas' nullable types, times are in UTC, and shapes are
        tuples.
        """
        if not find_spec("pandas"):
            raise FormatError.of("missing_extra", "this needs `pip install 'gstore-graphs[pandas]'`")
        columns = self._table_columns(None)
        series = [api.data_frames.series(each.values, each.dtype) for each in columns]
        return api.data_frames.data_frame([each.name for each in columns], series)

    def _repr_html_(self) -> str:
        """Return the first rows and columns for Jupyter."""
        markup = core.markup
        columns = [each for each in self._table_columns(markup.ROWS_SHOWN) if each.is_shown]
        shown = columns[: markup.COLUMNS_SHOWN]
        rows = list(zip(*(map(_for_display, each.values) for each in shown), strict=True))
        size = markup.counted_part(len(self), "row", len(rows))
        if len(shown) < len(columns):
            size += ", " + markup.counted_part(len(columns), "column", len(shown))
        return markup.document(markup.table([each.name for each in shown], rows), markup.note(size))


def _for_display(value: object) -> object:
    """Return a value as the command line shows it, if Python's own text for it is hard to read."""
    if isinstance(value, datetime):
        return value.isoformat(" ", "seconds")
    if isinstance(value, tuple):
        return " ".join(map(str, value))
    return value


class Rows(list[tuple[Any, ...]], Table):
    """The result of `Store.sql`: a list with a tuple for each row. `columns` holds the names of the columns."""

    def __init__(self, columns: Iterable[str], rows: Iterable[tuple[Any, ...]]) -> None:
        super().__init__(rows)
        self.columns = tuple(columns)

    def _table_columns(self, most_rows: int | None) -> list[Column]:
        rows = self[:most_rows]
        return [Column(name, [row[at] for row in rows]) for at, name in enumerate(self.columns)]


class Layers(list["gstore.Layer"], Table):
    """The result of `View.layers`: a list of `Layer` objects."""

    def _table_columns(self, most_rows: int | None) -> list[Column]:
        layers = self[:most_rows]
        return [
            Column.from_attribute("name", layers, TEXT),
            Column.from_attribute("ops", layers, "object"),
            Column.from_attribute("output_shapes", layers, "object"),
            Column.from_attribute("parameters", layers, "int64"),
            Column.from_attribute("multiply_adds", layers, "Int64"),
            Column.from_attribute("variables", layers, "object"),
        ]


class Log(list[Revision], Table):
    """The result of `Graph.log`: a list of `Revision` objects.

    As a table, it has a column for each key of metadata. A key that is also the name of a field gets a prefix, as in
    "metadata.author".
    """

    def _table_columns(self, most_rows: int | None) -> list[Column]:
        entries = self[:most_rows]
        columns = [
            Column.from_attribute("number", entries, "int64"),
            Column.from_attribute("time", entries, _TIME),
            Column.from_attribute("author", entries, TEXT),
            Column.from_attribute("message", entries, TEXT),
            Column.from_attribute("program", entries, TEXT, is_shown=False),
            Column.from_attribute("digest", entries, TEXT, is_shown=False),
            Column.from_attribute("source", entries, TEXT, is_shown=any(entry.source for entry in entries)),
            Column.from_attribute("expired", entries, _TIME, is_shown=any(entry.expired for entry in entries)),
            Column.from_attribute("expired_by", entries, TEXT, is_shown=False),
        ]
        fields = {column.name for column in columns}
        keys = {key for entry in entries for key in entry.metadata}
        for key in sorted(keys):
            name = key
            while name in fields or (name != key and name in keys):
                name = f"metadata.{name}"
            columns.append(Column(name, [entry.metadata.get(key) for entry in entries]))
        return columns
