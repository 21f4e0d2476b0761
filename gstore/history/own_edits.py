"""Finding the revisions of a fork that are its own work, which a rebase replays."""

from collections.abc import Collection, Iterator
from typing import NamedTuple

from gstore.core.errors import Advice, NotFoundError
from gstore.core.values import Revision
from gstore.history.merge import lineage
from gstore.history.merge.lineage import Ancestor
from gstore.sql import catalog
from gstore.sql.read.revision_reader import RevisionReader


class OwnRevision(NamedTuple):
    """A revision to replay, with its log entry."""

    reader: RevisionReader
    entry: Revision


def own_revisions(head: RevisionReader, upstream: list[Ancestor], skip: Collection[int]) -> list[OwnRevision]:
    """Return the revisions that `upstream` lacks, oldest first and without those in `skip`.

    For a fork of a fork, the list starts with the revisions of its origin that `upstream` lacks.
    """
    own = list(_newest_first(head, upstream, set(skip)))[::-1]
    origin = lineage.origin_of(head)
    if origin is None or lineage.is_among(upstream, head.at(1)) or lineage.covers(upstream, origin):
        return own
    if origin.reader:
        return own_revisions(origin.reader, upstream, ()) + own
    if any(lineage.covers(upstream, each) for each in lineage.ancestors(head.at(1))):
        problem = f"{head.graph.name!r} builds on edits of {head.graph.origin}, which was dropped"
        raise NotFoundError.of("dropped", problem, advice=Advice("merge instead"))
    return own


def _newest_first(head: RevisionReader, upstream: list[Ancestor], left_out: set[int]) -> Iterator[OwnRevision]:
    """Yield one graph's own revisions, newest first.

    Left out are a reverted revision and its revert, all that a restore has gone back over, rebases and what they
    skipped, and merges of work that `upstream` has.
    """
    shared = max(lineage.shared_revisions(head, each.reader) for each in upstream if each.reader)
    last_shared = max(shared, 1)
    latest = head.revision
    for entry in catalog.read_log(head.reads, head.graph, range(head.revision, last_shared, -1)):
        if entry.number > latest or entry.number in left_out:
            continue
        first = entry.edits[0]
        if first["do"] == "rebase":
            left_out.update(first.get("skip", ()))
        elif first["do"] == "revert" and first["revision"] > last_shared:
            left_out.add(first["revision"])
        elif first["do"] == "restore" and first["revision"] >= last_shared:
            latest = first["revision"]
        elif first["do"] != "merge" or not lineage.covers(upstream, lineage.linked(head, first)):
            yield OwnRevision(head.at(entry.number), entry)
