"""What changed between two revisions, and what ever happened to one node. The intervals on the rows say it all."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping
from operator import itemgetter
from typing import Any, Generic, NamedTuple, TypeVar

from gstore.core import limits
from gstore.core.delta import Changes, Delta
from gstore.core.rows import MAIN, Edge, NodeRow
from gstore.sql import tables as t
from gstore.sql.lazy import sa
from gstore.sql.read import selects
from gstore.sql.session import Reads, Row
from gstore.sql.statements import Expression, Statement, Syntax, const
from gstore.sql.tables import Table

K = TypeVar("K", bound=Hashable)
R = TypeVar("R")
_EDGE_TABLES = (t.regular_edges, t.control_edges)
_ALL_ROWS = 2**31 - 1
_VERSIONS_PER_PAGE = 200


class RowVersion(NamedTuple, Generic[R]):
    since: int
    until: int  # 0 while it is live
    row: R


class StoredPart(NamedTuple):
    key: str
    blob: str


def _content(table: Table) -> list[Expression]:
    if table is t.parts:
        return [table.c.key, table.c.blob]
    return selects.node_columns() if table is t.nodes else selects.edge_columns(table)


def _opened_within(table: Table) -> list[Expression]:
    """The last test matches the partial index, which leaves out the rows of a load."""
    return [table.c.since > sa.bindparam("after"), table.c.since <= sa.bindparam("upto"), table.c.since != const(1)]


def _closed_within(table: Table) -> list[Expression]:
    return [table.c.until > sa.bindparam("after"), table.c.until <= sa.bindparam("upto")]


@Statement
def _net_changes(syntax: Syntax, table: Table) -> sa.ClauseElement:
    """The rows that are live at only one end of a range. The first column is 0 for the old ones, and 1 for the new."""
    in_bodies = syntax.among(table.c.body, "bodies")
    outlives = ~table.c.until.between(const(1), sa.bindparam("upto"))
    old = sa.select(const(0), table.c.body, *_content(table))
    new = sa.select(const(1), table.c.body, *_content(table))
    return sa.union_all(
        old.where(in_bodies, *_closed_within(table), table.c.since <= sa.bindparam("after")),
        new.where(in_bodies, *_opened_within(table), outlives),
    )


def between(reads: Reads, bodies: Mapping[str, int], start: int, end: int) -> Delta:
    """What turns revision `start` into revision `end`, either of which may be the later. References are left out."""
    names = {number: name for name, number in bodies.items()}

    def changed_rows(table: Table, owners: list[int]) -> list[Row]:
        rows = reads.rows(_net_changes(table), bodies=owners, after=min(start, end), upto=max(start, end))
        return sorted(rows, key=itemgetter(0))  # the old ones first

    delta = Delta()
    for is_new, body, *values in changed_rows(t.nodes, list(names)):
        node = NodeRow(*values)
        _put(delta.bodies[names[body]].nodes, node.id, node, is_new)
    for table in _EDGE_TABLES:
        for is_new, body, *values in changed_rows(table, list(names)):
            edge = Edge(*values)
            _put(delta.bodies[names[body]].edges, edge.key, edge, is_new)
    if MAIN in bodies:
        for is_new, _, key, blob in changed_rows(t.parts, [bodies[MAIN]]):
            _put(delta.parts, key, blob, is_new)
    return delta if start <= end else delta.inverted()


@Statement
def _counts(syntax: Syntax) -> sa.ClauseElement:
    arms = []
    for table in (t.nodes, *_EDGE_TABLES):
        count = sa.select(sa.func.count()).select_from(table.core).where(table.c.body == sa.bindparam("body"))
        arms += [count.where(*_opened_within(table)), count.where(*_closed_within(table))]
    return sa.union_all(*arms)


def count_between(reads: Reads, body: int, start: int, end: int) -> int:
    """How many rows of a body were opened or closed between two revisions, either of which may be the later."""
    return sum(count for (count,) in reads.rows(_counts, body=body, after=min(start, end), upto=max(start, end)))


def _put(changes: Changes[K, R], key: K, row: R, is_new: bool) -> None:
    if is_new:
        changes.put(key, None, row)
    else:
        changes.put(key, row, None)


def _owner(table: Table) -> Expression:
    return table.c.id if table is t.nodes else table.c.dst


@Statement
def _touched(syntax: Syntax) -> sa.ClauseElement:
    arms = []
    for table in (t.nodes, *_EDGE_TABLES):
        arms.append(
            sa.select(_owner(table), table.c.since).where(table.c.body == sa.bindparam("body"), *_opened_within(table))
        )
        arms.append(
            sa.select(_owner(table), table.c.until).where(table.c.body == sa.bindparam("body"), *_closed_within(table))
        )
    return sa.union_all(*arms)


def last_touched(reads: Reads, body: int, after: int, upto: int) -> dict[int, int]:
    """For each node that some revision in a range changed, the last such revision."""
    return dict(sorted(reads.rows(_touched, body=body, after=after, upto=upto)))


@Statement
def _holders(syntax: Syntax) -> sa.ClauseElement:
    return (
        sa.select(t.nodes.c.id)
        .distinct()
        .where(t.nodes.c.body == sa.bindparam("body"), selects.is_named(syntax, t.nodes.c.name))
    )


def holders(reads: Reads, body: int, name: str) -> list[int]:
    """Every node that ever had a name."""
    if limits.text_problem(name):
        return []
    return [number for (number,) in reads.rows(_holders, body=body, names=[name])]


@Statement
def _live_since(syntax: Syntax) -> sa.ClauseElement:
    arms = []
    for table in (t.nodes, *_EDGE_TABLES):
        arms.append(
            sa.select(table.c.since).where(
                table.c.body == sa.bindparam("body"), selects.is_live(table), _owner(table) == sa.bindparam("node")
            )
        )
    return sa.union_all(*arms)


@Statement
def _last_closed(syntax: Syntax, table: Table) -> sa.ClauseElement:
    closed = sa.select(table.c.since, table.c.until).where(
        table.c.body == sa.bindparam("body"), selects.is_closed(table)
    )
    latest_first = closed.where(_owner(table) == sa.bindparam("node")).order_by(table.c.until.desc())
    return latest_first.limit(sa.bindparam("most")).offset(const(0))


def revisions_of(reads: Reads, body: int, node: int, head: int, wanted: int | None) -> set[int]:
    """The revisions up to `head` that changed a node or its inputs: all, or at least the last `wanted`."""
    live = {since for (since,) in reads.rows(_live_since, body=body, node=node)}
    most = _ALL_ROWS if wanted is None else min(wanted + 1, _ALL_ROWS)
    while True:
        pages = [reads.rows(_last_closed(table), body=body, node=node, most=most) for table in (t.nodes, *_EDGE_TABLES)]
        known_from = max((page[-1][1] for page in pages if len(page) == most), default=0)
        numbers = live.union(*(row for page in pages for row in page))
        known = {number for number in numbers if known_from <= number <= head}
        if not known_from or len(known) >= (wanted or 0):
            return known
        most = min(most * 4, _ALL_ROWS)  # one revision can close many inputs


@Statement
def _earlier_nodes(syntax: Syntax) -> sa.ClauseElement:
    node = t.nodes.c
    closed = sa.select(node.since, node.until, *selects.node_columns()).where(
        node.body == sa.bindparam("body"), selects.is_closed(t.nodes)
    )
    latest_first = closed.where(node.id == sa.bindparam("node"), node.until <= sa.bindparam("upto")).order_by(
        node.until.desc()
    )
    return latest_first.limit(sa.bindparam("most")).offset(const(0))


def versions_before(reads: Reads, body: int, node: int, revision: int) -> Iterator[RowVersion[NodeRow]]:
    """Those of a node that were closed by a revision or earlier, latest first. They are read as they are asked for."""
    while revision > 1:
        rows = reads.rows(_earlier_nodes, body=body, node=node, upto=revision, most=_VERSIONS_PER_PAGE)
        yield from (RowVersion(since, until, NodeRow(*values)) for since, until, *values in rows)
        if len(rows) < _VERSIONS_PER_PAGE:
            return
        revision, *_ = rows[-1]


@Statement
def _nodes_since(syntax: Syntax) -> sa.ClauseElement:
    return _opened_in(syntax, t.nodes)


@Statement
def _inputs_since(syntax: Syntax) -> sa.ClauseElement:
    return sa.union_all(*(arm for table in _EDGE_TABLES for arm in _opened_in(syntax, table).selects))


def _opened_in(syntax: Syntax, table: Table) -> sa.CompoundSelect[Any]:
    query = sa.select(table.c.since, *_content(table)).where(syntax.among(_owner(table), "ids"))
    return selects.at_revision(table, query, by_key=True)


def nodes_since(reads: Reads, body: int, ids: list[int], revision: int) -> Iterator[tuple[NodeRow, int]]:
    """The row that each of some nodes has in `revision`, with the revision that opened it."""
    for since, *values in reads.rows(_nodes_since, body=body, ids=ids, revision=revision):
        yield NodeRow(*values), since


def inputs_since(reads: Reads, body: int, ids: list[int], revision: int) -> Iterator[tuple[Edge, int]]:
    """The same for each of their inputs."""
    for since, *values in reads.rows(_inputs_since, body=body, ids=ids, revision=revision):
        yield Edge(*values), since


@Statement
def _part_versions(syntax: Syntax) -> sa.ClauseElement:
    query = sa.select(t.parts.c.since, t.parts.c.until, *_content(t.parts)).where(
        t.parts.c.body == sa.bindparam("body")
    )
    return sa.union_all(query.where(selects.is_live(t.parts)), query.where(selects.is_closed(t.parts)))


def part_versions(reads: Reads, main: int) -> list[RowVersion[StoredPart]]:
    """Every version of every part of a graph, newest first."""
    rows = sorted(reads.rows(_part_versions, body=main), reverse=True)
    return [RowVersion(since, until, StoredPart(*values)) for since, until, *values in rows]
