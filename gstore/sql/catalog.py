"""Graphs, their logs and their tags."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from datetime import UTC, datetime, timedelta
from typing import Any, NamedTuple

from gstore.core import limits
from gstore.core.errors import Advice, StoreError, not_found
from gstore.core.rows import MAIN
from gstore.core.values import Revision
from gstore.formats.paths import refuse_password
from gstore.sql import digest
from gstore.sql import tables as t
from gstore.sql.database import VERIFY
from gstore.sql.identity_check import RevisionRef, dropped, lost_revision
from gstore.sql.lazy import sa
from gstore.sql.session import Reads, Session
from gstore.sql.statements import Expression, Statement, Syntax, const

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)
_LOG_PAGE = 200


class GraphRecord(NamedTuple):
    id: int
    name: str
    main: int  # the id of its main body
    origin: str  # "name@revision" if it is a fork
    root_digest: str = ""  # the digest of revision 1, which tells it from a graph that has its id in another history

    def revision_ref(self, revision: int, digest: str) -> RevisionRef:
        return RevisionRef(self.id, self.name, revision, digest)

    @property
    def first(self) -> RevisionRef:
        return self.revision_ref(1, self.root_digest)


class Head(NamedTuple):
    number: int
    time: int
    digest: str


class LogEntry(NamedTuple):
    """What a writer says of a revision."""

    author: str
    message: str
    program: str
    edits: str


def microseconds(time: datetime) -> int:
    return (time - EPOCH) // _MICROSECOND


def _is_live() -> Expression:
    return t.graphs.c.state == const(t.LIVE)


def _is_this_graph() -> Expression:
    return t.graphs.c.id == sa.bindparam("graph")


@Statement
def _graphs(syntax: Syntax, by_name: bool) -> sa.ClauseElement:
    graph, log = t.graphs.c, t.revisions.c
    root_digest = sa.select(log.digest).where(log.graph == graph.id, log.number == const(1))
    query = sa.select(graph.id, graph.name, graph.main, graph.origin, root_digest.scalar_subquery()).where(_is_live())
    return query.where(graph.name == sa.bindparam("name")) if by_name else query.order_by(graph.name)


def all_graphs(reads: Reads) -> list[GraphRecord]:
    graphs = [GraphRecord(*row) for row in reads.rows(_graphs(False))]
    if not all(isinstance(graph.name, str) for graph in graphs):
        raise StoreError.of("damaged", "the name of a graph is not text", advice=VERIFY)
    return graphs


def find_graph(reads: Reads, name: str) -> GraphRecord | None:
    if limits.text_problem(name):
        return None
    rows = reads.rows(_graphs(True), name=name)
    return GraphRecord(*rows[0]) if rows else None


def require_graph(reads: Reads, name: str) -> GraphRecord:
    record = find_graph(reads, name)
    if record is None:
        refuse_password(str(name), "graph")
        raise not_found("graph", name, (each.name for each in all_graphs(reads)))
    return record


@Statement
def _head(syntax: Syntax) -> sa.ClauseElement:
    number = sa.select(t.graphs.c.head).where(_is_this_graph(), _is_live()).scalar_subquery()
    query = sa.select(t.revisions.c.number, t.revisions.c.time, t.revisions.c.digest)
    return query.where(t.revisions.c.graph == sa.bindparam("graph"), t.revisions.c.number == number)


def head(reads: Reads, graph: GraphRecord) -> Head:
    """The newest revision. Raises if the graph was dropped."""
    rows = reads.rows(_head, graph=graph.id)
    if not rows:
        raise dropped(graph.name)
    return Head(*rows[0])


@Statement
def _digest(syntax: Syntax) -> sa.ClauseElement:
    query = sa.select(t.revisions.c.digest)
    return query.where(t.revisions.c.graph == sa.bindparam("graph"), t.revisions.c.number == sa.bindparam("number"))


def digest_of(reads: Reads, graph: GraphRecord, number: int) -> str | None:
    rows = reads.rows(_digest, graph=graph.id, number=number)
    if not rows:
        return None
    [(found,)] = rows
    return str(found)


def revision_ref_at(reads: Reads, graph: GraphRecord, number: int) -> RevisionRef:
    """The anchor of a revision that was seen to exist. Raises if it does no longer."""
    found = digest_of(reads, graph, number)
    if found is None:
        raise lost_revision(graph.name, number)
    return graph.revision_ref(number, found)


@Statement
def _bodies(syntax: Syntax) -> sa.ClauseElement:
    return sa.select(t.bodies.c.name, t.bodies.c.id).where(t.bodies.c.graph == sa.bindparam("graph"))


def body_ids(reads: Reads, graph: GraphRecord) -> dict[str, int]:
    """Every body that ever had a row, by its home: the name that it is stored under."""
    return dict(reads.rows(_bodies, graph=graph.id))


def _log_query() -> sa.Select[Any]:
    log = t.revisions.c
    query = sa.select(log.number, log.time, log.author, log.message, log.program, log.digest, log.edits)
    return query.where(log.graph == sa.bindparam("graph"))


def _revision(row: Sequence[Any]) -> Revision:
    number, time, *texts = row
    return Revision(number, EPOCH + time * _MICROSECOND, *texts)


@Statement
def _numbered_revisions(syntax: Syntax) -> sa.ClauseElement:
    return _log_query().where(syntax.among(t.revisions.c.number, "numbers")).order_by(t.revisions.c.number.desc())


def read_log(reads: Reads, graph: GraphRecord, numbers: list[int] | range, page: int = _LOG_PAGE) -> Iterator[Revision]:
    """The revisions with these numbers, which come newest first. They are read a page at a time."""
    page = min(page, _LOG_PAGE)
    for start in range(0, len(numbers), page):
        rows = reads.rows(_numbered_revisions, graph=graph.id, numbers=list(numbers[start : start + page]))
        if not rows:
            head(reads, graph)  # raises if that is because the graph was dropped
        yield from map(_revision, rows)


@Statement
def _tombstones(syntax: Syntax) -> sa.ClauseElement:
    query = sa.select(t.graphs.c.name, *_log_query().selected_columns)
    return query.where(~_is_live(), t.revisions.c.graph == t.graphs.c.id).order_by(t.revisions.c.time.desc())


def dropped_graphs(reads: Reads) -> list[tuple[str, Revision]]:
    return [(name, _revision(entry)) for name, *entry in reads.rows(_tombstones)]


@Statement
def _revision_at(syntax: Syntax) -> sa.ClauseElement:
    log = t.revisions.c
    query = sa.select(log.number).where(log.graph == sa.bindparam("graph"), log.time <= sa.bindparam("time"))
    return query.order_by(log.time.desc(), log.number.desc()).limit(const(1)).offset(const(0))


def revision_at(reads: Reads, graph: GraphRecord, time: int) -> int:
    """The revision that was the head at a time, or 0 if there was none yet."""
    rows = reads.rows(_revision_at, graph=graph.id, time=time)
    if not rows:
        return 0
    [(number,)] = rows
    return int(number)


@Statement
def _tags(syntax: Syntax) -> sa.ClauseElement:
    tag = t.tags.c
    return sa.select(tag.name, tag.revision).where(tag.graph == sa.bindparam("graph")).order_by(tag.name)


def read_tags(reads: Reads, graph: GraphRecord) -> dict[str, int]:
    return dict(reads.rows(_tags, graph=graph.id))


@Statement
def _delete_tags(syntax: Syntax) -> sa.ClauseElement:
    return sa.delete(t.tags.core).where(t.tags.c.graph == sa.bindparam("graph"))


@Statement
def _set_state(syntax: Syntax) -> sa.ClauseElement:
    change = sa.update(t.graphs.core).where(_is_this_graph())
    return change.values(state=sa.bindparam("new_state"), seal=sa.bindparam("new_seal"))


def row_checksum(graph: GraphRecord, state: int, named: dict[str, int]) -> str:
    """A hash of what no revision covers: the graph's own row, and its tags, which are `named`."""
    return digest.seal(graph.id, graph.name, graph.main, graph.origin, state, sorted(named.items()))


@Statement
def _seal(syntax: Syntax) -> sa.ClauseElement:
    return sa.select(t.graphs.c.seal).where(_is_this_graph())


def matches_checksum(reads: Reads, graph: GraphRecord, named: dict[str, int]) -> bool:
    """Whether a live graph's row and its tags, which are `named`, are as gstore wrote them."""
    return reads.rows(_seal, graph=graph.id) == [(row_checksum(graph, t.LIVE, named),)]


def write_state(session: Session, graph: GraphRecord, state: int, named: dict[str, int]) -> None:
    """Set all that the seal covers: the graph's state and its tags."""
    session.write(_delete_tags, graph=graph.id)
    session.insert(t.tags, {"name": list(named), "revision": list(named.values())}, graph=graph.id)
    session.write(_set_state, graph=graph.id, new_state=state, new_seal=row_checksum(graph, state, named))


def refuse_taken_name(reads: Reads, name: str) -> None:
    """Raise if the store has a graph of this name."""
    if find_graph(reads, name):
        advice = Advice(
            "choose another name, or to give that graph a new revision use update() or merge()",
            "choose another name, or to give that graph a new revision use `gstore load --update` or `gstore merge`",
        )
        raise StoreError.of("exists", f"there is already a graph {name!r}", advice=advice)


def insert_graph(session: Session, name: str, origin: str) -> GraphRecord:
    """Insert the row of a graph that has no revision yet, and that of its main body."""
    [graph_id] = session.new_ids(t.graphs, 1)
    [main] = session.new_ids(t.bodies, 1)
    graph = GraphRecord(graph_id, name, main, origin)
    texts = {"name": [name], "origin": [origin], "seal": [row_checksum(graph, t.LIVE, {})]}
    session.insert(t.graphs, texts, id=graph.id, main=graph.main, head=0, state=t.LIVE)
    session.insert(t.bodies, {"name": [MAIN]}, id=graph.main, graph=graph.id)
    return graph


def create_bodies(session: Session, graph: GraphRecord, storage_names: list[str]) -> dict[str, int]:
    ids = session.new_ids(t.bodies, len(storage_names)) if storage_names else []
    session.insert(t.bodies, {"id": ids, "name": storage_names}, graph=graph.id)
    return dict(zip(storage_names, ids, strict=True))


@Statement
def _set_head(syntax: Syntax) -> sa.ClauseElement:
    return sa.update(t.graphs.core).where(_is_this_graph()).values(head=sa.bindparam("number"))


def set_head(session: Session, graph: GraphRecord, number: int) -> None:
    session.write(_set_head, graph=graph.id, number=number)


def append_revision(
    session: Session, graph: GraphRecord, parent: Head, entry: LogEntry, rows: digest.RevisionDigest
) -> Head:
    number = parent.number + 1
    time = max(microseconds(datetime.now(UTC)), parent.time)  # clocks differ between machines, and get set back
    head_digest = rows.finish(parent.digest, number, time, *entry)
    texts = {key: [value] for key, value in entry._asdict().items()}
    texts["digest"] = [head_digest]
    session.insert(t.revisions, texts, graph=graph.id, number=number, time=time)
    set_head(session, graph, number)
    return Head(number, time, head_digest)
