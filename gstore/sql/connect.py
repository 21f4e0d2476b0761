"""From a path or URL to a database with the current schema."""

import os
import re
from pathlib import Path

from sqlalchemy import make_url
from sqlalchemy.exc import ArgumentError

from gstore.errors import NotFoundError, StoreError
from gstore.sql import migrate
from gstore.sql.database import Database, Options
from gstore.sql.sqlite import FileDatabase
from gstore.sql.sqlite_memory import MemoryDatabase

Target = str | os.PathLike[str]


def connect(target: Target, options: Options) -> Database:
    database = _database(target, options)
    try:
        migrate.ensure_current(database)
    except BaseException:
        database.close()
        raise
    return database


def _database(target: Target, options: Options) -> Database:
    location = os.fspath(target)
    if isinstance(target, str) and re.match(r"[\w+]+://", target):
        try:
            url = make_url(target)
        except (ArgumentError, ValueError):
            url = None
        if url is None or "@" in (url.host or ""):  # not echoed, since it may hold a password
            raise StoreError.of("bad_url", "the store's URL does not parse; write a password's @ as %40")
        if url.get_backend_name() in ("postgres", "postgresql"):
            try:
                from gstore.sql.postgres import PostgresDatabase
            except ImportError:
                raise StoreError.of(
                    "missing_extra", "PostgreSQL needs `pip install 'gstore-graphs[postgres]'`"
                ) from None
            return _reopenable(PostgresDatabase(url, options), target)
        if url.get_backend_name() != "sqlite":
            raise StoreError.of("bad_url", f"gstore runs on SQLite and PostgreSQL, not on {url.get_backend_name()!r}")
        location = url.database or ":memory:"
    if location == ":memory:":
        return MemoryDatabase(options)
    path = Path(location).expanduser()
    if (options.readonly or not options.create) and not path.exists():
        raise NotFoundError.of("no_store", f"there is no store at {location!r}; loading a graph creates one")
    return _reopenable(FileDatabase(path, options), path.resolve())


def _reopenable(database: Database, target: Target) -> Database:
    database.reopen = (connect, (target, database.options))
    return database
