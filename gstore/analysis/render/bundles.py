"""The arrows of an outline: one for all the edges between two boxes, and few enough to read."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from gstore.analysis.render.dot import Arrow, Box, Drawing, drawing
from gstore.analysis.render.draw import shape_text
from gstore.analysis.render.layers import shape_list
from gstore.core.arrays import ABSENT, Index, Ints
from gstore.core.reader import BodyReader
from gstore.tf.state import State

_MOST_ARROWS = 500
_EDGES_WORTH_SHAPES = 8  # in one arrow
_BOXES_OF_A_TANGLE = 12
_ARROWS_FOR_EACH_IN_A_TANGLE = 1.5
_ARROWS_OF_A_HUB = 5


def bundles(state: State, body: BodyReader, sources: Ints, targets: Ints, keys: Sequence[object]) -> list[Arrow]:
    """One arrow for each two boxes that are joined.

    `sources` has each node's box as a place in `keys`, or ABSENT, for the edges that leave the node. `targets` has it
    for those that arrive.
    """
    edges = body.columns().edges
    starts, ends = sources[edges.src], targets[edges.dst]
    joins = np.flatnonzero((starts != ends) & (starts != ABSENT) & (ends != ABSENT))
    pairs = starts[joins] * len(keys) + ends[joins]
    is_regular = ~edges.is_control[joins]
    totals = np.bincount(pairs)
    regular_counts = np.bincount(pairs[is_regular], minlength=len(totals))
    is_thin = is_regular & (regular_counts[pairs] <= _EDGES_WORTH_SHAPES)
    shapes = _shapes(state, body, joins[is_thin], pairs[is_thin])
    arrows = []
    for pair in np.flatnonzero(totals).tolist():
        source, target = divmod(pair, len(keys))
        count = regular_counts.item(pair)
        label = shape_list(shapes[pair]) or (f"{count:,} edges" if count > 1 else "")
        arrows.append(Arrow(keys[source], keys[target], is_control=not count, label=label))
    return arrows


def _shapes(state: State, body: BodyReader, edges: Index, pairs: Index) -> dict[int, dict[str, None]]:
    """The distinct shapes of some edges, by the pair of boxes that they join."""
    shapes: dict[int, dict[str, None]] = defaultdict(dict)
    if state.is_large:
        return shapes
    columns = body.columns()
    ports = state.ports(body.name)
    sources = columns.rows(columns.edges.src[edges])
    for pair, edge, source in zip(pairs.tolist(), columns.edge_rows(edges), sources, strict=True):
        shapes[pair][shape_text(state, body, source, ports.port(source, edge.input))] = None
    return shapes


def readable_drawing(boxes: dict[object, Box], arrows: list[Arrow]) -> Drawing:
    """Say in words what would take too many arrows. Control arrows are the first to be left out."""
    is_tangle = len(boxes) >= _BOXES_OF_A_TANGLE and len(arrows) >= _ARROWS_FOR_EACH_IN_A_TANGLE * len(boxes)
    boxes = dict(boxes)
    for hub, into in (_into_hubs(boxes, arrows) if is_tangle else {}).items():
        regular = [arrow for arrow in into if not arrow.is_control]
        only_waits_for_many = len(regular) < _ARROWS_OF_A_HUB
        told = [arrow for arrow in into if arrow.is_control] if only_waits_for_many else into
        first = boxes[told[0].source].title
        note = f"{'waits for' if only_waits_for_many else 'reads'} {first:.20} and {len(told) - 1:,} more"
        boxes[hub] = boxes[hub]._replace(notes=(*boxes[hub].notes, note))
        arrows = [arrow for arrow in arrows if arrow.target != hub or (only_waits_for_many and not arrow.is_control)]
    if len(arrows) > _MOST_ARROWS:
        boxes["left out"] = Box(f"{len(arrows) - _MOST_ARROWS:,} arrows are left out", "", "outside")
    arrows.sort(key=lambda arrow: arrow.is_control)
    return drawing(boxes, arrows[:_MOST_ARROWS])


def _into_hubs(boxes: dict[object, Box], arrows: list[Arrow]) -> dict[object, list[Arrow]]:
    """The arrows into each folder that reads much of the rest, as gradients and savers do."""
    sources = defaultdict(list)
    for arrow in arrows:
        sources[arrow.target].append(arrow)
    hubs = {key: into for key, into in sources.items() if boxes[key].style in ("scope", "outside")}
    return {key: into for key, into in hubs.items() if len(into) >= _ARROWS_OF_A_HUB}
