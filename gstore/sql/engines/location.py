"""Parsing a store's location. Every part of a location takes effect, or the location is refused.

No message here quotes a URL, since it may hold a password.
"""

import os
import re
from pathlib import Path
from typing import NamedTuple
from urllib.parse import parse_qsl, urlsplit

from gstore.core.errors import Advice, StoreError
from gstore.sql.lazy import sa

Target = str | os.PathLike[str]

_MEMORY = ":memory:"
_URL = re.compile(r"(?P<engine>[a-z][a-z0-9]*)(\+(?P<driver>\w+))?://", re.IGNORECASE)
_PLAIN_SQLITE_DRIVERS = (None, "pysqlite", "aiosqlite")  # others, such as pysqlcipher, mean another kind of file
_EXPLICIT_PATH = re.compile(r"\.{0,2}[/\\]|[A-Za-z]:[/\\]")
_CONNECTION_STRING = re.compile(
    r"""
    ://
    | ^\W*(postgres(ql)?|pgsql|sqlite3?|jdbc|odbc|mysql|file|memory)(\+\w+)?:  # such as a URL that pathlib tidied
    | (^\W*|[\s;?&])(host|hostaddr|dbname|user|password|pwd|service|server|database|data\ source)\s*=
    | ^[^/\\:@]+:[^/\\]*@  # user:password@host
    """,
    re.IGNORECASE | re.VERBOSE,
)


class InMemory(NamedTuple):
    """The location of a store in this process's memory."""


class InFile(NamedTuple):
    """The location of a store in a SQLite file. The fields after `path` are what a URL's query asks for."""

    path: Path
    readonly: bool = False
    create: bool = True
    timeout: float | None = None


class OnServer(NamedTuple):
    """The location of a store on a PostgreSQL server."""

    url: str  # as libpq reads it


Location = InMemory | InFile | OnServer


def bad_url(problem: str, advice: str | None = None) -> StoreError:
    """Return the error for a location that is refused. One advice serves both Python and the command line."""
    return StoreError.of("bad_url", problem, advice=Advice(advice) if advice else None)


def parse(target: Target) -> Location:
    """Return the location that a path, a URL or ":memory:" names.

    >>> parse("sqlite:///models.db?mode=ro").readonly, parse("postgres://db/models")
    (True, OnServer(url='postgresql://db/models'))
    """
    text = os.fspath(target)
    if text in (_MEMORY, "sqlite://"):
        return InMemory()
    url = _URL.match(text)
    if url:
        engine = url["engine"].lower()
        rest = text[url.end() :]
        if engine in ("postgres", "postgresql"):
            return OnServer(f"postgresql://{rest}")
        if engine == "sqlite" and url["driver"] in _PLAIN_SQLITE_DRIVERS:
            return _sqlite_url(rest)
        if engine != "file":
            scheme = url.group().removesuffix("://")
            raise bad_url(f"gstore runs on SQLite and PostgreSQL, not on {scheme!r}")
    if isinstance(target, str) and text.startswith("file:"):
        address, _, query = text.partition("?")
        return _with_query(_file_uri(address), query)
    if _CONNECTION_STRING.search(text) and not _EXPLICIT_PATH.match(text):
        raise bad_url(
            "the store's location looks like a connection string, and is not one that gstore reads",
            "write postgresql://USER@HOST/DATABASE or sqlite:///FILE as plain text, or put ./ before a file's name",
        )
    return InFile(_path(text))


def _sqlite_url(rest: str) -> Location:
    """Return the location in a SQLite URL, given the text after sqlite://."""
    address, _, query = rest.partition("?")
    if address in ("", f"/{_MEMORY}") and not query:
        return InMemory()
    if not address.startswith("/"):
        raise bad_url("a SQLite URL has no host", "write sqlite:///relative.db or sqlite:////absolute.db")
    try:
        name = sa.make_url(f"sqlite://{address}").database or ""
    except (sa.exc.ArgumentError, ValueError):
        raise bad_url("the SQLite URL does not parse") from None
    if name.startswith("file:"):
        return _with_query(_file_uri(address.removeprefix("/")), query)
    return _with_query(name, query)


def _file_uri(address: str) -> str:
    """Return the path in one of SQLite's own file: URIs, which comes without its query."""
    from urllib.request import url2pathname  # noqa: PLC0415  (slow, and seldom needed)

    try:
        uri = urlsplit(address)
    except ValueError:
        raise bad_url("the file: URL does not parse") from None
    if uri.netloc not in ("", "localhost"):
        raise bad_url("a file: URL has no host", "write file:relative.db or file:///absolute.db")
    if "#" in address:
        raise bad_url("a file: URL has no fragment", "write a # in the file's name as %23")
    return url2pathname(uri.path)


def _with_query(name: str, query: str) -> InFile:
    """Return the location of a file with the options in a URL's query. Raise for an option that cannot be honoured."""
    if name == _MEMORY:
        raise bad_url(f"a store in memory is written {_MEMORY}, with no options")
    location = InFile(_path(name))
    options = parse_qsl(query, keep_blank_values=True)
    if len(dict(options)) < len(options):
        raise bad_url("the SQLite URL gives an option twice")
    for key, value in options:
        match key, value.lower():
            case "mode", "ro":
                location = location._replace(readonly=True)
            case "mode", "rw":
                location = location._replace(create=False)
            case "timeout", seconds if re.fullmatch(r"[0-9]+(\.[0-9]*)?", seconds):
                location = location._replace(timeout=float(seconds))
            case ("mode", "rwc") | ("uri", "true") | ("check_same_thread", "false"):
                pass  # they ask for what gstore does anyway
            case _:
                raise bad_url(
                    f"gstore cannot do what the SQLite URL's option {key!r:.40} asks",
                    "it takes mode=ro, mode=rw, mode=rwc and timeout=SECONDS",
                )
    return location


def _path(name: str) -> Path:
    """Return a file's name as a path, with ~ expanded. Raise if it can name no file."""
    if not name.strip():
        raise bad_url("the store's location names no file", f"for a store in memory, write {_MEMORY}")
    if "\0" in name:
        raise bad_url("the store's path holds a NUL character")
    try:
        return Path(name).expanduser()
    except RuntimeError:
        raise bad_url(f"the store's path {name!r:.80} starts with the home folder of an unknown user") from None
