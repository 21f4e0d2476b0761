"""Telling how much room each graph of a store takes."""

from collections import Counter
from dataclasses import dataclass

from gstore.sql import catalog, notes
from gstore.sql.database import Database
from gstore.sql.read import blob_uses, stored_bytes
from gstore.sql.read.stored_bytes import BlobBytes, Lifetime
from gstore.tf.parts import Part, PartKind


@dataclass(frozen=True)
class Usage:
    """The room that one graph takes, in bytes. Tensors and files are counted exactly, and nodes are estimated.

    `own_bytes` would be freed by dropping the graph, and `shared_bytes` are used by other graphs too. `export_bytes`
    is what plain exports of all its revisions would take, apart from the expired ones.
    """

    own_bytes: int
    shared_bytes: int
    export_bytes: int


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
