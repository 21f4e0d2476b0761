"""Dropping and renaming graphs, collecting garbage, and telling what takes the room."""

from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta

from gstore.core.errors import StoreError
from gstore.history import creation
from gstore.sql import catalog, notes
from gstore.sql.catalog import GraphRecord, LogEntry
from gstore.sql.database import Database
from gstore.sql.notes import Note
from gstore.sql.read import blob_uses, stored_bytes
from gstore.sql.read.stored_bytes import BlobBytes, Lifetime
from gstore.sql.write import garbage, plain_tensors, unused_objects
from gstore.sql.write.drop import drop as delete_graph
from gstore.tf.parts import Part, PartKind

_MOMENT_SECONDS = 2.0  # how long a drop or an expiry waits for other writers, before it leaves its garbage to `gc`


@dataclass(frozen=True)
class Usage:
    """The room that one graph takes, in bytes. Tensors and files are counted exactly, and nodes are estimated.

    `own_bytes` would be freed by dropping the graph, and `shared_bytes` are used by other graphs too. `export_bytes`
    is what plain exports of all its revisions would take, apart from the expired ones.
    """

    own_bytes: int
    shared_bytes: int
    export_bytes: int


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


def usage(database: Database) -> dict[str, Usage]:
    """Return the room that each graph takes, by its name."""
    with database.reading() as session:
        session.prepare_for_scans()
        graphs = catalog.all_graphs(session)
        blobs = BlobBytes(session)
        uses: dict[int, list[blob_uses.BlobUse]] = {graph.id: [] for graph in graphs}
        for use in blob_uses.blob_uses(session):
            uses[use.graph].append(use)
        stored = {graph: blobs.behind({use.digest for use in its_uses}) for graph, its_uses in uses.items()}
        user_counts = Counter(each for its_stored in stored.values() for each in its_stored)

        found = {}
        for graph in graphs:
            shared = stored_bytes.total(each for each in stored[graph.id] if user_counts[each] > 1)
            own = stored_bytes.total(stored[graph.id]) - shared + stored_bytes.row_bytes(session, graph)
            exported = [
                Lifetime(use.since, use.until, blobs.sizes.get(use.digest, 0))
                for use in uses[graph.id]
                if not _replaces_a_tensor(use.part)
            ]
            exported += stored_bytes.node_bytes_in_files(session, graph)
            head = catalog.head(session, graph).number
            found[graph.name] = Usage(own, shared, _in_all(exported, head, notes.expired_revisions(session, graph)))
    return found


def _replaces_a_tensor(part: str) -> bool:
    """Return whether a part is a variable's new value, which an export writes in place of one in the files."""
    return bool(part) and Part.of(part).kind is PartKind.TENSOR


def _in_all(lifetimes: list[Lifetime], head: int, expired: list[int]) -> int:
    """Return the sum of some sizes over all the revisions of their lifetimes that have not expired."""
    total = 0
    for since, until, size in lifetimes:
        end = until or head + 1
        total += size * (end - since - blob_uses.count_among(expired, since, end))
    return total
