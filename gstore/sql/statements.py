"""Statements are written in SQLAlchemy Core, compiled once for each engine, and run on the driver's connection.

Building and compiling a statement takes longer than most of ours take to run.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

from sqlalchemy import ClauseElement, ColumnElement, Dialect, Select, bindparam, literal_column

Expression = ColumnElement[Any]


def const(number: int) -> Expression:
    """A number in the statement's text. A planner can match a partial index to that, but not to a parameter."""
    return literal_column(str(number))


@dataclass(frozen=True, eq=False)
class Syntax(ABC):
    """What differs between engines. With `single`, the list parameter holds one value and is bound as that value."""

    single: bool

    @abstractmethod
    def dialect(self) -> Dialect: ...

    def among(self, column: Expression, parameter: str) -> Expression:
        """`column` is in a list parameter of any length."""
        return column == bindparam(parameter) if self.single else self._among(column, parameter)

    @abstractmethod
    def _among(self, column: Expression, parameter: str) -> Expression: ...

    @abstractmethod
    def within(self, column: Expression, query: Select[Any]) -> Expression:
        """`column` is in the result of `query`, which runs first."""

    @abstractmethod
    def joined_numbers(self, column: Expression) -> Expression:
        """An aggregate: the numbers as one text with commas, which NumPy reads far faster than Python reads rows."""

    @abstractmethod
    def json_list(self, column: Expression) -> Expression:
        """An aggregate: the texts as one JSON array."""


class Statement:
    """Decorates a function that builds a statement from a Syntax and any number of hashable options."""

    def __init__(self, build: Callable[..., ClauseElement], *options: Any) -> None:
        self._build = build
        self._options = options
        self._compiled: dict[Syntax, str] = {}

    @cache  # noqa: B019  (statements live as long as the process)
    def __call__(self, *options: Any) -> "Statement":
        """The variant for these options."""
        return type(self)(self._build, *options)

    def sql(self, syntax: Syntax) -> str:
        if syntax not in self._compiled:
            built = self._build(syntax, *self._options)
            self._compiled[syntax] = str(built.compile(dialect=syntax.dialect()))
        return self._compiled[syntax]


class StreamingStatement(Statement):
    """One that is run again and again to pass through more bytes than should stay in memory."""
