"""Reading links: the log entries of a fork, a merge or a rebase, which name a revision of another graph."""

import json
from typing import Any

from sqlalchemy import ClauseElement, bindparam, or_, select

from gstore.sql import catalog
from gstore.sql.catalog import GraphRecord
from gstore.sql.session import Reads
from gstore.sql.statements import Statement, Syntax, const
from gstore.sql.tables import LIVE, graphs, revisions

Links = dict[int, dict[str, Any]]  # the edit that names the other graph, by revision

_LINKING_EDITS = ("fork", "merge", "rebase")
_LINK_FIELDS = ("do", "graph", "revision", "digest", "lineage")
_EDIT_PATTERNS = {"merge": '[{"do":"merge"%', "rebase": '[{"do":"rebase"%'}


@Statement
def _links(syntax: Syntax) -> ClauseElement:
    """Select the number and edits of the revisions up to `upto` that may be links: the first, merges and rebases."""
    log = revisions.c
    may_link = or_(log.number == const(1), *(log.edits.like(bindparam(name)) for name in _EDIT_PATTERNS))
    entries = select(log.number, log.edits).where(log.graph == bindparam("graph"), log.number <= bindparam("upto"))
    return entries.where(may_link)


def read_links(reads: Reads, graph: GraphRecord, upto: int) -> Links:
    """Return a graph's links up to a revision."""
    links: Links = {}
    for number, edits in reads.rows(_links, graph=graph.id, upto=upto, **_EDIT_PATTERNS):
        first_edit = json.loads(edits)[0]
        if first_edit["do"] in _LINKING_EDITS:
            links[number] = {key: first_edit[key] for key in _LINK_FIELDS if key in first_edit}
    return links


def links_of_dropped(reads: Reads, lineage: str, upto: int) -> Links:
    """Return the links, up to a revision, that were saved when the graph with the root digest `lineage` was dropped."""
    for _, entry in catalog.dropped_graphs(reads):
        [drop] = entry.edits
        if lineage and drop.get("lineage") == lineage:
            return {int(number): link for number, link in drop["links"].items() if int(number) <= upto}
    return {}


@Statement
def _graphs_with_revision(syntax: Syntax) -> ClauseElement:
    """Select the names of the live graphs whose revision `number` has the digest `digest`, oldest graph first."""
    log = revisions.c
    digest = select(log.digest).where(log.graph == graphs.c.id, log.number == bindparam("number")).scalar_subquery()
    names = select(graphs.c.name).where(graphs.c.state == const(LIVE), digest == bindparam("digest"))
    return names.order_by(graphs.c.id)


def graph_with_revision(reads: Reads, number: int, digest: str) -> GraphRecord | None:
    """Return the oldest live graph that has a revision with this number and digest, or None."""
    rows = reads.rows(_graphs_with_revision, number=number, digest=digest)
    return catalog.find_graph(reads, rows[0][0]) if rows else None
