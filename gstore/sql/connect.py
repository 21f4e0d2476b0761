"""From a path or URL to an open database."""

from dataclasses import replace
from importlib.util import find_spec

from gstore import limits
from gstore.errors import Advice, StoreError
from gstore.sql.database import Database, Options
from gstore.sql.engines.sqlite_file import FileDatabase
from gstore.sql.engines.sqlite_memory import MemoryDatabase
from gstore.sql.location import InFile, InMemory, Location, OnServer
from gstore.system.cleanup import always


def connect(location: Location, options: Options, *, make_current: bool = True) -> Database:
    """Open a store. Unless `make_current` is false, create or upgrade its tables if the options allow."""
    database = _database(location, options)
    is_open = False

    def close_unless_open() -> None:
        if not is_open:
            database.close()

    with always(close_unless_open):
        database.open()
        if make_current:
            database.make_current()
        is_open = True
    return database


def _database(location: Location, options: Options) -> Database:
    match location:
        case InMemory():
            return MemoryDatabase(options)
        case InFile():
            return _in_file(location, options)
        case OnServer():
            return _on_server(location, options)


def _in_file(location: InFile, options: Options) -> Database:
    options = replace(
        options,
        readonly=options.readonly or location.readonly,
        create=options.create and location.create,
        timeout=options.timeout if location.timeout is None else min(location.timeout, limits.WAIT_SECONDS),
    )
    database = FileDatabase(location.path, options)
    database.reopen = _reopen, (InFile(database.path), options)
    return database


def _on_server(location: OnServer, options: Options) -> Database:
    if not find_spec("psycopg"):
        advice = Advice("run `pip install 'gstore-graphs[postgres]'`")
        raise StoreError.of("missing_extra", "PostgreSQL needs psycopg, which is not installed", advice=advice)
    from gstore.sql.engines.postgres import PostgresDatabase

    database = PostgresDatabase(location.url, options)
    database.reopen = _reopen, (OnServer(database.url_without_secrets), options)
    database.reopen_in_worker = _reopen, (location, options)
    return database


def _reopen(location: Location, options: Options, identity: str) -> Database:
    """Open in this process the very store that another one pickled."""
    database = connect(location, replace(options, create=False))
    if identity and database.identity != identity:
        database.close()
        raise database.replaced()
    return database
