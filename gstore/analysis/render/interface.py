"""The inputs and outputs of a flat view, as boxes."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gstore import proto
from gstore.analysis.flat.state import FlatState
from gstore.analysis.render.dot import Box
from gstore.analysis.render.draw import shape_text
from gstore.analysis.summary import likely_outputs
from gstore.core.rows import MAIN
from gstore.core.tensor import shape_from_proto
from gstore.core.values import DType, Place
from gstore.tf import signatures

_OUTPUTS_SHOWN = 20


class Output(NamedTuple):
    """The box for one of a model's outputs, and the position of the node that computes it."""

    box: Box
    node: int


def input_boxes(state: FlatState) -> dict[str, Box]:
    """Return a box with the key and the type of each of the signature's inputs, by the name of its node."""
    if state.signature is None:
        return {}
    infos = state.signatures[state.signature].inputs
    return {name: _box(key, info, name, "input") for key in infos for name, info in _tensors(infos[key])}


def outputs(state: FlatState) -> list[Output]:
    """Return the first outputs of the signature, or without one, of the nodes that look like outputs.

    A function gives none, since its results are nodes.
    """
    if state.source != MAIN:
        return []
    body = state.body(MAIN)
    columns = body.columns()
    if state.signature is None:
        nodes = np.flatnonzero(likely_outputs(columns))[:_OUTPUTS_SHOWN]
        rows = columns.rows(nodes)
        boxes = [Box("output", shape_text(state, body, row, 0), "output", place=Place(row.name)) for row in rows]
        return list(map(Output, boxes, nodes.tolist()))
    infos = state.signatures[state.signature].outputs
    named = [(key, info, name) for key in sorted(infos)[:_OUTPUTS_SHOWN] for name, info in _tensors(infos[key])]
    positions = columns.positions([name for _, _, name in named])
    return [Output(_box(key, info, name, "output"), positions[name]) for key, info, name in named if name in positions]


def _tensors(info: proto.TensorInfo) -> Iterator[tuple[str, proto.TensorInfo]]:
    """Yield the name of each node behind an input or an output, with the description of its tensor."""
    for each in signatures.dense_infos(info):
        for read in signatures.tensors_of(each):
            yield read.src, each


def _box(key: str, info: proto.TensorInfo, node: str, style: str) -> Box:
    """Return the box for one tensor of a signature."""
    return Box(key, f"{DType(info.dtype)}{shape_from_proto(info.tensor_shape)}", style, place=Place(node))
