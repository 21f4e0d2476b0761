"""The statements that read a few rows of one body, and helpers for their parameters.

All are run with the parameters `body` and `revision`.
"""

from __future__ import annotations

from collections.abc import Collection
from contextlib import suppress
from typing import Any

from gstore.core import limits
from gstore.sql import tables as t
from gstore.sql.lazy import sa
from gstore.sql.read import selects
from gstore.sql.read.selects import NodeSearch
from gstore.sql.statements import Expression, Statement, Syntax, const
from gstore.sql.tables import Table

FEW_EDGES = 40
_FEW_TEXTS = 10  # more are quicker to check together
_LAST_CHARACTER = chr(0x10FFFF)
_SURROGATES = range(0xD800, 0xE000)


def storable_texts(texts: Collection[str]) -> list[str]:
    """Return the texts that an engine can store. Any other names no node, and must not reach a driver."""
    listed = list(texts)
    if len(listed) > _FEW_TEXTS:
        with suppress(TypeError):  # one of them is no text
            if not limits.text_problem("".join(listed), most=None) and limits.are_short(listed):
                return listed
    return [text for text in listed if not limits.text_problem(text)]


def first_text_after(prefix: str) -> str | None:
    """Return the least text that sorts after all that start with `prefix`, or None if there is none.

    >>> first_text_after("scope/"), first_text_after("")
    ('scope0', None)
    """
    stem = prefix.rstrip(_LAST_CHARACTER)
    if not stem:
        return None
    successor = ord(stem[-1]) + 1
    if successor in _SURROGATES:
        successor = _SURROGATES.stop
    return stem[:-1] + chr(successor)


def _nodes_found(*searches: NodeSearch) -> sa.Select[Any]:
    """Return a query for the fields of `NodeRow` of the nodes that any of some searches finds.

    Texts are fetched once for live and closed rows together, since PostgreSQL pays to set up each subquery.
    """
    arms: list[sa.SelectBase] = []
    for condition, by_key in searches:
        arms += selects.at_revision(t.nodes, sa.select(t.nodes.core).where(condition), by_key).selects
    return sa.select(*selects.node_columns(sa.union_all(*arms).subquery()))


@Statement
def nodes_named(syntax: Syntax) -> sa.ClauseElement:
    """Select the nodes whose names are in `names`."""
    is_wanted = selects.has_wanted_name(syntax)
    nodes = _nodes_found(*selects.searches_by_name(syntax, is_wanted))
    can_stop_early = syntax.single and syntax.engine == "sqlite"  # a limit would change PostgreSQL's plan
    return nodes.limit(const(1)).offset(const(0)) if can_stop_early else nodes


@Statement
def nodes_numbered(syntax: Syntax) -> sa.ClauseElement:
    """Select the nodes whose ids are in `ids`."""
    return _nodes_found(NodeSearch(syntax.among(t.nodes.c.id, "ids"), by_key=True))


def _has_wanted_op(syntax: Syntax) -> Expression:
    """Return the condition that a node's op is in the parameter `ops`."""
    return selects.has_text(syntax, t.nodes.c.op, t.labels, lambda label: syntax.among(label, "ops"))


@Statement
def nodes_of_ops(syntax: Syntax) -> sa.ClauseElement:
    """Select the nodes whose ops are in `ops`."""
    return _nodes_found(NodeSearch(_has_wanted_op(syntax)))


@Statement
def nodes_in_range(syntax: Syntax, has_high: bool) -> sa.ClauseElement:
    """Select the nodes that have one of the first `most` names from `low`, and before `high` if there is one."""
    name = t.names.c.name
    scope = sa.select(t.names.c.id).where(selects.in_body(t.names), name >= sa.bindparam("low"))
    if has_high:
        scope = scope.where(name < sa.bindparam("high"))
    scope = scope.order_by(name).limit(sa.bindparam("most")).offset(const(0))
    is_in_scope = selects.is_within(syntax, scope)
    return _nodes_found(*selects.searches_by_name(syntax, is_in_scope))


@Statement
def fanins(syntax: Syntax, control: bool) -> sa.ClauseElement:
    """Select the regular or control edges into the nodes in `ids`."""
    table = t.edge_table(control)
    query = sa.select(*selects.edge_columns(table)).where(syntax.among(table.c.dst, "ids"))
    return selects.at_revision(table, query, by_key=True)


def _consumer_name(table: sa.FromClause) -> Expression:
    """Return an expression for the name that an edge's consumer has at the revision."""
    node = t.nodes.c
    version = sa.select(node.name).where(selects.in_body(t.nodes), node.id == table.c.dst).correlate(table)
    # An edge's consumer exists at the revision, so it is the live version or else the first one closed after it.
    live = version.where(selects.is_live(t.nodes), node.since <= sa.bindparam("revision"))
    closed = version.where(node.until > sa.bindparam("revision"), selects.is_closed(t.nodes))
    first_closed = closed.order_by(node.until).limit(const(1)).offset(const(0))
    name = sa.func.coalesce(live.scalar_subquery(), first_closed.scalar_subquery())
    return selects.text_of(t.names, name, sa.bindparam("body"))


def _with_consumer(table: Table) -> sa.Select[Any]:
    """Return a query for the fields of `Edge`, and then the consumer's name."""
    return sa.select(*selects.edge_columns(table), _consumer_name(table.core))


@Statement
def fanouts(syntax: Syntax, control: bool) -> sa.ClauseElement:
    """Select the regular or control edges out of the nodes in `names`, each with its consumer's name."""
    table = t.edge_table(control)
    is_wanted = selects.has_wanted_name(syntax)
    return selects.at_revision(table, _with_consumer(table).where(is_wanted(table.c.src)))


@Statement
def around(syntax: Syntax) -> sa.ClauseElement:
    """Select a node's edges in both directions, each with the name at its other end. Stop just past `FEW_EDGES`."""
    arms: list[sa.SelectBase] = []
    for table in t.EDGE_TABLES:
        stored = selects.stored_edge_columns(table)
        inward = sa.select(*stored, const(0).label("is_outward")).where(table.c.dst == sa.bindparam("node"))
        outward = sa.select(*stored, const(1).label("is_outward")).where(table.c.src == selects.name_id("name"))
        arms += selects.at_revision(table, outward).selects
        arms += selects.at_revision(table, inward, by_key=True).selects
    found = sa.union_all(*arms).limit(const(FEW_EDGES + 1)).offset(const(0)).subquery()
    edge = found.c
    source = selects.text_of(t.names, edge.src, sa.bindparam("body"))
    other_end = sa.case((edge.is_outward == const(1), _consumer_name(found)), else_=source)
    return sa.select(edge.dst, edge.pos, edge.port, edge.spelling, edge.is_outward, other_end)


@Statement
def between(syntax: Syntax) -> sa.ClauseElement:
    """Select the edges of both kinds from the node named `src` to the node with the id `dst`."""
    arms = []
    for table in t.EDGE_TABLES:
        ends = table.c.src == selects.name_id("src"), table.c.dst == sa.bindparam("dst")
        query = sa.select(*selects.edge_columns(table)).where(*ends)
        arms += selects.at_revision(table, query).selects
    return sa.union_all(*arms)


def _references() -> sa.Select[Any]:
    """Return a query for the fields of `Reference`."""
    reference = t.name_references.c
    return sa.select(selects.text_of(t.names, reference.name, reference.body), reference.holder, reference.part)


@Statement
def all_references(syntax: Syntax) -> sa.ClauseElement:
    """Select all of a body's references."""
    return selects.at_revision(t.name_references, _references())


@Statement
def references_to(syntax: Syntax) -> sa.ClauseElement:
    """Select the references to the names in `names`."""
    is_wanted = selects.has_wanted_name(syntax)
    query = _references().where(is_wanted(t.name_references.c.name))
    return selects.at_revision(t.name_references, query, by_key=True)


@Statement
def count(syntax: Syntax) -> sa.ClauseElement:
    """Count a body's nodes, in two rows to be summed."""
    return selects.at_revision(t.nodes, sa.select(sa.func.count()).select_from(t.nodes.core))


@Statement
def labels_among(syntax: Syntax) -> sa.ClauseElement:
    """Select the ids of the body's labels that are in `ops`."""
    return sa.select(t.labels.c.id).where(selects.in_body(t.labels), syntax.among(t.labels.c.label, "ops"))


@Statement
def op_counts(syntax: Syntax) -> sa.ClauseElement:
    """Count the nodes of each op in `ops`. An op may have two rows, to be summed."""
    node = t.nodes.c
    columns: list[Any] = [selects.text_of(t.labels, node.op, sa.bindparam("body")), sa.func.count()]
    counts = sa.select(*columns).where(_has_wanted_op(syntax)).group_by(node.op)
    return selects.at_revision(t.nodes, counts)


@Statement
def last_ids(syntax: Syntax) -> sa.ClauseElement:
    """Select the highest id of a body's live nodes, and that of its closed nodes, whatever the revision."""
    last = sa.select(sa.func.max(t.nodes.c.id)).where(selects.in_body(t.nodes))
    return sa.union_all(last.where(selects.is_live(t.nodes)), last.where(selects.is_closed(t.nodes)))


@Statement
def last_control(syntax: Syntax) -> sa.ClauseElement:
    """Select the highest position among the live control inputs of the node `dst`."""
    edge = t.control_edges.c
    last = sa.select(sa.func.max(edge.pos))
    return last.where(
        selects.in_body(t.control_edges), selects.is_live(t.control_edges), edge.dst == sa.bindparam("dst")
    )


@Statement
def parts(syntax: Syntax) -> sa.ClauseElement:
    """Select the key and blob digest of each of a graph's parts."""
    return selects.at_revision(t.parts, sa.select(t.parts.c.key, t.parts.c.blob))
