"""The last few views and diffs of the store, kept between requests since they cache what they have worked out."""

from collections.abc import Hashable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, NamedTuple

from flask import current_app

import gstore

_VIEWS_KEPT = 6
_DIFFS_KEPT = 2
_DIGEST_LENGTH = 12  # hexadecimal digits, in an address


class GraphRevision(NamedTuple):
    """A graph at one revision. The digest tells it from a graph that was loaded under the same name after a drop."""

    graph: gstore.Graph
    revision: gstore.Revision

    def __str__(self) -> str:
        return f"{self.graph.name}@{self.revision.number}"

    @property
    def digest(self) -> str:
        """The start of the revision's digest."""
        return self.revision.digest[:_DIGEST_LENGTH]

    @property
    def query(self) -> dict[str, object]:
        """The query parameters that name this revision for good."""
        return {"g": self.graph.name, "rev": self.revision.number, "digest": self.digest}


@dataclass(frozen=True)
class KeptView:
    """A revision's view, with the results of the slow jobs that were done on it."""

    view: gstore.View
    results: dict[Hashable, Any] = field(default_factory=dict)


class ViewCache:
    """The store, with caches of its most recently used views and diffs."""

    def __init__(self, store: gstore.Store) -> None:
        self.store = store
        self.kept = lru_cache(_VIEWS_KEPT)(_kept_view)
        self.diff = lru_cache(_DIFFS_KEPT)(self._diff)

    def version(self, name: str, revision: str | int | None, digest: str | None = None) -> GraphRevision:
        """Look up a graph at a revision, or at its head for None.

        With `digest`, only a revision whose digest starts so will do. It is also found if its graph was renamed.
        """
        if not digest:
            graph = self.store[name]
            return GraphRevision(graph, graph.revision(revision))
        for candidate in (name, *self.store):
            if found := self.version_if_there(candidate, revision, digest):
                return found
        problem = f"the store no longer has the revision that was {name}@{revision} when this link was made"
        raise gstore.NotFoundError.of("no_revision", problem)

    def version_if_there(self, name: str, revision: str | int | None, digest: str) -> GraphRevision | None:
        """Look up a graph at a revision. Return None if it is gone, or if its digest does not start with `digest`."""
        with suppress(gstore.NotFoundError):
            found = self.version(name, revision)
            return found if found.revision.digest.startswith(digest) else None
        return None

    def _diff(self, old: GraphRevision, new: GraphRevision) -> gstore.Diff:
        """Compare two revisions, which may be of different graphs."""
        return new.graph.diff(self.kept(old).view, self.kept(new).view)


def _kept_view(version: GraphRevision) -> KeptView:
    """Open the view of a graph at one revision."""
    return KeptView(version.graph.view(version.revision.number))


def view_cache() -> ViewCache:
    """Return the ViewCache of the application that is handling this request."""
    found: ViewCache = current_app.extensions["gstore"]
    return found
