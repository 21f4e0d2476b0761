"""The graphs of the store."""

from typing import Any, NamedTuple

from flask import render_template

import gstore
from gstore.web.paging import paged
from gstore.web.view_cache import view_cache


class _GraphRow(NamedTuple):
    """A row in the table of graphs. `first_edit` is the load or the fork that made the graph."""

    graph: gstore.Graph
    format: str
    nodes: int
    functions: int
    latest: gstore.Revision
    first_edit: dict[str, Any]


def graphs() -> str:
    """Render the list of the store's graphs."""
    store = view_cache().store
    names = paged(list(store))
    listed = [_graph_row(graph) for graph in map(store.get, names.rows) if graph is not None]
    return render_template("graphs.html", names=names, listed=listed)


def _graph_row(graph: gstore.Graph) -> _GraphRow:
    """Gather what the table shows of one graph."""
    latest = graph.revision()
    view = graph.view(latest.number)
    [first] = graph.revision(1).edits
    return _GraphRow(graph, view.format, len(view), len(view.functions), latest, first)
