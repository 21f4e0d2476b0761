"""Opening the other store of a push, a pull or a copy, which a user gives as a Store, a path or a URL."""

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace

from gstore.core.errors import Advice, NotFoundError, StoreError
from gstore.sql.connect import connect, connect_as_is
from gstore.sql.database import Database, OpenOptions
from gstore.sql.engines import location
from gstore.sql.engines.location import Target


class OpenStore:
    """The base class of `Store`, which lets the modules that `store.py` imports recognise one."""

    def __init__(self, database: Database) -> None:
        self._database = database


@contextmanager
def pull_source(given: OpenStore | Target, own: Database) -> Iterator[Database]:
    """Open the store to pull from, for reading only."""
    with _opened(given, replace(own.options, readonly=True, create=False)) as database:
        yield database


@contextmanager
def push_target(given: OpenStore | Target, own: Database, create: bool) -> Iterator[Database]:
    """Open the store to push to. With `create`, make it if it is not there."""
    with ExitStack() as stack:
        try:
            database = stack.enter_context(_opened(given, _options_to_write(own, create)))
        except NotFoundError as error:
            if create:
                raise
            advice = Advice("check the location, or pass create=True", "check the location, or pass --create")
            raise NotFoundError(*(replace(fault, advice=advice) for fault in error.faults)) from None
        yield database


@contextmanager
def copy_target(given: Target, own: Database) -> Iterator[Database]:
    """Open the place to copy to, without making its tables yet."""
    with closing(connect_as_is(_persistent_location(given), _options_to_write(own, create=True))) as database:
        yield database


def _options_to_write(own: Database, create: bool) -> OpenOptions:
    """Return the options for writing to another store, based on those that `own` was opened with."""
    return replace(own.options, readonly=False, create=create, file_mode=own.mode_for_copies())


@contextmanager
def _opened(given: OpenStore | Target, options: OpenOptions) -> Iterator[Database]:
    """Yield the database of an open store, or connect to a path or URL for the length of the block."""
    if isinstance(given, OpenStore):
        yield given._database  # noqa: SLF001
        return
    with closing(connect(_persistent_location(given), options)) as database:
        yield database


def _persistent_location(target: Target) -> location.Location:
    """Parse the location of a file or a server, and refuse that of a store in memory."""
    place = location.parse(target)
    if isinstance(place, location.InMemory):
        raise StoreError.of("in_memory", "a new store in memory is empty, and gone at once; give a file or a server")
    return place
