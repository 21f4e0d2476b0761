"""Ruling out that new edges close a cycle, without reading the whole of a large body."""

from collections.abc import Collection

from gstore.core.delta import BodyDelta
from gstore.core.reader import BodyReader
from gstore.core.rows import Edge

_LEVELS_OF_A_SHORTCUT = 4
_LEVELS_WORTH_WALKING = 5000  # about as long as it takes to read a million nodes
_NODES_WORTH_WALKING = 100_000


def may_close_a_cycle(before: BodyReader, after: BodyReader, changes: BodyDelta) -> bool:
    """Return whether the edges that `changes` adds may close a cycle.

    False is certain, except for a cycle that lies wholly among the added nodes.
    """
    added = {node for node, (old, _) in changes.nodes.items() if old is None}
    into_old_nodes = [edge for edge in changes.edges.opened() if edge.dst not in added]
    return _walks_meet(after, [edge for edge in into_old_nodes if not _is_implied(before, after, edge, added)])


def _is_implied(before: BodyReader, after: BodyReader, edge: Edge, added: set[int]) -> bool:
    """Return whether a new edge's consumer already depended on the old nodes that the edge leads from.

    That is so when a node is inserted, bypassed or renamed. Only the nearest levels are searched.
    """
    sources = {row.id for row in after.named([edge.src])}
    passed: set[int] = set()
    while new_sources := (sources & added) - passed:
        passed |= new_sources
        sources |= _upstream(after, new_sources)
    unseen = sources - added
    level = {edge.dst}
    for _ in range(_LEVELS_OF_A_SHORTCUT):
        level = _upstream(before, level) if unseen else set()
        unseen -= level
    return not unseen


def _upstream(body: BodyReader, ids: Collection[int]) -> set[int]:
    """Return the ids of the nodes that the given nodes read directly."""
    return {row.id for row in body.named({edge.src for edge in body.inputs(ids)})}


def _downstream(body: BodyReader, ids: Collection[int]) -> set[int]:
    """Return the ids of the nodes that read the given nodes directly."""
    return {edge.dst for edge, _ in body.consumers([row.name for row in body.numbered(ids)])}


def _walks_meet(body: BodyReader, edges: list[Edge]) -> bool:
    """Return whether the walks upstream and downstream from any of the edges meet, or get too long to finish.

    The two walks advance in turn. An edge is on no cycle if either ends first.
    """
    levels = nodes = 0
    for edge in edges:
        below, above = {edge.dst}, {row.id for row in body.named([edge.src])}
        lowest, highest = set(below), set(above)
        while lowest and highest:
            lowest = _downstream(body, lowest) - below
            highest = _upstream(body, highest) - above
            below |= lowest
            above |= highest
            levels += 1
            nodes += len(lowest) + len(highest)
            have_met = not (lowest.isdisjoint(above) and highest.isdisjoint(below))
            if have_met or levels > _LEVELS_WORTH_WALKING or nodes > _NODES_WORTH_WALKING:
                return True
    return False
