"""A Diff as a picture of the whole model, in which what is unchanged is folded away."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import groupby
from typing import NamedTuple

import numpy as np

from gstore.analysis.render import draw
from gstore.analysis.render.dot import Arrow, Box, Drawing, drawing
from gstore.analysis.render.weights import Weights
from gstore.core.arrays import ABSENT, DictionaryColumn, Ints, Mask
from gstore.core.columns import Columns
from gstore.core.rows import MAIN
from gstore.core.values import Place
from gstore.history.compare.computations import EntryPoint
from gstore.history.compare.diff import Diff, Kind
from gstore.history.compare.flat import NodeLocation, flat_diffs, variable_locator
from gstore.history.compare.layers import JoinedLayers, joined_layers
from gstore.history.compare.match_computations import MatchedComputation
from gstore.history.compare.matching import Matching

_OTHERS_SHOWN = 10

ChangeKinds = dict[NodeLocation, Kind]


class _BoxKey(NamedTuple):
    """The key of a box: a stretch of layers, or one node of a layer that is shown in full."""

    computation: int
    first_layer: int
    node: int = ABSENT  # the new nodes are numbered first, and then the removed ones


class Picture(NamedTuple):
    """The boxes, by key, and the arrows of a drawing that is being built."""

    boxes: dict[object, Box]
    arrows: list[Arrow]


def style_of(kind: Kind) -> str:
    """Return the drawing style for a kind of change."""
    return "changed" if kind == "renamed" else kind


def with_styles(before: list[Arrow], after: list[Arrow]) -> list[Arrow]:
    """Return the arrows of both sides, with those that only one side has coloured."""
    common = set(before) & set(after)
    arrows = [arrow._replace(style="removed") for arrow in before if arrow not in common]
    return arrows + [arrow if arrow in common else arrow._replace(style="added") for arrow in after]


def draw_layers(matching: Matching, diff: Diff) -> Drawing:
    """Draw each signature in which something differs, or else the first."""
    kinds_by_computation = _kinds_by_computation(matching, diff) or {0: {}}
    shown = sorted(kinds_by_computation)[: draw.COMFORTABLE_BOXES // 4]
    whole = Picture({}, [])
    for number in shown:
        room = draw.COMFORTABLE_BOXES // len(shown)
        picture = _computation_picture(number, matching.computations[number], kinds_by_computation[number], room)
        whole.boxes.update(picture.boxes)
        whole.arrows.extend(picture.arrows)
    for change in diff.significant.other[:_OTHERS_SHOWN]:
        whole.boxes[change] = Box(change.field, str(change).removeprefix(f"{change.field}: "), "changed")
    return drawing(whole.boxes, whole.arrows[: draw.MOST_ARROWS])


def _kinds_by_computation(matching: Matching, diff: Diff) -> dict[int, ChangeKinds]:
    """Return the kind of change at each node that differs, by the index of its outermost computation."""
    kinds_at: dict[int, ChangeKinds] = defaultdict(dict)
    locate = variable_locator(matching)
    for variable in diff.significant.variables:
        if location := locate(variable):
            kinds_at[location.computation][_normalized(location)] = variable.kind
    for node, location in flat_diffs(matching):
        is_in_a_body = node.function != matching.computations[location.computation].new.entry.body
        kinds_at[location.computation][_normalized(location)] = "changed" if is_in_a_body else node.kind
    return kinds_at


def _normalized(location: NodeLocation) -> NodeLocation:
    """Return a location without its old position if it has a new one, so that each node has one key."""
    return location if location.new == ABSENT else location._replace(old=ABSENT)


def _computation_picture(number: int, matched: MatchedComputation, kinds_at: ChangeKinds, room: int) -> Picture:
    """Return the picture of one matched computation in about `room` boxes.

    Changed layers are shown node by node if they fit, and all else is folded.
    """
    layers = joined_layers(matched)
    kinds_in: dict[int, Counter[Kind]] = defaultdict(Counter)
    for location, kind in kinds_at.items():
        kinds_in[layers.of(location.old, location.new)][kind] += 1
    # Nodes are numbered as in `_BoxKey`.
    node_layers = np.concatenate([layers.new, layers.old[matched.nodes.removed]])
    is_in_changed_layer = np.isin(node_layers, list(kinds_in))
    has_room_to_unfold = np.count_nonzero(is_in_changed_layer) <= room
    unfolded = np.flatnonzero(is_in_changed_layer).tolist() if has_room_to_unfold else []

    boxes: dict[object, Box] = {}
    layer_groups = []
    for stretch in _stretches(len(layers.names), set(kinds_in), room):
        place = _layer_place(matched, layers, next((layer for layer in stretch if layer in kinds_in), stretch[0]))
        boxes[_BoxKey(number, stretch[0])] = _stretch_box(layers, stretch, kinds_in)._replace(place=place)
        layer_groups += [_BoxKey(number, stretch[0])] * len(stretch)
    groups = [layer_groups[layer] for layer in node_layers.tolist()]
    for node in unfolded:
        groups[node] = groups[node]._replace(node=node)
        model_scope, slash, _ = layers.names[node_layers[node]].rpartition("/")
        boxes[groups[node]] = _node_box(number, matched, node, kinds_at, model_scope + slash)
    is_folded = np.zeros(len(groups), bool)
    for weight, reader in _unchanged_weights(matched, unfolded, boxes, groups):
        groups[weight] = groups[reader]
        is_folded[weight] = True

    box_of_node = DictionaryColumn.of(groups)
    before = _arrows(matched.old.columns, box_of_node, _old_node_numbers(matched), is_folded)
    after = _arrows(matched.new.columns, box_of_node, np.arange(len(matched.new.columns), dtype=np.int32), is_folded)
    boxes_with_nodes = {key: box for key, box in boxes.items() if key in box_of_node.values}
    return Picture(boxes_with_nodes, with_styles(before, after))


def _unchanged_weights(
    matched: MatchedComputation, unfolded: list[int], boxes: dict[object, Box], groups: list[_BoxKey]
) -> Iterator[tuple[int, int]]:
    """Yield each weight among the unfolded nodes that needs no box, with the one node that reads it.

    That is so if neither has changed.
    """
    unchanged = {node for node in unfolded if boxes[groups[node]].style == "constant"}
    if not unchanged:
        return
    weights = Weights(matched.new.flat, matched.new.flat.body(MAIN))
    for node in sorted(unchanged):
        readers = weights.readers_of(node).tolist() if node < len(weights.mask) and weights.mask[node] else []
        if len(readers) == 1 and readers[0] in unchanged:
            yield node, readers[0]


def _old_node_numbers(matched: MatchedComputation) -> Ints:
    """Return each old node's number, as `_BoxKey` counts. A matched node has the number of its counterpart."""
    old_nodes = np.concatenate([matched.nodes.counterparts, matched.nodes.removed])
    numbers = np.empty(len(matched.old.columns), np.int32)
    numbers[old_nodes[old_nodes != ABSENT]] = np.flatnonzero(old_nodes != ABSENT)
    return numbers


def _stretches(count: int, changed: set[int], room: int) -> list[list[int]]:
    """Split the layers into boxes: one for each changed layer, and one for each stretch between two.

    If that gives more than `room` boxes, the layers are split into equal shares.
    """
    found = []
    for is_changed, stretch in groupby(range(count), changed.__contains__):
        layers = list(stretch)
        found += [[layer] for layer in layers] if is_changed else [layers]
    if len(found) <= room:
        return found
    length = math.ceil(count / room)
    return [list(range(count))[start : start + length] for start in range(0, count, length)]


def _stretch_box(layers: JoinedLayers, stretch: list[int], kinds_in: dict[int, Counter[Kind]]) -> Box:
    """Return the box for a stretch of layers, which counts the changes in them."""
    first = layers.names[stretch[0]]
    title = first if len(stretch) == 1 else f"{first} and {len(stretch) - 1:,} more"
    kinds = sum((kinds_in.get(layer, Counter()) for layer in stretch), Counter[Kind]())
    if not kinds:
        return Box(title, "unchanged", "constant")
    style = style_of(next(iter(kinds))) if len(kinds) == 1 else "changed"
    return Box(title, ", ".join(f"{count:,} {kind}" for kind, count in sorted(kinds.items())), style)


def _layer_place(matched: MatchedComputation, layers: JoinedLayers, layer: int) -> Place | None:
    """Return where a layer can be seen, or None if no public flat view has it, as for a TensorFlow 1 init op."""
    is_old = layer not in layers.new
    side = matched.old if is_old else matched.new
    entry = side.entry
    is_whole_model = entry == EntryPoint() and side.flat.stored.signatures.served
    is_not_inlined = side.flat.inlined_nodes is None and side.flat.stored.library
    if entry.roots or is_whole_model or is_not_inlined:
        return None
    return Place(layer=layers.names[layer], function=entry.body, signature=entry.signature, is_old=is_old)


def _node_box(number: int, matched: MatchedComputation, node: int, kinds_at: ChangeKinds, prefix: str) -> Box:
    """Return the box for one node, which is numbered as in `_BoxKey`. Its title leaves out `prefix`."""
    is_old = node >= len(matched.new.columns)
    side = matched.old if is_old else matched.new
    position = matched.nodes.removed.item(node - len(matched.new.columns)) if is_old else node
    location = NodeLocation(number, position, ABSENT) if is_old else NodeLocation(number, ABSENT, position)
    stored = side.origin(position)
    place = Place(stored.row.name, function=stored.body, is_old=is_old)
    box = draw.node_box(side.columns.row(position), prefix=prefix)._replace(place=place)
    if location not in kinds_at:
        return box._replace(style="constant")
    return box._replace(detail=f"{box.detail} ({kinds_at[location]})".lstrip(), style=style_of(kinds_at[location]))


def _arrows(columns: Columns, groups: DictionaryColumn[_BoxKey], node_numbers: Ints, is_folded: Mask) -> list[Arrow]:
    """Return the distinct arrows that one side's edges make between different boxes. A folded weight starts none."""
    edges = columns.edges.take(~is_folded[node_numbers[columns.edges.src]])
    ends = groups.codes[node_numbers[edges.src]], groups.codes[node_numbers[edges.dst]], edges.is_control
    distinct = np.unique(np.column_stack(ends), axis=0).tolist()
    return [
        Arrow(groups.values[source], groups.values[target], bool(is_control))
        for source, target, is_control in distinct
        if source != target
    ]
