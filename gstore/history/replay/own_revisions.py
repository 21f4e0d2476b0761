"""Finding the revisions that a rebase replays: all the work in a graph that the new base lacks."""

from collections.abc import Collection, Iterator
from typing import NamedTuple

from gstore.core.errors import Advice, NotFoundError
from gstore.core.values import Revision
from gstore.edit.edit_log import Edit
from gstore.history.merge import lineage
from gstore.history.merge.lineage import Ancestor
from gstore.sql import catalog
from gstore.sql.read.revision_reader import RevisionReader


class OwnRevision(NamedTuple):
    """A revision to replay, with its log entry and that entry's edits."""

    reader: RevisionReader
    entry: Revision
    edits: list[Edit]


class OwnWork:
    """The revisions of `head` that `onto` lacks, without those in `skip`.

    `revisions` lists them in the order in which to replay them. It starts with the work that the graph has taken over
    from others, by a fork or by an earlier rebase. `rebases` has the edits of those earlier rebases.
    """

    def __init__(self, head: RevisionReader, onto: RevisionReader, skip: Collection[int]) -> None:
        self.rebases: list[Edit] = []
        self._onto = onto
        self._upstream = lineage.ancestors(onto)
        self._picked = {digest for each in self._upstream if each.reader for digest in _picks_of(each.reader)}
        by_digest = {each.entry.digest: each for each in self._work_of(head, set(skip))}
        self.revisions = list(by_digest.values())

    def _work_of(self, head: RevisionReader, left_out: set[int]) -> Iterator[OwnRevision]:
        """Yield the work that one graph has taken over and then its own. A revision may come more than once."""
        shared = max(lineage.shared_revisions(head, each.reader) for each in self._upstream if each.reader)
        standing = list(self._newest_first(head, max(shared, 1), left_out))
        rebases = [each.edits[0] for each in standing if each.edits[0]["do"] == "rebase"]
        self.rebases += rebases
        bases = [lineage.linked(head, edit) for edit in rebases]
        origin = None if shared else lineage.origin_of(head)
        for base in [*bases, origin] if origin else bases:
            yield from self._work_of_base(head, base)
        yield from (each for each in reversed(standing) if each.edits[0]["do"] != "rebase")

    def _work_of_base(self, head: RevisionReader, base: Ancestor) -> Iterator[OwnRevision]:
        """Yield the work of a revision that `head` was forked from or rebased onto. Raise if its graph was dropped."""
        is_later_than_onto = lineage.is_among([base], self._onto)  # then the rebase is meant to go back
        if is_later_than_onto or lineage.covers(self._upstream, base):
            return
        if base.reader:
            yield from self._work_of(base.reader, set())
        elif any(lineage.covers(self._upstream, each) for each in lineage.ancestors_of(head, base)):
            problem = f"{head.graph.name!r} builds on the edits of a graph that was dropped"
            raise NotFoundError.of("dropped", problem, advice=Advice("merge instead"))

    def _newest_first(self, head: RevisionReader, last_shared: int, left_out: set[int]) -> Iterator[OwnRevision]:
        """Yield one graph's revisions after `last_shared` that still count.

        Left out are a reverted revision and its revert, all that a restore has gone back over, what a rebase has
        skipped, and the work that the new base has.
        """
        latest = head.revision
        for entry in catalog.read_log(head.reads, head.graph, range(head.revision, last_shared, -1)):
            if entry.number > latest or entry.number in left_out:
                continue
            edits = entry.edits
            first = edits[0]
            left_out.update(first.get("skip", ()))
            if first["do"] == "revert" and self._is_own(head, first["revision"], last_shared):
                left_out.add(first["revision"])
            elif first["do"] == "restore" and first["revision"] >= last_shared:
                latest = first["revision"]
            elif not self._is_upstream(head, entry.digest, first):
                yield OwnRevision(head.at(entry.number), entry, edits)

    def _is_own(self, head: RevisionReader, number: int, last_shared: int) -> bool:
        """Return whether the new base has neither merged nor picked one of a graph's revisions."""
        return number > last_shared and head.at(number).revision_ref.digest not in self._picked

    def _is_upstream(self, head: RevisionReader, digest: str, first: Edit) -> bool:
        """Return whether the new base has picked a revision, or has the work that the revision merged or picked."""
        if digest in self._picked:
            return True
        if first["do"] == "cherry_pick" and first["digest"] in self._picked:
            return True
        return first["do"] in ("merge", "cherry_pick") and lineage.covers(self._upstream, lineage.linked(head, first))


def _picks_of(reader: RevisionReader) -> list[str]:
    """Return the digests of the revisions that a graph has cherry-picked and kept."""
    return [edit["digest"] for edit in lineage.operations_in_effect(reader).values() if edit["do"] == "cherry_pick"]
