"""The statements that read a few rows of one body. All take the parameters `body` and `revision`."""

from __future__ import annotations

from typing import Any

from gstore.sql import tables as t
from gstore.sql.lazy import sa
from gstore.sql.read import selects
from gstore.sql.statements import Expression, Statement, Syntax, const
from gstore.sql.tables import Table

FEW_EDGES = 40


def _nodes_where(test: Expression, by_key: bool = False) -> sa.ClauseElement:
    """Texts are fetched once for both arms, since PostgreSQL pays to set up each subquery."""
    stored = selects.at_revision(t.nodes, sa.select(t.nodes.core).where(test), by_key).subquery()
    return sa.select(*selects.node_columns(stored))


@Statement
def nodes_named(syntax: Syntax) -> sa.ClauseElement:
    return _nodes_where(selects.is_named(syntax, t.nodes.c.name))


@Statement
def nodes_numbered(syntax: Syntax) -> sa.ClauseElement:
    return _nodes_where(syntax.among(t.nodes.c.id, "ids"), by_key=True)


@Statement
def nodes_of_ops(syntax: Syntax) -> sa.ClauseElement:
    return _nodes_where(selects.has_text(syntax, t.nodes.c.op, t.labels, lambda label: syntax.among(label, "ops")))


@Statement
def nodes_in_range(syntax: Syntax, has_high: bool) -> sa.ClauseElement:
    """The nodes that have one of the first `most` names from `low`, and before `high`."""
    name = t.names.c.name
    scope = sa.select(t.names.c.id).where(t.names.c.body == sa.bindparam("body"), name >= sa.bindparam("low"))
    if has_high:
        scope = scope.where(name < sa.bindparam("high"))
    scope = scope.order_by(name).limit(sa.bindparam("most")).offset(const(0))
    return _nodes_where(syntax.within(t.nodes.c.name, scope))


@Statement
def fanins(syntax: Syntax, control: bool) -> sa.ClauseElement:
    table = t.edge_table(control)
    query = sa.select(*selects.edge_columns(table)).where(syntax.among(table.c.dst, "ids"))
    return selects.at_revision(table, query, by_key=True)


def _consumer_name(table: sa.FromClause) -> Expression:
    node = t.nodes.c
    version = sa.select(node.name).where(node.body == sa.bindparam("body"), node.id == table.c.dst).correlate(table)
    # An edge's consumer exists at the revision, so it is the live version or else the first one closed after it.
    live = version.where(selects.is_live(t.nodes), node.since <= sa.bindparam("revision"))
    closed = version.where(node.until > sa.bindparam("revision"), selects.is_closed(t.nodes))
    first_closed = closed.order_by(node.until).limit(const(1)).offset(const(0))
    name = sa.func.coalesce(live.scalar_subquery(), first_closed.scalar_subquery())
    return selects.text_of(t.names, name, sa.bindparam("body"))


def _with_consumer(table: Table) -> sa.Select[Any]:
    return sa.select(*selects.edge_columns(table), _consumer_name(table.core))


@Statement
def fanouts(syntax: Syntax, control: bool) -> sa.ClauseElement:
    """The fields of an Edge, and then its consumer's name."""
    table = t.edge_table(control)
    return selects.at_revision(table, _with_consumer(table).where(selects.is_named(syntax, table.c.src)))


@Statement
def around(syntax: Syntax) -> sa.ClauseElement:
    """A node's edges, each with the name at its other end. It stops just past FEW_EDGES."""
    arms = []
    for table in (t.regular_edges, t.control_edges):
        stored = selects.stored_edge_columns(table)
        inward = sa.select(*stored, const(0).label("is_outward")).where(table.c.dst == sa.bindparam("node"))
        outward = sa.select(*stored, const(1).label("is_outward")).where(table.c.src == selects.name_id("name"))
        arms += [*selects.at_revision(table, outward).selects, *selects.at_revision(table, inward, by_key=True).selects]
    found = sa.union_all(*arms).limit(const(FEW_EDGES + 1)).offset(const(0)).subquery()
    edge = found.c
    source = selects.text_of(t.names, edge.src, sa.bindparam("body"))
    other_end = sa.case((edge.is_outward == const(1), _consumer_name(found)), else_=source)
    return sa.select(edge.dst, edge.pos, edge.port, edge.spelling, edge.is_outward, other_end)


@Statement
def between(syntax: Syntax) -> sa.ClauseElement:
    arms = []
    for table in (t.regular_edges, t.control_edges):
        ends = table.c.src == selects.name_id("src"), table.c.dst == sa.bindparam("dst")
        query = sa.select(*selects.edge_columns(table)).where(*ends)
        arms += selects.at_revision(table, query).selects
    return sa.union_all(*arms)


def _references() -> sa.Select[Any]:
    reference = t.name_references.c
    return sa.select(selects.text_of(t.names, reference.name, reference.body), reference.holder, reference.part)


@Statement
def all_references(syntax: Syntax) -> sa.ClauseElement:
    return selects.at_revision(t.name_references, _references())


@Statement
def references_to(syntax: Syntax) -> sa.ClauseElement:
    query = _references().where(selects.is_named(syntax, t.name_references.c.name))
    return selects.at_revision(t.name_references, query, by_key=True)


@Statement
def count(syntax: Syntax) -> sa.ClauseElement:
    return selects.at_revision(t.nodes, sa.select(sa.func.count()).select_from(t.nodes.core))


@Statement
def op_counts(syntax: Syntax) -> sa.ClauseElement:
    node = t.nodes.c
    is_wanted = selects.has_text(syntax, node.op, t.labels, lambda label: syntax.among(label, "ops"))
    columns: list[Any] = [selects.text_of(t.labels, node.op, sa.bindparam("body")), sa.func.count()]
    counts = sa.select(*columns).where(is_wanted).group_by(node.op)
    return selects.at_revision(t.nodes, counts)


@Statement
def last_ids(syntax: Syntax) -> sa.ClauseElement:
    last = sa.select(sa.func.max(t.nodes.c.id)).where(t.nodes.c.body == sa.bindparam("body"))
    return sa.union_all(last.where(selects.is_live(t.nodes)), last.where(selects.is_closed(t.nodes)))


@Statement
def last_control(syntax: Syntax) -> sa.ClauseElement:
    edge = t.control_edges.c
    last = sa.select(sa.func.max(edge.pos))
    return last.where(
        edge.body == sa.bindparam("body"), selects.is_live(t.control_edges), edge.dst == sa.bindparam("dst")
    )


@Statement
def parts(syntax: Syntax) -> sa.ClauseElement:
    return selects.at_revision(t.parts, sa.select(t.parts.c.key, t.parts.c.blob))
