"""Write the SQL that gstore ships for SQLite, so that it need not import SQLAlchemy or Alembic.

`compiled.json` has each statement that a lookup or an everyday command may run, and `sqlite_tables.sql` has what the
migrations make. Run it after changing a statement or a migration. A test fails until then.
"""

import inspect
import json
from collections.abc import Iterator
from itertools import product, starmap

from gstore.sql import catalog, identity_check, migrate, notes
from gstore.sql import tables as t
from gstore.sql.blobs import blob_reads, blob_writes, chunk_writes, interning, tensor_chunks
from gstore.sql.database import UPGRADE, OpenOptions
from gstore.sql.derived import blame_cache, head
from gstore.sql.engines.sqlite import SqliteSession
from gstore.sql.engines.sqlite_memory import MemoryDatabase
from gstore.sql.read import bulk, changed_nodes, changes, links, lookups, small_bodies, snapshots
from gstore.sql.statements import SHIPPED, Statement
from gstore.sql.write import closing, moving, revision_writer

MODULES = (
    blame_cache,
    blob_reads,
    bulk,
    catalog,
    changed_nodes,
    changes,
    closing,
    identity_check,
    head,
    links,
    lookups,
    moving,
    blob_writes,
    notes,
    tensor_chunks,
    chunk_writes,
    small_bodies,
    interning,
    snapshots,
    revision_writer,
)
GRAPH_ROWS = (t.nodes, *t.EDGE_TABLES)
# The values to ship each statement for, unless its options are flags. A statement with no values is not shipped.
OPTIONS = {
    "_net_changes": (*GRAPH_ROWS, t.parts),
    "_last_closed": GRAPH_ROWS,
    "_close_by_key": (*GRAPH_ROWS, t.name_references, t.parts),
    "_close_by_node": GRAPH_ROWS,
    "_copy_range_closed": GRAPH_ROWS,
    "_delete_range": GRAPH_ROWS,
    "_interned_ids": tuple(t.TEXT),
    "last_id": tuple(t.TEXT),
    "_count_rows_of": (),
    "_rows_of": (t.annotation_marks,),
    "_delete_rows_of": (t.annotation_marks, t.listed_homes, t.listed_variables, t.snapshots),
    "_texts": tuple(t.TEXT),
    "_rows": GRAPH_ROWS,
    "_sets": ("id", "hash"),
}


def variants(statement: Statement) -> Iterator[Statement]:
    """Yield the variants to ship: one for each combination of a first option in `OPTIONS` and of flags."""
    _, *options = inspect.signature(statement.build).parameters
    choices = [(False, True)] * len(options)
    if statement.build.__name__ in OPTIONS:
        choices[0] = OPTIONS[statement.build.__name__]
    return starmap(statement, product(*choices))


def compiled() -> dict[str, str]:
    """Return the SQLite text of every statement to ship, by its key."""
    declared = [value for module in MODULES for value in vars(module).values() if isinstance(value, Statement)]
    return {
        variant.key(syntax): variant.compile(syntax)
        for statement in declared
        for variant in variants(statement)
        for syntax in (SqliteSession.single_syntax, SqliteSession.list_syntax)
    }


def tables() -> str:
    """Return the statements that make what the migrations make of an empty SQLite database, but for its identity."""
    database = MemoryDatabase(OpenOptions(timeout=0, readonly=False, create=True, cache_bytes=0))
    with database.transaction(UPGRADE) as session:
        migrate.upgrade(session, None, "sqlite://")
        session.execute("DELETE FROM store_identity")
        _begin, *statements, _commit = session.connection.iterdump()
    database.close()
    lines = "\n".join(statements).expandtabs(4).splitlines()
    return "".join(f"{line.rstrip()}\n" for line in ["-- Written by scripts/compile_statements.py.", *lines])


if __name__ == "__main__":
    SHIPPED.write_text(json.dumps(compiled(), indent=1, sort_keys=True) + "\n")
    migrate.SQLITE_TABLES.write_text(tables())
