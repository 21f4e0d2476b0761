"""Statements are written in SQLAlchemy Core, compiled once for each engine, and run on the driver's connection.

Building and compiling a statement takes longer than most of ours take to run, and importing SQLAlchemy far longer. So
those that a lookup or an everyday edit runs on SQLite are shipped compiled, by scripts/compile_statements.py.
"""

from __future__ import annotations

import json
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, ClassVar, TypeAlias

from gstore.sql.lazy import sa

Expression: TypeAlias = "sa.ColumnElement[Any]"
SHIPPED = Path(__file__).with_name("compiled.json")


def const(number: int) -> Expression:
    """Return a number to write into a statement's text.

    A planner can match a partial index to that, but not to a parameter.
    """
    return sa.literal_column(str(number))


@dataclass(frozen=True, eq=False)
class Syntax(ABC):
    """The SQL constructs that differ between engines.

    With `single`, the list parameter holds one value and is bound as that value.
    """

    engine: ClassVar[str]
    single: bool

    @abstractmethod
    def dialect(self) -> sa.Dialect:
        """Return the SQLAlchemy dialect that compiles statements for this engine."""

    def among(self, column: Expression, parameter: str) -> Expression:
        """Return the condition that `column` is in a list parameter of any length."""
        return column == sa.bindparam(parameter) if self.single else self._among(column, parameter)

    @abstractmethod
    def _among(self, column: Expression, parameter: str) -> Expression:
        """Return the condition that `column` is in a parameter that is bound as a list."""

    @abstractmethod
    def within(self, column: Expression, query: sa.Select[Any]) -> Expression:
        """Return the condition that `column` is in the result of `query`, which runs first."""

    @abstractmethod
    def joined_numbers(self, column: Expression) -> Expression:
        """Return an aggregate that joins numbers with commas.

        NumPy reads that text far faster than Python reads rows.
        """

    @abstractmethod
    def json_list(self, column: Expression) -> Expression:
        """Return an aggregate that gathers texts into one JSON array."""


class Statement:
    """A SQL statement that is compiled on first use, once for each syntax.

    Use it to decorate a function that builds the statement from a `Syntax` and any number of hashable options.
    """

    def __init__(self, build: Callable[..., sa.ClauseElement], *options: Any) -> None:
        self.build = build
        self._options = options
        self._compiled: dict[Syntax, str] = {}

    @cache  # noqa: B019  (statements live as long as the process)
    def __call__(self, *options: Any) -> Statement:
        """Return the variant of the statement for these options."""
        return type(self)(self.build, *options)

    def sql(self, syntax: Syntax) -> str:
        """Return the statement's text, which is compiled only if it is neither remembered nor shipped."""
        if syntax not in self._compiled:
            self._compiled[syntax] = _shipped().get(self.key(syntax)) or self.compile(syntax)
        return self._compiled[syntax]

    def compile(self, syntax: Syntax) -> str:
        """Build the statement with SQLAlchemy, and return its text."""
        return str(self.build(syntax, *self._options).compile(dialect=syntax.dialect()))

    def key(self, syntax: Syntax) -> str:
        """Return the key of the statement's text in `compiled.json`."""
        options = ", ".join(map(str, self._options))
        parameter = "one value" if syntax.single else "a list"
        return f"{self.build.__module__}.{self.build.__name__}({options}) on {syntax.engine} for {parameter}"


class StreamingStatement(Statement):
    """A statement that is run repeatedly, to stream more bytes than should stay in memory."""


@cache
def _shipped() -> dict[str, str]:
    """Return the text of each statement in `compiled.json`, by its key."""
    texts: dict[str, str] = json.loads(SHIPPED.read_bytes())
    return texts
