"""From the lock to the log entry: how a load or a mutation becomes a revision."""

import getpass
import json
import os
import socket
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

from gstore import limits
from gstore.analysis.checks import check
from gstore.core.columns import Columns
from gstore.core.rows import Changes
from gstore.edit.advice import commit_warnings
from gstore.edit.conflicts import Base
from gstore.edit.editor import Editor
from gstore.edit.workspace import Workspace
from gstore.errors import Fault, MutationError, StoreError
from gstore.formats.model import Model
from gstore.formats.paths import refuse_password
from gstore.reporting import printable, warn
from gstore.sql import catalog
from gstore.sql.catalog import GraphRecord, LogEntry
from gstore.sql.database import Anchor, Database
from gstore.sql.reads import RevisionReader
from gstore.sql.writes import BEFORE_THE_FIRST, RevisionWriter
from gstore.system.collector import collector_paused
from gstore.tf import references
from gstore.tf.ops.registry import CustomOps
from gstore.tf.state import State


@cache
def _user_and_host() -> str:
    try:
        user = getpass.getuser()
    except (KeyError, OSError):  # a container may run under an id that has no name
        user = "unknown"
    return f"{user}@{socket.gethostname()}"


def log_entry(message: str, author: str | None, edits: list[dict[str, Any]] | None = None) -> LogEntry:
    """Only the program's name is recorded, since its arguments may hold a password."""
    program = Path(sys.argv[0] if sys.argv and sys.argv[0] not in ("", "-", "-c") else "python")
    return LogEntry(
        limits.checked_text(author or os.environ.get("GSTORE_AUTHOR") or _user_and_host(), "author"),
        limits.checked_text(message, "message", most=None),
        printable(program.parent.name if program.name == "__main__.py" else program.name),
        json.dumps(edits),
    )


@contextmanager
def editing(
    database: Database,
    graph: GraphRecord,
    ops: CustomOps,
    entry: LogEntry,
    *,
    anchor: Anchor | None = None,
    base: int | None = None,
    overwrite: bool = False,
    checked: bool = False,
    dry_run: bool = False,
    advise: bool = True,
) -> Iterator[Editor]:
    """Hold the graph's write lock. If the block ends well, apply what is staged and commit what changed.

    `anchor` is a revision that the edit relies on.
    """
    revision = None
    with database.transaction(graph.name, anchor or graph.first) as session:
        head = catalog.head(session, graph)
        reader = RevisionReader(database, graph, graph.anchor(head.number, head.digest), session)
        workspace = Workspace(reader, ops, Base(reader, base) if base and base != head.number else None)
        editor = Editor(workspace, overwrite)
        try:
            yield editor
            editor.apply(logged=False)
            if workspace.graph.delta:
                with collector_paused():
                    if checked:
                        _refuse_new_findings(reader.state(ops), workspace.state)
                    editor.warnings = list(commit_warnings(workspace)) if advise else []
                    if not dry_run:
                        writer = RevisionWriter(session, graph, head, workspace.graph.blobs)
                        writer.write_delta(workspace.graph.delta)
                        revision = writer.finish(entry._replace(edits=editor.journal.to_json(workspace.graph))).number
        finally:
            workspace.graph.is_open = False
    editor.revision = revision
    for fault in editor.warnings:
        warn(fault)


def _refuse_new_findings(before: State, after: State) -> None:
    def by_node(state: State) -> dict[tuple[object, ...], Fault]:
        """Keyed by id, so that a rename does not make an old finding look new."""
        found: dict[tuple[object, ...], Fault] = {}
        for fault in check(state, ""):
            ids = {row.name: row.id for row in state.body(fault.function).named(fault.nodes)}
            attribute = fault.message.partition(": attribute")[2]  # one node can have several bad ones
            for name in fault.nodes:
                found[fault.kind, fault.function, ids.get(name, name), attribute] = fault
        return found

    known = by_node(before)
    if added := [fault for key, fault in by_node(after).items() if key not in known]:
        raise MutationError(*dict.fromkeys(added))


def check_new_name(database: Database, name: str) -> None:
    refuse_password(str(name), "graph")
    if limits.text_problem(name) or not name or "@" in name:
        problem = limits.text_problem(name) or "is empty or holds an @, which is kept for GRAPH@REVISION"
        raise StoreError.of("bad_name", f"the graph name {name!r:.80} {problem}")
    if catalog.find_graph(database, name):
        raise _taken(name)


def _taken(name: str) -> StoreError:
    advice = "choose another name, or commit a file as its next revision with update() or `load --update`"
    return StoreError.of("exists", f"there is already a graph {name!r}; {advice}")


def create(
    database: Database, name: str, model: Model, entry: LogEntry, fork_of: RevisionReader | None = None
) -> GraphRecord:
    """Store a model as revision 1 of a new graph."""
    with collector_paused():
        held = references.index(model.bodies, model.parts, fork_of.blob if fork_of else model.blobs.read)
        with database.transaction(name, fork_of.anchor if fork_of else None) as session:
            if catalog.find_graph(session, name):
                raise _taken(name)
            if fork_of:  # its blobs are not in `model`, and cannot be swept while we hold a lock
                catalog.head(session, fork_of.graph)
            graph = catalog.create_graph(session, name, f"{fork_of.graph.name}@{fork_of.revision}" if fork_of else "")
            writer = RevisionWriter(session, graph, BEFORE_THE_FIRST, model.blobs)
            for body, found in held.items():
                writer.write_table(body, model.bodies.get(body) or Columns.of([], []), found)
            writer.write_parts(Changes({key: (None, digest) for key, digest in model.parts.items()}))
            first = writer.finish(entry)
    return graph._replace(birth=first.digest)
