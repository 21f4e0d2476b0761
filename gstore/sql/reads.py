"""Reading one committed revision. It needs no lock and no open transaction, because it never changes."""

from collections.abc import Collection, Hashable, Iterator, Mapping
from functools import cached_property
from itertools import starmap
from typing import Any

from sqlalchemy import ClauseElement, Table, bindparam, func, null, select, union_all

from gstore import limits
from gstore.core.columns import Columns
from gstore.core.reader import BodyReader, GraphReader
from gstore.core.rows import MAIN, Around, Delta, Edge, NodeRow, Reference
from gstore.errors import StoreError
from gstore.sql import bulk, catalog, changes, shared
from gstore.sql import tables as t
from gstore.sql.cache import CacheKey
from gstore.sql.catalog import GraphRecord
from gstore.sql.database import Anchor, AnchoredReads, Database
from gstore.sql.selects import (
    BODY,
    REVISION,
    at_revision,
    edge_columns,
    edge_table,
    has_text,
    is_closed,
    is_live,
    is_named,
    name_id,
    node_columns,
    text_of,
)
from gstore.sql.session import Reads, Row, Session
from gstore.sql.statements import Expression, Statement, Syntax, const
from gstore.tf.ops.registry import CustomOps
from gstore.tf.state import Identity, State

_NO_BODY = -1  # the id of a function that has no rows yet
_LAST_CHARACTER = chr(0x10FFFF)
_SURROGATES = range(0xD800, 0xE000)
_FEW_EDGES = 40
_NAMES_WORTH_A_SCAN = 50_000
_PATCH_REVISIONS = 2000  # further from a cached table than this, reading afresh is likely quicker


@Statement
def _nodes(syntax: Syntax, by: str) -> ClauseElement:
    n, name = t.nodes.c, t.names.c.name
    if by in ("range", "open range"):
        scope = select(t.names.c.id).where(t.names.c.body == BODY, name >= bindparam("low"))
        if by == "range":
            scope = scope.where(name < bindparam("high"))
        test = syntax.within(n.name, scope.order_by(name).limit(bindparam("most")).offset(const(0)))
    elif by == "op":
        test = has_text(syntax, n.op, t.labels, lambda label: syntax.among(label, "ops"))
    else:
        test = is_named(syntax, n.name) if by == "name" else syntax.among(n.id, "ids")
    return at_revision(t.nodes, select(*node_columns()).where(test))


@Statement
def _fanins(syntax: Syntax, control: bool) -> ClauseElement:
    table = edge_table(control)
    return at_revision(table, select(*edge_columns(table)).where(syntax.among(table.c.dst, "ids")))


def _consumer_name(table: Table) -> Expression:
    n = t.nodes.c
    version = select(n.name).where(n.body == BODY, n.id == table.c.dst).correlate(table)
    # An edge's consumer exists at the revision, so it is the live version or else the first one closed after it.
    live = version.where(is_live(t.nodes), n.since <= REVISION)
    closed = version.where(n.until > REVISION, is_closed(t.nodes)).order_by(n.until).limit(const(1)).offset(const(0))
    return text_of(t.names, func.coalesce(live.scalar_subquery(), closed.scalar_subquery()), BODY)


@Statement
def _fanouts(syntax: Syntax, control: bool) -> ClauseElement:
    table = edge_table(control)
    return at_revision(table, select(*edge_columns(table), _consumer_name(table)).where(is_named(syntax, table.c.src)))


@Statement
def _around(syntax: Syntax) -> ClauseElement:
    arms = []
    for table in (t.regular_edges, t.control_edges):
        inward = select(*edge_columns(table), null()).where(table.c.dst == bindparam("node"))
        outward = select(*edge_columns(table), _consumer_name(table)).where(table.c.src == name_id("name"))
        arms += [*at_revision(table, outward).selects, *at_revision(table, inward).selects]
    return union_all(*arms).limit(const(_FEW_EDGES + 1)).offset(const(0))


@Statement
def _between(syntax: Syntax) -> ClauseElement:
    arms = []
    for table in (t.regular_edges, t.control_edges):
        query = select(*edge_columns(table)).where(table.c.src == name_id("src"), table.c.dst == bindparam("dst"))
        arms += at_revision(table, query).selects
    return union_all(*arms)


@Statement
def _references(syntax: Syntax, by_name: bool) -> ClauseElement:
    r = t.name_references.c
    query = select(text_of(t.names, r.name, r.body), r.holder, r.part)
    return at_revision(t.name_references, query.where(is_named(syntax, r.name)) if by_name else query)


@Statement
def _count(syntax: Syntax) -> ClauseElement:
    return at_revision(t.nodes, select(func.count()).select_from(t.nodes))


@Statement
def _last_ids(syntax: Syntax) -> ClauseElement:
    last = select(func.max(t.nodes.c.id)).where(t.nodes.c.body == BODY)
    return union_all(last.where(is_live(t.nodes)), last.where(is_closed(t.nodes)))


@Statement
def _last_control(syntax: Syntax) -> ClauseElement:
    e = t.control_edges.c
    return select(func.max(e.pos)).where(e.body == BODY, is_live(t.control_edges), e.dst == bindparam("dst"))


@Statement
def _parts(syntax: Syntax) -> ClauseElement:
    return at_revision(t.parts, select(t.parts.c.key, t.parts.c.blob))


def graph_key(database: Database, graph: GraphRecord) -> Hashable:
    """Equal for two handles of one graph."""
    return database.key, graph.id, graph.birth


class RevisionReader(GraphReader):
    def __init__(self, database: Database, graph: GraphRecord, anchor: Anchor, session: Session | None = None) -> None:
        """With the `session` of an open transaction, that is used in place of a borrowed connection."""
        super().__init__()
        self.database = database
        self.graph = graph
        self.anchor = anchor
        self.revision = anchor.revision
        self.session = session
        self.reads: Reads = session or AnchoredReads(database, anchor)
        self._readers: dict[str, _BodyReader] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return RevisionReader, (self.database, self.graph, self.anchor)

    def at(self, revision: int) -> "RevisionReader":
        anchor = catalog.anchor_at(self.reads, self.graph, revision)
        return RevisionReader(self.database, self.graph, anchor, self.session)

    def state(self, custom_ops: CustomOps) -> State:
        identity = Identity(graph_key(self.database, self.graph), self.graph.name, self.revision, self.anchor.digest)
        return State(self, custom_ops, identity)

    def check_alive(self) -> None:
        """Raise if the store no longer has this revision. Under a transaction's lock, it cannot go."""
        if self.session is None:
            self.database.check(self.anchor)

    def rows(self, statement: Statement, body: int, **parameters: Any) -> list[Row]:
        """A dropped graph has no rows, which must not pass for an answer."""
        rows = self.reads.rows(statement, body=body, revision=self.revision, **parameters)
        if not rows:
            self.check_alive()
        return rows

    @cached_property
    def body_ids(self) -> dict[str, int]:
        return catalog.body_ids(self.reads, self.graph)

    def body_id(self, name: str) -> int:
        return self.graph.main if name == MAIN else self.body_ids.get(name, _NO_BODY)

    def body(self, name: str) -> BodyReader:
        if name not in self._readers:
            self._readers[name] = _BodyReader(self, name, self.body_id(name))
        return self._readers[name]

    @cached_property
    def _parts(self) -> dict[str, str]:
        return dict(self.rows(_parts, self.graph.main))

    def parts(self) -> Mapping[str, str]:
        return self._parts

    def chunks(self, digest: str) -> Iterator[bytes]:
        try:
            yield from shared.read_chunks(self.reads, digest)
        except StoreError:
            self.check_alive()
            raise


def _storable(names: Collection[str]) -> list[str]:
    """Text that no engine can store names no node, and must not reach a driver."""
    return [name for name in names if not limits.text_problem(name)]


def _first_text_after(prefix: str) -> str | None:
    """The least text that sorts after all that start with `prefix`, if there is one.

    >>> _first_text_after("scope/"), _first_text_after("")
    ('scope0', None)
    """
    stem = prefix.rstrip(_LAST_CHARACTER)
    if not stem:
        return None
    successor = ord(stem[-1]) + 1
    return stem[:-1] + chr(_SURROGATES.stop if successor in _SURROGATES else successor)


class _BodyReader(BodyReader):
    def __init__(self, graph: RevisionReader, name: str, body: int) -> None:
        self._graph, self.name, self._body = graph, name, body
        self._count: int | None = None

    def _rows(self, statement: Statement, **parameters: Any) -> list[Row]:
        if [] in parameters.values():
            return []
        return self._graph.rows(statement, self._body, **parameters)

    def named(self, names: Collection[str]) -> list[NodeRow]:
        return list(starmap(NodeRow, self._rows(_nodes("name"), names=_storable(names))))

    def numbered(self, ids: Collection[int]) -> list[NodeRow]:
        return list(starmap(NodeRow, self._rows(_nodes("id"), ids=list(ids))))

    def search(self, prefix: str, ops: Collection[str] | None = None, limit: int | None = None) -> list[NodeRow]:
        if limits.text_problem(prefix):
            return []
        if ops is not None and not prefix:
            return list(starmap(NodeRow, self._rows(_nodes("op"), ops=_storable(ops))))
        high = _first_text_after(prefix)
        statement = _nodes("open range" if high is None else "range")
        rows = self._rows(statement, low=prefix, high=high, most=limit or 2**31 - 1)
        return [row for row in starmap(NodeRow, rows) if ops is None or row.op in ops]

    def fanins(self, ids: Collection[int], control: bool) -> list[Edge]:
        return list(starmap(Edge, self._rows(_fanins(control), ids=list(ids))))

    def fanouts(self, names: Collection[str], control: bool) -> list[tuple[Edge, str]]:
        return [(Edge(*row[:5]), row[5]) for row in self._rows(_fanouts(control), names=list(names))]

    def around(self, node: NodeRow) -> Around | None:
        rows = self._rows(_around, node=node.id, name=node.name)
        if len(rows) > _FEW_EDGES:
            return None
        fanouts = [(Edge(*row[:5]), row[5]) for row in rows if row[5] is not None]
        return [Edge(*row[:5]) for row in rows if row[5] is None], fanouts

    def between(self, src: str, dst: int) -> list[Edge]:
        return list(starmap(Edge, self._rows(_between, src=src, dst=dst))) if _storable([src]) else []

    def references(self, names: Collection[str]) -> list[Reference]:
        if len(names) > _NAMES_WORTH_A_SCAN:
            wanted = set(names)
            return [Reference(*row) for row in self._rows(_references(False)) if row[0] in wanted]
        return list(starmap(Reference, self._rows(_references(True), names=list(names))))

    def count(self) -> int:
        if self._count is None:
            count = sum(number for (number,) in self._rows(_count))
            self._graph.check_alive()
            self._count = count
        else:
            self._graph.check_alive()
        return self._count

    def next_id(self) -> int:
        return max((last + 1 for (last,) in self._rows(_last_ids) if last is not None), default=0)

    def next_control_position(self, node: int) -> int:
        [(last,)] = self._rows(_last_control, dst=node)
        return 0 if last is None else int(last) + 1

    def columns(self) -> Columns:
        graph = self._graph
        key = CacheKey(self._body, graph.revision, graph.anchor.digest)
        table = graph.database.cache.get(key)
        if table is None:
            table = self._patch_cached_table(key)
            if table is None:
                table = self._read_table()
            graph.database.cache.put(key, table)
        else:
            graph.check_alive()
        self._count = len(table)
        return table

    def _patch_cached_table(self, wanted: CacheKey) -> Columns | None:
        """None unless a revision nearby is cached, and is of this history."""
        graph = self._graph
        key = graph.database.cache.nearest(wanted)
        if key is None or abs(key.revision - wanted.revision) > _PATCH_REVISIONS:
            return None
        cached = graph.database.cache.get(key)
        if cached is None or catalog.digest_of(graph.reads, graph.graph, key.revision) != key.digest:
            return None
        nearby = RevisionReader(
            graph.database, graph.graph, graph.graph.anchor(key.revision, key.digest), graph.session
        )
        delta = delta_between(nearby, graph, {self.name: self._body})
        return cached.patched(delta.bodies[self.name], graph.order(self.name))

    def _read_table(self) -> Columns:
        graph = self._graph
        size = 0 if graph.session else self.next_id()  # a transaction has one connection, so no threads
        return bulk.read_table(graph.reads, graph.graph, self._body, graph.revision, graph.order(self.name), size)


def delta_between(start: RevisionReader, end: RevisionReader, bodies: Mapping[str, int] | None = None) -> Delta:
    """What turns one revision of a graph into another, in some bodies or in all. Either may be the later."""
    earlier, later = sorted((start, end), key=lambda reader: reader.revision)
    delta = changes.between(later.reads, bodies or later.body_ids, start.revision, end.revision)
    earlier.check_alive()  # it may be of a history that was lost, or the graph may have been dropped meanwhile
    return delta
