"""Finding the constants into which tracing baked a fixed size. No file marks them, so they are told by their use."""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gstore import proto
from gstore.analysis.flat.state import flattened
from gstore.analysis.reach import reached_mask
from gstore.analysis.shapes.shape_info import MOST_VALUES
from gstore.core import attr_sets
from gstore.core.arrays import ints
from gstore.core.columns import Columns
from gstore.core.errors import InvalidGraphError
from gstore.core.rows import MAIN, NodeRow, StandIn
from gstore.core.tensor import shape_from_proto, to_array
from gstore.core.values import DType
from gstore.tf import signatures
from gstore.tf.state import State

# For each op, the input that holds the sizes of its result.
_SIZES_INPUT = {
    "BroadcastTo": 1,
    "Conv2DBackpropInput": 0,
    "Conv3DBackpropInputV2": 0,
    "Fill": 0,
    "RandomStandardNormal": 0,
    "RandomUniform": 0,
    "Range": 1,
    "Reshape": 1,
    "ScatterNd": 2,
    "Slice": 2,
    "StatelessRandomNormalV2": 0,
    "StatelessRandomUniformV2": 0,
    "TensorListFromTensor": 1,
    "TensorListReserve": 0,
    "TensorListStack": 1,
    "Tile": 1,
}
_DIVISIONS = frozenset({"Div", "DivNoNan", "FloorDiv", "RealDiv"})
_LOOPS = frozenset({"While", "StatelessWhile"})
_FOLDED_SHAPE = re.compile(r"(.*/)?Shape(_\d+)?")  # what tf.shape leaves of a tensor whose shape is fixed
_FOLDED_SIZE = re.compile(r"(.*/)?Size(_\d+)?")
_FOLDED_FILL = re.compile(r"(.*/)?(zeros|ones)(_like)?(_\d+)?")


class _Use(NamedTuple):
    """An input that reads a constant: the consumer's op, and the index of the input."""

    op: str
    slot: int
    is_batched: bool  # whether the consumer depends on the placeholder


_SizeTest = Callable[[NodeRow, list[_Use]], bool]


def baked_constants(state: State, placeholder: str, axis: int, size: int) -> list[str]:
    """Return the constants that seem to hold `size`, the placeholder's size along `axis`, by their flat names."""
    holds_size = partial(_holds_the_batch if axis == 0 else _holds_a_later_size, size=size)
    found: list[str] = []
    for key in _signatures_taking(state, placeholder):
        with suppress(InvalidGraphError):
            flat = flattened(state, MAIN, key)
            found += _baked_in_body(flat, MAIN, [placeholder], axis, holds_size)
            for function in flat.library:
                found += _baked_in_body(flat, function, _tensor_arguments(flat, function), axis, holds_size)
    return list(dict.fromkeys(found))


def _signatures_taking(state: State, placeholder: str) -> list[str | None]:
    """Return the keys of the signatures that feed the placeholder.

    A graph without signatures gives `[None]`, which stands for the whole graph.
    """
    if not state.signatures.served:
        return [None]
    infos = [(key, info) for key in state.signatures.served for info in state.signatures[key].inputs.values()]
    return [key for key, info in infos if any(read.src == placeholder for read in signatures.tensors_of(info))]


def _tensor_arguments(state: State, function: str) -> list[str]:
    """Return the names of the function's arguments that are not resource handles."""
    columns = state.body(function).columns()
    rows = columns.rows(np.flatnonzero(columns.stand_ins == StandIn.ARGUMENT))
    return [row.name for row in rows if _attr(row, "T").type != DType.RESOURCE]


def _baked_in_body(state: State, body: str, fed: list[str], axis: int, holds_size: _SizeTest) -> Iterator[str]:
    """Yield the names of the body's constants that pass the test `holds_size`. `fed` names the body's inputs."""
    columns = state.body(body).columns()
    starts = columns.positions(fed).values()
    is_batched = reached_mask(columns, starts, upstream=False, followed=~columns.edges.is_control)
    for node in np.flatnonzero(columns.is_op({"Const"})).tolist():
        constant = columns.row(node)
        readers = _readers(columns, node, is_batch=axis == 0)
        uses = [_Use(columns.ops[reader], slot, is_batched[reader]) for reader, slot in readers]
        if holds_size(constant, uses):
            yield constant.name


def _holds_the_batch(constant: NodeRow, uses: list[_Use], size: int) -> bool:
    """Return whether the constant seems to hold the batch size, by its name or by its uses."""
    return _was_folded(constant, size) or any(_is_used_as_batch(constant, use, size) for use in uses)


def _holds_a_later_size(constant: NodeRow, uses: list[_Use], size: int) -> bool:
    """Return whether the constant seems to hold the size of an axis other than the batch.

    An example is the length of a sequence, which a recurrent layer keeps as its number of iterations.
    """
    values = _values(constant).tolist()
    has_size = size > 1 and size in values
    is_multiple_of_size = len(values) == 2 and values[1] > size and values[1] % size == 0
    for op, slot, is_batched in uses:
        gives_sizes = _SIZES_INPUT.get(op) == slot
        if op == "Reshape" and gives_sizes and is_batched and is_multiple_of_size:
            return True
        bounds_a_loop = op in _LOOPS or (op == "Less" and slot == 1 and _attr(constant, "dtype").type == DType.INT32)
        divides = op in _DIVISIONS and slot == 1
        is_about_the_input = is_batched or op not in ("Reshape", "Slice", *_DIVISIONS)
        if has_size and (gives_sizes or bounds_a_loop or divides) and is_about_the_input:
            return True
    return has_size and bool(_FOLDED_SHAPE.fullmatch(constant.name))


def _readers(columns: Columns, node: int, is_batch: bool) -> Iterator[tuple[int, int]]:
    """Yield each consumer of the node, with the index of the input that reads it.

    A Pack that joins a constant into a shape gives its own consumers instead. That holds for the Pack's first input if
    `is_batch`, and for the later ones otherwise.
    """
    edges = columns.edges.take(columns.edges_out_of(ints([node])))
    edges = edges.take(~edges.is_control)
    for reader, slot in zip(edges.dst.tolist(), edges.pos.tolist(), strict=True):
        if columns.ops[reader] == "Pack" and (slot == 0) == is_batch and columns.ops[node] == "Const":
            yield from _readers(columns, reader, is_batch)
        else:
            yield reader, slot


def _was_folded(constant: NodeRow, size: int) -> bool:
    """Return whether the constant looks like a Shape, Size, zeros or ones that tracing folded for this batch size."""
    if _FOLDED_FILL.fullmatch(constant.name):
        dims = shape_from_proto(_attr(constant, "value").tensor.tensor_shape).dims or ()
        return len(dims) > 1 and dims[0] == size
    if _FOLDED_SHAPE.fullmatch(constant.name):
        return size in _values(constant)[:2]  # a recurrent layer puts time first
    return bool(_FOLDED_SIZE.fullmatch(constant.name)) and any(value % size == 0 for value in _values(constant))


def _is_used_as_batch(constant: NodeRow, use: _Use, size: int) -> bool:
    """Return whether this use takes the constant for the batch size, as a divisor or as the sizes of a result."""
    op, slot, is_batched = use
    if op in _DIVISIONS and slot == 1:
        return is_batched and size > 1 and _values(constant).tolist() == [size]
    values = _values(constant) if _SIZES_INPUT.get(op) == slot else np.zeros(0)
    if not len(values):
        return False
    if op == "Reshape":
        is_all_fixed = len(values) > 1 and -1 not in values
        return is_batched and bool(is_all_fixed or (values[0] > 0 and values[0] % size == 0))
    if op == "Tile" and size == 1:
        return False
    return bool(values[0] == size) and (is_batched or op != "Slice")


def _attr(row: NodeRow, key: str) -> proto.AttrValue:
    """Return a node's attribute without loading a large value. An absent attribute is empty."""
    return attr_sets.peek(attr_sets.values_of(row.attrs).get(key))


def _values(constant: NodeRow) -> NDArray[Any]:
    """Return the elements of a small scalar or vector of real numbers, and an empty array for any other constant."""
    is_inline = isinstance(attr_sets.values_of(constant.attrs).get("value"), bytes)
    tensor = _attr(constant, "value").tensor
    is_small = len(tensor.tensor_shape.dim) <= 1 and all(dim.size <= MOST_VALUES for dim in tensor.tensor_shape.dim)
    if is_inline and is_small and tensor.dtype in (DType.INT32, DType.INT64, DType.FLOAT, DType.DOUBLE, DType.HALF):
        with suppress(ValueError):
            return to_array(tensor).ravel()
    return np.zeros(0)
