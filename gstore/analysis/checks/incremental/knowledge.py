"""What earlier checks have found out about a main graph, which each checked commit hands on to the next."""

from __future__ import annotations

from collections.abc import Collection, Hashable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from gstore import analysis
from gstore.core.rows import MAIN, NodeRow
from gstore.tf.state import State

if TYPE_CHECKING:
    from gstore.analysis.shapes.kinds import ShapeInfos

ShapesById = dict[int, "ShapeInfos"]

_MOST_GRAPHS = 4
_LEAST_COST = 4000  # what `upstream` may always spend, which lasts for about ninety steps


@dataclass
class Knowledge:
    """What earlier checks have found out about a main graph. The next check owns it, and brings it up to date."""

    shapes: ShapesById = field(default_factory=dict)
    sound: set[Hashable] = field(default_factory=set)  # the features of nodes that give no finding


_kept: dict[Hashable, Knowledge] = {}  # by revision, oldest first


def take_knowledge(state: State) -> Knowledge:
    """Remove and return what is known of a revision. The caller then owns it, so threads share nothing."""
    return _kept.pop(_key(state), None) or Knowledge()


def keep_knowledge(state: State, known: Knowledge) -> None:
    """Keep what is known of a revision for the check of the next commit."""
    if known.shapes or known.sound:
        _kept[_key(state)] = known
        for oldest in list(_kept)[:-_MOST_GRAPHS]:
            _kept.pop(oldest, None)


def _key(state: State) -> Hashable:
    """Return a key for a state together with the custom ops that it is read with."""
    return state.identity, id(state.custom_ops) if state.custom_ops else None


class UpstreamShapes:
    """Infers nodes of a main graph from their ancestors, stopping at the nodes whose shapes are `known`."""

    def __init__(self, state: State, known: ShapesById) -> None:
        self.known = known
        self.inference = analysis.shapes.inference.Inference(state, {})
        self._body = state.body(MAIN)
        self._budget: int | None = None

    def learn(self, rows: Collection[NodeRow]) -> None:
        """Add these nodes and their ancestors to `known`, or the whole body once that is quicker."""
        unknown = [row for row in rows if row.id not in self.known]
        if not unknown:
            return
        if self._budget is None:
            self._budget = max(self._body.next_id(), _LEAST_COST)
        region = analysis.shapes.lookup.upstream(self._body, unknown, lambda row: row.id in self.known, self._budget)
        self._budget -= region.cost
        if self._budget < 0:
            region = analysis.shapes.lookup.Upstream(self._body.columns(), ends=[], cost=0)
        ids = region.columns.ids.tolist()
        given = {position: self.known[ids[position]] for position in region.ends}
        inferred = self.inference.of_columns(MAIN, region.columns, given)
        self.known.update(zip(ids, (outputs or () for outputs in inferred.outputs), strict=True))
