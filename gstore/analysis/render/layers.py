"""A model as a picture of its layers."""

import math
from collections.abc import Iterable, Sequence

from gstore.analysis.flat.layering import layering_of
from gstore.analysis.flat.layers import infer_flat_shapes
from gstore.analysis.flat.op_ranking import ops_by_layer
from gstore.analysis.flat.state import FlatState
from gstore.analysis.render import acyclic, draw
from gstore.analysis.render.breadcrumbs import with_short_titles
from gstore.analysis.render.dot import Arrow, Box, Drawing, drawing
from gstore.analysis.render.op_styles import style_of_layer
from gstore.analysis.shapes.passes import Pass
from gstore.core.arrays import DictionaryColumn, Mask
from gstore.core.columns import Columns
from gstore.core.inputs import CONTROL
from gstore.core.rows import MAIN
from gstore.tf.ops import families

_OPS_SHOWN = 3
_SHAPES_SHOWN = 2


def draw_layers(state: FlatState) -> Drawing:
    """Draw a box for each layer, with its first ops. If the layers are too many, each box holds several in a row."""
    columns = state.body(MAIN).columns()
    layering = layering_of(state)
    layers = acyclic.without_false_cycles(columns, layering.layers, draw.MOST_BOXES)
    layers = with_short_titles(layers)
    if len(layers.values) > draw.MOST_BOXES:
        layers = _in_batches(columns, layers)

    boxes: dict[object, Box] = {box.title: box for box in layer_boxes(columns, layers, layering.computes)}
    arrows = _arrows(infer_flat_shapes(state), layers)
    draw.check_size(len(boxes), len(arrows), draw.ONE_SCOPE)
    return drawing(boxes, arrows)


def layer_boxes(columns: Columns, layers: DictionaryColumn[str], computes: Mask) -> list[Box]:
    """Return a box for each layer, which lists the first ops among the nodes that `computes` marks."""
    boxes = []
    for title, ops in zip(layers.values, ops_by_layer(columns, layers, computes), strict=True):
        is_input = families.PLACEHOLDER.issuperset(ops)
        detail = draw.unless_in_title(_op_list(ops), title)
        boxes.append(Box(title, detail, style_of_layer(ops), is_folder=not is_input))
    return boxes


def _in_batches(columns: Columns, layers: DictionaryColumn[str]) -> DictionaryColumn[str]:
    """Join consecutive layers into batches, so that there are few enough boxes to read."""
    order = acyclic.group_order(columns, layers)
    length = math.ceil(len(order) / draw.COMFORTABLE_BOXES)
    titles = list(layers.values)
    for start in range(0, len(order), length):
        batch = order[start : start + length]
        title = f"{layers.values[batch[0]]} and {len(batch) - 1:,} more" if len(batch) > 1 else layers.values[batch[0]]
        for layer in batch:
            titles[layer] = title
    return DictionaryColumn(titles, layers.codes).compact()


def _op_list(ops: Sequence[str]) -> str:
    """Return the first few ops as a label, with a count of the rest."""
    shown = ", ".join(ops[:_OPS_SHOWN])
    return f"{shown} +{len(ops) - _OPS_SHOWN}" if len(ops) > _OPS_SHOWN else shown


def _arrows(inference: Pass, layers: DictionaryColumn[str]) -> list[Arrow]:
    """Return an arrow for each pair of layers that edges join. It is a control arrow if no data flows along it."""
    edges = inference.plan.columns.edges
    edges = edges.take(layers.codes[edges.src] != layers.codes[edges.dst])
    pairs = zip(layers.take(edges.src).tolist(), layers.take(edges.dst).tolist(), strict=True)
    shapes_by_pair: dict[tuple[str, str], dict[str, None]] = {}  # the inner dicts serve as ordered sets
    for pair, node, port in zip(pairs, edges.src.tolist(), edges.output_index.tolist(), strict=True):
        shapes = shapes_by_pair.setdefault(pair, {})
        if port != CONTROL:
            outputs = inference.outputs[node] or ()
            is_known = port < len(outputs) and outputs[port].dims is not None
            text = str(outputs[port]) if is_known else ""
            shapes[text] = None
    return [
        Arrow(source, target, is_control=not shapes, label=shape_list(shapes))
        for (source, target), shapes in shapes_by_pair.items()
    ]


def shape_list(shapes: Iterable[str]) -> str:
    """Return the first few known shapes as a label, with a count of the rest."""
    known = [shape for shape in shapes if shape]
    shown = " ".join(known[:_SHAPES_SHOWN])
    return f"{shown} +{len(known) - _SHAPES_SHOWN}" if len(known) > _SHAPES_SHOWN else shown
