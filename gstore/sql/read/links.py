"""The entries of a log that name a revision of another graph: a fork, a merge and a rebase."""

import json
from typing import Any

from sqlalchemy import ClauseElement, bindparam, or_, select

from gstore.sql import catalog
from gstore.sql.catalog import GraphRecord
from gstore.sql.session import Reads
from gstore.sql.statements import Statement, Syntax, const
from gstore.sql.tables import LIVE, graphs, revisions

Links = dict[int, dict[str, Any]]  # each one's edit, by revision

_LINKING = ("fork", "merge", "rebase")
_LINK_FIELDS = ("do", "graph", "revision", "digest", "lineage")
_STARTS = {"merge": '[{"do":"merge"%', "rebase": '[{"do":"rebase"%'}


@Statement
def _links(syntax: Syntax) -> ClauseElement:
    log = revisions.c
    may_link = or_(log.number == const(1), *(log.edits.like(bindparam(name)) for name in _STARTS))
    return select(log.number, log.edits).where(
        log.graph == bindparam("graph"), log.number <= bindparam("upto"), may_link
    )


def read_links(reads: Reads, graph: GraphRecord, upto: int) -> Links:
    edits = {number: json.loads(text)[0] for number, text in reads.rows(_links, graph=graph.id, upto=upto, **_STARTS)}
    linking = {number: edit for number, edit in edits.items() if edit["do"] in _LINKING}
    return {number: {key: edit[key] for key in _LINK_FIELDS if key in edit} for number, edit in linking.items()}


def links_of_dropped(reads: Reads, lineage: str, upto: int) -> Links:
    for _, entry in catalog.dropped_graphs(reads):
        [drop] = entry.edits
        if lineage and drop.get("lineage") == lineage:
            return {int(number): link for number, link in drop["links"].items() if int(number) <= upto}
    return {}


@Statement
def _holder(syntax: Syntax) -> ClauseElement:
    log = revisions.c
    digest = select(log.digest).where(log.graph == graphs.c.id, log.number == bindparam("number")).scalar_subquery()
    holders = select(graphs.c.name).where(graphs.c.state == const(LIVE), digest == bindparam("digest"))
    return holders.order_by(graphs.c.id)


def holder_of(reads: Reads, number: int, digest: str) -> GraphRecord | None:
    """A graph that has this revision, whatever it is called now."""
    rows = reads.rows(_holder, number=number, digest=digest)
    return catalog.find_graph(reads, rows[0][0]) if rows else None
