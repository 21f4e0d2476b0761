"""Finding a revision by number, tag or date."""

import re
from datetime import UTC, date, datetime, timedelta
from typing import NamedTuple

from gstore.core.errors import Advice, FormatError, NotFoundError, did_you_mean
from gstore.core.values import Revision
from gstore.sql import catalog
from gstore.sql.catalog import GraphRecord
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


def is_number_or_date(text: str) -> bool:
    """Return whether `resolve` takes text for a number or a date, and so never for a tag."""
    return bool(_NUMBER.fullmatch(text) or _DATE.fullmatch(text))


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
