"""Graphs, their logs and their tags."""

from collections.abc import Iterator, Sequence
from datetime import UTC, datetime, timedelta
from typing import Any, NamedTuple

from sqlalchemy import ClauseElement, Select, bindparam, delete, select, update

from gstore import limits
from gstore.core.rows import MAIN
from gstore.errors import not_found
from gstore.formats.paths import refuse_password
from gstore.sql import digest
from gstore.sql.guard import Anchor, dropped, lost_revision
from gstore.sql.session import Reads, Session
from gstore.sql.statements import Statement, Syntax, const
from gstore.sql.tables import LIVE, bodies, graphs, revisions, tags
from gstore.values import Revision

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)
_LOG_PAGE = 200
_is_live = graphs.c.state == const(LIVE)
_this_graph = graphs.c.id == bindparam("graph")


class GraphRecord(NamedTuple):
    id: int
    name: str
    main: int  # the id of its main body
    origin: str  # "name@revision" if it is a fork
    birth: str = ""  # the digest of revision 1, which tells it from a graph that has its id in another history

    def anchor(self, revision: int, digest: str) -> Anchor:
        return Anchor(self.id, self.name, revision, digest)

    @property
    def first(self) -> Anchor:
        return self.anchor(1, self.birth)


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


@Statement
def _graphs(syntax: Syntax, by_name: bool) -> ClauseElement:
    birth = select(revisions.c.digest).where(revisions.c.graph == graphs.c.id, revisions.c.number == const(1))
    query = select(graphs.c.id, graphs.c.name, graphs.c.main, graphs.c.origin, birth.scalar_subquery()).where(_is_live)
    return query.where(graphs.c.name == bindparam("name")) if by_name else query.order_by(graphs.c.name)


def all_graphs(reads: Reads) -> list[GraphRecord]:
    return [GraphRecord(*row) for row in reads.rows(_graphs(False))]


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
def _head(syntax: Syntax) -> ClauseElement:
    number = select(graphs.c.head).where(_this_graph, _is_live).scalar_subquery()
    query = select(revisions.c.number, revisions.c.time, revisions.c.digest)
    return query.where(revisions.c.graph == bindparam("graph"), revisions.c.number == number)


def head(reads: Reads, graph: GraphRecord) -> Head:
    """The newest revision. Raises if the graph was dropped."""
    rows = reads.rows(_head, graph=graph.id)
    if not rows:
        raise dropped(graph.name)
    return Head(*rows[0])


@Statement
def _digest(syntax: Syntax) -> ClauseElement:
    query = select(revisions.c.digest)
    return query.where(revisions.c.graph == bindparam("graph"), revisions.c.number == bindparam("number"))


def digest_of(reads: Reads, graph: GraphRecord, number: int) -> str | None:
    rows = reads.rows(_digest, graph=graph.id, number=number)
    if not rows:
        return None
    [(found,)] = rows
    return str(found)


def anchor_at(reads: Reads, graph: GraphRecord, number: int) -> Anchor:
    """The anchor of a revision that was seen to exist. Raises if it does no longer."""
    found = digest_of(reads, graph, number)
    if found is None:
        raise lost_revision(graph.name, number)
    return graph.anchor(number, found)


@Statement
def _bodies(syntax: Syntax) -> ClauseElement:
    return select(bodies.c.name, bodies.c.id).where(bodies.c.graph == bindparam("graph"))


def body_ids(reads: Reads, graph: GraphRecord) -> dict[str, int]:
    """Every body that ever had a row, by its home: the name that it is stored under."""
    return dict(reads.rows(_bodies, graph=graph.id))


def _log_query() -> Select[Any]:
    log = revisions.c
    query = select(log.number, log.time, log.author, log.message, log.program, log.digest, log.edits)
    return query.where(log.graph == bindparam("graph"))


def _revision(row: Sequence[Any]) -> Revision:
    number, time, *texts = row
    return Revision(number, EPOCH + time * _MICROSECOND, *texts)


@Statement
def _numbered_revisions(syntax: Syntax) -> ClauseElement:
    return _log_query().where(syntax.among(revisions.c.number, "numbers")).order_by(revisions.c.number.desc())


def read_log(reads: Reads, graph: GraphRecord, numbers: list[int] | range, page: int = _LOG_PAGE) -> Iterator[Revision]:
    """The revisions with these numbers, which come newest first. They are read a page at a time."""
    page = min(page, _LOG_PAGE)
    for start in range(0, len(numbers), page):
        rows = reads.rows(_numbered_revisions, graph=graph.id, numbers=list(numbers[start : start + page]))
        if not rows:
            head(reads, graph)  # raises if that is because the graph was dropped
        yield from map(_revision, rows)


@Statement
def _tombstones(syntax: Syntax) -> ClauseElement:
    columns = (graphs.c.name, *_log_query().selected_columns)
    return select(*columns).where(~_is_live, revisions.c.graph == graphs.c.id).order_by(revisions.c.time.desc())


def dropped_graphs(reads: Reads) -> list[tuple[str, Revision]]:
    return [(name, _revision(entry)) for name, *entry in reads.rows(_tombstones)]


@Statement
def _revision_at(syntax: Syntax) -> ClauseElement:
    query = select(revisions.c.number).where(
        revisions.c.graph == bindparam("graph"), revisions.c.time <= bindparam("time")
    )
    return query.order_by(revisions.c.time.desc(), revisions.c.number.desc()).limit(const(1)).offset(const(0))


def revision_at(reads: Reads, graph: GraphRecord, time: int) -> int:
    """The revision that was the head at a time, or 0 if there was none yet."""
    rows = reads.rows(_revision_at, graph=graph.id, time=time)
    if not rows:
        return 0
    [(number,)] = rows
    return int(number)


@Statement
def _tags(syntax: Syntax) -> ClauseElement:
    return select(tags.c.name, tags.c.revision).where(tags.c.graph == bindparam("graph")).order_by(tags.c.name)


def read_tags(reads: Reads, graph: GraphRecord) -> dict[str, int]:
    return dict(reads.rows(_tags, graph=graph.id))


@Statement
def _delete_tags(syntax: Syntax) -> ClauseElement:
    return delete(tags).where(tags.c.graph == bindparam("graph"))


@Statement
def _set_state(syntax: Syntax) -> ClauseElement:
    return update(graphs).where(_this_graph).values(state=bindparam("new_state"), seal=bindparam("new_seal"))


def seal(graph: GraphRecord, state: int, named: dict[str, int]) -> str:
    """A hash of what no revision covers: the graph's own row, and its tags, which are `named`."""
    return digest.seal(graph.id, graph.name, graph.main, graph.origin, state, sorted(named.items()))


def write_state(session: Session, graph: GraphRecord, state: int, named: dict[str, int]) -> None:
    """Set all that the seal covers: the graph's state and its tags."""
    session.write(_delete_tags, graph=graph.id)
    session.insert(tags, {"name": list(named), "revision": list(named.values())}, graph=graph.id)
    session.write(_set_state, graph=graph.id, new_state=state, new_seal=seal(graph, state, named))


def create_graph(session: Session, name: str, origin: str) -> GraphRecord:
    [graph_id] = session.new_ids(graphs, 1)
    [main] = session.new_ids(bodies, 1)
    graph = GraphRecord(graph_id, name, main, origin)
    texts = {"name": [name], "origin": [origin], "seal": [seal(graph, LIVE, {})]}
    session.insert(graphs, texts, id=graph.id, main=graph.main, head=0, state=LIVE)
    session.insert(bodies, {"name": [MAIN]}, id=graph.main, graph=graph.id)
    return graph


def create_body(session: Session, graph: GraphRecord, home: str) -> int:
    [body] = session.new_ids(bodies, 1)
    session.insert(bodies, {"name": [home]}, id=body, graph=graph.id)
    return body


@Statement
def _set_head(syntax: Syntax) -> ClauseElement:
    return update(graphs).where(_this_graph).values(head=bindparam("number"))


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
    session.insert(revisions, texts, graph=graph.id, number=number, time=time)
    set_head(session, graph, number)
    return Head(number, time, head_digest)
