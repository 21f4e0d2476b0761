"""A model as a picture of its layers."""

import math
from collections.abc import Iterable, Sequence

from gstore.analysis.flat.layering import layering_of
from gstore.analysis.flat.layers import inferred
from gstore.analysis.flat.purpose import ops_by_layer
from gstore.analysis.flat.state import FlatState
from gstore.analysis.render import acyclic, draw
from gstore.analysis.render.dot import Arrow, Box, Drawing, drawing
from gstore.analysis.shapes.passes import Pass
from gstore.core.arrays import DictionaryColumn, Mask
from gstore.core.columns import Columns
from gstore.core.inputs import CONTROL
from gstore.core.rows import MAIN
from gstore.tf.ops import families

_OPS_SHOWN = 3
_SHAPES_SHOWN = 2


def draw_layers(state: FlatState) -> Drawing:
    """One box for each layer, with its first ops. If they are too many, each box holds a run of layers."""
    columns = state.body(MAIN).columns()
    layering = layering_of(state)
    layers = acyclic.without_false_cycles(columns, layering.layers, draw.MOST_BOXES)
    layers = with_short_titles(layers)
    if len(layers.values) > draw.MOST_BOXES:
        layers = _in_runs(columns, layers)

    boxes: dict[object, Box] = {box.title: box for box in layer_boxes(columns, layers, layering.computes)}
    arrows = _arrows(inferred(state), layers)
    draw.check_size(len(boxes), len(arrows), draw.ONE_SCOPE)
    return drawing(boxes, arrows)


def layer_boxes(columns: Columns, layers: DictionaryColumn[str], computes: Mask) -> list[Box]:
    boxes = []
    for title, ops in zip(layers.values, ops_by_layer(columns, layers, computes), strict=True):
        is_input = families.PLACEHOLDER.issuperset(ops)
        boxes.append(Box(title, _op_list(ops), "input" if is_input else "scope"))
    return boxes


def with_short_titles(layers: DictionaryColumn[str]) -> DictionaryColumn[str]:
    """Leave out the model's own scope, unless two titles would then be the same."""
    titles = [title.rpartition("/")[2] or title for title in layers.values]
    return DictionaryColumn(titles, layers.codes) if len(set(titles)) == len(titles) else layers


def _in_runs(columns: Columns, layers: DictionaryColumn[str]) -> DictionaryColumn[str]:
    order = acyclic.group_order(columns, layers)
    length = math.ceil(len(order) / draw.COMFORTABLE_BOXES)
    titles = list(layers.values)
    for start in range(0, len(order), length):
        run = order[start : start + length]
        title = f"{layers.values[run[0]]} and {len(run) - 1:,} more" if len(run) > 1 else layers.values[run[0]]
        for layer in run:
            titles[layer] = title
    return DictionaryColumn(titles, layers.codes).compact()


def _op_list(ops: Sequence[str]) -> str:
    shown = ", ".join(ops[:_OPS_SHOWN])
    return f"{shown} +{len(ops) - _OPS_SHOWN}" if len(ops) > _OPS_SHOWN else shown


def _arrows(done: Pass, layers: DictionaryColumn[str]) -> list[Arrow]:
    """One arrow for each two layers that are joined. It is a control arrow if no data flows along it."""
    edges = done.plan.columns.edges
    edges = edges.take(layers.codes[edges.src] != layers.codes[edges.dst])
    pairs = zip(layers.take(edges.src).tolist(), layers.take(edges.dst).tolist(), strict=True)
    carried: dict[tuple[str, str], dict[str, None]] = {}
    for pair, node, port in zip(pairs, edges.src.tolist(), edges.output_index.tolist(), strict=True):
        shapes = carried.setdefault(pair, {})
        if port != CONTROL:
            known = done.facts[node] or ()
            shapes[str(known[port]) if port < len(known) and known[port].dims is not None else ""] = None
    return [Arrow(source, target, not shapes, shape_list(shapes)) for (source, target), shapes in carried.items()]


def shape_list(shapes: Iterable[str]) -> str:
    known = [shape for shape in shapes if shape]
    shown = " ".join(known[:_SHAPES_SHOWN])
    return f"{shown} +{len(known) - _SHAPES_SHOWN}" if len(known) > _SHAPES_SHOWN else shown
