"""One level of a graph as a drawing whose boxes lead further in. What is too much is summarised, never refused."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gstore.analysis.flat.layering import Layering
from gstore.analysis.flat.layers import infer_flat_shapes
from gstore.analysis.flat.parameters import parameters
from gstore.analysis.flat.state import FlatState
from gstore.analysis.render import draw, grouping, interface
from gstore.analysis.render.breadcrumbs import breadcrumbs, layer_title, layering_if_flat, with_short_titles
from gstore.analysis.render.bundles import bundles, readable_drawing
from gstore.analysis.render.dot import Arrow, Box, Drawing
from gstore.analysis.render.findings import findings_by_node, marked
from gstore.analysis.render.grouping import Groups
from gstore.analysis.render.layers import layer_boxes
from gstore.analysis.render.weights import Weights
from gstore.core import attr_sets
from gstore.core.arrays import ABSENT, DictionaryColumn, Ints, Mask
from gstore.core.columns import Columns
from gstore.core.errors import Fault, FormatError, NotFoundError, not_found
from gstore.core.rows import MAIN, NodeRow, StandIn
from gstore.core.summaries import summarise
from gstore.core.values import Place
from gstore.tf.state import State

_MOST_LAYERS = 250
_NEIGHBOURS_SHOWN = 5
_WEIGHTS_OF_A_LAYER_SHOWN = 2
_TELLING_ATTRS = ("equation", "ksize", "strides", "dilations")


class _Outside(NamedTuple):
    """The key of a box for what feeds the outline, or reads from it. One with no `place` counts the rest."""

    place: Place | None
    upstream: bool


def outline(state: State, body: str, place: Place, findings: Sequence[Fault]) -> Drawing:
    """Draw one level of a body: its top, or the layer, scope or part that `place` names."""
    return _Outline(state, body, place).draw_level(findings)


class _Outline:
    """The making of one outline: its groups of nodes, their boxes, and the boxes for their neighbours outside."""

    def __init__(self, state: State, body: str, place: Place) -> None:
        self._state = state
        self._body = state.body(body)
        self._columns = self._body.columns()
        self._place = place
        self._layering = layering_if_flat(state, body)
        self._flat = state if isinstance(state, FlatState) and body == MAIN else None
        self._inputs = interface.input_boxes(self._flat) if self._flat else {}
        self._shows_layers = self._layering is not None and place.layer is None and place.scope is None
        self._weights = Weights(state, self._body)
        self._is_hidden = _hidden_results(self._columns)
        self._level = self._groups()  # all the groups, even if only a part of them is shown

    def draw_level(self, findings: Sequence[Fault]) -> Drawing:
        """Return the drawing of the level, or of the part of it that was asked for."""
        part = _existing_part(self._place.part, len(self._level.titles))
        groups = self._level.take(list(part))
        most_boxes = _MOST_LAYERS if self._shows_layers else grouping.MOST_GROUPS
        batches = grouping.batches(groups, most_boxes)
        boxes: dict[object, Box] = dict(enumerate(self._boxes(groups, batches, part.start)))
        box_of_node = groups.batch_of_each_node(batches)
        self._put_in_loops(boxes)
        self._mark(findings, box_of_node, boxes)

        arrows = bundles(self._state, self._body, box_of_node, box_of_node, list(boxes))
        for upstream in (True, False):
            arrows += self._add_outside_boxes(box_of_node, boxes, upstream)
        arrows += self._add_outputs(box_of_node, boxes)
        crumbs = breadcrumbs(self._layering, self._place.layer, self._place.scope)
        if self._place.part is not None:
            crumbs[self._place._replace(part=part)] = " to ".join(self._first_and_last(part))
        return replace(readable_drawing(boxes, arrows), breadcrumbs=crumbs)

    def _first_and_last(self, part: range) -> tuple[str, str]:
        """Return the titles of the first and the last group in a part of the level."""
        first, last = (self._level.titles[group] for group in (part[0], part[-1]))
        if self._layering and self._shows_layers:
            return layer_title(self._layering, first), layer_title(self._layering, last)
        return first.removesuffix("/"), last.removesuffix("/")

    def _groups(self) -> Groups:
        """Return the level's groups: the layers at the top of a flat view, and otherwise scopes or single nodes."""
        if self._layering and self._shows_layers:
            return Groups(self._layering.layers.values, self._layering.layers.codes)
        members = np.ones(len(self._columns), bool)
        layer, scope = self._place.layer, self._place.scope
        if layer is not None:
            members &= _in_layer(self._layering, layer)
        prefix = "" if scope is None else f"{scope}/"
        if prefix:
            members &= self._columns.name_column.spans().starting_with(prefix.encode(errors="surrogatepass"))
            if not members.any():
                raise not_found("scope", scope)
        if (members & ~self._is_hidden).any():  # a scope may hold nothing else
            members &= ~self._is_hidden
        groups = grouping.by_scope(self._columns, members, self._weights.mask, prefix)
        return grouping.in_order(self._columns, groups) if len(groups.titles) > grouping.MOST_GROUPS else groups

    def _boxes(self, groups: Groups, batches: list[range], offset: int) -> Iterator[Box]:
        """Yield a box for each batch of groups. `offset` is the place of the first group in the whole level."""
        sizes = groups.sizes()
        last_nodes = groups.last_nodes()
        of_layers = self._layer_boxes()
        counts = self._parameter_counts() if of_layers else {}
        for batch in batches:
            title = groups.titles[batch.start].removesuffix("/")
            size = sum(sizes[batch.start : batch.stop])
            if len(batch) > 1:
                part = range(offset + batch.start, offset + batch.stop)
                first, last = self._first_and_last(part)
                place = self._place._replace(part=part)
                yield Box(first, f"to {last}", "scope", place=place, notes=(f"{size:,} nodes in all",))
            elif self._shows_layers:
                yield self._with_contents(of_layers[offset + batch.start], offset + batch.start, counts)
            elif size == 1:
                yield self._node_box(last_nodes.item(batch.start))
            else:
                place = Place(scope=groups.prefix + title, layer=self._place.layer)
                yield Box(title, f"{size:,} nodes", "scope", place=place)

    def _layer_boxes(self) -> list[Box]:
        """Return a box that leads into each layer, or no boxes if this level does not show layers."""
        if not (self._layering and self._shows_layers):
            return []
        layers = self._layering.layers
        boxes = layer_boxes(self._columns, with_short_titles(layers), self._layering.computes)
        return [box._replace(place=Place(layer=layer)) for box, layer in zip(boxes, layers.values, strict=True)]

    def _parameter_counts(self) -> dict[int, int]:
        """Count the parameters of each node that has any, by position. That needs shapes, so a large graph has none."""
        if not (self._flat and self._layering) or self._state.is_large:
            return {}
        return parameters(self._flat, infer_flat_shapes(self._flat), self._layering)

    def _with_contents(self, box: Box, layer: int, parameter_counts: dict[int, int]) -> Box:
        """Return a layer's box with its weights. A layer of one op is drawn as that node."""
        is_member = self._level.codes == layer
        working = np.flatnonzero(is_member & ~self._weights.mask & ~self._is_hidden)
        if len(working) == 1:
            row = self._columns.row(working.item())
            only = self._node_box(working.item())._replace(place=Place(row.name, layer=self._level.titles[layer]))
            if row.name in self._inputs:
                return only
            return only._replace(title=box.title, detail=draw.unless_in_title(row.op, box.title))
        weights = [node for node in np.flatnonzero(is_member).tolist() if node in parameter_counts]
        if len(weights) <= _WEIGHTS_OF_A_LAYER_SHOWN:
            return box._replace(notes=self._weights.notes(weights))
        return box._replace(notes=(f"{sum(parameter_counts[node] for node in weights):,} parameters",))

    def _node_box(self, node: int) -> Box:
        """Return the box of a single node, with a note for each weight that it reads and each telling attribute."""
        row = self._columns.row(node)
        if row.name in self._inputs:
            return self._inputs[row.name]
        layer_prefix = f"{self._place.layer}/" if self._place.layer else ""
        box = draw.node_box(row, prefix=self._level.prefix or layer_prefix)
        return box._replace(notes=(*self._weights.notes(self._weights.read_by(node)), *_attribute_notes(row)))

    def _put_in_loops(self, boxes: dict[object, Box]) -> None:
        """Give the boxes of single nodes their frames. Finding those would read all of a large graph."""
        names = {key: box.place.node for key, box in boxes.items() if box.place and box.place.node is not None}
        if names and not self._state.is_large:
            frames = draw.frames_for(self._body, [])
            boxes |= {key: boxes[key]._replace(frame=frames.get(name)) for key, name in names.items()}

    def _mark(self, findings: Sequence[Fault], box_of_node: Ints, boxes: dict[object, Box]) -> None:
        """Mark the boxes that hold a node with findings, or that show such a node as a weight."""
        by_name = findings_by_node(self._state, self._body, findings)
        by_box: dict[int, list[Fault]] = defaultdict(list)
        for name, node in self._columns.positions(by_name).items():
            shown_in = self._weights.readers_of(node) if self._weights.mask[node] else [node]
            for key in set(box_of_node[shown_in].tolist()) - {ABSENT}:
                by_box[key] += by_name[name]
        boxes |= {key: marked(boxes[key], faults) for key, faults in by_box.items()}

    def _add_outputs(self, box_of_node: Ints, boxes: dict[object, Box]) -> list[Arrow]:
        """Add to `boxes` the outputs of a flat view that are computed in the outline, and return their arrows."""
        arrows: list[Arrow] = []
        for box, node in interface.outputs(self._flat) if self._flat else ():
            if box_of_node[node] != ABSENT:
                key = "output", len(arrows)
                boxes[key] = box
                arrows.append(Arrow(box_of_node.item(node), key))
        return arrows

    def _title(self, place: Place) -> str:
        """Return the name of the node, scope or layer that a place stands for."""
        if place.layer in self._inputs:
            return self._inputs[place.layer].title
        if self._layering and place.layer is not None and place.scope is None:
            return layer_title(self._layering, place.layer)
        return place.node or place.scope or ""

    def _add_outside_boxes(self, box_of_node: Ints, boxes: dict[object, Box], upstream: bool) -> list[Arrow]:
        """Add to `boxes` the neighbours on one side that are outside the outline, and return their arrows."""
        is_outside = (box_of_node == ABSENT) & ~self._weights.mask & ~self._is_hidden
        if not is_outside.any():
            return []
        edges = self._columns.edges
        far, near = (edges.src, edges.dst) if upstream else (edges.dst, edges.src)
        nodes = np.unique(far[is_outside[far] & (box_of_node[near] != ABSENT)])
        if not len(nodes):
            return []
        places = self._places_outside(nodes)
        shown = {place for place, _ in Counter(places).most_common(_NEIGHBOURS_SHOWN)}
        outer = DictionaryColumn.of(_Outside(place if place in shown else None, upstream) for place in places)
        far_boxes = np.full(len(box_of_node), ABSENT, np.int32)
        far_boxes[nodes] = outer.codes + len(boxes)
        for key in outer.values:
            title = self._title(key.place) if key.place else f"{len(set(places)) - len(shown):,} more"
            boxes[key] = Box(title, "", "outside", place=key.place)
        sources, targets = (far_boxes, box_of_node) if upstream else (box_of_node, far_boxes)
        return bundles(self._state, self._body, sources, targets, list(boxes))

    def _places_outside(self, nodes: Ints) -> list[Place]:
        """Return the place to show for each outside node: its layer if that is another, else its scope, else itself."""
        layers = self._layering.layers.take(nodes).tolist() if self._layering else [None] * len(nodes)
        prefix = self._level.prefix
        depth_in_other_parts = prefix.count("/") + 1
        depth_in_other_scopes = (self._place.scope or "").count("/") + 1
        places = []
        for name, layer in zip(self._columns.name_column.at(nodes), layers, strict=True):
            depth = depth_in_other_parts if name.startswith(prefix) else depth_in_other_scopes
            levels = name.split("/", depth)
            if layer != self._place.layer:
                places.append(Place(layer=layer))
            elif len(levels) > depth:
                places.append(Place(scope="/".join(levels[:depth]), layer=layer))
            else:
                places.append(Place(node=name))
        return places


def _hidden_results(columns: Columns) -> Mask:
    """Mark a function's control results and resource results, which are not drawn."""
    results = np.flatnonzero(columns.stand_ins == StandIn.RESULT)
    is_hidden = np.zeros(len(columns), bool)
    is_hidden[results] = list(map(draw.is_hidden_stand_in, columns.rows(results)))
    return is_hidden


def _in_layer(layering: Layering | None, layer: str) -> Mask:
    """Mark the nodes of a layer, or raise NotFoundError if there is no such layer."""
    names = layering.layers.values if layering else []
    if layering is None or layer not in names:
        raise not_found("layer", layer, names)
    is_in_layer: Mask = layering.layers.codes == names.index(layer)
    return is_in_layer


def _existing_part(part: range | None, count: int) -> range:
    """Clip a part to a level of `count` groups, and raise if it is malformed or empty. None means the whole level."""
    if part is None:
        return range(count)
    if not isinstance(part, range) or part.step != 1 or part.start < 0:
        raise FormatError.of("bad_number", f"part must be a range from 0 or more in steps of 1, not {part!r:.40}")
    existing = range(part.start, min(part.stop, count))
    if not existing:
        raise NotFoundError.of("no_scope", f"there is no part {part.start} to {part.stop} in a level of {count:,}")
    return existing


def _attribute_notes(row: NodeRow) -> Iterator[str]:
    """Yield a line for each of the few attributes that say much about what a node does, unless it is all ones."""
    attrs = attr_sets.values_of(row.attrs)
    for key in filter(attrs.__contains__, _TELLING_ATTRS):
        text = summarise(attrs[key]).text
        if set(text.strip("[]").split(", ")) != {"1"}:
            yield f"{key} = {text}"
