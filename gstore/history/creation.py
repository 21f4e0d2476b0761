"""Making a new graph by a load or a fork. Revision 1 is written whole from columns, without a mutation."""

from gstore.analysis.precompute import precompute
from gstore.core import limits
from gstore.core.errors import StoreError
from gstore.core.reporting import warn
from gstore.core.rows import MAIN
from gstore.core.system.collector import collector_paused
from gstore.formats.model import Model
from gstore.formats.paths import refuse_password
from gstore.sql import catalog
from gstore.sql.catalog import GraphRecord, LogEntry
from gstore.sql.database import Database
from gstore.sql.metadata import Metadata
from gstore.sql.read.revision_reader import RevisionReader
from gstore.sql.write import commit
from gstore.tf.parts import Part


def check_name(name: str) -> None:
    """Raise if a name is not allowed for a graph."""
    refuse_password(str(name), "graph")
    problem = limits.text_problem(name)
    if not problem and (not name or "@" in name):
        problem = "is empty or holds an @, which is kept for GRAPH@REVISION"
    if problem:
        raise StoreError.of("bad_name", f"the graph name {name!r:.80} {problem}")


def check_new_name(database: Database, name: str) -> None:
    """Raise if a name is not allowed for a graph, or the store has a graph of that name."""
    check_name(name)
    catalog.refuse_taken_name(database, name)


def fork(database: Database, name: str, origin: RevisionReader, entry: LogEntry) -> GraphRecord:
    """Store a revision as a new graph.

    Its nodes get new ids in their order, and its functions need no storage names.
    """
    bodies = {body: origin.body(body).columns() for body in (MAIN, *origin.functions())}
    parts = {key: digest for key, digest in origin.parts().items() if not Part.of(key).is_graph_specific}
    return create(database, name, Model(bodies, parts), entry, origin)


def create_empty(database: Database, name: str, entry: LogEntry) -> GraphRecord:
    """Store a GraphDef without nodes as a new graph."""
    model = Model()
    model.add_graph(b"")
    return create(database, name, model, entry)


def create(
    database: Database,
    name: str,
    model: Model,
    entry: LogEntry,
    origin: RevisionReader | None = None,
    metadata: Metadata | None = None,
) -> GraphRecord:
    """Store a model as a new graph. If it is a fork, its blobs are those of `origin`."""
    with collector_paused():
        graph = commit.create_graph(database, name, model, entry, precompute, origin, metadata or {})
    for fault in model.file_warnings:
        warn(fault)
    return graph
