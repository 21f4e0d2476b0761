"""Expiry: letting old revisions lose the values of their tensors, and keeping the rest of their history."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from datetime import timedelta

from gstore.core.durations import duration
from gstore.core.errors import Advice, Error, FormatError
from gstore.edit.script import HISTORY_OPERATIONS
from gstore.history import housekeeping
from gstore.history.merge import lineage
from gstore.history.replay.own_revisions import OwnWork
from gstore.sql import catalog, notes
from gstore.sql.catalog import GraphRecord
from gstore.sql.database import Database
from gstore.sql.notes import Note
from gstore.sql.read import blob_uses, stored_bytes
from gstore.sql.read.blob_uses import BlobUse
from gstore.sql.read.revision_reader import RevisionReader, reader_at_head
from gstore.sql.session import Session
from gstore.sql.write import plain_tensors


@dataclass(frozen=True)
class Expiry:
    """What `Graph.expire` did, or would do.

    `revisions` are those that expired, and `bytes` is the stored size of the tensors that nothing needs afterwards.
    `kept` says why each revision that was old enough had to stay.
    """

    revisions: tuple[int, ...]
    bytes: int
    kept: dict[int, str]


@dataclass(frozen=True)
class Retention:
    """Which revisions to keep: the latest few, and those of some time back. A revision stays if either keeps it."""

    last: int | None
    within: timedelta | None
    only: Collection[int] | None  # if given, all other revisions stay too

    @classmethod
    def of(cls, last: int | None, within: timedelta | str | None, only: Collection[int] | None) -> "Retention":
        """Check the arguments of `Graph.expire`. Raise FormatError if one is wrong, or both are left out."""
        if last is None and within is None:
            advice = Advice("pass keep_last= or keep_within=", "give --keep-last or --keep-within")
            raise FormatError.of("bad_number", "nothing says which revisions to keep", advice=advice)
        if last is not None and (isinstance(last, bool) or not hasattr(last, "__index__") or last < 0):
            raise FormatError.of("bad_number", f"the number of revisions to keep cannot be {last!r:.40}")
        return cls(None if last is None else int(last), None if within is None else duration(within), only)

    def __str__(self) -> str:
        kept = [] if self.last is None else [f"the last {self.last}"]
        kept += [] if self.within is None else [f"those within {self.within}"]
        return f"kept {' and '.join(kept)}"

    def last_old_revision(self, head: RevisionReader) -> int:
        """Return the number of the latest revision that is not kept, or 0."""
        last = head.revision - (self.last or 0)
        if self.within is not None:
            cutoff = notes.now() - self.within // timedelta(microseconds=1)
            last = min(last, catalog.revision_at(head.reads, head.graph, max(cutoff, 0)))
        return max(last, 0)


def preview(database: Database, graph: GraphRecord, retention: Retention) -> Expiry:
    """Return what an expiry would do now."""
    with database.reading() as session:
        return _plan(reader_at_head(database, session, graph), session, retention)


def expire(database: Database, graph: GraphRecord, retention: Retention, author: str) -> Expiry:
    """Mark a graph's old revisions as expired, and free their tensors unless other writers are at work."""
    plain_tensors.encode_all(database)
    with database.transaction(graph.name, graph.first_revision_ref) as session:
        catalog.locked_head(session, graph)
        expiry = preview(database, graph, retention)  # from one state of the store, since other graphs come and go
        time = notes.now()
        marks = [Note(notes.EXPIRY, number, "", time, author, "text", str(retention)) for number in expiry.revisions]
        notes.add(session, graph, marks)
    housekeeping.collect_if_quiet(database)
    return expiry


def _plan(head: RevisionReader, session: Session, retention: Retention) -> Expiry:
    """Work out which revisions expire, and how many bytes that frees. A revision without weights has none to lose."""
    graph = head.graph
    session.prepare_for_scans()
    uses = blob_uses.blob_uses(session)
    expired = blob_uses.all_expired(session)
    own_weights = [use for use in uses if use.graph == graph.id and use.holds_weights]
    old = _revisions_using(own_weights, retention.last_old_revision(head)) - set(expired.get(graph.id, ()))
    if retention.only is not None:
        old.intersection_update(retention.only)
    reasons = dict(_reasons_to_keep(head, session)) if old else {}
    expiring = sorted(old - reasons.keys())

    afterwards = expired | {graph.id: sorted([*expired.get(graph.id, ()), *expiring])}
    blobs = stored_bytes.BlobBytes(session)
    before, after = (blobs.behind(blob_uses.needed_digests(uses, each)) for each in (expired, afterwards))
    freed = stored_bytes.total(filter(blobs.is_weight, before - after))
    return Expiry(tuple(expiring), freed, {number: reasons[number] for number in sorted(old & reasons.keys())})


def _revisions_using(uses: list[BlobUse], last: int) -> set[int]:
    """Return the revisions up to `last` that have one of these uses."""
    found: set[int] = set()
    end = 1
    for use in sorted(uses, key=lambda use: use.since):
        stop = min(use.until or last + 1, last + 1)
        found.update(range(max(use.since, end), stop))
        end = max(end, stop)
    return found


def _reasons_to_keep(head: RevisionReader, session: Session) -> Iterator[tuple[int, str]]:
    """Yield the revisions of a graph that never expire, each with a reason. Of several, the last is to be shown."""
    heads = [reader_at_head(head.database, session, graph) for graph in catalog.all_graphs(session)]
    histories = {each: lineage.ancestors(each) for each in heads}
    own_history = lineage.ancestors(head)
    for other, history in histories.items():
        if lineage.covers(history, own_history[0]) or _has_lineage(history, head):
            yield from _needed_by_rebase(other, history, head)
        if other.graph.id != head.graph.id:
            for base in lineage.latest_common(head, own_history, history):
                if base.content and _is_revision_of(base.content, head):
                    yield base.content.revision, f"needed to merge with {other.graph.name!r}"
    for tag, revision in catalog.read_tags(session, head.graph).items():
        yield revision, f"it has the tag {tag!r}"
    yield head.revision, "it is the head"


def _has_lineage(history: list[lineage.Ancestor], head: RevisionReader) -> bool:
    """Return whether a history includes any revision of a graph."""
    return any(ancestor.lineage == head.graph.root_digest for ancestor in history)


def _is_revision_of(reader: RevisionReader, head: RevisionReader) -> bool:
    """Return whether a graph has a revision, itself or as a pushed or pulled copy."""
    return catalog.digest_of(head.reads, head.graph, reader.revision) == reader.revision_ref.digest


def _needed_by_rebase(
    rebased: RevisionReader, history: list[lineage.Ancestor], head: RevisionReader
) -> Iterator[tuple[int, str]]:
    """Yield the revisions of `head`'s graph whose edits a rebase of a graph would make again, and those before them.

    The graph may be rebased onto any that it builds on.
    """
    reason = f"needed to rebase {rebased.graph.name!r}"
    for ancestor in history[1:]:
        if ancestor.reader is None:
            continue
        try:
            work = OwnWork(rebased, ancestor.reader, skip=()).revisions
        except Error as error:
            if error.kind != "dropped":
                raise
            continue  # no such rebase is possible
        for reader, _, edits in work:
            if edits[0]["do"] not in HISTORY_OPERATIONS and _is_revision_of(reader, head):
                yield from ((number, reason) for number in (reader.revision - 1, reader.revision))
