"""Finding the constants into which tracing baked a fixed size.

No file marks them. They are told by the flow of shapes where that decides, and otherwise by their values and uses.
"""

import math
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gstore.analysis.baked_sizes.flow import SizeChange, SizeFlow, size_flows
from gstore.analysis.reach import reached_mask
from gstore.analysis.shapes.shape_info import MOST_VALUES
from gstore.core import attr_sets
from gstore.core.arrays import Mask, ints
from gstore.core.columns import Columns
from gstore.core.errors import Advice, Fault, listed
from gstore.core.rows import MAIN, NodeRow, StandIn
from gstore.core.tensor import shape_from_proto, to_array
from gstore.core.values import DType
from gstore.tf.ops import families
from gstore.tf.state import State

# For each op, the input that holds the sizes of its result.
SIZES_INPUT = {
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
DIVISIONS = frozenset({"Div", "DivNoNan", "FloorDiv", "RealDiv"})
_KEEP_THE_NUMBER = frozenset({"Cast", "Identity", "Sqrt", "Rsqrt", "Reciprocal"})  # or a plain function of it
_REAL_TYPES = (DType.INT32, DType.INT64, DType.FLOAT, DType.DOUBLE, DType.HALF, DType.BFLOAT16)
_NAMES_SHOWN = 20
FOLDED_SHAPE = re.compile(r"(.*/)?Shape(_\d+)?")  # what tf.shape leaves of a tensor whose shape is fixed
_FOLDED_SIZE = re.compile(r"(.*/)?Size(_\d+)?")
_FOLDED_FILL = re.compile(r"(.*/)?(zeros|ones)(_like)?(_\d+)?")


class _Use(NamedTuple):
    """An input that reads a constant: the consumer's op, and the index of the input."""

    op: str
    slot: int
    is_batched: bool  # whether the consumer depends on the placeholder


def baked_size_faults(state: State, change: SizeChange) -> list[Fault]:
    """Return a fault for each body whose constants seem to hold a size that a placeholder loses."""
    by_body: dict[str, dict[str, None]] = defaultdict(dict)
    for flow in size_flows(state, change):
        for body, constant in _baked_constants(flow, change):
            stored_body, stored = flow.state.origin(body, constant)
            by_body[stored_body][stored.name] = None
    advice = Advice("change those constants in the same commit, or export the model again with that size open")
    faults = []
    for body, names in by_body.items():
        problem = (
            f"tracing seems to have baked {change.lost_sizes_text()} into the constants"
            f" {listed(list(names), _NAMES_SHOWN)}, so another size may fail or give wrong numbers"
        )
        faults.append(Fault("baked_size", problem, tuple(names), body, advice=advice))
    return faults


def _baked_constants(flow: SizeFlow, change: SizeChange) -> Iterator[tuple[str, NodeRow]]:
    """Yield the constants of a flat view that seem to hold a lost size, each with its body."""
    for body in [MAIN, *flow.state.library]:
        columns = flow.state.body(body).columns()
        fed = [change.placeholder] if body == MAIN else _tensor_arguments(flow.state, body)
        is_data = ~columns.edges.is_control
        is_batched = reached_mask(columns, columns.positions(fed).values(), upstream=False, followed=is_data)
        for node in np.flatnonzero(columns.is_op({"Const"}) & _may_matter(columns, is_batched)).tolist():
            if _is_baked(columns, node, is_batched, change, flow if body == MAIN else None):
                yield body, columns.row(node)


def _may_matter(columns: Columns, is_batched: Mask) -> Mask:
    """Mark the nodes that meet the placeholder's data or lead to a result, unlike a variable's initial value."""
    is_data = ~columns.edges.is_control
    is_result = ~columns.is_op(families.ASSIGN)
    is_result[columns.edges.src[is_data]] = False
    return reached_mask(columns, np.flatnonzero(is_batched | is_result).tolist(), upstream=True, followed=is_data)


def _is_baked(columns: Columns, node: int, is_batched: Mask, change: SizeChange, flow: SizeFlow | None) -> bool:
    """Return whether a constant seems to hold a lost size. `flow` is None in the function of a branch or a loop."""
    constant = columns.row(node)
    values = small_values(constant).tolist()
    decided = set()
    if flow and values:
        for reader, slot in _readers(columns, node):
            verdict = _verdict_of_flow(flow, reader, slot, values)
            if verdict:
                return True
            if verdict is not None:
                decided.add(reader)
    for axis, size in change.lost_sizes().items():
        readers = [(reader, slot) for reader, slot in _readers(columns, node, axis) if reader not in decided]
        uses = [_Use(columns.ops[reader], slot, is_batched[reader]) for reader, slot in readers]
        holds_size = _holds_the_batch if axis == 0 else _holds_a_later_size
        if holds_size(constant, uses, size):
            return True
    return False


def _verdict_of_flow(flow: SizeFlow, reader: int, slot: int, values: list[Any]) -> bool | None:
    """Return whether the shapes show that an input holds a lost size, or None if they do not tell."""
    op = flow.columns.ops[reader]
    if op == "Reshape" and slot == 1:
        return flow.reshape_holds_a_size(reader)
    if op == "StridedSlice" and slot == 2:
        return flow.ends_at_a_lost_size(reader, values) or None
    scales = op == "Mul" or (op in DIVISIONS and slot == 1)
    if scales and len(values) == 1:
        return any(_is_made_of_count(values[0], count) for count in flow.reduced_counts(reader)) or None
    return None


def _is_made_of_count(value: float, count: int) -> bool:
    """Return whether a factor is what a mean or a sample variance of `count` elements would use."""
    divisors = [each for each in (count, count - 1) if each > 1]
    return any(math.isclose(value, factor, rel_tol=1e-6) for each in divisors for factor in (each, 1 / each))


def _tensor_arguments(state: State, function: str) -> list[str]:
    """Return the names of the function's arguments that are not resource handles."""
    columns = state.body(function).columns()
    rows = columns.rows(np.flatnonzero(columns.stand_ins == StandIn.ARGUMENT))
    return [row.name for row in rows if attr_sets.peek_at(row.attrs, "T").type != DType.RESOURCE]


def _holds_the_batch(constant: NodeRow, uses: list[_Use], size: int) -> bool:
    """Return whether the constant seems to hold the batch size, by its name or by its uses."""
    return _was_folded(constant, size) or any(_is_used_as_batch(constant, use, size) for use in uses)


def _holds_a_later_size(constant: NodeRow, uses: list[_Use], size: int) -> bool:
    """Return whether the constant seems to hold the size of an axis other than the batch.

    An example is the length of a sequence, which a recurrent layer keeps as its number of iterations.
    """
    values = small_values(constant).tolist()
    has_size = size > 1 and size in values
    is_multiple_of_size = len(values) == 2 and values[1] > size and values[1] % size == 0
    for op, slot, is_batched in uses:
        gives_sizes = SIZES_INPUT.get(op) == slot
        if op == "Reshape" and gives_sizes and is_batched and is_multiple_of_size:
            return True
        is_limit = op == "Less" and slot == 1 and attr_sets.peek_at(constant.attrs, "dtype").type == DType.INT32
        bounds_a_loop = op in families.WHILE or is_limit
        divides = op in DIVISIONS and slot == 1
        is_about_the_input = is_batched or op not in ("Reshape", "Slice", *DIVISIONS)
        if has_size and (gives_sizes or bounds_a_loop or divides) and is_about_the_input:
            return True
    return has_size and bool(FOLDED_SHAPE.fullmatch(constant.name))


def _readers(columns: Columns, constant: int, axis: int | None = None) -> Iterator[tuple[int, int]]:
    """Yield each consumer of a constant, with the index of the input that reads it, looking through ops such as Cast.

    Given an axis, a Pack that joins the constant into a shape gives its own consumers too: for the batch if the
    constant is its first input, and for another axis if it is a later one.
    """
    pending = [constant]
    seen = {constant}
    while pending:
        edges = columns.edges.take(columns.edges_out_of(ints([pending.pop()])))
        edges = edges.take(~edges.is_control)
        for reader, slot in zip(edges.dst.tolist(), edges.pos.tolist(), strict=True):
            op = columns.ops[reader]
            joins_a_shape = op == "Pack" and axis is not None and (slot == 0) == (axis == 0)
            if not joins_a_shape and op not in _KEEP_THE_NUMBER:
                yield reader, slot
            elif reader not in seen:
                seen.add(reader)
                pending.append(reader)


def _was_folded(constant: NodeRow, size: int) -> bool:
    """Return whether the constant looks like a Shape, Size, zeros or ones that tracing folded for this batch size."""
    if _FOLDED_FILL.fullmatch(constant.name):
        dims = shape_from_proto(attr_sets.peek_at(constant.attrs, "value").tensor.tensor_shape).dims or ()
        return len(dims) > 1 and dims[0] == size
    if FOLDED_SHAPE.fullmatch(constant.name):
        return size in small_values(constant)[:2]  # a recurrent layer puts time first
    return bool(_FOLDED_SIZE.fullmatch(constant.name)) and any(value % size == 0 for value in small_values(constant))


def _is_used_as_batch(constant: NodeRow, use: _Use, size: int) -> bool:
    """Return whether this use takes the constant for the batch size, as a divisor or as the sizes of a result."""
    op, slot, is_batched = use
    if op in DIVISIONS and slot == 1:
        return is_batched and size > 1 and small_values(constant).tolist() == [size]
    values = small_values(constant) if SIZES_INPUT.get(op) == slot else np.zeros(0)
    if not len(values):
        return False
    if op == "Reshape":
        is_all_fixed = len(values) > 1 and -1 not in values
        return is_batched and bool(is_all_fixed or (values[0] > 0 and values[0] % size == 0))
    if op == "Tile" and size == 1:
        return False
    return bool(values[0] == size) and (is_batched or op != "Slice")


def small_values(constant: NodeRow) -> NDArray[Any]:
    """Return the elements of a small scalar or vector of real numbers, and an empty array for any other constant."""
    is_inline = isinstance(attr_sets.values_of(constant.attrs).get("value"), bytes)
    tensor = attr_sets.peek_at(constant.attrs, "value").tensor
    is_small = len(tensor.tensor_shape.dim) <= 1 and all(dim.size <= MOST_VALUES for dim in tensor.tensor_shape.dim)
    if is_inline and is_small and tensor.dtype in _REAL_TYPES:
        with suppress(ValueError):
            return to_array(tensor).ravel()
    return np.zeros(0)
