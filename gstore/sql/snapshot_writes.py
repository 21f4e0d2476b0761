"""When a body gets a new snapshot."""

from collections.abc import Iterable

from gstore.core import packing
from gstore.core.reader import GraphReader
from gstore.core.rows import Delta
from gstore.sql import snapshots
from gstore.sql.reads import RevisionReader


def outdated_by(delta: Delta, graph: GraphReader) -> list[str]:
    """The bodies that a commit changes too much for a reader to patch their snapshots. `graph` is its result."""
    outdated = []
    for body, changes in delta.bodies.items():
        pairs = [*changes.nodes.values(), *changes.edges.values()]
        rows = sum(row is not None for pair in pairs for row in pair)
        may_be_much = not snapshots.is_worth_patching(rows, nodes=0)  # which spares a small commit the question
        if may_be_much and not snapshots.is_worth_patching(rows, graph.body(body).next_id()):
            outdated.append(body)
    return outdated


def renew(head: RevisionReader, bodies: Iterable[str], source: GraphReader | None = None) -> None:
    """Take snapshots of those that are large, in the transaction of `head`. `source` has the same columns at hand."""
    assert head.session
    for name in bodies:
        body = (source or head).body(name)
        if snapshots.is_worthwhile(head.body(name).next_id()):
            columns = body.columns()
            sections = packing.pack(columns) if snapshots.is_worthwhile(len(columns)) else {}
            snapshots.write(head.session, head.body_id(name), head.anchor, sections)
