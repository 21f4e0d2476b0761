"""The present name of each function that an export has renumbered, for the SQL views."""

from collections.abc import Iterator

from gstore.core.delta import Delta
from gstore.core.errors import Fault
from gstore.core.parts import STORAGE_NAMES
from gstore.sql.derived.head import GraphHead, delete_rows, stored_rows
from gstore.sql.read.revision_reader import RevisionReader
from gstore.sql.session import Row
from gstore.sql.tables import listed_homes

TABLE = listed_homes


def build(head: GraphHead) -> None:
    """Write a row for each function whose name differs from the one that it is stored under."""
    head.session.insert_rows(TABLE, _rows(head))


def update(head: GraphHead, parent: RevisionReader, delta: Delta) -> None:
    """Write the rows anew if the change renames a function."""
    if STORAGE_NAMES in delta.parts:
        delete_rows(head.session, TABLE, [head.graph.id])
        build(head)


def verify(head: GraphHead) -> Iterator[Fault]:
    """Yield a fault if the rows do not give the functions their present names."""
    if set(stored_rows(head.session, TABLE, [head.graph.id])) != set(_rows(head)):
        yield Fault("altered", "the names of functions in the SQL views were changed outside gstore")


def _rows(head: GraphHead) -> list[Row]:
    """Return the graph's id, the storage name and the present name of each renamed function."""
    renamed = head.reader.storage_names().moves
    return [(head.graph.id, storage_name, name) for storage_name, name in renamed.items()]
