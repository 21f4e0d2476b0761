"""A model as a picture of its layers."""

import math

from gstore.core.arrays import Coded
from gstore.core.columns import Columns
from gstore.core.rows import MAIN
from gstore.flat.layering import layer_of_each
from gstore.flat.state import FlatState
from gstore.render import acyclic, draw
from gstore.render.dot import Arrow, Box, Drawing, drawing
from gstore.tf.ops import families

_OPS_SHOWN = 3
_SAYS_LITTLE = families.VARIABLE | {"Const", "Identity", "IdentityN", "NoOp", "ReadVariableOp"}


def draw_layers(state: FlatState) -> Drawing:
    """One box for each layer, with its first ops. If they are too many, each box holds a run of layers."""
    columns = state.body(MAIN).columns()
    layers = acyclic.without_false_cycles(columns, layer_of_each(state), draw.MOST_BOXES)
    layers = _with_short_titles(layers)
    if len(layers.values) > draw.MOST_BOXES:
        layers = _in_runs(columns, layers)

    boxes: dict[object, Box] = {}
    for number, title in enumerate(layers.values):
        ops = list(dict.fromkeys(columns.ops.take(layers.codes == number).tolist()))
        is_input = families.PLACEHOLDER.issuperset(ops)
        boxes[title] = Box(title, _op_list(ops), "input" if is_input else "scope")
    arrows = _arrows(columns, layers)
    draw.check_size(len(boxes), len(arrows), draw.ONE_SCOPE)
    return drawing(boxes, arrows)


def _with_short_titles(layers: Coded[str]) -> Coded[str]:
    """Leave out the model's own scope, unless two titles would then be the same."""
    titles = [title.rpartition("/")[2] for title in layers.values]
    return Coded(titles, layers.codes) if len(set(titles)) == len(titles) else layers


def _in_runs(columns: Columns, layers: Coded[str]) -> Coded[str]:
    order = acyclic.group_order(columns, layers)
    length = math.ceil(len(order) / draw.COMFORTABLE_BOXES)
    titles = list(layers.values)
    for start in range(0, len(order), length):
        run = order[start : start + length]
        title = f"{layers.values[run[0]]} and {len(run) - 1:,} more" if len(run) > 1 else layers.values[run[0]]
        for layer in run:
            titles[layer] = title
    return Coded(titles, layers.codes).compact()


def _op_list(ops: list[str]) -> str:
    telling = [op for op in ops if op not in _SAYS_LITTLE] or ops
    shown = ", ".join(telling[:_OPS_SHOWN])
    return f"{shown} +{len(telling) - _OPS_SHOWN}" if len(telling) > _OPS_SHOWN else shown


def _arrows(columns: Columns, layers: Coded[str]) -> list[Arrow]:
    """One arrow for each two layers that are joined. It is a control arrow if no data flows along it."""
    edges = columns.edges.take(layers.codes[columns.edges.src] != layers.codes[columns.edges.dst])
    sources = layers.take(edges.src).tolist()
    targets = layers.take(edges.dst).tolist()
    only_waits: dict[tuple[str, str], bool] = {}
    for source, target, is_control in zip(sources, targets, edges.is_control.tolist(), strict=True):
        only_waits[source, target] = is_control and only_waits.get((source, target), True)
    return [Arrow(source, target, is_control) for (source, target), is_control in only_waits.items()]
