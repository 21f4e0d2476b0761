"""Dropping and renaming graphs, and collecting garbage."""

from contextlib import suppress
from datetime import timedelta

from gstore.core.errors import StoreError
from gstore.history import creation
from gstore.sql import catalog, notes
from gstore.sql.catalog import GraphRecord, LogEntry
from gstore.sql.database import Database
from gstore.sql.notes import Note
from gstore.sql.read import stored_bytes
from gstore.sql.write import garbage, plain_tensors, unused_objects
from gstore.sql.write.drop import drop as delete_graph

_MOMENT_SECONDS = 2.0  # how long a drop or an expiry waits for other writers, before it leaves its garbage to `gc`


def drop(database: Database, graph: GraphRecord, entry: LogEntry) -> None:
    """Drop a graph, and free what only it used unless other writers are at work."""
    delete_graph(database, graph, entry)
    collect_if_quiet(database)


def collect_if_quiet(database: Database) -> None:
    """Collect garbage after a change that stands whatever happens here. If it fails, a later `gc` does the work."""
    with suppress(StoreError):
        garbage.collect(database, min(database.options.timeout, _MOMENT_SECONDS))
    database.release_free_space()


def gc(database: Database, grace: timedelta, is_only_copy: bool) -> int:
    """Encode older tensors, free all that nothing needs, and return how many bytes of values and objects went."""
    before = _shared_bytes(database)
    plain_tensors.encode_all(database)
    garbage.collect(database, database.options.timeout)
    database.release_free_space()
    freed = max(before - _shared_bytes(database), 0)
    if database.objects:
        freed += unused_objects.collect(database, database.objects, grace, is_only_copy)
    return freed


def _shared_bytes(database: Database) -> int:
    """Return the size of all tensors, files and attribute sets in the database."""
    with database.reading() as session:
        session.prepare_for_scans()
        return stored_bytes.shared_bytes(session)


def rename(database: Database, graph: GraphRecord, name: str, author: str) -> None:
    """Give a graph another name, and note who did so."""
    creation.check_new_name(database, name)
    first, second = sorted((graph.name, name))  # so that two renamings never wait for each other
    with (
        database.transaction(first, writes_later=True),
        database.transaction(second, graph.first_revision_ref) as session,
    ):
        head = catalog.locked_head(session, graph)
        catalog.refuse_taken_name(session, name)
        catalog.set_name(session, graph, name)
        notes.add(session, graph, [Note(notes.RENAME, head.number, graph.name, notes.now(), author, "text", name)])
