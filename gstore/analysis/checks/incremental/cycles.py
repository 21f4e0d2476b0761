"""Ruling out that a change closes a cycle, without reading the whole body."""

from gstore.analysis.checks.incremental.body_change import BodyChange, Budget, OverBudget, sources_of
from gstore.analysis.cycles import cycles
from gstore.core.columns import Columns
from gstore.core.reader import BodyReader
from gstore.core.rows import Edge
from gstore.tf.ops import families

_LOOP_ENDS = families.MERGE | families.NEXT_ITERATION


def may_close_a_cycle(change: BodyChange) -> bool:
    """Return False if the change is sure to put no node on a cycle."""
    if _touches_back_edges(change) or _has_cycle_among_added(change):
        return True
    if change.only_adds_nodes:
        return False
    budget = Budget(change.after)
    try:
        edges = (edge for edge in change.inputs_of_old_nodes() if not change.is_implied(edge, budget))
        return any(_is_on_a_cycle(change.after, edge, budget) for edge in edges)
    except OverBudget:
        return True


def _touches_back_edges(change: BodyChange) -> bool:
    """Return whether the change may alter which edges lead back to the start of a while loop, and so are no cycle."""
    ops = {row.op for old, new in change.altered.values() if old.op != new.op for row in (old, new)}
    ops.update(row.op for row in change.added.values())
    ops.update(row.op for row in change.after.numbered(change.rewired(with_controls=True)))
    return not ops.isdisjoint(_LOOP_ENDS)


def _has_cycle_among_added(change: BodyChange) -> bool:
    """Return whether the added nodes form a cycle by themselves."""
    ids = {row.name: node for node, row in change.added.items()}
    edges = [edge for node in change.added for edge in change.new_inputs.get(node, ()) if edge.src in ids]
    all_read_earlier_nodes = all(ids[edge.src] < edge.dst for edge in edges)
    if all_read_earlier_nodes:
        return False
    return bool(cycles(Columns.of(list(change.added.values()), edges)))


def _is_on_a_cycle(body: BodyReader, edge: Edge, budget: Budget) -> bool:
    """Return whether an edge's source depends on its consumer.

    One walk goes upstream from the source, and another downstream from the consumer. The first to end settles it.
    """
    upper = body.named([edge.src])
    lower = body.numbered([edge.dst])
    [source] = upper
    above, below = {source.id}, {edge.dst}
    while upper and edge.dst not in above:
        budget.spend(len(upper) + len(lower))
        upper = [row for row in sources_of(body, upper) if row.id not in above]
        above.update(row.id for row in upper)
        if source.id not in below:  # this walk follows back edges too, so reaching the source proves nothing
            if not lower:
                return False
            consumers = {each.dst for each, _ in body.consumers([row.name for row in lower])}
            lower = body.numbered(consumers - below)
            below |= consumers
    return edge.dst in above
