"""How the revisions of different graphs are related.

A fork, a merge and a rebase each name a revision of another graph in their edit, which their digest covers. A graph
that was pushed or pulled shares its revisions with the original, digests and all. So revisions are known by digest.
"""

from bisect import bisect_left
from collections.abc import Iterator
from typing import Any, NamedTuple

from gstore.sql import catalog
from gstore.sql.read import links
from gstore.sql.read.revision_reader import RevisionReader


class Ancestor(NamedTuple):
    """A revision, which stands for all before it in its graph too."""

    lineage: str  # the digest of its graph's revision 1. A fork of release 1.0 did not note it
    number: int
    digest: str
    reader: RevisionReader | None  # None if no graph of the store has it any more
    copy: RevisionReader | None = None  # then revision 1 of a fork may still have its content

    @property
    def content(self) -> RevisionReader | None:
        return self.reader or self.copy


def link_to(reader: RevisionReader) -> dict[str, Any]:
    """How an edit names another graph's revision."""
    graph = reader.graph
    return {
        "graph": graph.name,
        "revision": reader.revision,
        "digest": reader.revision_ref.digest,
        "lineage": graph.root_digest,
    }


def label(reader: RevisionReader) -> str:
    return f"{reader.graph.name}@{reader.revision}"


def links_of(reader: RevisionReader) -> dict[int, dict[str, Any]]:
    """By revision, up to the reader's, the edits that name another graph's."""
    return links.read_links(reader.reads, reader.graph, reader.revision)


def origin_of(reader: RevisionReader) -> Ancestor | None:
    """The revision that a graph was forked from."""
    [edit] = next(catalog.read_log(reader.reads, reader.graph, [1])).edits
    return linked(reader, edit, copy=reader.at(1)) if edit["do"] == "fork" else None


def linked(near: RevisionReader, link: dict[str, Any], copy: RevisionReader | None = None) -> Ancestor:
    number, digest = link["revision"], link["digest"]
    holder = links.holder_of(near.reads, number, digest)
    if holder is None:
        return Ancestor(link.get("lineage", ""), number, digest, None, copy)
    return _itself(RevisionReader(near.database, holder, holder.revision_ref(number, digest)))


def _itself(reader: RevisionReader) -> Ancestor:
    return Ancestor(reader.graph.root_digest, reader.revision, reader.revision_ref.digest, reader)


def ancestors(reader: RevisionReader) -> list[Ancestor]:
    """The revision itself, and the latest one of each graph that its work builds on."""
    found: list[Ancestor] = []
    pending = [_itself(reader)]
    for ancestor in pending:
        is_known = covers(found, ancestor) if ancestor.reader else ancestor in found
        if not is_known:
            found.append(ancestor)
            pending += _parents(reader, ancestor)
    return found


def _parents(near: RevisionReader, ancestor: Ancestor) -> Iterator[Ancestor]:
    """The latest first. A dropped graph has left its links in its last entry."""
    reader = ancestor.reader
    edits = links_of(reader) if reader else links.links_of_dropped(near.reads, ancestor.lineage, ancestor.number)
    for number in sorted(edits, reverse=True):
        yield linked(near, edits[number], copy=reader.at(1) if reader and number == 1 else None)


def covers(known: list[Ancestor], wanted: Ancestor) -> bool:
    """Whether a revision is among some ancestors, or comes before one."""
    return any(_leads_to(wanted, each) for each in known)


def _leads_to(earlier: Ancestor, later: Ancestor) -> bool:
    if earlier.digest == later.digest:
        return True
    if not earlier.lineage or earlier.lineage != later.lineage or earlier.number >= later.number:
        return False
    reader = later.reader
    return reader is None or catalog.digest_of(reader.reads, reader.graph, earlier.number) == earlier.digest


def is_among(known: list[Ancestor], reader: RevisionReader) -> bool:
    return covers(known, _itself(reader))


def shared_revisions(one: RevisionReader, other: RevisionReader) -> int:
    """How many revisions two graphs have in common, up to those of the readers. They may be in different stores."""

    def differs(number: int) -> bool:
        digests = {catalog.digest_of(each.reads, each.graph, number) for each in (one, other)}
        return len(digests) > 1

    most = min(one.revision, other.revision)
    return bisect_left(range(1, most + 1), True, key=differs) if differs(most) else most


def merge_bases(ours: RevisionReader, theirs: RevisionReader) -> list[RevisionReader]:
    """The content of each latest revision that both build on. There are several only after merges that crossed."""
    their_ancestors = ancestors(theirs)
    common = (_in_common(one, other) for one in ancestors(ours) for other in their_ancestors)
    candidates = {each.digest: each for each in common if each and each.content}
    histories = {digest: ancestors(each.content) for digest, each in candidates.items() if each.content}
    bases = []
    for digest, candidate in candidates.items():
        is_outdated = any(covers(history, candidate) for other, history in histories.items() if other != digest)
        if not is_outdated and candidate.content:
            bases.append(candidate.content)
    return bases


def _in_common(one: Ancestor, other: Ancestor) -> Ancestor | None:
    if one.reader and other.reader:
        is_one_line = one.lineage == other.lineage
        return _itself(one.reader.at(shared_revisions(one.reader, other.reader))) if is_one_line else None
    with_content_first = sorted((one, other), key=lambda each: (each.number, each.content is None))
    earlier, later = with_content_first
    return earlier if _leads_to(earlier, later) else None
