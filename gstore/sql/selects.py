"""Pieces that the reading statements share. Names are fetched by scalar subqueries, which leave a planner no choice."""

from collections.abc import Callable
from typing import Any

from sqlalchemy import CompoundSelect, FromClause, Select, Table, bindparam, literal_column, select, union_all

from gstore.core.inputs import CONTROL
from gstore.sql import tables as t
from gstore.sql.statements import Expression, Syntax, const

BODY: Expression = bindparam("body")
REVISION: Expression = bindparam("revision")


def is_live(table: FromClause) -> Expression:
    return table.c.until == const(0)


def is_closed(table: FromClause) -> Expression:
    return table.c.until != const(0)


def at_revision(table: Table, query: Select[Any]) -> CompoundSelect[Any]:
    """The rows that are still live, and those closed since. One statement, as a commit moves rows between the two."""
    query = query.where(table.c.body == BODY, table.c.since <= REVISION)
    return union_all(query.where(is_live(table)), query.where(table.c.until > REVISION, is_closed(table)))


def text_of(table: Table, number: Expression, body: Expression) -> Expression:
    """A name or label by its id."""
    alias = table.alias()
    return select(alias.c[t.CONTENT[table][1]]).where(alias.c.body == body, alias.c.id == number).scalar_subquery()


def has_text(syntax: Syntax, column: Expression, table: Table, test: Callable[[Expression], Expression]) -> Expression:
    """`column` holds the id of a name or label that passes `test`."""
    return syntax.within(column, select(table.c.id).where(table.c.body == BODY, test(table.c[t.CONTENT[table][1]])))


def name_id(parameter: str) -> Expression:
    names = t.names.c
    return select(names.id).where(names.body == BODY, names.name == bindparam(parameter)).scalar_subquery()


def is_named(syntax: Syntax, column: Expression) -> Expression:
    """`column` holds the id of one of the parameter `names`."""
    if syntax.single:
        return column == name_id("names")
    return has_text(syntax, column, t.names, lambda name: syntax.among(name, "names"))


def node_columns() -> list[Expression]:
    """As in NodeRow."""
    n = t.nodes.c
    attrs = select(t.attr_sets.c.data).where(t.attr_sets.c.id == n.attrs).scalar_subquery()
    texts = text_of(t.names, n.name, n.body), text_of(t.labels, n.op, n.body), text_of(t.labels, n.device, n.body)
    return [n.id, *texts, attrs, n.stand_in]


def edge_table(control: bool) -> Table:
    return t.control_edges if control else t.regular_edges


def edge_columns(table: Table) -> list[Expression]:
    """As in Edge."""
    e = table.c
    read = [e.port, e.spelling] if table is t.regular_edges else [const(CONTROL), literal_column("''")]
    return [e.dst, e.pos, text_of(t.names, e.src, e.body), *read]
