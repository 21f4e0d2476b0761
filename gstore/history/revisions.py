"""Finding a revision by number, tag or date, and changing its tags and metadata."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, date, datetime, timedelta
from typing import NamedTuple

from gstore.core import limits
from gstore.core.errors import Advice, FormatError, NotFoundError, StoreError, did_you_mean
from gstore.core.values import Revision
from gstore.sql import catalog, metadata, notes
from gstore.sql import tables as t
from gstore.sql.catalog import GraphRecord
from gstore.sql.database import Database
from gstore.sql.identity_check import RevisionRef
from gstore.sql.session import Reads

When = str | date
RevisionLike = int | When | Revision

_MOST_DIGITS = 30
_NUMBER = re.compile(r"[-+]?[0-9]+")
_DATE = re.compile(r"[0-9]{4}-[0-9]{1,2}(-.*)?", re.DOTALL)
_TIME_OF_DAY = re.compile(
    r"[0-9]{4}-?(?:[0-9]{2}-?[0-9]{2}|W[0-9]{2}-?[0-9])."  # ISO 8601 lets the dashes and the colons be left out
    r"(?P<hours>[0-9]{2})(?P<minutes>:?[0-9]{2})?(?P<seconds>:?[0-9]{2})?(?P<microseconds>[.,][0-9]+)?"
)


class Period(NamedTuple):
    """A span of time, given by its first and last microsecond."""

    first: int
    last: int


def period(when: When) -> Period:
    """Return the span of time that a date stands for: "2026-03-01" is that whole day.

    Text without a time zone is UTC, and may end in "UTC". A naive datetime is local time, as everywhere in Python.
    """
    try:
        if isinstance(when, datetime):
            moment = catalog.microseconds(when.astimezone(UTC))
            return Period(moment, moment)
        text = str(when).strip().removesuffix("UTC").rstrip()
        start = datetime.fromisoformat(text)
        first = catalog.microseconds(start if start.tzinfo else start.replace(tzinfo=UTC))
    except (ValueError, OverflowError, OSError):
        raise FormatError.of("bad_date", f"{when!r:.80} is not a date such as 2026-03-01 or 2026-03-01T14:30") from None
    time_of_day = _TIME_OF_DAY.match(text)
    smallest_unit = time_of_day.lastgroup if time_of_day else None
    length = timedelta(**{smallest_unit or "days": 1}) // timedelta(microseconds=1)
    return Period(first, first + length - 1)


def resolve(reads: Reads, graph: GraphRecord, revision: RevisionLike | None) -> RevisionRef:
    """Find the revision that a number, a tag or a date names. None is the head."""
    if revision is None:
        head = catalog.head(reads, graph)
        return graph.revision_ref(head.number, head.digest)
    if isinstance(revision, Revision):
        return _own_revision(reads, graph, revision)
    if isinstance(revision, date) or (isinstance(revision, str) and _DATE.fullmatch(revision)):
        number = catalog.revision_at(reads, graph, period(revision).last)
        problem = f"did not exist yet at {revision}"
    elif isinstance(revision, str) and not _NUMBER.fullmatch(revision):
        tags = catalog.read_tags(reads, graph)
        number = tags.get(revision, 0)
        problem = f"has no tag {revision!r:.80}{did_you_mean(revision, tags)}"
    else:
        number = _revision_number(revision)
        problem = ""
    head = catalog.head(reads, graph)
    if not 1 <= number <= head.number:
        if not problem:
            which = number or "of that number"
            problem = f"has no revision {which}; its revisions are 1 to {head.number}"
        raise NotFoundError.of("no_revision", f"the graph {graph.name!r} {problem}")
    if number == head.number:
        return graph.revision_ref(number, head.digest)
    return catalog.revision_ref_at(reads, graph, number)


def _own_revision(reads: Reads, graph: GraphRecord, entry: Revision) -> RevisionRef:
    """Return a reference to a log entry's revision. Raise unless the graph has it, as a pushed or pulled copy does."""
    catalog.head(reads, graph)  # raises if it was dropped
    if catalog.digest_of(reads, graph, entry.number) != entry.digest:
        problem = f"revision {entry.number} ({entry.message!r:.80}) is not one of the graph {graph.name!r}"
        raise NotFoundError.of("no_revision", problem, advice=Advice("take it from this graph's own log()"))
    return graph.revision_ref(entry.number, entry.digest)


def _revision_number(given: object) -> int:
    """Return an integer or its text as a number, or 0 if it cannot be a revision's number."""
    try:
        text = str(given)
    except ValueError:  # an integer of thousands of digits
        return 0
    return int(text) if len(text) <= _MOST_DIGITS and _NUMBER.fullmatch(text) else 0


def set_tag(database: Database, graph: GraphRecord, name: str, revision_ref: RevisionRef, force: bool) -> None:
    """Put a tag on a revision. A tag that is on another revision is moved only with `force`."""
    with _changing_tags(database, graph, name, revision_ref) as tags:
        notes.refuse_expired(database, graph, revision_ref.revision)  # a tag would promise to keep its weights
        would_move = name in tags and tags[name] != revision_ref.revision
        if would_move and not force:
            advice = Advice("move it with force=True", "move it with --force")
            raise StoreError.of("exists", f"the tag {name!r} is on revision {tags[name]}", advice=advice)
        tags[name] = revision_ref.revision


def delete_tag(database: Database, graph: GraphRecord, name: str) -> None:
    """Remove a tag from a graph, or raise NotFoundError if the graph has no such tag."""
    with _changing_tags(database, graph, name, graph.first_revision_ref) as tags:
        if name not in tags:
            problem = f"the graph {graph.name!r} has no tag {name!r}{did_you_mean(name, tags)}"
            raise NotFoundError.of("no_revision", problem)
        del tags[name]


@contextmanager
def _changing_tags(
    database: Database, graph: GraphRecord, name: str, revision_ref: RevisionRef
) -> Iterator[dict[str, int]]:
    """Check a tag's name, yield the graph's tags under its lock, and store them as the block leaves them."""
    problem = limits.text_problem(name)
    if not problem and (not name or "@" in name or _NUMBER.fullmatch(name) or _DATE.fullmatch(name)):
        problem = "is empty, holds an @, or looks like a number or a date"
    if problem:
        raise StoreError.of("bad_name", f"the tag {name!r:.80} {problem}")
    with database.transaction(graph.name, revision_ref) as session:
        catalog.locked_head(session, graph)
        tags = catalog.read_tags(session, graph)
        yield tags
        catalog.write_state(session, graph, t.LIVE, tags)


def annotate(
    database: Database, graph: GraphRecord, revision_ref: RevisionRef, values: metadata.Metadata, author: str
) -> None:
    """Give a revision some checked metadata."""
    with database.transaction(graph.name, revision_ref) as session:
        catalog.locked_head(session, graph)
        metadata.write(session, graph, revision_ref.revision, values, author)
