"""Dropping a graph."""

import json

from sqlalchemy import ClauseElement, bindparam, delete

from gstore.sql import catalog, notes
from gstore.sql import tables as t
from gstore.sql.catalog import GraphRecord, LogEntry
from gstore.sql.database import Database
from gstore.sql.derived import upkeep
from gstore.sql.digest import RevisionDigest
from gstore.sql.read import links
from gstore.sql.statements import Statement, Syntax
from gstore.sql.tables import Table


@Statement
def _delete_owned(syntax: Syntax, table: Table, column: str) -> ClauseElement:
    """Delete the rows of a table that have the id `owner` in `column`."""
    return delete(table.core).where(table.c[column] == bindparam("owner"))


def drop(database: Database, graph: GraphRecord, entry: LogEntry) -> None:
    """Delete a graph's rows. The shared rows that it used are left to garbage collection.

    The graph's own row stays, with one last revision that says who dropped it and what its digest was.
    """
    with database.transaction(graph.name, graph.first_revision_ref) as session:
        head = catalog.locked_head(session, graph)
        # Its forks stay related to the graphs that it built on.
        relations = {"lineage": graph.root_digest, "links": links.read_links(session, graph, head.number)}
        upkeep.delete(session, graph)
        notes.delete_all(session, graph)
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
