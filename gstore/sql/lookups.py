"""The statements that read a few rows of one body. All take the parameters `body` and `revision`."""

from typing import Any

from sqlalchemy import ClauseElement, Select, Table, bindparam, func, null, select, union_all

from gstore.sql import tables as t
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
from gstore.sql.statements import Expression, Statement, Syntax, const

FEW_EDGES = 40


def _nodes_where(test: Expression) -> ClauseElement:
    return at_revision(t.nodes, select(*node_columns()).where(test))


@Statement
def nodes_named(syntax: Syntax) -> ClauseElement:
    return _nodes_where(is_named(syntax, t.nodes.c.name))


@Statement
def nodes_numbered(syntax: Syntax) -> ClauseElement:
    return _nodes_where(syntax.among(t.nodes.c.id, "ids"))


@Statement
def nodes_of_ops(syntax: Syntax) -> ClauseElement:
    return _nodes_where(has_text(syntax, t.nodes.c.op, t.labels, lambda label: syntax.among(label, "ops")))


@Statement
def nodes_in_range(syntax: Syntax, has_high: bool) -> ClauseElement:
    """The nodes that have one of the first `most` names from `low`, and before `high`."""
    name = t.names.c.name
    scope = select(t.names.c.id).where(t.names.c.body == BODY, name >= bindparam("low"))
    if has_high:
        scope = scope.where(name < bindparam("high"))
    scope = scope.order_by(name).limit(bindparam("most")).offset(const(0))
    return _nodes_where(syntax.within(t.nodes.c.name, scope))


@Statement
def fanins(syntax: Syntax, control: bool) -> ClauseElement:
    table = edge_table(control)
    return at_revision(table, select(*edge_columns(table)).where(syntax.among(table.c.dst, "ids")))


def _consumer_name(table: Table) -> Expression:
    node = t.nodes.c
    version = select(node.name).where(node.body == BODY, node.id == table.c.dst).correlate(table)
    # An edge's consumer exists at the revision, so it is the live version or else the first one closed after it.
    live = version.where(is_live(t.nodes), node.since <= REVISION)
    closed = version.where(node.until > REVISION, is_closed(t.nodes))
    first_closed = closed.order_by(node.until).limit(const(1)).offset(const(0))
    return text_of(t.names, func.coalesce(live.scalar_subquery(), first_closed.scalar_subquery()), BODY)


@Statement
def fanouts(syntax: Syntax, control: bool) -> ClauseElement:
    """The fields of an Edge, and then its consumer's name."""
    table = edge_table(control)
    return at_revision(table, select(*edge_columns(table), _consumer_name(table)).where(is_named(syntax, table.c.src)))


@Statement
def around(syntax: Syntax) -> ClauseElement:
    """A node's edges, as `fanouts` gives them. An input has no consumer's name. It stops just past FEW_EDGES."""
    arms = []
    for table in (t.regular_edges, t.control_edges):
        inward = select(*edge_columns(table), null()).where(table.c.dst == bindparam("node"))
        outward = select(*edge_columns(table), _consumer_name(table)).where(table.c.src == name_id("name"))
        arms += [*at_revision(table, outward).selects, *at_revision(table, inward).selects]
    return union_all(*arms).limit(const(FEW_EDGES + 1)).offset(const(0))


@Statement
def between(syntax: Syntax) -> ClauseElement:
    arms = []
    for table in (t.regular_edges, t.control_edges):
        query = select(*edge_columns(table)).where(table.c.src == name_id("src"), table.c.dst == bindparam("dst"))
        arms += at_revision(table, query).selects
    return union_all(*arms)


def _references() -> Select[Any]:
    reference = t.name_references.c
    return select(text_of(t.names, reference.name, reference.body), reference.holder, reference.part)


@Statement
def all_references(syntax: Syntax) -> ClauseElement:
    return at_revision(t.name_references, _references())


@Statement
def references_to(syntax: Syntax) -> ClauseElement:
    return at_revision(t.name_references, _references().where(is_named(syntax, t.name_references.c.name)))


@Statement
def count(syntax: Syntax) -> ClauseElement:
    return at_revision(t.nodes, select(func.count()).select_from(t.nodes))


@Statement
def op_counts(syntax: Syntax) -> ClauseElement:
    node = t.nodes.c
    is_wanted = has_text(syntax, node.op, t.labels, lambda label: syntax.among(label, "ops"))
    columns: list[Any] = [text_of(t.labels, node.op, BODY), func.count()]
    counts = select(*columns).where(is_wanted).group_by(node.op)
    return at_revision(t.nodes, counts)


@Statement
def last_ids(syntax: Syntax) -> ClauseElement:
    last = select(func.max(t.nodes.c.id)).where(t.nodes.c.body == BODY)
    return union_all(last.where(is_live(t.nodes)), last.where(is_closed(t.nodes)))


@Statement
def last_control(syntax: Syntax) -> ClauseElement:
    edge = t.control_edges.c
    return select(func.max(edge.pos)).where(edge.body == BODY, is_live(t.control_edges), edge.dst == bindparam("dst"))


@Statement
def parts(syntax: Syntax) -> ClauseElement:
    return at_revision(t.parts, select(t.parts.c.key, t.parts.c.blob))
