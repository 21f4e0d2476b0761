"""Reading links: the log entries of a fork, a merge or a rebase, which name a revision of another graph."""

from __future__ import annotations

import json
from typing import Any

from gstore.sql import catalog
from gstore.sql.catalog import GraphRecord
from gstore.sql.lazy import sa
from gstore.sql.session import Reads
from gstore.sql.statements import Statement, Syntax, const
from gstore.sql.tables import LIVE, graphs, revisions

Links = dict[int, dict[str, Any]]  # the edit that names the other graph, by revision
Operations = dict[int, dict[str, Any]]  # the edit of a history operation, by revision

_LINK_FIELDS = ("do", "graph", "revision", "digest", "lineage")
_EDIT_PATTERNS = {name: f'[{{"do":"{name}"%' for name in ("merge", "cherry_pick", "rebase", "revert", "restore")}


@Statement
def _operations(syntax: Syntax) -> sa.ClauseElement:
    """Select the number and edits of revision 1, and of those up to `upto` that bring in work or undo it."""
    log = revisions.c
    is_wanted = sa.or_(log.number == const(1), *(log.edits.like(sa.bindparam(name)) for name in _EDIT_PATTERNS))
    entries = sa.select(log.number, log.edits).where(log.graph == sa.bindparam("graph"))
    return entries.where(log.number <= sa.bindparam("upto"), is_wanted)


def read_operations(reads: Reads, graph: GraphRecord, upto: int) -> Operations:
    """Return a graph's first edit, and its merges, picks, rebases, reverts and restores up to a revision."""
    rows = reads.rows(_operations, graph=graph.id, upto=upto, **_EDIT_PATTERNS)
    return {number: json.loads(edits)[0] for number, edits in rows}


def in_effect(operations: Operations) -> Operations:
    """Return the operations that no later one has reverted, restored away or skipped, newest first."""
    found: Operations = {}
    undone: set[int] = set()
    restored = max(operations)
    for number in sorted(operations, reverse=True):
        if number > restored or (number in undone and number > 1):
            continue
        edit = found[number] = operations[number]
        undone.update(edit.get("skip", ()))
        if edit["do"] == "revert":
            undone.add(edit["revision"])
        elif edit["do"] == "restore":
            restored = edit["revision"]
    return found


def read_links(reads: Reads, graph: GraphRecord, upto: int) -> Links:
    """Return a graph's links up to a revision.

    A rebase that was undone is no link, and neither is a merge that a rebase has skipped. A merge that was reverted
    still is, as in git, so that the next merge leaves its changes undone.
    """
    operations = read_operations(reads, graph, upto)
    effective = in_effect(operations)
    skipped = {number for edit in effective.values() for number in edit.get("skip", ())}
    links: Links = {}
    for number, edit in operations.items():
        is_rebase = edit["do"] == "rebase" and number in effective
        is_merge = edit["do"] == "merge" and number not in skipped
        if is_rebase or is_merge or edit["do"] == "fork":
            links[number] = {key: edit[key] for key in _LINK_FIELDS if key in edit}
    return links


def links_of_dropped(reads: Reads, lineage: str, upto: int) -> Links:
    """Return the links, up to a revision, that were saved when the graph with the root digest `lineage` was dropped."""
    for _, entry in catalog.dropped_graphs(reads):
        [drop] = entry.edits
        if lineage and drop.get("lineage") == lineage:
            return {int(number): link for number, link in drop["links"].items() if int(number) <= upto}
    return {}


@Statement
def _graphs_with_revision(syntax: Syntax) -> sa.ClauseElement:
    """Select the names of the live graphs whose revision `number` has the digest `digest`, oldest graph first."""
    log = revisions.c
    is_the_revision = log.graph == graphs.c.id, log.number == sa.bindparam("number")
    digest = sa.select(log.digest).where(*is_the_revision).scalar_subquery()
    names = sa.select(graphs.c.name).where(graphs.c.state == const(LIVE), digest == sa.bindparam("digest"))
    return names.order_by(graphs.c.id)


def graph_with_revision(reads: Reads, number: int, digest: str) -> GraphRecord | None:
    """Return the oldest live graph that has a revision with this number and digest, or None."""
    rows = reads.rows(_graphs_with_revision, number=number, digest=digest)
    return catalog.find_graph(reads, rows[0][0]) if rows else None
