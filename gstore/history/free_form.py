"""Free-form graphs: those that began empty, and their forks. People keep graphs of their own ops in them."""

from gstore import history
from gstore.core.rows import MAIN
from gstore.sql import catalog
from gstore.sql.read.revision_reader import RevisionReader

FREE_FORM = "free_form"  # a key of a fork's logged edit, so that the fork stays free-form if its origin is dropped


def is_free_form(reader: RevisionReader) -> bool:
    """Return whether commits to a graph are unchecked by default."""
    graph: RevisionReader | None = reader
    while graph is not None:
        first = graph.at(1)
        began_empty = not first.body(MAIN).numbered([0]) and not first.functions()  # a load numbers nodes from 0
        if began_empty:
            return True
        if not graph.graph.origin:
            return False
        [fork_edit] = next(catalog.read_log(graph.reads, graph.graph, [1])).edits
        if FREE_FORM in fork_edit:
            return bool(fork_edit[FREE_FORM])
        graph = history.merge.lineage.linked(graph, fork_edit).reader  # an earlier release made the fork
    return False
