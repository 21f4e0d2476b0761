"""A flag for each graph that says whether its main graph has shape annotations.

An edit of a graph that has none need not look for them. The flag may stay true after the annotations have gone.
"""

from collections.abc import Iterator

from gstore.core.delta import Delta
from gstore.core.errors import Fault
from gstore.core.rows import MAIN
from gstore.sql.derived.head import GraphHead, altered_cache, delete_rows, stored_rows
from gstore.sql.read.revision_reader import RevisionReader
from gstore.sql.tables import annotation_marks
from gstore.tf.annotations import adds_annotations, has_annotations

TABLE = annotation_marks


def may_be_annotated(head: RevisionReader) -> bool:
    """Return whether the main graph of a head may have shape annotations. Without the write lock, look at its nodes."""
    rows = stored_rows(head.session, TABLE, [head.graph.id]) if head.session else []
    if not rows:
        return has_annotations(head.body(MAIN).columns())
    [(_, is_annotated)] = rows
    return bool(is_annotated)


def build(head: GraphHead) -> None:
    """Write the flag of a new graph."""
    is_annotated = has_annotations(head.state.body(MAIN).columns())
    head.session.insert_rows(TABLE, [(head.graph.id, int(is_annotated))])


def update(head: GraphHead, parent: RevisionReader, delta: Delta) -> None:
    """Set the flag if the change annotates a node."""
    if adds_annotations(delta.bodies[MAIN]):
        delete_rows(head.session, TABLE, [head.graph.id])
        head.session.insert_rows(TABLE, [(head.graph.id, 1)])


def verify(head: GraphHead) -> Iterator[Fault]:
    """Yield a fault if the flag denies annotations that the graph has."""
    flags = [flag for _, flag in stored_rows(head.session, TABLE, [head.graph.id])]
    denies_annotations = any(not flag for flag in flags)
    if denies_annotations and has_annotations(head.state.body(MAIN).columns()):
        yield altered_cache(TABLE, f"the flag that says that {head.graph.name!r} has shape annotations")
