"""Revision 1 of a new graph, which is written whole from columns and passes through no mutation."""

from functools import partial

from gstore import limits
from gstore.core.rows import MAIN, Changes
from gstore.errors import Advice, StoreError
from gstore.formats.model import Model
from gstore.formats.paths import refuse_password
from gstore.history.snapshots import first_snapshots
from gstore.reporting import warn
from gstore.sql import annotated, catalog, first_rows, pieces, snapshots
from gstore.sql.catalog import GraphRecord, LogEntry
from gstore.sql.database import Database
from gstore.sql.reads import RevisionReader
from gstore.sql.variables import list_variables
from gstore.sql.writes import BEFORE_THE_FIRST, RevisionWriter
from gstore.system.collector import collector_paused
from gstore.system.threads import alongside
from gstore.tf import references
from gstore.tf.annotations import has_annotation
from gstore.tf.parts import Part
from gstore.tf.state import Identity, State

_NAME_IS_TAKEN = Advice(
    "choose another name, or to give that graph a new revision use update() or merge()",
    "choose another name, or to give that graph a new revision use `gstore load --update` or `gstore merge`",
)


def check_name(name: str) -> None:
    refuse_password(str(name), "graph")
    problem = limits.text_problem(name)
    if not problem and (not name or "@" in name):
        problem = "is empty or holds an @, which is kept for GRAPH@REVISION"
    if problem:
        raise StoreError.of("bad_name", f"the graph name {name!r:.80} {problem}")


def check_new_name(database: Database, name: str) -> None:
    check_name(name)
    if catalog.find_graph(database, name):
        raise _taken(name)


def _taken(name: str) -> StoreError:
    return StoreError.of("exists", f"there is already a graph {name!r}", advice=_NAME_IS_TAKEN)


def fork(database: Database, name: str, origin: RevisionReader, entry: LogEntry) -> GraphRecord:
    """Store a revision as a new graph. That numbers its nodes in their order, and needs no homes."""
    bodies = {body: origin.body(body).columns() for body in (MAIN, *origin.functions())}
    parts = {key: digest for key, digest in origin.parts().items() if not Part.of(key).is_of_one_graph}
    return create(database, name, Model(bodies, parts), entry, origin)


def create(
    database: Database, name: str, model: Model, entry: LogEntry, origin: RevisionReader | None = None
) -> GraphRecord:
    """Store a model as a new graph. If it is a fork, its blobs are those of `origin`."""
    with collector_paused():
        held = references.index(model.bodies, model.parts, origin.blob if origin else model.blobs.read)
        state = origin.state({}) if origin else State(model.reader(), {}, Identity.apart(name))
        variables = list(state.variables.values())
        is_annotated = any(map(has_annotation, model.bodies[MAIN].attrs.values))
        with database.transaction(name, origin.anchor if origin else None) as session:
            if catalog.find_graph(session, name):
                raise _taken(name)
            forked_from = ""
            if origin:
                catalog.head(session, origin.graph)  # raises if it was dropped, and its blobs with it
                forked_from = f"{origin.graph.name}@{origin.revision}"
            graph = catalog.create_graph(session, name, forked_from)
            writer = RevisionWriter(session, graph, BEFORE_THE_FIRST, model.blobs)
            writer.add_bodies(body for body, named in held.items() if named or model.bodies.get(body))
            with writer.gathering():
                sets = first_rows.write_names_and_sets(writer, session, model.bodies, held, model.blobs)
                with alongside(partial(first_snapshots, model.bodies), len(model.bodies[MAIN])) as packed:
                    for body, columns in model.bodies.items():
                        first_rows.write_nodes_and_edges(writer, body, columns, sets)
            pieces.write_checkpoint(session, model.parts, model.blobs, model.reader(), parent=None)
            writer.write_parts(Changes({key: (None, digest) for key, digest in model.parts.items()}))
            first = writer.finish(entry)
            for body, sections in packed().items():
                snapshots.write(session, writer.body_id(body), graph.anchor(first.number, first.digest), sections)
            list_variables(session, graph, variables)
            annotated.write_mark(session, graph, is_annotated)
    for fault in model.file_warnings:
        warn(fault)
    return graph._replace(birth=first.digest)
