"""Finding the work that both sides of a merge have, and that no common revision in the store holds.

A cherry-pick copies work without making its source an ancestor. And a graph that both sides have merged may have been
dropped since. In both cases the revision that copied the work still shows what it was.
"""

from collections.abc import Iterator
from itertools import takewhile
from typing import NamedTuple

from gstore.core.values import Revision
from gstore.history.merge import lineage
from gstore.history.merge.lineage import Ancestor
from gstore.sql import catalog
from gstore.sql.read import links
from gstore.sql.read.revision_reader import RevisionReader

_PICK = "cherry_pick"
_LINKS = ("fork", "merge", "rebase")


class CopiedWork(NamedTuple):
    """A revision that copied another graph's work."""

    reader: RevisionReader
    is_pick: bool
    sources: list[Ancestor]  # the revision that it copied, the one that this had copied, and so on


def shared_copies(ours: list[Ancestor], theirs: list[Ancestor], base: list[Ancestor]) -> list[RevisionReader]:
    """Return the revisions that copied work which both sides have and the base lacks, oldest first.

    Each argument is a list of ancestors.
    """
    our_copies, their_copies = _copies(ours, base), _copies(theirs, base)
    shared = [*_also_in(our_copies, theirs, their_copies), *_also_in(their_copies, ours, our_copies)]

    # A dropped graph's work may have reached both sides only through other graphs that were dropped too.
    known = base + [ancestor for each in shared for ancestor in _linked_history(each)]
    lost = [each for each in lineage.common_ancestors(ours, theirs) if not lineage.covers(known, each)]
    if lost:
        histories = [(each, _linked_history(each)) for each in our_copies]
        shared += [each for each, history in histories if any(lineage.covers(history, work) for work in lost)]

    readers = {each.reader.revision_ref.digest: each.reader for each in shared}
    return sorted(readers.values(), key=lambda reader: _entry(reader).time)


def _copies(history: list[Ancestor], base: list[Ancestor]) -> list[CopiedWork]:
    """Return one side's cherry-picks and its links to dropped graphs, oldest first, unless the base has them."""
    found = []
    for ancestor in history:
        head = ancestor.reader
        if head is None or lineage.covers(base, ancestor):
            continue
        operations = links.read_operations(head.reads, head.graph, head.revision)
        for number in sorted(operations, reverse=True):
            edit = operations[number]
            is_pick = edit["do"] == _PICK
            if not is_pick and edit["do"] not in _LINKS:
                continue
            if lineage.is_among(base, head.at(number)):
                break
            source = lineage.linked(head, edit)
            if is_pick or source.reader is None:
                new_sources = takewhile(lambda each: not lineage.covers(base, each), _with_its_sources(source))
                found.append(CopiedWork(head.at(number), is_pick, list(new_sources)))
    return [each for each in reversed(found) if each.sources]


def _with_its_sources(source: Ancestor) -> Iterator[Ancestor]:
    """Yield a revision, then the revision that it picked or merged, and so on."""
    yield source
    while source.reader:
        edit = next(iter(_entry(source.reader).edits), {})
        if edit.get("do") not in (_PICK, "merge"):
            return
        source = lineage.linked(source.reader, edit)
        yield source


def _also_in(copies: list[CopiedWork], history: list[Ancestor], own_copies: list[CopiedWork]) -> Iterator[CopiedWork]:
    """Yield the copies whose source the other side has in its `history`, or has copied too."""
    copied = {source.digest for each in own_copies for source in each.sources}
    for each in copies:
        if any(source.digest in copied or lineage.covers(history, source) for source in each.sources):
            yield each


def _linked_history(work: CopiedWork) -> list[Ancestor]:
    """Return the ancestors that a fork, merge or rebase brought in. A cherry-pick brings in none."""
    return [] if work.is_pick else lineage.ancestors_of(work.reader, work.sources[0])


def _entry(reader: RevisionReader) -> Revision:
    """Return the log entry of a reader's revision."""
    return next(catalog.read_log(reader.reads, reader.graph, [reader.revision]))
