"""Pieces that the reading statements share. Names are fetched by scalar subqueries, which leave a planner no choice."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from gstore.core.inputs import CONTROL
from gstore.sql import tables as t
from gstore.sql.lazy import sa
from gstore.sql.statements import Expression, Syntax, const
from gstore.sql.tables import Table


def is_live(table: Table) -> Expression:
    return table.c.until == const(0)


def is_closed(table: Table) -> Expression:
    return table.c.until != const(0)


def at_revision(table: Table, query: sa.Select[Any], by_key: bool = False) -> sa.CompoundSelect[Any]:
    return lasting(table, query.where(table.c.body == sa.bindparam("body")), by_key)


def lasting(table: Table, query: sa.Select[Any], by_key: bool = False) -> sa.CompoundSelect[Any]:
    """The rows that are still live, and those closed since. One statement, as a commit moves rows between the two.

    Only a query `by_key` may use the index of closed rows. PostgreSQL takes that to be empty, and would scan it.
    """
    query = query.where(table.c.since <= sa.bindparam("revision"))
    closed = query.where(table.c.until > sa.bindparam("revision"))
    return sa.union_all(query.where(is_live(table)), closed.where(is_closed(table)) if by_key else closed)


def text_of(table: Table, number: Expression, body: Expression) -> Expression:
    """A name or label by its id."""
    alias = table.core.alias()
    return sa.select(alias.c[t.TEXT[table]]).where(alias.c.body == body, alias.c.id == number).scalar_subquery()


def has_text(syntax: Syntax, column: Expression, table: Table, test: Callable[[Expression], Expression]) -> Expression:
    """`column` holds the id of a name or label that passes `test`."""
    return syntax.within(
        column, sa.select(table.c.id).where(table.c.body == sa.bindparam("body"), test(table.c[t.TEXT[table]]))
    )


def name_id(parameter: str) -> Expression:
    names = t.names.c
    return (
        sa.select(names.id)
        .where(names.body == sa.bindparam("body"), names.name == sa.bindparam(parameter))
        .scalar_subquery()
    )


def is_named(syntax: Syntax, column: Expression) -> Expression:
    """`column` holds the id of one of the parameter `names`."""
    if syntax.single:
        return column == name_id("names")
    return has_text(syntax, column, t.names, lambda name: syntax.among(name, "names"))


def node_columns(nodes: Table | sa.FromClause = t.nodes) -> list[Expression]:
    """As in NodeRow."""
    node = nodes.c
    name = text_of(t.names, node.name, node.body)
    op = text_of(t.labels, node.op, node.body)
    device = text_of(t.labels, node.device, node.body)
    attrs = sa.select(t.attr_sets.c.data).where(t.attr_sets.c.id == node.attrs).scalar_subquery()
    return [node.id, name, op, device, attrs, node.stand_in]


def stored_edge_columns(table: Table) -> list[Expression]:
    """As in Edge, but with the id of the source's name. The column `port` holds the output index."""
    edge = table.c
    if table is t.control_edges:
        return [edge.dst, edge.pos, edge.src, const(CONTROL), sa.literal_column("''")]
    return [edge.dst, edge.pos, edge.src, edge.port, edge.spelling]


def edge_columns(table: Table) -> list[Expression]:
    """As in Edge."""
    dst, pos, src, *others = stored_edge_columns(table)
    return [dst, pos, text_of(t.names, src, table.c.body), *others]
