"""Reading and writing the catalog: graphs, their bodies, their logs and their tags."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime, timedelta
from time import time_ns
from typing import Any, NamedTuple

from gstore import formats
from gstore.core import limits
from gstore.core.errors import Advice, StoreError, not_found
from gstore.core.rows import MAIN
from gstore.core.values import Revision
from gstore.sql import digest
from gstore.sql import tables as t
from gstore.sql.database import VERIFY
from gstore.sql.identity_check import RevisionRef, dropped, lost_revision, renamed
from gstore.sql.lazy import sa
from gstore.sql.session import Reads, Session
from gstore.sql.statements import Expression, Statement, Syntax, const

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)
_LOG_PAGE = 200


class GraphRecord(NamedTuple):
    """The fields of a stored graph that no commit changes."""

    id: int
    name: str
    main: int  # the id of its main body
    origin: str  # "name@revision" if it is a fork
    root_digest: str = ""  # the digest of revision 1, to tell the graph from one with its id in another history

    def revision_ref(self, revision: int, digest: str) -> RevisionRef:
        """Return a reference to the revision of this graph that has this number and digest."""
        return RevisionRef(self.id, self.name, revision, digest)

    @property
    def first_revision_ref(self) -> RevisionRef:
        """A reference to the graph's first revision."""
        return self.revision_ref(1, self.root_digest)


class Head(NamedTuple):
    """The number, time and digest of a graph's newest revision."""

    number: int
    time: int
    digest: str


class LogEntry(NamedTuple):
    """The fields of a revision's log entry that its writer supplies. `edits` is JSON."""

    author: str
    message: str
    program: str
    edits: str


def microseconds(time: datetime) -> int:
    """Return a time as it is stored: in microseconds since 1970."""
    return (time - EPOCH) // _MICROSECOND


def as_datetime(time: int) -> datetime:
    """Return a stored time as a datetime in UTC."""
    return EPOCH + time * _MICROSECOND


def _is_live() -> Expression:
    """Return the condition that a graph has not been dropped."""
    return t.graphs.c.state == const(t.LIVE)


def _is_this_graph() -> Expression:
    """Return the condition that a graph's id is the parameter `graph`."""
    return t.graphs.c.id == sa.bindparam("graph")


@Statement
def _graphs(syntax: Syntax, by_name: bool) -> sa.ClauseElement:
    """Select the fields of `GraphRecord` for all live graphs in name order, or for the one called `name`."""
    graph, log = t.graphs.c, t.revisions.c
    root_digest = sa.select(log.digest).where(log.graph == graph.id, log.number == const(1))
    query = sa.select(graph.id, graph.name, graph.main, graph.origin, root_digest.scalar_subquery()).where(_is_live())
    return query.where(graph.name == sa.bindparam("name")) if by_name else query.order_by(graph.name)


def all_graphs(reads: Reads) -> list[GraphRecord]:
    """Return the live graphs, sorted by name."""
    graphs = [GraphRecord(*row) for row in reads.rows(_graphs(False))]
    if not all(isinstance(graph.name, str) for graph in graphs):
        raise StoreError.of("damaged", "the name of a graph is not text", advice=VERIFY)
    return graphs


def find_graph(reads: Reads, name: str) -> GraphRecord | None:
    """Return the live graph with this name, or None."""
    if limits.text_problem(name):
        return None
    rows = reads.rows(_graphs(True), name=name)
    return GraphRecord(*rows[0]) if rows else None


def require_graph(reads: Reads, name: str) -> GraphRecord:
    """Return the live graph with this name, or raise an error that suggests similar names."""
    record = find_graph(reads, name)
    if record is None:
        formats.paths.refuse_password(str(name), "graph")
        raise not_found("graph", name, (graph.name for graph in all_graphs(reads)))
    return record


@Statement
def _head(syntax: Syntax) -> sa.ClauseElement:
    """Select the number, time and digest of a live graph's newest revision."""
    number = sa.select(t.graphs.c.head).where(_is_this_graph(), _is_live()).scalar_subquery()
    query = sa.select(t.revisions.c.number, t.revisions.c.time, t.revisions.c.digest)
    return query.where(t.revisions.c.graph == sa.bindparam("graph"), t.revisions.c.number == number)


def head(reads: Reads, graph: GraphRecord) -> Head:
    """Return a graph's newest revision. Raise if the graph was dropped."""
    rows = reads.rows(_head, graph=graph.id)
    if not rows:
        raise dropped(graph.name)
    return Head(*rows[0])


def locked_head(session: Session, graph: GraphRecord) -> Head:
    """Return the head that a session saw when it locked a graph. Raise if the graph was dropped or renamed.

    Writers lock a graph by its name, so one that holds the lock of an old name must not write.
    """
    assert session.seen is not None
    _, _, name, number, time, digest = session.seen
    if name is None or number is None or time is None or digest is None:
        raise dropped(graph.name)
    if name != graph.name:
        raise renamed(graph.name, name)
    return Head(number, time, digest)


@Statement
def _digest(syntax: Syntax) -> sa.ClauseElement:
    """Select the digest of one revision of a graph."""
    query = sa.select(t.revisions.c.digest)
    return query.where(t.revisions.c.graph == sa.bindparam("graph"), t.revisions.c.number == sa.bindparam("number"))


def digest_of(reads: Reads, graph: GraphRecord, number: int) -> str | None:
    """Return the digest of a revision, or None if the graph has no such revision."""
    rows = reads.rows(_digest, graph=graph.id, number=number)
    if not rows:
        return None
    [(found,)] = rows
    return str(found)


def revision_ref_at(reads: Reads, graph: GraphRecord, number: int) -> RevisionRef:
    """Return a reference to a revision that was seen to exist. Raise if it no longer does."""
    found = digest_of(reads, graph, number)
    if found is None:
        raise lost_revision(graph.name, number)
    return graph.revision_ref(number, found)


@Statement
def _bodies(syntax: Syntax) -> sa.ClauseElement:
    """Select the storage name and id of each body of a graph."""
    return sa.select(t.bodies.c.name, t.bodies.c.id).where(t.bodies.c.graph == sa.bindparam("graph"))


def body_ids(reads: Reads, graph: GraphRecord) -> dict[str, int]:
    """Return the id of every body that ever had a row, by its storage name."""
    return dict(reads.rows(_bodies, graph=graph.id))


def _log_query() -> sa.Select[Any]:
    """Return a query for all log entries of the graph in the parameter `graph`."""
    log = t.revisions.c
    query = sa.select(log.number, log.time, log.author, log.message, log.program, log.digest, log.edits)
    return query.where(log.graph == sa.bindparam("graph"))


def _revision(row: Sequence[Any]) -> Revision:
    """Turn a row of `_log_query` into a `Revision`."""
    number, time, *texts = row
    return Revision(number, as_datetime(time), *texts)


@Statement
def _numbered_revisions(syntax: Syntax) -> sa.ClauseElement:
    """Select the log entries whose numbers are in `numbers`, newest first."""
    return _log_query().where(syntax.among(t.revisions.c.number, "numbers")).order_by(t.revisions.c.number.desc())


def read_log(reads: Reads, graph: GraphRecord, numbers: list[int] | range, page: int = _LOG_PAGE) -> Iterator[Revision]:
    """Yield the revisions with these numbers, which must come newest first. They are read a page at a time."""
    page = min(page, _LOG_PAGE)
    for start in range(0, len(numbers), page):
        rows = reads.rows(_numbered_revisions, graph=graph.id, numbers=list(numbers[start : start + page]))
        if not rows:
            head(reads, graph)  # raises if that is because the graph was dropped
        yield from map(_revision, rows)


@Statement
def _dropped_graphs(syntax: Syntax) -> sa.ClauseElement:
    """Select the name and the one remaining log entry of each dropped graph, latest drop first."""
    query = sa.select(t.graphs.c.name, *_log_query().selected_columns)
    return query.where(~_is_live(), t.revisions.c.graph == t.graphs.c.id).order_by(t.revisions.c.time.desc())


def dropped_graphs(reads: Reads) -> list[tuple[str, Revision]]:
    """Return the name of each dropped graph with the revision that dropped it, latest first."""
    return [(name, _revision(entry)) for name, *entry in reads.rows(_dropped_graphs)]


@Statement
def _time(syntax: Syntax) -> sa.ClauseElement:
    """Select the time of one revision of a graph."""
    query = sa.select(t.revisions.c.time)
    return query.where(t.revisions.c.graph == sa.bindparam("graph"), t.revisions.c.number == sa.bindparam("number"))


def revision_at(reads: Reads, graph: GraphRecord, time: int) -> int:
    """Return the number of the revision that was the head at a time, or 0 if there was none yet."""

    def time_of(number: int) -> int:
        """Return a revision's time. Raise if the revision has gone."""
        for (found,) in reads.rows(_time, graph=graph.id, number=number):
            return int(found)
        raise lost_revision(graph.name, number)

    return bisect_right(range(1, head(reads, graph).number + 1), time, key=time_of)


@Statement
def _tags(syntax: Syntax) -> sa.ClauseElement:
    """Select the name and revision of each tag of a graph, in name order."""
    tag = t.tags.c
    return sa.select(tag.name, tag.revision).where(tag.graph == sa.bindparam("graph")).order_by(tag.name)


def read_tags(reads: Reads, graph: GraphRecord) -> dict[str, int]:
    """Return the revision of each of a graph's tags, by tag name."""
    return dict(reads.rows(_tags, graph=graph.id))


@Statement
def _delete_tags(syntax: Syntax) -> sa.ClauseElement:
    """Delete all tags of a graph."""
    return sa.delete(t.tags.core).where(t.tags.c.graph == sa.bindparam("graph"))


@Statement
def _set_state(syntax: Syntax) -> sa.ClauseElement:
    """Update a graph's state and its checksum."""
    change = sa.update(t.graphs.core).where(_is_this_graph())
    return change.values(state=sa.bindparam("new_state"), seal=sa.bindparam("new_seal"))


def row_checksum(graph: GraphRecord, state: int, tags: dict[str, int]) -> str:
    """Return the checksum of what no revision's digest covers: the graph's own row and its tags."""
    return digest.hash_values(graph.id, graph.name, graph.main, graph.origin, state, sorted(tags.items()))


@Statement
def _stored_checksum(syntax: Syntax) -> sa.ClauseElement:
    """Select the checksum that is stored in a graph's row."""
    return sa.select(t.graphs.c.seal).where(_is_this_graph())


def matches_checksum(reads: Reads, graph: GraphRecord, tags: dict[str, int]) -> bool:
    """Return whether a live graph's row and these tags are as gstore wrote them."""
    return reads.rows(_stored_checksum, graph=graph.id) == [(row_checksum(graph, t.LIVE, tags),)]


def write_state(session: Session, graph: GraphRecord, state: int, tags: dict[str, int]) -> None:
    """Write a graph's state, replace its tags, and update the checksum that covers both."""
    session.write(_delete_tags, graph=graph.id)
    session.insert(t.tags, {"name": list(tags), "revision": list(tags.values())}, graph=graph.id)
    session.write(_set_state, graph=graph.id, new_state=state, new_seal=row_checksum(graph, state, tags))


def refuse_taken_name(reads: Reads, name: str) -> None:
    """Raise if the store has a graph of this name."""
    if find_graph(reads, name):
        advice = Advice(
            "choose another name, or to give that graph a new revision use update() or merge()",
            "choose another name, or to give that graph a new revision use `gstore load --update` or `gstore merge`",
        )
        raise StoreError.of("exists", f"there is already a graph {name!r}", advice=advice)


@Statement
def _set_name(syntax: Syntax) -> sa.ClauseElement:
    """Update a graph's name."""
    return sa.update(t.graphs.core).where(_is_this_graph()).values(name=sa.bindparam("new_name"))


def set_name(session: Session, graph: GraphRecord, name: str) -> None:
    """Give a live graph another name, and update the checksum that covers it."""
    session.write(_set_name, graph=graph.id, new_name=name)
    write_state(session, graph._replace(name=name), t.LIVE, read_tags(session, graph))


def insert_graph(session: Session, name: str, origin: str) -> GraphRecord:
    """Insert the rows of a new graph and of its main body. The graph has no revision yet."""
    [graph_id] = session.new_ids(t.graphs, 1)
    [main] = session.new_ids(t.bodies, 1)
    graph = GraphRecord(graph_id, name, main, origin)
    texts = {"name": [name], "origin": [origin], "seal": [row_checksum(graph, t.LIVE, {})], "notes_seal": [""]}
    session.insert(t.graphs, texts, id=graph.id, main=graph.main, head=0, state=t.LIVE)
    session.insert(t.bodies, {"name": [MAIN]}, id=graph.main, graph=graph.id)
    return graph


def create_bodies(session: Session, graph: GraphRecord, storage_names: list[str]) -> dict[str, int]:
    """Insert bodies of a graph, and return their ids by storage name."""
    ids = session.new_ids(t.bodies, len(storage_names)) if storage_names else []
    session.insert(t.bodies, {"id": ids, "name": storage_names}, graph=graph.id)
    return dict(zip(storage_names, ids, strict=True))


@Statement
def _set_head(syntax: Syntax) -> sa.ClauseElement:
    """Update the number of a graph's newest revision."""
    return sa.update(t.graphs.core).where(_is_this_graph()).values(head=sa.bindparam("number"))


def set_head(session: Session, graph: GraphRecord, number: int) -> None:
    """Make a revision the head of its graph."""
    session.write(_set_head, graph=graph.id, number=number)


def append_revision(
    session: Session, graph: GraphRecord, parent: Head, entry: LogEntry, rows_digest: digest.RevisionDigest
) -> Head:
    """Add the revision after `parent` to a graph's log, make it the head, and return it."""
    number = parent.number + 1
    time = max(time_ns() // 1000, parent.time)  # clocks differ between machines, and get set back
    head_digest = rows_digest.finish(parent.digest, number, time, *entry)
    texts = {"author": entry.author, "message": entry.message, "program": entry.program, "edits": entry.edits}
    session.insert(t.revisions, {"number": [number]}, graph=graph.id, time=time, digest=head_digest, **texts)
    set_head(session, graph, number)
    return Head(number, time, head_digest)
