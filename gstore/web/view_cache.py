"""The store, and the last few views and diffs that were taken of it. Those keep what they have worked out."""

from functools import lru_cache
from typing import NamedTuple

from flask import current_app

import gstore

_VIEWS_KEPT = 6
_DIFFS_KEPT = 2


class GraphRevision(NamedTuple):
    """A graph at one revision. Its digest tells it from a namesake that was loaded after a drop."""

    graph: gstore.Graph
    revision: gstore.Revision

    def __str__(self) -> str:
        return f"{self.graph.name}@{self.revision.number}"


class ViewCache:
    def __init__(self, store: gstore.Store) -> None:
        self.store = store
        self.view = lru_cache(_VIEWS_KEPT)(_view)
        self.findings = lru_cache(_DIFFS_KEPT)(gstore.View.check)
        self.layers = lru_cache(_DIFFS_KEPT)(gstore.View.layers)
        self.diff = lru_cache(_DIFFS_KEPT)(_diff)

    def version(self, name: str, revision: str | int | None) -> GraphRevision:
        graph = self.store[name]
        return GraphRevision(graph, graph.revision(revision))


def _view(version: GraphRevision) -> gstore.View:
    return version.graph.view(version.revision.number)


def _diff(old: GraphRevision, new: GraphRevision) -> gstore.Diff:
    return new.graph.diff(_view(old), _view(new))


def shelf() -> ViewCache:
    found: ViewCache = current_app.extensions["gstore"]
    return found
