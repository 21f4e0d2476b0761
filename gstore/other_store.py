"""The other store of a push or a pull, which a user gives open, or as a path or URL."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace

from gstore.errors import StoreError
from gstore.sql import location
from gstore.sql.connect import connect
from gstore.sql.database import Database
from gstore.sql.location import Target


class OpenStore:
    """What a Store is to the layers below it."""

    def __init__(self, database: Database) -> None:
        self._database = database


@contextmanager
def other_store(given: OpenStore | Target, own: Database, to_write: bool) -> Iterator[Database]:
    """One that is to be written is made if it is not there."""
    if isinstance(given, OpenStore):
        yield given._database  # noqa: SLF001
        return
    place = location.parse(given)
    if isinstance(place, location.InMemory):
        raise StoreError.of("in_memory", "a new store in memory is empty, and gone at once; give a file or a server")
    with closing(connect(place, replace(own.options, readonly=not to_write, create=to_write))) as database:
        yield database
