"""Conditions and columns that the reading statements share.

Names are fetched by scalar subqueries, which leave a planner no choice.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

from gstore.core.inputs import CONTROL
from gstore.sql import tables as t
from gstore.sql.lazy import sa
from gstore.sql.statements import Expression, Syntax, const
from gstore.sql.tables import Table

Predicate: TypeAlias = "Callable[[Expression], Expression]"  # makes a SQL condition on a column


class NodeSearch(NamedTuple):
    """A condition on rows of `nodes`, and whether it selects them by id, as `at_revision` needs to know."""

    condition: Expression
    by_key: bool = False


def is_live(table: Table) -> Expression:
    """Return the condition that a row has not been closed."""
    return table.c.until == const(0)


def is_closed(table: Table) -> Expression:
    """Return the condition that a row has been closed, written as the partial indexes have it."""
    return table.c.until != const(0)


def in_body(table: Table) -> Expression:
    """Return the condition that a row belongs to the body in the parameter `body`."""
    return table.c.body == sa.bindparam("body")


def at_revision(table: Table, query: sa.Select[Any], by_key: bool = False) -> sa.CompoundSelect[Any]:
    """Restrict a query to the rows that the body `body` has at the revision `revision`.

    See `at_revision_in_any_body` for `by_key`.
    """
    return at_revision_in_any_body(table, query.where(in_body(table)), by_key)


def at_revision_in_any_body(table: Table, query: sa.Select[Any], by_key: bool = False) -> sa.CompoundSelect[Any]:
    """Restrict a query to the rows of the revision `revision`: those still live, and those closed since.

    The two form one statement, as a commit moves rows between them. Only a query `by_key` may use the index of closed
    rows. PostgreSQL takes that index to be empty, and would scan it.
    """
    query = query.where(table.c.since <= sa.bindparam("revision"))
    closed = query.where(table.c.until > sa.bindparam("revision"))
    if by_key:
        closed = closed.where(is_closed(table))
    return sa.union_all(query.where(is_live(table)), closed)


def text_of(table: Table, number: Expression, body: Expression) -> Expression:
    """Return a subquery for the name or label that has the id `number` in a body."""
    alias = table.core.alias()
    return sa.select(alias.c[t.TEXT[table]]).where(alias.c.body == body, alias.c.id == number).scalar_subquery()


def has_text(syntax: Syntax, column: Expression, table: Table, test: Predicate) -> Expression:
    """Return the condition that `column` holds the id of a name or label that passes `test`."""
    text = table.c[t.TEXT[table]]
    return syntax.within(column, sa.select(table.c.id).where(in_body(table), test(text)))


def name_id(parameter: str) -> Expression:
    """Return a subquery for the id of the name in a parameter."""
    names = t.names.c
    return sa.select(names.id).where(in_body(t.names), names.name == sa.bindparam(parameter)).scalar_subquery()


def has_wanted_name(syntax: Syntax) -> Predicate:
    """Return the predicate that a column holds the id of a name in the parameter `names`."""
    if syntax.single:
        return lambda column: column == name_id("names")
    names = t.names.c
    ids = sa.select(names.id).where(in_body(t.names), syntax.among(names.name, "names"))
    return is_within(syntax, ids)


def is_within(syntax: Syntax, names: sa.Select[Any]) -> Predicate:
    """Return the predicate that a column holds an id that a query of names gives. The query runs once for all uses."""
    named = sa.select(names.cte("named"))
    return lambda column: syntax.within(column, named)


def searches_by_name(syntax: Syntax, is_wanted: Predicate) -> list[NodeSearch]:
    """Return the searches that together find each row of `nodes` once, if the id of its name meets `is_wanted`.

    On SQLite, a row whose id is that of its name is left out of the index of names, and is found by its key.
    """
    node = t.nodes.c
    if syntax.engine != "sqlite":
        return [NodeSearch(is_wanted(node.name))]
    by_key = NodeSearch(sa.and_(is_wanted(node.id), node.name == node.id), by_key=True)
    return [by_key, NodeSearch(sa.and_(is_wanted(node.name), node.name != node.id))]


def node_columns(nodes: Table | sa.FromClause = t.nodes) -> list[Expression]:
    """Return the columns for the fields of `NodeRow`, with texts and attributes in place of their ids."""
    node = nodes.c
    name = text_of(t.names, node.name, node.body)
    op = text_of(t.labels, node.op, node.body)
    device = text_of(t.labels, node.device, node.body)
    attrs = sa.select(t.attr_sets.c.data).where(t.attr_sets.c.id == node.attrs).scalar_subquery()
    return [node.id, name, op, device, attrs, node.stand_in]


def stored_edge_columns(table: Table) -> list[Expression]:
    """Return the columns for the fields of `Edge`, but with the id of the source's name in place of that name."""
    edge = table.c
    if table is t.control_edges:
        return [edge.dst, edge.pos, edge.src, const(CONTROL), sa.literal_column("''")]
    return [edge.dst, edge.pos, edge.src, edge.port, edge.spelling]


def edge_columns(table: Table) -> list[Expression]:
    """Return the columns for the fields of `Edge`."""
    dst, pos, src, *others = stored_edge_columns(table)
    return [dst, pos, text_of(t.names, src, table.c.body), *others]
