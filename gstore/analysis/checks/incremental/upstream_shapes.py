"""Inferring the shapes that some nodes had before a change, from no more of their ancestors than is needed."""

from collections.abc import Collection

from gstore.analysis.checks.incremental.knowledge import ShapesById
from gstore.analysis.shapes.inference import Inference
from gstore.analysis.shapes.lookup import Upstream, upstream
from gstore.core.rows import MAIN, NodeRow
from gstore.tf.state import State

_LEAST_COST = 4000  # what `upstream` may always spend, which lasts for about ninety steps


class UpstreamShapes:
    """Infers nodes of a main graph from their ancestors, stopping at the nodes whose shapes are `known`."""

    def __init__(self, state: State, known: ShapesById) -> None:
        self.known = known
        self.inference = Inference(state, {})
        self._body = state.body(MAIN)
        self._budget: int | None = None

    def learn(self, rows: Collection[NodeRow]) -> None:
        """Add these nodes and their ancestors to `known`, or the whole body once that is quicker."""
        unknown = [row for row in rows if row.id not in self.known]
        if not unknown:
            return
        if self._budget is None:
            self._budget = max(self._body.next_id(), _LEAST_COST)
        region = upstream(self._body, unknown, lambda row: row.id in self.known, self._budget)
        self._budget -= region.cost
        if self._budget < 0:
            region = Upstream(self._body.columns(), ends=[], cost=0)
        ids = region.columns.ids.tolist()
        given = {position: self.known[ids[position]] for position in region.ends}
        inferred = self.inference.of_columns(MAIN, region.columns, given)
        self.known.update(zip(ids, (outputs or () for outputs in inferred.outputs), strict=True))
