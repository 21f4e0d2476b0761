"""The graphs of the store."""

from typing import NamedTuple

from flask import render_template

import gstore
from gstore.web.paging import paged
from gstore.web.view_cache import view_cache


class _GraphRow(NamedTuple):
    """A row in the table of graphs. `origin` is the file that the graph was loaded from, or the graph it forks."""

    graph: gstore.Graph
    format: str
    nodes: int
    functions: int
    latest: gstore.Revision
    origin: str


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
    origin = f"a fork of {graph.forked_from}" if graph.forked_from else first.get("file", "")
    return _GraphRow(graph, view.format, len(view), len(view.functions), latest, origin)
