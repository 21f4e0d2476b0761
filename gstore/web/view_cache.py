"""The last few views and diffs of the store, kept between requests since they cache what they have worked out."""

from functools import lru_cache
from typing import NamedTuple

from flask import current_app

import gstore

_VIEWS_KEPT = 6
_DIFFS_KEPT = 2


class GraphRevision(NamedTuple):
    """A graph at one revision. The digest tells it from a graph that was loaded under the same name after a drop."""

    graph: gstore.Graph
    revision: gstore.Revision

    def __str__(self) -> str:
        return f"{self.graph.name}@{self.revision.number}"


class ViewCache:
    """The store, with caches of its most recently used views, findings, layers and diffs."""

    def __init__(self, store: gstore.Store) -> None:
        self.store = store
        self.view = lru_cache(_VIEWS_KEPT)(_view)
        self.findings = lru_cache(_DIFFS_KEPT)(gstore.View.check)
        self.layers = lru_cache(_DIFFS_KEPT)(gstore.View.layers)
        self.diff = lru_cache(_DIFFS_KEPT)(_diff)

    def version(self, name: str, revision: str | int | None) -> GraphRevision:
        """Look up a graph at a revision, or at its head for None."""
        graph = self.store[name]
        return GraphRevision(graph, graph.revision(revision))


def _view(version: GraphRevision) -> gstore.View:
    """Return the view of a graph at one revision."""
    return version.graph.view(version.revision.number)


def _diff(old: GraphRevision, new: GraphRevision) -> gstore.Diff:
    """Compare two revisions, which may be of different graphs."""
    return new.graph.diff(_view(old), _view(new))


def view_cache() -> ViewCache:
    """Return the ViewCache of the application that is handling this request."""
    found: ViewCache = current_app.extensions["gstore"]
    return found
