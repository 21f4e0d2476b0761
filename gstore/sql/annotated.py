"""Whether a graph's nodes have shape annotations, so that an edit of one that has none need not look for them.

The answer is derived, and no digest covers it. It may be absent, and it stays true once the annotations have gone.
"""

from __future__ import annotations

from gstore.sql.catalog import GraphRecord
from gstore.sql.lazy import sa
from gstore.sql.session import Session
from gstore.sql.statements import Statement, Syntax
from gstore.sql.tables import annotation_marks


@Statement
def _read(syntax: Syntax) -> sa.ClauseElement:
    return sa.select(annotation_marks.c.is_annotated).where(annotation_marks.c.graph == sa.bindparam("graph"))


@Statement
def _delete(syntax: Syntax) -> sa.ClauseElement:
    return sa.delete(annotation_marks.core).where(annotation_marks.c.graph == sa.bindparam("graph"))


def read_mark(session: Session, graph: GraphRecord) -> bool | None:
    rows = session.rows(_read, graph=graph.id)
    return bool(rows[0][0]) if rows else None


def write_mark(session: Session, graph: GraphRecord, is_annotated: bool) -> None:
    session.write(_delete, graph=graph.id)
    session.insert_rows(annotation_marks, [(graph.id, int(is_annotated))])
