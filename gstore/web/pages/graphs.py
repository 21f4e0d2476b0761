"""The graphs of the store."""

from typing import NamedTuple

from flask import render_template

import gstore
from gstore.web.paging import paged
from gstore.web.view_cache import shelf


class _Listed(NamedTuple):
    graph: gstore.Graph
    format: str
    nodes: int
    functions: int
    latest: gstore.Revision
    origin: str


def graphs() -> str:
    store = shelf().store
    names = paged(list(store))
    listed = [_listed(graph) for graph in map(store.get, names.rows) if graph is not None]
    return render_template("graphs.html", names=names, listed=listed)


def _listed(graph: gstore.Graph) -> _Listed:
    latest = graph.revision()
    view = graph.view(latest.number)
    [first] = graph.revision(1).edits
    origin = f"a fork of {graph.forked_from}" if graph.forked_from else first.get("file", "")
    return _Listed(graph, view.format, len(view), len(view.functions), latest, origin)
