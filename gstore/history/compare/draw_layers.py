"""A Diff as a picture of the whole model, in which what is unchanged is folded away."""

import math
from collections import Counter, defaultdict
from itertools import groupby
from typing import NamedTuple

import numpy as np

from gstore.analysis.render import draw
from gstore.analysis.render.dot import Arrow, Box, Drawing, drawing
from gstore.core.arrays import ABSENT, DictionaryColumn, Ints
from gstore.core.columns import Columns
from gstore.history.compare.diff import Diff, Kind
from gstore.history.compare.flat import Spot, flat_diffs, handles
from gstore.history.compare.layers import JoinedLayers, joined_layers
from gstore.history.compare.match_computations import MatchedComputation
from gstore.history.compare.matching import Matching

_OTHERS_SHOWN = 10

Marks = dict[Spot, Kind]


class _Group(NamedTuple):
    """The key of a box: a stretch of layers, or one node of a layer that is shown in full."""

    run: int
    first_layer: int
    node: int = ABSENT  # the new nodes are counted first, and then the removed ones


class Picture(NamedTuple):
    boxes: dict[object, Box]
    arrows: list[Arrow]


def style_of(kind: Kind) -> str:
    return "changed" if kind == "renamed" else kind


def with_styles(before: list[Arrow], after: list[Arrow]) -> list[Arrow]:
    """The arrows of both sides. Those that only one has are coloured."""
    common = set(before) & set(after)
    arrows = [arrow._replace(style="removed") for arrow in before if arrow not in common]
    return arrows + [arrow if arrow in common else arrow._replace(style="added") for arrow in after]


def draw_layers(pairing: Matching, diff: Diff) -> Drawing:
    """Draw each signature in which something differs, or else the first."""
    marks_by_run = _marks(pairing, diff) or {0: {}}
    shown = sorted(marks_by_run)[: draw.COMFORTABLE_BOXES // 4]
    whole = Picture({}, [])
    for number in shown:
        picture = _run_picture(number, pairing.runs[number], marks_by_run[number], draw.COMFORTABLE_BOXES // len(shown))
        whole.boxes.update(picture.boxes)
        whole.arrows.extend(picture.arrows)
    for change in diff.significant.other[:_OTHERS_SHOWN]:
        whole.boxes[change] = Box(change.field, str(change).removeprefix(f"{change.field}: "), "changed")
    return drawing(whole.boxes, whole.arrows[: draw.MOST_ARROWS])


def _marks(pairing: Matching, diff: Diff) -> dict[int, Marks]:
    marks: dict[int, Marks] = defaultdict(dict)
    handle_of = handles(pairing)
    for variable in diff.significant.variables:
        if spot := handle_of(variable):
            marks[spot.run][_once(spot)] = variable.kind
    for node, spot in flat_diffs(pairing):
        is_in_a_body = node.function != pairing.runs[spot.run].new.entry.body
        marks[spot.run][_once(spot)] = "changed" if is_in_a_body else node.kind
    return marks


def _once(spot: Spot) -> Spot:
    """One way to write each node."""
    return spot if spot.new == ABSENT else spot._replace(old=ABSENT)


def _run_picture(number: int, run: MatchedComputation, marks: Marks, room: int) -> Picture:
    layers = joined_layers(run)
    kinds_in: dict[int, Counter[Kind]] = defaultdict(Counter)
    for spot, kind in marks.items():
        kinds_in[layers.of(spot.old, spot.new)][kind] += 1
    # Nodes are counted as in `_Group`.
    node_layers = np.concatenate([layers.new, layers.old[run.nodes.removed]])
    is_in_marked_layer = np.isin(node_layers, list(kinds_in))
    unfolded = np.flatnonzero(is_in_marked_layer).tolist() if np.count_nonzero(is_in_marked_layer) <= room else []

    boxes: dict[object, Box] = {}
    layer_groups = []
    for stretch in _stretches(len(layers.names), set(kinds_in), room):
        boxes[_Group(number, stretch[0])] = _stretch_box(layers, stretch, kinds_in)
        layer_groups += [_Group(number, stretch[0])] * len(stretch)
    groups = [layer_groups[layer] for layer in node_layers.tolist()]
    for node in unfolded:
        groups[node] = groups[node]._replace(node=node)
        boxes[groups[node]] = _node_box(number, run, node, marks)

    coded = DictionaryColumn.of(groups)
    before = _arrows(run.old.columns, coded, _old_nodes_counted(run))
    after = _arrows(run.new.columns, coded, np.arange(len(run.new.columns), dtype=np.int32))
    return Picture({key: box for key, box in boxes.items() if key in coded.values}, with_styles(before, after))


def _old_nodes_counted(run: MatchedComputation) -> Ints:
    """A paired node is counted as its partner."""
    old_nodes = np.concatenate([run.nodes.counterparts, run.nodes.removed])
    counted = np.empty(len(run.old.columns), np.int32)
    counted[old_nodes[old_nodes != ABSENT]] = np.flatnonzero(old_nodes != ABSENT)
    return counted


def _stretches(count: int, marked: set[int], room: int) -> list[list[int]]:
    """Each marked layer, and each stretch between two. If that is too much, the layers in equal shares."""
    found = []
    for is_marked, stretch in groupby(range(count), marked.__contains__):
        layers = list(stretch)
        found += [[layer] for layer in layers] if is_marked else [layers]
    if len(found) <= room:
        return found
    length = math.ceil(count / room)
    return [list(range(count))[start : start + length] for start in range(0, count, length)]


def _stretch_box(layers: JoinedLayers, stretch: list[int], kinds_in: dict[int, Counter[Kind]]) -> Box:
    first = layers.names[stretch[0]]
    title = first if len(stretch) == 1 else f"{first} and {len(stretch) - 1:,} more"
    kinds = sum((kinds_in.get(layer, Counter()) for layer in stretch), Counter[Kind]())
    if not kinds:
        return Box(title, "unchanged", "constant")
    style = style_of(next(iter(kinds))) if len(kinds) == 1 else "changed"
    return Box(title, ", ".join(f"{count:,} {kind}" for kind, count in sorted(kinds.items())), style)


def _node_box(number: int, run: MatchedComputation, node: int, marks: Marks) -> Box:
    if node < len(run.new.columns):
        row, spot = run.new.columns.row(node), Spot(number, ABSENT, node)
    else:
        old = run.nodes.removed.item(node - len(run.new.columns))
        row, spot = run.old.columns.row(old), Spot(number, old, ABSENT)
    if spot not in marks:
        return Box(row.name, row.op, "constant")
    return Box(row.name, f"{row.op} ({marks[spot]})", style_of(marks[spot]))


def _arrows(columns: Columns, groups: DictionaryColumn[_Group], counted_as: Ints) -> list[Arrow]:
    edges = columns.edges
    ends = groups.codes[counted_as[edges.src]], groups.codes[counted_as[edges.dst]], edges.is_control
    distinct = np.unique(np.column_stack(ends), axis=0).tolist()
    return [
        Arrow(groups.values[source], groups.values[target], bool(is_control))
        for source, target, is_control in distinct
        if source != target
    ]
