"""Storing a frozen model's weights as float16 or int8. Stock ops turn them back, so it computes in its old type."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gstore import proto
from gstore.analysis.flat.naming import unused_name
from gstore.analysis.patterns.search import bodies_under
from gstore.core import attr_sets, tensor
from gstore.core.errors import did_you_mean
from gstore.core.inputs import Input
from gstore.core.rows import MAIN, NodeRow
from gstore.core.traversal import reachable
from gstore.core.values import DType
from gstore.edit.advice import FREEZE_FIRST
from gstore.edit.constants import constant_attrs
from gstore.edit.context import EditContext
from gstore.edit.delta_builder import DeltaBuilder, NewNode
from gstore.edit.transforms.report import Report
from gstore.edit.verbs.call import Call
from gstore.edit.verbs.declare import verb
from gstore.edit.verbs.parameters import Parameter, optional
from gstore.tf import saved_model
from gstore.tf.absent_weights import refuse_absent_weights
from gstore.tf.annotations import OUTPUT_SHAPES
from gstore.tf.ops import families

_TYPES = ("float16", "int8")
_INT8_STEPS = 127
_WORST_FLOAT16_ERROR = 2**-8  # of the largest weight; with more, float16 would be coarser than int8
_PASSES_ON = families.IDENTITY | families.ENTER


class _Stays(Exception):
    """A weight cannot be quantized. The text says why."""


class _Quantized(NamedTuple):
    """A weight's values in the smaller type, and for int8 the scale of each output channel."""

    values: NDArray[Any]
    scales: NDArray[Any] | None
    error: float  # the largest, as a share of the largest weight

    @property
    def nbytes(self) -> int:
        """The bytes that the values and the scales take."""
        return self.values.nbytes + (0 if self.scales is None else self.scales.nbytes)


def _take_type(call: Call, given: Any) -> str:
    """Return the name of a type that weights can be stored in. Raise ValueError for any other."""
    name = given if isinstance(given, str) else np.dtype(given).name
    if name not in _TYPES:
        raise ValueError(f"weights can be stored as float16 or int8, not {name!r:.40}{did_you_mean(name, _TYPES)}")
    return name


def _take_size(call: Call, given: Any) -> int:
    """Return a number of elements as an int. Raise ValueError unless it is a whole number of 0 or more."""
    if not hasattr(given, "__index__") or given < 0:
        raise ValueError(f"min_size must be a whole number of 0 or more, not {given!r:.40}")
    return int(given)


@verb(
    dtype=Parameter(str, "text", take=_take_type), min_size=optional(Parameter(int, "a number", take=_take_size), 1024)
)
def quantize(context: EditContext, dtype: str, min_size: int) -> Report:
    """Store each float constant of rank 2 or more, and of `min_size` elements or more, in a smaller type."""
    _refuse_unfrozen(context)
    errors: dict[str, float] = {}
    kept: dict[str, str] = {}
    saved_bytes = 0
    with context.trusted_edit():
        for body in map(context.within, bodies_under(context.state, context.name)):
            builder = body.new_delta()
            taken = set(body.body.columns().names)
            for row, weight in _weights(body, min_size):
                try:
                    quantized = _quantized(body, row, weight, dtype)
                except _Stays as reason:
                    kept[row.name] = str(reason)
                    continue
                _replace(body, builder, row, quantized, taken)
                errors[row.name] = max(quantized.error, errors.get(row.name, 0))
                saved_bytes += weight.nbytes - quantized.nbytes
            builder.apply()
    return Report(
        (), (), kept=kept, quantized=errors, saved_bytes=saved_bytes, worst_error=max(errors.values(), default=0)
    )


def _refuse_unfrozen(context: EditContext) -> None:
    """Refuse a model whose weights are variables, or that `tf.saved_model.load` would build from its objects."""
    state = context.state
    refuse_absent_weights(state)
    has_variables = state.body(MAIN).columns().is_op(families.VARIABLE).any()
    if state.meta_graph.has_object_graph or (has_variables and not saved_model.sets_own_variables(state)):
        raise context.refusal("only constants can be quantized, and this model is not frozen", advice=FREEZE_FIRST)


def _weights(body: EditContext, min_size: int) -> Iterator[tuple[NodeRow, NDArray[Any]]]:
    """Yield each float constant that is large enough, with its values. One that stores a single value is left out."""
    columns = body.body.columns()
    for row in columns.rows(np.flatnonzero(columns.is_op({"Const"}))):
        stored = attr_sets.values_of(row.attrs).get("value", b"")
        stub = attr_sets.peek(stored).tensor
        sizes = [dim.size for dim in stub.tensor_shape.dim]
        if stub.dtype in (DType.FLOAT, DType.DOUBLE) and len(sizes) > 1 and np.prod(sizes) >= max(min_size, 1):
            held = attr_sets.read(stored, body.state.reader.blob).tensor
            if held.tensor_content or len(held.float_val) + len(held.double_val) > 1:
                yield row, tensor.to_array(held)


def _readers(body: EditContext, row: NodeRow) -> list[NodeRow]:
    """Return the nodes that compute with a constant, looking through those that only pass it on."""

    def consumers(node: NodeRow) -> list[NodeRow]:
        """Return the consumers of the constant, or of a node that passes it on."""
        edges = body.body.fanouts([node.name], control=False) if node == row or node.op in _PASSES_ON else []
        return body.body.numbered({edge.dst for edge, _ in edges})

    return [node for node in reachable([row], consumers) if node != row and node.op not in _PASSES_ON]


def _quantized(body: EditContext, row: NodeRow, weight: NDArray[Any], dtype: str) -> _Quantized:
    """Return a weight in the smaller type. Raise _Stays if that would do harm, or gain nothing."""
    readers = _readers(body, row)
    if not np.isfinite(weight).all():
        raise _Stays("it has values that are not finite")
    if any(reader.op == "Cast" and not _type_attr(body, reader, "DstT").is_floating for reader in readers):
        raise _Stays("it is read as whole numbers")
    if any(_multiplies_int8(body, reader) for reader in readers):
        raise _Stays("it holds the scales of a weight that is quantized already")
    quantized = (
        _as_float16(weight) if dtype == "float16" else _as_int8(weight, _channel_axes(body, readers, weight.ndim))
    )
    if quantized.nbytes >= weight.nbytes:
        raise _Stays("it would take no less room with its scales")
    return quantized


def _type_attr(body: EditContext, row: NodeRow, key: str) -> DType:
    """Return the type that an attribute of a node holds."""
    return DType(body.state.ops.attrs(row.op, row.attrs).get(key, proto.AttrValue()).type)


def _multiplies_int8(body: EditContext, reader: NodeRow) -> bool:
    """Return whether a node multiplies values that were cast from int8."""
    if reader.op != "Mul":
        return False
    sources = body.body.named({edge.src for edge in body.body.fanins([reader.id], control=False)})
    casts = [source for source in sources if source.op == "Cast"]
    return any(_type_attr(body, cast, "SrcT") == DType.INT8 for cast in casts)


def _error(weight: NDArray[Any], restored: NDArray[Any]) -> float:
    """Return the largest error of restored values, as a share of the largest weight."""
    return float(np.abs(restored - weight).max() / (np.abs(weight).max() or 1))


def _as_float16(weight: NDArray[Any]) -> _Quantized:
    """Round a weight to float16. Raise _Stays if it is too large or too small for that."""
    with np.errstate(over="ignore", under="ignore"):
        values = weight.astype(np.float16)
    if not np.isfinite(values).all():
        raise _Stays("it would overflow float16")
    error = _error(weight, values.astype(weight.dtype))
    if error > _WORST_FLOAT16_ERROR:
        raise _Stays("it would underflow float16")
    return _Quantized(values, None, error)


def _channel_axes(body: EditContext, readers: list[NodeRow], rank: int) -> set[int]:
    """Return the axes of a weight that are the output channels of its first reader. A table's are its rows."""
    op = readers[0].op if readers else ""
    attrs = body.state.ops.attrs(op, readers[0].attrs) if readers else {}
    is_transposed = any(key in attrs and attrs[key].b for key in ("transpose_b", "adj_y"))
    if op.startswith("DepthwiseConv2d"):
        return {rank - 2, rank - 1}
    if op.startswith("Gather"):
        return {0}
    return {rank - 2} if is_transposed or "BackpropInput" in op else {rank - 1}


def _as_int8(weight: NDArray[Any], channel_axes: set[int]) -> _Quantized:
    """Round a weight to int8, with a scale for each channel that takes its largest value to 127."""
    within_a_channel = tuple(axis for axis in range(weight.ndim) if axis not in channel_axes)
    scales = np.abs(weight).max(axis=within_a_channel, keepdims=True) / weight.dtype.type(_INT8_STEPS)
    steps = np.rint(weight / np.where(scales > 0, scales, 1))
    values = np.clip(steps, -_INT8_STEPS, _INT8_STEPS).astype(np.int8)
    return _Quantized(values, scales, _error(weight, values * scales))


def _replace(body: EditContext, builder: DeltaBuilder, row: NodeRow, quantized: _Quantized, taken: set[str]) -> None:
    """Put nodes that restore a weight in its constant's place. The last takes over its name."""
    waits = [edge.input for edge in body.body.fanins([row.id], control=True)]
    attrs = body.state.ops.attrs(row.op, row.attrs)
    own_type = proto.AttrValue(type=attrs["value"].tensor.dtype)

    def add(suffix: str, op: str, reads: list[Input], values: dict[str, proto.AttrValue]) -> Input:
        """Add a node under the constant's name, or in its place if `suffix` is empty. Return its output."""
        name = unused_name(f"{row.name}/{suffix}", taken) if suffix else row.name
        taken.add(name)
        values |= {key: attrs[key] for key in attrs.keys() & {OUTPUT_SHAPES} if not suffix}
        builder.add([NewNode(name, op, reads, values, row.device, in_place_of=None if suffix else row)])
        stored = {key: value.SerializeToString() for key, value in values.items() if key != "value"}
        return body.ports.reading(NodeRow(0, name, op, "", attr_sets.encode(stored), row.stand_in), 0)

    def constant(suffix: str, array: NDArray[Any]) -> Input:
        """Add a Const that waits for what the old one waited for."""
        return add(suffix, "Const", waits, constant_attrs(array))

    small = constant("quantized", quantized.values)
    small_type = proto.AttrValue(type=DType.HALF if quantized.scales is None else DType.INT8)
    cast = add("" if quantized.scales is None else "widened", "Cast", [small], {"SrcT": small_type, "DstT": own_type})
    if quantized.scales is not None:
        add("", "Mul", [cast, constant("scale", quantized.scales)], {"T": own_type})
