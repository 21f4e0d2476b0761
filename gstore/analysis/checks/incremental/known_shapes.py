"""The shapes that earlier checks have inferred in a main graph, which each checked commit hands on to the next."""

from collections.abc import Collection, Hashable

from gstore.analysis.shapes.inference import Inference
from gstore.analysis.shapes.kinds import ShapeInfos
from gstore.analysis.shapes.lookup import Upstream, upstream
from gstore.core.rows import MAIN, NodeRow
from gstore.tf.state import State

ShapesById = dict[int, ShapeInfos]

_MOST_GRAPHS = 4
_LEAST_COST = 4000  # what `upstream` may always spend, which lasts for about ninety steps

_kept: dict[Hashable, ShapesById] = {}  # by revision, oldest first


def take_known_shapes(state: State) -> ShapesById:
    """Remove and return what is known of a revision's shapes. The caller then owns it, so threads share nothing."""
    return _kept.pop(_key(state), {})


def keep_known_shapes(state: State, shapes: ShapesById) -> None:
    """Keep what is known of a revision's shapes for the check of the next commit."""
    if shapes:
        _kept[_key(state)] = shapes
        for oldest in list(_kept)[:-_MOST_GRAPHS]:
            _kept.pop(oldest, None)


def _key(state: State) -> Hashable:
    """Return a key for a state together with the custom ops that it is read with."""
    return state.identity, id(state.custom_ops) if state.custom_ops else None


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
