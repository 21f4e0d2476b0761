"""Writing one revision. Both `create_graph` and `commit` write blobs, rows, the log entry and the derived tables.

The layers above decide what a revision holds. Only this module knows the order in which it is written.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple

from gstore import sql, tf
from gstore.core.blobs import Blobs
from gstore.core.delta import Changes, Delta
from gstore.core.rows import MAIN
from gstore.sql import catalog, metadata, notes
from gstore.sql.catalog import GraphRecord, Head, LogEntry
from gstore.sql.database import Database, KnownHead
from gstore.sql.derived import snapshots, upkeep
from gstore.sql.derived.head import GraphHead, Precompute
from gstore.sql.read.revision_reader import RevisionReader
from gstore.sql.session import Session
from gstore.sql.write.revision_writer import NO_PARENT, RevisionWriter
from gstore.tf.state import State

if TYPE_CHECKING:
    from gstore.formats.model import Model


class LockedHead(NamedTuple):
    """The head of a graph whose write lock is held."""

    session: Session
    reader: RevisionReader
    head: Head


class PendingChange(NamedTuple):
    """What a commit is to write."""

    delta: Delta
    blobs: Blobs  # the bytes of its new parts and large attributes
    result: State  # the head with the delta applied
    former_keys: Mapping[str, str]  # of the checkpoint's tensors that had another key at the head


def locked_head(database: Database, session: Session, graph: GraphRecord) -> LockedHead:
    """Return the head of the graph whose write lock a session holds. Raise if the graph was dropped or renamed."""
    head = catalog.locked_head(session, graph)
    return LockedHead(session, _reader_of(database, session, graph, head), head)


def commit(parent: LockedHead, change: PendingChange, entry: LogEntry) -> RevisionReader:
    """Write a change as the revision after `parent`, and return a reader of it."""
    session = parent.session
    before = parent.reader
    delta = change.delta
    result = change.result.reader
    next_id = result.body(MAIN).next_id()
    before.database.begin_writing(session)
    if not delta.only_moves_nodes:
        _write_blobs(session, change, before)
    writer = RevisionWriter(session, before.graph, parent.head, before.known.labels if before.known else {})
    with snapshots.packing_change(before, delta, result) as packed:
        writer.write_delta(delta, result.storage_names())
        new_head = writer.finish(entry)
    after = _reader_of(before.database, session, before.graph, new_head)
    upkeep.update(GraphHead(session, after, change.result, packed()), before, delta)
    decoded = {} if delta.parts else result.decoded_parts  # so that the old versions of parts do not pile up
    before.database.known_head = {after.revision_ref: KnownHead(result.parts(), decoded, next_id, writer.main_labels)}
    return after


def _write_blobs(session: Session, change: PendingChange, before: RevisionReader) -> None:
    """Write the blobs of a change's new parts and large attributes, if it has any."""
    parts = {key: new for key, (_, new) in change.delta.parts.items() if new}
    values = sql.write.new_blobs.values_set_by(change.delta)
    if parts or values:
        new = sql.write.new_blobs.NewBlobs(parts, values, change.result.reader, before, change.former_keys)
        sql.write.new_blobs.write(session, new, change.blobs)


def create_graph(
    database: Database,
    name: str,
    model: Model,
    entry: LogEntry,
    precompute: Precompute,
    origin: RevisionReader | None,
    noted: metadata.Metadata,
) -> GraphRecord:
    """Write a model as revision 1 of a new graph, in a transaction of its own.

    For a fork, `origin` is the revision that the model was read from, whose blobs it shares. `noted` is the
    revision's metadata.
    """
    state = origin.state({}) if origin else model.state({}, name)
    references_by_body = tf.references.index(model.bodies, model.parts, state.reader.blob)
    with database.transaction(name, origin.revision_ref if origin else None) as session:
        catalog.refuse_taken_name(session, name)
        forked_from = ""
        if origin:
            catalog.head(session, origin.graph)  # raises if it was dropped, and its blobs with it
            notes.refuse_expired(session, origin.graph, origin.revision)
            forked_from = f"{origin.graph.name}@{origin.revision}"
        graph = catalog.insert_graph(session, name, forked_from)

        new_blobs = sql.write.new_blobs
        values = new_blobs.values_in(data for columns in model.bodies.values() for data in columns.attrs.in_use())
        new_blobs.write(session, new_blobs.NewBlobs(model.parts, values, model.reader()), model.blobs)
        writer = RevisionWriter(session, graph, NO_PARENT)
        writer.add_bodies(body for body, found in references_by_body.items() if found or model.bodies.get(body))
        with writer.deferring_small_inserts():
            rows = sql.write.first_rows.write_names_and_sets(
                writer, session, model.bodies, references_by_body, is_fork=origin is not None
            )
            with snapshots.packing_new_graph(model.bodies, precompute) as packed:
                sql.write.first_rows.write_nodes_and_edges(writer, rows)
        writer.write_parts(Changes({key: (None, digest) for key, digest in model.parts.items()}))
        first = writer.finish(entry)
        metadata.write(session, graph, first.number, noted, entry.author)

        graph = graph._replace(root_digest=first.digest)
        upkeep.build(GraphHead(session, _reader_of(database, session, graph, first), state, packed()))
    return graph


def _reader_of(database: Database, session: Session, graph: GraphRecord, head: Head) -> RevisionReader:
    """Return a reader of a graph's head that reads through the open transaction."""
    revision_ref = graph.revision_ref(head.number, head.digest)
    return RevisionReader(database, graph, revision_ref, session, database.known_head.get(revision_ref))
