"""Changing the tags and the metadata of revisions. No revision's digest covers either."""

from collections.abc import Iterator
from contextlib import contextmanager

from gstore.core import limits
from gstore.core.errors import Advice, NotFoundError, StoreError, did_you_mean
from gstore.history.revisions import is_number_or_date
from gstore.sql import catalog, metadata, notes
from gstore.sql import tables as t
from gstore.sql.catalog import GraphRecord
from gstore.sql.database import Database
from gstore.sql.identity_check import RevisionRef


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
    if not problem and (not name or "@" in name or is_number_or_date(name)):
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
