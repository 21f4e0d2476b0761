"""Reading what changed between two revisions, and the history of one node, from each row's `since` and `until`."""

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
_NODES_AND_EDGES = (t.nodes, *t.EDGE_TABLES)
_ALL_ROWS = 2**31 - 1
_VERSIONS_PER_PAGE = 200


class RowVersion(NamedTuple, Generic[R]):
    """One version of a row, with the revisions that opened and closed it."""

    since: int
    until: int  # 0 while it is live
    row: R


class StoredPart(NamedTuple):
    """A part's key, and the digest of its blob."""

    key: str
    blob: str


def _content(table: Table) -> list[Expression]:
    """Return the columns that make a `StoredPart`, a `NodeRow` or an `Edge` from a row of the table."""
    if table is t.parts:
        return [table.c.key, table.c.blob]
    return selects.node_columns() if table is t.nodes else selects.edge_columns(table)


def _opened_within(table: Table) -> list[Expression]:
    """Return the conditions that a row was opened after the revision `after`, and by `upto`.

    The last condition matches the partial index, which leaves out the rows of a load.
    """
    return [table.c.since > sa.bindparam("after"), table.c.since <= sa.bindparam("upto"), table.c.since != const(1)]


def _closed_within(table: Table) -> list[Expression]:
    """Return the conditions that a row was closed after the revision `after`, and by `upto`."""
    return [table.c.until > sa.bindparam("after"), table.c.until <= sa.bindparam("upto")]


def live_only_at_start(table: Table) -> list[Expression]:
    """Return the conditions that a row is live at the revision `after`, but not at the later `upto`."""
    return [*_closed_within(table), table.c.since <= sa.bindparam("after")]


def live_only_at_end(table: Table) -> list[Expression]:
    """Return the conditions that a row is live at the revision `upto`, but not at the earlier `after`."""
    return [*_opened_within(table), ~table.c.until.between(const(1), sa.bindparam("upto"))]


@Statement
def _net_changes(syntax: Syntax, table: Table) -> sa.ClauseElement:
    """Select the rows that are live at only one end of a range of revisions.

    The first column is 0 for an old row, and 1 for a new one.
    """
    in_bodies = syntax.among(table.c.body, "bodies")
    old = sa.select(const(0), table.c.body, *_content(table))
    new = sa.select(const(1), table.c.body, *_content(table))
    return sa.union_all(
        old.where(in_bodies, *live_only_at_start(table)), new.where(in_bodies, *live_only_at_end(table))
    )


def between(reads: Reads, bodies: Mapping[str, int], start: int, end: int) -> Delta:
    """Return the delta that turns revision `start` into `end`, either of which may be the later.

    References are left out.
    """
    names = {number: name for name, number in bodies.items()}

    def changed_rows(table: Table, body_ids: list[int]) -> list[Row]:
        """Return a table's rows that differ between the two revisions, the earlier revision's first."""
        rows = reads.rows(_net_changes(table), bodies=body_ids, after=min(start, end), upto=max(start, end))
        return sorted(rows, key=itemgetter(0))  # the old ones first

    delta = Delta()
    for is_new, body, *values in changed_rows(t.nodes, list(names)):
        node = NodeRow(*values)
        _put(delta.bodies[names[body]].nodes, node.id, node, is_new)
    for table in t.EDGE_TABLES:
        for is_new, body, *values in changed_rows(table, list(names)):
            edge = Edge(*values)
            _put(delta.bodies[names[body]].edges, edge.key, edge, is_new)
    if MAIN in bodies:
        for is_new, _, key, blob in changed_rows(t.parts, [bodies[MAIN]]):
            _put(delta.parts, key, blob, is_new)
    return delta if start <= end else delta.inverted()


@Statement
def _counts(syntax: Syntax) -> sa.ClauseElement:
    """Count a body's nodes and edges that were opened or closed in a range of revisions, in rows to be summed."""
    arms = []
    for table in _NODES_AND_EDGES:
        count = sa.select(sa.func.count()).select_from(table.core).where(selects.in_body(table))
        arms += [count.where(*_opened_within(table)), count.where(*_closed_within(table))]
    return sa.union_all(*arms)


def count_between(reads: Reads, body: int, start: int, end: int) -> int:
    """Return how many rows of a body were opened or closed between two revisions, which may come in either order."""
    return sum(count for (count,) in reads.rows(_counts, body=body, after=min(start, end), upto=max(start, end)))


def _put(changes: Changes[K, R], key: K, row: R, is_new: bool) -> None:
    """Record a row in `changes`, as opened if it is new and as closed otherwise."""
    if is_new:
        changes.put(key, None, row)
    else:
        changes.put(key, row, None)


def _node_id(table: Table) -> Expression:
    """Return the column with the id of the node that a row belongs to. An edge belongs to its consumer."""
    return table.c.id if table is t.nodes else table.c.dst


@Statement
def _change_revisions(syntax: Syntax) -> sa.ClauseElement:
    """Select a node's id and a revision, for each node row or edge that was opened or closed in a range."""
    arms = []
    for table in _NODES_AND_EDGES:
        opened = sa.select(_node_id(table), table.c.since).where(selects.in_body(table), *_opened_within(table))
        closed = sa.select(_node_id(table), table.c.until).where(selects.in_body(table), *_closed_within(table))
        arms += [opened, closed]
    return sa.union_all(*arms)


def touches(reads: Reads, body: int, after: int, upto: int) -> set[tuple[int, int]]:
    """Return a node's id and a revision for each change to a node or its inputs after `after`, and up to `upto`."""
    return {(node, number) for node, number in reads.rows(_change_revisions, body=body, after=after, upto=upto)}


def last_touched(reads: Reads, body: int, after: int, upto: int) -> dict[int, int]:
    """Return the last revision after `after`, and up to `upto`, that changed each node or its inputs, by node id."""
    return dict(sorted(touches(reads, body, after, upto)))


@Statement
def _nodes_ever_named(syntax: Syntax) -> sa.ClauseElement:
    """Select the id of each node that had one of `names` in any revision."""
    arms = []
    for condition, by_key in selects.searches_by_name(syntax, selects.has_wanted_name(syntax)):
        ids = sa.select(t.nodes.c.id).distinct().where(selects.in_body(t.nodes), condition)
        arms += [ids.where(selects.is_live(t.nodes)), ids.where(selects.is_closed(t.nodes))] if by_key else [ids]
    return sa.union(*arms)


def nodes_ever_named(reads: Reads, body: int, name: str) -> list[int]:
    """Return the id of every node that ever had this name."""
    if limits.text_problem(name):
        return []
    return [number for (number,) in reads.rows(_nodes_ever_named, body=body, names=[name])]


@Statement
def _live_since(syntax: Syntax) -> sa.ClauseElement:
    """Select the revisions that opened a node's live row and its live inputs."""
    arms = []
    for table in _NODES_AND_EDGES:
        is_of_node = _node_id(table) == sa.bindparam("node")
        arms.append(sa.select(table.c.since).where(selects.in_body(table), selects.is_live(table), is_of_node))
    return sa.union_all(*arms)


@Statement
def _last_closed(syntax: Syntax, table: Table) -> sa.ClauseElement:
    """Select `since` and `until` of a node's `most` last closed rows in a table, latest first."""
    closed = sa.select(table.c.since, table.c.until).where(selects.in_body(table), selects.is_closed(table))
    latest_first = closed.where(_node_id(table) == sa.bindparam("node")).order_by(table.c.until.desc())
    return latest_first.limit(sa.bindparam("most")).offset(const(0))


def revisions_of(reads: Reads, body: int, node: int, head: int, wanted: int | None) -> set[int]:
    """Return the revisions up to `head` that changed a node or its inputs: all, or at least the last `wanted`."""
    live = {since for (since,) in reads.rows(_live_since, body=body, node=node)}
    most = _ALL_ROWS if wanted is None else min(wanted + 1, _ALL_ROWS)
    while True:
        pages = [reads.rows(_last_closed(table), body=body, node=node, most=most) for table in _NODES_AND_EDGES]
        # A full page may leave out rows that were closed before its last one, so older revisions may be missing.
        last_rows = [page[-1] for page in pages if len(page) == most]
        known_from = max((until for _, until in last_rows), default=0)
        numbers = live.union(*(row for page in pages for row in page))
        known = {number for number in numbers if known_from <= number <= head}
        if not known_from or len(known) >= (wanted or 0):
            return known
        most = min(most * 4, _ALL_ROWS)  # one revision can close many inputs


@Statement
def _earlier_nodes(syntax: Syntax) -> sa.ClauseElement:
    """Select at most `most` versions of a node that were closed by the revision `upto`, latest first."""
    node = t.nodes.c
    versions = sa.select(node.since, node.until, *selects.node_columns())
    closed = versions.where(selects.in_body(t.nodes), selects.is_closed(t.nodes))
    earlier = closed.where(node.id == sa.bindparam("node"), node.until <= sa.bindparam("upto"))
    latest_first = earlier.order_by(node.until.desc())
    return latest_first.limit(sa.bindparam("most")).offset(const(0))


def versions_before(reads: Reads, body: int, node: int, revision: int) -> Iterator[RowVersion[NodeRow]]:
    """Yield the versions of a node that were closed at or before a revision, latest first, reading a page at a time."""
    while revision > 1:
        rows = reads.rows(_earlier_nodes, body=body, node=node, upto=revision, most=_VERSIONS_PER_PAGE)
        yield from (RowVersion(since, until, NodeRow(*values)) for since, until, *values in rows)
        if len(rows) < _VERSIONS_PER_PAGE:
            return
        revision, *_ = rows[-1]


@Statement
def _nodes_since(syntax: Syntax) -> sa.ClauseElement:
    """Select the nodes in `ids` at a revision, each after the revision that opened its row."""
    return _rows_with_since(syntax, t.nodes)


@Statement
def _inputs_since(syntax: Syntax) -> sa.ClauseElement:
    """Select the inputs of the nodes in `ids` at a revision, each after the revision that opened it."""
    arms = [arm for table in t.EDGE_TABLES for arm in _rows_with_since(syntax, table).selects]
    return sa.union_all(*arms)


def _rows_with_since(syntax: Syntax, table: Table) -> sa.CompoundSelect[Any]:
    """Return a query for `since` and the content of the rows that the nodes in `ids` have at a revision."""
    query = sa.select(table.c.since, *_content(table)).where(syntax.among(_node_id(table), "ids"))
    return selects.at_revision(table, query, by_key=True)


def nodes_since(reads: Reads, body: int, ids: list[int], revision: int) -> Iterator[tuple[NodeRow, int]]:
    """Yield the row that each of these nodes has in `revision`, with the revision that opened it."""
    for since, *values in reads.rows(_nodes_since, body=body, ids=ids, revision=revision):
        yield NodeRow(*values), since


def inputs_since(reads: Reads, body: int, ids: list[int], revision: int) -> Iterator[tuple[Edge, int]]:
    """Yield each input that these nodes have in `revision`, with the revision that opened it."""
    for since, *values in reads.rows(_inputs_since, body=body, ids=ids, revision=revision):
        yield Edge(*values), since


@Statement
def _part_changes(syntax: Syntax) -> sa.ClauseElement:
    """Select a revision and a key, for each part that was opened or closed in a range of revisions."""
    opened = sa.select(t.parts.c.since, t.parts.c.key).where(selects.in_body(t.parts), *_opened_within(t.parts))
    closed = sa.select(t.parts.c.until, t.parts.c.key).where(selects.in_body(t.parts), *_closed_within(t.parts))
    return sa.union_all(opened, closed)


def changed_parts(reads: Reads, main: int, after: int, upto: int) -> dict[int, set[str]]:
    """Return the keys of the parts that each revision after `after`, and up to `upto`, has changed."""
    found: dict[int, set[str]] = {}
    for number, key in reads.rows(_part_changes, body=main, after=after, upto=upto):
        found.setdefault(number, set()).add(key)
    return found


@Statement
def _part_versions(syntax: Syntax) -> sa.ClauseElement:
    """Select `since`, `until`, the key and the blob of every version of a graph's parts."""
    query = sa.select(t.parts.c.since, t.parts.c.until, *_content(t.parts)).where(selects.in_body(t.parts))
    return sa.union_all(query.where(selects.is_live(t.parts)), query.where(selects.is_closed(t.parts)))


def part_versions(reads: Reads, main: int) -> list[RowVersion[StoredPart]]:
    """Return every version of every part of a graph, newest first. `main` is the id of its main body."""
    rows = sorted(reads.rows(_part_versions, body=main), reverse=True)
    return [RowVersion(since, until, StoredPart(*values)) for since, until, *values in rows]
