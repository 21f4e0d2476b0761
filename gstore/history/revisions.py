"""Naming a revision by number, tag or date."""

import re
from datetime import UTC, date, datetime, timedelta

from gstore import limits
from gstore.errors import FormatError, NotFoundError, StoreError, did_you_mean
from gstore.sql import catalog, tables
from gstore.sql.catalog import GraphRecord
from gstore.sql.database import Anchor, Database
from gstore.sql.session import Reads
from gstore.values import Revision

When = str | date
RevisionLike = int | When | Revision

_MOST_DIGITS = 30
_NUMBER = re.compile(r"[-+]?[0-9]+")
_DATE = re.compile(r"[0-9]{4}-[0-9]{1,2}(-.*)?", re.DOTALL)
_PRECISION = re.compile(r".{10}(?:.([0-9]{2})(:[0-9]{2})?(:[0-9]{2})?([.,][0-9]+)?)?")
_SPANS = [timedelta(days=1), timedelta(hours=1), timedelta(minutes=1), timedelta(seconds=1), timedelta(microseconds=1)]


def period(when: When) -> tuple[int, int]:
    """The first and last microsecond that a date stands for: "2026-03-01" is that whole day.

    Text without a time zone is UTC, as the log prints it. A naive datetime is local time, as everywhere in Python.
    """
    try:
        if isinstance(when, datetime):
            return (catalog.microseconds(when.astimezone(UTC)),) * 2
        start, precision = datetime.fromisoformat(str(when)), _PRECISION.match(str(when))
        first = catalog.microseconds(start if start.tzinfo else start.replace(tzinfo=UTC))
    except (ValueError, OverflowError, OSError):
        raise FormatError.of("bad_date", f"{when!r:.80} is not a date such as 2026-03-01 or 2026-03-01T14:30") from None
    return first, first + _SPANS[precision.lastindex or 0 if precision else 0] // _SPANS[-1] - 1


def resolve(reads: Reads, graph: GraphRecord, revision: RevisionLike | None) -> Anchor:
    """Find the revision that a number, a tag or a date names. None is the head."""
    if revision is None:
        head = catalog.head(reads, graph)
        return graph.anchor(head.number, head.digest)
    if isinstance(revision, Revision):
        revision = revision.number
    if isinstance(revision, date) or (isinstance(revision, str) and _DATE.fullmatch(revision)):
        _, last_moment = period(revision)
        number = catalog.revision_at(reads, graph, last_moment)
        problem = f"did not exist yet at {revision}"
    elif isinstance(revision, str) and not _NUMBER.fullmatch(revision):
        tags = catalog.read_tags(reads, graph)
        number = tags.get(revision, 0)
        problem = f"has no tag {revision!r:.80}{did_you_mean(revision, tags)}"
    else:
        number = _number(revision)
        problem = ""
    head = catalog.head(reads, graph)
    if not 1 <= number <= head.number:
        shown = number or "of that number"
        problem = problem or f"has no revision {shown}; its revisions are 1 to {head.number}"
        raise NotFoundError.of("no_revision", f"the graph {graph.name!r} {problem}")
    return graph.anchor(number, head.digest) if number == head.number else catalog.anchor_at(reads, graph, number)


def _number(given: object) -> int:
    """0 for what no revision's number could be."""
    try:
        text = str(given)
    except ValueError:  # an integer of thousands of digits
        return 0
    return int(text) if len(text) <= _MOST_DIGITS and _NUMBER.fullmatch(text) else 0


def set_tag(database: Database, graph: GraphRecord, name: str, anchor: Anchor | None, force: bool = False) -> None:
    """An `anchor` of None deletes the tag."""
    if limits.text_problem(name) or not name or "@" in name or _NUMBER.fullmatch(name) or _DATE.fullmatch(name):
        problem = limits.text_problem(name) or "is empty, holds an @, or looks like a number or a date"
        raise StoreError.of("bad_name", f"the tag {name!r:.80} {problem}")
    revision = anchor.revision if anchor else None
    with database.transaction(graph.name, anchor or graph.first) as session:
        catalog.head(session, graph)
        tags = catalog.read_tags(session, graph)
        if revision is None:
            if tags.pop(name, None) is None:
                raise NotFoundError.of(
                    "no_revision", f"the graph {graph.name!r} has no tag {name!r}{did_you_mean(name, tags)}"
                )
        elif tags.get(name, revision) != revision and not force:
            raise StoreError.of(
                "exists", f"the tag {name!r} is on revision {tags[name]}; move it with force=True or --force"
            )
        else:
            tags[name] = revision
        catalog.write_state(session, graph, tables.LIVE, tags)
