"""One level of a graph as a drawing whose boxes lead further in. What is too much is summarised, never refused."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from functools import cached_property
from typing import NamedTuple

import numpy as np

from gstore.core import attr_sets, constants
from gstore.core.arrays import ABSENT, Coded, Ints, Mask, ints
from gstore.core.rows import MAIN, StandIn
from gstore.errors import not_found
from gstore.flat.layering import handed_resources, layering_of
from gstore.flat.purpose import ops_by_layer
from gstore.flat.state import FlatState
from gstore.render import draw, grouping
from gstore.render.dot import Arrow, Box, Drawing, drawing
from gstore.render.grouping import Groups
from gstore.render.layers import op_list, shape_list
from gstore.tf.ops import families
from gstore.tf.state import State
from gstore.values import Place

_MOST_LAYERS = 250
_MOST_ARROWS = 500
_NEIGHBOURS_SHOWN = 5
_BOXES_OF_A_TANGLE = 12
_ARROWS_FOR_EACH_IN_A_TANGLE = 1.5
_ARROWS_OF_A_HUB = 5
_WEIGHTS_SHOWN = 3
_LONGEST_VALUE = 16  # characters
_EDGES_WORTH_SHAPES = 8  # in one arrow


class _Outside(NamedTuple):
    """The key of a box for what feeds the outline, or reads from it. One with no `place` counts the rest."""

    place: Place | None
    upstream: bool


def outline(state: State, body: str, place: Place) -> Drawing:
    return _Outline(state, body, place).drawn()


class _Outline:
    def __init__(self, state: State, body: str, place: Place) -> None:
        self._state = state
        self._body = state.body(body)
        self._columns = columns = self._body.columns()
        self._place = place
        self._layering = layering_of(state) if isinstance(state, FlatState) and body == MAIN else None
        self._shows_layers = self._layering is not None and place.layer is None and place.scope is None
        self._is_weight = grouping.weights(columns, handed_resources(state, columns))

    def drawn(self) -> Drawing:
        groups = self._groups()
        part = self._place.part or range(len(groups.titles))
        chosen = range(len(groups.titles))[part.start : part.stop]
        if self._place.part is not None and not chosen:
            raise not_found("scope", f"part {part.start} to {part.stop}")
        groups = groups.take(list(chosen))
        runs = grouping.runs(groups.titles, _MOST_LAYERS if self._shows_layers else grouping.MOST_GROUPS)
        box_of_group = ints([*(number for number, run in enumerate(runs) for _ in run), ABSENT])
        box_of_node = box_of_group[groups.codes]
        boxes: dict[object, Box] = dict(enumerate(self._boxes(groups, runs, chosen.start)))

        edges = self._columns.edges
        sources, targets = box_of_node[edges.src], box_of_node[edges.dst]
        arrows = self._arrows(sources, targets, list(boxes))
        for upstream in (True, False):
            arrows += self._to_the_outside(box_of_node, boxes, upstream)
        arrows = _untangled(boxes, arrows)
        if len(arrows) > _MOST_ARROWS:
            boxes["left out"] = Box(f"{len(arrows) - _MOST_ARROWS:,} arrows are left out", "", "outside")
        return drawing(boxes, sorted(arrows, key=lambda arrow: arrow.is_control)[:_MOST_ARROWS])

    def _groups(self) -> Groups:
        if self._layering and self._shows_layers:
            return Groups(self._layering.layers.values, self._layering.layers.codes)
        members = ~self._is_wiring
        layer, scope = self._place.layer, self._place.scope
        if layer is not None:
            layers = self._layering.layers if self._layering else Coded.of([""])
            if not self._layering or layer not in layers.values:
                raise not_found("layer", layer, layers.values)
            members &= layers.codes == layers.values.index(layer)
        prefix = f"{scope}/" if scope is not None else ""
        if prefix:
            members &= self._columns.name_column.spans().starting_with(prefix.encode(errors="replace"))
            if not members.any():
                raise not_found("scope", scope)
        groups = grouping.by_scope(self._columns, members, self._is_weight, prefix)
        return grouping.in_order(self._columns, groups) if len(groups.titles) > grouping.MOST_GROUPS else groups

    @cached_property
    def _is_wiring(self) -> Mask:
        stand_ins = np.flatnonzero(self._columns.stand_ins == StandIn.RESULT)
        is_wiring = np.zeros(len(self._columns), bool)
        is_wiring[stand_ins] = list(map(draw.is_wiring, self._columns.rows(stand_ins)))
        return is_wiring

    def _boxes(self, groups: Groups, runs: list[range], offset: int) -> Iterable[Box]:
        sizes = groups.sizes()
        last_nodes = np.zeros(len(sizes) + 1, np.int32)
        last_nodes[groups.codes] = np.arange(len(groups.codes))
        layer_ops = self._layer_ops() if self._shows_layers else {}
        for run in runs:
            title = groups.titles[run.start]
            size = sum(sizes[run.start : run.stop])
            if len(run) > 1:
                place = self._place._replace(part=range(offset + run.start, offset + run.stop))
                last = groups.titles[run[-1]].removesuffix("/")
                notes = (f"{size:,} nodes in all",)
                yield Box(title.removesuffix("/"), f"to {last}", "scope", place=place, notes=notes)
            elif self._shows_layers:
                style = "input" if families.PLACEHOLDER.issuperset(layer_ops[title]) else "scope"
                yield Box(self._short(title), op_list(layer_ops[title]), style, place=Place(layer=title))
            elif size == 1:
                yield self._node_box(last_nodes.item(run.start), groups.prefix)
            else:
                scope = groups.prefix + title.removesuffix("/")
                place = Place(scope=scope, layer=self._place.layer)
                yield Box(title.removesuffix("/"), f"{size:,} nodes", "scope", place=place)

    def _layer_ops(self) -> dict[str, tuple[str, ...]]:
        assert self._layering
        layers = self._layering.layers
        return dict(zip(layers.values, ops_by_layer(self._columns, layers, self._layering.computes), strict=True))

    @staticmethod
    def _short(layer: str) -> str:
        """Without the model's own scope."""
        return layer.rpartition("/")[2] or layer

    def _node_box(self, node: int, prefix: str) -> Box:
        """It lists the weights that the node reads."""
        columns = self._columns
        row = columns.row(node)
        first, stop = columns.edges.dst.searchsorted(ints([node, node + 1]))
        inputs = columns.edges.take(np.arange(first, stop))
        weights = inputs.src[self._is_weight[inputs.src] & ~inputs.is_control].tolist()
        notes = [self._weight_note(weight) for weight in weights[:_WEIGHTS_SHOWN]]
        if len(weights) > _WEIGHTS_SHOWN:
            notes.append(f"+ {len(weights) - _WEIGHTS_SHOWN:,} more")
        layer_prefix = f"{self._place.layer}/" if self._place.layer else ""
        return draw.node_box(row, prefix=prefix or layer_prefix)._replace(notes=tuple(notes))

    def _weight_note(self, node: int) -> str:
        columns = self._columns
        read = columns.row(node)
        for _ in grouping.READS_A_WEIGHT:
            if columns.ops[node] in grouping.READS_A_WEIGHT:
                node = columns.edges.src.item(columns.fanin_starts[node])
        row = columns.row(node)
        value = constants.small_value(attr_sets.values_of(row.attrs).get("value", b""))
        shape = "" if self._state.is_large else draw.shape_text(self._state, self._body, read, port=0)
        return f"+ {row.name.rpartition('/')[2]} {value if value and len(value) <= _LONGEST_VALUE else shape}"

    def _arrows(self, sources: Ints, targets: Ints, keys: list[object]) -> list[Arrow]:
        """One for each two boxes that are joined. `sources` and `targets` give each edge's ends as places in `keys`."""
        joins = np.flatnonzero((sources != targets) & (sources != ABSENT) & (targets != ABSENT))
        pairs = sources[joins] * len(keys) + targets[joins]
        is_regular = ~self._columns.edges.is_control[joins]
        totals = np.bincount(pairs)
        regular_counts = np.bincount(pairs[is_regular], minlength=len(totals))
        is_thin = is_regular & (regular_counts[pairs] <= _EDGES_WORTH_SHAPES)
        shapes = self._shapes(joins[is_thin], pairs[is_thin])
        arrows = []
        for pair in np.flatnonzero(totals).tolist():
            source, target = divmod(pair, len(keys))
            count = regular_counts.item(pair)
            label = shape_list(shapes[pair]) or (f"{count:,} edges" if count > 1 else "")
            arrows.append(Arrow(keys[source], keys[target], is_control=not count, label=label))
        return arrows

    def _shapes(self, edges: Ints, pairs: Ints) -> dict[int, dict[str, None]]:
        """The distinct shapes of some edges, by the pair of boxes that they join."""
        shapes: dict[int, dict[str, None]] = defaultdict(dict)
        if self._state.is_large:
            return shapes
        columns = self._columns
        ports = self._state.ports(self._body.name)
        sources = columns.rows(columns.edges.src[edges])
        for pair, edge, source in zip(pairs.tolist(), columns.edge_rows(edges), sources, strict=True):
            shapes[pair][draw.shape_text(self._state, self._body, source, ports.port(source, edge.input))] = None
        return shapes

    def _to_the_outside(self, box_of_node: Ints, boxes: dict[object, Box], upstream: bool) -> list[Arrow]:
        """Add boxes for the nearest things on one side that are not shown, and give the arrows."""
        is_outside = (box_of_node == ABSENT) & ~self._is_weight & ~self._is_wiring
        if not is_outside.any():
            return []
        edges = self._columns.edges
        far, near = (edges.src, edges.dst) if upstream else (edges.dst, edges.src)
        crosses = is_outside[far] & (box_of_node[near] != ABSENT)
        if not crosses.any():
            return []
        nodes = np.unique(far[crosses])
        places = self._places_outside(nodes)
        shown = {place for place, _ in Counter(places).most_common(_NEIGHBOURS_SHOWN)}
        outer = Coded.of(_Outside(place if place in shown else None, upstream) for place in places)
        keys = [*boxes, *outer.values]
        far_boxes = np.full(len(box_of_node), ABSENT, np.int32)
        far_boxes[nodes] = outer.codes + len(boxes)
        for key in outer.values:
            title = _title(key.place) if key.place else f"{len(set(places)) - len(shown):,} more"
            boxes[key] = Box(title, "", "outside", place=key.place)
        if upstream:
            return self._arrows(far_boxes[far], box_of_node[near], keys)
        return self._arrows(box_of_node[near], far_boxes[far], keys)

    def _places_outside(self, nodes: Ints) -> list[Place]:
        """Each node's layer if that is another, or else its scope at the depth of the outline's, or else itself."""
        depth = 1 if self._place.scope is None else self._place.scope.count("/") + 1
        layers = self._layering.layers.take(nodes).tolist() if self._layering else [None] * len(nodes)
        places = []
        for name, layer in zip(self._columns.name_column.at(nodes), layers, strict=True):
            levels = name.split("/", depth)
            scope = "/".join(levels[:depth])
            if layer != self._place.layer:
                places.append(Place(layer=layer))
            elif len(levels) > depth and scope != self._place.scope:
                places.append(Place(scope=scope, layer=layer))
            else:
                places.append(Place(node=name))
        return places


def _untangled(boxes: dict[object, Box], arrows: list[Arrow]) -> list[Arrow]:
    """In a tangle, a folder that reads much of the rest, as gradients and savers do, says so in words."""
    if len(boxes) < _BOXES_OF_A_TANGLE or len(arrows) < _ARROWS_FOR_EACH_IN_A_TANGLE * len(boxes):
        return arrows
    for hub in boxes:
        sources = [boxes[arrow.source].title for arrow in arrows if arrow.target == hub]
        if boxes[hub].style not in ("scope", "outside") or len(sources) < _ARROWS_OF_A_HUB:
            continue
        note = f"reads {sources[0]:.20} and {len(sources) - 1:,} more"
        boxes[hub] = boxes[hub]._replace(notes=(*boxes[hub].notes, note))
        arrows = [arrow for arrow in arrows if arrow.target != hub]
    return arrows


def _title(place: Place) -> str:
    return place.node or place.scope or place.layer or ""
