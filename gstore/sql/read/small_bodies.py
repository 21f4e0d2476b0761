"""Reading many small functions at once. One by one, each takes ten statements, whatever its size."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from typing import Any

from gstore.core.arrays import Ints, ints, pick
from gstore.core.columns import Columns, positions_in_graph_order
from gstore.core.rows import Edge, NodeRow
from gstore.sql import tables as t
from gstore.sql.lazy import sa
from gstore.sql.read.selects import at_revision_in_any_body, edge_columns, node_columns
from gstore.sql.session import Reads
from gstore.sql.statements import Statement, Syntax
from gstore.sql.tables import Table

_MOST_NODES = 200  # a larger body is quicker to read by its columns


@Statement
def _counts(syntax: Syntax) -> sa.ClauseElement:
    """Count the nodes of each body in `bodies` at a revision. A body may have two rows, to be summed."""
    node = t.nodes.c
    columns: list[Any] = [node.body, sa.func.count()]
    counts = sa.select(*columns).where(syntax.among(node.body, "bodies")).group_by(node.body)
    return at_revision_in_any_body(t.nodes, counts)


@Statement
def _rows(syntax: Syntax, table: Table) -> sa.ClauseElement:
    """Select the nodes or edges of the bodies in `bodies` at a revision, each after its body's id."""
    content = node_columns() if table is t.nodes else edge_columns(table)
    rows = sa.select(table.c.body, *content).where(syntax.among(table.c.body, "bodies"))
    return at_revision_in_any_body(table, rows)


def read(
    reads: Reads, bodies: list[int], revision: int, order_of: Callable[[int], Ints | None]
) -> Iterator[tuple[int, Columns]]:
    """Yield the id and columns of each of these bodies that is small.

    A damaged body is left out, for the usual reader to report.
    """
    sizes: Counter[int] = Counter()
    for body, count in reads.rows(_counts, bodies=bodies, revision=revision):
        sizes[body] += count
    small = [body for body, size in sizes.items() if size <= _MOST_NODES]
    if not small:
        return
    nodes = defaultdict(list)
    edges = defaultdict(list)
    for body, *fields in reads.rows(_rows(t.nodes), bodies=small, revision=revision):
        nodes[body].append(NodeRow(*fields))
    for table in t.EDGE_TABLES:
        for body, *fields in reads.rows(_rows(table), bodies=small, revision=revision):
            edges[body].append(Edge(*fields))
    for body, rows in nodes.items():
        has_missing_field = any(None in row for row in rows)
        if has_missing_field:
            continue
        rows.sort()
        order = order_of(body)
        if order is not None:
            rows = pick(rows, positions_in_graph_order(ints(row.id for row in rows), order))
        columns = Columns.of(rows, edges[body])
        is_whole = len(columns.edges) == len(edges[body]) and len(set(columns.names)) == len(rows)
        if is_whole:
            yield body, columns
