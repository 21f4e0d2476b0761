"""Running a user's SELECT on PostgreSQL, with the parameters that SQLite takes."""

import re
from collections.abc import Mapping
from typing import Any

import psycopg
from psycopg.types.numeric import Int4
from psycopg.types.string import StrDumper

from gstore.sql.parameters import Parameters, Positions, QueryResult, bad_query
from gstore.sql.session import Row

_TOKEN = re.compile(
    r"""
    \b[Ee]'(?:[^'\\]|\\.|'')*' | '[^']*' | "[^"]*" | --[^\n]* | /\*.*?\*/ | \$(?P<tag>\w*)\$.*?\$(?P=tag)\$ | ::
    | :(?P<name>[^\W\d]\w*)
    | \?(?P<number>[0-9]{0,5})
    """,
    re.DOTALL | re.VERBOSE,
)
_WRONG_TYPE = (psycopg.errors.IndeterminateDatatype, psycopg.errors.DatatypeMismatch, psycopg.errors.UndefinedFunction)


def run_query(connection: psycopg.Connection[Row], sql: str, parameters: Parameters) -> QueryResult:
    """Run a user's query on a connection that is inside a read-only transaction, and is not used again.

    SQLite's values fit wherever they are put. Here text first takes its type from where it stands, and a boolean is 0
    or 1, as in the views. If the server finds that ill-typed, they are given as text and as booleans.
    """
    text, values = _with_numbered_parameters(sql, parameters)
    connection.execute("SAVEPOINT untyped")
    try:
        return _fetch(connection, text, [int(value) if isinstance(value, bool) else value for value in values])
    except _WRONG_TYPE:
        connection.execute("ROLLBACK TO untyped")
        connection.adapters.register_dumper(str, StrDumper)
        return _fetch(connection, text, values)


def _fetch(connection: psycopg.Connection[Row], text: str, values: list[Any]) -> QueryResult:
    """Run a query through a server-side cursor, and return its result.

    A cursor takes nothing but a query. `binary` selects the protocol that takes nothing but one statement.
    """
    # psycopg would send a small number as a smallint, whose products overflow.
    widened = [Int4(value) if type(value) is int and abs(value) < 2**31 else value for value in values]
    psycopg.RawCursor(connection).execute(f"DECLARE result NO SCROLL CURSOR FOR\n{text}", widened, binary=True)
    cursor = connection.execute("FETCH ALL FROM result")
    return QueryResult([column.name for column in cursor.description or ()], cursor.fetchall())


def _with_numbered_parameters(sql: str, parameters: Parameters) -> tuple[str, list[Any]]:
    """Return the query with `$1` in place of `:name`, `?` and `?1`, and the values in that order.

    A parameter that is used twice keeps its number.

    >>> _with_numbered_parameters("SELECT :a, ':b', :c, :a, :none", {"a": 1, "c": 2, "none": None})
    ("SELECT $1, ':b', $2, $1, NULL", [1, 2])
    """
    is_named = isinstance(parameters, Mapping)
    positions = Positions()
    used: dict[str | int, Any] = {}

    def replacement(token: re.Match[str]) -> str:
        """Return `$n` or NULL for a parameter, and any other token unchanged."""
        # Without a list of values, ? is an operator on JSON, and :name may be the end of an array's slice.
        has_name = token["name"] is not None
        is_placeholder = has_name or token["number"] is not None
        is_parameter = has_name if is_named else (is_placeholder and len(parameters) > 0)
        if not is_parameter:
            return token[0]
        key = token["name"] if is_named else positions.of(token)
        value = _value(parameters, key)
        if value is None:
            return "NULL"  # as a parameter it would need a type
        used[key] = value
        return f"${list(used).index(key) + 1}"

    text = _TOKEN.sub(replacement, sql)
    if not is_named and not positions.last:
        return sql, list(parameters)  # it has the server's own $1, or no parameters
    if not is_named and positions.last != len(parameters):
        raise bad_query(f"the query takes {positions.last} parameters, and was given {len(parameters)}")
    return text, list(used.values())


def _value(parameters: Parameters, key: str | int) -> Any:
    """Return a parameter's value by its name, or by its position from 1. Raise if it has none."""
    if isinstance(parameters, Mapping):
        if key in parameters:
            return parameters[str(key)]
    elif 1 <= int(key) <= len(parameters):
        return parameters[int(key) - 1]
    raise bad_query(f"the query has no value for parameter {key!r}")
