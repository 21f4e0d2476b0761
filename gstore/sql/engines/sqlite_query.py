"""Running a user's SELECT on SQLite. A read-only connection is not enough: it can still ATTACH and VACUUM INTO."""

import math
import re
import sqlite3
import time
from collections.abc import Mapping

from gstore.core import limits
from gstore.core.system.cleanup import always
from gstore.sql.parameters import Parameters, Positions, QueryResult, bad_query

_READING_ACTIONS = {sqlite3.SQLITE_SELECT, sqlite3.SQLITE_READ, sqlite3.SQLITE_FUNCTION, sqlite3.SQLITE_RECURSIVE}
_STEPS_BETWEEN_CHECKS = 10_000
_TOKEN = re.compile(
    r"""
    '[^']*' | "[^"]*" | `[^`]*` | \[[^\]]*\] | --[^\n]* | /\*.*?\*/ | \w[\w$]*
    | (?P<name>[:@$]\w+)
    | \?(?P<number>[0-9]{0,5})
    """,
    re.DOTALL | re.VERBOSE,
)


class _Callbacks:
    """The callbacks that stop a query, with a record of whether they meant to.

    Python's driver swallows a Ctrl-C that lands in a callback, and stops the query as if the callback had asked.
    """

    def __init__(self, timeout: float | None) -> None:
        self._deadline = math.inf if timeout is None else time.monotonic() + timeout
        self.has_denied = False
        self.has_timed_out = False

    def authorize(self, action: int, *details: str | None) -> int:
        """Allow an action that only reads, and deny any other."""
        if action in _READING_ACTIONS:
            return sqlite3.SQLITE_OK
        self.has_denied = True
        return sqlite3.SQLITE_DENY

    def should_stop(self) -> bool:
        """Return whether the query has passed its deadline."""
        self.has_timed_out = time.monotonic() > self._deadline
        return self.has_timed_out


def run_query(connection: sqlite3.Connection, sql: str, parameters: Parameters, timeout: float | None) -> QueryResult:
    """Run a user's query, and return its result. Raise if it does more than read, or outlasts `timeout`."""

    def remove_callbacks() -> None:
        """Remove the authorizer and the progress handler, since the connection is used again."""
        connection.set_authorizer(None)
        connection.set_progress_handler(None, 0)

    has_list_of_values = not isinstance(parameters, Mapping) and bool(parameters)
    text = _without_names(sql) if has_list_of_values else sql
    callbacks = _Callbacks(timeout)
    with always(remove_callbacks):
        try:
            # The first use of a table-valued function looks like a write to the authorizer.
            connection.execute("SELECT 1 FROM json_each('[]'), json_tree('[]')").fetchall()
            connection.set_authorizer(callbacks.authorize)
            connection.set_progress_handler(callbacks.should_stop, _STEPS_BETWEEN_CHECKS)
            cursor = connection.execute(text, parameters)
            return QueryResult([name for name, *_ in cursor.description or ()], cursor.fetchall())
        except (sqlite3.Error, ValueError, OverflowError) as error:
            if callbacks.has_timed_out:
                raise limits.exceeded(f"the query was stopped after {timeout:g} s") from None
            if callbacks.has_denied:
                raise bad_query(f"the query failed: {error}; only one SELECT is allowed") from None
            if _came_from_a_callback(error):
                raise KeyboardInterrupt from None
            raise bad_query(f"the query failed: {error}") from None


def _without_names(sql: str) -> str:
    """Return the query with `?1` in place of each named parameter.

    From Python 3.14 on, the driver gives a list's values only to parameters that have no name.

    >>> _without_names("SELECT :a, ':b', ?, :c, :a")
    "SELECT ?1, ':b', ?, ?3, ?1"
    """
    positions = Positions()

    def replacement(token: re.Match[str]) -> str:
        """Return `?n` for a named parameter, and any other token unchanged."""
        if token["name"]:
            return f"?{positions.of(token)}"
        if token["number"] is not None:
            positions.of(token)
        return token[0]

    return _TOKEN.sub(replacement, sql)


def _came_from_a_callback(error: Exception) -> bool:
    """Return whether the authorizer or the progress handler stopped the query."""
    is_stopped = getattr(error, "sqlite_errorcode", 0) in (sqlite3.SQLITE_AUTH, sqlite3.SQLITE_INTERRUPT)
    is_function_denied = str(error).startswith("not authorized")  # SQLite gives this no code of its own
    return is_stopped or is_function_denied
