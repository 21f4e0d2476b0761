"""Opening the database at a location, and creating or upgrading the store in it."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from importlib.util import find_spec

from gstore import sql
from gstore.core import limits
from gstore.core.errors import Advice, StoreError
from gstore.core.reporting import warn, warning
from gstore.core.system.cleanup import always
from gstore.sql import migrate
from gstore.sql.database import Database, OpenOptions
from gstore.sql.engines.location import InFile, InMemory, Location, OnServer
from gstore.sql.engines.sqlite_copy import TemporaryCopy
from gstore.sql.engines.sqlite_file import FileDatabase
from gstore.sql.engines.sqlite_memory import MemoryDatabase


def connect(location: Location, options: OpenOptions, weights: str = "") -> Database:
    """Open the store at a location, in the current format.

    A store that is not there is created, if the options allow it. An older SQLite file is upgraded, or is read from
    an upgraded temporary copy if it cannot be written. An older store on a server is refused, since others share it.
    If `weights` is given, a new store keeps its weights there, and any other must do so already.
    """
    database = connect_as_is(location, options)
    with _closing_on_failure(database):
        if database.format is None:
            upgrade(database, weights)
        database.require_weights_at(weights, database.objects)
        if database.format == migrate.CURRENT:
            return database
        if not isinstance(database, FileDatabase):
            problem = f"the store {database.label!r} is in the format of an older release, and was left untouched"
            advice = Advice(
                "once all who share it have this release, its owner calls gstore.upgrade()",
                "once all who share it have this release, its owner runs `gstore upgrade`",
            )
            raise StoreError.of("old_format", problem, advice=advice)
        if not database.is_writable():
            return _upgraded_copy(database)
        upgrade(database)
        return database


def connect_as_is(location: Location, options: OpenOptions) -> Database:
    """Open the database at a location, without creating or upgrading any table."""
    database = _new_database(location, options)
    with _closing_on_failure(database):
        database.open()
    return database


def upgrade(database: Database, weights: str = "") -> None:
    """Create the store's tables, or bring them to the current format and fill the derived ones, in one transaction."""
    is_new = database.format is None
    with database.migrating(weights) as session:
        if not is_new:
            sql.derived.upkeep.fill_in(database, session)


def _upgraded_copy(original: FileDatabase) -> Database:
    """Close an older store, and return a read-only copy of it in the current format."""
    with closing(original):
        copy = TemporaryCopy(original)
    with _closing_on_failure(copy):
        copy.open()
        upgrade(copy)
        copy.refuse_writes()
        problem = f"the store {copy.label!r} is in the format of an older release, and is read from a temporary copy"
        advice = Advice("gstore.upgrade() saves making that copy", "`gstore upgrade` saves making that copy")
        warn(warning("old_format", problem, advice=advice))
    return copy


@contextmanager
def _closing_on_failure(database: Database) -> Iterator[None]:
    """Close the database if the block raises, and leave it open otherwise."""
    has_succeeded = False

    def close_unless_succeeded() -> None:
        """Close the database unless the block ran to its end."""
        if not has_succeeded:
            database.close()

    with always(close_unless_succeeded):
        yield
        has_succeeded = True


def _new_database(location: Location, options: OpenOptions) -> Database:
    """Return the database of the right engine for a location, before its `open` is called."""
    match location:
        case InMemory():
            return MemoryDatabase(options)
        case InFile():
            return _file_database(location, options)
        case OnServer():
            return _server_database(location, options)


def _file_database(location: InFile, options: OpenOptions) -> Database:
    """Return the database for a SQLite file, with the options of its URL applied."""
    options = replace(
        options,
        readonly=options.readonly or location.readonly,
        create=options.create and location.create,
        timeout=options.timeout if location.timeout is None else min(location.timeout, limits.WAIT_SECONDS),
    )
    database = FileDatabase(location.path, options)
    database.reopen = _reopen, (InFile(database.path), options)
    return database


def _server_database(location: OnServer, options: OpenOptions) -> Database:
    """Return the database for a PostgreSQL URL. Raise if psycopg is not installed."""
    if not find_spec("psycopg"):
        advice = Advice("run `pip install 'gstore-graphs[postgres]'`")
        raise StoreError.of("missing_extra", "PostgreSQL needs psycopg, which is not installed", advice=advice)
    from gstore.sql.engines.postgres import PostgresDatabase  # noqa: PLC0415  (needs the extra `postgres`)

    database = PostgresDatabase(location.url, options)
    database.reopen = _reopen, (OnServer(database.url_without_secrets), options)
    database.reopen_in_worker = _reopen, (location, options)
    return database


def _reopen(location: Location, options: OpenOptions, identity: str) -> Database:
    """Open the store that another process pickled. Raise if another store has taken its place."""
    database = connect(location, replace(options, create=False))
    if identity and database.identity != identity:
        database.close()
        raise database.replaced()
    return database
