"""What changed between two revisions, and what ever happened to one node. The intervals on the rows say it all."""

from collections.abc import Mapping
from typing import Any, Generic, NamedTuple, TypeVar

from sqlalchemy import ClauseElement, Table, bindparam, select, union_all

from gstore import limits
from gstore.core.rows import MAIN, Delta, Edge, NodeRow
from gstore.sql import tables as t
from gstore.sql.selects import BODY, edge_columns, is_closed, is_live, is_named, node_columns
from gstore.sql.session import Reads
from gstore.sql.statements import Expression, Statement, Syntax, const

R = TypeVar("R")
_EDGE_TABLES = (t.regular_edges, t.control_edges)
_AFTER: Expression = bindparam("after")
_UPTO: Expression = bindparam("upto")


class Version(NamedTuple, Generic[R]):
    since: int
    until: int  # 0 while it is live
    row: R


def _content(table: Table) -> list[Expression]:
    if table is t.parts:
        return [table.c.key, table.c.blob]
    return node_columns() if table is t.nodes else edge_columns(table)


def _opened_within(table: Table) -> list[Expression]:
    return [table.c.since > _AFTER, table.c.since <= _UPTO, table.c.since != const(1)]


def _closed_within(table: Table) -> list[Expression]:
    return [table.c.until > _AFTER, table.c.until <= _UPTO]


@Statement
def _net_changes(syntax: Syntax, table: Table) -> ClauseElement:
    def arm(is_new: int, *tests: Expression) -> Any:
        return select(const(is_new), table.c.body, *_content(table)).where(syntax.among(table.c.body, "bodies"), *tests)

    outlives = ~table.c.until.between(const(1), _UPTO)
    return union_all(arm(0, *_closed_within(table), table.c.since <= _AFTER), arm(1, *_opened_within(table), outlives))


def between(reads: Reads, bodies: Mapping[str, int], start: int, end: int) -> Delta:
    """What turns revision `start` into revision `end`, either of which may be the later. References are left out."""
    delta, names = Delta(), {number: name for name, number in bodies.items()}
    for table in (t.nodes, *_EDGE_TABLES, t.parts):
        owners = [bodies[MAIN]] if table is t.parts and MAIN in bodies else list(names)
        rows = reads.rows(_net_changes(table), bodies=owners, after=min(start, end), upto=max(start, end))
        for is_new, body, *values in sorted(rows, key=lambda row: row[0]):
            changes: Any
            if table is t.parts:
                changes, key, row = delta.parts, values[0], values[1]
            elif table is t.nodes:
                changes, key, row = delta.bodies[names[body]].nodes, values[0], NodeRow(*values)
            else:
                row = Edge(*values)
                changes, key = delta.bodies[names[body]].edges, row.key
            changes.put(key, *((None, row) if is_new else (row, None)))
    return delta if start <= end else delta.inverted()


def _owner(table: Table) -> Expression:
    return table.c.id if table is t.nodes else table.c.dst


@Statement
def _touched(syntax: Syntax) -> ClauseElement:
    arms = []
    for table in (t.nodes, *_EDGE_TABLES):
        arms.append(select(_owner(table), table.c.since).where(table.c.body == BODY, *_opened_within(table)))
        arms.append(select(_owner(table), table.c.until).where(table.c.body == BODY, *_closed_within(table)))
    return union_all(*arms)


def last_touched(reads: Reads, body: int, after: int, upto: int) -> dict[int, int]:
    """For each node that some revision in a range changed, the last such revision."""
    return dict(sorted(reads.rows(_touched, body=body, after=after, upto=upto)))


@Statement
def _holders(syntax: Syntax) -> ClauseElement:
    return select(t.nodes.c.id).distinct().where(t.nodes.c.body == BODY, is_named(syntax, t.nodes.c.name))


def holders(reads: Reads, body: int, name: str) -> list[int]:
    """Every node that ever had a name."""
    return [] if limits.text_problem(name) else [number for (number,) in reads.rows(_holders, body=body, names=[name])]


@Statement
def _versions(syntax: Syntax, table: Table) -> ClauseElement:
    query = select(table.c.since, table.c.until, *_content(table))
    query = query.where(table.c.body == BODY, syntax.among(_owner(table), "ids"))
    return union_all(query.where(is_live(table)), query.where(is_closed(table)))


def node_versions(reads: Reads, body: int, ids: list[int]) -> list[Version[NodeRow]]:
    return [Version(row[0], row[1], NodeRow(*row[2:])) for row in reads.rows(_versions(t.nodes), body=body, ids=ids)]


def input_versions(reads: Reads, body: int, ids: list[int]) -> list[Version[Edge]]:
    rows = [row for table in _EDGE_TABLES for row in reads.rows(_versions(table), body=body, ids=ids)]
    return [Version(row[0], row[1], Edge(*row[2:])) for row in rows]
