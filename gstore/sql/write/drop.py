"""Dropping a graph, and collecting garbage: the shared rows that nothing uses any more."""

import json
from contextlib import suppress

from sqlalchemy import ClauseElement, SelectBase, bindparam, delete, except_, select

from gstore.core.errors import StoreError
from gstore.sql import catalog
from gstore.sql import tables as t
from gstore.sql.catalog import GraphRecord, LogEntry
from gstore.sql.database import Database
from gstore.sql.derived import upkeep
from gstore.sql.digest import RevisionDigest
from gstore.sql.read import links
from gstore.sql.statements import Statement, Syntax, const
from gstore.sql.tables import Table

_COLLECTION_LOCK = "@sweep"  # what garbage collection locks in place of a graph


@Statement
def _delete_owned(syntax: Syntax, table: Table, column: str) -> ClauseElement:
    """Delete the rows of a table that have the id `owner` in `column`."""
    return delete(table.core).where(table.c[column] == bindparam("owner"))


def drop(database: Database, graph: GraphRecord, entry: LogEntry) -> None:
    """Delete a graph's rows, and then collect garbage.

    The graph's own row stays, with one last revision that says who dropped it and what its digest was.
    """
    with database.transaction(graph.name, graph.first_revision_ref) as session:
        head = catalog.head(session, graph)
        # Its forks stay related to the graphs that it built on.
        relations = {"lineage": graph.root_digest, "links": links.read_links(session, graph, head.number)}
        upkeep.delete(session, graph)
        for body in catalog.body_ids(session, graph).values():
            for table in t.BODY_TABLES:
                session.write(_delete_owned(table, "body"), owner=body)
        for table in (t.bodies, t.revisions):
            session.write(_delete_owned(table, "graph"), owner=graph.id)
        edits = json.dumps([{"do": "drop", "graph": graph.name, "digest": head.digest, **relations}])
        parent = head._replace(digest="")  # the chain starts anew, since the revisions before are gone
        catalog.append_revision(session, graph, parent, entry._replace(edits=edits), RevisionDigest())
        catalog.write_state(session, graph, t.DROPPED, {})
    database.cache.clear()
    with suppress(StoreError):  # the drop stands, and the next drop collects its garbage
        _collect_garbage(database)
    database.release_free_space()


_UNREFERENCED_DIGESTS = except_(select(t.blobs.c.digest), select(t.parts.c.blob), select(t.attr_values.c.blob))
_UNREFERENCED_BLOBS = select(t.blobs.c.id).where(t.blobs.c.digest.in_(_UNREFERENCED_DIGESTS))

# The shared rows that nothing uses, by the first column of their keys. Deleting in this order leaves none behind.
_UNUSED: dict[Table, SelectBase] = {
    t.attr_sets: except_(select(t.attr_sets.c.id), select(t.nodes.c.attrs)),
    t.attr_values: except_(select(t.attr_values.c.attr_set), select(t.attr_sets.c.id)),
    t.blob_pieces: _UNREFERENCED_BLOBS,
    t.blobs: except_(_UNREFERENCED_BLOBS, select(t.blob_pieces.c.holder)),
    t.blob_chunks: except_(select(t.blob_chunks.c.blob), select(t.blobs.c.id)),
}


@Statement
def _delete_unused(syntax: Syntax, table: Table) -> ClauseElement:
    """Delete the rows of a shared table that nothing uses."""
    return delete(table.core).where(table.c[table.primary_key[0]].in_(_UNUSED[table]))


@Statement
def _uncollected_graphs(syntax: Syntax) -> ClauseElement:
    """Select the dropped graphs whose garbage has not been collected yet."""
    graph = t.graphs.c
    return select(graph.id, graph.name, graph.main, graph.origin).where(graph.state == const(t.DROPPED))


def _collect_garbage(database: Database) -> None:
    """Delete the attribute sets and blobs that nothing uses, unless another writer may be about to use one.

    A mutation that was open during a drop may have taken values from the dropped graph, without their bytes.
    """
    dropped = set(database.rows(_uncollected_graphs))
    database.outlast_mutations(graph.name for graph in catalog.all_graphs(database))
    with database.transaction(_COLLECTION_LOCK) as session:
        if not session.exclude_other_writers():
            return
        uncollected = session.rows(_uncollected_graphs)
        if not dropped.issuperset(uncollected):  # a later drop waits for the mutations of its time, and collects all
            return
        session.prepare_for_scans()
        for table in _UNUSED:
            session.write(_delete_unused(table))
        for row in uncollected:
            catalog.write_state(session, GraphRecord(*row), t.COLLECTED, {})
