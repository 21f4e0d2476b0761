"""The arrows of an outline: one for all the edges between two boxes, and few enough to read."""

from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np

from gstore.analysis.render.dot import Arrow, Box, Drawing, drawing
from gstore.analysis.render.draw import shape_text
from gstore.analysis.render.layers import shape_list
from gstore.core.arrays import ABSENT, Index, Ints
from gstore.core.reader import BodyReader
from gstore.tf.state import State

_MOST_ARROWS = 500
_EDGES_WORTH_SHAPES = 8  # an arrow for more edges shows their count instead
_CROWDED_BOXES = 12
_CROWDED_ARROWS_PER_BOX = 1.5
_ARROWS_OF_A_HUB = 5
_ARROWS_OF_A_BIG_HUB = 8
_ARROWS_OF_A_BROADCAST = 40


def bundles(state: State, body: BodyReader, sources: Ints, targets: Ints, keys: Sequence[object]) -> list[Arrow]:
    """Return one arrow for each pair of boxes that edges join.

    `sources` gives, for each node, the box that its outgoing edges start at, as a place in `keys` or ABSENT. `targets`
    gives the box that its incoming edges end at.
    """
    edges = body.columns().edges
    starts, ends = sources[edges.src], targets[edges.dst]
    between_boxes = np.flatnonzero((starts != ends) & (starts != ABSENT) & (ends != ABSENT))
    pairs = starts[between_boxes] * len(keys) + ends[between_boxes]  # one number for each pair of boxes
    is_regular = ~edges.is_control[between_boxes]
    totals = np.bincount(pairs)
    regular_counts = np.bincount(pairs[is_regular], minlength=len(totals))
    shows_shape = is_regular & (regular_counts[pairs] <= _EDGES_WORTH_SHAPES)
    shapes = _shapes_by_pair(state, body, between_boxes[shows_shape], pairs[shows_shape])
    arrows = []
    for pair in np.flatnonzero(totals).tolist():
        source, target = divmod(pair, len(keys))
        count = regular_counts.item(pair)
        label = shape_list(shapes[pair]) or (f"{count:,} edges" if count > 1 else "")
        arrows.append(Arrow(keys[source], keys[target], is_control=not count, label=label))
    return arrows


def _shapes_by_pair(state: State, body: BodyReader, edges: Index, pairs: Index) -> dict[int, dict[str, None]]:
    """Return the distinct shapes along these edges, by the pair of boxes that they join. A large graph gets none."""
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
    """Return a drawing with few enough arrows to read.

    A note replaces the arrows into each hub of a crowded drawing, and into a big hub outside any drawing. If there are
    still too many, control arrows are the first to be left out.
    """
    is_crowded = len(boxes) >= _CROWDED_BOXES and len(arrows) >= _CROWDED_ARROWS_PER_BOX * len(boxes)
    hubs = _arrows_into_hubs(boxes, arrows)
    if not is_crowded:
        is_outside = {hub: boxes[hub].style == "outside" for hub in hubs}
        hubs = {hub: into for hub, into in hubs.items() if is_outside[hub] and len(into) >= _ARROWS_OF_A_BIG_HUB}
    boxes = dict(boxes)
    for hub, incoming in hubs.items():
        regular = [arrow for arrow in incoming if not arrow.is_control]
        keeps_regular = len(regular) < _ARROWS_OF_A_HUB  # then only its control arrows make it a hub
        replaced = [arrow for arrow in incoming if arrow.is_control] if keeps_regular else incoming
        verb = "waits for" if keeps_regular else "reads"
        first = boxes[replaced[0].source].title
        note = f"{verb} {first:.20} and {len(replaced) - 1:,} more"
        boxes[hub] = boxes[hub]._replace(notes=(*boxes[hub].notes, note))
        arrows = [arrow for arrow in arrows if arrow.target != hub or (keeps_regular and not arrow.is_control)]
    if is_crowded:
        arrows = _without_broadcasts(boxes, arrows)
    if len(arrows) > _MOST_ARROWS:
        boxes["left out"] = Box(f"{len(arrows) - _MOST_ARROWS:,} arrows are left out", "", "outside")
    arrows.sort(key=lambda arrow: arrow.is_control)
    return drawing(boxes, arrows[:_MOST_ARROWS])


def _without_broadcasts(boxes: dict[object, Box], arrows: list[Arrow]) -> list[Arrow]:
    """Replace with a note in `boxes` the arrows from a box that very many others read, such as a learning phase.

    Such arrows run the length of the picture, and take most of the time of its layout. The only arrow into a box stays.
    """
    arrows_into = Counter(arrow.target for arrow in arrows)
    by_source = defaultdict(list)
    for arrow in arrows:
        if arrows_into[arrow.target] > 1:
            by_source[arrow.source].append(arrow)
    replaced: set[Arrow] = set()
    for source, outgoing in by_source.items():
        if len(outgoing) >= _ARROWS_OF_A_BROADCAST:
            note = f"feeds {boxes[outgoing[0].target].title:.20} and {len(outgoing) - 1:,} more"
            boxes[source] = boxes[source]._replace(notes=(*boxes[source].notes, note))
            replaced.update(outgoing)
    return [arrow for arrow in arrows if arrow not in replaced]


def _arrows_into_hubs(boxes: dict[object, Box], arrows: list[Arrow]) -> dict[object, list[Arrow]]:
    """Return the arrows into each group's box that reads many other boxes, as gradients and savers do."""
    by_target = defaultdict(list)
    for arrow in arrows:
        by_target[arrow.target].append(arrow)
    hubs = {}
    for key, incoming in by_target.items():
        box = boxes[key]
        is_group = box.style in ("scope", "outside") or bool(box.place and box.place.layer is not None)
        if is_group and len(incoming) >= _ARROWS_OF_A_HUB:
            hubs[key] = incoming
    return hubs
