"""How the revisions of different graphs are related.

A fork, a merge and a rebase each name a revision of another graph in their edit, which their digest covers. A graph
that was pushed or pulled shares its revisions with the original, digests and all. So revisions are known by digest.
"""

from bisect import bisect_left
from collections.abc import Iterator
from typing import Any, NamedTuple

from gstore.sql import catalog, notes
from gstore.sql.read import links
from gstore.sql.read.revision_reader import RevisionReader


class Ancestor(NamedTuple):
    """A revision, which stands for all before it in its graph too."""

    lineage: str  # the digest of its graph's revision 1. A fork of release 1.0 did not note it
    number: int
    digest: str
    reader: RevisionReader | None  # None if no graph of the store has it any more
    first_of_fork: RevisionReader | None = None  # revision 1 of a fork of it, which has the same content

    @property
    def content(self) -> RevisionReader | None:
        """A reader with the revision's content, or None if the store has lost that."""
        return self.reader or self.first_of_fork


def link_to(reader: RevisionReader) -> dict[str, Any]:
    """Return the keys by which an edit names another graph's revision."""
    graph = reader.graph
    return {
        "graph": graph.name,
        "revision": reader.revision,
        "digest": reader.revision_ref.digest,
        "lineage": graph.root_digest,
    }


def label(reader: RevisionReader) -> str:
    """Return a revision's name as GRAPH@REV."""
    return f"{reader.graph.name}@{reader.revision}"


def links_of(reader: RevisionReader) -> dict[int, dict[str, Any]]:
    """Return the edits that name another graph's revision, by their own revision, up to the reader's."""
    return links.read_links(reader.reads, reader.graph, reader.revision)


def operations_in_effect(reader: RevisionReader) -> links.Operations:
    """Return a graph's first edit and the history operations that have not been undone, newest first."""
    return links.in_effect(links.read_operations(reader.reads, reader.graph, reader.revision))


def origin_of(reader: RevisionReader) -> Ancestor | None:
    """Return the revision that a graph was forked from, or None if it is no fork."""
    [edit] = next(catalog.read_log(reader.reads, reader.graph, [1])).edits
    return linked(reader, edit, first_of_fork=reader.at(1)) if edit["do"] == "fork" else None


def origin_label(fork: RevisionReader) -> str:
    """Return the revision that a graph was forked from as GRAPH@REV, following a renaming of that graph."""
    name, _, _ = fork.graph.origin.partition("@")
    origin = origin_of(fork)
    if origin and origin.reader and name in notes.former_names(fork.reads, origin.reader.graph):
        return label(origin.reader)
    return fork.graph.origin


def linked(near: RevisionReader, link: dict[str, Any], first_of_fork: RevisionReader | None = None) -> Ancestor:
    """Return the revision that an edit's link names, looked up by its digest in the store of `near`."""
    number, digest = link["revision"], link["digest"]
    graph = links.graph_with_revision(near.reads, number, digest)
    if graph is None:
        return Ancestor(link.get("lineage", ""), number, digest, None, first_of_fork)
    return _as_ancestor(RevisionReader(near.database, graph, graph.revision_ref(number, digest)))


def _as_ancestor(reader: RevisionReader) -> Ancestor:
    """Return a reader's own revision as an Ancestor."""
    return Ancestor(reader.graph.root_digest, reader.revision, reader.revision_ref.digest, reader)


def ancestors(reader: RevisionReader) -> list[Ancestor]:
    """Return the revision itself, and the latest revision of each graph that its work builds on."""
    return ancestors_of(reader, _as_ancestor(reader))


def ancestors_of(near: RevisionReader, start: Ancestor) -> list[Ancestor]:
    """Return the ancestors of a revision whose graph may have been dropped from the store of `near`."""
    found: list[Ancestor] = []
    pending = [start]
    for ancestor in pending:
        is_known = covers(found, ancestor) if ancestor.reader else ancestor in found
        if not is_known:
            found.append(ancestor)
            pending += _parents(near, ancestor)
    return found


def _parents(near: RevisionReader, ancestor: Ancestor) -> Iterator[Ancestor]:
    """Yield the revisions that an ancestor's graph has links to, the latest link first.

    A dropped graph has left its links in its last entry. A rebase onto an older revision cancels the links to later
    ones of that graph, since it has taken their work out.
    """
    reader = ancestor.reader
    edits = links_of(reader) if reader else links.links_of_dropped(near.reads, ancestor.lineage, ancestor.number)
    rebased_onto: dict[str, Ancestor] = {}  # the latest target of each lineage
    for number in sorted(edits, reverse=True):
        parent = linked(near, edits[number], first_of_fork=reader.at(1) if reader and number == 1 else None)
        target = rebased_onto.get(parent.lineage)
        if target and covers([parent], target):
            continue
        if edits[number]["do"] == "rebase":
            rebased_onto.setdefault(parent.lineage, parent)
        yield parent


def covers(known: list[Ancestor], wanted: Ancestor) -> bool:
    """Return whether a revision is one of the `known` ancestors, or comes before one in its graph."""
    return any(_is_at_or_before(wanted, each) for each in known)


def _is_at_or_before(earlier: Ancestor, later: Ancestor) -> bool:
    """Return whether `earlier` is `later` itself, or a revision before it in the same history."""
    if earlier.digest == later.digest:
        return True
    if not earlier.lineage or earlier.lineage != later.lineage or earlier.number >= later.number:
        return False
    reader = later.reader
    return reader is None or catalog.digest_of(reader.reads, reader.graph, earlier.number) == earlier.digest


def is_among(known: list[Ancestor], reader: RevisionReader) -> bool:
    """Return whether the `known` ancestors cover a reader's revision."""
    return covers(known, _as_ancestor(reader))


def has_work(reader: RevisionReader, other: RevisionReader) -> bool:
    """Return whether a revision builds on any that `other` lacks, apart from forks and merges."""
    known = ancestors(other)
    for ancestor in ancestors(reader):
        if covers(known, ancestor):
            continue
        if ancestor.reader is None:
            return True
        only_links = {number for number, edit in links_of(ancestor.reader).items() if edit["do"] != "rebase"}
        latest_work = next((number for number in range(ancestor.number, 0, -1) if number not in only_links), None)
        if latest_work and not is_among(known, ancestor.reader.at(latest_work)):
            return True
    return False


def shared_revisions(one: RevisionReader, other: RevisionReader) -> int:
    """Return how many revisions two graphs have in common, up to the readers'. They may be in different stores."""

    def differs(number: int) -> bool:
        """Return whether the two graphs have different digests at a revision."""
        digests = {catalog.digest_of(each.reads, each.graph, number) for each in (one, other)}
        return len(digests) > 1

    most = min(one.revision, other.revision)
    if not differs(most):
        return most
    # A digest covers all earlier revisions, so the index of the first that differs is the number of shared ones.
    return bisect_left(range(1, most + 1), True, key=differs)


def latest_common(near: RevisionReader, ours: list[Ancestor], theirs: list[Ancestor]) -> list[Ancestor]:
    """Return the latest revisions that two lists of ancestors share, of those whose content the store of `near` has.

    There are several only after crossed merges.
    """
    candidates = {each.digest: each for each in common_ancestors(ours, theirs) if each.content}
    histories = {digest: ancestors_of(near, each) for digest, each in candidates.items()}
    latest = []
    for digest, candidate in candidates.items():
        is_outdated = any(covers(history, candidate) for other, history in histories.items() if other != digest)
        if not is_outdated:
            latest.append(candidate)
    return latest


def common_ancestors(ours: list[Ancestor], theirs: list[Ancestor]) -> Iterator[Ancestor]:
    """Yield the latest revision that two lists of ancestors share in each graph, even in a dropped one."""
    return filter(None, (_common_ancestor(one, other) for one in ours for other in theirs))


def _common_ancestor(one: Ancestor, other: Ancestor) -> Ancestor | None:
    """Return the latest revision in the history of both ancestors, or None if they are of different lineages."""
    if one.reader and other.reader:
        if one.lineage != other.lineage:
            return None
        last_shared = shared_revisions(one.reader, other.reader)
        return _as_ancestor(one.reader.at(last_shared))
    with_content_first = sorted((one, other), key=lambda each: (each.number, each.content is None))
    earlier, later = with_content_first
    return earlier if _is_at_or_before(earlier, later) else None
