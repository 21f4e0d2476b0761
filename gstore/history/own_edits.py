"""Which revisions of a fork are its own work, and so are made again by a rebase."""

from collections.abc import Collection, Iterator
from typing import NamedTuple

from gstore.core.errors import Advice, NotFoundError
from gstore.core.values import Revision
from gstore.history.merge import lineage
from gstore.history.merge.lineage import Ancestor
from gstore.sql import catalog
from gstore.sql.read.revision_reader import RevisionReader


class OwnRevision(NamedTuple):
    reader: RevisionReader
    entry: Revision


def own_revisions(head: RevisionReader, upstream: list[Ancestor], skip: Collection[int]) -> list[OwnRevision]:
    """Oldest first. A fork of a fork starts with those of its origin that `upstream` lacks."""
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
    """An edit that was reverted is left out with its revert, and so is all that a restore has gone back over."""
    taken = max(lineage.shared_revisions(head, each.reader) for each in upstream if each.reader)
    taken = max(taken, 1)
    latest = head.revision
    for entry in catalog.read_log(head.reads, head.graph, range(head.revision, taken, -1)):
        if entry.number > latest or entry.number in left_out:
            continue
        first = entry.edits[0]
        if first["do"] == "rebase":
            left_out.update(first.get("skip", ()))
        elif first["do"] == "revert" and first["revision"] > taken:
            left_out.add(first["revision"])
        elif first["do"] == "restore" and first["revision"] >= taken:
            latest = first["revision"]
        elif first["do"] != "merge" or not lineage.covers(upstream, lineage.linked(head, first)):
            yield OwnRevision(head.at(entry.number), entry)
